//! The state machine that makes every write to one Kubernetes object.

mod calls;
mod replies;

use std::{mem, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use self::replies::SuspectedRace;
use super::{
    Contribution, Contributor, Json, Object, ObjectKey, Reply, Report, Request, Sighting, Trouble,
    Uid, Wish, cache::CachedObject,
};
use crate::{
    Time,
    pace::Bucket,
    runtime::{Lane, Machine, Slot},
};

/// An input to an [`Owner`].
#[derive(Debug, Serialize, Deserialize)]
pub enum OwnerEvent {
    /// The feed (a list and its watch) saw the object.
    Saw(Sighting),
    /// A contributor's latest wish, or `None` if it has withdrawn.
    Wished(Contributor, Option<Contribution>),
    /// The pool allows the owner to make one call.
    Turn,
    /// The result of that call.
    Replied(Reply),
}

/// What an owner asks of its driver.
#[derive(Debug, Serialize, Deserialize)]
pub enum OwnerCommand {
    /// Ask the pool for a turn.
    Ask(Lane),
    /// Give the turn back to the pool.
    Done,
    /// Make this call, and answer with [`OwnerEvent::Replied`].
    Call {
        /// The call.
        request: Request,
        /// The time since the event that made the call necessary.
        waited: Duration,
    },
    /// Send this report to the contributors.
    Report(Report),
    /// Log a failed call. A lost race with another writer is not logged.
    Complain(Trouble),
    /// Count a wish that needed no write.
    Avoided,
}

/// The three classes of call. Each backs off separately, so one that fails blocks no other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Part {
    Read,
    Content,
    Status,
}

impl Part {
    fn of(request: &Request) -> Self {
        match request {
            Request::Read => Self::Read,
            request if request.is_status() => Self::Status,
            _ => Self::Content,
        }
    }
}

/// The retry state of one [`Part`].
#[derive(Debug, Default, Serialize, Deserialize)]
struct PartState {
    failures: u32,
    not_before: Time,
    /// The current wishes were fulfilled once, so a further write would be a repair of drift.
    fulfilled: bool,
    /// What the server stored when it was sent the current wishes. It may prune or mutate them, and
    /// then sending them again would not help.
    accepted: Option<Json>,
}

#[derive(Debug, Serialize, Deserialize)]
struct InFlightCall {
    request: Request,
    /// The cached object that the request was based on.
    target: Option<Arc<Object>>,
    /// The wishes have changed since the request was sent.
    outdated: bool,
}

/// The state machine that makes every write to one Kubernetes object, by merging what all
/// contributors want of it.
///
/// # Guarantees
/// - At most one call is in flight.
/// - It writes only if the object differs from a wish.
/// - A write never reaches a newer object with the same name.
/// - After a conflict, or a content write with an unknown outcome, it reads the object before
///   it writes again.
/// - Failed calls back off, and repeated writes are rate limited.
///
/// # Assumptions
/// Every call is answered, and the feed either delivers every change or lists again.
#[derive(Debug, Serialize, Deserialize)]
pub struct Owner {
    key: ObjectKey,
    cache: CachedObject,
    /// Sorted by contributor.
    wishes: Vec<(Contributor, Contribution)>,
    /// Indexed by [`Part`].
    parts: [PartState; 3],
    repeat_limit: Bucket,
    create_not_before: Time,
    trouble: Option<Trouble>,
    /// The object that was seen being deleted with the propagation policy Orphan.
    orphaning: Option<Uid>,
    suspected_race: Option<Box<SuspectedRace>>,
    /// The lane in which it is waiting for a turn.
    requested_lane: Option<Lane>,
    in_flight: Option<Box<InFlightCall>>,
    /// When the next call became necessary, for the latency metric.
    wanted_since: Option<Time>,
    last_report: Option<Report>,
    wake_at: Option<Time>,
    /// The latest object that the wishes for its content were found to fit. It only saves comparing
    /// them again after a change of status.
    #[serde(skip)]
    fitting: Option<Arc<Object>>,
    // The remaining fields last for one step only.
    #[serde(skip)]
    has_turn: bool,
    #[serde(skip)]
    newly_wished: bool,
    #[serde(skip)]
    commands: Vec<OwnerCommand>,
}

impl Owner {
    /// An owner that assumes its object is absent until the feed or a reply shows it.
    pub fn new(key: ObjectKey) -> Self {
        Self {
            key,
            cache: CachedObject::default(),
            wishes: Vec::new(),
            parts: Default::default(),
            repeat_limit: Bucket::default(),
            create_not_before: Time::default(),
            trouble: None,
            orphaning: None,
            suspected_race: None,
            requested_lane: None,
            in_flight: None,
            wanted_since: None,
            last_report: None,
            wake_at: None,
            fitting: None,
            has_turn: false,
            newly_wished: false,
            commands: Vec::new(),
        }
    }

    fn state(&self, part: Part) -> &PartState {
        &self.parts[part as usize]
    }

    fn state_mut(&mut self, part: Part) -> &mut PartState {
        &mut self.parts[part as usize]
    }

    fn on_sighting(&mut self, sighting: Sighting, now: Time) {
        // Ledgers wait for a report on each listed object that is new to them, so force one.
        if let Sighting::Listed(listed) = &sighting
            && *listed != self.cache.object
        {
            self.last_report = None;
        }
        if let Some(seen) = sighting.orphaning() {
            self.orphaning = Some(seen.uid.clone());
        }
        let call_in_flight = self.in_flight.is_some();
        self.cache.apply_sighting(sighting, call_in_flight, now);
    }

