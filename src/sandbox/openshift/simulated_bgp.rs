//! BGP without packets: a session is up at once when both ends agree.

use std::collections::BTreeMap;
use std::net::IpAddr;

use peerkeeper_protocol::bgp::Asn;
use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::model::rules::merge::MergedNeighbor;

use crate::sandbox::bgp::{NodeReport, NodeSetup, Speakers};
use crate::sandbox::ec2::{Peer, PeerSession, Region, State};

pub(in crate::sandbox) struct SimulatedBgp;

impl Speakers for SimulatedBgp {
    fn exchange(
        &self,
        nodes: &BTreeMap<NodeName, NodeSetup>,
        region: &mut Region,
    ) -> BTreeMap<NodeName, NodeReport> {
        let mut reports = BTreeMap::new();
        let mut peer_sessions = BTreeMap::new();
        for (name, node) in nodes {
            let report = node.simulate(|address, asn, neighbor| {
                match far_side(region, node, asn, address, neighbor) {
                    FarSide::Elsewhere => true,
                    FarSide::Refuses => false,
                    FarSide::Accepts(peer) if peer.bfd && node.faults.bfd_is_blocked => false,
                    FarSide::Accepts(peer) => {
                        let session = PeerSession {
                            bfd_up: peer.bfd,
                            prefixes: neighbor.advertised.clone(),
                        };
                        peer_sessions.insert(peer.id.clone(), session);
                        true
                    }
                }
            });
            reports.insert(name.clone(), report);
        }
        region.set_sessions(&peer_sessions);
        reports
    }
}

enum FarSide<'a> {
    /// The address is no endpoint's: a router outside AWS, which takes any session.
    Elsewhere,
    Refuses,
    Accepts(&'a Peer),
}

fn far_side<'a>(
    region: &'a Region,
    node: &NodeSetup,
    local_asn: Asn,
    address: IpAddr,
    neighbor: &MergedNeighbor,
) -> FarSide<'a> {
    let Some(endpoint) = region
        .endpoints
        .values()
        .find(|found| found.address.parse() == Ok(address))
    else {
        return FarSide::Elsewhere;
    };
    let expected_asn = neighbor.session.asn.map(|asn| u64::from(asn.0));
    let server = region.route_servers.get(&endpoint.route_server);
    if server.is_none_or(|server| Some(server.asn) != expected_asn) {
        return FarSide::Refuses;
    }
    let matching = region.peers.values().filter(|peer| {
        peer.endpoint == endpoint.id
            && peer.state == State::Available
            && peer.asn == u64::from(local_asn.0)
            && peer
                .address
                .parse()
                .is_ok_and(|address| node.addresses.contains(&address))
    });
    // Of duplicates, the one that has the session keeps it.
    matching
        .max_by_key(|peer| peer.session_up)
        .map_or(FarSide::Refuses, FarSide::Accepts)
}
