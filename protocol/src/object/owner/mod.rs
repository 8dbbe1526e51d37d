//! The only writer of one object.

use std::{mem, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Contribution, Contributor, Json, Object, ObjectKey, Reply, Report, Request, Sighting, Trouble,
    Uid, Wish, conditions, content, sight::Belief,
};
use crate::{
    Backoff, Time,
    pace::{Bucket, Rate},
    runtime::{Lane, Machine, Slot},
};

const BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(200),
    most: Duration::from_secs(30),
};
/// An object that vanished unseen may have gone with a restore of etcd, and so may whatever wanted it. This gives the
/// other feeds the time to find that out.
const VANISHED: Duration = Duration::from_secs(3);
const REPEATS: Rate = Rate {
    burst: 5,
    interval: Duration::from_secs(5),
};

/// What an owner hears.
#[derive(Debug, Serialize, Deserialize)]
pub enum OwnerEvent {
    /// From the feed.
    Saw(Sighting),
    /// A contributor's latest wish, or that it has none.
    Wished(Contributor, Option<Contribution>),
    /// The pool lets it make one call.
    Turn,
    /// The end of that call.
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
        /// How long ago the event came that called for it.
        waited: Duration,
    },
    /// Tell the contributors.
    Report(Report),
    /// Log a call that did not work, and was not merely outrun by another writer.
    Complain(Trouble),
    /// Count a wish that needed no write.
    Avoided,
}

/// Reads, status and everything else each fail alone.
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

#[derive(Debug, Default, Serialize, Deserialize)]
struct Progress {
    failures: u32,
    not_before: Time,
    /// The present wishes were fulfilled once, so that another write would be a repair.
    fulfilled: bool,
    /// What the server made of the present wishes. It may prune or mutate them, and asking again would not help.
    accepted: Option<Json>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Flight {
    request: Request,
    target: Option<Arc<Object>>,
    /// The wishes behind it have changed since.
    outdated: bool,
}

/// A write that did not work, and may only have lost a race.
#[derive(Debug, Serialize, Deserialize)]
struct Setback {
    part: Part,
    target: Option<Arc<Object>>,
    trouble: Trouble,
}

struct Step {
    request: Request,
    lane: Lane,
    repeat: bool,
}

/// The only writer of one Kubernetes object.
///
/// **Guarantees:** one call in flight; no write unless the object differs from a wish; no write to a successor of the
/// object that it saw; after a write that did not work, one live read before the next; backoff, and a rate limit on
/// repeats. **Assumes** that each call is answered, and that the feed shows it every change or else lists again.
#[derive(Debug, Serialize, Deserialize)]
pub struct Owner {
    key: ObjectKey,
    belief: Belief,
    wishes: Vec<(Contributor, Contribution)>,
    progress: [Progress; 3],
    repeats: Bucket,
    #[serde(default)]
    create_from: Time,
    trouble: Option<Trouble>,
    setback: Option<Box<Setback>>,
    asked: Option<Lane>,
    flight: Option<Box<Flight>>,
    wanted_since: Option<Time>,
    reported: Option<Report>,
    wake: Option<Time>,
    #[serde(skip)]
    turn: bool,
    #[serde(skip)]
    newly_wished: bool,
    #[serde(skip)]
    commands: Vec<OwnerCommand>,
}

impl Owner {
    /// An owner that takes its object to be absent until it hears otherwise.
    pub fn new(key: ObjectKey) -> Self {
        Self {
            key,
            belief: Belief::default(),
            wishes: Vec::new(),
            progress: Default::default(),
            repeats: Bucket::default(),
            create_from: Time::default(),
            trouble: None,
            setback: None,
            asked: None,
            flight: None,
            wanted_since: None,
            reported: None,
            wake: None,
            turn: false,
            newly_wished: false,
            commands: Vec::new(),
        }
    }

    fn progress(&mut self, part: Part) -> &mut Progress {
        &mut self.progress[part as usize]
    }

