//! What our FRRConfigurations ask of each router node, and whether its FRR has loaded that yet.
//!
//! Neither a cloud's listing nor a BGPSessionState says under which settings a session is up. So
//! after a change, they are believed only once the node has had time to act on it.

use std::{collections::BTreeMap, time::Duration};

use super::{
    observed::{DrainStage, NodeMemory, Observed},
    router_node::{ExpectedSession, RouterNode, Routers, SessionEvidence},
};
use crate::{
    Time,
    cluster::{FRR_CONFIGURATIONS, NodeName, SessionSettings},
};

/// From a reload showing in FRRNodeState until its effect shows in the session states.
const AFTER_LOADING: Duration = Duration::from_secs(10);
/// Without that evidence: the reload, and one of frr-k8s's two-minute polls.
const WITHOUT_EVIDENCE: Duration = Duration::from_secs(150);
/// FRR may wait this long before it dials again.
const REDIAL_TIME: Duration = Duration::from_secs(120);

pub(super) type Nodes = BTreeMap<NodeName, NodeMemory>;

impl NodeMemory {
    /// From when the reports on its sessions are about the stored settings.
    pub fn believable_from(&self) -> Time {
        let at_the_latest = self.changed + WITHOUT_EVIDENCE;
        let after_loading = self.loaded.map_or(at_the_latest, |at| at + AFTER_LOADING);
        at_the_latest.min(after_loading).max(self.stale_until)
    }
}

pub(super) fn track(observed: &Observed, routers: &Routers) -> Nodes {
    if !routers.are_listed || !observed.is_known(&FRR_CONFIGURATIONS) {
        return observed.memory.nodes.clone();
    }
    let nodes = routers.nodes.iter();
    nodes
        .map(|router| (router.name.clone(), track_node(observed, routers, router)))
        .collect()
}

fn track_node(observed: &Observed, routers: &Routers, router: &RouterNode) -> NodeMemory {
    let now = observed.now;
    let mut stored = SessionSettings::default();
    for (_, object) in observed.our_frr_objects() {
        if object.router.selector.matches(&router.node.labels) {
            stored.merge(object.router.settings());
        }
    }
    let mut node = match observed.memory.nodes.get(&router.name).cloned() {
        None => NodeMemory {
            stored,
            changed: now,
            drain: if router.is_withdrawn {
                DrainStage::Draining
            } else {
                DrainStage::Unmarked
            },
            ..NodeMemory::default()
        },
        Some(before) if before.stored == stored => before,
        Some(before) => {
            let drops_sessions = !stored.includes(&before.stored);
            NodeMemory {
                reloading_until: if drops_sessions {
                    now + REDIAL_TIME
                } else {
                    before.reloading_until
                },
                stored,
                changed: now,
                has_changed: true,
                loaded: None,
                ..before
            }
        }
    };
    // A session that is reported down, or a drained node that announces, would be a new report.
    let is_back = node.is_out_of_service && !router.is_out_of_service;
    if routers.evidence != SessionEvidence::SessionStates
        || router.is_withdrawn
        || !router.sessions.iter().any(ExpectedSession::is_up)
    {
        node.stale_until = Time::default();
    } else if is_back {
        node.stale_until = now + WITHOUT_EVIDENCE;
    }
    // What is known of a node that has only just come back may be from before it went.
    let absence = (router.is_withdrawn, router.is_out_of_service);
    if absence != (node.is_withdrawn, node.is_out_of_service) {
        (node.is_withdrawn, node.is_out_of_service) = absence;
        node.changed = now;
        node.loaded = None;
    }
    let running = observed.facts.running.get(&router.name);
    let is_loaded = running.is_some_and(|running| running.sessions.includes(&node.stored));
    node.loaded = is_loaded.then(|| node.loaded.unwrap_or(now));
    node
}

/// The nodes that are known to run something other than our latest change, each with the time at
/// which we stop waiting for it.
pub(super) fn not_loaded(
    observed: &Observed,
    routers: &Routers,
    nodes: &Nodes,
) -> Vec<(NodeName, Time)> {
    let waiting = |router: &RouterNode| {
        let node = nodes.get(&router.name)?;
        let is_behind = node.has_changed
            && node.loaded.is_none()
            && observed.facts.running.contains_key(&router.name)
            && observed.now < node.believable_from();
        (is_behind && !router.is_out_of_service)
            .then(|| (router.name.clone(), node.believable_from()))
    };
    routers.nodes.iter().filter_map(waiting).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::{
        config::samples::{Cluster, group, router, routers, running},
        samples::NEW_ASN,
    };

    #[test]
    fn a_change_is_believed_soon_after_frr_shows_it_and_late_if_it_never_does() {
        let (mut cluster, routers) = (Cluster::new(), routers(vec![router(1, "a", &[true])]));
        let (mut group, name) = (group("a"), NodeName::from("node-1"));
        cluster.store_group(&group);
        cluster.facts.running.insert(name.clone(), running(&group));
        cluster.memory.nodes = track(&cluster.observed(), &routers);

        cluster.now = cluster.now + Duration::from_secs(1000);
        group.wanted.asn = NEW_ASN;
        cluster.store_group(&group);
        let nodes = track(&cluster.observed(), &routers);
        assert_eq!(
            nodes[&name].believable_from(),
            cluster.now + WITHOUT_EVIDENCE
        );
        assert_eq!(not_loaded(&cluster.observed(), &routers, &nodes).len(), 1);

        cluster.memory.nodes = nodes;
        cluster.now = cluster.now + Duration::from_secs(30);
        cluster.facts.running.insert(name.clone(), running(&group));
        let nodes = track(&cluster.observed(), &routers);
        assert_eq!(nodes[&name].believable_from(), cluster.now + AFTER_LOADING);
        assert!(not_loaded(&cluster.observed(), &routers, &nodes).is_empty());
    }
}
