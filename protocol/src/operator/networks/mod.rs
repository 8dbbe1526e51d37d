//! Routings, their networks, and the shared RouteAdvertisements.

mod advertisement;
mod claims;
mod findings;
mod index;
mod settle;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use claims::{Site, Tally};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    Address, Command, Measure, changed, config,
    infancy::Infancy,
    peer_sync::{self, Part, Prefixes},
    resource::{self, Life},
};
use crate::{
    ApiVersion, Time,
    api::{Invalid, NetworkName, NetworkSpec},
    cloud::{ROUTES_PER_SERVER, Route, Routes},
    cluster::{ADVERTISEMENTS, CUDNS, Fact, Metadata, Selector, ovn},
    object::{Ledger, News, Object, ObjectKey, Uid},
    runtime::{Availability, Observed, Slot},
    status::{Phase, Problem},
    text::FEW,
};

/// About what one routing adds to a start that finds many waiting.
const RUSH_PER_ROUTING: Duration = Duration::from_millis(30);

/// Whether new networks may be made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Gate {
    #[default]
    Unknown,
    NoConfiguration,
    NotApplied,
    Open,
}

/// All that routings need to know of the configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peering {
    pub gate: Gate,
    /// The cluster is on this platform, which is not ours to touch.
    pub unsupported: Option<String>,
    pub cloud: bool,
    /// Whether any session may be up. `None`: not known yet.
    pub sessions: Option<bool>,
    pub reserved: Vec<(IpNet, ovn::Reserved)>,
    /// This configuration is being deleted, and wants to know which routings remain.
    pub leaving: Option<Uid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remaining {
    pub asked_by: Uid,
    pub count: usize,
    pub names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub remaining: Option<Remaining>,
    pub over_quota: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    News(News),
    Observed(Observed<Fact>),
    Peering(Peering),
    Routes(Part<Routes>),
}

impl Event {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::News(news) => news.slot(),
            Self::Observed(observed) => observed.slot(),
            Self::Peering(_) => Slot::new("peering"),
            Self::Routes(_) => Slot::new("routes"),
        }
    }

    pub(super) fn told(self) -> Command {
        Command::Tell(super::Event::Networks(self))
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Routing {
    life: Life,
    spec: Result<NetworkSpec, Invalid>,
    site: ObjectKey,
    #[serde(default)]
    infancy: Infancy,
    phase: Option<Phase>,
    /// When its status may change though nothing else does.
    overdue_at: Option<Time>,
    #[serde(skip)]
    problems: Vec<Problem>,
}

/// The last decision's view of one routing, for the command line.
pub struct Overview<'a> {
    pub name: &'a str,
    pub network: Option<&'a NetworkName>,
    pub phase: Option<Phase>,
    pub subnets: Vec<(IpNet, Option<&'a Route>)>,
    pub problems: &'a [Problem],
}

/// How many objects name each network.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Mentions {
    availability: Availability,
    by: BTreeMap<ObjectKey, NetworkName>,
    counts: BTreeMap<NetworkName, usize>,
}

impl Mentions {
    /// Returns the networks that are affected.
    fn set(&mut self, key: ObjectKey, network: Option<NetworkName>) -> Vec<NetworkName> {
        let former = self.by.remove(&key);
        if let Some((former, count)) = former
            .as_ref()
            .and_then(|former| self.counts.remove_entry(former))
            .filter(|(_, count)| *count > 1)
        {
            self.counts.insert(former, count - 1);
        }
        if let Some(network) = &network {
            *self.counts.entry(network.clone()).or_default() += 1;
            self.by.insert(key, network.clone());
        }
        former.into_iter().chain(network).collect()
    }
}

