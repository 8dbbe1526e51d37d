//! Limits and prioritizes the concurrent API calls for one kind.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Machine, Slot};
use crate::{
    Time,
    key::{Kind, ObjectKey},
    pace::{Bucket, Rate},
};

const MAX_TURNS: usize = 16;
/// A call that hangs keeps its turn until it times out, so retries may use only half of the turns.
const MAX_RETRY_TURNS: usize = MAX_TURNS / 2;
const PROGRESS_RATE: Rate = Rate {
    burst: 10,
    interval: Duration::from_millis(250),
};

/// What an owner wants a turn for, most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lane {
    /// Anything but status.
    Spec,
    /// A status.
    Status,
    /// A call that failed before.
    Retry,
    /// A status that only reports progress. These are rate limited, so under load most are replaced
    /// by a later status before they are sent.
    Progress,
}

/// What an owner tells its pool.
#[derive(Debug, Serialize, Deserialize)]
pub enum PoolEvent {
    /// Wants a turn, or moves to another lane.
    Ask(ObjectKey, Lane),
    /// Has had its turn, or no longer wants one.
    Done(ObjectKey),
}

/// Hands out turns to the owners of one kind. A turn is permission to make one API call, and each
/// command names the owner that gets one.
///
/// **Guarantees** a bounded number of calls in flight, and that trouble with one kind delays no
/// other.
/// **Assumes** that every turn is given back.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pool {
    /// Numbers the requests, so that each lane is first come, first served.
    last_ticket: u64,
    queue: BTreeSet<(Lane, u64, ObjectKey)>,
    positions: BTreeMap<ObjectKey, (Lane, u64)>,
    granted: BTreeMap<ObjectKey, Lane>,
    progress: Bucket,
    deadline: Option<Time>,
}

impl Pool {
    fn leave_queue(&mut self, key: &ObjectKey) {
        if let Some((lane, ticket)) = self.positions.remove(key) {
            self.queue.remove(&(lane, ticket, key.clone()));
        }
    }

    fn next(&mut self, now: Time) -> Option<(Lane, ObjectKey)> {
        let retries = self
            .granted
            .values()
            .filter(|lane| **lane == Lane::Retry)
            .count();
        let (lane, _, key) = self
            .queue
            .iter()
            .find(|(lane, ..)| *lane != Lane::Retry || retries < MAX_RETRY_TURNS)?;
        if *lane == Lane::Progress && !self.progress.take(PROGRESS_RATE, now) {
            self.deadline = Some(self.progress.ready_at(PROGRESS_RATE));
            return None;
        }
        Some((*lane, key.clone()))
    }
}

impl Machine for Pool {
    const NAME: &'static str = "pool";
    type Key = Kind;
    type Event = PoolEvent;
    type Command = ObjectKey;

    fn slot(event: &PoolEvent) -> Option<Slot> {
        Some(match event {
            PoolEvent::Ask(key, _) => Slot::per("ask", key.as_str()),
            PoolEvent::Done(key) => Slot::per("done", key.as_str()),
        })
    }

    fn fold(&mut self, _: Time, event: PoolEvent) {
        match event {
            PoolEvent::Ask(key, lane) if !self.granted.contains_key(&key) => {
                self.leave_queue(&key);
                self.last_ticket += 1;
                self.positions.insert(key.clone(), (lane, self.last_ticket));
                self.queue.insert((lane, self.last_ticket, key));
            }
            // The request was sent before the owner received its turn.
            PoolEvent::Ask(..) => {}
            PoolEvent::Done(key) => {
                self.leave_queue(&key);
                self.granted.remove(&key);
            }
        }
    }

    fn decide(&mut self, now: Time) -> Vec<ObjectKey> {
        self.deadline = None;
        let mut turns = Vec::new();
        while self.granted.len() < MAX_TURNS
            && let Some((lane, key)) = self.next(now)
        {
            self.leave_queue(&key);
            self.granted.insert(key.clone(), lane);
            turns.push(key);
        }
        turns
    }

    fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    // The owner that gets a turn records it, so the pool need not.
    fn is_routine(&self, _: &[PoolEvent]) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asks(lane: Lane, count: usize) -> Vec<PoolEvent> {
        (0..count)
            .map(|n| PoolEvent::Ask(ObjectKey::new("K", None, &format!("{lane:?}{n}")), lane))
            .collect()
    }

    #[test]
    fn spec_goes_before_status_within_the_bound() {
        let mut events = asks(Lane::Status, 30);
        events.extend(asks(Lane::Spec, 30));
        let turns = Pool::default().step(Time::from_millis(9000), events);
        assert_eq!(turns.len(), MAX_TURNS);
        assert!(turns.iter().all(|key| key.name().starts_with("Spec")));
    }

    #[test]
    fn failing_objects_leave_room_for_the_rest() {
        let (mut pool, now) = (Pool::default(), Time::from_millis(9000));
        assert_eq!(pool.step(now, asks(Lane::Retry, 30)).len(), MAX_RETRY_TURNS);
        assert_eq!(pool.step(now, asks(Lane::Spec, 1)).len(), 1);
    }
}
