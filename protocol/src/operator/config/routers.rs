//! Step 3: the router nodes, why any of them cannot peer, and the sessions that each should have.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use super::{
    observed::{CloudState, ClusterFacts, Observed},
    router_node::{ExpectedSession, RouterNode, Routers, SessionEvidence},
};
use crate::{
    api::{ConfigSpec, Group},
    bgp::first_disagreement,
    cloud::{Capabilities, Peer, PeerSet, SessionSource, SetState, State, preferred_peer},
    cluster::{NODES, Node, NodeName, SESSIONS, Session},
    labels::{overlay, selects},
    operator::messages::ForwardingState,
    runtime::Availability,
    status::Ineligible,
};

/// `sets` is `None` until the topology is known. `with_forwarders` asks for the nodes of
/// `spec.forwardingNodeSelector` too.
pub(super) fn routers(
    observed: &Observed,
    spec: &ConfigSpec,
    sets: Option<&[PeerSet]>,
    with_forwarders: bool,
) -> Routers {
    let writers = observed.cloud.writers.values();
    let being_replaced = writers
        .flat_map(|writer| &writer.desired.replace)
        .cloned()
        .collect();
    if !observed.facts.is_listed(&NODES) {
        return Routers {
            being_replaced,
            ..Routers::default()
        };
    }
    let reported = reported_sessions(observed.facts);
    let (nodes, evidence) = match spec.capabilities() {
        Some(capabilities) => {
            let cloud = Cloud {
                state: observed.cloud,
                capabilities,
                sets,
                reported,
            };
            (
                cloud.routers(spec, observed.facts),
                cloud.evidence(observed.facts),
            )
        }
        None => (
            declared_routers(spec, observed.facts, &reported),
            frr_k8s_evidence(observed.facts),
        ),
    };
    let forwarders = if with_forwarders {
        forwarders(observed, spec)
    } else {
        Vec::new()
    };
    Routers {
        are_listed: true,
        nodes,
        forwarders,
        evidence,
        being_replaced,
    }
}

/// What frr-k8s says of each node's session with each neighbor.
type ReportedSessions<'a> = BTreeMap<(&'a NodeName, IpAddr), &'a Session>;

fn reported_sessions(facts: &ClusterFacts) -> ReportedSessions<'_> {
    let mut reported = ReportedSessions::new();
    if !facts.is_listed(&SESSIONS) {
        return reported;
    }
    for session in facts.sessions.values() {
        // Duplicates occur briefly, and the one that is established is the true one.
        let known = reported
            .entry((&session.node, session.peer))
            .or_insert(session);
        if session.established {
            *known = session;
        }
    }
    reported
}

fn reported_session(
    reported: &ReportedSessions,
    node: &NodeName,
    neighbor: IpAddr,
) -> ExpectedSession {
    let session = reported.get(&(node, neighbor));
    ExpectedSession {
        up: session.map(|session| session.established),
        bfd_up: session.and_then(|session| session.bfd_up),
        ..ExpectedSession::new(neighbor)
    }
}

fn frr_k8s_evidence(facts: &ClusterFacts) -> SessionEvidence {
    match facts.availability(&SESSIONS) {
        Availability::Listed => SessionEvidence::SessionStates,
        Availability::Missing | Availability::Forbidden => SessionEvidence::NoSource,
        Availability::Unknown | Availability::Failing(_) => SessionEvidence::Unknown,
    }
}

/// The routers of a configuration that declares its groups and neighbors.
fn declared_routers(
    spec: &ConfigSpec,
    facts: &ClusterFacts,
    reported: &ReportedSessions,
) -> Vec<RouterNode> {
    let groups = spec.declared_groups().iter();
    let groups: Vec<_> = groups
        .map(|group| (group, overlay(&spec.routers, &group.selector)))
        .collect();
    let mut routers = Vec::new();
    for (name, node) in &facts.nodes {
        let selecting = groups
            .iter()
            .filter(|(_, selector)| selects(selector, &node.labels));
        let own_groups: Vec<&Group> = selecting.map(|(group, _)| *group).collect();
        if own_groups.is_empty() && !selects(&spec.routers, &node.labels) {
            continue;
        }
        let mut router = RouterNode::new(name, node);
        router.address = node.addresses.first().copied();
        router.ineligible = clashing_neighbor(&own_groups).map(Ineligible::GroupsClash);
        for neighbor in own_groups.iter().flat_map(|group| &group.neighbors) {
            if router
                .sessions
                .iter()
                .all(|session| session.neighbor != neighbor.address)
            {
                router
                    .sessions
                    .push(reported_session(reported, name, neighbor.address));
            }
        }
        routers.push(router);
    }
    routers
}

fn clashing_neighbor(groups: &[&Group]) -> Option<IpAddr> {
    let clash_with = |a: &&Group| {
        groups
            .iter()
            .find_map(|b| first_disagreement(&a.neighbors, &b.neighbors))
    };
    groups.iter().find_map(clash_with)
}

