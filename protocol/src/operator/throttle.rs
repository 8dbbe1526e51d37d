use std::{collections::VecDeque, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Address, Command, Event, endpoint, forwarding};
use crate::{
    Time,
    pace::{Bucket, Rate},
};

/// A little under EC2's 50 at once and 5 a second, as calls do not arrive as evenly as they leave.
const WRITES: Rate = Rate {
    burst: 45,
    interval: Duration::from_millis(205),
};

/// Hands out the turns to write to EC2, first come first served.
///
/// **Guarantees** that all writes together stay under the account's token bucket.
/// **Assumes** that a turn is used for one write at most.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Throttle {
    bucket: Bucket,
    waiting: VecDeque<Address>,
}

impl Throttle {
    pub(super) fn fold(&mut self, asker: Address) {
        if !self.waiting.contains(&asker) {
            self.waiting.push_back(asker);
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        let granted = (0..self.waiting.len())
            .take_while(|_| self.bucket.take(WRITES, now))
            .count();
        let turn = |asker| match asker {
            Address::Endpoint(id) => Event::Endpoint(id, endpoint::Event::Turn),
            _ => Event::Forwarding(forwarding::Event::Turn),
        };
        self.waiting
            .drain(..granted)
            .map(turn)
            .map(Command::Tell)
            .collect()
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        (!self.waiting.is_empty()).then(|| self.bucket.ready_at(WRITES))
    }
}
