//! Lets instances forward packets that are not addressed to them.

mod restarts;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use restarts::Restarter;
use serde::{Deserialize, Serialize};

use super::{
    attempts::Attempts,
    messages::{
        Address, CloudWrite, Command, ConfigEvent, DesiredForwarding, Event, ForwardingEvent,
        ForwardingReport, ForwardingState, InstanceListing, InstanceReport, ListingRequest,
        PeerSyncEvent, WriteReason, Writer, if_changed,
    },
};
use crate::{
    Time,
    cloud::{Instance, InstanceId, Interface, InterfaceId, Location, Write},
};

const MOST_IN_FLIGHT: usize = 4;

/// The only writer of the instances: of their forwarding setting, and of nested virtualization.
///
/// **Guarantees** that it writes only after seeing forwarding disabled, that each instance fails
/// alone, and that it never disables forwarding.
/// **Assumes** that on AWS, a write which the cloud accepts has taken effect.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Forwarding {
    desired: DesiredForwarding,
    listing: Option<InstanceListing>,
    /// The writes to each instance since its forwarding was last seen enabled.
    attempts: BTreeMap<InstanceId, Attempts>,
    /// The interface that those writes were for.
    #[serde(default)]
    interfaces: BTreeMap<InstanceId, InterfaceId>,
    #[serde(default)]
    restarter: Restarter,
    awaits_turn: bool,
    sent_request: ListingRequest,
    sent_report: ForwardingReport,
    #[serde(skip)]
    has_turn: bool,
    #[serde(skip)]
    commands: Vec<Command>,
}

/// `is_fresh` says whether `interface` is from a listing that began after the last write.
fn state(
    interface: &Interface,
    attempts: &Attempts,
    is_fresh: bool,
    location: Option<&Location>,
) -> ForwardingState {
    if !interface.blocks_forwarding {
        return ForwardingState::Enabled;
    }
    let takes_effect_at_once =
        location.is_none_or(|at| at.provider().capabilities().forwards_at_once);
    match &attempts.outcome {
        Some(Ok(())) if !is_fresh && takes_effect_at_once => ForwardingState::JustEnabled,
        Some(Ok(())) | None => ForwardingState::Disabled,
        Some(Err(failure)) => ForwardingState::Failed(failure.clone()),
    }
}

/// What the latest listing means for the desired instances.
#[derive(Default)]
struct Review {
    report: ForwardingReport,
    due: Vec<(InstanceId, CloudWrite)>,
    /// Each is the earliest start of a listing that some instance is waiting for.
    listings_needed: Vec<Time>,
    /// The instances that the cloud is working on.
    changing: BTreeSet<InstanceId>,
}

