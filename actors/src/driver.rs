//! The actix actor that runs any machine, and the registry that delivers events to it.

use std::rc::Rc;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message, SpawnHandle};
use dashmap::DashMap;
use peerkeeper_protocol::{
    Time,
    runtime::{Machine, Mailbox},
};

use crate::{Journal, clock::now, journal::Recorder};

type NewMachine<M> = dyn Fn(&<M as Machine>::Key) -> M;
type Execute<M> = dyn Fn(&Registry<M>, &<M as Machine>::Key, <M as Machine>::Command);

/// The actors of one type of machine, by key.
///
/// **Guarantees** that no event is lost. The mailbox lives in the registry entry, and both posting
/// an event and stopping an actor lock that entry. actix carries only the wake-up, because it
/// silently drops messages to a stopped actor.
pub struct Registry<M: Machine>(Rc<Shared<M>>);

struct Shared<M: Machine> {
    entries: DashMap<M::Key, Entry<M>>,
    new: Box<NewMachine<M>>,
    execute: Box<Execute<M>>,
    journal: Journal,
    depth: metrics::Gauge,
    actors: metrics::Gauge,
}

struct Entry<M: Machine> {
    mailbox: Mailbox<M::Event>,
    driver: Addr<Driver<M>>,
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
            entries: DashMap::new(),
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
        let mut entry = self.0.entries.entry(key.clone()).or_insert_with(|| {
            self.0.actors.increment(1);
            let state = State {
                machine: (self.0.new)(key),
                key: key.clone(),
                recorder: Recorder::default(),
                timer: None,
            };
            Entry {
                mailbox: Mailbox::default(),
                driver: Driver {
                    registry: self.clone(),
                    state: Box::new(state),
                }
                .start(),
            }
        });
        if entry.mailbox.is_empty() {
            entry.driver.do_send(Wake);
        }
        let replaced = entry.mailbox.post(M::slot(&event), event).is_some();
        self.0.depth.increment(u8::from(!replaced));
        replaced
    }

    /// The keys of the actors that are running.
    pub fn keys(&self) -> Vec<M::Key> {
        self.0
            .entries
            .iter()
            .map(|entry| entry.key().clone())
            .collect()
    }
}

struct State<M: Machine> {
    key: M::Key,
    machine: M,
    recorder: Recorder,
    timer: Option<(Time, SpawnHandle)>,
}

/// Runs one machine: steps it with each batch of events, records the step, and executes the
/// commands.
struct Driver<M: Machine> {
    registry: Registry<M>,
    state: Box<State<M>>,
}

struct Wake;

impl Message for Wake {
    type Result = ();
}

impl<M: Machine> Actor for Driver<M> {
    type Context = Context<Self>;
}

impl<M: Machine> Handler<Wake> for Driver<M> {
    type Result = ();

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        self.step(context);
    }
}

impl<M: Machine> Driver<M> {
    fn step(&mut self, context: &mut Context<Self>) {
        // A timer or a wake-up can fire after this actor has stopped. It must not take the events
        // of a new actor with the same key.
        if !context.state().alive() {
            return;
        }
        let shared = &self.registry.0;
        let State {
            key,
            machine,
            recorder,
            timer,
        } = &mut *self.state;
        // The entry's lock is released before any command runs, since a command may post here.
        let events = match shared.entries.get_mut(key) {
            Some(mut entry) => entry.mailbox.drain(),
            None => return,
        };
        shared.depth.decrement(events.len() as f64);

        let now = now();
        let timer_deadline = timer.map(|(deadline, _)| deadline);
        let timer_is_due = timer_deadline.is_some_and(|deadline| deadline <= now);
        if events.is_empty() && !timer_is_due {
            return self.reset_timer(context);
        }
        for command in recorder.step(&shared.journal, key, machine, now, events) {
            (shared.execute)(&self.registry, key, command);
        }

        if machine.is_spent() {
            let removed = shared
                .entries
                .remove_if(key, |_, entry| entry.mailbox.is_empty());
            if removed.is_some() {
                shared.actors.decrement(1);
                return context.stop();
            }
        }
        let pending_deadline = timer_deadline.filter(|deadline| *deadline > now);
        if pending_deadline.is_none() || pending_deadline != machine.deadline() {
            self.reset_timer(context);
        }
    }

    fn reset_timer(&mut self, context: &mut Context<Self>) {
        if let Some((_, handle)) = self.state.timer.take() {
            context.cancel_future(handle);
        }
        if let Some(deadline) = self.state.machine.deadline() {
            let handle = context.run_later(deadline.since(now()), Self::step);
            self.state.timer = Some((deadline, handle));
        }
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
}
