//! Runs the steps for whatever is marked, and stores their results.

use std::{collections::BTreeSet, mem};

use super::{
    Networks, advertisement, budget, claim,
    entry::Tally,
    host_routing::host_routing,
    plan::{self, Wait},
    reference, report,
};
use crate::{
    Time,
    cluster::{
        CUDNS, PRIMARY_NAMESPACES,
        ovn::{self, Topology, Verdict},
    },
    object::ObjectKey,
    operator::{
        finalizer_grace::FinalizerGrace,
        messages::{Command, PeeringSummary, WorkloadsEvent, if_changed},
        resource::warn,
    },
    status::Phase,
};

impl Networks {
    /// A pass marks a network again only when a promise, a count or the advertisement's state has
    /// changed. No event arrives meanwhile, so each network's promise is withdrawn at most once and
    /// made at most once, and the other two follow from the promises. That is why the loop ends.
    pub(super) fn update_marked(&mut self, peering: &PeeringSummary, now: Time) {
        let bystanders = self.mark_networks_of_routings(peering, now);
        self.mark_networks_of_subnets();
        let most_passes = 16 + 4 * self.catalog.networks.len();
        for pass in 0.. {
            debug_assert!(pass < most_passes, "the networks keep marking each other");
            self.update_advertisement(peering, now);
            if self.queue.dirty.is_empty() {
                break;
            }
            // Every claim is brought up to date before any network is created because of one.
            let mut batch = BTreeSet::new();
            while let Some(key) = self.queue.dirty.pop_first() {
                if let Some(claim) = claim::claim(&self.observed(peering, now), &key) {
                    self.queue
                        .subnets
                        .extend(self.catalog.set_claim(&key, claim));
                }
                batch.insert(key);
                if self.queue.dirty.is_empty() {
                    self.mark_networks_of_subnets();
                }
            }
            for key in &batch {
                self.update_network(key, peering, now);
            }
        }
        for routing in &bystanders {
            self.update_routing(routing, &Wait::No, peering, now);
        }
    }

    /// Returns the marked routings that affect no network. Any number may name the same one.
    fn mark_networks_of_routings(&mut self, peering: &PeeringSummary, now: Time) -> Vec<ObjectKey> {
        let mut bystanders = Vec::new();
        for (network, routing) in mem::take(&mut self.queue.routings) {
            if self.queue.dirty.contains(&network) {
                continue;
            }
            if !claim::is_bystander(&self.observed(peering, now), &routing, &network) {
                self.queue.dirty.insert(network);
            } else if self
                .catalog
                .routings
                .get(&routing)
                .is_some_and(|routing| routing.network == network)
            {
                bystanders.push(routing);
            }
        }
        bystanders
    }

    fn mark_networks_of_subnets(&mut self) {
        for subnet in mem::take(&mut self.queue.subnets) {
            let networks = self.catalog.index.overlapping(subnet);
            self.queue
                .dirty
                .extend(networks.map(|(_, network)| network.clone()));
        }
    }

    fn update_advertisement(&mut self, peering: &PeeringSummary, now: Time) {
        // The totals are true only once every network has been updated.
        if self.queue.dirty.is_empty() {
            let wish = advertisement::wish(&self.observed(peering, now), self.totals.networks);
            self.ledger.wish(&advertisement::key(self.api), wish);
        }
        let observed = self.observed(peering, now);
        let state = advertisement::state(&observed, self.totals.networks);
        if let Some(inherited) = advertisement::inherited(&observed, &state) {
            self.request_other_version(inherited.needs_other_version);
            self.ledger.wish(&inherited.key, inherited.wish);
        }

        let before = mem::replace(&mut self.advertisement, state);
        if before.verdict != self.advertisement.verdict
            || before.failure != self.advertisement.failure
        {
            self.totals.route_changes += 1;
            self.mark_all();
        } else if before.wide_for != self.advertisement.wide_for {
            self.mark_all();
        } else if before.awaits_deletion != self.advertisement.awaits_deletion {
            self.queue.dirty.extend(self.queue.deleting.iter().cloned());
        }
    }

