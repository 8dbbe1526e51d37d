//! The neighbors that have left the spec, and that a group keeps until its nodes can do without them.

use super::{
    group::is_next_of,
    observed::Observed,
    router_node::{RouterNode, Routers, SessionEvidence},
};
use crate::{
    bgp::Neighbor,
    cluster::frr::{Stored, Wanted},
};

/// The result may repeat neighbors, and name some that are wanted anyway. The neighbors of `settings`
/// play no part.
pub(super) fn outgoing_neighbors(
    observed: &Observed,
    group: &str,
    settings: &Wanted,
    routers: &Routers,
    is_in_group: impl Fn(&RouterNode) -> bool,
) -> Vec<Neighbor> {
    let own = observed.frr_objects.get(group);
    let has_old_settings = |stored: &Stored| {
        let wanted = Wanted {
            neighbors: stored.router.neighbors.clone(),
            ..settings.clone()
        };
        stored
            .router
            .needs_reset_for(&wanted.router(), observed.memory.bfd_needs_rollout)
    };
    let mut neighbors = Vec::new();
    if routers.evidence == SessionEvidence::Unknown {
        // Any of them may carry the traffic.
        neighbors.extend(own.into_iter().flat_map(|own| &own.router.neighbors));
    }
    for router in routers.nodes.iter().filter(|router| is_in_group(router)) {
        let has_node = |stored: &Stored| stored.router.selector.matches(&router.node.labels);
        // A node that comes from another group brings its neighbors along, unless it has to wait for its
        // turn in a rollout. Until then, its old object holds them.
        let comes_from = |(name, stored): &(&String, &Stored)| {
            has_node(stored)
                && !own.is_some_and(has_node)
                && !observed.is_drain_object(name)
                && !has_old_settings(stored)
        };
        for session in router.sessions.iter().filter(|session| session.outgoing) {
            let others = observed
                .our_frr_objects()
                .filter(comes_from)
                .map(|(_, stored)| stored);
            let mut stored = own
                .into_iter()
                .chain(others)
                .flat_map(|stored| &stored.router.neighbors);
            neighbors.extend(stored.find(|neighbor| neighbor.address == session.neighbor));
        }
    }
    // One that a rollout's object has dropped does not come back, though the old object still has it.
    let next = observed
        .our_frr_objects()
        .filter(|(name, stored)| is_next_of(group, name) && !has_old_settings(stored));
    for (_, next) in next {
        neighbors.retain(|neighbor: &Neighbor| next.router.has_neighbor(&neighbor.address));
    }
    neighbors
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bgp::Timer,
        operator::config::{
            group::Group,
            samples::{Cluster, group, router, routers},
        },
    };

    #[test]
    fn a_node_brings_its_neighbors_along_only_if_it_can_join_at_once() {
        let brought_from = |hold_time| {
            let mut other = Group {
                name: "other".into(),
                ..group("a")
            };
            other.wanted.hold_time = hold_time;
            let mut cluster = Cluster::with_nodes(&[(1, "a")]);
            cluster.store_group(&other);
            let mut node = router(1, "a", &[true]);
            node.sessions[0].neighbor = other.wanted.neighbors[0].address;
            node.sessions[0].outgoing = true;
            let (settings, routers) = (group("a").wanted, routers(vec![node]));
            outgoing_neighbors(&cluster.observed(), "a", &settings, &routers, |_| true).len()
        };
        assert_eq!((brought_from(None), brought_from(Some(Timer(9)))), (1, 0));
    }
}