    fn on_wish(&mut self, contributor: Contributor, contribution: Option<Contribution>) {
        let position = self.wishes.iter().position(|(who, _)| *who == contributor);
        let removed = position.map(|at| self.wishes.remove(at).1);
        let nothing = Wish::default();
        let previous = removed.as_ref().map_or(&nothing, |old| &old.wish);
        let wish = contribution.as_ref().map_or(&nothing, |new| &new.wish);
        let content_changed = !previous.same_but_for_status(wish);
        let status_changed = previous.status != wish.status;
        self.newly_wished |= *wish != nothing;

        if let Some(contribution) = contribution {
            let at = self.wishes.partition_point(|(who, _)| *who < contributor);
            self.wishes.reserve_exact(1);
            self.wishes.insert(at, (contributor, contribution));
        }
        if content_changed {
            self.mark_call_outdated(Part::Content);
            *self.state_mut(Part::Content) = PartState::default();
            self.fitting = None;
            self.trouble = None;
        }
        if status_changed {
            self.mark_call_outdated(Part::Status);
            // The backoff is kept, or a status that changes often would hammer a failing server.
            let state = self.state_mut(Part::Status);
            state.fulfilled = false;
            state.accepted = None;
        }
    }

    fn mark_call_outdated(&mut self, part: Part) {
        if let Some(call) = &mut self.in_flight
            && Part::of(&call.request) == part
        {
            call.outdated = true;
        }
    }

    fn report(&mut self, settled: bool) {
        let revisions = self
            .wishes
            .iter()
            .map(|(who, contribution)| (who.clone(), contribution.revision))
            .collect();
        let object = self.cache.object.as_deref();
        if let Some(object) = object.filter(|object| object.is_orphaning()) {
            self.orphaning = Some(object.uid.clone());
        }
        let report = Report {
            orphaning: object.is_some_and(|object| self.orphaning.as_ref() == Some(&object.uid)),
            key: self.key.clone(),
            object: self.cache.object.clone(),
            trouble: self.trouble.clone(),
            revisions,
            settled,
        };
        // Contributors assume that a new wish is pending, so it needs no report until it has
        // succeeded or failed.
        let has_outcome = settled || report.trouble.is_some();
        let worth_sending = self.last_report.as_ref().is_none_or(|last| {
            let changed = last.object != report.object
                || last.trouble != report.trouble
                || last.orphaning != report.orphaning;
            changed || (has_outcome && *last != report)
        });
        if worth_sending {
            self.last_report = Some(report.clone());
            self.commands.push(OwnerCommand::Report(report));
        }
    }
}

impl Machine for Owner {
    const NAME: &'static str = "owner";
    type Key = ObjectKey;
    type Event = OwnerEvent;
    type Command = OwnerCommand;

    fn slot(event: &OwnerEvent) -> Option<Slot> {
        match event {
            // The next version lacks the garbage collector's finalizer, and must not replace this one.
            OwnerEvent::Saw(seen @ Sighting::Changed(_)) if seen.orphaning().is_some() => {
                Some(Slot::new("orphaning"))
            }
            OwnerEvent::Saw(Sighting::Listed(_)) => Some(Slot::new("listing")),
            OwnerEvent::Saw(_) => Some(Slot::new("watch")),
            OwnerEvent::Wished(contributor, _) => Some(Slot::per("wish", contributor.as_str())),
            OwnerEvent::Turn | OwnerEvent::Replied(_) => None,
        }
    }

    fn fold(&mut self, now: Time, event: OwnerEvent) {
        match event {
            OwnerEvent::Saw(sighting) => self.on_sighting(sighting, now),
            OwnerEvent::Wished(contributor, contribution) => {
                self.on_wish(contributor, contribution)
            }
            OwnerEvent::Turn => {
                self.requested_lane = None;
                self.has_turn = true;
            }
            OwnerEvent::Replied(reply) => self.on_reply(reply, now),
        }
    }

    fn decide(&mut self, now: Time) -> Vec<OwnerCommand> {
        self.cache.expire_tombstones(now);
        let newly_wished = mem::take(&mut self.newly_wished);
        let settled = if let Some(in_flight) = &self.in_flight {
            self.wake_at = None;
            if in_flight.request.is_status() && !self.cache.needs_read {
                let calls = self.plan_calls(now);
                calls.iter().all(|call| call.request.is_status())
            } else {
                false
            }
        } else {
            let calls = self.plan_calls(now);
            let settled = calls.iter().all(|call| call.request.is_status());
            if newly_wished && calls.is_empty() {
                self.commands.push(OwnerCommand::Avoided);
            }
            self.dispatch(calls, now);
            settled
        };
        self.report(settled);
        mem::take(&mut self.commands)
    }

    fn deadline(&self) -> Option<Time> {
        self.wake_at.into_iter().chain(self.cache.deadline()).min()
    }

    fn is_spent(&self) -> bool {
        self.cache.is_empty()
            && self.wishes.is_empty()
            && self.requested_lane.is_none()
            && self.in_flight.is_none()
    }

    /// The watch repeats the reply to each write, and a list repeats every object.
    fn knows(&self, event: &OwnerEvent) -> bool {
        let seen = match event {
            OwnerEvent::Saw(Sighting::Changed(seen)) => Some(seen),
            OwnerEvent::Saw(Sighting::Listed(listed)) => listed.as_ref(),
            _ => return false,
        };
        self.in_flight.is_none() && self.last_report.is_some() && seen == self.cache.object.as_ref()
    }
}

#[cfg(test)]
mod tests;
