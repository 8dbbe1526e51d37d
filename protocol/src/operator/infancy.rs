//! A deletion can outrun a finalizer. The API server reads the object, finds no finalizer, and then deletes it whether
//! or not one has been put on since. So a resource can vanish just after we began to make things for it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::resource::Life;
use crate::Time;

/// Longer than a DELETE takes from its read to its write, and the watch to show that.
const RACE: Duration = Duration::from_secs(10);

/// Whether what is made for a resource is too new to have worked, so that it may go if the resource vanishes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) enum Infancy {
    #[default]
    Over,
    Unguarded,
    Until(Time),
}

impl Infancy {
    /// Takes in a sight of the resource. `bare`: it is known that nothing exists for it to take over.
    pub fn see(self, life: &Life, bare: bool, now: Time) -> Self {
        match self {
            _ if life.deleting || life.orphan || life.paused => Self::Over,
            _ if !life.finalized => Self::Unguarded,
            Self::Unguarded if bare => Self::Until(now + RACE),
            Self::Unguarded => Self::Over,
            other => other,
        }
    }

    pub fn lasts(self, now: Time) -> bool {
        matches!(self, Self::Until(until) if now < until)
    }
}