    fn update_network(&mut self, key: &ObjectKey, peering: &PeeringSummary, now: Time) {
        let Some(plan) = plan::plan(&self.observed(peering, now), key) else {
            return;
        };
        self.request_other_version(plan.needs_other_version);
        self.confirm_holder(key);
        if self.pods.of(key).is_some() {
            self.totals.workload_nodes = None;
        }
        if matches!(plan.wait, Wait::For(_)) {
            self.other_version.awaited_by.insert(key.clone());
        }
        // An entry may have a routing's own key, if that routing names no network.
        let is_network = key.kind() == CUDNS.kind;
        if is_network {
            self.ledger.wish(key, plan.wish);
        }
        let is_settled = !is_network || self.ledger.is_settled(key);

        let mut has_new_promise = self.update_reference(key, peering, now);
        let is_kept = plan.promise.is_some();
        if let Some(entry) = self
            .catalog
            .networks
            .get_mut(key)
            .filter(|_| is_kept || is_settled)
        {
            has_new_promise |= if_changed(&mut entry.promise, plan.promise).is_some();
        }
        let mut tally = self.count(key, is_kept, peering, now);
        let Some(entry) = self.catalog.networks.get_mut(key) else {
            return;
        };
        if has_new_promise {
            // The next network of this pass must find these routes taken.
            let counted = Tally {
                prefixes: tally.prefixes,
                ..entry.tally
            };
            self.totals
                .networks
                .replace(mem::replace(&mut entry.tally, counted), counted);
            // A promise changes the claim, and so perhaps the holder. The routings wait for that.
            self.queue.dirty.insert(key.clone());
            return;
        }
        let may_block_a_deletion = tally.ours > entry.tally.ours && !self.queue.deleting.is_empty();
        if tally.ours < entry.tally.ours || may_block_a_deletion {
            // Whether the advertisement has to go first depends on the new totals.
            self.totals
                .networks
                .replace(mem::replace(&mut entry.tally, tally), tally);
            self.queue.dirty.insert(key.clone());
            return;
        }

        self.queue.deleting.remove(key);
        let wait = if plan.wait == Wait::No && !is_settled {
            Wait::Cleanup
        } else {
            plan.wait
        };
        for routing in entry.routings.clone() {
            let lacks_route = self.update_routing(&routing, &wait, peering, now);
            tally.missing_routes += usize::from(lacks_route);
        }
        let before = self.catalog.set_tally(key, tally);
        self.totals.networks.replace(before, tally);
    }

    /// Notes whether the network waits for room, and returns what it adds to the totals.
    fn count(
        &mut self,
        key: &ObjectKey,
        is_kept: bool,
        peering: &PeeringSummary,
        now: Time,
    ) -> Tally {
        let observed = self.observed(peering, now);
        let Some(entry) = observed.catalog.networks.get(key) else {
            return Tally::default();
        };
        let referenced = entry
            .stored
            .as_ref()
            .filter(|_| reference::is_granted(&observed, entry));
        let tally = entry.count(is_kept, referenced, observed.router_count());
        let awaited = budget::awaited_room(&observed, key, entry);
        self.budget.waiting.remove(key);
        self.budget
            .waiting
            .extend(awaited.map(|routes| (key.clone(), routes)));
        tally
    }

