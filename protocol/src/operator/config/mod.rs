//! The config machine: FRRConfigurations, desired peers, drains, rollouts and the configuration's status.
//!
//! [`Config`] stores what it hears. Each decision then runs these pure steps, in this order:
//!
//! | Step | Decides |
//! |---|---|
//! | [`lifecycle`] | Whether the configuration is served, invalid or being deleted |
//! | [`scope`] | Where in the cloud to read |
//! | [`routers`] | The router nodes, and the sessions that each should have |
//! | [`groups`] | The FRRConfigurations that are wanted, unless [`holds`] keeps them as they are |
//! | [`drain`] | Which nodes are to stop announcing, given what [`loading`] knows of the others |
//! | [`rollout`] | Which nodes may take new settings now |
//! | [`frr`] | The writes that lead there without a gap |
//! | [`peers`] | The desired peers, with [`replacement`] |
//! | [`status`] | The conditions |
//!
//! [`plan`] joins the six steps in the middle with [`forwarding`] and [`restarts`]. For a configuration that is being
//! deleted, it calls [`cleanup`] in their place.

mod cleanup;
mod connect_timer;
mod credentials;
mod drain;
mod forwarding;
mod frr;
mod group;
mod groups;
mod holds;
mod lifecycle;
mod loading;
mod metrics;
mod observed;
mod outgoing;
mod overview;
mod ovn_restart;
mod owners;
mod peers;
mod plan;
mod replacement;
mod report;
mod restarts;
mod rollout;
mod router_node;
mod routers;
#[cfg(test)]
mod samples;
mod scope;
mod speakers;
mod status;
mod summary;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use ipnet::IpNet;
use metrics::SentMetrics;
use observed::{CloudState, ClusterFacts, FrrObjects, Memory, Observed, Resource};
pub use overview::{Overview, Paths, Risk};
use plan::Plan;
use report::Report;
pub use router_node::{ExpectedSession, RouterNode};
use serde::{Deserialize, Serialize};

use super::{
    finalizer_grace::FinalizerGrace,
    live_reads::LiveReads,
    messages::{
        Address, Command, ConfigEvent, HostRoutesEvent, NetworksEvent, NodeForwarding,
        PeerSyncEvent, PeeringSummary, Reader, RecorderEvent, RouterNodes, RoutingsReport,
        Speakers, Subject, if_changed,
    },
    resource::{send_wishes, warn},
    settings::Settings,
};
use crate::{
    Time,
    cloud::{Provider, Topology},
    cluster::{
        FRR_CONFIGURATIONS, NETWORK, crd_of, frr::Stored, host_routes, ovn::NetworkOperator,
    },
    object::{Ledger, News, ObjectKey, Wish},
    status::Phase,
};

/// **Guarantees:**
/// - Nothing is created before the finalizer is in place, and the finalizer is removed last.
/// - Nothing is deleted on incomplete knowledge.
/// - A change that drops sessions goes one node, or one peer of each node, at a time.
/// - A node is drained only while another announces.
///
/// **Assumes** that frr-k8s merges configurations as its webhook does, and that OVN's copies follow
/// their source.
#[derive(Debug, Serialize, Deserialize)]
pub struct Config {
    settings: Settings,
    ledger: Ledger,
    facts: ClusterFacts,
    frr_objects: FrrObjects,
    network_operator: Option<NetworkOperator>,
    cloud: CloudState,
    routings: RoutingsReport,
    memory: Memory,
    reads: LiveReads,
    /// Whether the configurations have ever been listed. After that, a failing feed stops no decision.
    was_listed: bool,
    /// The configuration vanished within its finalizer's grace, and its FRRConfigurations have yet
    /// to be deleted.
    abandoned: bool,
    last: LastDecision,
    #[serde(skip)]
    step: Step,
}

/// What the last decision left behind.
#[derive(Debug, Default, Serialize, Deserialize)]
struct LastDecision {
    /// The objects that it had a wish about.
    wished: BTreeSet<ObjectKey>,
    /// The on-demand kinds whose feeds have been started.
    watched: BTreeSet<String>,
    /// The node labels that any selector mentions.
    label_keys: BTreeSet<String>,
    sent_peering: Option<PeeringSummary>,
    sent_forwarding: NodeForwarding,
    sent_speakers: Option<Speakers>,
    sent_routers: Option<RouterNodes>,
    sent_metrics: SentMetrics,
    wake: Option<Time>,
    #[serde(skip)]
    overview: Overview,
}

/// What the events of the current step have come to.
#[derive(Debug, Default)]
struct Step {
    session_changed: bool,
    /// Whether none of them can change the decision. `None` before the first.
    only_noise: Option<bool>,
}

