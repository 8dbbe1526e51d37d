//! An actor's event queue, which keeps only the latest event for each slot.

use std::{collections::BTreeMap, mem, sync::Arc};

/// A place in a mailbox that holds one event, the latest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(&'static str, Option<Arc<str>>);

impl Slot {
    /// The one slot for a topic.
    pub fn new(topic: &'static str) -> Self {
        Self(topic, None)
    }

    /// A slot for each subject of a topic.
    pub fn per(topic: &'static str, subject: &str) -> Self {
        Self(topic, Some(subject.into()))
    }
}

/// Waiting events. Its size is bounded by the number of slots, not by the number of events posted.
#[derive(Debug)]
pub struct Mailbox<E> {
    /// A single event waits here, because the maps take far more memory than it does.
    only: Option<(Option<Slot>, Box<E>)>,
    posted: u64,
    events: BTreeMap<u64, Box<E>>,
    slots: BTreeMap<Slot, u64>,
}

impl<E> Default for Mailbox<E> {
    fn default() -> Self {
        Self {
            only: None,
            posted: 0,
            events: BTreeMap::new(),
            slots: BTreeMap::new(),
        }
    }
}

impl<E> Mailbox<E> {
    /// Adds an event at the back, and returns the one that it replaced.
    pub fn post(&mut self, slot: Option<Slot>, event: E) -> Option<E> {
        if self.is_empty() {
            self.only = Some((slot, Box::new(event)));
            return None;
        }
        if let Some((slot, event)) = self.only.take() {
            self.append(slot, event);
        }
        self.append(slot, Box::new(event))
    }

    fn append(&mut self, slot: Option<Slot>, event: Box<E>) -> Option<E> {
        self.posted += 1;
        self.events.insert(self.posted, event);
        let replaced = self.slots.insert(slot?, self.posted)?;
        self.events.remove(&replaced).map(|event| *event)
    }

    /// Takes every waiting event, oldest first.
    pub fn drain(&mut self) -> Vec<E> {
        let Self { only, events, .. } = mem::take(self);
        match only {
            Some((_, event)) => vec![*event],
            None => events.into_values().map(|event| *event).collect(),
        }
    }

    /// How many events are waiting.
    pub fn len(&self) -> usize {
        usize::from(self.only.is_some()) + self.events.len()
    }

    /// Whether no event is waiting.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_event_replaces_its_slot_and_keeps_its_place_in_time() {
        let mut mailbox = Mailbox::default();
        mailbox.post(Some(Slot::new("a")), 1);
        mailbox.post(None, 2);
        mailbox.post(None, 3);
        assert_eq!(mailbox.post(Some(Slot::new("a")), 4), Some(1));
        assert_eq!(mailbox.drain(), [2, 3, 4]);
        assert!(mailbox.is_empty());
    }
}
