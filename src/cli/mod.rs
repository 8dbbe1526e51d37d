//! The command line. No subcommand changes the cluster or the cloud.

mod bundle;
mod doctor;
mod drained;
mod history;
mod kubectl;
mod live;
mod manifests;
mod output;
mod plan;
mod replay;
mod resources;
#[cfg_attr(not(feature = "sandbox"), path = "no_sandbox.rs")]
mod sandbox;
mod status;
mod trace;
mod variables;

use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use history::JournalPath;
use kubectl::Role;
use output::Output;
use peerkeeper_protocol::{diagnosis::Verdict, trace::Target};
use resources::Files;

use crate::{connection::ClusterFlags, operator, values};

const EXAMPLES: &str = "\
Examples:
  peerkeeper sandbox --once               See it work, with no cluster and no cloud account
  peerkeeper status                       What is wrong?
  peerkeeper plan -f config.yaml          What would this edit do?
  peerkeeper drained router-a             May this node be rebooted?
  peerkeeper trace 10.100.0.5             Why can this VM not be reached?
  peerkeeper history router-a --since 1h  Why did it do that?
  peerkeeper support-bundle --file b.tgz  Collect what a ticket needs

status, plan, doctor, drained and trace exit with 0 when all is well, 2 when something is wrong or
would change, and 1 when they could not find out.";

/// Makes an OpenShift cluster's pod and VM networks routable from AWS, Azure or GCP over BGP.
/// With no command, it runs the operator.
#[derive(Parser, Debug)]
#[command(version, after_help = EXAMPLES, args_override_self = true, max_term_width = 120)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    cluster: ClusterFlags,
    /// The journal's directory [default: PEERKEEPER_JOURNAL, then peerkeeper in the user's state directory]
    #[arg(long, global = true, value_name = "DIRECTORY")]
    journal: Option<OsString>,
    #[command(flatten)]
    operator: operator::Flags,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Show peers, sessions, routes and problems, read live, beside what the operator says
    #[command(
        after_help = "Examples:\n  peerkeeper status\n  peerkeeper status prod\n  peerkeeper status -o json | jq .problems"
    )]
    Status {
        /// Show only this routing, network or router node
        name: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Show what the operator would do, in order
    #[command(
        after_help = "Examples:\n  peerkeeper plan -f config.yaml\n  peerkeeper plan --check -R -f networks/\n  peerkeeper plan --delete -f team-a.yaml\n  kubectl kustomize . | peerkeeper plan --offline -f -"
    )]
    Plan(plan::Arguments),
    /// Check the prerequisites in the cluster and in the cloud
    #[command(after_help = "Examples:\n  peerkeeper doctor\n  peerkeeper doctor -f config.yaml")]
    Doctor {
        #[command(flatten)]
        files: Files,
        /// Check the RBAC of this user, such as system:serviceaccount:NAMESPACE:NAME
        #[arg(long = "as", value_name = "USER")]
        impersonate: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Check that a node carries no route any more, so that it can go down
    #[command(
        after_help = "Example:\n  kubectl cordon router-a && peerkeeper drained router-a --timeout 2m"
    )]
    Drained {
        /// The node's name
        node: String,
        /// Wait this long for it [default: look once]
        #[arg(long, value_name = "DURATION", value_parser = values::duration_or_zero, allow_hyphen_values = true)]
        timeout: Option<Duration>,
        #[command(flatten)]
        output: Output,
    },
    /// Walk the path to a VM or pod and back, and name the hop that is broken
    #[command(
        after_help = "Examples:\n  peerkeeper trace 10.100.0.5\n  peerkeeper trace vm/prod/web -o json"
    )]
    Trace {
        /// An IP address, vm/NAMESPACE/NAME or pod/NAMESPACE/NAME
        target: Target,
        #[command(flatten)]
        output: Output,
    },
    /// Show what the operator saw, decided and did
    #[command(
        after_help = "Examples:\n  peerkeeper history --since 1h\n  peerkeeper history prod --since 02:00 --until 02:30"
    )]
    History(history::Arguments),
    /// Collect what a ticket needs into one archive, without secrets
    #[command(after_help = "Example:\n  peerkeeper support-bundle --file bundle.tar.gz")]
    SupportBundle {
        /// The .tar.gz file to write
        #[arg(long, value_name = "FILE")]
        file: PathBuf,
    },
    /// Write a consistent copy of the journal to standard output
    #[command(after_help = "Example:\n  kubectl exec POD -- peerkeeper copy-journal > journal.db")]
    CopyJournal,
    /// Check that this version makes the same decisions as a recorded journal
    #[command(after_help = "Example:\n  peerkeeper replay --journal ./copied-journal")]
    Replay(Output),
    /// Turn v1alpha1 manifests into v1beta1 ones
    #[command(
        after_help = "Example:\n  kubectl get cudnbgpconfigs,cudnbgproutings -o yaml | peerkeeper convert -f -"
    )]
    #[command(mut_arg("paths", |paths| paths.required(true)))]
    Convert {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        output: Output,
    },
    /// Print the CRDs of --api [default: v1alpha1]. Install only the version that the cluster uses
    #[command(after_help = "Example:\n  peerkeeper crds --api v1beta1 | kubectl apply -f -")]
    Crds,
    /// Run the operator on this machine, against a real API server and simulators of a cloud and OpenShift
    Sandbox(sandbox::Arguments),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(peerkeeper completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Go's flag package, which the original uses, takes a long flag after one hyphen too.
fn with_two_hyphens(argument: OsString) -> OsString {
    let name = argument
        .to_str()
        .and_then(|text| text.strip_prefix('-')?.split('=').next());
    let is_long = |name: &&str| {
        name.starts_with("zap-")
            || Arguments::command()
                .get_arguments()
                .any(|known| known.get_long() == Some(name))
    };
    match name.filter(|name| !name.starts_with('-')).filter(is_long) {
        Some(_) => [OsString::from("-"), argument].into_iter().collect(),
        None => argument,
    }
}

pub fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().map(with_two_hyphens).collect();
    let command = variables::attach(Arguments::command());
    let result = match words.first().and_then(Role::of) {
        None => parse(command, words).map_or_else(Ok, run),
        Some(Role::Plugin) => parse(kubectl::as_plugin(command), words).map_or_else(Ok, run),
        Some(Role::Completer) => kubectl::complete(command, words).map(|()| Verdict::Well),
    };
    let verdict = result.unwrap_or_else(|error| {
        output::note(format_args!("error: {error:#}"));
        Verdict::CouldNotTell
    });
    ExitCode::from(verdict as u8)
}

