//! Which router nodes may announce host routes, and with which settings.
//!
//! A host route's object repeats its node's settings, and frr-k8s refuses new ones while it does. So a
//! node gives its host routes up when its turn in a rollout comes, as it does when it is drained.

use std::collections::BTreeMap;

use super::{
    observed::Observed,
    plan::Peering,
    router_node::{RouterNode, SessionEvidence},
};
use crate::{
    cluster::{FRR_CONFIGURATIONS, NODES, Node, NodeName, frr::Wanted},
    labels::HOSTNAME_LABEL,
    operator::messages::{RouterNodes, Speaker, Speakers},
};

/// It goes by the FRRConfigurations as they are, so that a mistake in the spec takes no route away.
/// `None` while they or the nodes are not known.
pub(super) fn speakers(observed: &Observed, peering: Option<&Peering>) -> Option<Speakers> {
    if !observed.facts.is_listed(&NODES) || !observed.is_known(&FRR_CONFIGURATIONS) {
        return None;
    }
    let mut is_silenced = BTreeMap::new();
    if let Some(Peering {
        routers, rollout, ..
    }) = peering
    {
        for router in &routers.nodes {
            let is_leaving = rollout.leaving.contains(&router.name);
            is_silenced.insert(&router.name, router.is_draining() || is_leaving);
        }
    }
    let speaker = |(name, node): (&NodeName, &Node)| {
        let sessions = sessions(observed, name, node);
        // Between its old settings and its new ones, a router is in no object.
        let is_router = is_silenced.contains_key(name) || sessions.is_some();
        let own_object = observed.frr_objects.get(&observed.drain_object_name(name));
        let is_drained = own_object.is_some_and(|stored| !stored.is_advertised);
        let speaker = Speaker {
            hostname: node.hostname(name).to_owned(),
            sessions: sessions.filter(|_| !is_drained && is_silenced.get(name) != Some(&true)),
        };
        is_router.then(|| (name.clone(), speaker))
    };
    let nodes = observed.facts.nodes.iter();
    Some(
        nodes
            .filter_map(|(name, node)| speaker((name, node)))
            .collect(),
    )
}

/// The same nodes, as the networks machine needs them.
pub(super) fn router_nodes(speakers: &Speakers, peering: Option<&Peering>) -> RouterNodes {
    let routers = peering.map(|peering| &peering.routers);
    let seen = routers.filter(|routers| routers.evidence != SessionEvidence::Unknown);
    let is_cut_off = |router: &&RouterNode| {
        let mut sessions = router.sessions.iter();
        !router.is_in_doubt() && sessions.all(|session| session.up == Some(false))
    };
    let cut_off = seen
        .iter()
        .flat_map(|routers| &routers.nodes)
        .filter(is_cut_off);
    RouterNodes {
        all: speakers.keys().cloned().collect(),
        cut_off: cut_off.map(|router| router.name.clone()).collect(),
    }
}

fn sessions(observed: &Observed, name: &NodeName, node: &Node) -> Option<Wanted> {
    let selector = || [(HOSTNAME_LABEL.to_owned(), node.hostname(name).to_owned())].into();
    observed
        .our_frr_objects()
        .filter(|(_, stored)| stored.router.selector.matches(&node.labels))
        .filter_map(|(_, stored)| Wanted::like(&stored.router, selector()))
        .reduce(Wanted::merged_with)
}
