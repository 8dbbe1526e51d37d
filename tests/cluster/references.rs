//! Advertising a network that a user has made.

use anyhow::Result;
use peerkeeper::sandbox::paths::{ADVERTISEMENTS, NETWORKS};
use peerkeeper::sandbox::refusal_code;
use peerkeeper::sandbox::world::NETWORK;
use peerkeeper_protocol::ApiVersion;
use peerkeeper_protocol::cluster::network_ref::OPT_IN_LABEL;
use serde_json::json;

use crate::support::{Rig, advertised_network};

const ADVERTISEMENT: &str = "bgp-cc-ref-22081cab2916d4ffa2c1a94cac326393";

#[tokio::test(flavor = "multi_thread")]
async fn a_users_network_is_advertised_once_it_opts_in_and_is_never_written() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let operator = rig.converge().await?;
    let mark = rig.mark();
    let mut network = advertised_network("vm-network", "10.110.0.0/16");
    network["metadata"] = json!({"name": "vm-network"});
    let uid = rig.rest.apply(&network).await?["metadata"]["uid"].clone();
    let reference = json!({"kind": "ClusterUserDefinedNetwork", "name": "vm-network"});
    let mut routing = rig.routing_manifest("vms", &[]);
    routing["spec"] = json!({"networkRef": reference});
    rig.rest.apply(&routing).await?;
    rig.routing_says("vms", "NetworkResolved", "OptInRequired", &[OPT_IN_LABEL])
        .await?;

    let opt_in = json!({"metadata": {"labels": {OPT_IN_LABEL: uid}}});
    rig.rest.patch(NETWORKS, "vm-network", &opt_in).await?;
    rig.await_routing("vms").await?;
    rig.routing_says("vms", "RoutesInstalled", "True", &[])
        .await?;
    let status = &rig.routing("vms").await["status"];
    assert_eq!(
        status["routeAdvertisementsRef"],
        json!({"name": ADVERTISEMENT})
    );
    assert_eq!(
        status["networkRef"],
        json!({"name": "vm-network", "uid": uid, "role": "Primary", "topology": "Layer2"})
    );

    let edits = [
        ("vms", json!({"networkRef": {"name": "other"}})),
        (NETWORK, json!({"networkRef": reference})),
        (NETWORK, json!({"networkRef": reference, "network": null})),
    ];
    for (name, spec) in edits {
        let edited = rig
            .rest
            .patch(&rig.routings(), name, &json!({"spec": spec}))
            .await;
        assert_eq!(
            edited.err().as_ref().and_then(refusal_code),
            Some(422),
            "{spec}"
        );
    }

    rig.rest.delete(&rig.routings(), "vms").await?;
    rig.await_gone(&rig.routings(), "vms").await?;
    assert!(rig.rest.is_gone(ADVERTISEMENTS, ADVERTISEMENT).await);
    assert!(
        rig.writes_since(mark)
            .iter()
            .all(|sent| sent.name != "vm-network")
    );
    rig.finish([operator]).await
}
