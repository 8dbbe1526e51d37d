//! Step 3: the router nodes, why any of them cannot peer, and the sessions that each should have.

mod cloud;
mod routes;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use cloud::CloudRouters;
pub(super) use routes::RouteEvidence;

use super::{
    observed::{ClusterFacts, Observed},
    router_node::{ExpectedSession, RouterNode, Routers, SessionEvidence},
};
use crate::{
    api::{ConfigSpec, Group},
    bgp::first_disagreement,
    cloud::PeerSet,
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
    let routers = match spec.capabilities() {
        Some(capabilities) => {
            CloudRouters::new(observed, capabilities, sets, reported).routers(spec)
        }
        None => Routers {
            nodes: declared_routers(observed, spec, &reported),
            evidence: frr_k8s_evidence(observed.facts),
            ..Routers::default()
        },
    };
    let forwarders = if with_forwarders {
        forwarders(observed, spec)
    } else {
        Vec::new()
    };
    Routers {
        are_listed: true,
        forwarders,
        being_replaced,
        ..routers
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
    router: &RouterNode,
    neighbor: IpAddr,
) -> ExpectedSession {
    // A node that has died leaves its last states behind.
    if router.node.not_ready {
        return ExpectedSession {
            up: Some(false),
            ..ExpectedSession::new(neighbor)
        };
    }
    let session = reported.get(&(&router.name, neighbor));
    ExpectedSession {
        up: session.map(|session| session.established),
        bfd_up: session.and_then(|session| session.bfd_up),
        ..ExpectedSession::new(neighbor)
    }
}

/// The node's sessions that may be up, with neighbors that our objects have and that are not wanted.
fn outgoing_sessions(
    observed: &Observed,
    reported: &ReportedSessions,
    router: &RouterNode,
    is_wanted: impl Fn(&IpAddr) -> bool,
) -> Vec<ExpectedSession> {
    let unwanted: BTreeSet<IpAddr> = observed
        .our_frr_objects()
        .filter(|(_, stored)| stored.router.selector.matches(&router.node.labels))
        .flat_map(|(_, stored)| &stored.router.neighbors)
        .map(|neighbor| neighbor.address)
        .filter(|address| !is_wanted(address))
        .collect();
    let session = |neighbor| ExpectedSession {
        outgoing: true,
        ..reported_session(reported, router, neighbor)
    };
    unwanted
        .into_iter()
        .map(session)
        .filter(|session| session.up != Some(false))
        .collect()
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
    observed: &Observed,
    spec: &ConfigSpec,
    reported: &ReportedSessions,
) -> Vec<RouterNode> {
    let routes = RouteEvidence::of(observed, false);
    let groups = spec.declared_groups().iter();
    let groups: Vec<_> = groups
        .map(|group| (group, overlay(&spec.routers, &group.selector)))
        .collect();
    let mut routers = Vec::new();
    for (name, node) in &observed.facts.nodes {
        let selecting = groups
            .iter()
            .filter(|(_, selector)| selects(selector, &node.labels));
        let own_groups: Vec<&Group> = selecting.map(|(group, _)| *group).collect();
        if own_groups.is_empty() && !selects(&spec.routers, &node.labels) {
            continue;
        }
        let mut router = RouterNode::new(name, node);
        router.address = node.addresses.first().copied();
        router.is_withdrawn = observed.is_withdrawn(name, node);
        router.ineligible = clashing_neighbor(&own_groups).map(Ineligible::GroupsClash);
        for neighbor in own_groups.iter().flat_map(|group| &group.neighbors) {
            if router
                .sessions
                .iter()
                .all(|session| session.neighbor != neighbor.address)
            {
                let session = reported_session(reported, &router, neighbor.address);
                router.sessions.push(session);
            }
        }
        // A neighbor that has left the spec stays until the session with a new one is up.
        let can_be_seen = frr_k8s_evidence(observed.facts) != SessionEvidence::NoSource;
        let one_is_up = router.sessions.iter().any(ExpectedSession::is_up);
        if can_be_seen && !one_is_up && !router.sessions.is_empty() {
            let is_wanted = |address: &IpAddr| {
                router
                    .sessions
                    .iter()
                    .any(|session| session.neighbor == *address)
            };
            let outgoing = outgoing_sessions(observed, reported, &router, is_wanted);
            router.sessions.extend(outgoing);
        }
        let announces = routes.by_way_of(observed, name, &[]);
        for session in &mut router.sessions {
            session.announces = announces;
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
    let is_forwarder =
        |node: &Node| selects(selector, &node.labels) && !selects(&spec.routers, &node.labels);
    let nodes = observed
        .facts
        .nodes
        .iter()
        .filter(|(_, node)| is_forwarder(node));
    nodes
        .map(|(name, node)| with_instance(observed, name, node))
        .collect()
}

/// A node with what the cloud says of its instance.
pub(super) fn with_instance(observed: &Observed, name: &NodeName, node: &Arc<Node>) -> RouterNode {
    let mut router = RouterNode::new(name, node);
    let Some(id) = &node.instance else {
        router.ineligible = Some(Ineligible::NoProviderId);
        return router;
    };
    let Some(instance) = observed.cloud.instance(Some(id)) else {
        return router;
    };
    router.forwarding = Some(instance.state.clone());
    router.is_out_of_service |= instance.details.is_stopped;
    router.ineligible = match instance.state {
        ForwardingState::NoInstance => Some(Ineligible::NoInstance(id.clone())),
        ForwardingState::Terminated => Some(Ineligible::Terminated(id.clone())),
        ForwardingState::Disabled
        | ForwardingState::Failed(_)
        | ForwardingState::JustEnabled
        | ForwardingState::Enabled => None,
    };
    router
}