/// The arguments, or else the verdict after printing the help or the mistake.
fn parse(mut command: clap::Command, words: Vec<OsString>) -> Result<Arguments, Verdict> {
    let matches = command.try_get_matches_from_mut(words);
    let parsed = matches.and_then(|matches| Arguments::from_arg_matches(&matches));
    parsed.map_err(|error| {
        let _ = error.print();
        if let Some(name) = variables::source_of(&error, &command) {
            output::note(format_args!("The value comes from the variable {name}."));
        }
        // clap would exit with 2, which here means that something is amiss in the cluster.
        if error.use_stderr() {
            Verdict::CouldNotTell
        } else {
            Verdict::Well
        }
    })
}

fn run(
    Arguments {
        command,
        cluster,
        journal,
        operator,
    }: Arguments,
) -> Result<Verdict> {
    let state = || {
        dirs::state_dir()
            .or_else(dirs::data_local_dir)
            .unwrap_or_else(std::env::temp_dir)
            .join("peerkeeper")
    };
    let not_empty =
        |path: Option<OsString>| path.filter(|path| !path.is_empty()).map(PathBuf::from);
    let journal = not_empty(journal)
        .map(JournalPath::Flag)
        .or_else(|| not_empty(std::env::var_os("PEERKEEPER_JOURNAL")).map(JournalPath::Variable))
        .unwrap_or_else(|| JournalPath::Default(state()));
    let api = cluster.api.unwrap_or_default();
    match command {
        Some(Command::Status { name, output }) => {
            return status::run(&cluster, name.as_deref(), output);
        }
        Some(Command::Plan(arguments)) => return plan::run(&cluster, &arguments),
        Some(Command::Doctor {
            files,
            impersonate,
            output,
        }) => {
            return doctor::run(
                &cluster,
                &resources::read(&files)?,
                impersonate.as_deref(),
                output,
            );
        }
        Some(Command::Drained {
            node,
            timeout,
            output,
        }) => {
            // `kubectl get nodes -o name` gives names with this prefix.
            let node = node.strip_prefix("node/").unwrap_or(&node).into();
            return drained::run(&cluster, &node, timeout.unwrap_or_default(), output);
        }
        Some(Command::Trace { target, output }) => return trace::run(&cluster, target, output),
        Some(Command::Replay(output)) => return replay::replay(journal.path(), output),
        Some(Command::History(arguments)) => history::run(&cluster, &journal, &arguments)?,
        Some(Command::SupportBundle { file }) => bundle::run(&cluster, &journal, &file)?,
        Some(Command::CopyJournal) => bundle::print_journal(journal.path())?,
        Some(Command::Convert { files, output }) => resources::convert(&files, output)?,
        Some(Command::Crds) => resources::print_yaml(&api.crds())?,
        Some(Command::Sandbox(arguments)) => sandbox::run(arguments, cluster.api)?,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "peerkeeper", &mut script);
            output::print(&String::from_utf8_lossy(&script))?;
        }
        None => operator::run(&operator, &cluster, journal.path())?,
    }
    Ok(Verdict::Well)
}
