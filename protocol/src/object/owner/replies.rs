//! How an owner handles the reply to its call: success, a lost race, or a failure.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{InFlightCall, Owner, OwnerCommand, Part};
use crate::{
    Backoff, Time,
    object::{Json, Object, Reply, Request, Trouble, Uid},
};

const BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(200),
    most: Duration::from_secs(30),
};
/// A busy API server is ordinary, so this many 429s in a row are not reported.
const QUIET_THROTTLES: u32 = 4;
/// How long to wait before recreating an object that disappeared without a watch event. An etcd
/// restore may have removed both the object and the resource that wanted it, and the other feeds
/// need time to notice.
pub(super) const RECREATE_DELAY: Duration = Duration::from_secs(3);

/// A failed write that may have lost a race with another writer. The next read decides whether it
/// did.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SuspectedRace {
    part: Part,
    /// The cached object that the write was based on.
    target: Option<Arc<Object>>,
    trouble: Trouble,
}

impl SuspectedRace {
    /// Whether someone else changed the object that the write was based on.
    fn target_changed(&self, current: &Option<Arc<Object>>) -> bool {
        if self.part != Part::Content {
            return self.target != *current;
        }
        // A status update cannot explain why a content write was rejected, so status is ignored.
        match (&self.target, current) {
            (Some(target), Some(current)) => !target.same_but_for_status(current),
            (target, current) => target.is_some() != current.is_some(),
        }
    }
}

impl Owner {
    pub(super) fn on_reply(&mut self, reply: Reply, now: Time) {
        let Some(call) = self.in_flight.take() else {
            return;
        };
        self.commands.push(OwnerCommand::Done);
        match (&call.request, reply) {
            (Request::Read, Reply::Object(object)) => self.on_read(Some(object), now),
            (Request::Read, Reply::Gone) => self.on_read(None, now),
            (Request::Delete(uid), Reply::Deleted | Reply::Gone) => self.on_deleted(uid, now),
            (Request::Delete(uid), Reply::Object(object)) if !object.deleting => {
                self.on_deleted(uid, now)
            }
            (Request::Finalize(_), Reply::Object(object))
                if object.deleting && object.finalizers.is_empty() =>
            {
                self.on_deleted(&object.uid, now)
            }
            (_, Reply::Object(object)) => self.on_written(&call, object, now),
            (_, reply) => self.on_error(&call, reply, now),
        }
    }

    fn on_deleted(&mut self, uid: &Uid, now: Time) {
        self.record_success(Part::Content);
        self.cache.mark_deleted(uid, now);
    }

    fn on_written(&mut self, call: &InFlightCall, object: Arc<Object>, now: Time) {
        let part = Part::of(&call.request);
        self.record_success(part);
        let sent_wishes = matches!(call.request, Request::Merge(_) | Request::ApplyStatus(_));
        if sent_wishes && !call.outdated {
            let before = call.target.as_deref().map(|target| json_of(part, target));
            let after = json_of(part, &object);
            // A changed object may include someone else's edit. Only a write that changed nothing
            // proves that repeating it is useless.
            let changed_nothing = before == Some(after);
            let state = self.state_mut(part);
            state.accepted = changed_nothing.then(|| after.clone());
            state.fulfilled = true;
        }
        self.cache.apply_reply(Some(object), now);
    }

    fn on_error(&mut self, call: &InFlightCall, reply: Reply, now: Time) {
        let Some(trouble) = Trouble::of(reply) else {
            return;
        };
        let part = Part::of(&call.request);
        let maybe_race = part != Part::Read && matches!(trouble.code, Some(404 | 409 | 422));
        // A status write with an unknown outcome needs no read, because repeating it is harmless.
        let content_unknown = part == Part::Content && trouble.code.is_none();
        if maybe_race || content_unknown || part == Part::Read {
            self.cache.needs_read = true;
        }
        if maybe_race {
            self.suspected_race = Some(Box::new(SuspectedRace {
                part,
                target: call.target.clone(),
                trouble,
            }));
        } else {
            self.record_failure(part, trouble, now);
        }
    }

    fn on_read(&mut self, object: Option<Arc<Object>>, now: Time) {
        self.record_success(Part::Read);
        let disappeared = object.is_none() && self.cache.object.is_some();
        if disappeared {
            self.create_not_before = now + RECREATE_DELAY;
        }
        if let Some(race) = self.suspected_race.take() {
            if race.target_changed(&object) || race.trouble.code == Some(409) {
                self.record_lost_race(race.part, now);
            } else {
                self.record_failure(race.part, race.trouble, now);
            }
        }
        self.cache.apply_reply(object, now);
    }

    fn record_success(&mut self, part: Part) {
        self.state_mut(part).failures = 0;
        if part == Part::Content {
            self.trouble = None;
        }
    }

    /// Losing a race is normal, so it is not reported, and the first retry is immediate.
    fn record_lost_race(&mut self, part: Part, now: Time) {
        let state = self.state_mut(part);
        state.not_before = if state.failures == 0 {
            now
        } else {
            now + BACKOFF.after(state.failures)
        };
        state.failures += 1;
    }

    fn record_failure(&mut self, part: Part, trouble: Trouble, now: Time) {
        let state = self.state_mut(part);
        state.failures += 1;
        state.not_before = now + BACKOFF.after(state.failures);
        if trouble.code == Some(429) && state.failures <= QUIET_THROTTLES {
            return;
        }
        if part == Part::Content {
            self.trouble = Some(trouble.clone());
        }
        self.commands.push(OwnerCommand::Complain(trouble));
    }
}

fn json_of(part: Part, object: &Object) -> &Json {
    if part == Part::Status {
        &object.status
    } else {
        &object.content
    }
}
