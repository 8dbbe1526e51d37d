//! The running state machines of one type, each with its mailbox and timer.

use std::collections::BTreeMap;

use super::Faults;
use crate::{
    Time,
    runtime::{Machine, Mailbox, take_batch, wake_time},
};

pub(super) struct RunningMachine<M: Machine> {
    pub machine: M,
    mailbox: Mailbox<M::Event>,
    timer: Option<Time>,
}

pub(super) struct Machines<M: Machine>(pub BTreeMap<M::Key, RunningMachine<M>>);

impl<M: Machine> Machines<M> {
    /// Posts an event, creating the machine if necessary. Returns true if its mailbox was empty, in
    /// which case the caller must schedule a step.
    pub fn post(&mut self, key: &M::Key, event: M::Event, new: impl FnOnce() -> M) -> bool {
        let running = self.0.entry(key.clone()).or_insert_with(|| RunningMachine {
            machine: new(),
            mailbox: Mailbox::default(),
            timer: None,
        });
        let was_idle = running.mailbox.is_empty();
        running.mailbox.post(M::slot(&event), event);
        was_idle
    }

    /// Steps the machine, unless the wake-up is stale. Returns its commands, and its deadline if
    /// the caller has yet to schedule that.
    pub fn step(
        &mut self,
        key: &M::Key,
        timer: Option<Time>,
        now: Time,
        faults: &mut impl Faults,
    ) -> (Vec<M::Command>, Option<Time>) {
        let is_due = |running: &&mut RunningMachine<M>| {
            if timer.is_some() {
                running.timer == timer
            } else {
                !running.mailbox.is_empty()
            }
        };
        let Some(running) = self.0.get_mut(key).filter(is_due) else {
            return (Vec::new(), None);
        };
        let mut commands = Vec::new();
        if let Some(events) = take_batch(&running.machine, &mut running.mailbox, now) {
            commands = running.machine.step(now, events);
            faults.after_step(&running.machine);
        }
        let deadline = wake_time(&running.machine, &running.mailbox, now);
        let scheduled = std::mem::replace(&mut running.timer, deadline).filter(|_| timer.is_none());
        if running.machine.is_spent() && running.mailbox.is_empty() {
            self.0.remove(key);
        }
        (commands, deadline.filter(|_| scheduled != deadline))
    }
}
