//! Gives each flag an environment variable, because an OLM Subscription cannot set arguments.

use clap::{
    Arg, Command,
    error::{ContextKind, ContextValue, Error},
};

/// `--journal` reads its variable itself, since `history` treats the two differently.
const READS_ITS_OWN: &str = "journal";

/// `--log-level` has `PEERKEEPER_LOG_LEVEL`.
fn variable_of(flag: &Arg) -> Option<String> {
    let long = flag.get_long().filter(|long| *long != READS_ITS_OWN)?;
    let name = format!("PEERKEEPER_{}", long.to_uppercase().replace('-', "_"));
    (!flag.is_hide_set()).then_some(name)
}

/// Covers the operator's flags and the global ones. An empty variable counts as unset.
pub(super) fn attach(command: Command) -> Command {
    command.mut_args(|flag| match variable_of(&flag) {
        Some(name) if std::env::var_os(&name).is_none_or(|value| !value.is_empty()) => {
            flag.env(name).hide_env_values(true)
        }
        _ => flag,
    })
}

/// The variable that held a refused value. clap's message names only the flag.
pub(super) fn source_of(error: &Error, command: &Command) -> Option<String> {
    let (ContextValue::String(usage), ContextValue::String(value)) = (
        error.get(ContextKind::InvalidArg)?,
        error.get(ContextKind::InvalidValue)?,
    ) else {
        return None;
    };
    let long = usage.strip_prefix("--")?.split([' ', '[', '=']).next();
    let mut flags = command.get_arguments();
    let name = variable_of(flags.find(|flag| flag.get_long() == long)?)?;
    (std::env::var(&name).ok()? == *value).then_some(name)
}
