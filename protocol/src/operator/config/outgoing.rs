//! The neighbors that have left the spec, and that a group keeps until its nodes can do without them.

use super::{
    group::is_next_of,
    observed::Observed,
    router_node::{RouterNode, Routers, SessionEvidence},
};
use crate::bgp::Neighbor;

/// The result may repeat neighbors, and name some that are wanted anyway.
pub(super) fn outgoing_neighbors(
    observed: &Observed,
    group: &str,
    routers: &Routers,
    is_in_group: impl Fn(&RouterNode) -> bool,
) -> Vec<Neighbor> {
    let mut neighbors = Vec::new();
    if routers.evidence == SessionEvidence::Unknown {
        // Any of them may carry the traffic.
        let stored = observed.frr_objects.get(group);
        neighbors.extend(
            stored
                .into_iter()
                .flat_map(|stored| &stored.router.neighbors),
        );
    }
    for router in routers.nodes.iter().filter(|router| is_in_group(router)) {
        for session in router.sessions.iter().filter(|session| session.outgoing) {
            let mut stored = observed
                .our_frr_objects()
                .filter(|(name, stored)| {
                    *name == group || stored.router.selector.matches(&router.node.labels)
                })
                .flat_map(|(_, stored)| &stored.router.neighbors);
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
