//! Records the Git commit. A build without Git can give it in `PEERKEEPER_COMMIT`.

use std::{env, path::Path, process::Command};

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-env-changed=PEERKEEPER_COMMIT");
    let given = env::var("PEERKEEPER_COMMIT")
        .ok()
        .filter(|commit| !commit.is_empty());
    let commit = given.or_else(|| {
        // Every commit and checkout appends to it.
        let log = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
        if Path::new(&log).exists() {
            println!("cargo::rerun-if-changed={log}");
        }
        git(&["rev-parse", "HEAD"])
    });
    println!(
        "cargo::rustc-env=PEERKEEPER_COMMIT={}",
        commit.as_deref().unwrap_or("unknown")
    );
}
