//! What the networks machine is told of the peering.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    lifecycle::Stage,
    observed::{Observed, Resource},
    ovn_restart,
    plan::{Peering, Plan},
    router_node::{ExpectedSession, Routers, SessionEvidence},
    scope::{self, ScopePlan},
};
use crate::{
    ApiVersion, Time,
    cloud::{Peer, SessionSource},
    cluster::{FRR_CONFIGURATIONS, NETWORK, NODES, Node, SESSIONS, Session, ovn::Reserved},
    operator::messages::{ConfigReadiness, Families, PeeringSummary},
    runtime::Availability,
};

/// How long new networks wait to be checked against the cloud's subnets. A cloud that is out of
/// reach must not stop them for good.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Summary {
    pub peering: PeeringSummary,
    /// When it changes though nothing else does.
    pub wake: Option<Time>,
}

pub(super) fn without_configuration(observed: &Observed) -> PeeringSummary {
    PeeringSummary {
        readiness: ConfigReadiness::NoConfiguration,
        foreign_sources: foreign_sources(observed),
        ..PeeringSummary::default()
    }
}

pub(super) fn for_networks(
    observed: &Observed,
    resource: &Resource,
    stage: &Stage,
    scope: &ScopePlan,
    plan: &Plan,
) -> Summary {
    let lifecycle = &resource.lifecycle;
    let mut summary = PeeringSummary {
        deleting: lifecycle.deleting.then(|| lifecycle.uid.clone()),
        foreign_sources: foreign_sources(observed),
        ..PeeringSummary::default()
    };
    let gives_up_at = observed.memory.first_seen + DISCOVERY_TIMEOUT;
    let wake =
        (is_discovering(observed, scope) && observed.now < gives_up_at).then_some(gives_up_at);
    match stage {
        Stage::Orphaning => summary.readiness = ConfigReadiness::NoConfiguration,
        Stage::TearingDown => summary.readiness = ConfigReadiness::NotApplied,
        Stage::Invalid(_) | Stage::Active { .. } => {
            if wake.is_none() {
                summary.readiness = readiness(observed, plan.peering.as_ref());
            }
            summary.reserved = reserved_ranges(observed);
            summary.families = families(observed);
            summary.ovn_is_restarting = ovn_restart::is_pending(observed);
            summary.cloud = match stage {
                Stage::Active { spec, .. } => spec.cloud().is_some(),
                Stage::Invalid(_) | Stage::Orphaning | Stage::TearingDown => scope.scope.is_some(),
            };
            if summary.cloud {
                summary.sessions = any_peer_is_up(observed, plan.peering.as_ref());
                summary.cloud_failure = observed
                    .cloud
                    .listing_failure()
                    .or(observed.cloud.sessions_failure())
                    .cloned();
            } else {
                summary.sessions = any_session_is_reported_up(observed);
            }
        }
    }
    Summary {
        peering: summary,
        wake,
    }
}

/// Whether the first attempt to read the topology has yet to end.
fn is_discovering(observed: &Observed, scope: &ScopePlan) -> bool {
    if scope.peering_location().is_none() {
        return false;
    }
    if scope.scope.is_none() {
        return !scope::infrastructure_was_read(observed);
    }
    observed
        .cloud
        .view()
        .is_none_or(|view| view.topology.value.is_none() && view.topology.failure.is_none())
}

fn readiness(observed: &Observed, peering: Option<&Peering>) -> ConfigReadiness {
    if !observed.is_known(&NETWORK) || !observed.is_known(&FRR_CONFIGURATIONS) {
        return ConfigReadiness::Unknown;
    }
    let mut groups = peering.into_iter().flat_map(Peering::groups);
    let one_is_missing =
        groups.any(|group| !group.held && !observed.frr_objects.contains_key(&group.name));
    if observed.has_our_frr_objects() && !one_is_missing {
        ConfigReadiness::Applied
    } else {
        ConfigReadiness::NotApplied
    }
}

fn reserved_ranges(observed: &Observed) -> Vec<(ipnet::IpNet, Reserved)> {
    let mut reserved = observed
        .network_operator
        .map(|operator| operator.reserved.clone())
        .unwrap_or_default();
    if let Some(topology) = observed.cloud.topology() {
        reserved.extend(
            topology
                .subnets()
                .iter()
                .map(|subnet| (*subnet, Reserved::Vpc)),
        );
        let blocks = topology.blocks().unwrap_or_default().iter();
        reserved.extend(blocks.map(|block| (*block, Reserved::VpcBlock)));
    }
    reserved
}

