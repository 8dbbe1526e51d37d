//! The networks machine: routings, their ClusterUserDefinedNetworks, and the RouteAdvertisements
//! that they share.
//!
//! [`Networks`] stores what it hears, and marks the networks that this affects. Each decision runs
//! these pure steps for the marked networks only:
//!
//! | Step | Decides |
//! |---|---|
//! | [`claim`] | Which routing holds the network, and which subnets it reserves |
//! | [`plan`] | Whether the network is kept, deleted or left alone |
//! | [`status`] | The conditions of each routing that names it |
//! | [`report`] | That routing's finalizer and status |
//!
//! [`advertisement`] decides about the RouteAdvertisements from the totals of all networks.

mod advertisement;
mod catalog;
mod claim;
mod entry;
mod index;
mod objection;
mod observed;
mod plan;
mod report;
#[cfg(test)]
mod samples;
mod status;

use std::{collections::BTreeSet, mem, time::Duration};

use catalog::Catalog;
use entry::{Tally, network_key};
use ipnet::IpNet;
use observed::{AdvertisementState, Mentions, Observed};
use plan::Wait;
use serde::{Deserialize, Serialize};

use super::{
    finalizer_grace::FinalizerGrace,
    messages::{
        Address, Command, ConfigEvent, LastRead, Metrics, NetworksEvent, PeerSyncEvent,
        PeeringSummary, RemainingRoutings, RouteInterest, RoutingsReport, if_changed,
    },
    resource::{send_wishes, warn},
};
use crate::{
    ApiVersion, Time,
    api::NetworkName,
    cloud::{ROUTES_PER_SERVER, Route, Routes},
    cluster::{ADVERTISEMENTS, CUDNS, Fact, NAMESPACES, Selector, ovn},
    object::{Ledger, News, ObjectKey},
    runtime::{self, Availability},
    status::{Phase, Problem},
    text::FEW,
};

/// About how long each waiting routing adds to a start.
const START_TIME_PER_ROUTING: Duration = Duration::from_millis(30);

/// **Guarantees:**
/// - A network is deleted only when the routing that holds it is.
/// - A new network overlaps nothing that is known.
/// - An event costs work for the routings that it affects, not for all.
///
/// **Assumes** that OVN keeps a network while pods use it, and states its verdicts in conditions.
#[derive(Debug, Serialize, Deserialize)]
pub struct Networks {
    api: ApiVersion,
    ledger: Ledger,
    #[serde(flatten)]
    catalog: Catalog,
    namespaces: Mentions,
    #[serde(flatten)]
    other_version: OtherVersion,
    peering: Option<PeeringSummary>,
    routes: LastRead<Routes>,
    /// By which other people's RouteAdvertisements select networks.
    selectors: Vec<Selector>,
    advertisement: AdvertisementState,
    #[serde(flatten)]
    queue: WorkQueue,
    #[serde(flatten)]
    totals: Totals,
    /// Until then, a routing that has no status is not given one that only reports progress.
    #[serde(rename = "rush_until")]
    starting_until: Option<Time>,
    #[serde(flatten)]
    sent: Sent,
    #[serde(skip)]
    commands: Vec<Command>,
}

/// The routings of the API version that is not served. They are followed only once they matter.
#[derive(Debug, Default, Serialize, Deserialize)]
struct OtherVersion {
    #[serde(rename = "unserved")]
    routings: Mentions,
    /// Whether they have been asked for since the last routing began to be deleted.
    #[serde(rename = "unserved_asked")]
    is_requested: bool,
    /// The networks whose deletion waits for them.
    #[serde(rename = "awaiting_unserved")]
    awaited_by: BTreeSet<ObjectKey>,
}

