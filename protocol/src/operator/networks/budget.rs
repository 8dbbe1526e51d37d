//! How a route server's routes are shared between subnets and host routes.
//!
//! The host-routes machine is told how much room there is, and answers with the most that it may take.
//! A new network waits for that answer if it would not fit beside the last one.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    catalog::Catalog,
    entry::{NetworkEntry, routes_of},
    objection::{Objection, objection},
    observed::Observed,
    reference,
};
use crate::{
    cloud::{ROUTES_PER_SERVER, Route, Routes},
    object::ObjectKey,
    operator::messages::{HostRoutings, Room, RoomTaken},
    status::Cause,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Budget {
    /// The networks that wait for room, each with the routes that it needs.
    pub waiting: BTreeMap<ObjectKey, usize>,
    pub reading: Reading,
    /// The routes that are neither our subnets' nor our host routes.
    pub other_routes: usize,
    /// The subnets that have host routes, or had them when the routes were last read.
    host_routed: BTreeSet<IpNet>,
    sent: Option<Room>,
    /// The most host routes that there may be.
    ceiling: usize,
}

/// The routes may be a resync interval old, so they are read again before the first host route.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Reading {
    #[default]
    NotAsked,
    Asked,
    Fresh,
}

impl Budget {
    /// How many more routes the subnets may take at once. `None` without host routes.
    pub fn spare(&self, subnets: usize) -> Option<usize> {
        let taken = subnets + self.other_routes + self.ceiling;
        (self.ceiling > 0).then(|| ROUTES_PER_SERVER.saturating_sub(taken))
    }

    pub fn room(&self, subnets: usize) -> Room {
        let waiting: usize = self.waiting.values().sum();
        Room(ROUTES_PER_SERVER.saturating_sub(subnets + waiting + self.other_routes))
    }

    /// Counts other speakers' routes, and whatever else our own nodes announce.
    pub fn count_other_routes(
        &mut self,
        catalog: &Catalog,
        routings: &HostRoutings,
        routes: &Routes,
    ) {
        let is_host_route = |subnet: &IpNet, (prefix, route): (&IpNet, &Route)| {
            prefix.prefix_len() == prefix.max_prefix_len() && is_our_part(subnet, prefix, route)
        };
        self.host_routed
            .retain(|subnet| routes.iter().any(|route| is_host_route(subnet, route)));
        self.host_routed
            .extend(routings.values().flat_map(|routing| &routing.subnets));
        let is_other = |route: &(&IpNet, &Route)| {
            !is_a_subnets(catalog, route.0, route.1)
                && !self
                    .host_routed
                    .iter()
                    .any(|subnet| is_host_route(subnet, *route))
        };
        self.other_routes = routes.iter().filter(is_other).count();
    }

    /// Returns whether it differs from the room that was offered last.
    pub fn offer(&mut self, room: Option<Room>) -> bool {
        self.ceiling = self.ceiling.max(room.map_or(0, Room::growth_limit));
        std::mem::replace(&mut self.sent, room) != room
    }

    /// The answer to an earlier offer cannot lower the ceiling, since a later one may have been larger.
    pub fn note_answer(&mut self, taken: RoomTaken) {
        if taken.room == self.sent || taken.most > self.ceiling {
            self.ceiling = taken.most;
        }
    }
}

fn is_our_part(subnet: &IpNet, prefix: &IpNet, route: &Route) -> bool {
    subnet.contains(prefix) && !matches!(route, Route::Elsewhere(_))
}

/// Whether the route is to a subnet that is counted already, or to a part of one.
fn is_a_subnets(catalog: &Catalog, prefix: &IpNet, route: &Route) -> bool {
    catalog.firm.overlapping(*prefix).any(|(subnet, network)| {
        let entry = catalog.networks.get(network);
        entry.is_some_and(|entry| entry.tally.advertised() > 0)
            && (subnet == *prefix || is_our_part(&subnet, prefix, route))
    })
}

/// The routes that the network needs, if nothing but the lack of room holds it back.
pub(super) fn awaited_room(
    observed: &Observed,
    key: &ObjectKey,
    entry: &NetworkEntry,
) -> Option<usize> {
    observed.spare_routes?;
    let (objection, routes) = match observed.catalog.holder_of(entry) {
        Some((holder, routing)) => {
            let spec = routing
                .network_spec()
                .filter(|_| !routing.lifecycle.deleting)?;
            (
                objection(observed, holder, routing, spec, entry),
                spec.subnets.len(),
            )
        }
        None => {
            let applicant = reference::applicant(observed, key, entry)?;
            let network = entry.stored.as_ref()?;
            let routes = routes_of(network, observed.router_count());
            (
                reference::objection(observed, applicant, entry, network),
                routes,
            )
        }
    };
    (objection == Some(Objection::Known(Cause::AwaitingRoom))).then_some(routes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::networks::{entry::Tally, samples::Cluster};

    #[test]
    fn subnets_get_more_than_the_spare_room_only_once_host_routes_have_given_it_up() {
        let mut budget = Budget::default();
        assert_eq!(budget.spare(1), None);
        budget.offer(Some(budget.room(1)));
        assert_eq!(budget.spare(1), Some(10));

        budget
            .waiting
            .insert(ObjectKey::new("Network", None, "new"), 2);
        let smaller = Some(budget.room(11));
        budget.offer(smaller);
        budget.note_answer(RoomTaken {
            room: Some(Room(99)),
            most: 40,
        });
        assert_eq!(budget.spare(11), Some(0));
        budget.note_answer(RoomTaken {
            room: smaller,
            most: 87,
        });
        assert_eq!(budget.spare(11), Some(2));
    }

    #[test]
    fn every_route_but_our_subnets_and_host_routes_counts_as_someone_elses() {
        let mut cluster = Cluster::with_working_network();
        cluster.entry("blue").tally = Tally {
            ours: 1,
            ..Tally::default()
        };
        let mut budget = Budget {
            host_routed: ["10.9.0.0/16".parse().unwrap()].into(),
            ..Budget::default()
        };
        let mut count = |prefix: &str, route| {
            let routes = [(prefix.parse().unwrap(), route)].into();
            budget.count_other_routes(&cluster.catalog, &HostRoutings::new(), &routes);
            budget.other_routes
        };
        // Its routing is gone, and the listing is from before.
        assert_eq!(count("10.9.0.7/32", Route::Learned), 0);
        assert_eq!(count("10.1.0.0/16", Route::Elsewhere(None)), 0);
        assert_eq!(count("10.1.0.7/32", Route::Learned), 0);
        assert_eq!(count("10.1.0.7/32", Route::Elsewhere(None)), 1);
        assert_eq!(count("10.0.0.0/8", Route::Learned), 1);
        assert_eq!(count("10.9.0.7/32", Route::Learned), 1);
    }
}
