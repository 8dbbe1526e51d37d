//! The peering plan: FRRConfigurations, wanted peers, and which may be replaced next.

mod cloud;
mod credentials;
mod findings;
mod frr_objects;
mod groups;
mod life_cycle;
mod observations;
mod peers;
mod rollout;
mod roster;
mod serve;
mod serve_frr;
mod serve_nodes;
mod situation;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::Ipv4Addr,
    time::Duration,
};

pub use roster::{Link, Member};
use serde::{Deserialize, Serialize};

use super::{
    Address, Command, Measure, Settings, changed, endpoint, forwarding, infancy::Infancy, networks,
    peer_sync, resource,
};
use crate::{
    Time,
    cloud::{EndpointId, Region, State, Topology},
    cluster::{self, Fact, frr, ovn},
    object::{Ledger, News, ObjectKey, Uid, Wish},
    runtime::{Observed, Slot},
    status::{Finding, Phase, Problem, Topic},
};

/// How long BGPSessionState may take to show the effect of a change.
const RELOAD: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    News(News),
    Observed(Observed<Fact>),
    Cloud(Box<peer_sync::View>),
    Endpoint(EndpointId, endpoint::Report),
    Forwarding(forwarding::Report),
    Routings(networks::Report),
}

impl Event {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::News(news) => news.slot(),
            Self::Observed(observed) => observed.slot(),
            Self::Cloud(_) => Slot::new("cloud"),
            Self::Endpoint(id, _) => Slot::per("endpoint", id.as_str()),
            Self::Forwarding(_) => Slot::new("forwarding"),
            Self::Routings(_) => Slot::new("routings"),
        }
    }

    pub(super) fn told(self) -> Command {
        Command::Tell(super::Event::Config(self))
    }
}

/// Counts for the metrics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    pub phase: Option<Phase>,
    pub cloud: bool,
    pub available: usize,
    pub pending: usize,
    pub deleting: usize,
    pub failed: usize,
    pub missing: usize,
    pub sessions_up: usize,
    pub sessions_down: usize,
}

/// The last decision's view of the peering, for the command line.
#[derive(Clone, Debug, Default)]
pub struct Overview {
    /// `None`: there is no configuration.
    pub phase: Option<Phase>,
    pub members: Vec<Member>,
    pub problems: Vec<(ObjectKey, Problem)>,
    pub quotas: Vec<crate::status::Quota>,
}

/// What is remembered of one configuration, and dropped with it.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Memory {
    uid: Option<Uid>,
    first_seen: Time,
    /// Its generation, and whether it was paused and being deleted, when last seen.
    stage: (i64, bool, bool),
    region: Option<Region>,
    found_enabled: Option<(bool, bool)>,
    groups: BTreeMap<String, groups::Memory>,
    /// The router node that each peer's address was last seen on.
    routers: BTreeMap<Ipv4Addr, cluster::NodeName>,
    /// Until then, a session that goes down may be doing as it was told.
    reloading_until: Time,
    over_quota: bool,
    #[serde(default)]
    infancy: Infancy,
    /// Its finalizer may be off already, so nothing may be made for it again, whatever routings come.
    #[serde(default)]
    released: bool,
}

/// All that one decision wants. What it leaves out is left alone.
#[derive(Default)]
struct Decision {
    wishes: BTreeMap<ObjectKey, Wish>,
    orders: BTreeMap<EndpointId, endpoint::Orders>,
    /// The orders of every other endpoint.
    sweep: endpoint::Orders,
    forwarding: forwarding::Orders,
    peering: networks::Peering,
    findings: Vec<(Topic, Finding)>,
    overview: Overview,
    commands: Vec<Command>,
    wake: Option<Time>,
}

/// Decides the peering plan, and the configuration's status.
///
/// **Guarantees:** nothing is made before the finalizer is in place, and the finalizer goes last; nothing is deleted on
/// incomplete knowledge; a change that drops sessions goes a zone, or a peer of each node, at a time.
/// **Assumes** that frr-k8s merges configurations as its webhook does, and that OVN's copies follow their source.
#[derive(Debug, Serialize, Deserialize)]
pub struct Config {
    settings: Settings,
    ledger: Ledger,
    seen: observations::Observations,
    existing: groups::Existing,
    network_operator: Option<ovn::NetworkOperator>,
    cloud: cloud::Cloud,
    routings: networks::Report,
    memory: Memory,
    /// The configuration vanished in its infancy, and its FRRConfigurations have yet to follow.
    #[serde(default)]
    abandoned: bool,
    wished: BTreeSet<ObjectKey>,
    watched: BTreeSet<String>,
    /// The node labels that any selector mentions.
    label_keys: BTreeSet<String>,
    sent_peering: Option<networks::Peering>,
    sent_census: Census,
    wake: Option<Time>,
    #[serde(skip)]
    overview: Overview,
    #[serde(skip)]
    session_changed: bool,
    /// Whether each event of this step was noise; `None` before the first.
    #[serde(skip)]
    only_noise: Option<bool>,
}

