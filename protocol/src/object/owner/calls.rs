//! Which API call an owner makes next, and when.

use std::{mem, time::Duration};

use super::{InFlightCall, Owner, OwnerCommand, Part};
use crate::{
    Time,
    object::{Object, Request, Wish, conditions, content},
    pace::Rate,
    runtime::Lane,
};

/// Keeps a fight with another controller, or an ever-changing message, from flooding the API
/// server.
const REPEAT_RATE: Rate = Rate {
    burst: 5,
    interval: Duration::from_secs(5),
};

pub(super) struct PlannedCall {
    pub request: Request,
    lane: Lane,
    /// It repairs drift or changes only a message, so [`REPEAT_RATE`] applies.
    is_repeat: bool,
}

impl Owner {
    /// Every call that is needed, most urgent first. A part that needs none is marked as fulfilled.
    pub(super) fn plan_calls(&mut self, now: Time) -> Vec<PlannedCall> {
        if self.cache.needs_read {
            return vec![PlannedCall {
                request: Request::Read,
                lane: Lane::Spec,
                is_repeat: false,
            }];
        }
        let object = self.cache.object.as_deref();
        let wishes: Vec<&Wish> = self
            .wishes
            .iter()
            .map(|(_, contribution)| &*contribution.wish)
            .filter(|wish| wish.applies_to(object))
            .collect();
        let content_call = self.plan_content(object, &wishes);
        let status_call = object.and_then(|object| self.plan_status(object, &wishes, now));

        self.fitting = self.cache.object.clone().filter(|_| content_call.is_none());
        if content_call.is_none() {
            self.mark_fulfilled(Part::Content);
            self.trouble = None;
        }
        if status_call.is_none() {
            self.mark_fulfilled(Part::Status);
        }
        content_call.into_iter().chain(status_call).collect()
    }

    fn plan_content(&self, object: Option<&Object>, wishes: &[&Wish]) -> Option<PlannedCall> {
        if let (Some(object), Some(fitting)) = (object, &self.fitting)
            && object.same_but_for_status(fitting)
        {
            return None;
        }
        let state = self.state(Part::Content);
        let accepted =
            object.is_some_and(|object| state.accepted.as_ref() == Some(&object.content));
        let request = content::next_write(object, wishes, accepted)?;
        Some(PlannedCall {
            request,
            lane: Lane::Spec,
            is_repeat: state.fulfilled,
        })
    }

    fn plan_status(&self, object: &Object, wishes: &[&Wish], now: Time) -> Option<PlannedCall> {
        let state = self.state(Part::Status);
        let accepted = state.accepted.as_ref() == Some(&object.status);
        let write = conditions::next_write(object, wishes, accepted, now)?;
        let provisional = wishes
            .iter()
            .all(|wish| wish.status.is_none() || wish.provisional);
        let lane = if provisional {
            Lane::Progress
        } else {
            Lane::Status
        };
        Some(PlannedCall {
            request: write.request,
            lane,
            is_repeat: state.fulfilled || write.message_only,
        })
    }

    fn mark_fulfilled(&mut self, part: Part) {
        let state = self.state_mut(part);
        state.fulfilled = true;
        state.failures = 0;
    }

    fn ready_at(&self, call: &PlannedCall) -> Time {
        let mut ready_at = self.state(Part::of(&call.request)).not_before;
        if matches!(call.request, Request::Create(_)) {
            ready_at = ready_at.max(self.create_not_before);
        }
        if call.is_repeat {
            ready_at = ready_at.max(self.repeat_limit.ready_at(REPEAT_RATE));
        }
        ready_at
    }

    /// Sends the first call that is ready, or asks the pool for a turn to send it.
    ///
    /// Calls are planned again when the turn arrives, so waiting never makes a request stale.
    pub(super) fn dispatch(&mut self, calls: Vec<PlannedCall>, now: Time) {
        let ready_times = calls.iter().map(|call| self.ready_at(call));
        let next_ready = ready_times.filter(|at| *at > now).min();
        self.wake_at = next_ready;
        let wanted_since = *self.wanted_since.get_or_insert(now);
        if calls.is_empty() {
            self.wanted_since = None;
        }
        let has_turn = mem::take(&mut self.has_turn);
        let Some(call) = calls.into_iter().find(|call| self.ready_at(call) <= now) else {
            // A pending request for a turn is not cancelled, because that could race with the
            // grant. The turn is returned once it arrives.
            if has_turn {
                self.commands.push(OwnerCommand::Done);
            }
            return;
        };
        if has_turn {
            self.send(call, now.since(wanted_since), now);
        } else {
            self.ask_for_turn(&call);
        }
    }

    fn ask_for_turn(&mut self, call: &PlannedCall) {
        let has_failed = self.state(Part::of(&call.request)).failures > 0;
        let lane = if has_failed { Lane::Retry } else { call.lane };
        if self.requested_lane != Some(lane) {
            self.requested_lane = Some(lane);
            self.commands.push(OwnerCommand::Ask(lane));
        }
    }

    fn send(&mut self, call: PlannedCall, waited: Duration, now: Time) {
        if call.is_repeat {
            self.repeat_limit.take(REPEAT_RATE, now);
        }
        self.cache.needs_read = false;
        self.cache.call_sent();
        self.wanted_since = None;
        self.in_flight = Some(Box::new(InFlightCall {
            request: call.request.clone(),
            target: self.cache.object.clone(),
            outdated: false,
        }));
        self.commands.push(OwnerCommand::Call {
            request: call.request,
            waited,
        });
    }
}