    fn wished(&mut self, contributor: Contributor, contribution: Option<Contribution>) {
        let former = self
            .wishes
            .iter()
            .position(|(who, _)| *who == contributor)
            .map(|at| self.wishes.remove(at));
        let former = former.map(|(_, former)| former.wish).unwrap_or_default();
        let nothing = Wish::default();
        let wish = contribution.as_ref().map_or(&nothing, |new| &new.wish);
        let changed = [
            (Part::Content, !former.same_but_for_status(wish)),
            (Part::Status, former.status != wish.status),
        ];
        self.newly_wished |= *wish != nothing;
        if let Some(contribution) = contribution {
            let at = self.wishes.partition_point(|(who, _)| *who < contributor);
            self.wishes.reserve_exact(1);
            self.wishes.insert(at, (contributor, contribution));
        }
        for (part, _) in changed.into_iter().filter(|(_, changed)| *changed) {
            if let Some(flight) = self
                .flight
                .as_mut()
                .filter(|flight| Part::of(&flight.request) == part)
            {
                flight.outdated = true;
            }
            // A status keeps its backoff, or one that changes all the time would hammer a failing server.
            if part == Part::Content {
                *self.progress(part) = Progress::default();
                self.trouble = None;
            }
            self.progress(part).fulfilled = false;
            self.progress(part).accepted = None;
        }
    }

    fn replied(&mut self, reply: Reply, now: Time) {
        let Some(flight) = self.flight.take() else {
            return;
        };
        self.commands.push(OwnerCommand::Done);
        let part = Part::of(&flight.request);
        match (&flight.request, reply) {
            (Request::Read, Reply::Object(object)) => self.read(Some(object), now),
            (Request::Read, Reply::Gone) => self.read(None, now),
            (Request::Delete(uid), Reply::Deleted | Reply::Gone) => self.ended(uid, now),
            (Request::Delete(uid), Reply::Object(object)) if !object.deleting => {
                self.ended(uid, now)
            }
            (Request::Finalize(_), Reply::Object(object))
                if object.deleting && object.finalizers.is_empty() =>
            {
                self.ended(&object.uid, now)
            }
            (request, Reply::Object(object)) => {
                self.succeeded(part);
                if !flight.outdated
                    && matches!(request, Request::Merge(_) | Request::ApplyStatus(_))
                {
                    let side = |object: &Object| {
                        if part == Part::Status {
                            object.status.clone()
                        } else {
                            object.content.clone()
                        }
                    };
                    // A reply that differs may hold someone else's edit, so only a write that changed nothing was futile.
                    let futile = flight.target.as_deref().map(side) == Some(side(&object));
                    self.progress(part).accepted = futile.then(|| side(&object));
                    self.progress(part).fulfilled = true;
                }
                self.belief.hear(Some(object), now);
            }
            (_, reply) => {
                let Some(trouble) = Trouble::of(reply) else {
                    return;
                };
                let maybe_race =
                    part != Part::Read && matches!(trouble.code, Some(404 | 409 | 422));
                // A status of unknown outcome needs no read: applying it again is harmless.
                self.belief.doubted |= maybe_race
                    || part == Part::Read
                    || (part == Part::Content && trouble.code.is_none());
                if maybe_race {
                    self.setback = Some(Box::new(Setback {
                        part,
                        target: flight.target,
                        trouble,
                    }));
                } else {
                    self.failed(part, trouble, now);
                }
            }
        }
    }

    fn ended(&mut self, uid: &Uid, now: Time) {
        self.succeeded(Part::Content);
        self.belief.bury(uid, now);
    }

