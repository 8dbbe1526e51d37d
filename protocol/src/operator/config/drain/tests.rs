use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::*;
use crate::operator::config::{
    loading,
    observed::Turn,
    samples::{Cluster, group, router, routers},
};
use crate::{
    cluster::FRR_CONFIGURATIONS,
    object::{Shape, Wish},
    operator::samples::refuse,
};

fn cordoned(mut router: RouterNode) -> RouterNode {
    Arc::make_mut(&mut router.node).drain_mark = Some(DrainMark::Cordoned);
    router
}

fn up(number: u8) -> RouterNode {
    router(number, "a", &[true])
}

/// A cluster whose nodes have had their settings for a long time.
fn settled(count: u8) -> Cluster {
    let mut cluster = Cluster::new();
    cluster.store_group(&group("a"));
    decide(&mut cluster, (1..=count).map(up).collect());
    cluster.now = cluster.now + Duration::from_secs(1000);
    cluster.list_peers(Vec::new());
    cluster
}

/// Each decision, as `NODE REASON`.
fn decide(cluster: &mut Cluster, nodes: Vec<RouterNode>) -> Vec<String> {
    let (observed, routers) = (cluster.observed(), routers(nodes));
    let mut nodes = loading::track(&observed, &routers);
    let drains = plan(&observed, &[group("a")], &routers, &mut nodes, true);
    cluster.memory.nodes = nodes;
    let decisions = drains.decisions.iter();
    decisions
        .map(|(node, decision)| format!("{node} {}", decision.event_reason()))
        .collect()
}

#[test]
fn a_marked_node_is_drained_until_its_mark_goes() {
    let mut cluster = settled(2);
    assert_eq!(
        decide(&mut cluster, vec![cordoned(up(1)), up(2)]),
        ["node-1 NodeDrained"]
    );
    assert!(decide(&mut cluster, vec![cordoned(up(1)), up(2)]).is_empty());
    assert_eq!(
        decide(&mut cluster, vec![up(1), up(2)]),
        ["node-1 NodeUndrained"]
    );
}

#[test]
fn the_last_node_that_announces_is_never_drained() {
    let all = || (1..=3).map(up).map(cordoned).collect();
    let mut cluster = settled(3);
    assert_eq!(
        decide(&mut cluster, all()),
        [
            "node-1 NodeDrained",
            "node-2 NodeDrained",
            "node-3 DrainBlocked"
        ]
    );
    assert!(decide(&mut cluster, all()).is_empty());
}

#[test]
fn a_listing_from_before_the_mark_proves_nothing() {
    let mut cluster = settled(2);
    cluster.now = cluster.now + Duration::from_secs(1);
    assert!(decide(&mut cluster, vec![cordoned(up(1)), up(2)]).is_empty());
    cluster.list_peers(Vec::new());
    assert_eq!(
        decide(&mut cluster, vec![cordoned(up(1)), up(2)]),
        ["node-1 NodeDrained"]
    );
}

#[test]
fn a_node_that_lacks_a_route_or_has_its_turn_in_a_rollout_is_no_cover() {
    let mut partial = up(2);
    partial.sessions[0].announces = Announces::Some;
    assert_eq!(
        decide(&mut settled(2), vec![cordoned(up(1)), partial]),
        ["node-1 DrainBlocked"]
    );

    let mut cluster = settled(2);
    cluster.memory.nodes.get_mut(&"node-2".into()).unwrap().turn = Some(Turn {
        target: Default::default(),
        costs_sessions: true,
    });
    assert_eq!(
        decide(&mut cluster, vec![cordoned(up(1)), up(2)]),
        ["node-1 DrainBlocked"]
    );
}