/// Decides which routing holds which network, and each routing's status.
///
/// **Guarantees:** a network is deleted only when the routing that holds it is; a new network overlaps nothing that is
/// known; an event costs work for the routings that it affects, not for all.
/// **Assumes** that OVN keeps a network while pods use it, and states its verdicts in conditions.
#[derive(Debug, Serialize, Deserialize)]
pub struct Networks {
    api: ApiVersion,
    ledger: Ledger,
    routings: BTreeMap<ObjectKey, Routing>,
    sites: BTreeMap<ObjectKey, Site>,
    index: index::Index,
    /// The site that each routing's UID is annotated on, which outlasts an edit of the network's name.
    annotated: BTreeMap<Uid, ObjectKey>,
    by_uid: BTreeMap<Uid, ObjectKey>,
    namespaces: Mentions,
    /// The routings of the generation that is not served.
    unserved: Mentions,
    /// Whether that kind has been looked for since the last routing began to be deleted.
    unserved_asked: bool,
    awaiting_unserved: BTreeSet<ObjectKey>,
    peering: Option<Peering>,
    routes: Part<Routes>,
    selectors: Vec<Selector>,
    advertisement: advertisement::Standing,
    dirty: BTreeSet<ObjectKey>,
    /// The sites of routings that are being deleted.
    leaving: BTreeSet<ObjectKey>,
    timers: BTreeSet<(Time, ObjectKey)>,
    totals: Tally,
    phases: [usize; 4],
    route_changes: u64,
    /// Until then, a routing that has no status yet is not given one that only reports progress.
    rush_until: Option<Time>,
    sent_phases: [usize; 4],
    sent_prefixes: Prefixes,
    sent_report: Report,
    #[serde(skip)]
    commands: Vec<Command>,
}

fn site_of(network: &str) -> ObjectKey {
    CUDNS.key(&format!("{}{network}", ovn::NETWORK_PREFIX))
}

impl Networks {
    pub(super) fn new(api: ApiVersion) -> Self {
        Self {
            api,
            ledger: Ledger::new(Address::Networks.contributor()),
            routings: BTreeMap::new(),
            sites: BTreeMap::new(),
            index: Default::default(),
            annotated: BTreeMap::new(),
            by_uid: BTreeMap::new(),
            namespaces: Mentions::default(),
            unserved: Mentions::default(),
            unserved_asked: false,
            awaiting_unserved: BTreeSet::new(),
            peering: None,
            routes: Part::default(),
            selectors: Vec::new(),
            advertisement: Default::default(),
            dirty: BTreeSet::new(),
            leaving: BTreeSet::new(),
            timers: BTreeSet::new(),
            totals: Tally::default(),
            phases: [0; 4],
            route_changes: 0,
            rush_until: None,
            sent_phases: [0; 4],
            sent_prefixes: Prefixes::default(),
            sent_report: Report::default(),
            commands: Vec::new(),
        }
    }

