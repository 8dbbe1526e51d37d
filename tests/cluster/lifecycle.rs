//! From nothing to Ready and back, on a healthy cluster.

use anyhow::Result;
use peerkeeper::sandbox::json::{items, text};
use peerkeeper::sandbox::paths::{
    ADVERTISEMENTS, EVENTS, FRR_CONFIGURATIONS, NAMESPACES, NETWORK_OPERATOR, NETWORKS, NODES,
};
use peerkeeper::sandbox::world::{
    AMAZON_ASN, LOCAL_ASN, NETWORK, SUBNET, ZONE_LABEL, ZONES, address,
};
use peerkeeper_protocol::ApiVersion;
use serde_json::json;

use crate::support::{MANAGED_BY, PROD, Rig, advertised_network, stop};

#[tokio::test(flavor = "multi_thread")]
async fn v1alpha1_comes_up_rests_and_goes_away() -> Result<()> {
    comes_up_rests_and_goes_away(ApiVersion::V1alpha1).await
}

#[tokio::test(flavor = "multi_thread")]
async fn v1beta1_comes_up_rests_and_goes_away() -> Result<()> {
    comes_up_rests_and_goes_away(ApiVersion::V1beta1).await
}

async fn comes_up_rests_and_goes_away(api: ApiVersion) -> Result<()> {
    let rig = Rig::without_frr(api).await?;
    let operator = rig.converge().await?;
    check_peering(&rig).await?;
    check_network(&rig).await?;

    // Neither heartbeats nor a restart are a reason to write.
    rig.await_rest().await?;
    let mark = rig.mark();
    for beat in 0..3 {
        let time = format!("2026-01-01T00:00:0{beat}Z");
        let heartbeat = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": time});
        let patch = json!({"status": {"conditions": [heartbeat]}});
        rig.rest.patch(NODES, "router-a/status", &patch).await?;
        rig.ec2.await_listings(1).await?;
    }
    assert_eq!(operator.metric("peerkeeper_errors_total").await, Some(0.0));
    let operator = stop(operator).await?.start()?;
    rig.ec2.await_listings(3).await?;
    rig.assert_no_writes(mark);

    rig.rest.delete(&rig.configs(), "cluster").await?;
    rig.config_says("DeletionBlocked", "True", &[NETWORK])
        .await?;
    let (namespace, pod) = rig.add_pod(&NETWORK.into(), &"router-a".into()).await?;
    rig.rest.delete(&rig.routings(), NETWORK).await?;
    rig.routing_says(NETWORK, "DeletionBlocked", "True", &[])
        .await?;
    assert!(
        rig.is_peered(),
        "the peers must work for as long as a network is there"
    );
    rig.rest
        .delete(&format!("{NAMESPACES}/{namespace}/pods"), &pod)
        .await?;
    rig.delete_everything().await?;

    let network = rig.rest.get(NETWORK_OPERATOR, "cluster").await?;
    assert_eq!(
        network["spec"]["defaultNetwork"]["ovnKubernetesConfig"],
        json!({"mtu": 8901, "routeAdvertisements": "Enabled"}),
    );
    assert_eq!(operator.metric("peerkeeper_errors_total").await, Some(0.0));
    rig.finish([operator]).await
}

async fn check_peering(rig: &Rig) -> Result<()> {
    assert_eq!(rig.frr_configurations().await?.len(), ZONES.len());
    for (index, zone) in ZONES.into_iter().enumerate() {
        let frr = rig
            .rest
            .get(FRR_CONFIGURATIONS, &rig.frr_name(index + 1))
            .await?;
        assert_eq!(
            frr["metadata"]["labels"][MANAGED_BY],
            rig.api.names().manager
        );
        let selector = json!({"matchLabels": {"bgp_router": "true", ZONE_LABEL: zone}});
        assert_eq!(frr["spec"]["nodeSelector"], selector);

        let router = &frr["spec"]["bgp"]["routers"][0];
        assert_eq!(router["asn"], LOCAL_ASN);
        let mut neighbors = Vec::new();
        for neighbor in items(&router["neighbors"]) {
            assert_eq!(neighbor["asn"], AMAZON_ASN);
            assert_eq!(neighbor["disableMP"].as_bool(), Some(true));
            assert_eq!(neighbor["toReceive"]["allowed"]["mode"], "all");
            neighbors.push(text(&neighbor["address"]).to_owned());
        }
        neighbors.sort();
        assert_eq!(neighbors, [address(index, 4), address(index, 5)]);
    }
    assert!(
        rig.peers()
            .iter()
            .all(|peer| peer.asn == LOCAL_ASN && !peer.bfd)
    );

    let config = rig
        .config_says("BGPSessionsEstablished", "True", &[])
        .await?;
    let status = &config["status"];
    match rig.api {
        ApiVersion::V1alpha1 => {
            assert_eq!(
                items(&status["aws"]["routeServers"][0]["endpoints"]).len(),
                6
            );
        }
        ApiVersion::V1beta1 => {
            assert_eq!(items(&status["peerGroups"]).len(), ZONES.len());
            assert_eq!(status["frrProviderOwnership"], "Owned");
            rig.config_says("Available", "True", &[]).await?;
        }
    }
    Ok(())
}

async fn check_network(rig: &Rig) -> Result<()> {
    let routing = rig
        .routing_says(NETWORK, "RoutesInstalled", "True", &[])
        .await?;
    let network = rig.rest.get(NETWORKS, PROD).await?;
    assert_eq!(network["metadata"]["labels"]["advertise"], "true");
    assert_eq!(
        network["metadata"]["annotations"]["peerkeeper.io/routing-uid"],
        routing["metadata"]["uid"],
    );
    assert_eq!(network["spec"], advertised_network(NETWORK, SUBNET)["spec"]);

    let advertisement = rig
        .rest
        .get(ADVERTISEMENTS, rig.api.names().advertisement)
        .await?;
    assert_eq!(
        advertisement["spec"]["advertisements"],
        json!(["PodNetwork"])
    );
    assert_eq!(advertisement["spec"]["nodeSelector"], json!({}));

    let mut events = rig.rest.list(EVENTS).await?;
    events.retain(|event| event["involvedObject"]["kind"] == rig.api.names().routing_kind);
    assert!(
        events.is_empty(),
        "the ordinary way to Ready is no news: {events:#?}"
    );
    Ok(())
}
