//! The state machine trait that every actor implements, and the parts that feed and schedule it.

mod batch;
mod feed;
mod mailbox;
mod pool;
mod watch_policy;

use std::{fmt::Display, hash::Hash};

#[doc(hidden)]
pub use batch::{take_batch, wake_time};
pub use feed::{Availability, Feed, Observed, Source};
pub use mailbox::{Mailbox, Slot};
pub use pool::{Lane, Pool, PoolEvent};
use serde::{Serialize, de::DeserializeOwned};
pub use watch_policy::ReadError;
#[doc(hidden)]
pub use watch_policy::{AfterWatch, ListFailure, Outages, Versions, WatchPolicy};

use crate::Time;

/// A pure state machine. The same events at the same times always give the same commands.
pub trait Machine: Serialize + DeserializeOwned + 'static {
    /// Names this type of machine in the journal.
    const NAME: &'static str;
    /// Identifies one machine among those of its type.
    type Key: Clone + Ord + Hash + Display;
    /// Something observed, something wanted, or the outcome of a command.
    type Event: Serialize + DeserializeOwned;
    /// Something for the driver to do.
    type Command: Serialize;

    /// The event's mailbox slot. A new event replaces a waiting one in the same slot.
    ///
    /// Return `None` only for events that cannot pile up, such as the result of a call.
    fn slot(event: &Self::Event) -> Option<Slot>;

    /// Applies one event to the state.
    fn fold(&mut self, now: Time, event: Self::Event);

    /// Returns the commands that the current state calls for.
    fn decide(&mut self, now: Time) -> Vec<Self::Command>;

    /// When to step again, if no event comes first.
    fn deadline(&self) -> Option<Time> {
        None
    }

    /// The earliest time for the next step. Events collect in the mailbox until then, which makes a
    /// burst of them cost a few steps.
    fn not_before(&self) -> Time {
        Time::default()
    }

    /// Whether a step with this event would change nothing at all, so that it need not be taken.
    fn knows(&self, _event: &Self::Event) -> bool {
        false
    }

    /// Whether the machine holds nothing worth keeping, so that its actor may stop.
    fn is_spent(&self) -> bool {
        false
    }

    /// Whether a step with these events is too ordinary to be recorded in the journal.
    fn is_routine(&self, _events: &[Self::Event]) -> bool {
        false
    }

    /// Folds a batch of events and decides once. A deadline passing is a step with no events.
    fn step(&mut self, now: Time, events: Vec<Self::Event>) -> Vec<Self::Command> {
        for event in events {
            self.fold(now, event);
        }
        self.decide(now)
    }
}
