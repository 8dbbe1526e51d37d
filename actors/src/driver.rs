//! The registry that delivers events to machines, and the actix actor that runs them.
//!
//! One driver runs all the machines of a registry, since a task and a channel for each of
//! thousands of owners would take more memory than the owners do.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeSet, HashMap, VecDeque},
    mem,
    rc::Rc,
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, SpawnHandle};
use peerkeeper_protocol::{
    Time,
    runtime::{Machine, Mailbox, take_batch, wake_time},
};

use crate::{Journal, clock::now, journal::Recorder};

type NewMachine<M> = dyn Fn(&<M as Machine>::Key) -> M;
type Execute<M> = dyn Fn(&Registry<M>, &<M as Machine>::Key, <M as Machine>::Command);

/// An actor that was woken.
struct Woken<M: Machine> {
    key: M::Key,
    state: Box<State<M>>,
    /// `None` if it is not to step now.
    batch: Option<Vec<M::Event>>,
}

/// The actors of one type of machine, by key.
///
/// **Guarantees** that no event is lost, and that actors step in the order in which they came to
/// have something to do, unless [`Machine::not_before`] delays one. An actor stops only while its
/// mailbox is empty.
pub struct Registry<M: Machine>(Rc<Shared<M>>);

struct Shared<M: Machine> {
    entries: RefCell<HashMap<M::Key, Box<Entry<M>>>>,
    /// The keys of the entries that are due a step, each once.
    queue: RefCell<VecDeque<M::Key>>,
    /// Started by the first event.
    driver: OnceCell<Addr<Driver<M>>>,
    new: Box<NewMachine<M>>,
    execute: Box<Execute<M>>,
    journal: Journal,
    depth: metrics::Gauge,
    actors: metrics::Gauge,
}

struct Entry<M: Machine> {
    mailbox: Mailbox<M::Event>,
    is_queued: bool,
    /// `None` before the first step, and during each.
    state: Option<Box<State<M>>>,
}

struct State<M> {
    machine: M,
    recorder: Recorder,
    /// The deadline under which the driver lists it.
    deadline: Option<Time>,
}

impl<M: Machine> Clone for Registry<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Machine> Registry<M> {
    /// `new` makes the machine for a key when the first event for it comes; `execute` carries out
    /// one of its commands.
    pub fn new(
        journal: &Journal,
        new: impl Fn(&M::Key) -> M + 'static,
        execute: impl Fn(&Self, &M::Key, M::Command) + 'static,
    ) -> Self {
        Self(Rc::new(Shared {
            entries: RefCell::default(),
            queue: RefCell::default(),
            driver: OnceCell::new(),
            new: Box::new(new),
            execute: Box::new(execute),
            journal: journal.clone(),
            depth: metrics::gauge!("peerkeeper_mailbox_depth"),
            actors: metrics::gauge!("peerkeeper_actors"),
        }))
    }

    /// Posts an event, starting the actor if there is none. Returns whether it replaced one that
    /// was still waiting.
    pub fn post(&self, key: &M::Key, event: M::Event) -> bool {
        let mut entries = self.0.entries.borrow_mut();
        let entry = entries.entry(key.clone()).or_insert_with(|| {
            self.0.actors.increment(1);
            Box::new(Entry {
                mailbox: Mailbox::default(),
                is_queued: false,
                state: None,
            })
        });
        self.enqueue(key, entry);
        let replaced = entry.mailbox.post(M::slot(&event), event).is_some();
        self.0.depth.increment(u8::from(!replaced));
        replaced
    }

    /// The keys of the actors that are running.
    pub fn keys(&self) -> Vec<M::Key> {
        self.0.entries.borrow().keys().cloned().collect()
    }

    fn enqueue(&self, key: &M::Key, entry: &mut Entry<M>) {
        if mem::replace(&mut entry.is_queued, true) {
            return;
        }
        self.0.queue.borrow_mut().push_back(key.clone());
        let driver = self.0.driver.get_or_init(|| {
            Driver {
                registry: self.clone(),
                deadlines: BTreeSet::new(),
                timer: None,
            }
            .start()
        });
        driver.do_send(Step);
    }

