//! `peerkeeper sandbox` in a build without the feature `sandbox`.

use std::ffi::OsString;

use anyhow::{Result, bail};
use peerkeeper_protocol::ApiVersion;

/// Takes any arguments, so that the user hears the real cause and not that a flag is unknown.
#[derive(clap::Args, Debug)]
#[command(after_help = "The sandbox was left out of this build.")]
pub(super) struct Arguments {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    _ignored: Vec<OsString>,
}

pub(super) fn run(_: Arguments, _: Option<ApiVersion>) -> Result<()> {
    bail!("the sandbox was left out of this build; run `cargo run -- sandbox` in the source tree")
}
