use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::{
    ApiVersion,
    bgp::{Asn, Liveness, Neighbor},
    cluster::{Binding, Fact, Selector, Vm, frr::Wanted},
    operator::messages::Speaker,
    runtime::{self, Availability},
};

fn routing_key() -> ObjectKey {
    ApiVersion::V1beta1.names().routings().key("blue")
}

fn routings(mode: HostRouteMode) -> HostRoutesEvent {
    let routing = HostRouting {
        uid: "blue".into(),
        namespaces: Selector::read(&json!({"matchLabels": {"network": "blue"}})),
        subnets: vec!["10.1.0.0/16".parse().unwrap()],
        mode,
    };
    HostRoutesEvent::Routings(Some([(routing_key(), routing)].into()))
}

/// The routers `a` and `b`, of which `silent` announces nothing.
fn speakers(silent: &str) -> HostRoutesEvent {
    let sessions = Wanted {
        selector: [].into(),
        asn: Asn(65001),
        liveness: Liveness::Bfd,
        hold_time: None,
        direct_links: Vec::new(),
        neighbors: vec![Neighbor {
            address: "10.0.0.1".parse().unwrap(),
            asn: Asn(64512),
            multihop: false,
        }],
        connect_times: [].into(),
        except: [].into(),
    };
    let speaker = |name: &str| {
        let sessions = (name != silent).then(|| sessions.clone());
        (
            name.into(),
            Speaker {
                hostname: name.into(),
                sessions,
            },
        )
    };
    HostRoutesEvent::Speakers(["a", "b"].map(speaker).into())
}

fn listed(kind: &str, availability: Availability) -> HostRoutesEvent {
    HostRoutesEvent::Observed(runtime::Observed::Kind(kind.into(), availability))
}

fn namespace(name: &str, network: &str) -> HostRoutesEvent {
    let labels = Fact::NamespaceLabels(Arc::new([("network".into(), network.into())].into()));
    HostRoutesEvent::Observed(runtime::Observed::Fact(
        PRIMARY_NAMESPACES.key(name),
        Some(labels),
    ))
}

/// A VM at `10.1.0.HOST`. Without a node, it is gone.
fn vm(name: &str, node: Option<&str>, host: u8) -> HostRoutesEvent {
    let vm = node.map(|node| Vm {
        node: Some(node.into()),
        is_running: true,
        addresses: vec![IpAddr::from([10, 1, 0, host])],
        binding: Binding::Other,
    });
    let key = ObjectKey::new(VMS.kind, Some("team"), name);
    HostRoutesEvent::Observed(runtime::Observed::Fact(
        key,
        vm.map(|vm| Fact::Vm(Arc::new(vm))),
    ))
}

fn room(routes: usize) -> HostRoutesEvent {
    HostRoutesEvent::Room(Some(Room(routes)))
}

/// It may add two routes, and keep twelve.
fn machine() -> HostRoutes {
    let mut machine = HostRoutes::new();
    let objects = News::Kind(
        FRR_CONFIGURATIONS.kind.into(),
        Availability::Listed,
        Vec::new(),
    );
    let events = [
        HostRoutesEvent::News(objects),
        routings(HostRouteMode::Follow),
        speakers(""),
        room(12),
        namespace("team", "blue"),
        listed(VMS.kind, Availability::Listed),
        listed(PRIMARY_NAMESPACES.kind, Availability::Listed),
    ];
    routes_after(&mut machine, events);
    machine
}

/// The routes that are wished for, each as its node and the last part of its address.
fn routes_after(
    machine: &mut HostRoutes,
    events: impl IntoIterator<Item = HostRoutesEvent>,
) -> String {
    events.into_iter().for_each(|event| machine.fold(event));
    machine.decide();
    let routes = ["a", "b"].into_iter().flat_map(|node| {
        let object = machine.planned.get(&crate::cluster::host_routes::key(
            &routing_key(),
            &node.into(),
        ));
        let addresses = object.into_iter().flat_map(|object| &object.addresses);
        addresses.map(move |address| address.to_string().replace("10.1.0.", node))
    });
    routes.collect::<Vec<_>>().join(" ")
}

fn causes(machine: &HostRoutes) -> &[HostRouteCause] {
    &machine.sent.reports[&routing_key()]
}

