//! Host routes and `trace`, and what the commands and the metrics say of them.

use std::net::Ipv4Addr;

use anyhow::Result;
use peerkeeper::sandbox::ec2::Action;
use peerkeeper::sandbox::json::{items, text};
use peerkeeper::sandbox::until;
use peerkeeper::sandbox::world::NETWORK;
use peerkeeper_protocol::ApiVersion;
use peerkeeper_protocol::cluster::NodeName;
use serde_json::{Value, json};

use crate::support::{Rig, stop};

const CONDITION: &str = "VMHostRoutesConfigured";
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 100, 0, 17);

#[tokio::test(flavor = "multi_thread")]
async fn a_host_route_follows_its_vm_once_kubevirt_is_installed() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let operator = rig.converge().await?;
    let launch = operator.launch.clone();
    let [a, b] = ["router-a", "router-b"].map(NodeName::from);
    let mut requests = rig.plane.requests().into_iter();
    assert!(!requests.any(|sent| sent.resource == "virtualmachineinstances"));

    rig.set_host_routes(true).await?;
    rig.routing_says(NETWORK, CONDITION, "True", &["KubeVirt is not installed"])
        .await?;
    rig.install_kubevirt().await?;
    rig.run_vm("web", &a, ADDRESS).await?;
    until("the VM has its route", async || {
        rig.has_host_route(ADDRESS, &a)
    })
    .await?;
    rig.routing_says(NETWORK, CONDITION, "True", &["host route: 1."])
        .await?;
    rig.await_rest().await?;

    let mark = rig.mark();
    rig.migrate_vm("web", &b).await?;
    until("the route has followed", async || {
        rig.has_host_route(ADDRESS, &b)
    })
    .await?;
    rig.await_rest().await?;
    assert_eq!(rig.writes_since(mark).len(), 2);

    let status = launch
        .run(&["status", "-o", "json"])
        .await?
        .exited(0)?
        .json()?;
    assert_eq!(
        status["hostRoutes"],
        json!([{"routing": NETWORK, "node": b, "address": ADDRESS}])
    );
    launch.run(&["plan"]).await?.exited(0)?;
    let doctor = launch.run(&["doctor"]).await?.exited(0)?;
    assert!(doctor.stdout.contains("host routes"), "{doctor}");
    let metrics = operator.metrics().await?;
    assert!(metrics.contains("peerkeeper_vm_addresses{route=\"host\"} 1\n"));

    rig.set_host_routes(false).await?;
    until("the route has gone", async || {
        !rig.has_host_route(ADDRESS, &b)
    })
    .await?;
    rig.migrate_vm("web", &a).await?;
    rig.await_rest().await?;
    rig.set_host_routes(true).await?;
    until("the VMs are followed afresh", async || {
        rig.has_host_route(ADDRESS, &a)
    })
    .await?;

    stop(operator).await?;
    let history = launch.run(&["history", "10.100.0.17"]).await?.exited(0)?;
    for clue in [
        "VM prod/web moved from router-a to router-b",
        "router-b announces",
        "no longer followed",
    ] {
        assert!(history.stdout.contains(clue), "{history}");
    }
    launch.run(&["replay"]).await?.exited(0)?;
    rig.finish([]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn trace_finds_a_pod_on_v1alpha1_and_says_what_it_cannot_see() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    let (namespace, pod) = rig.add_pod(&NETWORK.into(), &"router-c".into()).await?;
    let networks = json!({"prod/network": {"ip_addresses": ["10.100.0.9/16"], "role": "primary"}});
    let patch =
        json!({"metadata": {"annotations": {"k8s.ovn.org/pod-networks": networks.to_string()}}});
    rig.rest
        .patch(
            &format!("/api/v1/namespaces/{namespace}/pods"),
            &pod,
            &patch,
        )
        .await?;
    rig.routing_says(NETWORK, "WorkloadsForwarded", "True", &[])
        .await?;
    let launch = stop(operator).await?;
    let trace = async |target: &str, code| {
        launch
            .run(&["trace", target, "-o", "json"])
            .await?
            .exited(code)?
            .json()
    };
    let mark = rig.mark();

    let good = trace("10.100.0.9", 0).await?;
    assert_eq!(hops_with(&good, "pass").len(), 9, "{good:#}");
    assert_eq!(trace(&format!("pod/{namespace}/{pod}"), 0).await?, good);
    let without_kubevirt = trace("10.100.0.10", 1).await?;
    assert!(
        without_kubevirt
            .to_string()
            .contains("KubeVirt is not installed"),
        "{without_kubevirt:#}"
    );

    rig.ec2.with(|region| {
        region
            .denied_actions
            .insert(Action::GetRouteServerRoutingDatabase)
    });
    let blind = trace("10.100.0.9", 1).await?;
    assert_eq!(hops_with(&blind, "unknown")[0], "route table", "{blind:#}");
    assert!(hops_with(&blind, "fail").is_empty(), "{blind:#}");

    launch.run(&["trace", "web"]).await?.exited(1)?;
    rig.assert_no_writes(mark);
    rig.assert_no_cloud_writes(mark);
    rig.finish([]).await
}

fn hops_with<'a>(trace: &'a Value, result: &str) -> Vec<&'a str> {
    let hops = items(&trace["hops"])
        .iter()
        .filter(|hop| hop["result"] == result);
    hops.map(|hop| text(&hop["name"])).collect()
}
