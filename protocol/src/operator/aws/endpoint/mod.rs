//! The writer of one route server endpoint's peers.

mod tasks;
mod unconfirmed;

use std::{collections::BTreeMap, mem, net::Ipv4Addr, time::Duration};

use serde::{Deserialize, Serialize};
use tasks::{Inputs, Task, TaskId, tasks};
use unconfirmed::Unconfirmed;

use crate::{
    Backoff, Time,
    cloud::{
        self, Failure, FailureKind, Location, Ownership, Peer, PeerId, PeerSetId, Receipt, State,
        Written,
        aws::{Intent, LISTING_LAG, Write},
    },
    cluster::NodeName,
    operator::{
        attempts::RETRY,
        messages::{
            Address, CloudWrite, Command, ConfigEvent, DesiredPeers, Event, ListingRequest,
            PeerListing, PeerReport, PeerSyncEvent, PeerWriterEvent, RecorderEvent, WriteReason,
            Writer, if_changed,
        },
        settings::Settings,
    },
};

/// AWS may never let a failed peer be deleted, and its replacement may fail as well.
const RETRY_FAILED_PEER: Backoff = Backoff {
    first: Duration::from_secs(2),
    most: Duration::from_secs(600),
};

/// The only writer of one route server endpoint's peers.
///
/// **Guarantees:**
/// - One write is in flight at a time.
/// - Each write is called for by a complete listing that began after the need for it arose.
/// - A create of unknown outcome is sent again only if a listing begun 15 s later lacks its peer.
/// - Only peers with our tag are deleted.
///
/// **Assumes** that listings lag by less than 15 s, and that every write is answered.
#[derive(Debug, Serialize, Deserialize)]
pub struct Endpoint {
    id: PeerSetId,
    revision: u64,
    desired: DesiredPeers,
    desired_at: Time,
    listing: Option<PeerListing>,
    unconfirmed: Unconfirmed,
    /// An earlier listing may lack a peer that the last leader created.
    no_create_before: Time,
    schedules: Vec<Schedule>,
    past: AddressHistory,
    awaits_turn: bool,
    in_flight: Option<(TaskId, CloudWrite)>,
    sent_request: ListingRequest,
    sent_report: PeerReport,
    #[serde(skip)]
    has_turn: bool,
    #[serde(skip)]
    commands: Vec<Command>,
}

/// When a task may be done, and how it has fared.
#[derive(Debug, Serialize, Deserialize)]
struct Schedule {
    id: TaskId,
    address: Ipv4Addr,
    /// A listing that began at this time or later must still call for it.
    listing_from: Time,
    failures: u32,
    failure: Option<Failure>,
}

impl Schedule {
    fn failed_with(&self, kind: FailureKind) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.kind() == kind)
    }
}

/// What is remembered of each address for as long as it has a peer, or should have one.
#[derive(Debug, Default, Serialize, Deserialize)]
struct AddressHistory {
    /// The creates since the address last had an available peer.
    creates: BTreeMap<Ipv4Addr, u32>,
    /// The node that it belongs to, and the last peer that it lost. Both only explain writes.
    nodes: BTreeMap<Ipv4Addr, NodeName>,
    lost: BTreeMap<Ipv4Addr, PeerId>,
}

impl Endpoint {
    pub(in crate::operator) fn new(id: PeerSetId, settings: &Settings) -> Self {
        let listed_at = settings.earlier_peers_listed_at();
        let mut unconfirmed = Unconfirmed::default();
        for intent in settings
            .unfinished
            .iter()
            .filter(|intent| intent.endpoint == id)
        {
            unconfirmed.uncertain.insert(intent.address, listed_at);
        }
        Self {
            id,
            revision: 0,
            desired: DesiredPeers::default(),
            desired_at: Time::default(),
            listing: None,
            unconfirmed,
            no_create_before: if settings.after_expiry {
                listed_at
            } else {
                Time::default()
            },
            schedules: Vec::new(),
            past: AddressHistory::default(),
            awaits_turn: false,
            in_flight: None,
            sent_request: ListingRequest::default(),
            sent_report: PeerReport::default(),
            has_turn: false,
            commands: Vec::new(),
        }
    }

