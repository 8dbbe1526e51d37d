//! Edits that drop sessions.

use std::net::Ipv4Addr;

use peerkeeper_protocol::{
    ApiVersion,
    bgp::Liveness,
    cloud::{CloudError, aws::Action},
    cluster::NODES,
    model::{Inspection, Reader, World},
    operator::Settings,
};
use serde_json::json;

use crate::support::*;

const NEW_ROUTER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 201);

/// A Ready cluster with two zones.
fn two_zones() -> Cluster {
    let mut cluster = cluster(1, &aws_spec());
    add_endpoint(&mut cluster, "b", 1);
    add_router(&mut cluster, "b", Ipv4Addr::new(10, 0, 1, 200));
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    cluster
}

#[test]
fn a_node_that_the_quota_has_no_room_for_does_not_hold_up_a_new_asn() {
    let mut cluster = two_zones();
    cluster.faults.over_quota.insert(NEW_ROUTER);
    add_router(&mut cluster, "a", NEW_ROUTER);
    edit_config(&mut cluster, &json!({"bgp": {"localASN": 65002}}));
    assert_eq!(
        status_after(&mut cluster, MINUTE * 5),
        "Degraded AWSReconcileFailed"
    );
    assert_eq!(asns(&cluster), [65002, 65002]);
}

#[test]
fn a_new_asn_stops_at_a_zone_whose_every_peer_the_quota_refuses() {
    let mut cluster = two_zones();
    cluster.faults.over_quota.insert(ROUTER);
    edit_config(&mut cluster, &json!({"bgp": {"localASN": 65002}}));
    assert_eq!(
        status_after(&mut cluster, MINUTE * 5),
        "Degraded AWSReconcileFailed"
    );
    assert_eq!(asns(&cluster), [65002, 65001]);
}

#[test]
fn a_node_that_cannot_forward_does_not_hold_up_the_new_liveness_of_the_only_other() {
    let mut cluster = cluster(1, &aws_spec());
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    let modify = Action::ModifyNetworkInterfaceAttribute;
    cluster
        .world
        .ec2
        .failing
        .insert(modify, CloudError::new(modify, "UnauthorizedOperation"));
    add_router(&mut cluster, "a", NEW_ROUTER);
    edit_config(&mut cluster, &json!({"bgp": {"livenessDetection": "bfd"}}));
    assert_eq!(
        status_after(&mut cluster, MINUTE * 3),
        "Degraded AWSReconcileFailed"
    );
    let peers = cluster
        .world
        .ec2
        .live_peers()
        .map(|peer| (peer.address, peer.options.unwrap().liveness));
    assert_eq!(peers.collect::<Vec<_>>(), [(ROUTER, Liveness::Bfd)]);
}

#[test]
fn two_groups_on_one_node_change_their_asn_together() {
    let group = |address| {
        json!({
            "nodeSelector": {},
            "neighbors": [{"address": address, "remoteASN": 64512}],
        })
    };
    let mut cluster = cluster(
        0,
        &json!({"bgp": {"availabilityZones": [group("192.0.2.1"), group("192.0.2.2")]}}),
    );
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    edit_config(&mut cluster, &json!({"bgp": {"localASN": 65002}}));
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    assert_eq!(asns(&cluster), [65002; 2]);
}

#[test]
fn peers_outlast_spec_aws_until_the_groups_that_replace_it_are_applied() {
    let mut cluster = cluster(2, &aws_spec());
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    edit_config(
        &mut cluster,
        &manual_spec(&json!({"rack": "misspelt"}), "192.0.2.1"),
    );
    assert_eq!(
        status_after(&mut cluster, MINUTE * 3),
        "Pending NoRouterNodes"
    );
    assert_eq!(
        cluster
            .world
            .ec2
            .live_peers()
            .filter(|peer| peer.bgp_up)
            .count(),
        2
    );

    edit_config(&mut cluster, &manual_spec(&json!({}), "192.0.2.1"));
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    assert_eq!(cluster.world.ec2.live_peers().count(), 0);
}

#[test]
fn groups_that_match_no_node_take_no_zone_away_though_the_first_zone_is_empty() {
    let mut cluster = two_zones();
    cluster
        .world
        .api
        .set_fact(&NODES.key(&format!("router-{ROUTER}")), None);
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    edit_config(
        &mut cluster,
        &manual_spec(&json!({"rack": "misspelt"}), "192.0.2.1"),
    );
    assert_eq!(
        status_after(&mut cluster, MINUTE * 3),
        "Pending NoRouterNodes"
    );
    assert_eq!(
        cluster
            .world
            .ec2
            .live_peers()
            .filter(|peer| peer.bgp_up)
            .count(),
        1
    );
}

#[test]
fn a_plan_that_removes_spec_aws_marks_the_peers_whose_sessions_it_ends() {
    let mut cluster = cluster(1, &aws_spec());
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    // The same neighbor, so that the session lasts as long as its peer does.
    edit_config(
        &mut cluster,
        &manual_spec(&json!({"topology.kubernetes.io/zone": "a"}), "10.0.0.0"),
    );
    let mut reader = Reader::of_model(&cluster.world);
    let World { now, api, .. } = cluster.world;
    let world = World {
        now,
        api,
        ..World::default()
    };
    let inspection = Inspection::of(world, Settings::new(ApiVersion::V1alpha1, now), &mut reader);
    let steps: Vec<_> = inspection
        .plan()
        .steps
        .iter()
        .map(|step| (step.action, step.drops_session))
        .collect();
    assert_eq!(steps, [("delete-peer", true)]);
}