fn forwarders(observed: &Observed, spec: &ConfigSpec) -> Vec<RouterNode> {
    let Some(selector) = &spec.forwarders else {
        return Vec::new();
    };
    let mut forwarders = Vec::new();
    for (name, node) in &observed.facts.nodes {
        if selects(selector, &node.labels) && !selects(&spec.routers, &node.labels) {
            let mut forwarder = RouterNode::new(name, node);
            forwarder.forwarding = observed
                .cloud
                .forwarding_of(node.instance.as_ref())
                .cloned();
            forwarder.ineligible = lacks_instance(&forwarder);
            forwarders.push(forwarder);
        }
    }
    forwarders
}

fn lacks_instance(router: &RouterNode) -> Option<Ineligible> {
    let Some(instance) = &router.node.instance else {
        return Some(Ineligible::NoProviderId);
    };
    let is_gone = router.forwarding == Some(ForwardingState::NoInstance);
    is_gone.then(|| Ineligible::NoInstance(instance.clone()))
}

/// Works out the routers of a configuration whose neighbors come from a cloud.
struct Cloud<'a> {
    state: &'a CloudState,
    capabilities: Capabilities,
    sets: Option<&'a [PeerSet]>,
    reported: ReportedSessions<'a>,
}

impl Cloud<'_> {
    fn evidence(&self, facts: &ClusterFacts) -> SessionEvidence {
        if self.sets.is_none() || !self.state.peers_are_known() {
            return SessionEvidence::Unknown;
        }
        match self.capabilities.sessions {
            SessionSource::PeerListing => SessionEvidence::PeerListing {
                is_current: self.state.is_current(),
            },
            SessionSource::FrrK8s => frr_k8s_evidence(facts),
        }
    }

    fn routers(&self, spec: &ConfigSpec, facts: &ClusterFacts) -> Vec<RouterNode> {
        let selected = facts
            .nodes
            .iter()
            .filter(|(_, node)| selects(&spec.routers, &node.labels));
        selected
            .map(|(name, node)| self.router(name, node))
            .collect()
    }

    fn router(&self, name: &NodeName, node: &Arc<Node>) -> RouterNode {
        let mut router = RouterNode::new(name, node);
        router.forwarding = self.state.forwarding_of(node.instance.as_ref()).cloned();
        router.address = match node.addresses.as_slice() {
            [only] => Some(*only),
            several => self
                .state
                .primary_address_of(node.instance.as_ref())
                .filter(|found| several.contains(found)),
        };
        router.ineligible = self.why_ineligible(&router);
        if let (Some(sets), Some(address), None) = (self.sets, router.address, &router.ineligible) {
            router.sessions = self.sessions(&router, address, sets);
            if router.wanted_sessions().next().is_none() {
                router.ineligible = router.zone.clone().map(Ineligible::NoEndpoint);
            }
        }
        router
    }

    /// Why the node is kept out of the peering, whatever peer sets there are.
    fn why_ineligible(&self, router: &RouterNode) -> Option<Ineligible> {
        if router.node.addresses.is_empty() {
            return Some(Ineligible::NoAddress);
        }
        if self.capabilities.zonal && router.zone.is_none() {
            return Some(Ineligible::NoZone);
        }
        if let Some(why) = lacks_instance(router) {
            return Some(why);
        }
        let instance_was_read = router.forwarding.is_some();
        (instance_was_read && router.address.is_none()).then_some(Ineligible::NoPrimaryAddress)
    }

    fn sessions(
        &self,
        router: &RouterNode,
        address: Ipv4Addr,
        sets: &[PeerSet],
    ) -> Vec<ExpectedSession> {
        let own_sets = || {
            sets.iter()
                .filter(|set| !self.capabilities.zonal || set.zone == router.zone)
        };
        let mut sessions = Vec::new();
        for set in own_sets().filter(|set| set.is_available()) {
            sessions.extend(self.sessions_in(set, &router.name, address));
        }

        // A session on a route server that has left the spec stays until a new one is seen to be up.
        let has_successor =
            !sessions.is_empty() || own_sets().any(|set| set.state == SetState::Pending);
        let is_recent = self.state.is_recent();
        let has_moved = is_recent && sessions.iter().any(ExpectedSession::is_up);
        if !has_successor || has_moved {
            return sessions;
        }
        let may_work = |peer: &Peer| {
            peer.is_ours()
                && peer.state == State::Available
                && (peer.bgp_up != Some(false) || !is_recent)
        };
        for set in sets.iter().filter(|set| set.state == SetState::Unwanted) {
            for session in self.sessions_in(set, &router.name, address) {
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
        node: &NodeName,
        address: Ipv4Addr,
    ) -> Vec<ExpectedSession> {
        let own_peers = || {
            self.state
                .peers(&set.id)
                .iter()
                .filter(|peer| peer.address == address)
        };
        let peer = preferred_peer(own_peers(), None);
        let session = |&neighbor: &IpAddr| {
            let status = match self.capabilities.sessions {
                SessionSource::FrrK8s => reported_session(&self.reported, node, neighbor),
                SessionSource::PeerListing => ExpectedSession {
                    // The session is the node's, even if someone else's peer at its address carries it.
                    up: self
                        .state
                        .peers_are_known()
                        .then(|| own_peers().any(Peer::is_up)),
                    bfd_up: peer.and_then(|peer| peer.bfd_up),
                    ..ExpectedSession::new(neighbor)
                },
            };
            ExpectedSession {
                peer_set: Some(set.id.clone()),
                peer: peer.cloned(),
                over_quota: self.state.is_over_quota(&set.id, address),
                ..status
            }
        };
        set.addresses.iter().map(session).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::{
        config::samples::{
            Cluster, SET, cloud_spec, declared_group, declared_spec, node, peer_set,
        },
        samples::{address, peer},
    };

    fn only_router(cluster: &Cluster, sets: &[PeerSet]) -> RouterNode {
        routers(&cluster.observed(), &cloud_spec(), Some(sets), false)
            .nodes
            .remove(0)
    }

    #[test]
    fn a_node_has_a_session_with_each_available_set_of_its_zone() {
        let mut cluster = Cluster::with_nodes(&[(1, "a")]);
        cluster.list_peers(vec![peer("p", 1)]);
        let pending = PeerSet {
            state: SetState::Pending,
            ..peer_set("pending", "a")
        };
        let router = only_router(
            &cluster,
            &[peer_set(SET, "a"), pending, peer_set("elsewhere", "b")],
        );
        let [session] = &router.sessions[..] else {
            panic!("{router:?}")
        };
        assert_eq!(
            (session.peer_set.clone(), session.up),
            (Some(SET.into()), Some(true))
        );
    }

    #[test]
    fn each_thing_that_a_node_lacks_is_a_reason_of_its_own() {
        let why = |change: fn(&mut Node)| {
            let mut cluster = Cluster::with_nodes(&[(1, "a")]);
            change(Arc::make_mut(
                cluster.facts.nodes.values_mut().next().unwrap(),
            ));
            only_router(&cluster, &[peer_set(SET, "b")]).ineligible
        };
        assert_eq!(
            why(|node| node.addresses.clear()),
            Some(Ineligible::NoAddress)
        );
        assert_eq!(why(|node| node.labels.clear()), Some(Ineligible::NoZone));
        assert_eq!(
            why(|node| node.instance = None),
            Some(Ineligible::NoProviderId)
        );
        assert_eq!(
            why(|node| node.addresses = vec![address(8), address(9)]),
            Some(Ineligible::NoPrimaryAddress)
        );
        assert_eq!(why(|_| {}), Some(Ineligible::NoEndpoint("a".into())));
    }

    #[test]
    fn a_session_on_an_unwanted_server_stays_until_a_new_one_is_up() {
        let mut cluster = Cluster::with_nodes(&[(1, "a")]);
        cluster.list_peers(vec![peer("old", 1)]);
        let sets = [
            PeerSet {
                state: SetState::Unwanted,
                ..peer_set(SET, "a")
            },
            peer_set("new", "a"),
        ];
        let outgoing = |router: RouterNode| {
            Vec::from_iter(router.sessions.iter().map(|session| session.outgoing))
        };
        assert_eq!(outgoing(only_router(&cluster, &sets)), [false, true]);

        cluster
            .cloud
            .writers
            .entry("new".into())
            .or_default()
            .report
            .peers = vec![peer("new", 1)];
        assert_eq!(outgoing(only_router(&cluster, &sets)), [false]);
    }

    #[test]
    fn a_cloud_may_have_no_zones_two_neighbors_in_a_set_and_sessions_from_frr_k8s() {
        let cluster = Cluster::new();
        let (name, first, second) = (
            NodeName::from("node-1"),
            address(4).into(),
            address(5).into(),
        );
        let session = Session {
            node: name.clone(),
            peer: second,
            established: true,
            bfd_up: None,
        };
        let cloud = Cloud {
            state: &cluster.cloud,
            capabilities: Capabilities {
                zonal: false,
                sessions: SessionSource::FrrK8s,
                ..cloud_spec().capabilities().unwrap()
            },
            sets: Some(&[PeerSet {
                zone: None,
                addresses: vec![first, second],
                ..peer_set(SET, "")
            }]),
            reported: [((&name, second), &session)].into(),
        };
        let router = cloud.router(&name, &node(1, ""));
        assert_eq!(router.ineligible, None);
        assert_eq!(
            Vec::from_iter(router.sessions.iter().map(|session| session.up)),
            [None, Some(true)]
        );
    }

    #[test]
    fn declared_groups_that_disagree_about_a_neighbor_make_their_node_ineligible() {
        let cluster = Cluster::with_nodes(&[(1, "a")]);
        let spec = declared_spec(vec![declared_group("a", 64512), declared_group("a", 64513)]);
        let router = routers(&cluster.observed(), &spec, None, false)
            .nodes
            .remove(0);
        assert!(matches!(
            router.ineligible,
            Some(Ineligible::GroupsClash(_))
        ));
        assert_eq!(router.sessions.len(), 1);
    }
}
