//! Azure's Route Server and GCP's Cloud Router, with the shipped RBAC.

use anyhow::Result;
use peerkeeper::sandbox::paths::NODES;
use peerkeeper::sandbox::routers::{SUBSCRIPTION, TENANT};
use peerkeeper::sandbox::until;
use peerkeeper::sandbox::world::{NETWORK, SUBNET, ZONES, address};
use peerkeeper_protocol::cloud::{Action, Provider, azure, gcp};
use serde_json::json;

use crate::support::{Rig, stop};

fn writes_since(rig: &Rig, mark: usize) -> Vec<Action> {
    let calls = rig.routers.calls_since(mark).into_iter();
    calls
        .map(|call| call.action)
        .filter(|action| action.is_write())
        .collect()
}

/// `create` is the action that gives a node its peers.
async fn live_a_whole_life(provider: Provider, create: Action) -> Result<()> {
    let rig = Rig::in_cloud(provider).await?;
    let operator = rig.converge().await?;
    let labels = format!("platform=\"{}\"", provider.label());
    let metrics = operator.metrics().await?;
    for name in ["cloud_peers_managed", "peerkeeper_cloud_calls_total"] {
        assert!(metrics.contains(&format!("{name}{{{labels}")), "{metrics}");
    }

    // A successor, and the commands, find nothing to write.
    stop(operator).await?;
    let mark = rig.routers.mark();
    let operator = rig.launch("successor")?.start()?;
    rig.await_listings(4).await?;
    let laptop = rig.laptop().await?;
    let status = laptop.run(&["status"]).await?.exited(0)?;
    assert!(status.stdout.contains(SUBNET), "{status}");
    let plan = laptop.run(&["plan", "-o", "json"]).await?.exited(0)?;
    assert_eq!(plan.json()?["steps"], json!([]), "{plan}");
    laptop.run(&["doctor"]).await?.exited(0)?;
    rig.add_pod(&NETWORK.into(), &"router-a".into()).await?;
    let trace = laptop.run(&["trace", "10.100.0.5"]).await?;
    assert!(trace.stdout.contains("router-a"), "{trace}");
    assert_eq!(writes_since(&rig, mark), []);

    rig.routers.with(|clouds| clouds.denied.insert(create));
    rig.add_router("router-d", ZONES[0], &address(0, 11))
        .await?;
    let clues = ["router-d", &create.to_string()];
    let config = rig
        .config_says(rig.api.names().reconciled, "CloudReconcileFailed", &clues)
        .await?;
    let status = config["status"].to_string();
    assert!(
        !status.contains(SUBSCRIPTION) && !status.contains(TENANT),
        "{status}"
    );
    rig.routers.with(|clouds| clouds.denied.clear());
    rig.await_ready().await?;

    let cordon = json!({"spec": {"unschedulable": true}});
    rig.rest.patch(NODES, "router-b", &cordon).await?;
    until("router-b is drained", async || {
        let drained = laptop.run(&["drained", "router-b"]).await;
        drained.is_ok_and(|output| output.code == Some(0))
    })
    .await?;

    for pod in rig.rest.list(&pods()).await? {
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        rig.rest.delete(&pods(), name).await?;
    }
    rig.delete_everything().await?;
    rig.finish([operator]).await
}

fn pods() -> String {
    format!("/api/v1/namespaces/{NETWORK}/pods")
}

#[tokio::test(flavor = "multi_thread")]
async fn on_azure_a_cluster_lives_its_whole_life() -> Result<()> {
    live_a_whole_life(Provider::Azure, azure::Action::PutPeering.into()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn on_gcp_a_cluster_lives_its_whole_life() -> Result<()> {
    live_a_whole_life(Provider::Gcp, gcp::Action::PatchRouter.into()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_is_restarted_for_nested_virtualization_only_once_cordoned() -> Result<()> {
    let rig = Rig::in_cloud(Provider::Gcp).await?;
    let nested = || {
        rig.routers.with(|clouds| {
            let instances = clouds.gcp.instances.values();
            Vec::from_iter(instances.map(|vm| vm.has_nested_virtualization))
        })
    };
    rig.routers.with(|clouds| {
        for vm in clouds.gcp.instances.values_mut() {
            vm.has_nested_virtualization = false;
        }
    });
    let operator = rig.converge().await?;
    rig.await_event("it asks for a cordon", |event| {
        event["reason"] == "NestedVirtualizationPending"
    })
    .await?;
    rig.await_listings(3).await?;
    assert_eq!(nested(), [false; 3]);

    let cordon = json!({"spec": {"unschedulable": true}});
    rig.rest.patch(NODES, "router-b", &cordon).await?;
    until("router-b is restarted", async || {
        nested() == [false, true, false]
    })
    .await?;
    rig.finish([operator]).await
}
