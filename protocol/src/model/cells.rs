//! The machines of one type with their mailboxes and timers: the registry, in virtual time.

use std::collections::BTreeMap;

use super::Faults;
use crate::{
    Time,
    runtime::{Machine, Mailbox},
};

pub(super) struct Cell<M: Machine> {
    pub machine: M,
    mailbox: Mailbox<M::Event>,
    timer: Option<Time>,
}

pub(super) struct Cells<M: Machine>(pub BTreeMap<M::Key, Cell<M>>);

impl<M: Machine> Cells<M> {
    /// Returns whether the machine needs to be woken.
    pub fn post(&mut self, key: &M::Key, event: M::Event, new: impl FnOnce() -> M) -> bool {
        let cell = self.0.entry(key.clone()).or_insert_with(|| Cell {
            machine: new(),
            mailbox: Mailbox::default(),
            timer: None,
        });
        let asleep = cell.mailbox.is_empty();
        cell.mailbox.post(M::slot(&event), event);
        asleep
    }

    /// Returns the commands, and a deadline that is new.
    pub fn step(
        &mut self,
        key: &M::Key,
        timer: Option<Time>,
        now: Time,
        faults: &mut impl Faults,
    ) -> (Vec<M::Command>, Option<Time>) {
        let is_due = |cell: &&mut Cell<M>| {
            if timer.is_some() {
                cell.timer == timer
            } else {
                !cell.mailbox.is_empty()
            }
        };
        let Some(cell) = self.0.get_mut(key).filter(is_due) else {
            return (Vec::new(), None);
        };
        let events = cell.mailbox.drain();
        faults.before_step(key, &cell.machine, now, &events);
        let commands = cell.machine.step(now, events);
        faults.after_step(&cell.machine, &commands);
        let deadline = cell.machine.deadline();
        let armed = std::mem::replace(&mut cell.timer, deadline).filter(|_| timer.is_none());
        if cell.machine.is_spent() {
            self.0.remove(key);
        }
        (commands, deadline.filter(|_| armed != deadline))
    }
}
