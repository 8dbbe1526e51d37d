use super::*;
use crate::{
    cloud::{Ownership, SetDetails},
    operator::{
        messages::DesiredPeers,
        router_writer::samples::{Bench, wanting},
        samples::{NEW_OPTIONS, address, peer},
    },
};

const CREATE_2: &str = "write peering demo-bgp-10-0-0-2 for 10.0.0.2 (ASN 65001)";
const DELETE_1: &str = "delete peering old of 10.0.0.1";

fn bench(desired: DesiredPeers, peers: Vec<Peer>) -> Bench {
    let details = Details {
        cluster: "demo".into(),
        is_usable: true,
        is_changing: false,
    };
    Bench::new(desired, peers, SetDetails::Azure(details))
}

#[test]
fn a_stale_peering_goes_before_its_successor_only_when_that_is_refused() {
    let mut bench = bench(wanting([2]), vec![peer("old", 1)]);
    assert_eq!(bench.refuse_next(429).unwrap(), CREATE_2);
    assert_eq!(bench.refuse_next(400).unwrap(), CREATE_2);
    assert_eq!(bench.next().unwrap(), DELETE_1);
}

#[test]
fn a_stale_peering_waits_for_its_successors_interface_unless_that_is_refused() {
    let next = |is_refused| {
        let mut desired = wanting([2]);
        let successor = desired.peers.get_mut(&address(2)).unwrap();
        (successor.forwards, successor.is_refused) = (false, is_refused);
        bench(desired, vec![peer("old", 1)]).next()
    };
    assert_eq!(next(false), None);
    assert_eq!(next(true).unwrap(), DELETE_1);
}

#[test]
fn nothing_is_written_during_someone_elses_write_or_at_their_address() {
    let theirs = |host, state| Peer {
        ownership: Ownership::Foreign("firewall".into()),
        state,
        ..peer("firewall", host)
    };
    let next = |peer| bench(wanting([2]), vec![peer]).next();
    assert_eq!(next(theirs(9, State::Pending)), None);
    assert_eq!(next(theirs(2, State::Available)), None);
    assert_eq!(next(theirs(9, State::Available)).unwrap(), CREATE_2);
}

#[test]
fn a_refused_node_holds_up_no_other() {
    let mut bench = bench(wanting([1, 2]), Vec::new());
    assert!(bench.refuse_next(400).unwrap().contains("10.0.0.1"));
    assert_eq!(bench.next().unwrap(), CREATE_2);
}

#[test]
fn a_new_asn_is_written_in_place_when_the_peering_has_its_turn() {
    let mut desired = wanting([1]);
    desired.peers.get_mut(&address(1)).unwrap().options = NEW_OPTIONS;
    assert_eq!(bench(desired.clone(), vec![peer("old", 1)]).next(), None);
    desired.replace.insert("old".into());
    assert_eq!(
        bench(desired, vec![peer("old", 1)]).next().unwrap(),
        "write peering old for 10.0.0.1 (ASN 65002)"
    );
}