#[test]
fn a_node_whose_drain_was_just_taken_back_counts_once_it_is_seen_anew() {
    let mut cluster = settled(2);
    decide(&mut cluster, vec![cordoned(up(1)), up(2)]);
    assert_eq!(
        decide(&mut cluster, vec![up(1), cordoned(up(2))]),
        ["node-1 NodeUndrained"]
    );
    cluster.now = cluster.now + Duration::from_secs(1000);
    cluster.list_peers(Vec::new());
    assert_eq!(
        decide(&mut cluster, vec![up(1), cordoned(up(2))]),
        ["node-2 NodeDrained"]
    );
}

#[test]
fn a_node_is_no_cover_while_a_write_about_it_has_no_known_outcome() {
    let mut cluster = settled(2);
    let key = FRR_CONFIGURATIONS.key(&group("a").name);
    let wish = |size: u8| Wish::default().shaped(Shape::amend(&json!({"spec": size})));
    cluster.ledger.wish(&key, wish(1));
    assert!(decide(&mut cluster, vec![cordoned(up(1)), up(2)]).is_empty());

    refuse(&mut cluster.ledger, &key, wish(2), "no");
    assert_eq!(
        decide(&mut cluster, vec![cordoned(up(1)), up(2)]),
        ["node-1 NodeDrained"]
    );
}

#[test]
fn a_node_that_has_only_just_come_back_counts_once_it_is_seen_anew() {
    let mut cluster = settled(2);
    let away = RouterNode {
        is_out_of_service: true,
        ..up(2)
    };
    decide(&mut cluster, vec![up(1), away]);
    assert!(decide(&mut cluster, vec![cordoned(up(1)), up(2)]).is_empty());

    cluster.now = cluster.now + Duration::from_secs(1000);
    cluster.list_peers(Vec::new());
    assert_eq!(
        decide(&mut cluster, vec![cordoned(up(1)), up(2)]),
        ["node-1 NodeDrained"]
    );
}

#[test]
fn a_drain_is_cancelled_when_no_other_node_announces() {
    let mut cluster = settled(2);
    decide(&mut cluster, vec![cordoned(up(1)), up(2)]);
    let down = router(2, "a", &[false]);
    assert_eq!(
        decide(&mut cluster, vec![cordoned(up(1)), down]),
        ["node-1 DrainCancelled"]
    );
}

#[test]
fn the_configuration_can_opt_out() {
    let mut cluster = settled(2);
    decide(&mut cluster, vec![cordoned(up(1)), up(2)]);
    cluster.memory.no_draining = true;
    assert_eq!(
        decide(&mut cluster, vec![cordoned(up(1)), up(2)]),
        ["node-1 NodeUndrained"]
    );
}

/// With a second session, to another route server.
fn on_two_servers(number: u8, second_is_up: bool) -> RouterNode {
    let mut router = router(number, "a", &[true, second_is_up]);
    router.sessions[1].server = Some("second".into());
    router
}

#[test]
fn each_route_server_needs_another_node() {
    let with_cover = |is_up| vec![cordoned(on_two_servers(1, true)), on_two_servers(2, is_up)];
    let mut cluster = settled(2);
    assert_eq!(
        decide(&mut cluster, with_cover(false)),
        ["node-1 DrainBlocked"]
    );
    assert_eq!(
        decide(&mut cluster, with_cover(true)),
        ["node-1 NodeDrained"]
    );
    assert_eq!(
        decide(&mut cluster, with_cover(false)),
        ["node-1 DrainCancelled"]
    );
}

#[test]
fn a_node_that_cannot_peer_does_not_keep_a_drain_from_being_cancelled() {
    let without_zone = || RouterNode {
        ineligible: Some(crate::status::Ineligible::NoZone),
        ..router(3, "a", &[])
    };
    let mut cluster = settled(3);
    decide(&mut cluster, vec![cordoned(up(1)), up(2), without_zone()]);
    let nodes = vec![cordoned(up(1)), router(2, "a", &[false]), without_zone()];
    assert_eq!(decide(&mut cluster, nodes), ["node-1 DrainCancelled"]);
}