fn families(observed: &Observed) -> Option<Families> {
    let neighbors = || {
        observed
            .our_frr_objects()
            .flat_map(|(_, stored)| &stored.router.neighbors)
    };
    neighbors().next()?;
    Some(Families {
        ipv4: neighbors().any(|neighbor| neighbor.address.is_ipv4()),
        ipv6: neighbors().any(|neighbor| neighbor.address.is_ipv6()),
    })
}

fn foreign_sources(observed: &Observed) -> Option<BTreeMap<String, BTreeSet<String>>> {
    if !observed.is_known(&FRR_CONFIGURATIONS) {
        return None;
    }
    let is_foreign = |name: &String| {
        observed.frr_objects.get(name).is_some_and(|source| {
            let managers = ApiVersion::ALL.map(|api| api.names().manager);
            !source.has_host_routes()
                && managers
                    .iter()
                    .all(|manager| !source.is_managed_by(manager))
        })
    };
    let mut sources: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for copy in observed.frr_objects.values() {
        if let (Some(advertisement), Some(source)) = (&copy.copied_for, &copy.copy_of)
            && is_foreign(source)
        {
            sources
                .entry(advertisement.clone())
                .or_default()
                .insert(source.clone());
        }
    }
    Some(sources)
}

/// `None` if that cannot be seen just now.
fn any_peer_is_up(observed: &Observed, peering: Option<&Peering>) -> Option<bool> {
    let cloud = observed.cloud;
    if cloud.listing_failure().is_some() {
        // frr-k8s can still tell that every session is down, but not that the cloud has the routes.
        let has_states = !observed.facts.sessions.is_empty();
        return any_session_is_reported_up(observed).filter(|is_up| has_states && !is_up);
    }
    if !cloud.peers_are_known() {
        return None;
    }
    let routers = peering.map(|peering| &peering.routers);
    let nodes = routers.iter().flat_map(|routers| &routers.nodes);
    let has_sessions = |routers: &&Routers| {
        routers.evidence == SessionEvidence::SessionStates
            && routers
                .nodes
                .iter()
                .any(|router| !router.sessions.is_empty())
    };
    if cloud.session_source() == SessionSource::FrrK8s && routers.filter(has_sessions).is_none() {
        return any_session_is_reported_up(observed);
    }
    let (drained, others): (Vec<_>, Vec<_>) = nodes.partition(|router| router.is_withdrawn);
    let announces = |peer: &Peer| {
        peer.is_up()
            && drained
                .iter()
                .all(|router| router.address != Some(peer.address))
    };
    if cloud.our_peers().any(|(_, peer)| announces(peer)) {
        return Some(true);
    }
    // Someone else's peer may carry a session of one of our nodes.
    if routers.is_some_and(|routers| !routers.are_listed) {
        return None;
    }
    let mut sessions = others.iter().flat_map(|router| &router.sessions);
    let is_up = sessions.any(ExpectedSession::is_up);
    let is_unread = cloud.session_source() == SessionSource::PeerListing
        && cloud.our_peers().any(|(_, peer)| peer.bgp_up.is_none());
    (is_up || !is_unread).then_some(is_up)
}

/// It goes by the FRRConfigurations as they are, so that a mistake in the spec hides no session.
fn any_session_is_reported_up(observed: &Observed) -> Option<bool> {
    let facts = observed.facts;
    match facts.availability(&SESSIONS) {
        Availability::Listed
            if facts.is_listed(&NODES) && observed.is_known(&FRR_CONFIGURATIONS) => {}
        // Nothing reports on sessions, and that is no bar to Ready while a router is alive.
        Availability::Missing | Availability::Forbidden => {
            let is_router = |node: &&Arc<Node>| {
                let mut objects = observed.our_frr_objects();
                objects.any(|(_, stored)| {
                    stored.is_advertised && stored.router.selector.matches(&node.labels)
                })
            };
            let mut routers = facts.nodes.values().filter(is_router).peekable();
            let is_too_early = routers.peek().is_none()
                && !(facts.is_listed(&NODES) && observed.has_our_frr_objects());
            return Some(is_too_early || routers.any(|node| !node.not_ready));
        }
        Availability::Listed | Availability::Unknown | Availability::Failing(_) => return None,
    }
    let is_ours = |session: &Session| {
        let Some(node) = facts
            .nodes
            .get(&session.node)
            .filter(|node| !node.not_ready)
        else {
            return false;
        };
        observed.our_frr_objects().any(|(_, stored)| {
            let mut neighbors = stored.router.neighbors.iter();
            stored.is_advertised
                && stored.router.selector.matches(&node.labels)
                && neighbors.any(|neighbor| neighbor.address == session.peer)
        })
    };
    Some(
        facts
            .sessions
            .values()
            .any(|session| session.established && is_ours(session)),
    )
}
