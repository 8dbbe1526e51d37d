//! The routers of a configuration whose neighbors come from a cloud.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use super::{
    ReportedSessions, RouteEvidence, frr_k8s_evidence, outgoing_sessions, reported_session,
    with_instance,
};
use crate::{
    api::ConfigSpec,
    cloud::{
        Capabilities, Peer, PeerSet, SessionSource, SetState, State, SubnetId, preferred_peer,
    },
    cluster::{Node, NodeName},
    labels::selects,
    operator::{
        config::{
            observed::Observed,
            router_node::{ExpectedSession, RouterNode, Routers, SessionEvidence},
        },
        messages::InstanceReport,
    },
    status::Ineligible,
};

pub(super) struct CloudRouters<'a> {
    observed: &'a Observed<'a>,
    capabilities: Capabilities,
    sets: Option<&'a [PeerSet]>,
    reported: ReportedSessions<'a>,
    routes: RouteEvidence<'a>,
}

impl<'a> CloudRouters<'a> {
    pub fn new(
        observed: &'a Observed<'a>,
        capabilities: Capabilities,
        sets: Option<&'a [PeerSet]>,
        reported: ReportedSessions<'a>,
    ) -> Self {
        Self {
            observed,
            capabilities,
            sets,
            reported,
            routes: RouteEvidence::of(observed, true),
        }
    }

    fn evidence(&self) -> SessionEvidence {
        let cloud = self.observed.cloud;
        if self.sets.is_none() || !cloud.peers_are_known() {
            return SessionEvidence::Unknown;
        }
        match cloud.session_source() {
            SessionSource::PeerListing => SessionEvidence::PeerListing,
            SessionSource::FrrK8s => frr_k8s_evidence(self.observed.facts),
        }
    }

    pub fn routers(&self, spec: &ConfigSpec) -> Routers {
        let nodes = self.observed.facts.nodes.iter();
        let (departing, selected): (Vec<_>, Vec<_>) = nodes
            .filter(|(_, node)| selects(&spec.routers, &node.labels))
            .partition(|(name, node)| self.observed.is_departing(name, node));
        Routers {
            nodes: selected
                .into_iter()
                .map(|(name, node)| self.router(name, node))
                .collect(),
            departing: departing
                .into_iter()
                .flat_map(|(_, node)| &node.addresses)
                .copied()
                .collect(),
            evidence: self.evidence(),
            listing_is_current: Some(self.observed.cloud.is_current() && self.routes.is_read()),
            nothing_is_announced: self.routes.shows_no_route(),
            ..Routers::default()
        }
    }

    fn router(&self, name: &NodeName, node: &Arc<Node>) -> RouterNode {
        let mut router = with_instance(self.observed, name, node);
        router.is_withdrawn = self.observed.is_withdrawn(name, node);
        let instance = self.observed.cloud.instance(node.instance.as_ref());
        let primary = instance.and_then(|instance| instance.address);
        router.address = match node.addresses.as_slice() {
            [only] => Some(*only),
            several => primary.filter(|primary| several.contains(primary)),
        };
        router.ineligible = self.why_ineligible(&router, instance);
        let (Some(sets), Some(address), None) = (self.sets, router.address, &router.ineligible)
        else {
            return router;
        };

        let subnet = instance.and_then(|instance| subnet_of(instance, address));
        router.sessions = self.sessions(&router, address, subnet, sets);
        // With a route server missing, that is the one problem.
        if router.wanted_sessions().next().is_none() && !self.observed.cloud.lacks_a_server() {
            let zone_has_one = sets
                .iter()
                .any(|set| set.is_available() && self.is_in_zone(set, &router));
            router.ineligible = match subnet.filter(|_| zone_has_one) {
                Some(subnet) => Some(Ineligible::NoEndpointInSubnet(subnet.clone())),
                None => router.zone.clone().map(Ineligible::NoEndpoint),
            };
        }
        router
    }

    /// Why the node is kept out of the peering, whatever peer sets there are.
    fn why_ineligible(
        &self,
        router: &RouterNode,
        instance: Option<&InstanceReport>,
    ) -> Option<Ineligible> {
        // A node loses its addresses when its instance ends.
        if let Some(Ineligible::Terminated(_) | Ineligible::NoInstance(_)) = router.ineligible {
            return router.ineligible.clone();
        }
        if router.node.addresses.is_empty() {
            return Some(Ineligible::NoAddress);
        }
        if self.capabilities.zonal && router.zone.is_none() {
            return Some(Ineligible::NoZone);
        }
        let Some(instance) = instance else {
            return router.ineligible.clone();
        };
        let Some(address) = router.address else {
            return Some(Ineligible::NoPrimaryAddress);
        };
        let is_usable = instance.address.is_none_or(|primary| primary == address)
            || instance.details.usable_addresses.contains_key(&address);
        (!is_usable).then_some(Ineligible::AddressNotForwarding(address))
    }

