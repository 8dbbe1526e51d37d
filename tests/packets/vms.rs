//! Host routes under a ping.

use anyhow::{Context, Result};
use peerkeeper::sandbox::lab::VM_ADDRESS;
use peerkeeper::sandbox::within;
use peerkeeper_protocol::bgp::Liveness;
use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::model::rules::merge::Release;
use serde_json::json;

use crate::rig::{ROLLOUT_LIMIT, Rig};

const VM: &str = "web";
const NEW_ASN: u64 = 65002;

pub async fn a_vm_migrates_and_its_node_is_drained_without_loss() -> Result<()> {
    Rig::run_without_loss(Release::UpTo4_22, Liveness::Bfd, async |rig| {
        let [first, second, third] = ["router-a", "router-b", "router-c"].map(NodeName::from);
        start_vm(rig, &first).await?;
        rig.migrate_vm(VM, &second).await?;
        await_host_route(rig, &second).await?;

        rig.set_cordon(&second, true).await?;
        let drained = ["drained", second.as_str(), "--timeout", "80s"];
        rig.launch.run(&drained).await?.exited(0)?;
        anyhow::ensure!(!rig.announces(&second), "the drained node has a route");
        rig.migrate_vm(VM, &third).await?;
        rig.reboot(&second).await?;
        await_host_route(rig, &third).await
    })
    .await
}

pub async fn a_host_route_outlasts_a_new_asn_without_loss() -> Result<()> {
    Rig::run_without_loss(Release::UpTo4_22, Liveness::BgpKeepalive, async |rig| {
        let node = NodeName::from("router-b");
        start_vm(rig, &node).await?;
        rig.edit_bgp(json!({"localASN": NEW_ASN})).await?;
        rig.await_peers(|peer| peer.asn == NEW_ASN).await?;
        await_host_route(rig, &node).await
    })
    .await
}

async fn start_vm(rig: &Rig, node: &NodeName) -> Result<()> {
    rig.install_kubevirt().await?;
    rig.run_vm(VM, node, VM_ADDRESS).await?;
    rig.set_host_routes(true).await?;
    await_host_route(rig, node).await
}

async fn await_host_route(rig: &Rig, node: &NodeName) -> Result<()> {
    within(
        ROLLOUT_LIMIT,
        "the VM's own node carries its traffic",
        async || {
            rig.has_host_route(VM_ADDRESS, node)
                && rig.carrying_node().is_ok_and(|carrier| carrier == *node)
        },
    )
    .await
    .with_context(|| {
        let host = format!("{VM_ADDRESS}/32");
        let next_hops = rig.ec2.with(|region| region.next_hops(&host));
        format!(
            "the VM is on {node}, {host} is learned from {next_hops:?}, and the carrier is {:?}. Every session is up: {}",
            rig.carrier(),
            rig.is_peered()
        )
    })
}
