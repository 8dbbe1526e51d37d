//! A deletion can ignore a finalizer that has only just been added.
//!
//! The API server reads the object, finds no finalizer, and then deletes it even if one has been
//! added since. So a resource can vanish just after we began to create things for it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::resource::Lifecycle;
use crate::Time;

/// Longer than a DELETE takes from its read to its write, plus the watch's delay.
const GRACE: Duration = Duration::from_secs(10);

/// While it lasts, what was created for a resource is too new to carry traffic. If the resource
/// vanishes in that time, those objects are deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum FinalizerGrace {
    #[default]
    Over,
    NoFinalizerYet,
    Until(Time),
}

impl FinalizerGrace {
    /// The state after seeing the resource again. `is_fresh` says that it has nothing to take over.
    pub fn next(self, lifecycle: &Lifecycle, is_fresh: bool, now: Time) -> Self {
        if lifecycle.deleting || lifecycle.orphan || lifecycle.paused {
            return Self::Over;
        }
        if !lifecycle.has_finalizer {
            return Self::NoFinalizerYet;
        }
        match self {
            Self::NoFinalizerYet if is_fresh => Self::Until(now + GRACE),
            Self::NoFinalizerYet | Self::Over => Self::Over,
            Self::Until(_) => self,
        }
    }

    pub fn lasts(self, now: Time) -> bool {
        matches!(self, Self::Until(until) if now < until)
    }
}
