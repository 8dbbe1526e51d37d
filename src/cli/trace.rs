use anyhow::Result;
use peerkeeper_actors::operator::search;
use peerkeeper_protocol::{
    diagnosis::{Verdict, unseen_kinds},
    trace::{Target, trace},
};
use serde_json::json;

use super::{
    live::{Live, Options},
    output::Output,
};
use crate::connection::ClusterFlags;

pub(super) fn run(flags: &ClusterFlags, target: Target, output: Output) -> Result<Verdict> {
    let (live, search) =
        Live::read_with(flags, Options::default(), async |connection, cluster| {
            let search = search(&connection.cluster, cluster, target).await;
            search.add_pods_to(cluster);
            search
        })?;
    let trace = trace(&live.inspection, &search);
    let hops: Vec<_> = trace.inbound.iter().chain(&trace.back).collect();
    let unseen = unseen_kinds(&live.inspection);
    let verdict = Verdict::of_checks(&unseen, hops.iter().copied());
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
            screen.unseen(&unseen);
        },
    )?;
    Ok(verdict)
}
