//! Which addresses have a host route.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{Observed, objects::node_of};
use crate::{cluster::NodeName, object::ObjectKey};

pub(super) type Grants = BTreeMap<IpAddr, Grant>;

/// An address's place in the route server. It is kept while the node is drained or takes new settings,
/// though nothing is announced meanwhile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Grant {
    pub routing: ObjectKey,
    pub node: NodeName,
}

/// The routes that the stored objects have.
pub(super) fn inherited(observed: &Observed) -> Grants {
    let mut grants = Grants::new();
    for stored in observed.stored.values() {
        if let Some(node) = node_of(stored, observed.speakers) {
            let grant = Grant {
                routing: stored.routing.clone(),
                node: node.clone(),
            };
            grants.extend(
                stored
                    .addresses
                    .iter()
                    .map(|address| (*address, grant.clone())),
            );
        }
    }
    grants
}

/// `announced` has the addresses that may be in some object. One that has lost its grant takes up room
/// until it is withdrawn.
pub(super) fn next(observed: &Observed, before: &Grants, announced: &BTreeSet<IpAddr>) -> Grants {
    let renew =
        |(address, grant): (&IpAddr, &Grant)| Some((*address, renewed(observed, address, grant)?));
    let mut grants: Grants = before.iter().filter_map(renew).collect();
    if let Some(room) = observed.room {
        while grants.len() > room.0 {
            grants.pop_last();
        }
        let limit = room
            .growth_limit()
            .saturating_sub(leaving(&grants, announced));
        grant_more(observed, &mut grants, limit);
    }
    grants
}

/// How many routes are yet to be withdrawn.
pub(super) fn leaving(grants: &Grants, announced: &BTreeSet<IpAddr>) -> usize {
    announced
        .iter()
        .filter(|address| !grants.contains_key(address))
        .count()
}

/// The grant as it follows its VM. `None` if the VM has gone, or has left the routers.
fn renewed(observed: &Observed, address: &IpAddr, grant: &Grant) -> Option<Grant> {
    let routing = observed.routings.get(&grant.routing)?;
    let node = if observed.follows_vms(routing) {
        observed.vms.network(&grant.routing)?.node_of(address)?
    } else {
        &grant.node
    };
    observed.speakers.contains_key(node).then(|| Grant {
        routing: grant.routing.clone(),
        node: node.clone(),
    })
}

/// The routing and node with the fewest routes takes the next, so that scarce routes spread the load.
fn grant_more(observed: &Observed, grants: &mut Grants, limit: usize) {
    if grants.len() >= limit {
        return;
    }
    let routings = observed
        .routings
        .iter()
        .filter(|(_, routing)| observed.follows_vms(routing));
    let networks = routings.filter_map(|(key, _)| Some((key, observed.vms.network(key)?)));
    let mut turns = BTreeMap::new();
    for (routing, network) in networks {
        let speaking = observed
            .speakers
            .iter()
            .filter(|(_, speaker)| speaker.sessions.is_some());
        for (node, _) in speaking {
            if let Some(addresses) = network.by_node.get(node) {
                let is_here = |grant: &&Grant| grant.node == *node && grant.routing == *routing;
                let count = grants.values().filter(is_here).count();
                turns.insert((count, routing, node), addresses.iter());
            }
        }
    }
    while grants.len() < limit
        && let Some(((count, routing, node), mut addresses)) = turns.pop_first()
    {
        let lacks_its_route = |address: &&IpAddr| {
            !grants.contains_key(address) && observed.can_announce(node, address)
        };
        if let Some(address) = addresses.find(lacks_its_route) {
            let grant = Grant {
                routing: routing.clone(),
                node: node.clone(),
            };
            grants.insert(*address, grant);
            turns.insert((count + 1, routing, node), addresses);
        }
    }
}
