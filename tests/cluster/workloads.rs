//! The pods of a network: their nodes forward, and their network stays.

use anyhow::Result;
use peerkeeper::sandbox::paths::NAMESPACES;
use peerkeeper::sandbox::world::{NETWORK, ZONES, address};
use peerkeeper_protocol::ApiVersion;

use crate::support::Rig;

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_makes_its_node_forward_and_keeps_its_network() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    for (name, host) in [("used", 30), ("unused", 31)] {
        rig.add_worker(name, ZONES[0], &address(0, host)).await?;
    }

    let mark = rig.mark();
    let (namespace, pod) = rig.add_pod(&NETWORK.into(), &"used".into()).await?;
    rig.routing_says(NETWORK, "WorkloadsForwarded", "True", &[])
        .await?;
    let forwards = |node: &str| {
        rig.ec2.with(|region| {
            region
                .instances
                .values()
                .any(|instance| instance.node == node && !instance.source_dest_check)
        })
    };
    assert!(forwards("used") && !forwards("unused"));
    assert_eq!(rig.ec2.writes_since(mark.calls).len(), 1, "it gets no peer");

    rig.rest.delete(&rig.routings(), NETWORK).await?;
    rig.routing_says(NETWORK, "DeletionBlocked", "NetworkInUse", &[&pod])
        .await?;
    rig.rest
        .delete(&format!("{NAMESPACES}/{namespace}/pods"), &pod)
        .await?;
    rig.await_gone(&rig.routings(), NETWORK).await?;
    rig.finish([operator]).await
}
