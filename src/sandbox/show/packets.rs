//! `--packets --once`: things happen to the node that carries the traffic, and to the VM, while a ping runs.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail};
use peerkeeper_protocol::cluster::NodeName;

use super::screen;
use super::tour::repaired;
use crate::sandbox::json::name_of;
use crate::sandbox::lab::{Lab, Ping, VM_ADDRESS};
use crate::sandbox::paths;
use crate::sandbox::wait::until;
use crate::sandbox::world::World;

pub(super) async fn first_reply(world: &World, lab: &Lab) -> Result<Ping> {
    screen::heading(&format!(
        "Pinging the VM at {VM_ADDRESS} from a client in the VPC"
    ));
    let mut ping = lab.ping()?;
    report(world, &mut ping, "the VM replies").await?;
    Ok(ping)
}

pub(super) async fn run(world: &World, mut ping: Ping) -> Result<()> {
    let (node, _) = carrier(world).await?;
    screen::heading(&format!(
        "Cordoning and rebooting {node}, which carries the traffic"
    ));
    world.set_cordon(&node, true).await?;
    let drained = until("the node is drained", async || {
        !world.announces(&node) && world.carrier().is_some_and(|(other, _)| other != node)
    });
    screen::step(
        &format!("{node} keeps its sessions, and announces nothing"),
        drained,
    )
    .await?;
    screen::step(&format!("{node} is rebooted"), world.reboot(&node)).await?;
    world.set_cordon(&node, false).await?;
    let back = until("the node announces", async || {
        world.is_peered() && world.announces(&node)
    });
    screen::step(&format!("{node} is uncordoned, and announces again"), back).await?;
    report(world, &mut ping, "the VM replies").await?;

    let (node, _) = carrier(world).await?;
    screen::heading(&format!("Replacing {node}, which carries the traffic"));
    let successor = world.add_router_beside(&node).await?;
    screen::step(&format!("{successor} is peered"), repaired(world)).await?;
    world.remove_router(node.as_str()).await?;
    screen::step(
        &format!("{node} is shut down, and its peers are gone"),
        repaired(world),
    )
    .await?;
    report(world, &mut ping, "the VM replies").await?;

    let (node, address) = carrier(world).await?;
    screen::heading(&format!(
        "Deleting a peer of {node} behind the operator's back"
    ));
    let peer = world
        .ec2
        .with(|region| region.delete_peer_at(&address.to_string()));
    let peer = peer.with_context(|| format!("{node} has no peer"))?;
    screen::step(&format!("{} is replaced", peer.id), repaired(world)).await?;
    report(world, &mut ping, "the VM replies").await?;

    if world.api.names().host_routes {
        migrate(world, &mut ping).await?;
    }

    let (node, _) = carrier(world).await?;
    screen::heading(&format!("{node} dies silently, with BFD on"));
    world
        .openshift
        .turn(|knobs| knobs.dead_nodes.insert(node.clone()));
    let moved = until("the route has moved", async || {
        world.carrier().is_some_and(|(other, _)| other != node)
    });
    screen::step("BFD ends its sessions, and the route moves", moved).await?;
    report(world, &mut ping, "the VM replies again").await
}

async fn migrate(world: &World, ping: &mut Ping) -> Result<()> {
    const VM: &str = "web";
    let nodes = world.rest.list(paths::NODES).await?;
    let [from, .., to] = &nodes[..] else {
        bail!("the example has fewer than two nodes");
    };
    let [from, to] = [from, to].map(|node| NodeName::from(name_of(node)));
    screen::heading(&format!(
        "Turning host routes on, and migrating the VM from {from} to {to}"
    ));
    let has_route = async |node: &NodeName| {
        let moved = until("the host route is installed", async || {
            world.has_host_route(VM_ADDRESS, node)
                && world.carrier().is_some_and(|(carrier, _)| carrier == *node)
        });
        screen::step(
            &format!("the VM runs on {node}, which announces {VM_ADDRESS}/32"),
            moved,
        )
        .await
    };
    world.install_kubevirt().await?;
    world.run_vm(VM, &from, VM_ADDRESS).await?;
    world.set_host_routes(true).await?;
    has_route(&from).await?;
    world.migrate_vm(VM, &to).await?;
    has_route(&to).await?;
    report(world, ping, "the VM replies").await
}

async fn report(world: &World, ping: &mut Ping, achieved: &str) -> Result<()> {
    let loss = screen::during(achieved, ping.loss()).await?;
    let (node, _) = carrier(world).await?;
    screen::done(&format!("{achieved}, by way of {node}"));
    screen::line(&format!("    {loss}"));
    Ok(())
}

async fn carrier(world: &World) -> Result<(NodeName, Ipv4Addr)> {
    until("the VPC has a route to the VM", async || {
        world.carrier().is_some()
    })
    .await?;
    world.carrier().context("the VPC lost its route to the VM")
}
