//! Conditions say what is observed, where, and what to try.

use anyhow::Result;
use peerkeeper::sandbox::ec2::{Fault, ROUTE_TABLE};
use peerkeeper::sandbox::json::{is_ready, text};
use peerkeeper::sandbox::world::{NETWORK, ROUTE_SERVER, SUBNET, ZONES, address};
use peerkeeper_protocol::ApiVersion;

use crate::support::{PROD, Rig, group, journal_of, stop};

const SESSIONS: &str = "BGPSessionsEstablished";

#[tokio::test(flavor = "multi_thread")]
async fn what_frr_and_ovn_refuse_is_quoted_in_the_status_and_in_events() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    let peered = address(0, 10);
    rig.await_event("an Event tells of a new peer", |event| {
        event["type"] == "Normal" && text(&event["message"]).contains(peered.as_str())
    })
    .await?;

    let failure = "line 7: unknown command".to_owned();
    rig.openshift
        .turn(|knobs| knobs.failed_reloads.insert("router-b".into(), failure));
    let config = rig
        .config_says("FRRConfigurationApplied", "ReloadFailed", &["router-b"])
        .await?;
    assert_eq!(config["status"]["phase"], "Degraded");
    rig.await_event("an Event warns of the reload", |event| {
        event["type"] == "Warning" && event["reason"] == "ReloadFailed"
    })
    .await?;
    // One node's failure holds up no network.
    rig.add_routing("meanwhile", &["10.101.0.0/16"]).await?;
    rig.await_routing("meanwhile").await?;
    rig.openshift.turn(|knobs| knobs.failed_reloads.clear());
    rig.await_config().await?;

    // A status is applied as YAML, which refuses these characters unless they are escaped.
    let refusal = "the subnet is reserved \u{fffe}\u{ffff}";
    rig.openshift.turn(|knobs| {
        knobs
            .refused_networks
            .insert(PROD.to_owned(), refusal.to_owned())
    });
    rig.routing_says(
        NETWORK,
        rig.api.names().network_created,
        "CUDNFailed",
        &[refusal],
    )
    .await?;
    let refusal = "no router in the default VRF";
    rig.openshift.turn(|knobs| {
        knobs.refused_networks.clear();
        knobs.advertisement_refusal = Some(refusal.to_owned());
    });
    rig.routing_says(
        NETWORK,
        "RouteAdvertisementsCreated",
        "RAFailed",
        &[refusal],
    )
    .await?;
    rig.openshift
        .turn(|knobs| knobs.advertisement_refusal = None);
    rig.await_ready().await?;

    let launch = stop(operator).await?;
    assert!(
        !journal_of(&launch).contains("frr defaults"),
        "FRR's running configuration was kept"
    );
    rig.finish([]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_route_is_explained_as_far_as_the_role_may_look() -> Result<()> {
    const ROUTES: &str = "RoutesInstalled";
    let rig = Rig::start(ApiVersion::V1alpha1).await?;
    let operator = rig.converge().await?;
    let propagate_to = |tables: Vec<String>| {
        rig.ec2.with(|region| {
            if let Some(server) = region.route_servers.get_mut(ROUTE_SERVER) {
                server.route_tables = tables;
            }
        });
    };

    propagate_to(Vec::new());
    let routing = rig
        .routing_says(NETWORK, ROUTES, "RouteMissing", &[SUBNET, "propagat"])
        .await?;
    assert!(!is_ready(&routing));
    rig.await_config().await?;

    let reason = "Route table limit exceeded";
    propagate_to(vec![ROUTE_TABLE.to_owned()]);
    rig.ec2.with(|region| {
        region
            .rejected_routes
            .insert(SUBNET.to_owned(), reason.to_owned())
    });
    rig.routing_says(NETWORK, ROUTES, "RouteMissing", &[SUBNET, reason])
        .await?;

    rig.ec2.inject(
        "GetRouteServer",
        Fault::Error("UnauthorizedOperation"),
        usize::MAX,
    );
    rig.routing_says(NETWORK, ROUTES, "Unknown", &[]).await?;
    rig.await_ready().await?;

    rig.ec2.with(|region| region.rejected_routes.clear());
    rig.ec2.heal();
    rig.routing_says(NETWORK, ROUTES, "True", &[]).await?;
    rig.finish([operator]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_cloud_ipv6_sessions_are_followed_through_frr() -> Result<()> {
    let rig = Rig::start(ApiVersion::V1beta1).await?;
    let operator = rig.launch("operator")?.start()?;
    let groups = vec![
        group(ZONES[0], "2001:db8::1"),
        group(ZONES[1], "2001:db8:0:b::1"),
        group(ZONES[2], "192.0.2.1"),
    ];
    rig.rest.apply(&rig.manual_config(groups)).await?;
    rig.add_routing(NETWORK, &[SUBNET, "2001:db8:100::/64"])
        .await?;
    rig.config_says(SESSIONS, "True", &[]).await?;
    rig.await_routing(NETWORK).await?;

    let session = ("router-b".into(), "2001:db8:0:b::1".parse()?);
    rig.openshift
        .turn(|knobs| knobs.broken_sessions.insert(session));
    let clues = ["router-b", "2001:db8:0:b::1"];
    let config = rig
        .config_says(SESSIONS, "SessionNotEstablished", &clues)
        .await?;
    assert!(!is_ready(&config));
    rig.openshift.turn(|knobs| knobs.broken_sessions.clear());
    rig.await_config().await?;

    assert!(rig.ec2.actions().is_empty());
    rig.finish([operator]).await
}