    pub(in crate::operator) fn fold(&mut self, now: Time, event: PeerWriterEvent) {
        match event {
            PeerWriterEvent::Desired(revision, desired) => {
                for (address, peer) in &desired.peers {
                    self.past.nodes.insert(*address, peer.node.clone());
                }
                self.revision = revision;
                self.desired = desired;
                self.desired_at = now;
            }
            PeerWriterEvent::Listing(listing) => {
                if let Some(listing) = &listing {
                    self.compare_with(listing);
                }
                self.listing = listing;
            }
            PeerWriterEvent::Turn => {
                self.awaits_turn = false;
                self.has_turn = true;
            }
            PeerWriterEvent::Written(_, outcome) => self.finish_write(outcome, now),
        }
    }

    pub(in crate::operator) fn decide(&mut self, now: Time) -> Vec<Command> {
        if let Some(listing) = &self.listing {
            for address in self.unconfirmed.confirm(listing) {
                self.commands.push(self.resolve(address));
            }
        }
        let peers = self.peers();
        let matters = |address: &Ipv4Addr| {
            self.desired.peers.contains_key(address)
                || peers.iter().any(|peer| peer.address == *address)
        };
        self.past.nodes.retain(|address, _| matters(address));
        self.past.lost.retain(|address, _| matters(address));
        self.past.creates.retain(|address, _| matters(address));

        let has_turn = mem::take(&mut self.has_turn);
        if let Some(listing) = self.listing.clone() {
            let tasks = tasks(&Inputs {
                endpoint: &self.id,
                tag: &listing.tag,
                desired: &self.desired,
                peers: &peers,
                nodes: &self.past.nodes,
            });
            self.schedule(&tasks, listing.began, now);
            match self.next_task(tasks, listing.began) {
                Some(task) if has_turn => self.send(task, listing.location),
                Some(_) => self.ask_for_turn(),
                None => {}
            }
        }

        let request = self.listing_request(&peers);
        if let Some(request) = if_changed(&mut self.sent_request, request) {
            let address = Address::PeerWriter(self.id.clone());
            self.commands
                .push(Command::tell(PeerSyncEvent::Request(address, request)));
        }
        let report = self.report(peers);
        if let Some(report) = if_changed(&mut self.sent_report, report) {
            self.commands
                .push(Command::tell(ConfigEvent::Peers(self.id.clone(), report)));
        }
        mem::take(&mut self.commands)
    }

    pub(in crate::operator) fn is_spent(&self) -> bool {
        self.desired == DesiredPeers::default()
            && !self.awaits_turn
            && !self.has_unconfirmed_writes()
            && self.listing.as_ref().is_none_or(|listing| listing.last)
    }

    fn peers(&self) -> Vec<Peer> {
        self.unconfirmed
            .apply_to(self.listing.as_ref().map_or(&[], |listing| &listing.peers))
    }

    fn has_unconfirmed_writes(&self) -> bool {
        self.in_flight.is_some() || !self.unconfirmed.is_empty()
    }

    fn resolve(&self, address: Ipv4Addr) -> Command {
        Command::Resolve(Intent {
            endpoint: self.id.clone(),
            address,
        })
    }

    /// Notes what has changed between the last listing and this one.
    fn compare_with(&mut self, listing: &PeerListing) {
        self.sent_request
            .after
            .take_if(|after| *after <= listing.began);
        let is_alive = |id: &PeerId| {
            listing
                .peers
                .iter()
                .any(|peer| peer.id == *id && peer.state.is_alive())
        };
        for peer in self.peers() {
            if peer.state == State::Available && !is_alive(&peer.id) {
                self.past.lost.insert(peer.address, peer.id);
            }
        }
        for peer in listing
            .peers
            .iter()
            .filter(|peer| peer.state == State::Available)
        {
            self.past.creates.remove(&peer.address);
            self.past.lost.remove(&peer.address);
        }

        // A peer that has gone may have made room for one that was refused, with whatever code.
        let count = |listing: &PeerListing| {
            listing
                .peers
                .iter()
                .filter(|peer| peer.state != State::Absent)
                .count()
        };
        if self
            .listing
            .as_ref()
            .is_some_and(|last| count(listing) < count(last))
        {
            for schedule in &mut self.schedules {
                let was_refused = schedule
                    .failure
                    .as_ref()
                    .is_some_and(Failure::is_about_the_request);
                if was_refused && matches!(schedule.id, TaskId::Create(_)) {
                    schedule.listing_from = schedule.listing_from.min(listing.began);
                }
            }
        }
    }

