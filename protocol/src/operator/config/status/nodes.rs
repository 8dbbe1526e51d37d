//! The conditions about the router nodes and their sessions.

use std::collections::BTreeMap;

use crate::{
    api::ConfigSpec,
    cloud::{SessionSource, State},
    cluster::{NODES, NodeName, SESSIONS},
    operator::{
        config::{
            observed::{DrainStage, Observed},
            plan::Peering,
            router_node::{RouterNode, Routers, SessionEvidence},
        },
        resource::not_read,
    },
    status::{Cause, Finding, Reason},
};

/// `None` if this API version has no such condition for a healthy configuration without a cloud.
pub(super) fn inventory(
    observed: &Observed,
    spec: &ConfigSpec,
    routers: &Routers,
) -> Option<Finding> {
    let has_cloud = spec.cloud().is_some();
    let finding = find_inventory(observed, spec, routers);
    let is_a_problem = match &finding {
        Finding::Seen(causes) => causes
            .iter()
            .any(|cause| cause.reason() != Reason::Complete),
        Finding::Unknown(_) => false,
    };
    (is_a_problem || has_cloud || observed.names().inventory_without_cloud).then_some(finding)
}

fn find_inventory(observed: &Observed, spec: &ConfigSpec, routers: &Routers) -> Finding {
    let has_cloud = spec.cloud().is_some();
    if !routers.are_listed {
        return Finding::Unknown(not_read("the nodes", observed.facts.availability(&NODES)));
    }
    let ungrouped = routers
        .nodes
        .iter()
        .filter(|router| !has_cloud && router.sessions.is_empty());
    let ungrouped: Vec<NodeName> = ungrouped.map(|router| router.name.clone()).collect();
    if routers.nodes.is_empty() && !routers.departing.is_empty() {
        return Cause::AllRoutersDeparting.into();
    }
    if ungrouped.len() == routers.nodes.len() {
        return Cause::NoRouterNodes(spec.routers.clone()).into();
    }
    let is_read =
        !has_cloud || (observed.cloud.topology().is_some() && routers.instances_are_read());
    if !is_read
        && routers
            .nodes
            .iter()
            .all(|router| router.ineligible.is_none())
    {
        return Finding::Unknown(Cause::NotRead(
            "the router nodes' zones and instances",
            None,
        ));
    }
    let ineligible: BTreeMap<_, _> = routers
        .with_forwarders()
        .filter(|router| !router.is_withdrawn)
        .filter_map(|router| Some((router.name.clone(), router.ineligible.clone()?)))
        .collect();
    let cause = Cause::naming(ineligible, Cause::Ineligible)
        .or_else(|| Cause::naming(ungrouped, Cause::Ungrouped));
    cause.unwrap_or(Cause::Fine(Reason::Complete)).into()
}

/// `None` if no session is expected because of a mistake that another condition names, while the old
/// sessions go on working.
pub(super) fn sessions(
    observed: &Observed,
    spec: &ConfigSpec,
    peering: &Peering,
) -> Option<Finding> {
    let routers = &peering.routers;
    let cloud_failure = observed
        .cloud
        .listing_failure()
        .or(observed.cloud.sessions_failure())
        .filter(|_| spec.cloud().is_some());
    let unknown = || {
        let nodes = observed.facts.availability(&NODES);
        let source = if nodes.is_known()
            && (spec.cloud().is_none() || observed.cloud.session_source() == SessionSource::FrrK8s)
        {
            observed.facts.availability(&SESSIONS)
        } else {
            nodes
        };
        Finding::Unknown(match cloud_failure {
            Some(failure) => Cause::NotRead("the sessions", Some(failure.to_string())),
            None => not_read("the sessions", source),
        })
    };
    match routers.evidence {
        SessionEvidence::Unknown => return Some(unknown()),
        SessionEvidence::NoSource => {
            let dead = undrained(routers)
                .filter(|router| router.node.not_ready && !router.sessions.is_empty());
            let dead = Cause::naming(dead.map(|router| router.name.clone()), Cause::NodesNotReady);
            return Some(dead.unwrap_or(Cause::NoSessionSource).into());
        }
        SessionEvidence::PeerListing | SessionEvidence::SessionStates => {}
    }
    if routers
        .nodes
        .iter()
        .all(|router| router.wanted_sessions().next().is_none())
    {
        let has_old_sessions = observed.cloud.our_peers().any(|(_, peer)| peer.may_be_up());
        return (!has_old_sessions).then(|| Cause::NoSessionExpected.into());
    }
    let causes = missing_sessions(observed, spec, peering);
    if causes.is_empty() && cloud_failure.is_some() {
        return Some(unknown());
    }
    Some(Finding::or_fine(causes, Reason::Established))
}

