//! Which router nodes lack nested virtualization, and which of them may be restarted to get it.
//!
//! The operator never cordons a node or evicts its pods. The user's cordon is the permission.

use std::collections::BTreeSet;

use super::{
    drain,
    loading::Nodes,
    observed::{DrainStage, Observed},
    overview,
    router_node::{ExpectedSession, RouterNode, Routers},
};
use crate::{api::ConfigSpec, cluster::NodeName, operator::messages::Restarts};

pub(super) fn lacking<'a>(
    observed: &Observed,
    spec: &ConfigSpec,
    routers: &'a Routers,
) -> Vec<&'a RouterNode> {
    let is_wanted = spec
        .cloud()
        .is_some_and(|cloud| cloud.nested_virtualization);
    let lacks_it = |router: &&RouterNode| {
        let instance = observed.cloud.instance(router.node.instance.as_ref());
        is_wanted && instance.is_some_and(|instance| instance.details.lacks_nested_virtualization)
    };
    routers.nodes.iter().filter(lacks_it).collect()
}

pub(super) fn names(lacking: &[&RouterNode]) -> BTreeSet<NodeName> {
    lacking.iter().map(|router| router.name.clone()).collect()
}

pub(super) fn plan(
    observed: &Observed,
    lacking: &[&RouterNode],
    routers: &Routers,
    nodes: &Nodes,
) -> Restarts {
    if lacking.is_empty() {
        return Restarts::default();
    }
    // An earlier run of the operator may have restarted that node.
    let another_is_away = |router: &RouterNode| {
        let mut others = routers
            .nodes
            .iter()
            .filter(|other| other.name != router.name);
        others.any(|other| {
            let instance = observed.cloud.instance(other.node.instance.as_ref());
            (other.node.is_cordoned && other.is_out_of_service)
                || instance.is_some_and(|instance| instance.details.is_changing)
        })
    };
    let may_go = |router: &&&RouterNode| {
        router.node.is_cordoned
            && !another_is_away(router)
            && can_be_spared(observed, router, routers, nodes)
    };
    let ready = routers.nodes.iter().filter(|router| !router.node.not_ready);
    Restarts {
        allowed: lacking
            .iter()
            .filter(may_go)
            .filter_map(|router| router.node.instance.clone())
            .collect(),
        ready: ready
            .filter_map(|router| Some((router.node.instance.clone()?, router.node.boot.clone())))
            .collect(),
    }
}

/// Whether it has given up its routes, or there is nobody to give them up to.
fn can_be_spared(
    observed: &Observed,
    router: &RouterNode,
    routers: &Routers,
    nodes: &Nodes,
) -> bool {
    let Some(as_of) = routers.known_as_of(observed) else {
        return false;
    };
    match router.drain {
        // Either draining is turned off for it, or its drain has not been planned yet.
        DrainStage::Unmarked => drain::mark_of(observed, router).is_none(),
        DrainStage::Held | DrainStage::Marked(_) => false,
        DrainStage::Blocked(_) => {
            let is_alone = routers
                .nodes
                .iter()
                .all(|other| other.name == router.name || other.sessions.is_empty());
            is_alone || !router.sessions.iter().any(ExpectedSession::is_up)
        }
        DrainStage::Draining => {
            let has_loaded = nodes
                .get(&router.name)
                .is_some_and(|node| as_of >= node.believable_from());
            router.is_withdrawn
                && draws_traffic(observed, router).map_or(has_loaded, |draws| !draws)
        }
    }
}

/// `None` if nothing shows who announces what.
fn draws_traffic(observed: &Observed, router: &RouterNode) -> Option<bool> {
    let prefixes = observed.routings.prefixes.as_ref()?;
    let paths = overview::paths(observed, std::slice::from_ref(router), prefixes)?;
    let mut all = paths.values().flat_map(|paths| {
        paths
            .announcers
            .iter()
            .chain(&paths.doubtful)
            .chain(&paths.unknown)
    });
    Some(all.any(|name| *name == router.name))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        cluster::DrainMark,
        operator::config::samples::{Cluster, router, routers},
    };

    /// Whether the first of two routers, which is cordoned and has a session, may be restarted.
    fn may_restart(change: fn(&mut Cluster)) -> bool {
        let mut cluster = Cluster::with_nodes(&[(1, "a"), (2, "a")]);
        cluster.list_peers(Vec::new());
        change(&mut cluster);
        let mut both = routers(vec![router(1, "a", &[true]), router(2, "a", &[true])]);
        let node = Arc::make_mut(&mut both.nodes[0].node);
        (node.is_cordoned, node.drain_mark) = (true, Some(DrainMark::Cordoned));
        let restarts = plan(&cluster.observed(), &[&both.nodes[0]], &both, &Nodes::new());
        !restarts.allowed.is_empty()
    }

    #[test]
    fn a_node_whose_drain_is_not_planned_yet_waits_unless_draining_is_off() {
        assert!(!may_restart(|_| ()));
        assert!(may_restart(|cluster| cluster.memory.no_draining = true));
    }

    #[test]
    fn a_node_waits_while_another_instance_restarts_even_if_that_one_is_not_cordoned() {
        assert!(!may_restart(|cluster| {
            cluster.memory.no_draining = true;
            let other = cluster.cloud.forwarding.get_mut(&"i-2".into()).unwrap();
            other.details.is_changing = true;
        }));
    }
}
