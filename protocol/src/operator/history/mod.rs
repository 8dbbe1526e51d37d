//! The journal's records in words, for `peerkeeper history`.

mod archive;
mod cloud;
mod entry;
mod networks;
mod nodes;
mod objects;
mod period;
#[cfg(test)]
mod tests;
mod vms;

use std::collections::BTreeSet;

pub use archive::{Archive, CONFIG_MAPS, Page};
use cloud::CloudHistory;
use entry::Novelty;
pub(crate) use entry::names_kind;
pub use entry::{Entry, EntryKind};
use ipnet::IpNet;
use nodes::NodeHistory;
use objects::ObjectHistory;
pub use period::{Moment, Period};
use vms::VmHistory;

use super::messages::{
    Command, ConfigEvent, Event, ForwardingEvent, HostRoutesEvent, NetworksEvent, PeerSyncEvent,
    PeerWriterEvent, RecorderEvent,
};
use crate::{
    Time,
    cloud::Provider,
    cluster::Fact,
    object::{ObjectKey, OwnerCommand, OwnerEvent},
    runtime::Observed,
    text::clip,
};

const LONGEST_ENTRY: usize = 600;

/// Takes the records in the order in which they were written. It remembers enough of them to
/// describe what changed, and not whole states.
#[derive(Default)]
pub struct History {
    nodes: NodeHistory,
    cloud: CloudHistory,
    objects: ObjectHistory,
    vms: VmHistory,
    /// The kinds that this run has listed. What it sees of any other is no change.
    listed: BTreeSet<String>,
}

impl History {
    /// Begins a run of the operator, and forgets what the last one had in flight.
    pub fn start(&mut self, time: Time) -> Entry {
        self.objects.forget_calls();
        self.listed.clear();
        Entry {
            time,
            novelty: Novelty::Background,
            ..Entry::new(EntryKind::Saw, "the operator started".into(), Vec::new())
        }
    }

    /// Describes one step of one of the operator's machines.
    pub fn operator_step(
        &mut self,
        time: Time,
        events: &[Event],
        commands: &[Command],
    ) -> Vec<Entry> {
        let mut entries = Vec::new();
        for event in events {
            for entry in self.describe(event) {
                entries.push(self.complete(time, entry));
            }
        }
        for command in commands {
            let (text, subjects) = match command {
                Command::Write(call) => (
                    format!("{}: {}", call.write, call.why),
                    call.write.subjects(),
                ),
                Command::Tell(Event::EventRecorder(RecorderEvent::Drain(node, decision))) => {
                    (decision.describe(node), vec![node.to_string()])
                }
                Command::Wish(..)
                | Command::Watch(_)
                | Command::Unwatch(_)
                | Command::Read(..)
                | Command::Tell(_)
                | Command::Survey(_)
                | Command::Resolve(_)
                | Command::Publish(_)
                | Command::SetMetrics(_) => continue,
            };
            entries.push(self.complete(time, Entry::new(EntryKind::Decided, text, subjects)));
        }
        entries
    }

    /// Describes one step of an object's owner.
    pub fn owner_step(
        &mut self,
        time: Time,
        key: &ObjectKey,
        events: &[OwnerEvent],
        commands: &[OwnerCommand],
    ) -> Vec<Entry> {
        let entries = self.objects.step(key, events, commands);
        entries
            .into_iter()
            .map(|entry| self.complete(time, entry))
            .collect()
    }

