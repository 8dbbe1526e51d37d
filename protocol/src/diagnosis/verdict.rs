//! The exit status of the subcommands that judge.

use super::Unseen;
use crate::doctor::{Check, Outcome};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Well = 0,
    CouldNotTell = 1,
    Amiss = 2,
}

impl Verdict {
    /// With part of the picture, something would look amiss only because it was not read.
    pub fn of(unseen: &[Unseen], is_amiss: bool) -> Self {
        if unseen.iter().any(|unseen| unseen.is_essential) {
            Self::CouldNotTell
        } else if is_amiss {
            Self::Amiss
        } else {
            Self::Well
        }
    }

    pub fn of_checks<'a>(
        unseen: &[Unseen],
        mut checks: impl Iterator<Item = &'a Check> + Clone,
    ) -> Self {
        match Self::of(
            unseen,
            checks.clone().any(|check| check.result == Outcome::Fail),
        ) {
            Self::Well if checks.any(|check| check.essential) => Self::CouldNotTell,
            verdict => verdict,
        }
    }
}
