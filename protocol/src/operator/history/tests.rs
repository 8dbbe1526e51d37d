use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::{
    ApiVersion,
    cloud::{Route, Routes},
    cluster::{CUDNS, NODES, Node},
    labels::ZONE_LABEL,
    object::{Reply, Sighting},
    operator::{
        messages::LastRead,
        samples::{address, object},
    },
    runtime::Availability,
};

fn step(history: &mut History, event: impl Into<Event>) -> Vec<Entry> {
    history.operator_step(Time::default(), &[event.into()], &[])
}

fn node(labels: &[(&str, &str)]) -> ConfigEvent {
    let node = Node {
        labels: labels
            .iter()
            .map(|(key, value)| ((*key).into(), (*value).into()))
            .collect(),
        addresses: vec![address(1)],
        ..Node::default()
    };
    ConfigEvent::Observed(Observed::Fact(
        NODES.key("router-a"),
        Some(Fact::Node(Arc::new(node))),
    ))
}

fn routes(routes: Routes) -> NetworksEvent {
    NetworksEvent::Routes(LastRead {
        value: Some(Arc::new(routes)),
        failure: None,
    })
}

#[test]
fn a_lost_route_is_found_by_its_network_an_address_in_it_its_table_and_its_zone() {
    let mut history = History::default();
    step(&mut history, node(&[(ZONE_LABEL, "zone-a")]));
    let subnets = ["10.100.0.0/16"];
    for (key, spec) in [
        (
            ApiVersion::V1beta1.names().routings().key("team-a"),
            json!({"network": {"name": "prod", "subnets": subnets}}),
        ),
        (
            CUDNS.key("cluster-udn-prod"),
            json!({"network": {"layer2": {"subnets": subnets}}}),
        ),
    ] {
        let seen = Sighting::Listed(Some(object("uid", &json!({"spec": spec}))));
        history.owner_step(Time::default(), &key, &[OwnerEvent::Saw(seen)], &[]);
    }
    let route = Route::Installed {
        next_hop: Some(address(1)),
        tables: vec!["rtb-1".into()],
        rejected: Vec::new(),
    };
    let installed = step(
        &mut history,
        routes([(subnets[0].parse().unwrap(), route)].into()),
    );
    assert!(
        installed[0]
            .text
            .ends_with(&format!("via router-a ({})", address(1))),
        "{installed:?}"
    );

    let lost = step(&mut history, routes(Routes::new()));
    for subject in [
        "prod",
        "team-a",
        "bgpr/team-a",
        "10.100.3.7",
        "rtb-1",
        "router-a",
        "zone-a",
    ] {
        assert!(lost[0].concerns(subject), "{subject}: {lost:?}");
    }
    assert_eq!(
        (installed[0].novelty, lost[0].novelty),
        (Novelty::Background, Novelty::Change)
    );
}

#[test]
fn a_label_is_told_as_gained_or_lost_and_the_first_listing_is_no_change() {
    let mut history = History::default();
    assert_eq!(
        step(&mut history, node(&[("old", "1")]))[0].novelty,
        Novelty::Found
    );
    step(
        &mut history,
        ConfigEvent::Observed(Observed::Kind(NODES.kind.into(), Availability::Listed)),
    );

    let changed = step(&mut history, node(&[("new", "2")]));
    assert_eq!(
        changed[0].text,
        "node router-a got the label new=2, lost the label old"
    );
    assert_eq!(changed[0].novelty, Novelty::Change);
}

#[test]
fn a_node_that_died_while_no_operator_ran_is_kept() {
    let dead = Fact::Node(Arc::new(Node {
        not_ready: true,
        ..Node::default()
    }));
    let found = step(
        &mut History::default(),
        ConfigEvent::Observed(Observed::Fact(NODES.key("a"), Some(dead))),
    );
    assert!(
        found[0].novelty == Novelty::Background && found[0].text.contains("not Ready"),
        "{found:?}"
    );
}

#[test]
fn an_object_is_known_from_a_reply_whose_call_was_pruned() {
    let (mut history, key) = (History::default(), CUDNS.key("blue"));
    let mut step = |event| history.owner_step(Time::default(), &key, &[event], &[]);
    let created = object("uid", &json!({"spec": {}}));
    step(OwnerEvent::Replied(Reply::Object(created.clone())));
    let deleted = step(OwnerEvent::Saw(Sighting::Deleted(created)));
    assert!(deleted[0].text.ends_with("was deleted"), "{deleted:?}");
}

#[test]
fn an_entry_that_is_in_both_sources_is_told_once() {
    let at = |millis| Entry {
        time: Time::from_millis(millis),
        ..Entry::new(EntryKind::Saw, "x".into(), Vec::new())
    };
    assert_eq!(
        merge(vec![at(1), at(2), at(4)], vec![at(2), at(3)]),
        [at(1), at(2), at(3), at(4)]
    );
}
