//! What the binary does when kubectl runs it through a link of another name.

use std::{ffi::OsString, path::Path};

use anyhow::Result;
use clap::Command;

use super::output;

/// kubectl's directive that stops the shell from adding file names of its own.
const NO_FILE_NAMES: &str = ":4";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// `kubectl peerkeeper`, or `oc peerkeeper`.
    Plugin,
    /// The plugin's shell completion.
    Completer,
}

impl Role {
    pub fn of(program: &OsString) -> Option<Self> {
        match Path::new(program).file_name()?.to_str()? {
            "kubectl-peerkeeper" => Some(Self::Plugin),
            "kubectl_complete-peerkeeper" => Some(Self::Completer),
            _ => None,
        }
    }
}

/// Someone who types `kubectl peerkeeper` wants the help, and not an operator on their laptop.
pub(super) fn as_plugin(command: Command) -> Command {
    command
        .bin_name("kubectl peerkeeper")
        .about("Inspects peerkeeper, which makes an OpenShift cluster's networks routable over BGP")
        .mut_args(|flag| {
            let is_operators = !flag.is_global_set();
            flag.hide(is_operators)
        })
        .subcommand_required(true)
        .arg_required_else_help(true)
}

/// Prints the candidates for the last word, one to a line.
pub(super) fn complete(command: Command, mut words: Vec<OsString>) -> Result<()> {
    if words.len() == 1 {
        words.push(OsString::new());
    }
    let last = words.len() - 1;
    let directory = std::env::current_dir().ok();
    let candidates =
        clap_complete::engine::complete(&mut as_plugin(command), words, last, directory.as_deref());
    let mut lines = String::new();
    // The only error is that nothing can follow.
    for candidate in candidates.unwrap_or_default() {
        if !candidate.is_hide_set() {
            lines += &format!("{}\n", candidate.get_value().display());
        }
    }
    output::print(&format!("{lines}{NO_FILE_NAMES}\n"))
}
