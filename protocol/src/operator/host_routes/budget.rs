//! Which addresses have a host route.

use std::{
    collections::{BTreeMap, VecDeque},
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

pub(super) fn next(observed: &Observed, before: &Grants) -> Grants {
    let renew =
        |(address, grant): (&IpAddr, &Grant)| Some((*address, renewed(observed, address, grant)?));
    let mut grants: Grants = before.iter().filter_map(renew).collect();
    if let Some(room) = observed.room {
        while grants.len() > room.0 {
            grants.pop_last();
        }
        grant_more(observed, &mut grants, room.growth_limit());
    }
    grants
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

/// Each routing and node takes a route in turn, so that scarce routes spread the load.
fn grant_more(observed: &Observed, grants: &mut Grants, limit: usize) {
    if grants.len() >= limit {
        return;
    }
    let mut turns = VecDeque::new();
    for (key, _) in observed
        .routings
        .iter()
        .filter(|(_, routing)| observed.follows_vms(routing))
    {
        for (node, _) in observed
            .speakers
            .iter()
            .filter(|(_, speaker)| speaker.sessions.is_some())
        {
            let addresses = observed
                .vms
                .network(key)
                .and_then(|network| network.by_node.get(node));
            turns.extend(addresses.map(|addresses| (key, node, addresses.iter())));
        }
    }
    while grants.len() < limit
        && let Some((routing, node, mut addresses)) = turns.pop_front()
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
            turns.push_back((routing, node, addresses));
        }
    }
}
