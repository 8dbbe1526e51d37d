use std::ops::RangeInclusive;

use super::*;
use crate::{
    cloud::{
        SetDetails,
        gcp::{Member, RouterInterface, SpokeState},
    },
    operator::{
        messages::DesiredPeers,
        router_writer::samples::{Bench, wanting},
        samples::{address, peer},
    },
};

fn spoke(number: u8, hosts: RangeInclusive<u8>) -> Spoke {
    let member = |host| Member {
        instance: format!("zone/vm-{host}").into(),
        address: address(host),
        is_node: true,
    };
    Spoke {
        name: format!("edge-{number}").into(),
        claim: Claim::Ours,
        state: SpokeState::Active,
        reason: None,
        site_to_site: false,
        members: hosts.map(member).collect(),
    }
}

/// The router has one interface, and a peer of ours for each of `peered`.
fn bench(desired: DesiredPeers, peered: impl IntoIterator<Item = u8>, spokes: Vec<Spoke>) -> Bench {
    let neighbor = address(200);
    let mut details = Details {
        cluster: "demo".into(),
        interfaces: vec![RouterInterface {
            name: "nic0".into(),
            address: neighbor,
            position: 0,
        }],
        appliances: Default::default(),
        spokes,
    };
    let mut peers = Vec::new();
    for host in peered {
        let name = format!("peer-{host}");
        let instance = format!("zone/vm-{host}").into();
        details.appliances.insert(name.as_str().into(), instance);
        peers.push(Peer {
            neighbor: Some(neighbor),
            ..peer(&name, host)
        });
    }
    Bench::new(desired, peers, SetDetails::Gcp(details))
}

#[test]
fn a_node_forwards_then_takes_a_seat_and_then_gets_its_peers() {
    let mut desired = wanting([1]);
    desired.peers.get_mut(&address(1)).unwrap().forwards = false;
    assert_eq!(bench(desired, [], Vec::new()).next(), None);

    let next = |spokes| bench(wanting([1]), [], spokes).next();
    assert_eq!(
        next(Vec::new()).unwrap(),
        "create spoke edge-0 with 10.0.0.1"
    );
    let creating = Spoke {
        state: SpokeState::Creating,
        ..spoke(0, 1..=1)
    };
    assert_eq!(next(vec![creating]), None);
    assert_eq!(
        next(vec![spoke(0, 1..=1)]).unwrap(),
        "write the peers demo-bgp-10-0-0-1-0 (ASN 65001)"
    );
}

#[test]
fn a_node_loses_its_peers_then_its_seat_and_the_last_takes_the_spoke_along() {
    let next = |wanted, peered| bench(wanted, peered, vec![spoke(0, 1..=2)]).next().unwrap();
    assert_eq!(next(wanting([1]), vec![1, 2]), "delete the peers peer-2");
    assert_eq!(
        next(wanting([1]), vec![1]),
        "take 10.0.0.2 out of spoke edge-0"
    );
    assert_eq!(next(wanting([]), vec![]), "delete spoke edge-0");
}

#[test]
fn the_ninth_node_gets_a_spoke_with_the_lowest_free_number() {
    let theirs = Spoke {
        claim: Claim::Foreign,
        ..spoke(1, 50..=50)
    };
    let spokes = vec![spoke(0, 1..=8), theirs];
    assert_eq!(
        bench(wanting(1..=9), 1..=8, spokes).next().unwrap(),
        "create spoke edge-2 with 10.0.0.9"
    );
}

#[test]
fn a_spoke_without_a_label_is_ours_only_while_something_shows_it() {
    let mut unlabelled = spoke(0, 1..=1);
    unlabelled.claim = Claim::Unlabelled;
    let at_rest = bench(wanting([1]), [1], vec![unlabelled.clone()]);
    assert_eq!(at_rest.next(), None);

    unlabelled.members[0].is_node = false;
    let next = |peered| bench(wanting([]), peered, vec![unlabelled.clone()]).next();
    assert_eq!(next(vec![1]).unwrap(), "label spoke edge-0");
    assert_eq!(next(vec![]), None);
}

#[test]
fn after_a_refused_patch_each_node_is_tried_alone() {
    let mut bench = bench(wanting([1, 2]), [], vec![spoke(0, 1..=2)]);
    let nodes =
        |write: Option<String>| ["-1-0", "-2-0"].map(|end| write.as_ref().unwrap().contains(end));
    assert_eq!(nodes(bench.refuse_next(400)), [true, true]);
    assert_eq!(nodes(bench.refuse_next(400)), [true, false]);
    assert_eq!(nodes(bench.next()), [false, true]);
}
