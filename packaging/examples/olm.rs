//! This is an example, since a second binary would make `cargo install --git` ask which to install.

use std::{fs, io, path::PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use peerkeeper_packaging::{Images, generate};

/// Writes the OLM bundle and catalog for the manifests on standard input.
#[derive(Parser)]
struct Arguments {
    /// Where bundle/ and catalog/ go
    directory: PathBuf,
    #[command(flatten)]
    images: Images,
}

fn main() -> Result<()> {
    let Arguments { directory, images } = Arguments::parse();
    for (path, text) in generate(&io::read_to_string(io::stdin())?, &images)? {
        let path = directory.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&directory))
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