    /// Gives each new task a schedule, and drops the schedules of tasks that are no longer needed.
    fn schedule(&mut self, tasks: &[Task], listed: Time, now: Time) {
        self.schedules
            .retain(|schedule| tasks.iter().any(|task| task.id == schedule.id));
        for task in tasks {
            if self.schedules.iter().any(|schedule| schedule.id == task.id) {
                continue;
            }
            let mut listing_from = listed.max(self.desired_at);
            if let TaskId::Create(address) = &task.id {
                // This listing may also show that the node can no longer forward, and the desired
                // peers need time to reflect that.
                listing_from = listing_from.max(listed + Duration::from_millis(1));
                listing_from = listing_from
                    .max(self.no_create_before)
                    .max(self.desired.create_from);
                if let Some(creates) = self.past.creates.get(address) {
                    listing_from = listing_from.max(now + RETRY_FAILED_PEER.after(*creates));
                }
            }
            self.schedules.push(Schedule {
                id: task.id.clone(),
                address: task.address,
                listing_from,
                failures: 0,
                failure: None,
            });
        }
    }

    /// The task to do now. One that has failed less often goes first.
    fn next_task(&self, tasks: Vec<Task>, listed: Time) -> Option<Task> {
        if self.in_flight.is_some() {
            return None;
        }
        // A new delete that is not yet due still goes before a create, which may need its room.
        let delete_is_coming = self.schedules.iter().any(|schedule| {
            matches!(schedule.id, TaskId::Delete(_))
                && schedule.failures == 0
                && schedule.listing_from > listed
        });
        let is_allowed = |task: &Task| match &task.id {
            TaskId::Delete(_) | TaskId::Tag(_) => true,
            TaskId::Create(address) => {
                let forwards = self
                    .desired
                    .peers
                    .get(address)
                    .is_some_and(|peer| peer.forwards);
                forwards && !delete_is_coming && !self.unconfirmed.uncertain.contains_key(address)
            }
        };
        let due = tasks.into_iter().filter(is_allowed).filter_map(|task| {
            let schedule = self
                .schedules
                .iter()
                .find(|schedule| schedule.id == task.id)?;
            (schedule.listing_from <= listed).then_some((schedule.failures, task))
        });
        due.min_by_key(|(failures, _)| *failures)
            .map(|(_, task)| task)
    }

    fn ask_for_turn(&mut self) {
        if !self.awaits_turn {
            self.awaits_turn = true;
            self.commands
                .push(Command::Tell(Event::Throttle(Writer::Peers(
                    self.id.clone(),
                ))));
        }
    }

    fn send(&mut self, task: Task, location: Location) {
        let why = match (task.why, self.past.lost.get(&task.address)) {
            (WriteReason::Missing(node), Some(lost)) => WriteReason::Lost(node, lost.clone()),
            (why, _) => why,
        };
        let call = CloudWrite {
            location,
            write: cloud::Write::Aws(task.write),
            why,
        };
        self.in_flight = Some((task.id, call.clone()));
        self.commands.push(Command::Write(call));
    }

    fn finish_write(&mut self, outcome: Written, now: Time) {
        let Some((task, call)) = self.in_flight.take() else {
            return;
        };
        let cloud::Write::Aws(write) = &call.write else {
            return;
        };
        match outcome {
            Ok(receipt) => {
                let created = receipt.and_then(Receipt::into_peer);
                self.commands.push(Command::tell(RecorderEvent::Wrote(
                    call.clone(),
                    created.clone(),
                )));
                self.schedules.retain(|schedule| schedule.id != task);
                self.apply_write(write, created, now);
            }
            Err(error) => {
                if let TaskId::Create(address) = task {
                    if error.uncertain {
                        self.unconfirmed
                            .uncertain
                            .insert(address, now + LISTING_LAG);
                    } else {
                        self.commands.push(self.resolve(address));
                    }
                }
                if let Some(schedule) = self
                    .schedules
                    .iter_mut()
                    .find(|schedule| schedule.id == task)
                {
                    let backoff = if matches!(call.why, WriteReason::Failed(_)) {
                        RETRY_FAILED_PEER
                    } else {
                        RETRY
                    };
                    schedule.failures += 1;
                    schedule.listing_from = now + backoff.after(schedule.failures);
                    schedule.failure = Some(error.failure);
                }
            }
        }
    }

