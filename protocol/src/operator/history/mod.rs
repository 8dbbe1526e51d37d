//! The journal's records in words, for `peerkeeper history`.

mod cloud;
mod entry;
mod nodes;
mod objects;
mod vms;

use cloud::CloudHistory;
pub use entry::{Entry, EntryKind};
use nodes::NodeHistory;
use objects::ObjectHistory;
use vms::VmHistory;

use super::messages::{
    Command, ConfigEvent, Event, ForwardingEvent, NetworksEvent, PeerSyncEvent, PeerWriterEvent,
    RecorderEvent,
};
use crate::{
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
}

impl History {
    /// Forgets what an earlier run of the operator had in flight.
    pub fn restart(&mut self) {
        self.objects.forget_calls();
    }

    /// Describes one step of one of the operator's machines.
    pub fn operator_step(&mut self, events: &[Event], commands: &[Command]) -> Vec<Entry> {
        let mut entries = Vec::new();
        for event in events {
            for entry in self.describe(event) {
                entries.push(self.complete(entry));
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
            entries.push(self.complete(Entry::new(EntryKind::Decided, text, subjects)));
        }
        entries
    }

    /// Describes one step of an object's owner.
    pub fn owner_step(
        &mut self,
        key: &ObjectKey,
        events: &[OwnerEvent],
        commands: &[OwnerCommand],
    ) -> Vec<Entry> {
        let entries = self.objects.step(key, events, commands);
        entries
            .into_iter()
            .map(|entry| self.complete(entry))
            .collect()
    }

    /// What one machine only passes on to another is described where it was first seen.
    fn describe(&mut self, event: &Event) -> Vec<Entry> {
        match event {
            Event::Config(event) => match event {
                ConfigEvent::Observed(Observed::Fact(key, fact)) => {
                    Vec::from_iter(self.nodes.fact(key, fact.as_ref()))
                }
                ConfigEvent::Observed(Observed::Kind(..))
                | ConfigEvent::News(_)
                | ConfigEvent::Cloud(_)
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
                PeerWriterEvent::Listing(Some(listing)) => self.cloud.peers(set, &listing.peers),
                PeerWriterEvent::Written(write, outcome) => {
                    vec![cloud::outcome(
                        &write.to_string(),
                        outcome,
                        write.subjects(),
                    )]
                }
                PeerWriterEvent::Listing(None)
                | PeerWriterEvent::Desired(..)
                | PeerWriterEvent::Turn => Vec::new(),
            },
            Event::Forwarding(event) => match event {
                ForwardingEvent::Listing(listing) => self.cloud.instances(&listing.instances),
                ForwardingEvent::Written(instance, outcome) => {
                    let write = format!("turn off SourceDestCheck on {instance}");
                    vec![cloud::outcome(&write, outcome, vec![instance.to_string()])]
                }
                ForwardingEvent::Desired(_) | ForwardingEvent::Turn => Vec::new(),
            },
            Event::HostRoutes(event) => Vec::from_iter(self.vms.event(event)),
            Event::Workloads(_) | Event::Throttle(_) | Event::EventRecorder(_) => Vec::new(),
        }
    }

    /// Lets an entry about an address or an instance be found by its node too.
    fn complete(&self, mut entry: Entry) -> Entry {
        let related = self.nodes.related_to(&entry.subjects);
        entry.subjects.extend(related);
        entry.subjects.sort();
        entry.subjects.dedup();
        entry.text = clip(&entry.text, LONGEST_ENTRY);
        entry
    }
}