impl Forwarding {
    pub(super) fn fold(&mut self, now: Time, event: ForwardingEvent) {
        match event {
            ForwardingEvent::Desired(desired) => {
                let location_changed = self.desired.location != desired.location;
                for id in desired.nodes.keys() {
                    if location_changed || !self.desired.nodes.contains_key(id) {
                        self.attempts.entry(id.clone()).or_default().listing_from = now;
                    }
                }
                self.desired = desired;
            }
            ForwardingEvent::Listing(listing) => {
                self.sent_request
                    .after
                    .take_if(|after| *after <= listing.began);
                self.listing = Some(listing);
            }
            ForwardingEvent::Turn => {
                self.awaits_turn = false;
                self.has_turn = true;
            }
            ForwardingEvent::Written(id, written, _) => {
                let attempts = self
                    .restarter
                    .in_flight(&id)
                    .or_else(|| self.attempts.get_mut(&id));
                self.commands
                    .extend(attempts.and_then(|attempts| attempts.finish(written, now)));
            }
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        self.attempts.retain(|id, attempts| {
            attempts.in_flight.is_some() || self.desired.nodes.contains_key(id)
        });
        self.interfaces
            .retain(|id, _| self.attempts.contains_key(id));
        let Review {
            mut report,
            mut due,
            listings_needed,
            changing,
        } = self.review(now);
        // Those that have failed before go last, so that they hold up no other.
        due.sort_by_key(|(id, _)| self.attempts.get(id).map(|attempts| attempts.count));
        self.write(due, now);

        let operations = self
            .attempts
            .values()
            .filter_map(|attempts| attempts.operation.clone());
        let mut request = ListingRequest {
            after: listings_needed.into_iter().min(),
            instances: self.desired.nodes.keys().cloned().collect(),
            busy: !changing.is_empty(),
            recheck: changing,
            operations: operations.collect(),
            ..ListingRequest::default()
        };
        if let Some(listing) = &self.listing {
            let is_free = |id: &InstanceId| {
                self.attempts
                    .get(id)
                    .is_none_or(|attempts| !attempts.is_under_way())
            };
            let restart = self.restarter.decide(&self.desired, listing, is_free, now);
            self.commands.extend(restart.map(Command::Write));
            self.restarter
                .add_to(&mut request, &mut report, listing.began);
        }

        if let Some(request) = if_changed(&mut self.sent_request, request) {
            self.commands.push(Command::tell(PeerSyncEvent::Request(
                Address::Forwarding,
                request,
            )));
        }
        if let Some(report) = if_changed(&mut self.sent_report, report) {
            self.commands
                .push(Command::tell(ConfigEvent::Forwarding(report)));
        }
        mem::take(&mut self.commands)
    }

    fn review(&mut self, now: Time) -> Review {
        let mut review = Review::default();
        let (listing, location) = (self.listing.as_ref(), self.desired.location.as_ref());
        for (id, node) in &self.desired.nodes {
            let attempts = self.attempts.entry(id.clone()).or_default();
            let Some((listing, listed)) =
                listing.and_then(|listing| Some((listing, listing.instances.get(id)?)))
            else {
                // The listing was planned before this instance was asked for.
                if listing.is_some_and(|listing| listing.began >= attempts.listing_from) {
                    attempts.listing_from = now + Duration::from_millis(1);
                }
                review.listings_needed.push(attempts.listing_from);
                continue;
            };
            let interface = match interface_of(listed.as_ref()) {
                Ok(interface) => interface,
                Err(state) => {
                    attempts.operation = None;
                    review.report.insert(id.clone(), state.into());
                    continue;
                }
            };
            // On Azure, one interface can be done while the instance's next is not.
            let is_done = !interface.blocks_forwarding
                || self
                    .interfaces
                    .get(id)
                    .is_some_and(|written| *written != interface.id);
            if is_done && attempts.in_flight.is_none() {
                self.interfaces.remove(id);
                if attempts.count > 0 || attempts.operation.is_some() {
                    *attempts = Attempts::not_before(attempts.listing_from.min(listing.began));
                }
            }
            attempts.follow(&listing.operations, now);
            let is_fresh = listing.began >= attempts.listing_from;
            let report = InstanceReport {
                address: interface.address,
                details: interface.details.clone(),
                ..state(interface, attempts, is_fresh, location).into()
            };
            review.report.insert(id.clone(), report);

            let needs_write = interface.blocks_forwarding && !self.desired.read_only.contains(id);
            let Some(location) = location.filter(|_| needs_write && attempts.in_flight.is_none())
            else {
                continue;
            };
            let is_changing = attempts.operation.is_some() || interface.details.is_changing;
            if is_changing
                || (attempts.is_in_doubt() && !location.provider().capabilities().forwards_at_once)
            {
                review.changing.insert(id.clone());
            }
            if !is_fresh {
                review.listings_needed.push(attempts.listing_from);
            } else if !is_changing {
                let first_sent = attempts.first_sent(now);
                let call = CloudWrite {
                    location: location.clone(),
                    write: Write::enable_forwarding(
                        location.provider(),
                        id.clone(),
                        interface.id.clone(),
                        first_sent,
                    ),
                    why: WriteReason::Forwards(node.clone()),
                };
                self.interfaces.insert(id.clone(), interface.id.clone());
                review.due.push((id.clone(), call));
            }
        }
        review
    }

    /// Spends a turn on the first write, and asks for another turn if more are due.
    fn write(&mut self, due: Vec<(InstanceId, CloudWrite)>, now: Time) {
        let mut due = due.into_iter();
        if mem::take(&mut self.has_turn)
            && let Some((id, call)) = due.next()
        {
            let attempts = self.attempts.entry(id).or_default();
            attempts.send(call.clone(), attempts.first_sent(now));
            self.commands.push(Command::Write(call));
        }
        let in_flight = self
            .attempts
            .values()
            .filter(|attempts| attempts.in_flight.is_some());
        if due.len() > 0 && in_flight.count() < MOST_IN_FLIGHT && !self.awaits_turn {
            self.awaits_turn = true;
            self.commands
                .push(Command::Tell(Event::Throttle(Writer::Forwarding)));
        }
    }
}

/// An error has the state of an instance that there is no interface of to write.
fn interface_of(listed: Option<&Instance>) -> Result<&Interface, ForwardingState> {
    match listed {
        Some(Instance::Alive(interface)) => Ok(interface),
        Some(Instance::Terminated) => Err(ForwardingState::Terminated),
        Some(Instance::Unreadable(failure)) => Err(ForwardingState::Failed(failure.clone())),
        None => Err(ForwardingState::NoInstance),
    }
}