    pub fn overview(&self) -> impl Iterator<Item = Overview<'_>> {
        self.routings.iter().map(|(key, routing)| {
            let (spec, site) = (
                routing.spec.as_ref().ok(),
                self.sites
                    .get(&routing.site)
                    .filter(|site| site.holder.as_ref() == Some(key)),
            );
            let stored = site.and_then(|site| site.stored.as_ref());
            let subnets = stored
                .map(|stored| &stored.subnets)
                .or(spec.map(|spec| &spec.subnets))
                .into_iter()
                .flatten();
            let subnets = subnets
                .map(|subnet| (*subnet, stored.and(self.route(subnet))))
                .collect();
            Overview {
                name: key.name(),
                network: spec.map(|spec| &spec.name),
                phase: routing.phase,
                subnets,
                problems: &routing.problems,
            }
        })
    }

    fn route(&self, subnet: &IpNet) -> Option<&Route> {
        self.routes.value.as_ref()?.get(&subnet.trunc())
    }

    fn touch_all(&mut self) {
        self.dirty.extend(self.sites.keys().cloned());
    }

    pub(super) fn fold(&mut self, now: Time, event: Event) {
        match event {
            Event::News(news) => self.news(news, now),
            Event::Observed(Observed::Kind(kind, availability))
                if kind.as_str() == crate::cluster::NAMESPACES.kind =>
            {
                self.namespaces.availability = availability;
                self.touch_all();
            }
            Event::Observed(Observed::Kind(_, availability)) => {
                self.unserved.availability = availability;
                self.dirty.append(&mut self.awaiting_unserved);
            }
            Event::Observed(Observed::Fact(key, fact)) => {
                let mentions = if key.kind() == crate::cluster::NAMESPACES.kind {
                    &mut self.namespaces
                } else {
                    &mut self.unserved
                };
                let network =
                    if let Some(Fact::Namespace(network) | Fact::Unserved(Some(network))) = fact {
                        Some(network)
                    } else {
                        None
                    };
                self.dirty.extend(
                    mentions
                        .set(key, network)
                        .iter()
                        .map(|network| site_of(network.as_str())),
                );
            }
            Event::Peering(peering) => {
                let for_routings = |peering: &Peering| Peering {
                    leaving: None,
                    ..peering.clone()
                };
                if self.peering.as_ref().map(for_routings) != Some(for_routings(&peering)) {
                    self.touch_all();
                }
                self.peering = Some(peering);
            }
            Event::Routes(routes) => {
                match (self.routes.value.as_deref(), routes.value.as_deref()) {
                    (Some(old), Some(new)) if self.routes.failure == routes.failure => {
                        let moved = old
                            .keys()
                            .chain(new.keys())
                            .filter(|prefix| old.get(prefix) != new.get(prefix));
                        self.dirty.extend(
                            moved
                                .flat_map(|prefix| self.index.overlapping(*prefix))
                                .cloned(),
                        );
                    }
                    _ => self.touch_all(),
                }
                self.routes = routes;
            }
        }
    }

    fn news(&mut self, news: News, now: Time) {
        let key = if let News::Report(report) = &news {
            Some(report.key.clone())
        } else {
            None
        };
        let known = |ledger: &Ledger| {
            [CUDNS, ADVERTISEMENTS].map(|source| ledger.availability(source.kind).clone())
        };
        let before = known(&self.ledger);
        self.ledger.fold(news);
        if known(&self.ledger) != before {
            self.touch_all();
        }
        match key {
            Some(key) if key.kind() == CUDNS.kind => self.read_network(&key),
            Some(key) if key.kind() == ADVERTISEMENTS.kind => self.read_advertisements(),
            Some(key) => self.age_routing(&key, now),
            None => {}
        }
    }

    fn read_network(&mut self, key: &ObjectKey) {
        let stored = self
            .ledger
            .get(key)
            .map(|object| ovn::Network::read(object, self.api.names().manager, &self.selectors));
        let site = self.sites.entry(key.clone()).or_default();
        let announced = |stored: &Option<ovn::Network>| {
            stored
                .as_ref()
                .filter(|stored| stored.ours)
                .map(|stored| (stored.advertised, stored.verdict.clone()))
        };
        self.route_changes += u64::from(announced(&site.stored) != announced(&stored));
        let holder = |stored: &Option<ovn::Network>| {
            stored.as_ref().filter(|stored| stored.ours)?.holder.clone()
        };
        let (former, new) = (holder(&site.stored), holder(&stored));
        site.stored = stored;
        self.dirty.insert(key.clone());
        if former != new {
            if let Some(former) = former
                .as_ref()
                .filter(|former| self.annotated.get(former) == Some(key))
            {
                self.annotated.remove(former);
            }
            self.annotated
                .extend(new.clone().map(|uid| (uid, key.clone())));
            let affected: Vec<_> = former
                .iter()
                .chain(&new)
                .filter_map(|uid| self.by_uid.get(uid))
                .cloned()
                .collect();
            for routing in &affected {
                self.read_routing(routing);
            }
        }
    }

    fn age_routing(&mut self, key: &ObjectKey, now: Time) {
        let mut infancy = Infancy::default();
        if let Some(former) = self.routings.get(key) {
            if self
                .ledger
                .get(key)
                .is_some_and(|object| object.uid == former.life.uid)
            {
                infancy = former.infancy;
            } else if former.infancy.lasts(now) {
                self.sites
                    .entry(former.site.clone())
                    .or_default()
                    .abandoned_by = Some(former.life.uid.clone());
            }
        }
        self.read_routing(key);
        if let Some(routing) = self.routings.get_mut(key) {
            let bare = self.ledger.is_listed(CUDNS.kind)
                && self.sites.get(&routing.site).is_none_or(Site::is_vacant);
            routing.infancy = infancy.see(&routing.life, bare, now);
        }
    }

    fn read_routing(&mut self, key: &ObjectKey) {
        let former = self.routings.remove(key);
        if let Some(former) = &former {
            self.by_uid.remove(&former.life.uid);
            self.sites
                .entry(former.site.clone())
                .or_default()
                .routings
                .retain(|other| other != key);
            self.dirty.insert(former.site.clone());
            if let Some(phase) = former.phase {
                self.phases[phase as usize] -= 1;
            }
            if let Some(at) = former.overdue_at {
                self.timers.remove(&(at, former.site.clone()));
            }
        }
        let Some(mut routing) = self.ledger.get(key).map(|object| self.parse(key, object)) else {
            return;
        };
        routing.infancy = former
            .as_ref()
            .map(|former| former.infancy)
            .unwrap_or_default();
        if routing.life.deleting
            && former.is_none_or(|former| !former.life.deleting)
            && self.unserved.availability == Availability::Missing
        {
            // The other generation may have been installed since it was last looked for.
            (self.unserved.availability, self.unserved_asked) = (Availability::Unknown, false);
        }
        let site = self.sites.entry(routing.site.clone()).or_default();
        site.routings.reserve_exact(1);
        site.routings.push(key.clone());
        self.dirty.insert(routing.site.clone());
        self.by_uid.insert(routing.life.uid.clone(), key.clone());
        self.routings.insert(key.clone(), routing);
    }

    fn parse(&self, key: &ObjectKey, object: &Object) -> Routing {
        let content = object.content.value();
        let life = Life::of(
            object,
            &Metadata::deserialize(&content["metadata"]).unwrap_or_default(),
            self.api.names().routing_finalizer,
        );
        let spec = self.api.routing_spec(&content["spec"]);
        let named = content["spec"]["network"]["name"]
            .as_str()
            .filter(|name| !name.contains('/'))
            .map(site_of);
        let holds = |site: &ObjectKey| {
            self.sites
                .get(site)
                .and_then(|site| site.stored.as_ref()?.holder.as_ref())
                == Some(&life.uid)
        };
        // One whose network cannot be told has a site to itself.
        let site = named
            .clone()
            .filter(holds)
            .or_else(|| self.annotated.get(&life.uid).cloned())
            .or(named)
            .unwrap_or_else(|| key.clone());
        Routing {
            life,
            spec,
            site,
            infancy: Infancy::default(),
            phase: None,
            overdue_at: None,
            problems: Vec::new(),
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        while let Some((_, site)) = self
            .timers
            .first()
            .filter(|(at, _)| *at <= now)
            .cloned()
            .and_then(|_| self.timers.pop_first())
        {
            self.dirty.insert(site);
        }
        if let Some(peering) = self.peering.clone().filter(|_| {
            self.ledger
                .availability(self.api.names().routing_kind)
                .is_known()
        }) {
            self.rush_until.get_or_insert(
                now + RUSH_PER_ROUTING * u32::try_from(self.routings.len()).unwrap_or(u32::MAX),
            );
            loop {
                self.keep_advertisement(&peering);
                if self.dirty.is_empty() {
                    break;
                }
                // Every claim is brought up to date before any network is let through on the strength of them.
                let mut batch = BTreeSet::new();
                while let Some(site) = self.dirty.pop_first() {
                    self.bid(&site);
                    batch.insert(site);
                }
                for site in &batch {
                    self.settle(site, &peering, now);
                }
            }
            self.report(&peering);
        }
        resource::wishes(&mut self.ledger)
            .chain(mem::take(&mut self.commands))
            .collect()
    }

    fn report(&mut self, peering: &Peering) {
        let names = || {
            self.routings
                .keys()
                .take(FEW)
                .map(|key| key.name().to_owned())
                .collect()
        };
        let remaining = peering.leaving.clone().map(|asked_by| Remaining {
            asked_by,
            count: self.routings.len(),
            names: names(),
        });
        let report = Report {
            remaining,
            over_quota: self.totals.prefixes > ROUTES_PER_SERVER,
        };
        self.commands.extend(
            changed(&mut self.sent_report, report)
                .map(|report| config::Event::Routings(report).told()),
        );
        let wanted = peering.cloud && self.totals.ours > 0;
        let prefixes = if wanted {
            Prefixes {
                wanted,
                missing: self.totals.missing_routes > 0,
                revision: self.route_changes,
            }
        } else {
            Prefixes::default()
        };
        self.commands.extend(
            changed(&mut self.sent_prefixes, prefixes)
                .map(|prefixes| peer_sync::Event::Prefixes(prefixes).told()),
        );
        self.commands.extend(
            changed(&mut self.sent_phases, self.phases)
                .map(|phases| Command::Measure(Measure::Routings(phases))),
        );
    }

    /// Whether the routings of the other generation are known, asking for them if they are not.
    fn knows_unserved(&mut self) -> bool {
        if !mem::replace(&mut self.unserved_asked, true) {
            self.commands
                .push(Command::Watch(self.api.other().names().routing_kind.into()));
        }
        self.unserved.availability.is_known()
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at)
    }
}
