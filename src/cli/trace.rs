use anyhow::Result;
use peerkeeper_actors::operator::search;
use peerkeeper_protocol::trace::{Target, trace};
use serde_json::json;

use super::{
    live::Live,
    output::{DOUBTFUL, Output, Verdict},
};
use crate::connection::ClusterFlags;

pub(super) fn run(flags: &ClusterFlags, target: Target, output: Output) -> Result<Verdict> {
    let (live, search) = Live::read_with(flags, &[], None, true, async |connection, cluster| {
        let search = search(&connection.cluster, cluster, target).await;
        search.add_pods_to(cluster);
        search
    })?;
    let trace = trace(&live.inspection, &search);
    let hops: Vec<_> = trace.inbound.iter().chain(&trace.back).collect();
    let unseen = live.unseen_kinds();
    // Without the routings or the nodes, a hop would fail for what was only not read.
    let verdict = if unseen.iter().any(|(_, essential)| *essential) {
        Verdict::CouldNotTell
    } else {
        Verdict::of_checks(hops.iter().copied())
    };
    let unseen: Vec<String> = unseen.into_iter().map(|(what, _)| what).collect();
    output.print(
        json!({"address": trace.address, "hops": hops, "unseen": unseen}),
        |screen| {
            for (heading, hops) in [
                ("The path in", &trace.inbound),
                ("The path back", &trace.back),
            ] {
                screen.line(heading);
                for hop in hops {
                    screen.check(hop);
                }
            }
            for what in &unseen {
                screen.marked(DOUBTFUL, "Could not see ", what);
            }
        },
    )?;
    Ok(verdict)
}