impl Config {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings,
            ledger: Ledger::new(Address::Config.contributor()),
            seen: Default::default(),
            existing: Default::default(),
            network_operator: None,
            cloud: Default::default(),
            routings: Default::default(),
            memory: Memory::default(),
            abandoned: false,
            wished: BTreeSet::new(),
            watched: BTreeSet::new(),
            label_keys: BTreeSet::new(),
            sent_peering: None,
            sent_census: Census::default(),
            wake: None,
            overview: Overview::default(),
            session_changed: false,
            only_noise: None,
        }
    }

    pub fn overview(&self) -> &Overview {
        &self.overview
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.cloud.topology()
    }

    /// Whether an event cannot change any decision.
    pub(super) fn is_noise(&self, event: &Event) -> bool {
        matches!(event, Event::Observed(observed) if self.seen.is_noise(observed, &self.label_keys))
    }

    pub(super) fn fold(&mut self, now: Time, event: Event) {
        self.only_noise = Some(self.only_noise != Some(false) && self.is_noise(&event));
        match event {
            Event::News(news) => {
                match &news {
                    News::Report(report)
                        if report.key.kind() == cluster::FRR_CONFIGURATIONS.kind =>
                    {
                        self.frr_changed(
                            report.key.name(),
                            report.object.as_deref().map(frr::Stored::read),
                            now,
                        );
                    }
                    News::Report(report) if report.key.kind() == cluster::NETWORK.kind => {
                        self.network_operator =
                            report.object.as_deref().map(ovn::NetworkOperator::read);
                    }
                    _ => {}
                }
                self.ledger.fold(news);
            }
            Event::Observed(observed) => self.session_changed |= self.seen.fold(observed),
            Event::Cloud(view) => self.cloud.see(*view),
            Event::Endpoint(id, report) => {
                self.cloud.endpoints.entry(id).or_default().report = report
            }
            Event::Forwarding(report) => self.cloud.checks = report,
            Event::Routings(report) => self.routings = report,
        }
    }

    fn frr_changed(&mut self, name: &str, stored: Option<frr::Stored>, now: Time) {
        let router = stored.as_ref().map(|stored| &stored.router);
        let former = self.existing.get(name).map(|stored| &stored.router);
        if let Some(group) = self
            .memory
            .groups
            .get_mut(name)
            .filter(|_| former != router)
        {
            self.cloud.recent_from = self.cloud.recent_from.max(now);
            group.changed = now;
            if former.is_some_and(|former| router.is_none_or(|router| router.clashes_with(former)))
            {
                self.memory.reloading_until = now + RELOAD;
            }
        }
        match stored {
            Some(stored) => self.existing.insert(name.to_owned(), stored),
            None => self.existing.remove(name),
        };
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        let names = self.settings.api.names();
        if self.only_noise.take() == Some(true) {
            return Vec::new();
        }
        if !self.ledger.availability(names.config_kind).is_known() {
            self.wake = None;
            return Vec::new();
        }
        let mut decision = Decision::default();
        self.decide_configurations(&mut decision, now);

        let mut commands = decision.commands;
        for key in mem::replace(&mut self.wished, decision.wishes.keys().cloned().collect()) {
            decision.wishes.entry(key).or_default();
        }
        for (key, wish) in decision.wishes {
            self.ledger.wish(&key, wish);
        }
        commands.extend(resource::wishes(&mut self.ledger));
        commands.extend(self.cloud.order_endpoints(|id| {
            decision
                .orders
                .remove(id)
                .unwrap_or_else(|| decision.sweep.clone())
        }));
        commands.extend(self.cloud.order_forwarding(decision.forwarding));
        commands.extend(self.cloud.await_listing());
        commands.extend(
            (mem::take(&mut self.session_changed) && self.cloud.view().is_some())
                .then(|| peer_sync::Event::Hint.told()),
        );
        commands.extend(
            changed(&mut self.sent_peering, Some(decision.peering))
                .flatten()
                .map(|peering| networks::Event::Peering(peering).told()),
        );
        (self.overview, self.wake) = (decision.overview, decision.wake);
        let census = self.census();
        commands.extend(
            changed(&mut self.sent_census, census)
                .map(|census| Command::Measure(Measure::Peering(census))),
        );
        commands
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.wake
    }

    /// Starts an on-demand feed, once.
    fn watch(&mut self, kind: &str) -> Option<Command> {
        self.watched
            .insert(kind.to_owned())
            .then(|| Command::Watch(kind.into()))
    }

    fn census(&self) -> Census {
        let peers = |state| {
            self.cloud
                .ours()
                .filter(|(_, peer)| peer.state == state)
                .count()
        };
        let links = |test: fn(&&Link) -> bool| {
            self.overview
                .members
                .iter()
                .flat_map(Member::wanted_links)
                .filter(test)
                .count()
        };
        Census {
            phase: self.overview.phase,
            cloud: self.cloud.view().is_some(),
            available: peers(State::Available),
            pending: peers(State::Pending),
            deleting: peers(State::Deleting),
            failed: peers(State::Failed),
            missing: links(|link| {
                link.endpoint.is_some() && link.up.is_some() && link.peer.is_none()
            }),
            sessions_up: links(|link| link.up == Some(true)),
            sessions_down: links(|link| link.up == Some(false)),
        }
    }
}

impl Decision {
    fn find(&mut self, topic: Topic, finding: impl Into<Finding>) {
        self.findings.push((topic, finding.into()));
    }

    fn wake_at(&mut self, time: Option<Time>) {
        self.wake = self.wake.into_iter().chain(time).min();
    }
}
