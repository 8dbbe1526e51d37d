//! No peer is duplicated or leaked, whatever AWS does.

use std::time::{Duration, Instant};

use anyhow::Result;
use peerkeeper::sandbox::ec2::{CREATE_PEER, DELETE_PEER, Fault, LIST_PEERS, MODIFY_INTERFACE};
use peerkeeper::sandbox::until;
use peerkeeper::sandbox::world::{NETWORK, ROUTE_SERVER};
use peerkeeper_protocol::ApiVersion;

use crate::support::Rig;

#[tokio::test(flavor = "multi_thread")]
async fn lost_replies_a_hang_and_lagging_listings_duplicate_no_peer() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    rig.ec2.with(|region| {
        region.habits.listing_lag = Duration::from_secs(4);
        region.habits.page_size = 5;
    });
    rig.ec2.inject(CREATE_PEER, Fault::LostReply, 2);
    rig.ec2.inject(MODIFY_INTERFACE, Fault::Hang, 1);

    let operator = rig.converge().await?;
    rig.await_rest().await?;
    let calls = rig.ec2.calls_since(0);
    assert_eq!(
        calls
            .iter()
            .filter(|call| call.action == CREATE_PEER)
            .count(),
        6
    );
    assert_eq!(rig.ec2.with(|region| region.peers.len()), 6);
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn deletion_waits_for_the_peers_and_ends_when_the_route_server_is_gone() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    rig.ec2.inject(
        DELETE_PEER,
        Fault::Error("UnauthorizedOperation"),
        usize::MAX,
    );

    rig.rest.delete(&rig.routings(), NETWORK).await?;
    rig.rest.delete(&rig.configs(), "cluster").await?;
    until("a delete is refused", async || {
        rig.ec2.actions().contains(DELETE_PEER)
    })
    .await?;
    rig.config_says("DeletionBlocked", "True", &[]).await?;
    rig.ec2.await_listings(3).await?;
    assert!(
        !rig.rest.is_gone(&rig.configs(), "cluster").await,
        "the finalizer went before the peers"
    );

    rig.ec2
        .with(|region| region.remove_route_server(ROUTE_SERVER));
    rig.await_gone(&rig.configs(), "cluster").await?;
    assert!(rig.frr_configurations().await?.is_empty());
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_breaks_off_changes_nothing_and_a_wait_that_ec2_asks_for_is_kept() -> Result<()>
{
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    rig.await_rest().await?;

    let mark = rig.mark();
    rig.ec2
        .inject("DescribeRouteServerEndpoints", Fault::CutShort, usize::MAX);
    rig.config_objects_to(&["DescribeRouteServerEndpoints"])
        .await?;
    rig.ec2.heal();
    rig.await_ready().await?;
    rig.assert_only_reports(mark);

    let (asked, mark) = (Instant::now(), rig.ec2.mark());
    rig.ec2.inject(LIST_PEERS, Fault::RetryAfter(6), 1);
    until("the peers are listed after the refusal", async || {
        let calls = rig.ec2.calls_since(mark).into_iter();
        let listings = calls.filter(|call| call.action == LIST_PEERS);
        listings.skip_while(|call| call.error.is_none()).count() > 1
    })
    .await?;
    assert!(asked.elapsed() >= Duration::from_secs(6));
    rig.finish([operator]).await
}