/// The networks that have to be looked at, now or later.
#[derive(Debug, Default, Serialize, Deserialize)]
struct WorkQueue {
    dirty: BTreeSet<ObjectKey>,
    /// Those of routings that are being deleted.
    #[serde(rename = "leaving")]
    deleting: BTreeSet<ObjectKey>,
    timers: BTreeSet<(Time, ObjectKey)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Totals {
    #[serde(rename = "totals")]
    networks: Tally,
    /// The number of routings in each phase.
    phases: [usize; 4],
    /// It grows whenever a route should have come or gone.
    route_changes: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Sent {
    #[serde(rename = "sent_phases")]
    phases: [usize; 4],
    #[serde(rename = "sent_prefixes")]
    route_interest: RouteInterest,
    #[serde(rename = "sent_report")]
    report: RoutingsReport,
}

/// The last decision's view of one routing, for the command line.
pub struct Overview<'a> {
    pub name: &'a str,
    pub network: Option<&'a NetworkName>,
    pub phase: Option<Phase>,
    pub subnets: Vec<(IpNet, Option<&'a Route>)>,
    pub problems: &'a [Problem],
}

impl Networks {
    pub(super) fn new(api: ApiVersion) -> Self {
        Self {
            api,
            ledger: Ledger::new(Address::Networks.contributor()),
            catalog: Catalog::default(),
            namespaces: Mentions::default(),
            other_version: OtherVersion::default(),
            peering: None,
            routes: LastRead::default(),
            selectors: Vec::new(),
            advertisement: AdvertisementState::default(),
            queue: WorkQueue::default(),
            totals: Totals::default(),
            starting_until: None,
            sent: Sent::default(),
            commands: Vec::new(),
        }
    }

    pub fn overview(&self) -> impl Iterator<Item = Overview<'_>> {
        self.catalog.routings.iter().map(|(key, routing)| {
            let spec = routing.spec.as_ref().ok();
            let entry = self.catalog.networks.get(&routing.network);
            let held = entry.filter(|entry| entry.holder.as_ref() == Some(key));
            let subnets = match held.and_then(|entry| entry.stored.as_ref()) {
                Some(stored) => stored
                    .subnets
                    .iter()
                    .map(|net| (*net, observed::route(&self.routes, net)))
                    .collect(),
                None => spec
                    .iter()
                    .flat_map(|spec| &spec.subnets)
                    .map(|net| (*net, None))
                    .collect(),
            };
            let network = spec.map(|spec| &spec.name);
            Overview {
                name: key.name(),
                network,
                phase: routing.phase,
                subnets,
                problems: &routing.problems,
            }
        })
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.queue.timers.first().map(|(at, _)| *at)
    }

    pub(super) fn fold(&mut self, now: Time, event: NetworksEvent) {
        match event {
            NetworksEvent::News(news) => self.fold_news(news, now),
            NetworksEvent::Observed(observed) => self.fold_fact(observed),
            NetworksEvent::Peering(peering) => {
                let for_routings = |peering: &PeeringSummary| PeeringSummary {
                    deleting: None,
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
                            self.queue
                                .dirty
                                .extend(self.catalog.index.overlapping(*prefix).cloned());
                        }
                    }
                    _ => self.mark_all(),
                }
            }
        }
    }

    fn mark_all(&mut self) {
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
        let availability = |ledger: &Ledger| {
            [CUDNS, ADVERTISEMENTS].map(|source| ledger.availability(source.kind).clone())
        };
        let before = availability(&self.ledger);
        self.ledger.fold(news);
        if availability(&self.ledger) != before {
            self.mark_all();
        }

        let Some(key) = key else { return };
        if key.kind() == CUDNS.kind {
            self.read_network(&key);
        } else if key.kind() == ADVERTISEMENTS.kind {
            self.read_selectors();
        } else if key.kind() == self.api.names().routing_kind {
            let grace = self.catalog.carry_grace(
                &key,
                self.ledger.get(&key).map(|object| &object.uid),
                now,
            );
            self.read_routing(&key);
            self.catalog
                .advance_grace(&key, grace, self.ledger.is_listed(CUDNS.kind), now);
        }
    }

    fn read_network(&mut self, key: &ObjectKey) {
        let manager = self.api.names().manager;
        let stored = self
            .ledger
            .get(key)
            .map(|object| ovn::Network::read(object, manager, &self.selectors));
        let change = self.catalog.set_network(key, stored);
        self.queue.dirty.insert(key.clone());
        self.totals.route_changes += u64::from(change.affects_routes);
        for routing in &change.affected_routings {
            self.read_routing(routing);
        }
    }

    fn read_selectors(&mut self) {
        let selectors = advertisement::foreign_selectors(&self.ledger, self.api);
        if if_changed(&mut self.selectors, selectors).is_some() {
            let networks: Vec<_> = self.ledger.keys(CUDNS.kind).cloned().collect();
            for key in &networks {
                self.read_network(key);
            }
        }
    }

    fn read_routing(&mut self, key: &ObjectKey) {
        self.clear_outcome(key);
        let before = self.catalog.remove_routing(key);
        self.queue
            .dirty
            .extend(before.as_ref().map(|before| before.network.clone()));
        let Some(object) = self.ledger.get(key) else {
            return;
        };

        let mut routing = self.catalog.read_routing(self.api, key, object);
        routing.grace = before
            .as_ref()
            .map(|before| before.grace)
            .unwrap_or_default();
        let deletion_begins =
            routing.lifecycle.deleting && before.is_none_or(|before| !before.lifecycle.deleting);
        let other_version = &mut self.other_version;
        if deletion_begins && other_version.routings.availability == Availability::Missing {
            // Its CRD may have been installed since it was last looked for.
            other_version.routings.availability = Availability::Unknown;
            other_version.is_requested = false;
        }
        self.queue.dirty.insert(routing.network.clone());
        self.catalog.insert_routing(key, routing);
    }

    /// Takes a routing's last phase and timer out of the totals and the queue.
    fn clear_outcome(&mut self, key: &ObjectKey) {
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

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        while self.deadline().is_some_and(|at| at <= now) {
            self.queue
                .dirty
                .extend(self.queue.timers.pop_first().map(|(_, network)| network));
        }
        if let Some(peering) = self.peering.clone()
            && self
                .ledger
                .availability(self.api.names().routing_kind)
                .is_known()
        {
            let routings = u32::try_from(self.catalog.routings.len()).unwrap_or(u32::MAX);
            self.starting_until
                .get_or_insert(now + START_TIME_PER_ROUTING * routings);
            self.update_marked(&peering, now);
            self.send_totals(&peering);
        }
        let mut commands = send_wishes(&mut self.ledger);
        commands.append(&mut self.commands);
        commands
    }

    /// A pass marks a network again only when a promise, a count or the advertisement's state has
    /// changed. No event arrives meanwhile, so each network's promise is withdrawn at most once and
    /// made at most once, and the other two follow from the promises. That is why the loop ends.
    fn update_marked(&mut self, peering: &PeeringSummary, now: Time) {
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
                    self.queue.dirty.extend(self.catalog.set_claim(&key, claim));
                }
                batch.insert(key);
            }
            for key in &batch {
                self.update_network(key, peering, now);
            }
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
        } else if before.awaits_deletion != self.advertisement.awaits_deletion {
            self.queue.dirty.extend(self.queue.deleting.iter().cloned());
        }
    }

    fn update_network(&mut self, key: &ObjectKey, peering: &PeeringSummary, now: Time) {
        let Some(plan) = plan::plan(&self.observed(peering, now), key) else {
            return;
        };
        self.request_other_version(plan.needs_other_version);
        if matches!(plan.wait, Wait::For(_)) {
            self.other_version.awaited_by.insert(key.clone());
        }
        // An entry may have a routing's own key, if that routing names no network.
        let is_network = key.kind() == CUDNS.kind;
        if is_network {
            self.ledger.wish(key, plan.wish);
        }
        let is_settled = !is_network || self.ledger.is_settled(key);

        let Some(entry) = self.catalog.networks.get_mut(key) else {
            return;
        };
        let is_kept = plan.promise.is_some();
        if (is_kept || is_settled) && entry.promise != plan.promise {
            // A promise changes the claim, and so perhaps the holder. The routings wait for that.
            entry.promise = plan.promise;
            self.queue.dirty.insert(key.clone());
            return;
        }
        let mut tally = entry.count(is_kept);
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
        self.clear_outcome(key);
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

    /// Tells the other machines and the metrics whatever has changed.
    fn send_totals(&mut self, peering: &PeeringSummary) {
        let Totals {
            networks,
            phases,
            route_changes,
        } = self.totals;
        let routings = &self.catalog.routings;
        let remaining = peering.deleting.clone().map(|asked_by| RemainingRoutings {
            asked_by,
            count: routings.len(),
            names: routings
                .keys()
                .take(FEW)
                .map(|key| key.name().to_owned())
                .collect(),
        });
        let report = RoutingsReport {
            remaining,
            over_quota: networks.prefixes > ROUTES_PER_SERVER,
        };
        if let Some(report) = if_changed(&mut self.sent.report, report) {
            self.commands
                .push(Command::tell(ConfigEvent::Routings(report)));
        }

        let interest = if peering.cloud && networks.ours > 0 {
            RouteInterest {
                wanted: true,
                missing: networks.missing_routes > 0,
                revision: route_changes,
            }
        } else {
            RouteInterest::default()
        };
        if let Some(interest) = if_changed(&mut self.sent.route_interest, interest) {
            self.commands
                .push(Command::tell(PeerSyncEvent::RouteInterest(interest)));
        }
        if let Some(phases) = if_changed(&mut self.sent.phases, phases) {
            self.commands
                .push(Command::SetMetrics(Metrics::Routings(phases)));
        }
    }

    fn observed<'a>(&'a self, peering: &'a PeeringSummary, now: Time) -> Observed<'a> {
        Observed {
            now,
            api: self.api,
            ledger: &self.ledger,
            catalog: &self.catalog,
            namespaces: &self.namespaces,
            other_version: &self.other_version.routings,
            peering,
            routes: &self.routes,
            advertisement: &self.advertisement,
            starting_until: self.starting_until,
        }
    }
}
