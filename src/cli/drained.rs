use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use peerkeeper_protocol::{
    cluster::{NODES, NodeName},
    diagnosis::{Verdict, unseen},
    model::Drained,
};
use serde_json::json;

use super::{
    live::{Live, Options},
    output::{self, BAD, DOUBTFUL, GOOD, Output},
};
use crate::connection::ClusterFlags;

/// Each look lists the cluster and the cloud, so the pauses between them grow to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A verdict, and the reasons for it unless it is good.
struct Answer(Verdict, Vec<String>);

pub(super) fn run(
    flags: &ClusterFlags,
    node: &NodeName,
    timeout: Duration,
    output: Output,
) -> Result<Verdict> {
    let began = Instant::now();
    let mut answer = judge(&Live::read(flags, Options::default())?, node)?;
    let mut shown = Vec::new();
    let mut pause = Duration::from_secs(1);
    while answer.0 != Verdict::Well && began.elapsed() < timeout {
        if answer.1 != shown {
            output::note(format_args!("Waiting for {node}: {}", answer.1.join(" ")));
            shown.clone_from(&answer.1);
        }
        thread::sleep(pause.min(timeout.saturating_sub(began.elapsed())));
        pause = LONGEST_PAUSE.min(pause * 2);
        answer = match Live::read(flags, Options::default()) {
            Ok(live) => judge(&live, node)?,
            // An API server comes and goes during an upgrade.
            Err(error) => Answer(Verdict::CouldNotTell, vec![format!("{error:#}")]),
        };
    }

    let Answer(verdict, reasons) = answer;
    let drained = (verdict != Verdict::CouldNotTell).then_some(verdict == Verdict::Well);
    output.print(
        json!({"node": node, "drained": drained, "reasons": reasons}),
        |screen| {
            match verdict {
                Verdict::Well => screen.marked(
                    GOOD,
                    format_args!("{node} is drained"),
                    ": no route leads to it, and another node carries each.",
                ),
                Verdict::Amiss => screen.marked(BAD, format_args!("{node} is not drained."), ""),
                Verdict::CouldNotTell => screen.marked(
                    DOUBTFUL,
                    format_args!("Cannot tell whether {node} is drained."),
                    "",
                ),
            }
            for reason in &reasons {
                screen.line(format_args!("  {reason}"));
            }
        },
    )?;
    Ok(verdict)
}

fn judge(live: &Live, node: &NodeName) -> Result<Answer> {
    let unseen = unseen(&live.inspection)
        .into_iter()
        .filter(|unseen| unseen.is_essential);
    let unseen: Vec<String> = unseen
        .map(|unseen| format!("Could not read {}", unseen.what))
        .collect();
    if !unseen.is_empty() {
        return Ok(Answer(Verdict::CouldNotTell, unseen));
    }
    ensure!(
        live.inspection
            .cluster()
            .facts
            .contains_key(&NODES.key(node.as_str())),
        "the cluster has no node named {node}"
    );
    Ok(match live.inspection.drained(node) {
        Drained::Yes => Answer(Verdict::Well, Vec::new()),
        Drained::No(obstacles) => Answer(
            Verdict::Amiss,
            obstacles.iter().map(ToString::to_string).collect(),
        ),
        Drained::CannotTell(why) => Answer(Verdict::CouldNotTell, vec![why.to_owned()]),
    })
}