    /// Takes the next actor that is due, with its events. Its state is taken out of its entry,
    /// because its commands may post to this registry.
    fn take_next(&self, now: Time) -> Option<Woken<M>> {
        let key = self.0.queue.borrow_mut().pop_front()?;
        let state = self.0.entries.borrow_mut().get_mut(&key)?.state.take();
        let state = state.unwrap_or_else(|| {
            Box::new(State {
                machine: (self.0.new)(&key),
                recorder: Recorder::default(),
                deadline: None,
            })
        });
        let mut entries = self.0.entries.borrow_mut();
        let entry = entries.get_mut(&key)?;
        entry.is_queued = false;
        let waiting = entry.mailbox.len();
        let batch = take_batch(&state.machine, &mut entry.mailbox, now);
        self.0
            .depth
            .decrement((waiting - entry.mailbox.len()) as f64);
        Some(Woken { key, state, batch })
    }

    /// Puts the state back after a step, or stops the actor if it is spent. Returns its deadline.
    fn put_back(&self, key: &M::Key, mut state: Box<State<M>>, now: Time) -> Option<Time> {
        let mut entries = self.0.entries.borrow_mut();
        let entry = entries.get_mut(key)?;
        if state.machine.is_spent() && entry.mailbox.is_empty() {
            entries.remove(key);
            self.0.actors.decrement(1);
            return None;
        }
        state.deadline = wake_time(&state.machine, &entry.mailbox, now);
        entry.state.insert(state).deadline
    }
}

/// Steps each machine with its batch of events, records the step, and executes the commands.
struct Driver<M: Machine> {
    registry: Registry<M>,
    deadlines: BTreeSet<(Time, M::Key)>,
    /// For the first of the deadlines.
    timer: Option<(Time, SpawnHandle)>,
}

/// One is sent for each key in the queue, so that actix lets other tasks run after every few
/// hundred steps.
struct Step;

impl Message for Step {
    type Result = ();
}

impl<M: Machine> Actor for Driver<M> {
    type Context = Context<Self>;
}

impl<M: Machine> Handler<Step> for Driver<M> {
    type Result = ();

    fn handle(&mut self, _: Step, context: &mut Context<Self>) {
        let now = now();
        let Some(Woken {
            key,
            mut state,
            batch,
        }) = self.registry.take_next(now)
        else {
            return;
        };
        if let Some(deadline) = state.deadline {
            self.deadlines.remove(&(deadline, key.clone()));
        }
        if let Some(events) = batch {
            let shared = &self.registry.0;
            let State {
                machine, recorder, ..
            } = &mut *state;
            for command in recorder.step(&shared.journal, &key, machine, now, events) {
                (shared.execute)(&self.registry, &key, command);
            }
        }
        if let Some(deadline) = self.registry.put_back(&key, state, now) {
            self.deadlines.insert((deadline, key));
        }
        self.set_timer(context);
    }
}

impl<M: Machine> Driver<M> {
    fn set_timer(&mut self, context: &mut Context<Self>) {
        let Some(&(first, _)) = self.deadlines.first() else {
            return;
        };
        // A timer that is too early finds nothing due, and sets the next.
        if self.timer.is_some_and(|(at, _)| at <= first) {
            return;
        }
        let handle = context.run_later(first.since(now()), Self::enqueue_due);
        if let Some((_, later)) = self.timer.replace((first, handle)) {
            context.cancel_future(later);
        }
    }

