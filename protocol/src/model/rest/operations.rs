//! Writes that take time.

use std::{collections::BTreeMap, mem};

use super::Refusal;
use crate::Time;

/// A sandbox may run for days.
const MOST_KEPT: usize = 1000;

#[derive(Clone, Debug)]
pub(super) struct Operation<E> {
    pub effect: E,
    pub ends_at: Time,
    pub has_ended: bool,
    pub failure: Option<Refusal>,
}

/// `E` says what an operation does when it ends.
#[derive(Clone, Debug)]
pub struct Operations<E> {
    all: BTreeMap<u64, Operation<E>>,
    /// How the next operation that starts is to fail.
    pub next_failure: Option<Refusal>,
}

impl<E> Default for Operations<E> {
    fn default() -> Self {
        Self {
            all: BTreeMap::new(),
            next_failure: None,
        }
    }
}

impl<E: Clone> Operations<E> {
    /// Returns its number.
    pub(super) fn start(&mut self, effect: E, ends_at: Time) -> u64 {
        let number = self.all.last_key_value().map_or(1, |(last, _)| last + 1);
        let failure = mem::take(&mut self.next_failure);
        self.all.insert(
            number,
            Operation {
                effect,
                ends_at,
                has_ended: false,
                failure,
            },
        );
        if self.all.len() > MOST_KEPT {
            self.all.retain(|other, operation| {
                !operation.has_ended || number - other < MOST_KEPT as u64 / 2
            });
        }
        number
    }

    pub(super) fn get(&self, number: &str) -> Option<&Operation<E>> {
        self.all.get(&number.parse().ok()?)
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Operation<E>> {
        self.all.values().filter(|operation| !operation.has_ended)
    }

    /// Ends those that are due, and returns each one's effect with whether it succeeded.
    pub(super) fn end(&mut self, now: Time) -> Vec<(E, bool)> {
        let due = self
            .all
            .values_mut()
            .filter(|operation| !operation.has_ended && operation.ends_at <= now);
        due.map(|operation| {
            operation.has_ended = true;
            (operation.effect.clone(), operation.failure.is_none())
        })
        .collect()
    }

    pub(super) fn next_end(&self) -> Option<Time> {
        self.running().map(|operation| operation.ends_at).min()
    }
}
