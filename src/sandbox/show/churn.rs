//! `--churn`: a cluster that never rests, to show whether the operator's footprint levels off.

use std::collections::VecDeque;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::screen;
use crate::sandbox::operator::Operator;
use crate::sandbox::paths::{FRR_CONFIGURATIONS, NETWORKS};
use crate::sandbox::world::{NETWORK, World, ZONES, address};

const ROWS: u32 = 12;
const PAUSE: Duration = Duration::from_millis(300);
const ROUTINGS_KEPT: usize = 10;
const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy)]
enum Change {
    ReplaceNode,
    ReplaceRouting,
    DeletePeer,
    DeleteFrrConfiguration,
    UnlabelNetwork,
}

/// One round takes about three seconds, and asks for fewer EC2 writes than AWS allows in that time.
const ROUND: [Change; 8] = [
    Change::ReplaceNode,
    Change::ReplaceRouting,
    Change::DeleteFrrConfiguration,
    Change::ReplaceRouting,
    Change::DeletePeer,
    Change::ReplaceRouting,
    Change::UnlabelNetwork,
    Change::ReplaceRouting,
];

pub(super) async fn run(world: &World, operator: &mut Operator, duration: Duration) -> Result<()> {
    screen::heading("Replacing nodes and routings, and undoing the operator's work");
    print_row(
        [
            "elapsed", "changes", "memory", "sockets", "actors", "journal",
        ]
        .map(str::to_owned),
    );
    let mut churn = Churn {
        world,
        changes: 0,
        routings: VecDeque::new(),
    };
    let started = Instant::now();
    for row in 1..=ROWS {
        while started.elapsed() < duration / ROWS * row {
            operator.process.ensure_running()?;
            churn.change().await?;
            tokio::time::sleep(PAUSE).await;
        }
        let seconds = started.elapsed().as_secs();
        let id = operator.process.id();
        let actors = operator.metric("peerkeeper_actors").await;
        let journal = operator.metric("peerkeeper_journal_bytes").await;
        print_row([
            format!("{}:{:02}", seconds / 60, seconds % 60),
            churn.changes.to_string(),
            or_dash(
                operator
                    .process
                    .resident_memory()
                    .map(|memory| mebibytes(memory * MIB)),
            ),
            or_dash(open_sockets(id)),
            or_dash(actors),
            or_dash(journal.map(mebibytes)),
        ]);
    }
    screen::step(
        "Ready again, with no peer duplicated or leaked",
        churn.settle(),
    )
    .await
}

struct Churn<'a> {
    world: &'a World,
    changes: usize,
    routings: VecDeque<String>,
}

impl Churn<'_> {
    async fn change(&mut self) -> Result<()> {
        let world = self.world;
        let round = self.changes / ROUND.len();
        let zone = round % ZONES.len();
        match ROUND[self.changes % ROUND.len()] {
            Change::ReplaceNode => {
                if let Some((node, _)) = self.router_in(zone) {
                    world.remove_router(&node).await?;
                }
                let host = 30 + u8::try_from(round % 200)?;
                world
                    .add_router(
                        &format!("router-{round}"),
                        ZONES[zone],
                        &address(zone, host),
                    )
                    .await?;
            }
            Change::ReplaceRouting => self.replace_routing().await?,
            Change::DeletePeer => {
                // The router of the next zone is the oldest, and so has peers to lose.
                if let Some((_, address)) = self.router_in((zone + 1) % ZONES.len()) {
                    world.ec2.with(|region| region.delete_peer_at(&address));
                }
            }
            Change::DeleteFrrConfiguration => {
                let name = format!("{}{}", world.api.names().frr_prefix, zone + 1);
                world.rest.delete(FRR_CONFIGURATIONS, &name).await?;
            }
            Change::UnlabelNetwork => {
                let patch = json!({"metadata": {"labels": {"advertise": null}}});
                world
                    .rest
                    .patch(NETWORKS, &format!("cluster-udn-{NETWORK}"), &patch)
                    .await?;
            }
        }
        self.changes += 1;
        Ok(())
    }

    /// Names are never used twice, so that anything the operator keeps by name would pile up.
    async fn replace_routing(&mut self) -> Result<()> {
        let world = self.world;
        let name = format!("net-{}", self.changes);
        let subnet = format!("10.101.{}.0/24", self.changes % 256);
        world.add_routing(&name, &[subnet.as_str()]).await?;
        self.routings.push_back(name);
        if self.routings.len() > ROUTINGS_KEPT
            && let Some(oldest) = self.routings.pop_front()
        {
            world.rest.delete(&world.routings(), &oldest).await?;
            world.rest.delete_namespace(&oldest).await?;
        }
        Ok(())
    }

    /// The name and address of the zone's router.
    fn router_in(&self, zone: usize) -> Option<(String, String)> {
        self.world.ec2.with(|region| {
            let instance = region
                .instances
                .values()
                .find(|found| found.zone == ZONES[zone])?;
            Some((instance.node.clone(), instance.address.clone()))
        })
    }

    async fn settle(&self) -> Result<()> {
        self.world.await_ready().await?;
        for name in &self.routings {
            self.world.await_routing(name).await?;
        }
        Ok(())
    }
}

fn print_row(cells: [String; 6]) {
    screen::line(&cells.map(|cell| format!("{cell:>11}")).concat());
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

fn mebibytes(bytes: f64) -> String {
    format!("{:.1} MiB", bytes / MIB)
}

/// `None` on a system without `/proc`.
fn open_sockets(process: u32) -> Option<usize> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).ok()?;
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    Some(
        targets
            .filter(|target| target.to_string_lossy().starts_with("socket:"))
            .count(),
    )
}
