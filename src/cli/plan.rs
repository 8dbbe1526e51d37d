//! `plan`.

use anyhow::Result;
use peerkeeper_protocol::{
    diagnosis::{self, Change, ResourceProblem, Review, Verdict},
    few,
    model::Step,
};
use serde_json::{Value, json};

use super::{
    live::{Live, Options, api_version_of},
    output::{BAD, GOOD, Output, PLAIN, Screen},
    resources::{self, Files},
};
use crate::connection::ClusterFlags;
use crate::count;

#[derive(clap::Args, Debug)]
pub(super) struct Arguments {
    #[command(flatten)]
    files: Files,
    /// Exit with 2 only for a problem in the change itself, and not for its steps
    #[arg(long)]
    check: bool,
    /// Plan the deletion of the files' objects
    #[arg(long, requires = "paths")]
    delete: bool,
    /// Check the files against each other, without a cluster or a cloud
    #[arg(long, requires = "paths", conflicts_with = "delete")]
    offline: bool,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(flags: &ClusterFlags, arguments: &Arguments) -> Result<Verdict> {
    let change = Change {
        is_deletion: arguments.delete,
        ..resources::read(&arguments.files)?
    };
    let review = if arguments.offline {
        let api = api_version_of(&change, flags.api)?.unwrap_or_default();
        diagnosis::review_offline(&change, api, peerkeeper_actors::now())
    } else {
        let options = Options {
            change: Some(&change),
            may_lack_crds: !change.is_empty(),
            ..Options::default()
        };
        let live = Live::read(flags, options)?;
        diagnosis::review(
            &change,
            &live.inspection,
            live.changed.as_ref(),
            &live.operator,
        )
    };
    arguments.output.print(data(&review), |screen| {
        if arguments.offline {
            print_offline_summary(screen, &change, &review);
        } else {
            print_steps(screen, &review);
        }
        print_problems(screen, &review);
    })?;
    Ok(if arguments.check {
        review.gate()
    } else {
        review.verdict()
    })
}

fn data(review: &Review) -> Value {
    let marked = |problem: &ResourceProblem, is_caused: bool| {
        let mut problem = json!(problem);
        problem["causedByChange"] = is_caused.into();
        problem
    };
    let caused = review.caused.iter().map(|problem| marked(problem, true));
    let remaining = review
        .remaining
        .iter()
        .map(|problem| marked(problem, false));
    json!({
        "steps": review.steps,
        "unreachable": review.unreachable,
        "problems": Vec::from_iter(caused.chain(remaining)),
        "warnings": review.warnings,
        "unseen": review.unseen,
    })
}

fn print_offline_summary(screen: &mut Screen, change: &Change, review: &Review) {
    let checked = format!(
        "{} and {} were checked against each other, and not against a cluster.",
        count(change.resources.len(), "resource"),
        count(change.namespaces.len(), "Namespace")
    );
    screen.marked(
        GOOD,
        if review.caused.is_empty() {
            "No problem. "
        } else {
            ""
        },
        checked,
    );
}

fn print_steps(screen: &mut Screen, review: &Review) {
    for (at, step) in review.steps.iter().enumerate() {
        let is_costly = step.drops_session || step.restarts_ovn || !step.unreachable.is_empty();
        let (style, mark) = if is_costly { (BAD, '!') } else { (PLAIN, ' ') };
        screen.marked(
            style,
            format_args!("{:>3}. {mark} {} {}", at + 1, step.action, step.target),
            format_args!(": {}", step.reason),
        );
        print_cost(screen, step);
    }
    let dropping = review.steps.iter().filter(|step| step.drops_session);
    let dropped: usize = dropping.map(|step| step.sessions.len().max(1)).sum();
    let steps = count(review.steps.len(), "step");
    if review.verdict() == Verdict::Well {
        screen.marked(GOOD, "Nothing to do.", "");
    } else if review.steps.is_empty() {
        screen.line("No steps.");
    } else if dropped == 0 {
        screen.line(format_args!("{steps}. No BGP session goes down."));
    } else {
        screen.line(format_args!(
            "{steps}. Those marked ! take down {}.",
            count(dropped, "BGP session")
        ));
    }
    print_reachability(screen, review);
}

fn print_problems(screen: &mut Screen, review: &Review) {
    for (heading, problems) in [
        ("This change would not work:", &review.caused),
        (
            "These problems are there already, and would remain:",
            &review.remaining,
        ),
    ] {
        if !problems.is_empty() {
            screen.line("");
            screen.line(heading);
            screen.problems(problems);
        }
    }
    screen.warnings(&review.warnings);
    screen.unseen(&review.unseen);
    if review.verdict() == Verdict::CouldNotTell {
        screen.line("So the plan is incomplete.");
    }
}

fn print_cost(screen: &mut Screen, step: &Step) {
    const INDENT: &str = "       ";
    if !step.sessions.is_empty() {
        let sessions = step.sessions.iter();
        let sessions = sessions.map(|session| format!("{} to {}", session.node, session.neighbor));
        screen.line(format_args!(
            "{INDENT}It drops BGP from {}.",
            few(sessions, ", ")
        ));
    }
    if !step.unreachable.is_empty() {
        let prefixes = few(&step.unreachable, ", ");
        screen.line(format_args!(
            "{INDENT}After it, no node announces {prefixes}."
        ));
    }
    if step.restarts_ovn {
        screen.line(format_args!("{INDENT}It restarts OVN on every node."));
    }
}

fn print_reachability(screen: &mut Screen, plan: &Review) {
    if plan.unreachable.is_empty() && plan.steps.iter().any(|step| step.drops_session) {
        screen.marked(GOOD, "No network becomes unreachable.", "");
    }
    for network in &plan.unreachable {
        let routing = network.routing.as_ref();
        let routing = routing.map_or(String::new(), |routing| format!(" of routing {routing}"));
        let end = if network.recovers {
            "until a node announces it again"
        } else {
            "and stays so"
        };
        screen.marked(
            BAD,
            "Outage: ",
            format_args!("{}{routing} becomes unreachable {end}.", network.prefix),
        );
    }
}
