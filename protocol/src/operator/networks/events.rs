//! Stores what the machine hears, and marks the networks and routings that this affects.

use std::mem;

use super::{Networks, advertisement, budget::Reading};
use crate::{
    Time,
    cluster::{
        ADVERTISEMENTS, CUDNS, Fact, NAMESPACES, crd_of, network_ref,
        ovn::{self, network_key},
    },
    object::{Ledger, News, ObjectKey},
    operator::messages::{NetworksEvent, PeeringSummary, RoutingMetrics, if_changed},
    runtime::{self, Availability},
};

impl Networks {
    pub(in crate::operator) fn fold(&mut self, now: Time, event: NetworksEvent) {
        match event {
            NetworksEvent::News(news) => self.fold_news(news, now),
            NetworksEvent::Observed(observed) => self.fold_fact(observed),
            NetworksEvent::Peering(peering) => {
                let for_routings = |peering: &PeeringSummary| PeeringSummary {
                    deleting: None,
                    foreign_sources: None,
                    ..peering.clone()
                };
                if self.peering.as_ref().map(for_routings) != Some(for_routings(&peering)) {
                    self.mark_all();
                }
                self.peering = Some(peering);
            }
            NetworksEvent::Routes(routes) => {
                let before = mem::replace(&mut self.routes, routes);
                match (before.value, &self.routes.value) {
                    (Some(old), Some(new)) if before.failure == self.routes.failure => {
                        for prefix in old
                            .keys()
                            .chain(new.keys())
                            .filter(|prefix| old.get(prefix) != new.get(prefix))
                        {
                            self.queue.subnets.insert(*prefix);
                        }
                    }
                    _ => self.mark_all(),
                }
            }
            NetworksEvent::RoutesAreFresh => {
                if self.budget.reading == Reading::Asked {
                    self.budget.reading = Reading::Fresh;
                }
            }
            NetworksEvent::Workloads(network, workloads) => {
                self.queue.dirty.insert(network.clone());
                self.pods.set(network, workloads);
                self.totals.workload_nodes = None;
            }
            NetworksEvent::PodsListed(availability) => {
                self.pods.availability = availability;
                self.mark_all();
            }
            NetworksEvent::Forwarding(forwarding) => self
                .queue
                .dirty
                .extend(self.pods.set_forwarding(forwarding)),
            NetworksEvent::Routers(routers) => {
                if if_changed(&mut self.routers, Some(routers)).is_some() {
                    self.queue
                        .dirty
                        .extend(self.catalog.by_advertisement.values().cloned());
                }
            }
            NetworksEvent::HostRoutes(key, causes) => {
                let routing = self.catalog.routings.get(&key);
                self.queue
                    .dirty
                    .extend(routing.map(|routing| routing.network.clone()));
                self.host_routed.reports.remove(&key);
                self.host_routed
                    .reports
                    .extend((!causes.is_empty()).then_some((key, causes)));
            }
            NetworksEvent::RoomTaken(taken) => self.budget.note_answer(taken),
            NetworksEvent::Read(key, result) => {
                self.reads.fold(&key, result);
                match self.catalog.routings.get(&key) {
                    Some(routing) => _ = self.queue.dirty.insert(routing.network.clone()),
                    None => self.queue.dirty.extend(self.queue.deleting.iter().cloned()),
                }
            }
        }
    }

    pub(super) fn mark_all(&mut self) {
        self.queue
            .dirty
            .extend(self.catalog.networks.keys().cloned());
    }

    fn fold_fact(&mut self, observed: runtime::Observed<Fact>) {
        let other_routings = self.api.other().names().routing_kind;
        match observed {
            runtime::Observed::Kind(kind, availability) => {
                if kind.as_str() == NAMESPACES.kind {
                    self.namespaces.availability = availability;
                    self.mark_all();
                } else if kind.as_str() == other_routings {
                    self.other_version.routings.availability = availability;
                    self.queue.dirty.append(&mut self.other_version.awaited_by);
                }
            }
            runtime::Observed::Fact(key, fact) => {
                let mentions = if key.kind() == NAMESPACES.kind {
                    &mut self.namespaces
                } else if key.kind() == other_routings {
                    &mut self.other_version.routings
                } else {
                    return;
                };
                let affected = mentions.set(key, fact.and_then(Fact::into_network));
                self.queue
                    .dirty
                    .extend(affected.iter().map(|name| network_key(name.as_str())));
            }
        }
    }