    fn enqueue_due(&mut self, context: &mut Context<Self>) {
        self.timer = None;
        let now = now();
        while self.deadlines.first().is_some_and(|(at, _)| *at <= now)
            && let Some((_, key)) = self.deadlines.pop_first()
        {
            if let Some(entry) = self.registry.0.entries.borrow_mut().get_mut(&key) {
                self.registry.enqueue(&key, entry);
            }
        }
        self.set_timer(context);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use peerkeeper_protocol::runtime::Slot;
    use serde::{Deserialize, Serialize};

    use super::*;

    /// Echoes each number, and stops at once.
    #[derive(Default, Serialize, Deserialize)]
    struct Echo(Vec<u32>);

    impl Machine for Echo {
        const NAME: &'static str = "echo";
        type Key = u8;
        type Event = u32;
        type Command = u32;

        fn slot(_: &u32) -> Option<Slot> {
            None
        }

        fn fold(&mut self, _: Time, number: u32) {
            self.0.push(number);
        }

        fn decide(&mut self, _: Time) -> Vec<u32> {
            std::mem::take(&mut self.0)
        }

        fn is_spent(&self) -> bool {
            true
        }
    }

    #[test]
    fn no_event_is_lost_to_an_actor_that_is_stopping() {
        actix::System::new().block_on(async {
            let echoed = Rc::new(Cell::new(0));
            let count = echoed.clone();
            let registry = Registry::new(
                &Journal::disabled(),
                |_| Echo::default(),
                move |registry, key, number| {
                    count.set(count.get() + 1);
                    if number % 3 == 1 {
                        registry.post(key, 0);
                    }
                },
            );
            for number in 0..300 {
                registry.post(&0, number);
                for _ in 0..number % 4 {
                    tokio::task::yield_now().await;
                }
            }
            while !registry.keys().is_empty() {
                tokio::task::yield_now().await;
            }
            assert_eq!(echoed.get(), 400);
        });
    }

    /// Reports each batch, and then takes no step for 20 ms.
    #[derive(Default, Serialize, Deserialize)]
    struct Batcher(Vec<u32>, Time);

    impl Machine for Batcher {
        const NAME: &'static str = "batcher";
        type Key = u8;
        type Event = u32;
        type Command = (Time, Vec<u32>);

        fn slot(_: &u32) -> Option<Slot> {
            None
        }

        fn fold(&mut self, _: Time, number: u32) {
            self.0.push(number);
        }

        fn decide(&mut self, now: Time) -> Vec<Self::Command> {
            self.1 = now + std::time::Duration::from_millis(20);
            vec![(now, mem::take(&mut self.0))]
        }

        fn not_before(&self) -> Time {
            self.1
        }
    }

    #[test]
    fn events_that_had_to_wait_are_delivered_without_a_further_one() {
        actix::System::new().block_on(async {
            let (report, mut heard) = tokio::sync::mpsc::channel(8);
            let execute = move |_: &_, _: &u8, batch| report.try_send(batch).unwrap();
            let registry = Registry::new(&Journal::disabled(), |_| Batcher::default(), execute);
            let mut next = async || {
                let patience = std::time::Duration::from_secs(60);
                let batch = tokio::time::timeout(patience, heard.recv()).await;
                batch.unwrap().unwrap()
            };
            registry.post(&0, 1);
            let (first, _) = next().await;
            registry.post(&0, 2);
            registry.post(&0, 3);
            let (second, numbers) = next().await;
            assert_eq!(numbers, [2, 3]);
            assert!(second.since(first).as_millis() >= 20);
        });
    }

    /// Reports once, at the last deadline that it was given, in milliseconds from then.
    #[derive(Default, Serialize, Deserialize)]
    struct Alarm(Option<Time>);

    impl Machine for Alarm {
        const NAME: &'static str = "alarm";
        type Key = u8;
        type Event = u64;
        type Command = ();

        fn slot(_: &u64) -> Option<Slot> {
            None
        }

        fn fold(&mut self, now: Time, millis: u64) {
            self.0 = Some(now + std::time::Duration::from_millis(millis));
        }

        fn decide(&mut self, now: Time) -> Vec<()> {
            Vec::from_iter(self.0.take_if(|at| *at <= now).map(drop))
        }

        fn deadline(&self) -> Option<Time> {
            self.0
        }
    }

    #[test]
    fn each_actor_is_woken_at_its_own_deadline_though_they_share_a_timer() {
        const HOUR: u64 = 3_600_000;
        actix::System::new().block_on(async {
            let (rung, mut heard) = tokio::sync::mpsc::channel(8);
            let ring = move |_: &_, key: &u8, ()| rung.try_send(*key).unwrap();
            let registry = Registry::new(&Journal::disabled(), |_| Alarm::default(), ring);
            let mut next = async || {
                let patience = std::time::Duration::from_secs(60);
                tokio::time::timeout(patience, heard.recv()).await.unwrap()
            };
            registry.post(&1, HOUR);
            registry.post(&2, 5);
            assert_eq!(next().await, Some(2));
            registry.post(&2, HOUR);
            registry.post(&1, 5);
            registry.post(&3, 10);
            assert_eq!([next().await, next().await], [Some(1), Some(3)]);
        });
    }
}
