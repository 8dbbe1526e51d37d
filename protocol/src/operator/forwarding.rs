//! Lets instances forward packets that are not addressed to them.

use std::{collections::BTreeMap, mem, time::Duration};

use serde::{Deserialize, Serialize};

use super::messages::{
    Address, CloudWrite, Command, ConfigEvent, DesiredForwarding, Event, ForwardingEvent,
    ForwardingReport, ForwardingState, InstanceListing, InstanceReport, ListingRequest,
    PeerSyncEvent, RecorderEvent, WriteReason, Writer, if_changed,
};
use crate::{
    Backoff, Time,
    cloud::{Failure, Instance, InstanceId, Interface, Write},
};

const MOST_IN_FLIGHT: usize = 4;
const RETRY: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(60),
};

/// The only writer of the instances' forwarding setting, which on AWS is SourceDestCheck.
///
/// **Guarantees** that it writes only after seeing forwarding disabled, that each instance fails
/// alone, and that it never disables forwarding.
/// **Assumes** that a write which the cloud accepts has taken effect.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Forwarding {
    desired: DesiredForwarding,
    listing: Option<InstanceListing>,
    attempts: BTreeMap<InstanceId, Attempts>,
    awaits_turn: bool,
    sent_request: ListingRequest,
    sent_report: ForwardingReport,
    #[serde(skip)]
    has_turn: bool,
    #[serde(skip)]
    commands: Vec<Command>,
}

/// The writes to one instance since its forwarding was last seen enabled.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Attempts {
    count: u32,
    /// Only a listing that began at this time or later can call for another write.
    listing_from: Time,
    in_flight: Option<CloudWrite>,
    outcome: Option<Result<(), Failure>>,
}

impl Attempts {
    /// `is_fresh` says whether `interface` is from a listing that began after the last write.
    fn state(&self, interface: &Interface, is_fresh: bool) -> ForwardingState {
        if !interface.blocks_forwarding {
            return ForwardingState::Enabled;
        }
        match &self.outcome {
            Some(Ok(())) if !is_fresh => ForwardingState::JustEnabled,
            Some(Ok(())) | None => ForwardingState::Disabled,
            Some(Err(failure)) => ForwardingState::Failed(failure.clone()),
        }
    }
}

/// What the latest listing means for the desired instances.
#[derive(Default)]
struct Review {
    report: ForwardingReport,
    due: Vec<(InstanceId, CloudWrite)>,
    /// Each is the earliest start of a listing that some instance is waiting for.
    listings_needed: Vec<Time>,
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
            ForwardingEvent::Written(id, outcome) => {
                let attempts = self.attempts.entry(id).or_default();
                if let Some(call) = attempts.in_flight.take()
                    && outcome.is_ok()
                {
                    self.commands
                        .push(Command::tell(RecorderEvent::Wrote(call, None)));
                }
                attempts.count += 1;
                attempts.listing_from = now + RETRY.after(attempts.count);
                attempts.outcome = Some(outcome.map(drop).map_err(|error| error.failure));
            }
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        self.attempts.retain(|id, attempts| {
            attempts.in_flight.is_some() || self.desired.nodes.contains_key(id)
        });
        let Review {
            report,
            mut due,
            listings_needed,
        } = self.review(now);
        // Those that have failed before go last, so that they hold up no other.
        due.sort_by_key(|(id, _)| self.attempts.get(id).map(|attempts| attempts.count));
        self.write(due);

        let request = ListingRequest {
            after: listings_needed.into_iter().min(),
            instances: self.desired.nodes.keys().cloned().collect(),
            ..ListingRequest::default()
        };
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
        let listing = self.listing.as_ref();
        for (id, node) in &self.desired.nodes {
            let attempts = self.attempts.entry(id.clone()).or_default();
            let is_fresh = listing.is_some_and(|listing| listing.began >= attempts.listing_from);
            let Some(listed) = listing.and_then(|listing| listing.instances.get(id)) else {
                // The listing was planned before this instance was asked for.
                if is_fresh {
                    attempts.listing_from = now + Duration::from_millis(1);
                }
                review.listings_needed.push(attempts.listing_from);
                continue;
            };
            let Some(Instance::Alive(interface)) = listed else {
                let state = match listed {
                    Some(_) => ForwardingState::Terminated,
                    None => ForwardingState::NoInstance,
                };
                review.report.insert(id.clone(), state.into());
                continue;
            };
            let report = InstanceReport {
                state: attempts.state(interface, is_fresh),
                address: interface.address,
                details: interface.details.clone(),
            };
            review.report.insert(id.clone(), report);

            if !interface.blocks_forwarding {
                attempts.count = 0;
                attempts.outcome = None;
                continue;
            }
            if self.desired.read_only.contains(id) {
                continue;
            }
            let (Some(location), None) = (&self.desired.location, &attempts.in_flight) else {
                continue;
            };
            if is_fresh {
                let write =
                    Write::enable_forwarding(location.provider(), id.clone(), interface.id.clone());
                let call = CloudWrite {
                    location: location.clone(),
                    write,
                    why: WriteReason::Forwards(node.clone()),
                };
                review.due.push((id.clone(), call));
            } else {
                review.listings_needed.push(attempts.listing_from);
            }
        }
        review
    }

    /// Spends a turn on the first write, and asks for another turn if more are due.
    fn write(&mut self, due: Vec<(InstanceId, CloudWrite)>) {
        let mut due = due.into_iter();
        if mem::take(&mut self.has_turn)
            && let Some((id, call)) = due.next()
        {
            self.attempts.entry(id).or_default().in_flight = Some(call.clone());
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