/// The output of one decision, as it is gathered.
#[derive(Default)]
struct Output {
    commands: Vec<Command>,
    wishes: BTreeMap<ObjectKey, Wish>,
    overview: Overview,
    wake: Option<Time>,
}

impl Config {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            settings,
            ledger: Ledger::new(Address::Config.contributor()),
            facts: ClusterFacts::default(),
            frr_objects: FrrObjects::new(),
            network_operator: None,
            cloud: CloudState::default(),
            routings: RoutingsReport::default(),
            memory: Memory::default(),
            reads: LiveReads::default(),
            was_listed: false,
            abandoned: false,
            last: LastDecision::default(),
            step: Step::default(),
        }
    }

    pub fn overview(&self) -> &Overview {
        &self.last.overview
    }

    /// Which nodes announce each of these subnets. `None` if nothing shows that.
    pub fn paths(&self, subnets: &BTreeSet<IpNet>, now: Time) -> Option<BTreeMap<IpNet, Paths>> {
        overview::paths(&self.observed(now), &self.last.overview.routers, subnets)
    }

    /// Whether each node that runs a pod of an advertised network forwards.
    pub fn forwarding(&self) -> &NodeForwarding {
        &self.last.sent_forwarding
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.cloud.topology()
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.last
            .wake
            .into_iter()
            .chain(self.reads.deadline())
            .min()
    }

    /// Whether the event cannot change any decision.
    pub(super) fn is_noise(&self, event: &ConfigEvent) -> bool {
        if let ConfigEvent::News(News::Report(report)) = event {
            // A host route comes or goes, and its node's settings stay.
            let before = self.frr_objects.get(report.key.name());
            let before = before
                .filter(|before| host_routes::is_key(&report.key) && before.has_host_routes());
            return before
                .zip(report.object.as_ref())
                .is_some_and(|(before, object)| *before == Stored::read(object));
        }
        matches!(event, ConfigEvent::Observed(observed) if self.facts.is_noise(observed, &self.last.label_keys))
    }

    pub(super) fn fold(&mut self, now: Time, event: ConfigEvent) {
        self.step.only_noise = Some(self.step.only_noise != Some(false) && self.is_noise(&event));
        match event {
            ConfigEvent::News(news) => {
                if let News::Report(report) = &news {
                    let object = report.object.as_deref();
                    if report.key.kind() == FRR_CONFIGURATIONS.kind {
                        self.store_frr_object(report.key.name(), object.map(Stored::read), now);
                    } else if report.key.kind() == NETWORK.kind {
                        self.network_operator = object.map(NetworkOperator::read);
                    }
                }
                self.ledger.fold(news);
            }
            ConfigEvent::Observed(observed) => {
                self.step.session_changed |= self.facts.fold(observed)
            }
            ConfigEvent::Cloud(view) => self.cloud.store_view(*view),
            ConfigEvent::Peers(set, report) => {
                self.cloud.writers.entry(set).or_default().report = report
            }
            ConfigEvent::Forwarding(report) => self.cloud.forwarding = report,
            ConfigEvent::Routings(report) => self.routings = report,
            ConfigEvent::Read(key, result) => self.reads.fold(&key, result),
        }
    }

    fn store_frr_object(&mut self, name: &str, stored: Option<Stored>, now: Time) {
        let before = self.frr_objects.remove(name);
        let is_ours = |stored: &Stored| stored.is_managed_by(self.settings.api.names().manager);
        if before.iter().chain(&stored).any(is_ours) && before != stored {
            self.cloud.require_listing_from(now);
            if stored.is_none() {
                self.memory.object_vanished_at = Some(now);
            }
        }
        if let Some(stored) = stored {
            self.frr_objects.insert(name.to_owned(), stored);
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        let is_due = self.deadline().is_some_and(|at| at <= now);
        if self.step.only_noise.take() == Some(true) && !is_due {
            return Vec::new();
        }
        let api = self.settings.api;
        self.was_listed |= self.ledger.availability(api.names().config_kind).is_known();
        if !self.was_listed {
            return Vec::new();
        }

        let mut output = Output::default();
        let (served, misnamed) = Resource::read_all(&self.ledger, api);
        for resource in &misnamed {
            self.publish(resource, report::misnamed(api, resource, now), &mut output);
        }
        let (plan, summary) = match &served {
            Some(resource) => self.decide_configuration(resource, now, &mut output),
            None => self.decide_without_configuration(now, &mut output),
        };
        output
            .commands
            .extend(self.reads.begin(Reader::Config, now));
        output.commands.extend(self.send_speakers(&plan, now));
        self.send(plan, summary, output)
    }

    fn send_speakers(&mut self, plan: &Plan, now: Time) -> Vec<Command> {
        // Once they have been sent, they are kept up to date.
        let is_needed = self.routings.needs_routers || self.last.sent_speakers.is_some();
        let peering = plan.peering.as_ref();
        let speakers = is_needed.then(|| speakers::speakers(&self.observed(now), peering));
        let Some(speakers) = speakers.flatten() else {
            return Vec::new();
        };
        let routers = speakers::router_nodes(&speakers, peering);
        let routers = if_changed(&mut self.last.sent_routers, Some(routers)).flatten();
        let speakers = if_changed(&mut self.last.sent_speakers, Some(speakers)).flatten();
        let to_networks = routers.map(NetworksEvent::Routers).map(Command::tell);
        let to_host_routes = speakers.map(HostRoutesEvent::Speakers).map(Command::tell);
        to_networks.into_iter().chain(to_host_routes).collect()
    }

    fn decide_configuration(
        &mut self,
        resource: &Resource,
        now: Time,
        output: &mut Output,
    ) -> (Plan, PeeringSummary) {
        self.remember(resource, now, output);

        let deletion = self.observed(now).deletion();
        let stage = lifecycle::stage(
            resource,
            &self.routings,
            deletion.as_ref(),
            self.memory.released,
        );
        let scope = scope::plan(&self.observed(now), resource, &stage);
        // A new scope drops what is known of the cloud, so the other steps must see it applied.
        self.cloud.require_listing_from(scope.listing_from);
        output
            .commands
            .extend(self.cloud.set_scope(scope.scope.clone()));

        let observed = self.observed(now);
        let mut plan = plan::plan(&observed, resource, &stage, &scope);
        let summary = summary::for_networks(&observed, resource, &stage, &scope, &plan);
        output.wake = [
            summary.wake,
            plan.wake(),
            ovn_restart::awaited_until(&observed),
        ]
        .into_iter()
        .flatten()
        .min();
        let report = if plan.removes_finalizer {
            None
        } else {
            let conditions = status::conditions(&observed, resource, &stage, &scope, &plan);
            Some(report::served(
                &observed, resource, &stage, &plan, conditions,
            ))
        };

        output.overview.is_paused = resource.lifecycle.paused;
        output.overview.is_deleting = resource.lifecycle.deleting;
        output.overview.has_cloud = summary.peering.cloud;
        output.overview.provider = self.cloud.provider();
        if let (Ok(spec), Some(peering)) = (&resource.spec, &plan.peering) {
            output.overview.risks = overview::risks(&observed, spec, &peering.routers);
            output.overview.opts_out_of_draining = observed.memory.no_draining;
        }

        self.memory = mem::take(&mut plan.memory);
        self.cloud.require_listing_from(plan.listing_from());
        for kind in &plan.watches {
            if self.last.watched.insert((*kind).to_owned()) {
                output.commands.push(Command::Watch((*kind).into()));
            }
        }
        if let Some(report) = report {
            self.memory.timers = report.timers;
            self.memory.over_quota = !plan.quotas().is_empty();
            if report.phase == Phase::Ready {
                self.memory.grace = FinalizerGrace::Over;
            }
            output.overview.phase = Some(report.phase);
            output.wake = output.wake.into_iter().chain(report.overdue_at).min();
            self.publish(resource, report, output);
        }
        (plan, summary.peering)
    }

    fn decide_without_configuration(
        &mut self,
        now: Time,
        output: &mut Output,
    ) -> (Plan, PeeringSummary) {
        let memory = mem::take(&mut self.memory);
        let mut plan = Plan::default();
        if self.abandoned || memory.grace.lasts(now) {
            let cleanup = cleanup::delete_frr_objects(&self.observed(now));
            self.abandoned = !cleanup.is_done;
            plan.wishes = cleanup.wishes;
        }
        output.commands.extend(self.cloud.set_scope(None));
        (plan, summary::without_configuration(&self.observed(now)))
    }

    /// Brings the memory up to date with the resource as it is now.
    fn remember(&mut self, resource: &Resource, now: Time, output: &mut Output) {
        let lifecycle = &resource.lifecycle;
        if self.memory.uid.as_ref() != Some(&lifecycle.uid) {
            self.memory = Memory::new(resource, now);
            let subject = Subject {
                key: resource.key.clone(),
                uid: lifecycle.uid.clone(),
            };
            output
                .commands
                .push(Command::tell(RecorderEvent::Configuration(subject)));
        }
        let observed = self.observed(now);
        let is_fresh = observed.is_known(&FRR_CONFIGURATIONS) && !observed.has_our_frr_objects();
        self.memory.ovn_restart = ovn_restart::next(&observed, resource);
        self.memory.grace = self.memory.grace.next(lifecycle, is_fresh, now);
        self.memory.note_annotations(resource);
        if lifecycle.deleting {
            let since = *self.memory.deleting_since.get_or_insert(now);
            self.reads
                .request(&crd_of(&self.settings.api.names().configs()), since);
        } else {
            // An etcd restore can take a deletion back.
            self.memory.deleting_since = None;
        }
        if let Some(since) = self.memory.object_vanished_at {
            self.reads.confirm(&resource.key, &lifecycle.uid, since);
        }
        self.abandoned = false;
        let location = self
            .memory
            .location
            .as_ref()
            .or(resource.location_in_spec.as_ref());
        let is_on_gcp = location.is_some_and(|location| location.provider() == Provider::Gcp);
        let spec = resource.spec.as_ref().ok().filter(|_| is_on_gcp);
        let nodes = spec.map(|spec| self.observed(now).router_instances(spec));
        self.cloud.note_nodes(nodes.unwrap_or_default(), now);
        if if_changed(&mut self.memory.revision, lifecycle.into()).is_some() {
            self.cloud.require_listing_from(now);
        }
    }

    /// Wishes a configuration's finalizer and status. Its warnings go only with a wish that is new.
    fn publish(&mut self, resource: &Resource, report: Report, output: &mut Output) {
        let (key, uid) = (&resource.key, &resource.lifecycle.uid);
        output.commands.extend(warn(key, uid, report.notices));
        if self.ledger.wish(key, report.wish.clone()) {
            output.commands.extend(warn(key, uid, report.warnings));
        }
        output.wishes.insert(key.clone(), report.wish);
        for problem in report.problems {
            output.overview.problems.push((key.clone(), problem));
        }
    }

    /// Tells the owners and the other machines whatever differs from the last decision.
    fn send(&mut self, mut plan: Plan, summary: PeeringSummary, output: Output) -> Vec<Command> {
        let Output {
            mut commands,
            mut wishes,
            mut overview,
            wake,
        } = output;
        wishes.append(&mut plan.wishes);
        let wished_before = mem::replace(&mut self.last.wished, wishes.keys().cloned().collect());
        for key in wished_before {
            // The default wish withdraws the last one.
            wishes.entry(key).or_default();
        }
        for (key, wish) in wishes {
            self.ledger.wish(&key, wish);
        }
        commands.extend(send_wishes(&mut self.ledger));

        commands.extend(self.cloud.send_desired_peers(|set| plan.desired_peers(set)));
        let forwarding = mem::take(&mut plan.forwarding);
        commands.extend(self.cloud.send_desired_forwarding(forwarding.desired));
        commands.extend(self.cloud.request_listing(plan.awaits_the_cloud()));
        if let Some(nodes) = if_changed(&mut self.last.sent_forwarding, forwarding.of_workloads) {
            commands.push(Command::tell(NetworksEvent::Forwarding(nodes)));
        }
        if mem::take(&mut self.step.session_changed) && self.cloud.view().is_some() {
            commands.push(Command::tell(PeerSyncEvent::SessionChanged));
        }
        if let Some(Some(summary)) = if_changed(&mut self.last.sent_peering, Some(summary)) {
            commands.push(Command::tell(NetworksEvent::Peering(summary)));
        }

        overview.lacks_routers = overview.phase.is_some();
        if let Some(peering) = plan.peering {
            overview.lacks_routers = !peering.routers.are_listed;
            for (node, decision) in peering.drains.decisions {
                commands.push(Command::tell(RecorderEvent::Drain(node, decision)));
            }
            self.last.label_keys = peering.label_keys;
            overview.routers = peering.routers.nodes;
            overview.quotas = peering.cloud.quotas;
        }
        let metrics = self.last.sent_metrics.update(&overview, &self.cloud);
        commands.extend(metrics.into_iter().map(Command::SetMetrics));
        self.last.overview = overview;
        self.last.wake = wake;
        commands
    }

    fn observed(&self, now: Time) -> Observed<'_> {
        Observed {
            now,
            settings: &self.settings,
            ledger: &self.ledger,
            facts: &self.facts,
            frr_objects: &self.frr_objects,
            network_operator: self.network_operator.as_ref(),
            cloud: &self.cloud,
            routings: &self.routings,
            reads: &self.reads,
            memory: &self.memory,
            wished: &self.last.wished,
        }
    }
}
