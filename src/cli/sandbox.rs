//! `peerkeeper sandbox`: starting one, and reaching one that is running.

use std::{ffi::OsString, os::unix::process::CommandExt, time::Duration};

use anyhow::{Context, Result, ensure};
use peerkeeper_protocol::{ApiVersion, cloud::Provider};

use super::output;
use crate::{
    sandbox::{self, switches},
    values,
};

const EXAMPLES: &str = "\
Examples:
  peerkeeper sandbox --once
  peerkeeper sandbox --cloud azure --once
  peerkeeper sandbox --packets --once
  peerkeeper sandbox --churn 1h

The commands act on a sandbox that stays up, from a shell that has sourced its env file:
  peerkeeper sandbox kill-node router-a
  peerkeeper sandbox exec client ping 10.100.0.5";

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Break a few things, show the repairs, clean up and exit
    #[arg(long)]
    once: bool,
    /// Run real FRR in network namespaces, and send real packets to a VM
    #[arg(long)]
    packets: bool,
    /// Keep changing things for this long, and show what the operator uses
    #[arg(long, value_name = "DURATION", value_parser = values::duration, conflicts_with_all = ["once", "packets"])]
    churn: Option<Duration>,
    /// The cloud to simulate
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    cloud: Cloud,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Cloud {
    #[default]
    Aws,
    Azure,
    Gcp,
}

#[derive(clap::Subcommand, Debug)]
enum Command {
    #[command(flatten)]
    Switch(switches::Switch),
    /// Run a program on a host of a sandbox that has --packets
    Exec {
        /// client, vpc, vm, a node's name or an endpoint's address
        host: String,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
}

pub(super) fn run(
    Arguments {
        command,
        once,
        packets,
        churn,
        cloud,
    }: Arguments,
    api: Option<ApiVersion>,
) -> Result<()> {
    let provider = match cloud {
        Cloud::Aws => Provider::Aws,
        Cloud::Azure => Provider::Azure,
        Cloud::Gcp => Provider::Gcp,
    };
    if provider != Provider::Aws {
        let name = provider.label();
        ensure!(
            !packets && churn.is_none(),
            "--packets and --churn are for AWS only, and not for {name}"
        );
        ensure!(
            api != Some(ApiVersion::V1alpha1),
            "v1alpha1 has no platform {name}; leave --api out"
        );
    }
    // The story with packets ends with host routes, which v1alpha1 lacks.
    let needs_v1beta1 = (packets && once) || provider != Provider::Aws;
    let api = api
        .or(needs_v1beta1.then_some(ApiVersion::V1beta1))
        .unwrap_or_default();
    let runtime = tokio::runtime::Runtime::new()?;
    match command {
        None => runtime.block_on(sandbox::run(sandbox::Options {
            once,
            packets,
            churn,
            api,
            provider,
        })),
        Some(Command::Switch(switch)) => {
            output::print(&(runtime.block_on(switches::flip(switch))? + "\n"))
        }
        Some(Command::Exec { host, command }) => {
            let (program, arguments) = command.split_first().context("no program is given")?;
            let mut command = runtime.block_on(switches::entrance(host))?.command(program);
            command
                .args(arguments)
                .envs(std::env::var_os("TERM").map(|term| ("TERM", term)));
            Err(command.exec()).context("cannot run nsenter")
        }
    }
}
