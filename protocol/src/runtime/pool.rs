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

const TURNS: usize = 16;
/// Objects whose calls hang hold their turn until the deadline, and must not hold all of them.
const RETRY_TURNS: usize = TURNS / 2;
const PROGRESS: Rate = Rate {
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
    /// A status that only reports progress. Paced, so that in a rush most are overtaken and never sent.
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

/// Hands out the turns to call the API server about one kind. Its commands name the owner whose turn it is.
///
/// **Guarantees** a bounded number of calls in flight, and that trouble with one kind delays no other.
/// **Assumes** that every turn is given back.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pool {
    asked: u64,
    queue: BTreeSet<(Lane, u64, ObjectKey)>,
    places: BTreeMap<ObjectKey, (Lane, u64)>,
    granted: BTreeMap<ObjectKey, Lane>,
    progress: Bucket,
    deadline: Option<Time>,
}

impl Pool {
    fn leave_queue(&mut self, key: &ObjectKey) {
        if let Some((lane, place)) = self.places.remove(key) {
            self.queue.remove(&(lane, place, key.clone()));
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
            .find(|(lane, ..)| *lane != Lane::Retry || retries < RETRY_TURNS)?;
        if *lane == Lane::Progress && !self.progress.take(PROGRESS, now) {
            self.deadline = Some(self.progress.ready_at(PROGRESS));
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
                self.asked += 1;
                self.places.insert(key.clone(), (lane, self.asked));
                self.queue.insert((lane, self.asked, key));
            }
            // It crossed the grant on its way here.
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
        while self.granted.len() < TURNS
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

    // Each turn is in the journal of the owner that gets it.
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
        assert_eq!(turns.len(), TURNS);
        assert!(turns.iter().all(|key| key.name().starts_with("Spec")));
    }

    #[test]
    fn failing_objects_leave_room_for_the_rest() {
        let (mut pool, now) = (Pool::default(), Time::from_millis(9000));
        assert_eq!(pool.step(now, asks(Lane::Retry, 30)).len(), RETRY_TURNS);
        assert_eq!(pool.step(now, asks(Lane::Spec, 1)).len(), 1);
    }
}
