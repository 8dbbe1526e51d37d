//! What every actor is: a state machine with a mailbox of latest values.

mod feed;
mod follow;
mod mailbox;
mod pool;

use std::{fmt::Display, hash::Hash};

pub use feed::{Availability, Feed, Observed, Source};
pub use follow::ReadError;
#[doc(hidden)]
pub use follow::{Course, Outages, Sequel, Setback, Versions};
pub use mailbox::{Mailbox, Slot};
pub use pool::{Lane, Pool, PoolEvent};
use serde::{Serialize, de::DeserializeOwned};

use crate::Time;

/// A pure state machine. The same events at the same times always give the same commands.
pub trait Machine: Serialize + DeserializeOwned + 'static {
    /// Names this type of machine in the journal.
    const NAME: &'static str;
    /// Tells the machines of one type apart.
    type Key: Clone + Ord + Hash + Display;
    /// Something observed, something wanted, or the outcome of a command.
    type Event: Serialize + DeserializeOwned;
    /// Something for the driver to do.
    type Command: Serialize;

    /// A waiting event is replaced by a later one of the same slot. Only an event whose number is bounded otherwise,
    /// such as the outcome of a call, may have none.
    fn slot(event: &Self::Event) -> Option<Slot>;

    /// Takes in one event.
    fn fold(&mut self, now: Time, event: Self::Event);

    /// Says what to do, given all that has been folded.
    fn decide(&mut self, now: Time) -> Vec<Self::Command>;

    /// When to step again, if no event comes first.
    fn deadline(&self) -> Option<Time> {
        None
    }

    /// Whether a fresh machine would do as well as this one, so that its actor may retire.
    fn is_spent(&self) -> bool {
        false
    }

    /// Whether a step on these events tells nothing new, and so stays out of the journal.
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