    fn fold_news(&mut self, news: News, now: Time) {
        let key = match &news {
            News::Report(report) => Some(report.key.clone()),
            News::Kind(..) => None,
        };
        let routings = self.api.names().routings();
        let availability = |ledger: &Ledger| {
            [CUDNS, ADVERTISEMENTS, routings].map(|source| ledger.availability(source.kind).clone())
        };
        let before = availability(&self.ledger);
        self.ledger.fold(news);
        if availability(&self.ledger) != before {
            self.mark_all();
        }

        let Some(key) = key else { return };
        if key.kind() == CUDNS.kind {
            self.read_network(&key, now);
        } else if key.kind() == ADVERTISEMENTS.kind && network_ref::is_name(key.name()) {
            self.queue
                .dirty
                .extend(self.catalog.by_advertisement.get(&key).cloned());
            self.totals.route_changes += 1;
        } else if key.kind() == ADVERTISEMENTS.kind {
            self.read_selectors(now);
        } else if key.kind() == self.api.names().routing_kind {
            let grace = self.catalog.carry_grace(
                &key,
                self.ledger.get(&key).map(|object| &object.uid),
                now,
            );
            self.read_routing(&key, now);
            self.catalog
                .advance_grace(&key, grace, self.ledger.is_listed(CUDNS.kind), now);
        }
    }

    fn read_network(&mut self, key: &ObjectKey, now: Time) {
        let manager = self.api.names().manager;
        let stored = self
            .ledger
            .get(key)
            .map(|object| ovn::Network::read(object, manager, &self.selectors));
        let change = self.catalog.set_network(key, stored, now);
        self.queue.dirty.insert(key.clone());
        self.queue.dirty.extend(change.affected_networks);
        self.totals.route_changes += u64::from(change.affects_routes);
        for routing in &change.affected_routings {
            self.read_routing(routing, now);
        }
    }

    fn read_selectors(&mut self, now: Time) {
        let selectors = advertisement::foreign_selectors(&self.ledger, self.api);
        if if_changed(&mut self.selectors, selectors).is_some() {
            let networks: Vec<_> = self.ledger.keys(CUDNS.kind).cloned().collect();
            for key in &networks {
                self.read_network(key, now);
            }
        }
    }

    fn read_routing(&mut self, key: &ObjectKey, now: Time) {
        self.clear_outcome(key);
        let before = self.catalog.remove_routing(key);
        if let Some(before) = &before {
            self.queue
                .routings
                .insert((before.network.clone(), key.clone()));
        }
        let Some(object) = self.ledger.get(key) else {
            self.host_routed.set(key, None);
            self.send_metrics(key, RoutingMetrics::default());
            return self.reads.forget(key);
        };

        let mut routing = self.catalog.read_routing(self.api, key, object);
        routing.lifecycle.orphan |= self.ledger.is_orphaning(key);
        if let Some(before) = before.filter(|before| before.lifecycle.uid == object.uid) {
            routing.grace = before.grace;
            routing.timers = before.timers;
            routing.deleting_since = before.deleting_since.filter(|_| routing.lifecycle.deleting);
        }
        if routing.lifecycle.deleting && routing.deleting_since.is_none() {
            routing.deleting_since = Some(now);
            self.begin_deletion(now);
        }
        self.queue
            .routings
            .insert((routing.network.clone(), key.clone()));
        self.catalog.insert_routing(key, routing);
    }

    /// Asks for what has to be known before a network is deleted.
    fn begin_deletion(&mut self, now: Time) {
        self.reads
            .request(&crd_of(&self.api.names().routings()), now);
        let other_version = &mut self.other_version;
        if other_version.routings.availability == Availability::Missing {
            // Its CRD may have been installed since it was last looked for.
            other_version.routings.availability = Availability::Unknown;
            other_version.is_requested = false;
        }
    }
}
