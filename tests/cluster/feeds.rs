//! The operator's view of the cluster cannot go quietly stale.

use std::time::Duration;

use anyhow::Result;
use peerkeeper::sandbox::ec2::DELETE_PEER;
use peerkeeper::sandbox::paths::{CRDS, FRR_CONFIGURATIONS, NETWORKS};
use peerkeeper::sandbox::world::{NETWORK, ZONES, address};
use peerkeeper::sandbox::{until, within};
use peerkeeper_protocol::ApiVersion;
use serde_json::json;

use crate::support::{Proxy, Rig};

/// The promised 90 s with room for a busy machine, and far below kube's own five minutes.
const NOTICED_WITHIN: Duration = Duration::from_secs(150);

#[tokio::test(flavor = "multi_thread")]
async fn a_crd_and_then_the_api_server_go_away_and_come_back() -> Result<()> {
    const CRD: &str = "frrconfigurations.frrk8s.metallb.io";
    let mut rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    let peers = rig.peer_ids();

    rig.rest.delete(CRDS, CRD).await?;
    rig.await_gone(CRDS, CRD).await?;
    rig.config_says("Ready", "False", &[]).await?;
    assert!(operator.passes("/readyz").await && operator.passes("/healthz").await);
    rig.openshift.install_frr().await?;
    rig.await_ready().await?;
    assert_eq!(rig.frr_configurations().await?.len(), ZONES.len());

    rig.plane.stop_api_server();
    until("the failing watches are counted", async || {
        operator
            .metric("peerkeeper_feeds_failing")
            .await
            .is_some_and(|failing| failing > 0.0)
    })
    .await?;
    assert!(
        operator.passes("/healthz").await,
        "a restart would not bring the API server back"
    );
    rig.plane.start_api_server().await?;
    rig.add_router("router-d", ZONES[0], &address(0, 11))
        .await?;
    rig.await_ready().await?;

    assert!(rig.peer_ids().is_superset(&peers));
    assert!(
        !rig.ec2.actions().contains(DELETE_PEER),
        "what could not be read was taken as gone"
    );
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_restored_from_backup_is_believed_though_its_versions_are_lower() -> Result<()> {
    let mut rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    let backup = rig.plane.back_up().await?;

    // Run the versions far ahead, on an object that the operator holds.
    for count in 0..150 {
        let patch = json!({"metadata": {"annotations": {"example.com/count": count.to_string()}}});
        rig.rest.patch(&rig.routings(), NETWORK, &patch).await?;
    }
    rig.add_routing("later", &["10.101.0.0/16"]).await?;
    rig.add_router("router-d", ZONES[0], &address(0, 11))
        .await?;
    rig.await_routing("later").await?;
    rig.await_ready().await?;

    rig.plane.restore(&backup).await?;
    rig.remove_router("router-d").await?;
    rig.rest
        .delete(FRR_CONFIGURATIONS, &rig.frr_name(1))
        .await?;
    // Its subnet is free only if the operator has let go of the routing that never was.
    rig.add_routing("instead", &["10.101.0.0/16"]).await?;
    within(
        NOTICED_WITHIN,
        "the node that never was has lost its peers",
        async || rig.peers().len() == 6,
    )
    .await?;
    rig.await_routing("instead").await?;
    rig.await_ready().await?;
    assert_eq!(rig.frr_configurations().await?.len(), ZONES.len());
    assert!(rig.rest.is_gone(NETWORKS, "cluster-udn-later").await);
    rig.delete_everything().await?;
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_watch_that_stays_open_and_silent_is_replaced() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let proxy = Proxy::start(rig.plane.port()).await?;
    let operator = rig
        .converge_with(rig.launch_through("operator", proxy.port)?)
        .await?;

    proxy.forget_connections();
    rig.remove_router("router-b").await?;
    rig.add_router("router-b2", ZONES[1], &address(1, 20))
        .await?;
    within(NOTICED_WITHIN, "the peers follow the node", async || {
        rig.is_peered()
    })
    .await?;
    rig.await_ready().await?;
    rig.finish([operator]).await
}
