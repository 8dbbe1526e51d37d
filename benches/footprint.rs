//! The operator's peak memory in a large cluster: the real process, against a real API server.

use std::{net::Ipv4Addr, path::Path};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use peerkeeper::sandbox::{
    Launch, World, json::condition, paths::NAMESPACES, until, world::NETWORK,
};
use peerkeeper_protocol::{ApiVersion, cluster::NodeName};
use serde_json::{Value, json};

/// A debug build only shows that the bench still works.
const SCALE: usize = if cfg!(debug_assertions) { 40 } else { 1000 };
const VMS: usize = 5 * SCALE;
const PODS: usize = 20 * SCALE;
const ROUTERS: [&str; 3] = ["router-a", "router-b", "router-c"];
/// In MiB. The second is the Deployment's limit.
const MOST_FOR_VMS: f64 = 15.0;
const MOST_IN_ALL: f64 = 64.0;

#[tokio::main]
async fn main() -> Result<()> {
    let world = World::start(ApiVersion::V1beta1).await?;
    world.install_kubevirt().await?;
    world.apply_example().await?;
    world.set_host_routes(true).await?;
    let without = peak(&world, "empty", "VMHostRoutesConfigured", "host route: 0.").await?;
    println!("no VMs and no pods: {without:.1} MiB");

    for_each(VMS, async |number| {
        let address = Ipv4Addr::from_bits(0x0a64_0001 + u32::try_from(number)?);
        let node = NodeName::from(ROUTERS[number % ROUTERS.len()]);
        world.run_vm(&format!("vm-{number}"), &node, address).await
    })
    .await?;
    let with_vms = peak(&world, "vms", "VMHostRoutesConfigured", "host route: 89.").await?;
    println!("{VMS} VMs: {with_vms:.1} MiB");

    world.set_host_routes(false).await?;
    for_each(PODS, async |number| {
        let namespace = if number % 10 == 0 { NETWORK } else { "default" };
        let pods = format!("{NAMESPACES}/{namespace}/pods");
        world.rest.post(&pods, &pod(number)).await.map(drop)
    })
    .await?;
    let with_pods = peak(&world, "pods", "WorkloadsForwarded", "forwards").await?;
    println!("{PODS} pods, a tenth of them on the network: {with_pods:.1} MiB");

    if !cfg!(debug_assertions) {
        ensure!(with_vms - without < MOST_FOR_VMS, "the VMs take too much");
        ensure!(with_pods < MOST_IN_ALL, "the pods take too much");
    }
    Ok(())
}

async fn for_each(count: usize, create: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    let creates = stream::iter(0..count).map(|number| create(number));
    creates.buffer_unordered(16).try_collect().await
}

/// About 3 kB, with a name as long as a Deployment's pods have.
fn pod(number: usize) -> Value {
    let variables =
        (0..20).map(|at| json!({"name": format!("SETTING_{at}"), "value": "x".repeat(30)}));
    let container = json!({"name": "web", "image": "web", "env": Vec::from_iter(variables)});
    json!({
        "metadata": {"name": format!("storefront-backend-7c9d8f6b54-{number:05}")},
        "spec": {"nodeName": ROUTERS[number % ROUTERS.len()], "containers": [container]},
    })
}

/// Runs a new operator until one of the routing's conditions has these words. Returns its peak in MiB.
async fn peak(world: &World, name: &str, kind: &str, words: &str) -> Result<f64> {
    let binary = Path::new(env!("CARGO_BIN_EXE_peerkeeper"));
    let launch = Launch::new(world, binary, name, &world.plane.kubeconfig_for(name))?;
    let mut operator = launch.flag("--history-in-cluster").start()?;
    until("the operator has read everything", async || {
        let routing = world.routing(NETWORK).await;
        condition(&routing, kind)["message"]
            .to_string()
            .contains(words)
    })
    .await?;
    world.await_ready().await?;
    until("it has saved its history", async || {
        let mut requests = world.plane.requests().into_iter();
        requests.any(|sent| sent.user == name && sent.resource == "configmaps" && sent.is_write())
    })
    .await?;
    world.ec2.await_listings(2).await?;
    let peak = operator
        .process
        .peak_memory()
        .context("the operator has ended")?;
    operator.process.terminate().await?;
    Ok(peak)
}
