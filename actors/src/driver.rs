//! The one actix actor, and the registry through which it is reached.

use std::rc::Rc;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message, SpawnHandle};
use dashmap::DashMap;
use peerkeeper_protocol::{
    Time,
    runtime::{Machine, Mailbox},
};

use crate::{Journal, clock::now, journal::Pen};

type New<M> = dyn Fn(&<M as Machine>::Key) -> M;
type Obey<M> = dyn Fn(&Registry<M>, &<M as Machine>::Key, <M as Machine>::Command);

/// The actors of one type of machine, by key.
///
/// **Guarantees** that an event is never lost: a mailbox lives in its registry entry, and posting and retiring both
/// take that entry. actix carries only the wake-up, since it drops a message to a stopped actor without a word.
pub struct Registry<M: Machine>(Rc<Shared<M>>);

struct Shared<M: Machine> {
    entries: DashMap<M::Key, Entry<M>>,
    new: Box<New<M>>,
    obey: Box<Obey<M>>,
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
    /// `new` makes the machine for a key when the first event for it comes; `obey` carries out one of its commands.
    pub fn new(
        journal: &Journal,
        new: impl Fn(&M::Key) -> M + 'static,
        obey: impl Fn(&Self, &M::Key, M::Command) + 'static,
    ) -> Self {
        Self(Rc::new(Shared {
            entries: DashMap::new(),
            new: Box::new(new),
            obey: Box::new(obey),
            journal: journal.clone(),
            depth: metrics::gauge!("peerkeeper_mailbox_depth"),
            actors: metrics::gauge!("peerkeeper_actors"),
        }))
    }

    /// Posts an event, starting the actor if there is none. Returns whether it replaced one that was still waiting.
    pub fn post(&self, key: &M::Key, event: M::Event) -> bool {
        let mut entry = self.0.entries.entry(key.clone()).or_insert_with(|| {
            self.0.actors.increment(1);
            let state = State {
                machine: (self.0.new)(key),
                key: key.clone(),
                pen: Pen::default(),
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
    pen: Pen,
    timer: Option<(Time, SpawnHandle)>,
}

/// Runs one machine: journals each batch of events, folds it, and carries out the commands.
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
        let (
            shared,
            State {
                key,
                machine,
                pen,
                timer,
            },
        ) = (&self.registry.0, &mut *self.state);
        // A timer or a wake-up can outlive its actor's entry, and must not take the mail of a successor.
        let own = shared
            .entries
            .get_mut(key)
            .filter(|_| context.state().alive());
        let Some(events) = own.map(|mut entry| entry.mailbox.drain()) else {
            return;
        };
        shared.depth.decrement(events.len() as f64);
        let now = now();
        if events.is_empty() && timer.is_none_or(|(deadline, _)| now < deadline) {
            return self.arm(context);
        }
        for command in pen.step(&shared.journal, key, machine, now, events) {
            (shared.obey)(&self.registry, key, command);
        }
        if machine.is_spent()
            && shared
                .entries
                .remove_if(key, |_, entry| entry.mailbox.is_empty())
                .is_some()
        {
            shared.actors.decrement(1);
            return context.stop();
        }
        if timer
            .map(|(deadline, _)| deadline)
            .filter(|deadline| *deadline > now)
            != machine.deadline()
            || machine.deadline().is_none()
        {
            self.arm(context);
        }
    }

    fn arm(&mut self, context: &mut Context<Self>) {
        if let Some((_, handle)) = self.state.timer.take() {
            context.cancel_future(handle);
        }
        self.state.timer = self.state.machine.deadline().map(|deadline| {
            (
                deadline,
                context.run_later(deadline.since(now()), Self::step),
            )
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use peerkeeper_protocol::runtime::Slot;
    use serde::{Deserialize, Serialize};

    use super::*;

    /// Echoes each number, and retires at once.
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
    fn no_event_is_lost_to_an_actor_that_is_retiring() {
        actix::System::new().block_on(async {
            let heard = Rc::new(Cell::new(0));
            let count = heard.clone();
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
            assert_eq!(heard.get(), 400);
        });
    }
}
