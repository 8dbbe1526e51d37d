//! `--once`: two things go wrong, and the operator mends them and explains itself.

use anyhow::{Context, Result};
use peerkeeper_protocol::cloud::Provider;

use super::screen;
use crate::count;
use crate::sandbox::operator::Launch;
use crate::sandbox::wait::until;
use crate::sandbox::world::{World, ZONES, address};

pub(super) async fn run(world: &World, launch: &Launch) -> Result<()> {
    let newcomer = address(1, 20);

    screen::heading("Replacing the node router-b");
    let meter = Meter::start(world);
    world.remove_router("router-b").await?;
    world.add_router("router-b2", ZONES[1], &newcomer).await?;
    meter
        .await_repair("router-b2 is peered, and the old peers are gone")
        .await?;

    screen::heading("Deleting a peer behind the operator's back");
    let meter = Meter::start(world);
    let victim = if world.provider == Provider::Aws {
        let peer = world.ec2.with(|region| region.delete_peer_at(&newcomer));
        peer.map(|peer| peer.id)
    } else {
        let peer = world.routers.delete_peer_at(newcomer.parse()?);
        peer.map(|name| name.to_string())
    };
    let victim = victim.context("the new node has no peer")?;
    meter.await_repair(&format!("{victim} is replaced")).await?;

    quote(launch, &["status"]).await?;
    // The journal is written in batches.
    let history = ["history", newcomer.as_str()];
    until("the journal tells of the deleted peer", async || {
        launch
            .run(&history)
            .await
            .is_ok_and(|told| told.stdout.contains(&victim))
    })
    .await?;
    quote(launch, &history).await
}

async fn quote(launch: &Launch, arguments: &[&str]) -> Result<()> {
    let output = launch.run(arguments).await?.exited(0)?;
    screen::heading(&format!("$ peerkeeper {}", arguments.join(" ")));
    screen::line(output.stdout.trim_end());
    Ok(())
}

/// Counts what the operator asks of the API server and of the cloud from now on.
struct Meter<'a> {
    world: &'a World,
    requests: usize,
    ec2_calls: usize,
    rest_calls: usize,
}

impl<'a> Meter<'a> {
    fn start(world: &'a World) -> Self {
        Self {
            world,
            requests: world.plane.requests().len(),
            ec2_calls: world.ec2.mark(),
            rest_calls: world.routers.mark(),
        }
    }

    async fn await_repair(self, achieved: &str) -> Result<()> {
        let world = self.world;
        screen::step(achieved, repaired(world)).await?;
        let requests = world.plane.requests();
        let api_writes = requests
            .iter()
            .skip(self.requests)
            // The Lease and the history are written by the clock, and not for one repair.
            .filter(|sent| {
                sent.is_write() && !["leases", "configmaps"].contains(&sent.resource.as_str())
            })
            .count();
        let ec2_calls = world.ec2.calls_since(self.ec2_calls).into_iter();
        let rest_calls = world.routers.calls_since(self.rest_calls).into_iter();
        let (writes, reads): (Vec<bool>, Vec<bool>) = ec2_calls
            .map(|call| call.is_write())
            .chain(rest_calls.map(|call| call.action.is_write()))
            .partition(|is_write| *is_write);
        let cloud = world.provider.service();
        screen::line(&format!(
            "    cost: {}, {} and {}",
            count(api_writes, "API write"),
            count(writes.len(), &format!("{cloud} write")),
            count(reads.len(), &format!("{cloud} read")),
        ));
        Ok(())
    }
}

pub(super) async fn repaired(world: &World) -> Result<()> {
    until("every router is peered again", async || world.is_peered()).await?;
    // Until the operator has looked, a Ready status may be the one from before.
    world.await_listings(1).await?;
    world.await_ready().await
}