    /// Wishes a referenced network's RouteAdvertisements. Returns whether its promise has changed.
    fn update_reference(&mut self, key: &ObjectKey, peering: &PeeringSummary, now: Time) -> bool {
        let observed = self.observed(peering, now);
        let entry = observed.catalog.networks.get(key);
        let Some((entry, reference)) =
            entry.and_then(|entry| Some((entry, entry.reference.as_ref()?)))
        else {
            return false;
        };
        let plan = reference::plan(&observed, key, entry);
        let advertisement = reference.advertisement.clone();
        let is_granted = reference::is_granted(&observed, entry);
        let is_in_use = is_granted || reference::applicant(&observed, key, entry).is_some();
        let selector = self
            .ledger
            .get(key)
            .filter(|_| is_in_use)
            .map(|network| ovn::namespace_selector(network));
        let announced = entry.stored.as_ref().filter(|network| {
            is_granted
                && network.topology == Topology::Layer2
                && network.verdict == Verdict::Accepted
                && !network.deleting
                && advertisement::may_announce(&self.ledger, &advertisement)
        });
        let announced = announced.map(|network| (key.clone(), network.subnets.clone()));

        self.referenced_subnets.remove(key);
        self.referenced_subnets.extend(announced);
        self.ledger.wish(&advertisement, plan.wish);
        let entry = self.catalog.networks.get_mut(key);
        let Some(reference) = entry.and_then(|entry| entry.reference.as_mut()) else {
            return false;
        };
        if let Some(selector) = if_changed(&mut reference.sent_selector, selector) {
            if !mem::replace(&mut self.pods.labels_are_requested, true) {
                self.commands
                    .push(Command::Watch(PRIMARY_NAMESPACES.kind.into()));
            }
            self.commands.push(Command::tell(WorkloadsEvent::Selector(
                key.clone(),
                selector,
            )));
        }
        let is_decided = plan.promise.is_some() || self.ledger.is_settled(&advertisement);
        is_decided && if_changed(&mut reference.promise, plan.promise).is_some()
    }

    /// Has the holder of a network that vanished read afresh.
    fn confirm_holder(&mut self, network: &ObjectKey) {
        if let Some(entry) = self.catalog.networks.get(network)
            && let (Some(since), Some((key, routing))) =
                (entry.vanished_at, self.catalog.holder_of(entry))
            && !routing.lifecycle.deleting
        {
            self.reads.confirm(key, &routing.lifecycle.uid, since);
        }
    }

    /// Returns whether the routing's network lacks a route.
    fn update_routing(
        &mut self,
        key: &ObjectKey,
        wait: &Wait,
        peering: &PeeringSummary,
        now: Time,
    ) -> bool {
        let Some(report) = report::report(&self.observed(peering, now), key, wait) else {
            return false;
        };
        let host_routing = host_routing(&self.observed(peering, now), key);
        self.host_routed.set(key, host_routing);
        self.clear_outcome(key);
        self.send_metrics(key, report.metrics);
        let Some(routing) = self.catalog.routings.get_mut(key) else {
            return false;
        };
        if routing.lifecycle.deleting {
            self.queue.deleting.insert(routing.network.clone());
        }
        if let Some(phase) = report.phase {
            self.totals.phases[phase as usize] += 1;
            routing.phase = Some(phase);
            routing.problems = report.problems;
        }
        if report.phase == Some(Phase::Ready) {
            routing.grace = FinalizerGrace::Over;
        }
        routing.wake = report.wake;
        routing.timers = report.timers;
        self.queue
            .timers
            .extend(report.wake.map(|at| (at, routing.network.clone())));
        if self.ledger.wish(key, report.wish) {
            self.commands
                .extend(warn(key, &routing.lifecycle.uid, report.warnings));
        }
        report.lacks_route
    }

    fn request_other_version(&mut self, is_needed: bool) {
        if is_needed && !self.other_version.is_requested {
            self.other_version.is_requested = true;
            self.commands
                .push(Command::Watch(self.api.other().names().routing_kind.into()));
        }
    }

    /// Takes a routing's last phase and timer out of the totals and the queue.
    pub(super) fn clear_outcome(&mut self, key: &ObjectKey) {
        let Some(routing) = self.catalog.routings.get_mut(key) else {
            return;
        };
        if let Some(phase) = routing.phase.take() {
            self.totals.phases[phase as usize] -= 1;
        }
        if let Some(at) = routing.wake.take() {
            self.queue.timers.remove(&(at, routing.network.clone()));
        }
    }
}
