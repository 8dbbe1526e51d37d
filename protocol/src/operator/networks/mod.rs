//! The networks machine: routings, their ClusterUserDefinedNetworks, and the RouteAdvertisements
//! that they share.
//!
//! [`events`] stores what the machine hears, and marks the networks that this affects. In each
//! decision, [`update`] runs these pure steps for the marked networks only:
//!
//! | Step | Decides |
//! |---|---|
//! | [`claim`] | Which routing holds the network, and which subnets it reserves |
//! | [`plan`] | Whether the network is kept, deleted or left alone |
//! | [`reference`] | Whether a user's own network is advertised |
//! | [`status`] | The conditions of each routing that names it |
//! | [`report`] | That routing's finalizer and status |
//!
//! [`advertisement`] decides about the shared RouteAdvertisements from the totals of all networks.
//! [`host_routing`] and [`budget`] decide what the host-routes machine is told.

mod advertisement;
mod budget;
mod catalog;
mod claim;
mod entry;
mod events;
mod host_routing;
mod index;
mod objection;
mod observed;
mod overview;
mod plan;
mod pods;
mod reference;
mod report;
#[cfg(test)]
mod samples;
mod status;
mod totals;
mod update;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use budget::Budget;
use catalog::Catalog;
use host_routing::HostRouted;
use ipnet::IpNet;
use observed::{AdvertisementState, Mentions, Observed};
pub use overview::{HeldNetwork, Overview};
use pods::Pods;
use serde::{Deserialize, Serialize};
use totals::{Sent, Totals};

use super::{
    live_reads::LiveReads,
    messages::{Address, Command, LastRead, PeeringSummary, Reader, RouterNodes},
    resource::send_wishes,
};
use crate::{
    ApiVersion, Time,
    cloud::Routes,
    cluster::{Selector, WORKLOADS},
    object::{Ledger, ObjectKey},
    pace::{Bucket, Rate},
    runtime::Availability,
};

/// About how long each waiting routing adds to a start.
const START_TIME_PER_ROUTING: Duration = Duration::from_millis(30);
/// Much of a step's work is for all networks together, so a long burst of events is taken in batches.
const STEP_RATE: Rate = Rate {
    burst: 20,
    interval: Duration::from_millis(100),
};

/// **Guarantees:**
/// - A network is deleted only when the routing that holds it is, and no pod uses it.
/// - A network that a routing only refers to is never written.
/// - A new network overlaps nothing that is known.
/// - An event costs work for the routings that it affects, not for all.
///
/// **Assumes** that OVN keeps a network while pods use it, and states its verdicts in conditions.
#[derive(Debug, Serialize, Deserialize)]
pub struct Networks {
    api: ApiVersion,
    ledger: Ledger,
    catalog: Catalog,
    namespaces: Mentions,
    other_version: OtherVersion,
    pods: Pods,
    reads: LiveReads,
    peering: Option<PeeringSummary>,
    routes: LastRead<Routes>,
    /// By which other people's RouteAdvertisements select networks.
    selectors: Vec<Selector>,
    advertisement: AdvertisementState,
    /// The subnets that every router announces for each referenced network.
    referenced_subnets: BTreeMap<ObjectKey, Vec<IpNet>>,
    routers: Option<RouterNodes>,
    host_routed: HostRouted,
    budget: Budget,
    queue: WorkQueue,
    totals: Totals,
    /// Until then, a routing that has no status is not given one that only reports progress.
    starting_until: Option<Time>,
    sent: Sent,
    #[serde(default)]
    step_limit: Bucket,
    #[serde(skip)]
    commands: Vec<Command>,
}

/// The routings of the API version that is not served. They are followed only once they matter.
#[derive(Debug, Default, Serialize, Deserialize)]
struct OtherVersion {
    routings: Mentions,
    /// Whether they have been asked for since the last routing began to be deleted.
    is_requested: bool,
    /// The networks whose deletion waits for them.
    awaited_by: BTreeSet<ObjectKey>,
}