    /// Takes an accepted write as done, until a listing shows it.
    fn apply_write(&mut self, write: &Write, created: Option<PeerId>, now: Time) {
        let known = |id: &PeerId| self.peers().into_iter().find(|peer| peer.id == *id);
        let peer = match *write {
            Write::CreatePeer {
                address, options, ..
            } => {
                let Some(id) = created else {
                    self.unconfirmed
                        .uncertain
                        .insert(address, now + LISTING_LAG);
                    return;
                };
                *self.past.creates.entry(address).or_default() += 1;
                Some(Peer {
                    id,
                    address,
                    state: State::Pending,
                    options: Some(options),
                    ownership: Ownership::Ours,
                    bgp_up: Some(false),
                    bfd_up: None,
                    neighbor: None,
                })
            }
            Write::DeletePeer { ref peer, .. } => known(peer).map(|peer| Peer {
                state: State::Deleting,
                ..peer
            }),
            Write::TagPeer { ref peer, .. } => known(peer).map(|peer| Peer {
                ownership: Ownership::Ours,
                ..peer
            }),
            Write::DisableSourceDestCheck { .. } => None,
        };
        if let Some(peer) = peer {
            self.unconfirmed.accept(peer, now);
        }
    }

    fn listing_request(&self, peers: &[Peer]) -> ListingRequest {
        let after = match &self.listing {
            Some(listing) => {
                let starts = self.schedules.iter().map(|schedule| schedule.listing_from);
                starts
                    .filter(|from| *from > listing.began)
                    .chain(self.unconfirmed.next_expiry())
                    .min()
            }
            None if self.desired != DesiredPeers::default() => Some(self.desired_at),
            None => self.unconfirmed.next_expiry(),
        };
        let holds_a_desired_address = |peer: &Peer| {
            peer.state == State::Deleting && self.desired.peers.contains_key(&peer.address)
        };
        ListingRequest {
            after,
            busy: self.has_unconfirmed_writes() || peers.iter().any(holds_a_desired_address),
            peers: self.unconfirmed.peer_ids().cloned().collect(),
            ..ListingRequest::default()
        }
    }

    fn report(&self, mut peers: Vec<Peer>) -> PeerReport {
        // A peer that is listed, but that no delete can find, went with its route server.
        for schedule in &self.schedules {
            if let TaskId::Delete(id) = &schedule.id
                && schedule.failures >= 3
                && schedule.failed_with(FailureKind::NotFound)
            {
                peers.retain(|peer| peer.id != *id);
            }
        }
        // A failed peer that AWS will not delete harms nothing.
        let matters = |schedule: &&Schedule| match &schedule.id {
            TaskId::Delete(id) => peers
                .iter()
                .any(|peer| peer.id == *id && peer.state.is_alive()),
            TaskId::Tag(_) | TaskId::Create(_) => true,
        };
        let failures = self.schedules.iter().filter(matters);
        let has_new_tasks =
            self.listing.is_some() && self.schedules.iter().any(|schedule| schedule.failures == 0);
        let has_no_peer = |address: &Ipv4Addr| {
            peers
                .iter()
                .all(|peer| peer.address != *address || !peer.state.is_alive())
        };
        let backing_off = self.past.creates.keys().copied().filter(has_no_peer);
        PeerReport {
            revision: self.revision,
            as_of: self.listing.as_ref().map(|listing| listing.began),
            failures: failures
                .filter_map(|schedule| Some((schedule.address, schedule.failure.clone()?)))
                .collect(),
            backing_off: backing_off.collect(),
            busy: self.has_unconfirmed_writes() || has_new_tasks,
            peers,
            ..PeerReport::default()
        }
    }
}
