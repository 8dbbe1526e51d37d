//! The neighbors that have left the spec, and that a group keeps until its nodes can do without them.

use super::{
    group::is_next_of,
    observed::Observed,
    router_node::{RouterNode, Routers, SessionEvidence},
};
use crate::{bgp::Neighbor, cluster::frr::Stored};

/// The result may repeat neighbors, and name some that are wanted anyway.
pub(super) fn outgoing_neighbors(
    observed: &Observed,
    group: &str,
    routers: &Routers,
    is_in_group: impl Fn(&RouterNode) -> bool,
) -> Vec<Neighbor> {
    let own = observed.frr_objects.get(group);
    let mut neighbors = Vec::new();
    if routers.evidence == SessionEvidence::Unknown {
        // Any of them may carry the traffic.
        neighbors.extend(own.into_iter().flat_map(|own| &own.router.neighbors));
    }
    for router in routers.nodes.iter().filter(|router| is_in_group(router)) {
        let has_node = |stored: &Stored| stored.router.selector.matches(&router.node.labels);
        // A node that comes from another group brings its neighbors along.
        let comes_from = |(name, stored): &(&String, &Stored)| {
            has_node(stored) && !own.is_some_and(has_node) && !observed.is_drain_object(name)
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
        .filter(|(name, _)| is_next_of(group, name));
    for (_, next) in next {
        neighbors.retain(|neighbor: &Neighbor| next.router.has_neighbor(&neighbor.address));
    }
    neighbors
}