/// The networks that have to be looked at, now or later.
#[derive(Debug, Default, Serialize, Deserialize)]
struct WorkQueue {
    dirty: BTreeSet<ObjectKey>,
    /// The routings that have changed, each after a network that it names or named.
    routings: BTreeSet<(ObjectKey, ObjectKey)>,
    /// Every network that overlaps one of these is affected.
    subnets: BTreeSet<IpNet>,
    /// Those of routings that are being deleted.
    deleting: BTreeSet<ObjectKey>,
    timers: BTreeSet<(Time, ObjectKey)>,
}

impl Networks {
    pub(super) fn new(api: ApiVersion) -> Self {
        Self {
            api,
            ledger: Ledger::new(Address::Networks.contributor()),
            catalog: Catalog::default(),
            namespaces: Mentions::default(),
            other_version: OtherVersion::default(),
            pods: Pods::default(),
            reads: LiveReads::default(),
            peering: None,
            routes: LastRead::default(),
            selectors: Vec::new(),
            advertisement: AdvertisementState::default(),
            referenced_subnets: BTreeMap::new(),
            routers: None,
            host_routed: HostRouted::default(),
            budget: Budget::default(),
            queue: WorkQueue::default(),
            totals: Totals::default(),
            starting_until: None,
            sent: Sent::default(),
            step_limit: Bucket::default(),
            commands: Vec::new(),
        }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.next_timer()
            .into_iter()
            .chain(self.reads.deadline())
            .min()
    }

    pub(super) fn not_before(&self) -> Time {
        self.step_limit.ready_at(STEP_RATE)
    }

    fn next_timer(&self) -> Option<Time> {
        self.queue.timers.first().map(|(at, _)| *at)
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        self.step_limit.take(STEP_RATE, now);
        while self.next_timer().is_some_and(|at| at <= now) {
            self.queue
                .dirty
                .extend(self.queue.timers.pop_first().map(|(_, network)| network));
        }
        if let Some(peering) = self.peering.clone().filter(|_| self.can_decide()) {
            let routings = u32::try_from(self.catalog.routings.len()).unwrap_or(u32::MAX);
            self.starting_until
                .get_or_insert(now + START_TIME_PER_ROUTING * routings);
            self.queue.dirty.extend(self.budget.waiting.keys().cloned());
            self.update_marked(&peering, now);
            self.send_totals(&peering);
            self.send_host_routings(&peering, now);
            self.request_pods(&peering);
        }
        self.commands
            .extend(self.reads.begin(Reader::Networks, now));
        let mut commands = send_wishes(&mut self.ledger);
        commands.append(&mut self.commands);
        commands
    }

    /// Once the routings have been listed, a feed that fails must not leave their statuses standing.
    fn can_decide(&self) -> bool {
        match self.ledger.availability(self.api.names().routing_kind) {
            Availability::Listed | Availability::Missing => true,
            Availability::Failing(_) | Availability::Forbidden => self.starting_until.is_some(),
            Availability::Unknown => false,
        }
    }

    /// Pods decide which of a cloud's nodes must forward, whether a network may be deleted, and
    /// whether a Layer3 network can be reached.
    fn request_pods(&mut self, peering: &PeeringSummary) {
        let has_networks =
            !self.catalog.routings.is_empty() || self.totals.networks.advertised() > 0;
        let is_needed = (peering.cloud && has_networks)
            || !self.queue.deleting.is_empty()
            || self.totals.networks.layer3 > 0;
        if is_needed && !self.pods.is_requested {
            self.pods.is_requested = true;
            self.commands.push(Command::Watch(WORKLOADS.kind.into()));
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
            pods: &self.pods,
            reads: &self.reads,
            peering,
            routes: &self.routes,
            advertisement: &self.advertisement,
            routers: self.routers.as_ref(),
            host_routes: &self.host_routed.reports,
            spare_routes: self.budget.spare(self.totals.networks.prefixes),
            starting_until: self.starting_until,
        }
    }
}