/// A drained node may be rebooted at any time, and that is no fault.
fn undrained(routers: &Routers) -> impl Iterator<Item = &RouterNode> {
    routers.nodes.iter().filter(|router| !router.is_withdrawn)
}

/// Remarks on the nodes that are drained, or that should be.
pub(super) fn drains(routers: &Routers) -> impl Iterator<Item = Cause> {
    let in_stage = |is_it: fn(DrainStage) -> bool| {
        let nodes = undrained(routers).filter(move |router| is_it(router.drain));
        nodes.map(|router| router.name.clone())
    };
    let drained = routers.nodes.iter().filter(|router| router.is_withdrawn);
    let bad_values = routers
        .nodes
        .iter()
        .filter_map(|router| Some((router.name.clone(), router.node.bad_drain_value.clone()?)));
    let causes = [
        Cause::naming(drained.map(|router| router.name.clone()), Cause::Drained),
        Cause::naming(
            in_stage(|stage| stage == DrainStage::Draining),
            Cause::Draining,
        ),
        Cause::naming(
            in_stage(|stage| matches!(stage, DrainStage::Blocked(_))),
            Cause::DrainBlocked,
        ),
        Cause::naming(
            in_stage(|stage| stage == DrainStage::Held),
            Cause::DrainHeld,
        ),
        Cause::naming(bad_values, Cause::BadDrainValues),
    ];
    causes.into_iter().flatten()
}

fn missing_sessions(observed: &Observed, spec: &ConfigSpec, peering: &Peering) -> Vec<Cause> {
    let (mut down, mut awaited, mut not_ready) = (Vec::new(), Vec::new(), Vec::new());
    let mut reloading = true;
    for router in undrained(&peering.routers) {
        let mut missing = router
            .wanted_sessions()
            .filter(|session| !session.is_up())
            .peekable();
        if router.node.not_ready && missing.peek().is_some() {
            not_ready.push(router.name.clone());
            continue;
        }
        let options = peering.cloud.options.get(&router.name);
        let memory = peering.rollout.nodes.get(&router.name);
        let is_reloading =
            memory.is_some_and(|node| node.turn.is_some() || observed.now < node.reloading_until);
        for session in missing {
            let should_be_up = match &session.peer {
                Some(peer) => {
                    peer.state == State::Available
                        && session.up.is_some()
                        && !options.is_some_and(|wanted| peer.differs_from(*wanted))
                }
                None => session.peer_set.is_none() && session.up.is_some(),
            };
            let list = if should_be_up {
                &mut down
            } else {
                &mut awaited
            };
            list.push((router.name.clone(), session.neighbor));
            reloading &= is_reloading || !should_be_up;
        }
    }
    // A lost spoke takes its nodes' sessions down, and leaves their peers as they were.
    let mut notes = observed.cloud.writer_notes();
    let lost_spoke = notes.find(|note| !down.is_empty() && note.awaits_a_spoke());
    let causes = [
        Cause::naming(down, |down| Cause::SessionsDown {
            down,
            provider: spec.provider(),
            liveness: spec.liveness_in_effect(),
            reloading,
        }),
        lost_spoke.cloned().map(Cause::Writer),
        Cause::naming(not_ready, Cause::NodesNotReady),
        Cause::naming(awaited, Cause::SessionsAwaited),
    ];
    let mut causes: Vec<Cause> = causes.into_iter().flatten().collect();
    if let Some(failure) = observed
        .cloud
        .sessions_failure()
        .filter(|_| !causes.is_empty())
    {
        causes.push(Cause::NotRead(
            "the sessions just now",
            Some(failure.to_string()),
        ));
    }
    causes
}