    /// What one machine only passes on to another is described where it was first seen.
    fn describe(&mut self, event: &Event) -> Vec<Entry> {
        match event {
            Event::Config(event) => match event {
                ConfigEvent::Observed(observed) => {
                    let entry = match observed {
                        Observed::Fact(key, fact) => self.nodes.fact(key, fact.as_ref()),
                        Observed::Kind(..) => None,
                    };
                    self.mark_first_sight(observed, entry)
                }
                ConfigEvent::Cloud(view) => {
                    self.cloud.view(view);
                    Vec::new()
                }
                ConfigEvent::News(_)
                | ConfigEvent::Peers(..)
                | ConfigEvent::Forwarding(_)
                | ConfigEvent::Routings(_)
                | ConfigEvent::Read(..) => Vec::new(),
            },
            Event::Networks(event) => match event {
                NetworksEvent::Routes(routes) => self.cloud.routes(routes),
                NetworksEvent::News(_)
                | NetworksEvent::Observed(_)
                | NetworksEvent::Peering(_)
                | NetworksEvent::RoutesAreFresh
                | NetworksEvent::Routers(_)
                | NetworksEvent::HostRoutes(..)
                | NetworksEvent::RoomTaken(_)
                | NetworksEvent::Workloads(..)
                | NetworksEvent::PodsListed(_)
                | NetworksEvent::Forwarding(_)
                | NetworksEvent::Read(..) => Vec::new(),
            },
            Event::PeerSync(event) => match event {
                PeerSyncEvent::Surveyed(result) => self.cloud.failed_reads(result),
                PeerSyncEvent::Scope(_)
                | PeerSyncEvent::Request(..)
                | PeerSyncEvent::RouteInterest(_)
                | PeerSyncEvent::SessionChanged => Vec::new(),
            },
            Event::PeerWriter(set, event) => match event {
                PeerWriterEvent::Listing(Some(listing)) => {
                    let mut entries = self.cloud.peers(set, &listing.peers);
                    entries.extend(self.cloud.spokes(listing.details.as_deref()));
                    entries
                }
                PeerWriterEvent::Written(write, outcome) => {
                    vec![cloud::written(write, outcome)]
                }
                PeerWriterEvent::Listing(None)
                | PeerWriterEvent::Desired(..)
                | PeerWriterEvent::Turn => Vec::new(),
            },
            Event::Forwarding(event) => match event {
                ForwardingEvent::Listing(listing) => self.cloud.instances(&listing.instances),
                ForwardingEvent::Written(_, outcome, Some(write)) => {
                    vec![cloud::written(write, outcome)]
                }
                ForwardingEvent::Written(instance, outcome, None) => {
                    let write = format!("turn off SourceDestCheck on {instance}");
                    vec![cloud::outcome(
                        Provider::Aws,
                        &write,
                        outcome,
                        vec![instance.to_string()],
                    )]
                }
                ForwardingEvent::Desired(_) | ForwardingEvent::Turn => Vec::new(),
            },
            Event::HostRoutes(event) => {
                let entry = self.vms.event(event);
                if let HostRoutesEvent::Observed(observed) = event {
                    self.mark_first_sight(observed, entry)
                } else {
                    Vec::from_iter(entry)
                }
            }
            Event::Workloads(_) | Event::Throttle(_) | Event::EventRecorder(_) => Vec::new(),
        }
    }

    /// A feed gives the objects of its first listing before it says that the kind is listed.
    fn mark_first_sight(&mut self, observed: &Observed<Fact>, entry: Option<Entry>) -> Vec<Entry> {
        match observed {
            Observed::Kind(kind, availability) => {
                self.listed
                    .extend(availability.is_known().then(|| kind.to_string()));
                Vec::new()
            }
            Observed::Fact(key, fact) => {
                let is_a_fault = matches!(fact, Some(Fact::Node(node)) if node.not_ready)
                    || matches!(fact, Some(Fact::Session(session)) if !session.established)
                    || matches!(fact, Some(Fact::ReloadFailed(_)));
                Vec::from_iter(entry.map(|entry| {
                    entry
                        .found_if(!self.listed.contains(key.kind()))
                        .notable_if(is_a_fault)
                }))
            }
        }
    }

    /// Lets an entry be found by the nodes, endpoints, zones and networks that its subjects belong to.
    fn complete(&self, time: Time, mut entry: Entry) -> Entry {
        let mut related = self.nodes.related_to(&entry.subjects);
        related.extend(self.cloud.related_to(&entry.subjects));
        for subject in &entry.subjects {
            let address = subject.parse::<std::net::IpAddr>().map(IpNet::from);
            if let Ok(prefix) = address.or_else(|_| subject.parse()) {
                related.extend(self.objects.networks.related_to_prefix(prefix));
            }
        }
        entry.subjects.extend(related);
        entry.subjects.sort();
        entry.subjects.dedup();
        entry.text = clip(&self.nodes.name_addresses(&entry.text), LONGEST_ENTRY);
        Entry { time, ..entry }
    }
}

/// The entries of the cluster's history and of a journal, oldest first, each once.
pub fn merge(mut archived: Vec<Entry>, journal: Vec<Entry>) -> Vec<Entry> {
    let in_journal: BTreeSet<_> = journal
        .iter()
        .map(|entry| (entry.time, &entry.text))
        .collect();
    archived.retain(|entry| !in_journal.contains(&(entry.time, &entry.text)));
    archived.extend(journal);
    archived.sort_by_key(|entry| entry.time);
    archived
}
