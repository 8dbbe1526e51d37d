//! The routers of a configuration whose neighbors come from a cloud.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use ipnet::IpNet;

use super::{ReportedSessions, frr_k8s_evidence, reported_session, with_instance};
use crate::{
    api::ConfigSpec,
    cloud::{
        Announcements, Capabilities, Peer, PeerSet, SessionSource, SetState, State, SubnetId,
        preferred_peer,
    },
    cluster::{Node, NodeName},
    labels::selects,
    operator::{
        config::{
            observed::Observed,
            router_node::{Announces, ExpectedSession, RouterNode, SessionEvidence},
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

enum RouteEvidence<'a> {
    NotRead,
    /// There is no network to announce, or we may not read the routes.
    None,
    /// With those of our prefixes that any of our nodes announces.
    Seen(&'a Announcements, Vec<IpNet>),
}

impl<'a> RouteEvidence<'a> {
    fn of(observed: &Observed<'a>) -> Self {
        let (Some(view), Some(prefixes)) = (observed.cloud.view(), &observed.routings.prefixes)
        else {
            return Self::NotRead;
        };
        if prefixes.is_empty() {
            return Self::None;
        }
        match (&view.announcements.failure, &view.announcements.value) {
            (Some(failure), _) if failure.is_denied() && view.peers_failure.is_none() => Self::None,
            (Some(_), _) | (None, None) => Self::NotRead,
            (None, Some(announcements)) => {
                let announced = prefixes
                    .iter()
                    .filter(|prefix| announcements.any_peer_has(prefix));
                Self::Seen(announcements, announced.copied().collect())
            }
        }
    }

    fn by_way_of(&self, peers: &[&Peer]) -> Announces {
        let Self::Seen(announcements, prefixes) = self else {
            return Announces::All;
        };
        let is_learned =
            |prefix: &&IpNet| peers.iter().any(|peer| announcements.has(&peer.id, prefix));
        match prefixes.iter().filter(is_learned).count() {
            count if count == prefixes.len() => Announces::All,
            0 => Announces::Nothing,
            _ => Announces::Some,
        }
    }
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
            routes: RouteEvidence::of(observed),
        }
    }

    pub fn nothing_is_announced(&self) -> bool {
        matches!(&self.routes, RouteEvidence::Seen(_, prefixes) if prefixes.is_empty())
    }

    fn routes_are_read(&self) -> bool {
        !matches!(self.routes, RouteEvidence::NotRead)
    }

    pub fn evidence(&self) -> SessionEvidence {
        let cloud = self.observed.cloud;
        if self.sets.is_none() || !cloud.peers_are_known() {
            return SessionEvidence::Unknown;
        }
        match self.capabilities.sessions {
            SessionSource::PeerListing => SessionEvidence::PeerListing {
                is_current: cloud.is_current() && self.routes_are_read(),
            },
            SessionSource::FrrK8s => frr_k8s_evidence(self.observed.facts),
        }
    }

    pub fn routers(&self, spec: &ConfigSpec) -> Vec<RouterNode> {
        let nodes = self.observed.facts.nodes.iter();
        let selected = nodes.filter(|(_, node)| selects(&spec.routers, &node.labels));
        selected
            .map(|(name, node)| self.router(name, node))
            .collect()
    }

    fn router(&self, name: &NodeName, node: &Arc<Node>) -> RouterNode {
        let mut router = with_instance(self.observed, name, node);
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
        let has_moved =
            is_recent && self.routes_are_read() && sessions.iter().any(ExpectedSession::works);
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
        sessions
    }

    fn sessions_in(
        &self,
        set: &PeerSet,
        router: &RouterNode,
        address: Ipv4Addr,
    ) -> Vec<ExpectedSession> {
        let cloud = self.observed.cloud;
        // The session is the node's, even if someone else's peer at its address carries it.
        let own_peers: Vec<&Peer> = cloud
            .peers(&set.id)
            .iter()
            .filter(|peer| peer.address == address)
            .collect();
        let peer = preferred_peer(own_peers.iter().copied(), None);
        let session = |&neighbor: &IpAddr| {
            let reported = reported_session(&self.reported, router, neighbor);
            let status = match self.capabilities.sessions {
                SessionSource::FrrK8s => reported,
                SessionSource::PeerListing => {
                    // While the cloud cannot be read, the node's own word is the newer.
                    let is_reported_down =
                        cloud.listing_failure().is_some() && reported.up == Some(false);
                    let is_up = own_peers.iter().any(|peer| peer.is_up()) && !is_reported_down;
                    ExpectedSession {
                        up: cloud.peers_are_known().then_some(is_up),
                        bfd_up: peer.and_then(|peer| peer.bfd_up),
                        ..ExpectedSession::new(neighbor)
                    }
                }
            };
            ExpectedSession {
                peer_set: Some(set.id.clone()),
                peer: peer.cloned(),
                announces: self.routes.by_way_of(&own_peers),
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
