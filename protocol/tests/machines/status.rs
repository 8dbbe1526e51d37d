//! What the status says.

use peerkeeper_protocol::{
    cloud::{CloudError, Failure, aws::Action},
    cluster::{NODES, SESSIONS},
    runtime::Availability,
};
use serde_json::json;
use strum::IntoEnumIterator;

use crate::support::*;

#[test]
fn what_is_on_its_way_for_ten_minutes_is_degraded() {
    let mut cluster = cluster(1, &aws_spec());
    cluster.world.ec2.settle_time = MINUTE * 15;
    assert_eq!(
        status_after(&mut cluster, MINUTE * 9),
        "Configuring PeersPending"
    );
    assert_eq!(
        status_after(&mut cluster, MINUTE * 2),
        "Degraded PeersPending"
    );
    assert_eq!(status_after(&mut cluster, MINUTE * 5), READY);
}

#[test]
fn a_wait_for_credentials_is_pending_however_long_it_lasts() {
    let mut cluster = cluster(1, &aws_spec());
    cluster.world.ec2.failing = Action::iter()
        .map(|action| (action, CloudError::new(action, Failure::NO_CREDENTIALS)))
        .collect();
    assert_eq!(
        status_after(&mut cluster, MINUTE * 30),
        "Pending AWSCredentialsInvalid"
    );
    cluster.world.ec2.failing.clear();
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
}

#[test]
fn a_route_to_our_node_counts_though_it_came_by_a_foreign_peer() {
    let mut cluster = cluster(1, &aws_spec());
    add_foreign_peer(&mut cluster, false);
    let routing = add_routing(&mut cluster);
    assert_eq!(
        status_after(&mut cluster, MINUTE * 2),
        "Degraded PeerOwnedElsewhere"
    );
    assert_eq!(reason(&cluster, &routing, "RoutesInstalled"), "Installed");
}

#[test]
fn a_session_is_up_though_a_foreign_twin_of_our_peer_carries_it() {
    let mut cluster = cluster(1, &aws_spec());
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    for ours in cluster.world.ec2.peers.values_mut() {
        ours.row.bgp_up = false;
    }
    add_foreign_peer(&mut cluster, true);
    assert_eq!(status_after(&mut cluster, MINUTE * 2), READY);
    let established: Vec<_> = cluster
        .world
        .ec2
        .live_peers()
        .filter(|peer| peer.bgp_up)
        .map(|peer| &peer.id)
        .collect();
    assert_eq!(established, [&"rsp-foreign".into()]);
}

#[test]
fn without_session_states_a_routing_is_not_ready_once_the_last_router_has_gone() {
    let mut cluster = cluster(0, &manual_spec(&json!({}), "192.0.2.1"));
    let routing = add_routing(&mut cluster);
    status_after(&mut cluster, MINUTE);
    cluster
        .world
        .api
        .unlisted
        .insert(SESSIONS.kind.into(), Availability::Forbidden);
    cluster.start(false);
    status_after(&mut cluster, MINUTE);
    assert_eq!(
        reason(&cluster, &routing, "RoutesInstalled"),
        "NotObservable"
    );

    cluster
        .world
        .api
        .set_fact(&NODES.key(&format!("router-{ROUTER}")), None);
    status_after(&mut cluster, MINUTE);
    assert_eq!(reason(&cluster, &routing, "RoutesInstalled"), "NoSessions");
}