    fn read(&mut self, object: Option<Arc<Object>>, now: Time) {
        self.succeeded(Part::Read);
        if object.is_none() && self.belief.object.is_some() && self.setback.is_none() {
            self.create_from = now + VANISHED;
        }
        if let Some(setback) = self.setback.take() {
            // A rejection of the content stands while the content does, however often the status changes.
            let identity = |object: &Arc<Object>| {
                (
                    object.uid.clone(),
                    object.deleting,
                    object.finalizers.clone(),
                    object.content.clone(),
                )
            };
            let outrun = match setback.part {
                Part::Content => {
                    setback.target.as_ref().map(identity) != object.as_ref().map(identity)
                }
                _ => setback.target != object,
            };
            if outrun || setback.trouble.code == Some(409) {
                // The first lost race costs no wait.
                let progress = self.progress(setback.part);
                progress.not_before = if progress.failures == 0 {
                    now
                } else {
                    now + BACKOFF.after(progress.failures)
                };
                progress.failures += 1;
            } else {
                self.failed(setback.part, setback.trouble, now);
            }
        }
        self.belief.hear(object, now);
    }

    fn succeeded(&mut self, part: Part) {
        self.progress(part).failures = 0;
        if part == Part::Content {
            self.trouble = None;
        }
    }

    fn failed(&mut self, part: Part, trouble: Trouble, now: Time) {
        let progress = self.progress(part);
        progress.failures += 1;
        progress.not_before = now + BACKOFF.after(progress.failures);
        if part == Part::Content {
            self.trouble = Some(trouble.clone());
        }
        self.commands.push(OwnerCommand::Complain(trouble));
    }

    /// Every call that is needed, most urgent first.
    fn steps(&mut self, now: Time) -> Vec<Step> {
        if self.belief.doubted {
            return vec![Step {
                request: Request::Read,
                lane: Lane::Spec,
                repeat: false,
            }];
        }
        let object = self.belief.object.as_deref();
        let applies = |wish: &&Wish| {
            wish.uid.is_none() || wish.uid.as_ref() == object.map(|object| &object.uid)
        };
        let wishes: Vec<&Wish> = self
            .wishes
            .iter()
            .map(|(_, contribution)| &contribution.wish)
            .filter(applies)
            .collect();
        let [_, content, status] = &mut self.progress;

        let accepted =
            object.is_some_and(|object| content.accepted.as_ref() == Some(&object.content));
        let content_step = content::next_write(object, &wishes, accepted).map(|request| Step {
            request,
            lane: Lane::Spec,
            repeat: content.fulfilled,
        });
        let status_step = object.and_then(|object| {
            let write = conditions::next_write(
                object,
                &wishes,
                status.accepted.as_ref() == Some(&object.status),
                now,
            )?;
            let provisional = wishes
                .iter()
                .all(|wish| wish.status.is_none() || wish.provisional);
            let lane = if provisional {
                Lane::Progress
            } else {
                Lane::Status
            };
            Some(Step {
                request: write.request,
                lane,
                repeat: status.fulfilled || write.message_only,
            })
        });
        for (progress, step) in [(content, &content_step), (status, &status_step)] {
            if step.is_none() {
                progress.fulfilled = true;
                progress.failures = 0;
            }
        }
        if content_step.is_none() {
            self.trouble = None;
        }
        content_step.into_iter().chain(status_step).collect()
    }

    fn ready_at(&self, step: &Step) -> Time {
        let backoff = self.progress[Part::of(&step.request) as usize].not_before;
        let backoff = if matches!(step.request, Request::Create(_)) {
            backoff.max(self.create_from)
        } else {
            backoff
        };
        if step.repeat {
            backoff.max(self.repeats.ready_at(REPEATS))
        } else {
            backoff
        }
    }

