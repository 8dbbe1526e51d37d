//! One operator writes at a time.

use std::time::Duration;

use anyhow::Result;
use peerkeeper::sandbox::json::text;
use peerkeeper::sandbox::paths::FRR_CONFIGURATIONS;
use peerkeeper::sandbox::world::{OPERATOR_NAMESPACE, ZONES, address};
use peerkeeper::sandbox::{Operator, until};
use peerkeeper_protocol::ApiVersion;
use rustix::process::Signal;

use crate::support::{Rig, stop};

const LEASE: &str = "5914cf41.openshift.io";

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_asked_to_stop_hands_over_to_the_standby() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let (leader, standby) = start_pair(&rig).await?;
    rig.ec2.await_listings(2).await?;
    assert_eq!(leader.metric("peerkeeper_leader").await, Some(1.0));
    assert_eq!(standby.metric("peerkeeper_leader").await, Some(0.0));
    assert!(
        rig.ec2
            .calls_since(0)
            .iter()
            .all(|call| call.access_key == "first")
    );

    stop(leader).await?;
    assert!(
        !holder(&rig).await.starts_with("first"),
        "the Lease was left to expire"
    );
    let mark = rig.mark();
    rig.add_router("router-d", ZONES[0], &address(0, 11))
        .await?;
    rig.await_ready().await?;

    assert!(holder(&rig).await.starts_with("second"));
    assert_eq!(
        rig.ec2.writes_since(mark.calls).len(),
        3,
        "one SourceDestCheck and two peers"
    );
    rig.finish([standby]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_frozen_past_its_lease_writes_nothing_on_waking() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let (mut leader, standby) = start_pair(&rig).await?;
    rig.await_rest().await?;

    leader.process.signal(Signal::STOP)?;
    until("the standby takes over", async || {
        holder(&rig).await.starts_with("second")
    })
    .await?;
    // With the successor gone too, any write is the sleeper's. It wakes to plenty to do.
    stop(standby).await?;
    let mark = rig.mark();
    rig.rest
        .delete(FRR_CONFIGURATIONS, &rig.frr_name(1))
        .await?;
    rig.add_router("router-d", ZONES[0], &address(0, 11))
        .await?;
    rig.ec2
        .with(|region| region.delete_peer_at(&address(1, 10)));

    leader.process.signal(Signal::CONT)?;
    let status = leader.process.exit_within(Duration::from_secs(60)).await?;
    assert!(
        status.code().is_some_and(|code| code != 0),
        "it ended with {status}"
    );
    rig.assert_no_writes(mark);
    rig.finish([]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_without_leader_election_stands_by_while_another_holds_the_lease() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let leader = rig
        .converge_with(rig.launch("first")?.flag("--leader-elect"))
        .await?;
    let second = rig
        .launch("second")?
        .var("POD_NAMESPACE", "default")
        .start()?;
    until("it names the holder", async || {
        second.process.log().contains("first_")
    })
    .await?;

    rig.add_router("router-d", ZONES[0], &address(0, 11))
        .await?;
    rig.await_ready().await?;
    assert!(
        rig.ec2
            .calls_since(0)
            .iter()
            .all(|call| call.access_key == "first")
    );

    stop(leader).await?;
    until("the second takes over", async || {
        second.metric("peerkeeper_leader").await == Some(1.0)
    })
    .await?;
    rig.finish([second]).await
}

async fn start_pair(rig: &Rig) -> Result<(Operator, Operator)> {
    let leader = rig
        .converge_with(rig.launch("first")?.flag("--leader-elect"))
        .await?;
    let standby = rig.launch("second")?.flag("--leader-elect").start()?;
    until("the standby is ready", async || {
        standby.passes("/readyz").await
    })
    .await?;
    assert!(holder(rig).await.starts_with("first"));
    Ok((leader, standby))
}

async fn holder(rig: &Rig) -> String {
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{OPERATOR_NAMESPACE}/leases");
    let lease = rig.rest.peek(&leases, LEASE).await;
    text(&lease["spec"]["holderIdentity"]).to_owned()
}
