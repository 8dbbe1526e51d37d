//! The writer of an Azure Route Server's peerings, or of a GCP Cloud Router's peers and spokes.
//!
//! This machine keeps the schedule and follows the operations. What is to be written, and in which
//! order, is decided by [`super::azure`] and [`super::gcp`].

#[cfg(test)]
pub(super) mod samples;
mod schedule;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::Ipv4Addr,
    time::Duration,
};

pub(super) use schedule::{Schedule, Step, StepKind};
use serde::{Deserialize, Serialize};

use super::{
    azure, gcp,
    messages::{
        Address, CloudWrite, Command, ConfigEvent, DesiredPeer, DesiredPeers, ListingRequest,
        PeerListing, PeerReport, PeerSyncEvent, PeerWriterEvent, WriteReason, if_changed,
    },
};
use crate::{
    Time,
    cloud::{Location, PeerSetId, SetDetails, Write, Written, gcp::SpokeName},
    cluster::NodeName,
    status::WriterNote,
};

/// A request that got no answer may reach the cloud this much later.
const LONGEST_TRANSIT: Duration = Duration::from_secs(15);

/// What a cloud's planner works from.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub desired: &'a DesiredPeers,
    pub listing: &'a PeerListing,
    /// The node that each address last belonged to.
    pub nodes: &'a BTreeMap<Ipv4Addr, NodeName>,
}

impl Inputs<'_> {
    /// Whether the node forwards, by the newest read of its instance.
    pub fn forwards(&self, peer: &DesiredPeer) -> bool {
        peer.forwards
            && peer
                .instance
                .as_ref()
                .is_none_or(|id| !self.listing.not_forwarding.contains(id))
    }
}

/// One write, and the steps that it takes.
pub(super) struct Task {
    pub steps: Vec<Step>,
    pub write: Write,
    pub why: WriteReason,
}

pub(super) trait Planner {
    /// The steps whose result the listing does not show yet, whether or not one can be taken now.
    fn steps(&self) -> BTreeSet<Step>;

    fn next_task(&self, schedule: &Schedule, now: Time) -> Option<Task>;

    /// Whether the listing shows a write running that our steps wait for.
    fn is_waiting(&self) -> bool;

    /// Whether a running write shows in its resource, so that its operation matters only if it fails.
    fn shows_progress(&self) -> bool;

    /// Whether anything of ours exists that the listing does not show as a live peer.
    fn has_remains(&self) -> bool;

    fn notes(&self) -> Vec<WriterNote>;
}

/// **Guarantees:**
/// - One call is in flight at a time, and the router is listed again between any two.
/// - Each write is called for by a complete listing that began after the need for it arose.
/// - Only what has our name or our label is written.
/// - It needs no memory of an earlier run's writes.
///
/// **Assumes** that a listing shows every write that the cloud accepted before it began.
#[derive(Debug, Serialize, Deserialize)]
pub struct RouterWriter {
    id: PeerSetId,
    revision: u64,
    desired: DesiredPeers,
    listing: Option<PeerListing>,
    /// The time of the last write, or of the last change in what is desired.
    listing_from: Time,
    /// An earlier listing may lack what an unanswered write makes.
    unanswered_until: Time,
    schedule: Schedule,
    nodes: BTreeMap<Ipv4Addr, NodeName>,
    /// The spokes without a label that have been seen to be ours.
    inherited: BTreeSet<SpokeName>,
    sent_request: ListingRequest,
    sent_report: PeerReport,
    #[serde(skip)]
    commands: Vec<Command>,
}

impl RouterWriter {
    pub(super) fn new(id: PeerSetId) -> Self {
        Self {
            id,
            revision: 0,
            desired: DesiredPeers::default(),
            listing: None,
            listing_from: Time::default(),
            unanswered_until: Time::default(),
            schedule: Schedule::default(),
            nodes: BTreeMap::new(),
            inherited: BTreeSet::new(),
            sent_request: ListingRequest::default(),
            sent_report: PeerReport::default(),
            commands: Vec::new(),
        }
    }

    pub(super) fn fold(&mut self, now: Time, event: PeerWriterEvent) {
        match event {
            PeerWriterEvent::Desired(revision, desired) => {
                let nodes = desired
                    .peers
                    .iter()
                    .map(|(address, peer)| (*address, peer.node.clone()));
                self.nodes.extend(nodes);
                self.revision = revision;
                self.desired = desired;
                self.listing_from = now;
            }
            PeerWriterEvent::Listing(listing) => {
                if let Some(listing) = &listing {
                    self.sent_request
                        .after
                        .take_if(|after| *after <= listing.began);
                    if self
                        .listing
                        .as_ref()
                        .is_some_and(|last| listing.peers.len() < last.peers.len())
                    {
                        self.schedule.retry_refused_peers(listing.began);
                    }
                }
                self.listing = listing;
            }
            PeerWriterEvent::Turn => {}
            PeerWriterEvent::Written(_, written) => self.finish_write(written, now),
        }
    }

