//! What the networks machine and the metrics are told of the peering.

use std::time::Duration;

use super::{
    lifecycle::{Stage, unsupported_platform},
    observed::{CloudState, Observed, Resource},
    plan::{Peering, Plan},
    router_node::{ExpectedSession, RouterNode, SessionEvidence},
    scope::{self, ScopePlan},
};
use crate::{
    Time,
    cloud::State,
    cluster::{FRR_CONFIGURATIONS, NETWORK, ovn::Reserved},
    operator::messages::{ConfigReadiness, PeeringMetrics, PeeringSummary},
    status::Phase,
};

/// How long new networks wait to be checked against the cloud's subnets. A cloud that is out of
/// reach must not stop them for good.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Summary {
    pub peering: PeeringSummary,
    /// When it changes though nothing else does.
    pub wake: Option<Time>,
}

pub(super) fn without_configuration() -> PeeringSummary {
    PeeringSummary {
        readiness: ConfigReadiness::NoConfiguration,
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
        unsupported: unsupported_platform(resource).map(str::to_owned),
        ..PeeringSummary::default()
    };
    let gives_up_at = observed.memory.first_seen + DISCOVERY_TIMEOUT;
    let wake =
        (is_discovering(observed, scope) && observed.now < gives_up_at).then_some(gives_up_at);
    match stage {
        Stage::Orphaning => summary.readiness = ConfigReadiness::NoConfiguration,
        Stage::Unsupported(_) => summary.readiness = ConfigReadiness::Unknown,
        Stage::TearingDown => summary.readiness = ConfigReadiness::NotApplied,
        Stage::Invalid(_) | Stage::Active { .. } => {
            if wake.is_none() {
                summary.readiness = readiness(observed, plan.peering.as_ref());
            }
            summary.reserved = reserved_ranges(observed);
        }
    }
    if let (Stage::Active { spec, .. }, Some(peering)) = (stage, &plan.peering) {
        summary.cloud = spec.cloud().is_some();
        summary.sessions = any_session_may_be_up(observed, peering);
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
    }
    reserved
}

fn any_session_may_be_up(observed: &Observed, peering: &Peering) -> Option<bool> {
    let sessions = || {
        peering
            .routers
            .nodes
            .iter()
            .flat_map(|router| &router.sessions)
    };
    match peering.routers.evidence {
        SessionEvidence::Unknown => None,
        SessionEvidence::NoSource => Some(true),
        SessionEvidence::SessionStates => {
            Some(sessions().next().is_none() || sessions().any(|session| session.up != Some(false)))
        }
        SessionEvidence::PeerListing { .. } => Some(
            sessions().any(ExpectedSession::is_up)
                || observed.cloud.our_peers().any(|(_, peer)| peer.is_up()),
        ),
    }
}

pub(super) fn metrics(
    phase: Option<Phase>,
    routers: &[RouterNode],
    cloud: &CloudState,
) -> PeeringMetrics {
    let peers = |state| {
        cloud
            .our_peers()
            .filter(|(_, peer)| peer.state == state)
            .count()
    };
    let sessions = || routers.iter().flat_map(RouterNode::wanted_sessions);
    let lacks_its_peer = |session: &&ExpectedSession| {
        session.peer_set.is_some() && session.up.is_some() && session.peer.is_none()
    };
    PeeringMetrics {
        phase,
        cloud: cloud.view().is_some(),
        available: peers(State::Available),
        pending: peers(State::Pending),
        deleting: peers(State::Deleting),
        failed: peers(State::Failed),
        missing: sessions().filter(lacks_its_peer).count(),
        sessions_up: sessions()
            .filter(|session| session.up == Some(true))
            .count(),
        sessions_down: sessions()
            .filter(|session| session.up == Some(false))
            .count(),
    }
}
