//! No edit of the configuration takes the network down.

use anyhow::Result;
use peerkeeper::sandbox::until;
use peerkeeper::sandbox::world::{LOCAL_ASN, ZONES};
use peerkeeper_protocol::ApiVersion;
use peerkeeper_protocol::bgp::Asn;
use peerkeeper_protocol::model::rules::merge::Release;
use serde_json::json;

use crate::support::{Rig, frr_configuration, group, stop, uids};

const NEW_ASN: u64 = 4_200_000_001;

#[tokio::test(flavor = "multi_thread")]
async fn a_new_asn_gets_past_the_webhook_one_node_at_a_time() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    rig.await_copies(3).await?;
    let before = rig.frr_configurations().await?;

    rig.openshift.record_continuity();
    rig.edit_config(json!({"bgp": {"localASN": NEW_ASN}}))
        .await?;
    await_asn(&rig, NEW_ASN).await?;
    assert_eq!(rig.openshift.continuity().fewest_served, 2);

    assert_eq!(uids(&rig.frr_configurations().await?), uids(&before));
    assert_eq!(operator.metric("peerkeeper_errors_total").await, Some(0.0));
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn someone_elses_object_that_clashes_with_an_edit_is_named_and_nothing_is_touched()
-> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    let neighbor = json!({"address": "192.0.2.9", "asn": 64999, "disableMP": true});
    let spec = json!({"bgp": {"routers": [{"asn": LOCAL_ASN, "neighbors": [neighbor]}]}});
    rig.rest.apply(&frr_configuration("metallb", &spec)).await?;
    rig.await_copies(3).await?;
    rig.await_rest().await?;
    let before = rig.frr_configurations().await?;

    let mark = rig.mark();
    rig.openshift.record_continuity();
    rig.edit_config(json!({"bgp": {"localASN": NEW_ASN}}))
        .await?;
    rig.config_says(
        "FRRConfigurationApplied",
        "ApplyFailed",
        &["metallb on router-a"],
    )
    .await?;
    rig.ec2.await_listings(4).await?;
    rig.edit_config(json!({"bgp": {"localASN": LOCAL_ASN}}))
        .await?;
    rig.await_ready().await?;

    assert_eq!(uids(&rig.frr_configurations().await?), uids(&before));
    rig.assert_no_cloud_writes(mark);
    rig.assert_no_node_was_cut_off();
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_change_of_liveness_stays_put_across_a_restart_and_can_be_undone() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    rig.ec2
        .with(|region| region.habits.accepts_duplicates = false);
    rig.openshift
        .turn(|knobs| knobs.release = Release::After4_22);
    let operator = rig.converge().await?;
    rig.openshift.turn(|knobs| knobs.bfd_is_blocked = true);

    rig.openshift.record_continuity();
    rig.edit_config(json!({"bgp": {"livenessDetection": "bfd"}}))
        .await?;
    until("one peer of each node uses BFD", async || {
        rig.peers().iter().filter(|peer| peer.bfd).count() == 3
    })
    .await?;
    rig.config_says("BGPSessionsEstablished", "SessionNotEstablished", &["3784"])
        .await?;
    let mut survivors = rig.peers();
    survivors.retain(|peer| !peer.bfd);
    assert_eq!(survivors.len(), 3);

    let mark = rig.mark();
    rig.ec2.await_listings(3).await?;
    let operator = stop(operator).await?.start()?;
    rig.ec2.await_listings(3).await?;
    rig.assert_no_cloud_writes(mark);

    rig.edit_config(json!({"bgp": {"livenessDetection": "bgp-keepalive"}}))
        .await?;
    rig.await_ready().await?;
    assert!(rig.peers().iter().all(|peer| !peer.bfd));
    assert!(
        survivors
            .iter()
            .all(|peer| rig.peer_ids().contains(&peer.id))
    );
    // The nodes drop BFD last, one at a time.
    assert_eq!(rig.openshift.continuity().fewest_served, 2);
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_asn_that_does_not_come_up_costs_one_node_until_it_is_undone() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let operator = rig.converge().await?;
    rig.openshift
        .turn(|knobs| knobs.broken_asns.insert(Asn(NEW_ASN as u32)));
    let moved = || {
        rig.peers()
            .iter()
            .filter(|peer| peer.asn == NEW_ASN)
            .count()
    };

    rig.openshift.record_continuity();
    rig.edit_config(json!({"bgp": {"localASN": NEW_ASN}}))
        .await?;
    until("one node's peers have the new ASN", async || moved() == 2).await?;
    rig.config_says("BGPSessionsEstablished", "SessionNotEstablished", &[])
        .await?;
    let operator = stop(operator).await?.start()?;
    rig.ec2.await_listings(4).await?;
    assert_eq!(moved(), 2);

    rig.edit_config(json!({"bgp": {"localASN": LOCAL_ASN}}))
        .await?;
    await_asn(&rig, LOCAL_ASN).await?;
    assert_eq!(rig.openshift.continuity().cut_off.len(), 1);
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn swapping_route_servers_cuts_no_node_off() -> Result<()> {
    const SECOND: &str = "rs-0b2e6f8d41c97a350";
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    rig.add_route_server(SECOND, 64600, &[6, 7]);
    let operator = rig.converge().await?;
    let before = rig.frr_configurations().await?;

    rig.openshift.record_continuity();
    rig.edit_config(json!({"aws": {"routeServerIDs": [SECOND]}}))
        .await?;
    until("only the second server has peers", async || {
        rig.is_peered_with(SECOND)
    })
    .await?;
    rig.await_config().await?;

    rig.assert_no_node_was_cut_off();
    assert_eq!(uids(&rig.frr_configurations().await?), uids(&before));
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn removing_spec_aws_while_the_operator_is_down_still_removes_the_peers() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let launch = stop(rig.converge().await?).await?;

    let groups = ZONES.map(|zone| group(zone, "192.0.2.1"));
    rig.edit_config(json!({"aws": null, "bgp": {"availabilityZones": groups}}))
        .await?;
    // A new pod has an empty journal, so the cluster alone must say where the peers are.
    std::fs::remove_dir_all(&launch.journal)?;
    let operator = launch.start()?;
    until("the peers are gone", async || rig.peers().is_empty()).await?;

    rig.await_config().await?;
    rig.await_object(
        &rig.configs(),
        "cluster",
        "no trace of AWS is left",
        |config| {
            config["status"]["aws"].is_null()
                && config["metadata"]["annotations"]["peerkeeper.io/region"].is_null()
        },
    )
    .await?;
    rig.finish([operator]).await
}

async fn await_asn(rig: &Rig, asn: u64) -> Result<()> {
    until("every peer has the ASN", async || {
        rig.is_peered() && rig.peers().iter().all(|peer| peer.asn == asn)
    })
    .await?;
    rig.await_ready().await
}
