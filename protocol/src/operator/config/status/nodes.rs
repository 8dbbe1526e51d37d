//! The conditions about the router nodes and their sessions.

use std::collections::BTreeMap;

use crate::{
    api::ConfigSpec,
    cloud::{PeerOptions, State},
    cluster::{NODES, NodeName},
    operator::{
        config::{
            observed::Observed,
            router_node::{Routers, SessionEvidence},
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
    let finding = find_inventory(observed, has_cloud, routers);
    let is_a_problem = match &finding {
        Finding::Seen(causes) => causes
            .iter()
            .any(|cause| cause.reason() != Reason::Complete),
        Finding::Unknown(_) => false,
    };
    (is_a_problem || has_cloud || observed.names().inventory_without_cloud).then_some(finding)
}

fn find_inventory(observed: &Observed, has_cloud: bool, routers: &Routers) -> Finding {
    if !routers.are_listed {
        return Finding::Unknown(not_read("the nodes", observed.facts.availability(&NODES)));
    }
    let ungrouped = routers
        .nodes
        .iter()
        .filter(|router| !has_cloud && router.sessions.is_empty());
    let ungrouped: Vec<NodeName> = ungrouped.map(|router| router.name.clone()).collect();
    if ungrouped.len() == routers.nodes.len() {
        return Cause::NoRouterNodes.into();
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
        .filter_map(|router| Some((router.name.clone(), router.ineligible.clone()?)))
        .collect();
    let cause = Cause::naming(ineligible, Cause::Ineligible)
        .or_else(|| Cause::naming(ungrouped, Cause::Ungrouped));
    cause.unwrap_or(Cause::Fine(Reason::Complete)).into()
}

/// `options` says what each node's peers should be like by now.
pub(super) fn sessions(
    observed: &Observed,
    spec: &ConfigSpec,
    routers: &Routers,
    options: &BTreeMap<NodeName, PeerOptions>,
) -> Finding {
    match routers.evidence {
        SessionEvidence::Unknown => {
            return Finding::Unknown(not_read(
                "the sessions",
                observed.facts.availability(&NODES),
            ));
        }
        SessionEvidence::NoSource => return Cause::NoSessionSource.into(),
        SessionEvidence::PeerListing { .. } | SessionEvidence::SessionStates => {}
    }
    if routers
        .nodes
        .iter()
        .all(|router| router.wanted_sessions().next().is_none())
    {
        return Cause::NoSessionExpected.into();
    }

    let mut down = Vec::new();
    let mut awaited = Vec::new();
    for router in &routers.nodes {
        let options = options.get(&router.name);
        for session in router.wanted_sessions().filter(|session| !session.is_up()) {
            let should_be_up = match &session.peer {
                Some(peer) => {
                    peer.state == State::Available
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
        }
    }
    let reloading = observed.now < observed.memory.reloading_until;
    let causes = [
        Cause::naming(down, |down| Cause::SessionsDown {
            down,
            liveness: spec.liveness,
            reloading,
        }),
        Cause::naming(awaited, Cause::SessionsAwaited),
    ];
    Finding::or_fine(causes.into_iter().flatten().collect(), Reason::Established)
}