    fn finish_write(&mut self, written: Written, now: Time) {
        if written
            .as_ref()
            .is_err_and(|error| error.uncertain && error.failure.is_unanswered())
        {
            self.unanswered_until = now + LONGEST_TRANSIT;
        }
        // A listing that began in the same millisecond may have come first.
        self.listing_from = now + Duration::from_millis(1);
        self.commands.extend(self.schedule.finish(&written, now));
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        let listing = self.listing.take();
        let mut report = PeerReport {
            revision: self.revision,
            ..PeerReport::default()
        };
        let mut request = ListingRequest::default();
        match &listing {
            Some(listing) => self.work(listing, &mut request, &mut report, now),
            None => {
                self.schedule.forget();
                request.after =
                    (self.desired != DesiredPeers::default()).then_some(self.listing_from);
                report.busy = self.schedule.has_call_in_flight();
            }
        }
        self.listing = listing;

        if let Some(request) = if_changed(&mut self.sent_request, request) {
            let address = Address::PeerWriter(self.id.clone());
            self.commands
                .push(Command::tell(PeerSyncEvent::Request(address, request)));
        }
        if let Some(report) = if_changed(&mut self.sent_report, report) {
            self.commands
                .push(Command::tell(ConfigEvent::Peers(self.id.clone(), report)));
        }
        mem::take(&mut self.commands)
    }

    fn work(
        &mut self,
        listing: &PeerListing,
        request: &mut ListingRequest,
        report: &mut PeerReport,
        now: Time,
    ) {
        let inputs = Inputs {
            desired: &self.desired,
            listing,
            nodes: &self.nodes,
        };
        let planner: Box<dyn Planner> = match (&listing.location, listing.details.as_deref()) {
            (Location::Azure(_), Some(SetDetails::Azure(details))) => {
                Box::new(azure::Plan { inputs, details })
            }
            (Location::Gcp(at), Some(SetDetails::Gcp(details))) => {
                Box::new(gcp::Plan::new(inputs, at, details, &mut self.inherited))
            }
            (Location::Aws(_) | Location::Azure(_) | Location::Gcp(_), _) => return,
        };
        let schedule = &mut self.schedule;
        schedule.update(planner.steps(), listing, planner.shows_progress(), now);

        let is_fresh = listing.began >= self.listing_from;
        if is_fresh
            && !schedule.has_call_in_flight()
            && let Some(Task { steps, write, why }) = planner.next_task(schedule, now)
        {
            let call = CloudWrite {
                location: listing.location.clone(),
                write,
                why,
            };
            schedule.send(&steps, &call, now);
            self.commands.push(Command::Write(call));
        }

        let unseen = [schedule.written_at, self.unanswered_until]
            .into_iter()
            .filter(|at| *at > listing.began)
            .min();
        let awaited = Some(self.listing_from).filter(|_| !is_fresh && !schedule.is_empty());
        request.after = schedule
            .listings_needed(listing.began)
            .chain(unseen)
            .chain(awaited)
            .min();
        request.busy = schedule.is_under_way() || planner.is_waiting();
        // Azure's operation only says why a write failed, and that is not known while it runs.
        if !planner.shows_progress()
            || (schedule.written_at <= listing.began && !planner.is_waiting())
        {
            request.operations = schedule.operations().collect();
        }
        let instances = schedule
            .addresses()
            .filter_map(|address| self.desired.peers.get(&address)?.instance.clone());
        request.recheck = instances.collect();

        report.as_of = Some(listing.began);
        report.peers = listing.peers.clone();
        report.failures = schedule.failures().collect();
        report.busy = schedule.is_under_way() || unseen.is_some();
        report.has_remains = planner.has_remains();
        report.notes = planner.notes();

        drop(planner);
        let scheduled: BTreeSet<Ipv4Addr> = self.schedule.addresses().collect();
        self.nodes.retain(|address, _| {
            self.desired.peers.contains_key(address)
                || scheduled.contains(address)
                || listing.peers.iter().any(|peer| peer.address == *address)
        });
    }

    pub(super) fn is_spent(&self) -> bool {
        self.desired == DesiredPeers::default()
            && !self.sent_report.busy
            && self.sent_request == ListingRequest::default()
            && self.listing.as_ref().is_none_or(|listing| listing.last)
    }
}