#[test]
fn a_migration_wishes_two_objects_and_reports_nothing() {
    let mut machine = machine();
    assert_eq!(routes_after(&mut machine, [vm("web", Some("a"), 1)]), "a1");
    machine.fold(vm("web", Some("b"), 1));
    let commands = machine.decide();
    assert!(
        matches!(commands[..], [Command::Wish(..), Command::Wish(..)]),
        "{commands:?}"
    );
    assert_eq!(routes_after(&mut machine, []), "b1");
}

#[test]
fn two_vms_that_claim_one_address_get_no_route() {
    let mut machine = machine();
    assert_eq!(
        routes_after(
            &mut machine,
            [vm("web", Some("a"), 1), vm("twin", Some("a"), 1)]
        ),
        ""
    );
    assert!(causes(&machine).contains(&HostRouteCause::Contested(vec![[10, 1, 0, 1].into()])));
    assert_eq!(routes_after(&mut machine, [vm("twin", None, 1)]), "a1");
}

#[test]
fn scarce_routes_are_spread_and_nobody_is_displaced() {
    let mut machine = machine();
    let vms = [
        vm("p", Some("a"), 5),
        vm("q", Some("a"), 6),
        vm("r", Some("b"), 7),
    ];
    assert_eq!(routes_after(&mut machine, vms), "a5 b7");
    assert_eq!(
        routes_after(&mut machine, [vm("first", Some("a"), 1)]),
        "a5 b7"
    );
    assert_eq!(
        causes(&machine),
        [
            HostRouteCause::Unrouted(2),
            HostRouteCause::NoRoom,
            HostRouteCause::Routed(2)
        ]
    );
    // The write that adds its route is still in flight.
    assert_eq!(routes_after(&mut machine, [vm("r", None, 7)]), "a5");
}

#[test]
fn subnets_use_up_the_spare_room_before_a_vm_loses_its_route() {
    let mut machine = machine();
    routes_after(&mut machine, [vm("p", Some("a"), 1), vm("q", Some("b"), 2)]);
    assert_eq!(routes_after(&mut machine, [room(2)]), "a1 b2");
    assert_eq!(routes_after(&mut machine, [room(1)]), "a1");
}

#[test]
fn a_vm_keeps_its_place_while_its_node_is_drained() {
    let mut machine = machine();
    routes_after(
        &mut machine,
        [
            vm("p", Some("a"), 1),
            vm("q", Some("b"), 2),
            vm("r", Some("b"), 3),
        ],
    );
    assert_eq!(routes_after(&mut machine, [speakers("a")]), "b2");
    assert_eq!(routes_after(&mut machine, [speakers("")]), "a1 b2");
}

#[test]
fn a_vm_on_a_node_that_is_no_router_is_counted_and_its_node_named() {
    let mut machine = machine();
    assert_eq!(
        routes_after(&mut machine, [vm("web", Some("worker"), 1)]),
        ""
    );
    assert_eq!(
        causes(&machine)[..2],
        [
            HostRouteCause::Unrouted(1),
            HostRouteCause::SilentNodes(vec!["worker".into()], false)
        ]
    );
}

#[test]
fn routes_stay_while_the_vms_are_unreadable_or_the_routing_is_paused_but_not_through_a_drain() {
    for hold in [
        listed(VMS.kind, Availability::Forbidden),
        routings(HostRouteMode::Paused),
    ] {
        let mut machine = machine();
        routes_after(&mut machine, [vm("web", Some("a"), 1)]);
        assert_eq!(
            routes_after(&mut machine, [hold, vm("web", Some("b"), 1)]),
            "a1"
        );
        assert!(causes(&machine)[0].is_a_problem());
        assert_eq!(routes_after(&mut machine, [speakers("a")]), "");
    }
}

#[test]
fn a_vm_counts_only_while_its_namespace_is_on_the_network() {
    let mut machine = machine();
    assert_eq!(
        routes_after(
            &mut machine,
            [vm("web", Some("a"), 1), namespace("team", "red")]
        ),
        ""
    );
    assert_eq!(
        routes_after(&mut machine, [namespace("team", "blue")]),
        "a1"
    );
}

#[test]
fn vms_are_watched_only_while_a_routing_asks() {
    let mut machine = machine();
    machine.fold(HostRoutesEvent::Routings(Some(HostRoutings::new())));
    let commands = machine.decide();
    assert!(matches!(&commands[0], Command::Unwatch(kind) if kind.as_str() == VMS.kind));
}

#[test]
fn every_offer_of_room_is_answered() {
    let mut machine = machine();
    machine.fold(room(12));
    let commands = machine.decide();
    assert!(
        format!("{commands:?}").contains("RoomTaken"),
        "{commands:?}"
    );
}
