//! The steps that a router still needs, each with its attempts.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    cloud::{Failure, Operation, Written},
    operator::{
        attempts::Attempts,
        messages::{CloudWrite, Command, PeerListing},
    },
};

/// One thing that is to be done for one node's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::operator) struct Step {
    pub kind: StepKind,
    pub address: Ipv4Addr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::operator) enum StepKind {
    Unpeer,
    /// Create its peers, or put them right.
    Peer,
    /// Label the spoke that it is in.
    Label,
    /// Take it out of its spoke.
    Unseat,
    Seat,
}

impl StepKind {
    pub fn at(self, address: Ipv4Addr) -> Step {
        Step {
            kind: self,
            address,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(in crate::operator) struct Schedule {
    steps: Vec<(Step, Attempts)>,
    /// When the listing behind the steps began.
    listed: Time,
    /// An earlier listing does not show the last write.
    pub(super) written_at: Time,
    /// What the last write was for.
    last_kind: Option<StepKind>,
}

impl Schedule {
    pub fn attempts(&self, step: Step) -> Option<&Attempts> {
        self.steps
            .iter()
            .find(|(other, _)| *other == step)
            .map(|(_, attempts)| attempts)
    }

    pub fn failure(&self, step: Step) -> Option<&Failure> {
        self.attempts(step)?.failure()
    }

    /// The steps of these kinds that may be taken now. Those that have failed less often come first.
    pub fn due(&self, kinds: &[StepKind]) -> Vec<Step> {
        let is_due = |(step, attempts): &&(Step, Attempts)| {
            kinds.contains(&step.kind) && attempts.is_due(self.listed)
        };
        let mut due: Vec<_> = self.steps.iter().filter(is_due).collect();
        due.sort_by_key(|(step, attempts)| (attempts.count, *step));
        due.into_iter().map(|(step, _)| *step).collect()
    }

    /// Whether a write for a step of these kinds has yet to end.
    pub fn is_running(&self, kinds: &[StepKind]) -> bool {
        self.steps
            .iter()
            .any(|(step, attempts)| kinds.contains(&step.kind) && attempts.is_under_way())
    }

    pub fn last_kind(&self) -> Option<StepKind> {
        self.last_kind
    }

    /// The time that identifies a write for these steps.
    pub fn first_sent(&self, steps: &[Step], now: Time) -> Time {
        let times = steps.iter().filter_map(|step| self.attempts(*step));
        times
            .map(|attempts| attempts.first_sent(now))
            .max()
            .unwrap_or(now)
    }

    /// Adds the new steps, and drops those that are done. Unless the resources show their progress,
    /// a step is done only when its operation has ended.
    pub(super) fn update(
        &mut self,
        needed: BTreeSet<Step>,
        listing: &PeerListing,
        shows_progress: bool,
        now: Time,
    ) {
        self.listed = listing.began;
        for (_, attempts) in &mut self.steps {
            if shows_progress {
                attempts.follow_ended(&listing.operations, now);
            } else {
                attempts.follow(&listing.operations, now);
            }
        }
        self.steps.retain(|(step, attempts)| {
            needed.contains(step)
                || attempts.in_flight.is_some()
                || (attempts.operation.is_some() && !shows_progress)
        });
        for step in needed {
            if self.attempts(step).is_none() {
                // The next listing also reads the node's instance again.
                let adds = matches!(step.kind, StepKind::Peer | StepKind::Seat);
                let from = if adds {
                    now + Duration::from_millis(1)
                } else {
                    listing.began
                };
                self.steps.push((step, Attempts::not_before(from)));
            }
        }
    }

    pub(super) fn send(&mut self, steps: &[Step], call: &CloudWrite, now: Time) {
        let first_sent = self.first_sent(steps, now);
        for (_, attempts) in self
            .steps
            .iter_mut()
            .filter(|(step, _)| steps.contains(step))
        {
            attempts.send(call.clone(), first_sent);
        }
        self.last_kind = steps.first().map(|step| step.kind);
    }

    /// Returns the command that records the write, if it was accepted.
    pub(super) fn finish(&mut self, written: &Written, now: Time) -> Option<Command> {
        self.written_at = now + Duration::from_millis(1);
        let mut record = None;
        for (_, attempts) in &mut self.steps {
            record = attempts.finish(written.clone(), now).or(record);
        }
        record
    }

    /// A peer that has gone may have made room for one that was refused, with whatever code.
    pub(super) fn retry_refused_peers(&mut self, listed: Time) {
        for (step, attempts) in &mut self.steps {
            if step.kind == StepKind::Peer
                && attempts
                    .failure()
                    .is_some_and(Failure::is_about_the_request)
            {
                attempts.listing_from = attempts.listing_from.min(listed);
            }
        }
    }

    /// Drops all but the call in flight, for a router that is no longer read.
    pub(super) fn forget(&mut self) {
        self.steps
            .retain(|(_, attempts)| attempts.in_flight.is_some());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub(super) fn has_call_in_flight(&self) -> bool {
        self.steps
            .iter()
            .any(|(_, attempts)| attempts.in_flight.is_some())
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.steps
            .iter()
            .any(|(_, attempts)| attempts.is_under_way() || attempts.is_in_doubt())
    }

    pub(super) fn listings_needed(&self, listed: Time) -> impl Iterator<Item = Time> {
        self.steps
            .iter()
            .map(|(_, attempts)| attempts.listing_from)
            .filter(move |from| *from > listed)
    }

    pub(super) fn operations(&self) -> impl Iterator<Item = Operation> {
        self.steps
            .iter()
            .filter_map(|(_, attempts)| attempts.operation.clone())
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.steps.iter().map(|(step, _)| step.address)
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = (Ipv4Addr, Failure)> {
        self.steps
            .iter()
            .filter_map(|(step, attempts)| Some((step.address, attempts.failure()?.clone())))
    }
}
