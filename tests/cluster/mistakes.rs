//! A user's mistake is refused or explained, and harms nothing else.

use anyhow::Result;
use peerkeeper::sandbox::json::is_ready;
use peerkeeper::sandbox::paths::{CRDS, NETWORKS};
use peerkeeper::sandbox::world::{AMAZON_ASN, LOCAL_ASN, NETWORK, SUBNET, ZONES, address};
use peerkeeper::sandbox::{refusal_code, until};
use peerkeeper_protocol::ApiVersion;
use serde_json::{Value, json};

use crate::support::{PROD, Rig, advertised_network, group, names};

#[tokio::test(flavor = "multi_thread")]
async fn the_api_server_refuses_what_the_schema_can_see() -> Result<()> {
    let mut rig = Rig::without_frr(ApiVersion::V1alpha1).await?;
    rig.plane.install_crds(ApiVersion::V1beta1.crds()).await?;
    for api in [ApiVersion::V1alpha1, ApiVersion::V1beta1] {
        rig.api = api;
        let mut config = rig.aws_config();
        let mut routing = rig.routing_manifest(NETWORK, &[SUBNET, "2001:db8::/64"]);
        rig.rest.apply(&config).await?;
        rig.rest.apply(&routing).await?;

        let mut both = config.clone();
        both["spec"]["bgp"][api.names().groups_field] = json!([group(ZONES[0], "192.0.2.1")]);
        config["spec"]["aws"]["region"] = json!("eu-west-1");
        routing["spec"]["network"]["name"] = json!("renamed");
        for (manifest, clue) in [
            (rig.routing_manifest("typo", &["10.300.0.0/16"]), "CIDR"),
            (
                rig.routing_manifest("twins", &["10.5.0.0/16", "10.6.0.0/16"]),
                "IPv6",
            ),
            (
                rig.routing_manifest("dotted.name", &["10.5.0.0/16"]),
                "spec.network.name",
            ),
            (
                rig.manual_config(vec![group(ZONES[0], "192.0.2.256")]),
                "IP address",
            ),
            (both, api.names().groups_field),
            (config, "region"),
            (routing, "cannot be changed"),
        ] {
            let Err(refusal) = rig.rest.apply(&manifest).await else {
                panic!("the API server took {manifest}");
            };
            assert_eq!(refusal_code(&refusal), Some(422), "{refusal:#}");
            assert!(
                format!("{refusal:#}").contains(clue),
                "{clue:?} is not in: {refusal:#}"
            );
        }
    }
    rig.finish([]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_routing_from_under_a_looser_crd_is_reported_on_itself() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let created = rig.api.names().network_created;
    loosen_routing_crd(&rig).await?;
    let mut unreadable = rig.routing_manifest("unreadable", &[]);
    unreadable["spec"]["network"]["subnets"] = json!(7);
    until("the looser CRD is served", async || {
        rig.rest.apply(&unreadable).await.is_ok()
    })
    .await?;
    rig.add_routing("typo", &["10.300.0.0/16"]).await?;

    let operator = rig.converge().await?;
    rig.routing_says(
        "unreadable",
        created,
        "InvalidNetwork",
        &["spec.network.subnets"],
    )
    .await?;
    rig.routing_says("typo", created, "InvalidNetwork", &["10.300.0.0/16"])
        .await?;

    // A live routing that turns invalid counts as neither deleted nor wanted.
    let mark = rig.mark();
    rig.rest
        .apply(&rig.routing_manifest(NETWORK, &["nonsense"]))
        .await?;
    rig.routing_says(NETWORK, created, "InvalidNetwork", &["nonsense"])
        .await?;
    rig.ec2.await_listings(3).await?;
    assert!(
        rig.writes_since(mark)
            .iter()
            .all(|sent| sent.verb != "delete")
    );
    assert_eq!(names(&rig.rest.list(NETWORKS).await?), [PROD]);
    rig.rest
        .apply(&rig.routing_manifest(NETWORK, &[SUBNET]))
        .await?;
    rig.await_ready().await?;

    assert_eq!(operator.metric("peerkeeper_errors_total").await, Some(0.0));
    rig.delete_everything().await?;
    rig.finish([operator]).await
}

async fn loosen_routing_crd(rig: &Rig) -> Result<()> {
    let name = format!("{}.networking.openshift.io", rig.api.names().routing_plural);
    let crd = rig.rest.get(CRDS, &name).await?;
    let mut versions = crd["spec"]["versions"].clone();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    rig.rest
        .patch(CRDS, &name, &json!({"spec": {"versions": versions}}))
        .await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subnet_that_is_taken_or_misspelt_creates_no_network() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let created = rig.api.names().network_created;
    rig.rest
        .apply(&advertised_network("theirs", "10.50.0.0/16"))
        .await?;
    let operator = rig.converge().await?;

    let cases = [
        ("routing", "10.100.4.0/24", "SubnetOverlap", NETWORK),
        ("advertised", "10.50.1.0/24", "SubnetOverlap", "theirs"),
        ("pods", "10.129.0.0/16", "SubnetOverlap", "10.128.0.0/14"),
        (
            "services",
            "172.30.1.0/24",
            "SubnetOverlap",
            "172.30.0.0/16",
        ),
        ("join", "100.64.1.0/24", "SubnetOverlap", "100.64.0.0/16"),
        ("vpc", "10.0.1.128/25", "SubnetOverlap", "10.0.1.0/24"),
        (
            "host-bits",
            "10.60.0.5/16",
            "InvalidNetwork",
            "10.60.0.0/16",
        ),
    ];
    for (name, subnet, reason, clue) in cases {
        rig.add_routing(name, &[subnet]).await?;
        rig.routing_says(name, created, reason, &[clue]).await?;
    }
    assert_eq!(
        names(&rig.rest.list(NETWORKS).await?),
        [PROD, "cluster-udn-theirs"]
    );
    assert!(is_ready(&rig.routing(NETWORK).await));

    // Nobody has to touch the loser once the subnet is free.
    rig.rest.delete(NETWORKS, "cluster-udn-theirs").await?;
    rig.await_routing("advertised").await?;
    assert_eq!(operator.metric("peerkeeper_errors_total").await, Some(0.0));
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_zone_without_an_endpoint_and_equal_asns_disturb_no_session() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    let peers = rig.peer_ids();
    rig.openshift.record_continuity();

    rig.add_router("router-far", "us-east-1f", &address(5, 10))
        .await?;
    let clues = ["router-far", "us-east-1f"];
    rig.config_says("CompleteNodeInventory", "NodesIncomplete", &clues)
        .await?;
    rig.remove_router("router-far").await?;
    rig.await_config().await?;

    rig.edit_config(json!({"bgp": {"localASN": AMAZON_ASN}}))
        .await?;
    let asn = AMAZON_ASN.to_string();
    rig.config_objects_to(&[asn.as_str()]).await?;
    rig.ec2.await_listings(3).await?;
    rig.edit_config(json!({"bgp": {"localASN": LOCAL_ASN}}))
        .await?;
    rig.await_ready().await?;

    assert_eq!(rig.peer_ids(), peers);
    rig.assert_no_node_was_cut_off();
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn two_groups_that_clash_on_a_node_are_reported_with_its_name() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.launch("operator")?.start()?;
    let with_second_asn = |asn: u64| -> Value {
        let mut everywhere = group(ZONES[0], "192.0.2.1");
        everywhere["nodeSelector"] = json!({"bgp_router": "true"});
        everywhere["neighbors"][0]["remoteASN"] = json!(asn);
        rig.manual_config(vec![group(ZONES[0], "192.0.2.1"), everywhere])
    };

    rig.rest.apply(&with_second_asn(AMAZON_ASN + 1)).await?;
    rig.config_objects_to(&["router-a", "192.0.2.1"]).await?;
    rig.rest.apply(&with_second_asn(AMAZON_ASN)).await?;
    rig.await_config().await?;
    assert_eq!(rig.frr_configurations().await?.len(), 2);
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn passing_a_default_quota_is_a_warning_and_no_refusal() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    rig.ec2.with(|region| region.habits.peers_per_endpoint = 50);
    for host in 11..31 {
        rig.add_router(&format!("router-a{host}"), ZONES[0], &address(0, host))
            .await?;
    }

    let operator = rig.converge().await?;
    rig.await_event("an Event warns of the quota", |event| {
        event["type"] == "Warning" && event["reason"] == "QuotaExceeded"
    })
    .await?;
    assert_eq!(rig.peers().len(), 2 * 23);
    rig.await_config().await?;
    rig.finish([operator]).await
}
