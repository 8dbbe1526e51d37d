//! Paces the writes that can come in bursts: those to EC2, and to any cloud's instances.

use std::{collections::VecDeque, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    operator::messages::{Command, Event, ForwardingEvent, PeerWriterEvent, Writer},
    pace::{Bucket, Rate},
};

/// A little under EC2's 50 at once and 5 a second, since calls arrive less evenly than they leave.
/// The other clouds allow more.
const WRITES: Rate = Rate {
    burst: 45,
    interval: Duration::from_millis(205),
};

/// Hands out the turns to write, first come, first served.
///
/// **Guarantees** that all writes together stay under the account's token bucket.
/// **Assumes** that a turn is used for one write at most.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Throttle {
    bucket: Bucket,
    waiting: VecDeque<Writer>,
}

impl Throttle {
    pub(super) fn fold(&mut self, writer: Writer) {
        if !self.waiting.contains(&writer) {
            self.waiting.push_back(writer);
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        let mut turns = Vec::new();
        while let Some(writer) = self.waiting.pop_front_if(|_| self.bucket.take(WRITES, now)) {
            turns.push(Command::Tell(match writer {
                Writer::Peers(id) => Event::PeerWriter(id, PeerWriterEvent::Turn),
                Writer::Forwarding => Event::Forwarding(ForwardingEvent::Turn),
            }));
        }
        turns
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        (!self.waiting.is_empty()).then(|| self.bucket.ready_at(WRITES))
    }
}
