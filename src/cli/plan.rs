use std::path::PathBuf;

use anyhow::Result;
use peerkeeper_protocol::{
    few,
    model::{Plan, Step},
};
use serde_json::json;

use super::{
    live::Live,
    output::{BAD, DOUBTFUL, GOOD, Output, PLAIN, Screen, Verdict, problems_json},
    resources,
};
use crate::connection::ClusterFlags;

pub(super) fn run(flags: &ClusterFlags, files: &[PathBuf], output: Output) -> Result<Verdict> {
    let resources = resources::read(files)?;
    let live = Live::read(flags, &resources, None, resources.is_empty())?;
    let plan = live.inspection.plan();
    let unseen: Vec<_> = live
        .unseen()
        .into_iter()
        .filter(|(_, essential)| *essential)
        .map(|(what, _)| what)
        .collect();
    output.print(
        json!({"steps": plan.steps, "unreachable": plan.unreachable, "problems": problems_json(&plan.problems), "unseen": unseen}),
        |screen| {
            for (at, step) in plan.steps.iter().enumerate() {
                let (style, mark) = if step.drops_session || step.restarts_ovn || !step.unreachable.is_empty() {
                    (BAD, '!')
                } else {
                    (PLAIN, ' ')
                };
                screen.marked(
                    style,
                    format_args!("{:>3}. {mark} {} {}", at + 1, step.action, step.target),
                    format_args!(": {}", step.reason),
                );
                print_cost(screen, step);
            }
            match (
                plan.steps.len(),
                plan.steps.iter().filter(|step| step.drops_session).count(),
            ) {
                (0, _) if unseen.is_empty() => screen.marked(GOOD, "Nothing to do.", ""),
                (0, _) => {}
                (steps, 0) => screen.line(format_args!("{steps} to do; none drops a session.")),
                (steps, drops) => screen.line(format_args!(
                    "{steps} to do; a session is dropped by {drops} of them."
                )),
            }
            print_reachability(screen, &plan);
            if !plan.problems.is_empty() {
                screen.line("");
                screen.line("The operator cannot mend this:");
                screen.problems(&plan.problems);
            }
            for what in &unseen {
                screen.marked(DOUBTFUL, "The plan is incomplete. Could not see ", what);
            }
        },
    )?;
    Ok(
        match (
            unseen.is_empty(),
            plan.steps.is_empty() && plan.problems.is_empty(),
        ) {
            (false, _) => Verdict::CouldNotTell,
            (true, true) => Verdict::Well,
            (true, false) => Verdict::Amiss,
        },
    )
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

fn print_reachability(screen: &mut Screen, plan: &Plan) {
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
