//! Whether a machine that was woken takes a step, and when to wake it next. Both drivers ask here.

use super::{Machine, Mailbox};
use crate::Time;

/// The events for the machine's next step, or `None` if it is not to step now.
pub fn take_batch<M: Machine>(
    machine: &M,
    mailbox: &mut Mailbox<M::Event>,
    now: Time,
) -> Option<Vec<M::Event>> {
    if now < machine.not_before() {
        return None;
    }
    let events = mailbox.drain();
    let is_due = machine.deadline().is_some_and(|at| at <= now);
    let has_news = events.iter().any(|event| !machine.knows(event));
    (is_due || has_news).then_some(events)
}

/// When to wake the machine, if no event comes first.
pub fn wake_time<M: Machine>(machine: &M, mailbox: &Mailbox<M::Event>, now: Time) -> Option<Time> {
    let not_before = machine.not_before();
    if now < not_before && !mailbox.is_empty() {
        return Some(not_before);
    }
    Some(machine.deadline()?.max(not_before))
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::runtime::Slot;

    /// Knows the number 0. Its times are in milliseconds.
    #[derive(Serialize, Deserialize)]
    struct Sample {
        not_before: u64,
        deadline: Option<u64>,
    }

    impl Machine for Sample {
        const NAME: &'static str = "sample";
        type Key = u8;
        type Event = u8;
        type Command = ();

        fn slot(_: &u8) -> Option<Slot> {
            None
        }

        fn fold(&mut self, _: Time, _: u8) {}

        fn decide(&mut self, _: Time) -> Vec<()> {
            Vec::new()
        }

        fn deadline(&self) -> Option<Time> {
            self.deadline.map(Time::from_millis)
        }

        fn not_before(&self) -> Time {
            Time::from_millis(self.not_before)
        }

        fn knows(&self, event: &u8) -> bool {
            *event == 0
        }
    }

    /// The batch and the next wake-up, at 100 ms.
    fn wake(
        not_before: u64,
        deadline: Option<u64>,
        events: &[u8],
    ) -> (Option<Vec<u8>>, Option<u64>) {
        let machine = Sample {
            not_before,
            deadline,
        };
        let (mut mailbox, now) = (Mailbox::default(), Time::from_millis(100));
        for event in events {
            mailbox.post(None, *event);
        }
        let batch = take_batch(&machine, &mut mailbox, now);
        (batch, wake_time(&machine, &mailbox, now).map(Time::millis))
    }

    #[test]
    fn known_events_cause_no_step_unless_news_or_a_deadline_comes_with_them() {
        assert_eq!(wake(0, Some(500), &[0, 0]), (None, Some(500)));
        assert_eq!(wake(0, None, &[0, 1]).0, Some(vec![0, 1]));
        assert_eq!(wake(0, Some(100), &[0]).0, Some(vec![0]));
        assert_eq!(wake(0, Some(100), &[]).0, Some(vec![]));
    }

    #[test]
    fn events_and_deadlines_wait_until_the_machine_may_step() {
        assert_eq!(wake(150, None, &[1]), (None, Some(150)));
        assert_eq!(wake(150, Some(500), &[1]), (None, Some(150)));
        assert_eq!(wake(150, Some(90), &[]), (None, Some(150)));
        assert_eq!(wake(150, None, &[]), (None, None));
        assert_eq!(wake(100, None, &[1]), (Some(vec![1]), None));
    }
}
