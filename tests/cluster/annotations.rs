//! `peerkeeper.io/paused` and `peerkeeper.io/orphan`.

use anyhow::Result;
use peerkeeper::sandbox::json::items;
use peerkeeper::sandbox::paths::{ADVERTISEMENTS, FRR_CONFIGURATIONS, NETWORKS};
use peerkeeper::sandbox::world::{NETWORK, address};
use peerkeeper_protocol::ApiVersion;
use serde_json::{Value, json};

use crate::support::{PROD, Rig, uids};

#[tokio::test(flavor = "multi_thread")]
async fn while_paused_drift_is_reported_and_not_repaired() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    annotate_both(&rig, "peerkeeper.io/paused", Some("true")).await?;

    let mark = rig.mark();
    rig.rest
        .delete(FRR_CONFIGURATIONS, &rig.frr_name(1))
        .await?;
    rig.ec2
        .with(|region| region.delete_peer_at(&address(1, 10)));
    let unlabel = json!({"metadata": {"labels": {"advertise": null}}});
    rig.rest.patch(NETWORKS, PROD, &unlabel).await?;
    rig.config_says(rig.api.names().reconciled, "False", &[])
        .await?;
    rig.ec2.await_listings(3).await?;
    rig.assert_only_reports(mark);

    annotate_both(&rig, "peerkeeper.io/paused", None).await?;
    rig.await_ready().await?;
    assert_eq!(
        rig.rest.get(NETWORKS, PROD).await?["metadata"]["labels"]["advertise"],
        "true"
    );
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn orphans_stay_and_resources_restored_with_new_uids_take_them_up() -> Result<()> {
    // The API version with owner references, through which Kubernetes would delete the orphans.
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let operator = rig.converge().await?;
    let before = generated(&rig).await?;
    annotate_both(&rig, "peerkeeper.io/orphan", Some("true")).await?;

    let mark = rig.mark();
    rig.openshift.record_continuity();
    for (collection, name) in [(rig.routings(), NETWORK), (rig.configs(), "cluster")] {
        rig.rest.delete(&collection, name).await?;
        rig.await_gone(&collection, name).await?;
    }
    for orphan in generated(&rig).await? {
        assert!(
            items(&orphan["metadata"]["ownerReferences"]).is_empty(),
            "{orphan:#}"
        );
    }

    rig.apply_example().await?;
    rig.await_ready().await?;
    let routing = rig.routing(NETWORK).await;
    rig.await_object(NETWORKS, PROD, "it names its new routing", |network| {
        network["metadata"]["annotations"]["peerkeeper.io/routing-uid"]
            == routing["metadata"]["uid"]
    })
    .await?;
    assert_eq!(uids(&generated(&rig).await?), uids(&before));
    rig.assert_no_cloud_writes(mark);
    rig.assert_no_node_was_cut_off();

    // Without the annotation, they are the operator's to delete again.
    rig.delete_everything().await?;
    rig.finish([operator]).await
}

/// Returns once the operator has had the time to see it.
async fn annotate_both(rig: &Rig, key: &str, value: Option<&str>) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {key: value}}});
    rig.rest.patch(&rig.configs(), "cluster", &patch).await?;
    rig.rest.patch(&rig.routings(), NETWORK, &patch).await?;
    rig.await_rest().await
}

async fn generated(rig: &Rig) -> Result<Vec<Value>> {
    let mut objects = rig.frr_configurations().await?;
    objects.extend(rig.rest.list(NETWORKS).await?);
    objects.extend(rig.rest.list(ADVERTISEMENTS).await?);
    Ok(objects)
}