    /// Uses, asks for or gives back the turn. The body is worked out only now, so it is never out of date.
    fn act(&mut self, steps: Vec<Step>, now: Time) {
        self.wake = steps
            .iter()
            .map(|step| self.ready_at(step))
            .filter(|at| *at > now)
            .min();
        let since = *self.wanted_since.get_or_insert(now);
        if steps.is_empty() {
            self.wanted_since = None;
        }
        let turn = mem::take(&mut self.turn);
        let Some(step) = steps.into_iter().find(|step| self.ready_at(step) <= now) else {
            // A turn that was asked for is left to come, so that no grant can cross a withdrawal.
            self.commands.extend(turn.then_some(OwnerCommand::Done));
            return;
        };
        let lane = if self.progress(Part::of(&step.request)).failures > 0 {
            Lane::Retry
        } else {
            step.lane
        };
        if !turn {
            if self.asked.replace(lane) != Some(lane) {
                self.commands.push(OwnerCommand::Ask(lane));
            }
            return;
        }
        if step.repeat {
            self.repeats.take(REPEATS, now);
        }
        self.belief.doubted = false;
        self.belief.call_sent();
        self.wanted_since = None;
        self.flight = Some(Box::new(Flight {
            request: step.request.clone(),
            target: self.belief.object.clone(),
            outdated: false,
        }));
        self.commands.push(OwnerCommand::Call {
            request: step.request,
            waited: now.since(since),
        });
    }

    fn report(&mut self, settled: bool) {
        let report = Report {
            key: self.key.clone(),
            object: self.belief.object.clone(),
            trouble: self.trouble.clone(),
            revisions: self
                .wishes
                .iter()
                .map(|(who, contribution)| (who.clone(), contribution.revision))
                .collect(),
            settled,
        };
        // That a new wish is not fulfilled yet goes without saying, unless it has run into trouble.
        let news = self.reported.as_ref().is_none_or(|last| {
            (&last.object, &last.trouble) != (&report.object, &report.trouble)
                || ((settled || report.trouble.is_some()) && *last != report)
        });
        if news {
            self.reported = Some(report.clone());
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
            OwnerEvent::Saw(Sighting::Listed(_)) => Some(Slot::new("listing")),
            OwnerEvent::Saw(_) => Some(Slot::new("watch")),
            OwnerEvent::Wished(contributor, _) => Some(Slot::per("wish", contributor.as_str())),
            OwnerEvent::Turn | OwnerEvent::Replied(_) => None,
        }
    }

    fn fold(&mut self, now: Time, event: OwnerEvent) {
        match event {
            OwnerEvent::Saw(sighting) => {
                // A ledger waits to hear of every object that was listed.
                if matches!(&sighting, Sighting::Listed(listed) if *listed != self.belief.object) {
                    self.reported = None;
                }
                self.belief.see(sighting, self.flight.is_some(), now);
            }
            OwnerEvent::Wished(contributor, contribution) => self.wished(contributor, contribution),
            OwnerEvent::Turn => (self.asked, self.turn) = (None, true),
            OwnerEvent::Replied(reply) => self.replied(reply, now),
        }
    }

    fn decide(&mut self, now: Time) -> Vec<OwnerCommand> {
        self.belief.forget_old_graves(now);
        let newly_wished = mem::take(&mut self.newly_wished);
        let settled = if let Some(flight) = &self.flight {
            self.wake = None;
            flight.request.is_status()
                && !self.belief.doubted
                && self.steps(now).iter().all(|step| step.request.is_status())
        } else {
            let steps = self.steps(now);
            let settled = steps.iter().all(|step| step.request.is_status());
            if newly_wished && steps.is_empty() {
                self.commands.push(OwnerCommand::Avoided);
            }
            self.act(steps, now);
            settled
        };
        self.report(settled);
        mem::take(&mut self.commands)
    }

    fn deadline(&self) -> Option<Time> {
        self.wake.into_iter().chain(self.belief.deadline()).min()
    }

    fn is_spent(&self) -> bool {
        self.belief.is_blank()
            && self.wishes.is_empty()
            && self.asked.is_none()
            && self.flight.is_none()
    }

    fn is_routine(&self, events: &[OwnerEvent]) -> bool {
        let repeats_belief = |event: &OwnerEvent| matches!(event, OwnerEvent::Saw(Sighting::Listed(listed)) if *listed == self.belief.object);
        let idle = self.wake.is_none() && self.flight.is_none();
        !events.is_empty() && idle && self.reported.is_some() && events.iter().all(repeats_belief)
    }
}

#[cfg(test)]
mod tests;
