//! Patching the router nodes under a ping.

use anyhow::{Result, ensure};
use peerkeeper::sandbox::paths::FRR_CONFIGURATIONS;
use peerkeeper::sandbox::{until, within};
use peerkeeper_protocol::bgp::Liveness;
use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::model::rules::merge::Release;
use serde_json::json;

use crate::rig::{ROLLOUT_LIMIT, Rig};

const NEW_ASN: u64 = 65002;
const ROUTERS: [&str; 3] = ["router-a", "router-b", "router-c"];

/// The operator is killed twice for each node: as its drain begins, and as it ends.
pub async fn each_router_is_rebooted_during_a_rollout_without_loss() -> Result<()> {
    Rig::run_without_loss(Release::UpTo4_22, Liveness::Bfd, async |rig| {
        rig.await_peers(|peer| peer.bfd_up).await?;
        rig.edit_bgp(json!({"localASN": NEW_ASN})).await?;
        until("the rollout has begun", async || !rig.is_peered()).await?;
        for node in ROUTERS.map(NodeName::from) {
            rig.set_cordon(&node, true).await?;
            within(ROLLOUT_LIMIT, "the drain has begun", async || {
                has_own_object(rig, &node).await
            })
            .await?;
            rig.kill_operator()?;
            let drained = ["drained", node.as_str(), "--timeout", "80s"];
            rig.launch.run(&drained).await?.exited(0)?;
            rig.reboot(&node).await?;
            rig.set_cordon(&node, false).await?;
            within(ROLLOUT_LIMIT, "the node announces", async || {
                rig.announces(&node)
            })
            .await?;
            rig.kill_operator()?;
        }
        rig.await_peers(|peer| peer.asn == NEW_ASN).await?;
        until("every router announces", async || {
            ROUTERS.iter().all(|&node| rig.announces(&node.into()))
        })
        .await
    })
    .await
}

pub async fn a_hold_time_reaches_the_sessions_that_are_up() -> Result<()> {
    Rig::run_without_loss(Release::UpTo4_22, Liveness::BgpKeepalive, async |rig| {
        let patch = json!({"metadata": {"annotations": {"peerkeeper.io/hold-time": "9s"}}});
        rig.rest.patch(&rig.configs(), "cluster", &patch).await?;
        for node in ROUTERS {
            within(
                ROLLOUT_LIMIT,
                "both sessions have agreed on it",
                async || {
                    sessions_with_short_hold(rig, node)
                        .await
                        .is_ok_and(|count| count == 2)
                },
            )
            .await?;
        }
        rig.await_ready().await?;
        ensure!(rig.is_peered(), "a session is down");
        Ok(())
    })
    .await
}

async fn has_own_object(rig: &Rig, node: &NodeName) -> bool {
    let name = format!("{}drained-{node}", rig.api.names().frr_prefix);
    let found = rig.rest.get(FRR_CONFIGURATIONS, &name).await;
    found.is_ok_and(|object| !object.is_null())
}

async fn sessions_with_short_hold(rig: &Rig, node: &str) -> Result<usize> {
    let shown = rig
        .lab
        .entrance(node)?
        .run("vtysh", &["-c", "show bgp neighbors json"])
        .await?;
    let neighbors: serde_json::Map<String, serde_json::Value> = serde_json::from_str(&shown)?;
    let agreed = neighbors.values().filter(|neighbor| {
        neighbor["bgpState"] == "Established" && neighbor["bgpTimerHoldTimeMsecs"] == 9000
    });
    Ok(agreed.count())
}
