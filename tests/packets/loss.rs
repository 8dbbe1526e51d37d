//! What a ping from the VPC to a VM loses while things change. A planned change may lose nothing.

use anyhow::{Result, ensure};
use peerkeeper::sandbox::openshift::FRR_NAMESPACE;
use peerkeeper::sandbox::until;
use peerkeeper::sandbox::world::{LOCAL_ASN, NETWORK};
use peerkeeper_protocol::bgp::{Asn, Liveness};
use peerkeeper_protocol::model::rules::merge::Release;
use serde_json::{Value, json};

use crate::rig::{Rig, assert_no_loss};

const NEW_ASN: u32 = 4_200_000_001;

pub async fn the_first_packet_after_ready_is_answered() -> Result<()> {
    Rig::run_empty(Release::UpTo4_22, async |rig| {
        ensure!(
            !rig.vm_replies().await?,
            "the VM replies before anything is configured"
        );
        rig.apply_example().await?;
        rig.await_routing(NETWORK).await?;
        ensure!(
            rig.vm_replies().await?,
            "the routing is Ready, but the VM does not reply"
        );

        rig.delete_everything().await?;
        until("the route is gone", async || rig.carrier().is_none()).await?;
        ensure!(
            !rig.vm_replies().await?,
            "the VM replies after everything is deleted"
        );
        Ok(())
    })
    .await
}

pub async fn source_dest_check_drops_packets_while_every_session_is_up() -> Result<()> {
    Rig::run_empty(Release::UpTo4_22, async |rig| {
        let mut ping = rig.start_traffic(Liveness::BgpKeepalive).await?;
        rig.await_peers(|_| true).await?;
        // The operator would mend it, or else delete the peers.
        rig.stop_operator()?;
        rig.ec2.with(|region| {
            region
                .instances
                .values_mut()
                .for_each(|instance| instance.source_dest_check = true);
        });
        until("the VM stops replying", async || {
            matches!(rig.vm_replies().await, Ok(false))
        })
        .await?;
        ensure!(
            rig.peers()
                .iter()
                .filter(|peer| peer.is_established())
                .count()
                == 6,
            "a session is down"
        );

        rig.start_operator()?;
        ensure!(
            ping.loss().await?.lost > 0,
            "the running ping did not notice"
        );
        Ok(())
    })
    .await
}

pub async fn a_node_is_added_and_removed_without_loss() -> Result<()> {
    Rig::run_without_loss(
        Release::UpTo4_22,
        Liveness::BgpKeepalive,
        replace_every_router,
    )
    .await
}

pub async fn traffic_leaves_a_node_that_dies_silently() -> Result<()> {
    Rig::run_empty(Release::UpTo4_22, async |rig| {
        let mut ping = rig.start_traffic(Liveness::Bfd).await?;
        rig.await_peers(|peer| peer.bfd_up).await?;
        let node = rig.carrying_node()?;

        rig.openshift
            .turn(|knobs| knobs.dead_nodes.insert(node.clone()));
        until("another node has the route", async || {
            rig.carrying_node().is_ok_and(|other| other != node)
        })
        .await?;
        ensure!(
            ping.loss().await?.lost > 0,
            "the dead node went on forwarding"
        );

        rig.openshift.turn(|knobs| knobs.dead_nodes.clear());
        rig.await_peers(|peer| peer.bfd_up).await?;
        assert_no_loss(&mut ping).await
    })
    .await
}

pub async fn bfd_goes_on_without_loss_after_4_22() -> Result<()> {
    change_liveness(Release::After4_22, Liveness::BgpKeepalive, Liveness::Bfd).await
}

pub async fn bfd_goes_off_without_loss_after_4_22() -> Result<()> {
    change_liveness(Release::After4_22, Liveness::Bfd, Liveness::BgpKeepalive).await
}

pub async fn bfd_goes_on_without_loss_up_to_4_22() -> Result<()> {
    change_liveness(Release::UpTo4_22, Liveness::BgpKeepalive, Liveness::Bfd).await
}

pub async fn bfd_goes_off_without_loss_up_to_4_22() -> Result<()> {
    change_liveness(Release::UpTo4_22, Liveness::Bfd, Liveness::BgpKeepalive).await
}

pub async fn a_new_asn_is_rolled_out_without_loss() -> Result<()> {
    Rig::run_without_loss(Release::UpTo4_22, Liveness::BgpKeepalive, async |rig| {
        rig.edit_bgp(json!({"localASN": NEW_ASN})).await?;
        rig.await_peers(|peer| peer.asn == u64::from(NEW_ASN)).await
    })
    .await
}

pub async fn a_new_asn_that_announces_nothing_stops_at_one_node() -> Result<()> {
    Rig::run_without_loss(Release::UpTo4_22, Liveness::BgpKeepalive, async |rig| {
        let moved = || {
            rig.peers()
                .into_iter()
                .filter(|peer| peer.asn == u64::from(NEW_ASN))
        };
        rig.openshift
            .turn(|knobs| knobs.asns_without_routes.insert(Asn(NEW_ASN)));
        rig.edit_bgp(json!({"localASN": NEW_ASN})).await?;
        until("one node has sessions with it", async || {
            moved().filter(|peer| peer.is_established()).count() >= 2
        })
        .await?;
        rig.ec2.await_listings(15).await?;
        ensure!(
            moved().count() == 2,
            "the rollout went on, though the first node announces nothing"
        );
        Ok(())
    })
    .await
}

pub async fn a_foreign_configuration_with_a_neighbor_costs_nothing() -> Result<()> {
    replace_routers_beside(json!([{"address": "10.0.9.9", "asn": 64999, "disableMP": true}])).await
}

pub async fn a_foreign_configuration_without_a_neighbor_costs_nothing() -> Result<()> {
    replace_routers_beside(json!([])).await
}

async fn change_liveness(release: Release, from: Liveness, to: Liveness) -> Result<()> {
    Rig::run_without_loss(release, from, async |rig| {
        let bfd = to == Liveness::Bfd;
        rig.edit_bgp(json!({"livenessDetection": to})).await?;
        rig.await_peers(|peer| peer.bfd == bfd && peer.bfd_up == bfd)
            .await
    })
    .await
}

/// Someone else's FRRConfiguration selects every node, and then the routers are replaced.
async fn replace_routers_beside(neighbors: Value) -> Result<()> {
    Rig::run_without_loss(Release::UpTo4_22, Liveness::BgpKeepalive, async |rig| {
        let foreign = json!({
            "apiVersion": "frrk8s.metallb.io/v1beta1",
            "kind": "FRRConfiguration",
            "metadata": {"name": "metallb", "namespace": FRR_NAMESPACE},
            "spec": {"bgp": {"routers": [{"asn": LOCAL_ASN, "neighbors": neighbors}]}},
        });
        rig.rest.apply(&foreign).await?;
        replace_every_router(rig).await
    })
    .await
}

/// Adds one router and retires the first three, so that only the new one can be carrying the traffic.
async fn replace_every_router(rig: &Rig) -> Result<()> {
    let newcomer = rig.add_router_beside(&"router-a".into()).await?;
    until("the new router is peered", async || rig.is_peered()).await?;
    for node in ["router-a", "router-b", "router-c"] {
        rig.retire(&node.into()).await?;
    }
    until("the new router has the route", async || {
        rig.carrying_node().is_ok_and(|node| node == newcomer)
    })
    .await
}
