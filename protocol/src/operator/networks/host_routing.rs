//! Which routings are to have host routes, and what the host-routes machine is told of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Networks, advertisement, budget::Reading, observed::Observed, reference};
use crate::{
    Time,
    cloud::Routes,
    cluster::{
        ADVERTISEMENTS, CUDNS,
        ovn::{self, Topology, Verdict},
    },
    object::ObjectKey,
    operator::messages::{
        Address, Command, HostRouteMode, HostRoutesEvent, HostRouting, HostRoutings,
        ListingRequest, PeerSyncEvent, PeeringSummary,
    },
    status::HostRouteCause,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct HostRouted {
    pub routings: HostRoutings,
    /// `None` if the host-routes machine has to be told the routings again.
    sent: Option<bool>,
    pub reports: BTreeMap<ObjectKey, Vec<HostRouteCause>>,
}

impl HostRouted {
    pub fn set(&mut self, key: &ObjectKey, routing: Option<HostRouting>) {
        if self.routings.get(key) != routing.as_ref() {
            self.routings.remove(key);
            self.routings
                .extend(routing.map(|routing| (key.clone(), routing)));
            self.sent = None;
        }
    }
}

/// `None` if the routing is to have no host route.
pub(super) fn host_routing(observed: &Observed, key: &ObjectKey) -> Option<HostRouting> {
    let catalog = observed.catalog;
    let routing = catalog.routings.get(key)?;
    if routing.host_routes == Ok(false)
        || routing.lifecycle.deleting
        || !observed.api.names().host_routes
    {
        return None;
    }
    let entry = catalog.networks.get(&routing.network)?;
    let network = entry
        .stored
        .as_ref()
        .filter(|network| network.topology == Topology::Layer2)?;
    // Until ours is accepted as wanted, OVN might copy the host routes' objects.
    let is_accepted = if routing.is_reference() {
        let is_referrer = catalog
            .referrer_of(entry)
            .is_some_and(|(referrer, _)| referrer == key);
        if !is_referrer || !reference::is_granted(observed, entry) {
            return None;
        }
        let advertisement = reference::advertisement(observed, entry);
        advertisement.is_some_and(|object| ovn::advertisement_verdict(object) == Verdict::Accepted)
    } else {
        if entry.holder.as_ref() != Some(key) || !entry.is_granted_to(routing) {
            return None;
        }
        network.labelled_to_advertise && observed.advertisement.verdict == Some(Verdict::Accepted)
    };
    let shared = observed.ledger.get(&advertisement::key(observed.api));
    let would_be_copied = shared.is_some_and(|shared| ovn::selects_drained_nodes(shared));
    let mode = if routing.lifecycle.paused {
        HostRouteMode::Paused
    } else if is_accepted && !would_be_copied && routing.host_routes.is_ok() {
        HostRouteMode::Follow
    } else {
        HostRouteMode::Hold
    };
    let families = observed.peering.families;
    let subnets = network
        .subnets
        .iter()
        .filter(|subnet| families.is_none_or(|families| families.can_carry(subnet)));
    Some(HostRouting {
        uid: routing.lifecycle.uid.clone(),
        namespaces: ovn::namespace_selector(observed.ledger.get(&routing.network)?),
        subnets: subnets.copied().collect(),
        mode,
    })
}

impl Networks {
    pub(super) fn send_host_routings(&mut self, peering: &PeeringSummary, now: Time) {
        let kinds = [CUDNS, ADVERTISEMENTS, self.api.names().routings()];
        let are_known = kinds
            .iter()
            .all(|source| self.ledger.availability(source.kind).is_known());
        if !are_known || !self.api.names().host_routes {
            return;
        }
        // The room goes first, so that no route is added on the strength of an old one.
        self.send_room(peering, now);
        if self.host_routed.sent.replace(true).is_none() {
            let routings = Some(self.host_routed.routings.clone());
            self.commands
                .push(Command::tell(HostRoutesEvent::Routings(routings)));
        }
    }

    fn send_room(&mut self, peering: &PeeringSummary, now: Time) {
        let is_wanted = !self.host_routed.routings.is_empty();
        let reads_routes = is_wanted && peering.cloud;
        if !reads_routes {
            self.budget.reading = Reading::NotAsked;
        } else if self.budget.reading == Reading::NotAsked {
            self.budget.reading = Reading::Asked;
            let request = ListingRequest {
                after: Some(now),
                ..ListingRequest::default()
            };
            self.commands.push(Command::tell(PeerSyncEvent::Request(
                Address::Networks,
                request,
            )));
        }
        let routes = self.routes.value.as_ref().filter(|_| reads_routes);
        self.budget.count_other_routes(
            &self.catalog,
            &self.host_routed.routings,
            routes.map_or(&Routes::new(), AsRef::as_ref),
        );

        // The right to read the routes is optional, and without a cloud nothing shows them.
        let is_denied = self
            .routes
            .failure
            .as_ref()
            .is_some_and(|failure| failure.is_denied());
        let are_read = self.budget.reading == Reading::Fresh && (routes.is_some() || is_denied);
        let is_known = are_read || (!peering.cloud && peering.families.is_some());
        // A Layer3 subnet takes a route for each router.
        let room = (is_wanted && is_known && self.routers.is_some())
            .then(|| self.budget.room(self.totals.networks.prefixes));
        if self.budget.offer(room) {
            self.commands
                .push(Command::tell(HostRoutesEvent::Room(room)));
        }
    }
}