    fn is_in_zone(&self, set: &PeerSet, router: &RouterNode) -> bool {
        !self.capabilities.zonal || set.zone == router.zone
    }

    fn sessions(
        &self,
        router: &RouterNode,
        address: Ipv4Addr,
        subnet: Option<&SubnetId>,
        sets: &[PeerSet],
    ) -> Vec<ExpectedSession> {
        let cloud = self.observed.cloud;
        let is_reachable = |set: &PeerSet| {
            let is_in_another_subnet =
                subnet.is_some() && set.subnet.is_some() && set.subnet.as_ref() != subnet;
            let mut peers = cloud.peers(&set.id).iter();
            !is_in_another_subnet || peers.any(|peer| peer.address == address && peer.is_up())
        };
        let own_sets = || {
            sets.iter()
                .filter(|set| self.is_in_zone(set, router) && is_reachable(set))
        };
        let mut sessions = Vec::new();
        for set in own_sets().filter(|set| set.is_available()) {
            sessions.extend(self.sessions_in(set, router, address));
        }

        // A session on a route server that has left the spec stays until a new one is seen to work.
        let has_successor =
            !sessions.is_empty() || own_sets().any(|set| set.state == SetState::Pending);
        let is_recent = cloud.is_recent();
        let one_works = sessions.iter().any(|session| router.can_rely_on(session));
        let has_moved = is_recent && self.routes.is_read() && one_works;
        if (!has_successor || has_moved) && !cloud.lacks_a_server() {
            return sessions;
        }
        let may_work = |peer: &Peer| {
            peer.is_ours()
                && peer.state == State::Available
                && (peer.bgp_up != Some(false) || !is_recent)
        };
        for set in sets.iter().filter(|set| set.state == SetState::Unwanted) {
            for session in self.sessions_in(set, router, address) {
                if session.peer.as_ref().is_some_and(may_work) {
                    sessions.push(ExpectedSession {
                        outgoing: true,
                        ..session
                    });
                }
            }
        }
        // So does one with a neighbor that was declared before there was a cloud.
        let is_the_clouds =
            |address: &IpAddr| sets.iter().any(|set| set.addresses.contains(address));
        sessions.extend(outgoing_sessions(
            self.observed,
            &self.reported,
            router,
            is_the_clouds,
        ));
        sessions
    }

    fn sessions_in(
        &self,
        set: &PeerSet,
        router: &RouterNode,
        address: Ipv4Addr,
    ) -> Vec<ExpectedSession> {
        let cloud = self.observed.cloud;
        let session = |&neighbor: &IpAddr| {
            // The session is the node's, even if someone else's peer at its address carries it.
            let carries = |peer: &&Peer| {
                peer.address == address && peer.neighbor.is_none_or(|own| own == neighbor)
            };
            let own_peers: Vec<&Peer> = cloud.peers(&set.id).iter().filter(carries).collect();
            let peer = preferred_peer(own_peers.iter().copied(), None);
            let reported = reported_session(&self.reported, router, neighbor);
            let status = match cloud.session_source() {
                // frr-k8s may take two minutes to notice that the peer has gone.
                SessionSource::FrrK8s
                    if cloud.peers_are_known()
                        && !own_peers.iter().any(|peer| peer.may_be_up()) =>
                {
                    ExpectedSession {
                        up: Some(false),
                        ..reported
                    }
                }
                SessionSource::FrrK8s => reported,
                SessionSource::PeerListing => {
                    // While the cloud cannot be read, the node's own word is the newer.
                    let is_reported_down =
                        cloud.listing_failure().is_some() && reported.up == Some(false);
                    let is_up = own_peers.iter().any(|peer| peer.is_up()) && !is_reported_down;
                    let is_read =
                        cloud.peers_are_known() && peer.is_none_or(|peer| peer.bgp_up.is_some());
                    ExpectedSession {
                        up: is_read.then_some(is_up),
                        bfd_up: peer.and_then(|peer| peer.bfd_up),
                        ..ExpectedSession::new(neighbor)
                    }
                }
            };
            ExpectedSession {
                peer_set: Some(set.id.clone()),
                server: Some(set.server.clone()),
                peer: peer.cloned(),
                announces: self
                    .routes
                    .by_way_of(self.observed, &router.name, &own_peers),
                over_quota: cloud.is_over_quota(&set.id, address, self.capabilities.peers_per_set),
                ..status
            }
        };
        set.addresses.iter().map(session).collect()
    }
}

fn subnet_of(instance: &InstanceReport, address: Ipv4Addr) -> Option<&SubnetId> {
    let details = &instance.details;
    details
        .usable_addresses
        .get(&address)
        .unwrap_or(&details.subnet)
        .as_ref()
}
