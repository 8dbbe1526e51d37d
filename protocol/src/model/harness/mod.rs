//! Runs the operator's state machines against the model, in virtual time. Like the live driver, it
//! executes their commands and makes no decisions.
//!
//! Everything that happens is a `Job` in one queue, ordered by time. This file has the queue and
//! steps the machines, `feeds` does list and watch, `calls` does calls to the API server and
//! EC2, and `rest` those to the other clouds.

mod calls;
mod feeds;
mod rest;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::feeds::{FeedState, ListResponse};
use super::{Change, DelayKind, Faults, World, machines::Machines, openshift::ReconcileResult};
use crate::{
    Time,
    cloud::{
        Location, Write,
        aws::{Intent, Survey},
        rest::{Gate, survey_azure, survey_gcp},
    },
    object::{Kind, News, ObjectKey, Owner, OwnerCommand, OwnerEvent, Reply, Request},
    operator::{Actor, Address, CloudWrite, Command, Event, Settings, inputs, messages::Reader},
    runtime::{Pool, PoolEvent},
};

#[derive(Clone, Debug)]
enum Recipient {
    Owner(ObjectKey),
    Pool(Kind),
    Actor(Address),
}

enum Job {
    /// Steps a machine. The time is the deadline that fired, or `None` if an event woke it.
    Step(Recipient, Option<Time>),
    ApiCall(ObjectKey, Request),
    ApiReply(ObjectKey, Reply),
    LiveRead(Reader, ObjectKey),
    CloudWrite(CloudWrite),
    Deliver(Event),
    Survey(Box<Survey>),
    /// The next round of calls to Azure or GCP.
    Rest(Box<rest::Round>),
    /// A list request. The three feed jobs carry the feed's index and its epoch when queued.
    List(usize, u64),
    ListResponse(usize, u64, ListResponse),
    WatchEvent(usize, u64, Change),
    /// Runs OpenShift's controllers and the clouds' state transitions.
    Reconcile,
}

pub struct Harness<F> {
    pub world: World,
    pub faults: F,
    /// The unresolved intents, which the live operator keeps in its journal.
    pub intents: BTreeSet<Intent>,
    /// Stops OpenShift's controllers and the clouds' state transitions.
    pub controllers_paused: bool,
    settings: Settings,
    /// Keyed by due time and then by sequence number, so that ties run in the order queued.
    queue: BTreeMap<(Time, u64), Job>,
    sequence: u64,
    next_reconcile: Option<Time>,
    feeds: Vec<FeedState>,
    gate: Gate,
    owners: Machines<Owner>,
    pools: Machines<Pool>,
    actors: Machines<Actor>,
}

impl<F: Faults> Harness<F> {
    /// The operator does not run until [`Self::start`].
    pub fn new(world: World, settings: Settings, faults: F) -> Self {
        Self {
            world,
            faults,
            intents: BTreeSet::new(),
            controllers_paused: false,
            settings,
            queue: BTreeMap::new(),
            sequence: 0,
            next_reconcile: None,
            feeds: Vec::new(),
            gate: Gate::default(),
            owners: Machines(BTreeMap::new()),
            pools: Machines(BTreeMap::new()),
            actors: Machines(BTreeMap::new()),
        }
    }

    pub fn actor(&self, address: &Address) -> Option<&Actor> {
        self.actors.0.get(address).map(|running| &running.machine)
    }

    pub fn is_watching(&self, kind: &str) -> bool {
        self.feed_index(kind)
            .is_some_and(|index| self.feeds[index].started)
    }

    pub fn owners(&self) -> impl Iterator<Item = &ObjectKey> {
        self.owners.0.keys()
    }

    /// Kills the operator. Calls that it had already sent still arrive.
    pub fn crash(&mut self) {
        (self.owners.0, self.pools.0, self.actors.0) = Default::default();
        self.feeds.clear();
        for job in std::mem::take(&mut self.queue).into_values() {
            let is_a_write = matches!(&job, Job::Rest(round) if round.is_a_write());
            if is_a_write || matches!(job, Job::ApiCall(..) | Job::CloudWrite(_)) {
                self.run(job);
            }
        }
        self.queue.clear();
        self.gate = Gate::default();
        self.next_reconcile = None;
        self.notify_controllers();
    }

    /// Call it just before [`Self::start`].
    pub fn lose_journal(&mut self) {
        self.intents.clear();
        self.settings.journal_lost_at = Some(self.world.now);
    }

    /// Starts the operator. `after_expiry` says that the previous leader's lease expired.
    pub fn start(&mut self, after_expiry: bool) {
        self.settings = Settings {
            started: self.world.now,
            unfinished: self.intents.iter().cloned().collect(),
            after_expiry,
            ..self.settings.clone()
        };
        self.feeds = inputs(self.settings.api)
            .into_iter()
            .map(FeedState::new)
            .collect();
        self.break_watches(|_| true, Duration::ZERO);
        self.notify_controllers();
    }

    /// Sends pending changes to the watches and schedules OpenShift's controllers. Call it after
    /// changing `world` directly.
    pub fn notify_controllers(&mut self) {
        self.send_watch_events();
        let delay = self.faults.delay(DelayKind::Controller);
        self.schedule_reconcile(self.world.now + delay);
    }

    /// Runs the next job if it is due by `limit`. Otherwise moves the clock to `limit` and returns
    /// false.
    pub fn advance(&mut self, limit: Time) -> bool {
        let first = self.queue.first_entry();
        let Some(next) = first.filter(|next| next.key().0 <= limit) else {
            self.world.now = self.world.now.max(limit);
            return false;
        };
        let ((time, _), job) = next.remove_entry();
        self.world.now = self.world.now.max(time);
        self.run(job);
        true
    }

    pub fn run_for(&mut self, duration: Duration) {
        let limit = self.world.now + duration;
        while self.advance(limit) {}
    }

    fn schedule_at(&mut self, time: Time, job: Job) {
        self.sequence += 1;
        self.queue.insert((time, self.sequence), job);
    }

    /// Queues `job` to run after `wait` plus the delay that `faults` picks for `kind`.
    fn schedule_after(&mut self, kind: DelayKind, wait: Duration, job: Job) {
        let time = self.world.now + wait + self.faults.delay(kind);
        self.schedule_at(time, job);
    }

    fn schedule_reconcile(&mut self, time: Time) {
        let is_earlier = self.next_reconcile.is_none_or(|planned| time < planned);
        if !self.controllers_paused && is_earlier {
            self.next_reconcile = Some(time);
            self.schedule_at(time, Job::Reconcile);
        }
    }

    fn wake(&mut self, recipient: Recipient) {
        let job = Job::Step(recipient, None);
        self.schedule_after(DelayKind::Mailbox, Duration::ZERO, job);
    }

    fn send_to_actor(&mut self, event: Event) {
        let address = event.address();
        let new_actor = || Actor::new(&address, &self.settings);
        let was_idle = self.actors.post(&address, event, new_actor);
        if was_idle {
            self.wake(Recipient::Actor(address));
        }
    }

    fn send_to_actors(&mut self, events: Vec<Event>) {
        for event in events {
            self.send_to_actor(event);
        }
    }

    fn send_to_owner(&mut self, key: &ObjectKey, event: OwnerEvent) {
        let was_idle = self.owners.post(key, event, || Owner::new(key.clone()));
        if was_idle {
            self.wake(Recipient::Owner(key.clone()));
        }
    }

    fn send_to_pool(&mut self, key: &ObjectKey, event: PoolEvent) {
        let kind = Kind::from(key.kind());
        let was_idle = self.pools.post(&kind, event, Pool::default);
        if was_idle {
            self.wake(Recipient::Pool(kind));
        }
    }

    fn run(&mut self, job: Job) {
        match job {
            Job::Step(recipient, timer) => self.step(recipient, timer),
            Job::ApiCall(key, request) => self.api_call(key, &request),
            Job::ApiReply(key, reply) => {
                self.faults.api_replied(&key);
                self.send_to_owner(&key, OwnerEvent::Replied(reply));
            }
            Job::LiveRead(reader, key) => self.live_read(reader, key),
            Job::CloudWrite(order) => self.cloud_write(order),
            Job::Deliver(event) => self.send_to_actor(event),
            Job::Survey(survey) => self.continue_survey(survey),
            Job::Rest(round) => self.continue_exchange(*round),
            // The watch broke after this job was queued, so the job is lost.
            Job::List(index, epoch)
            | Job::ListResponse(index, epoch, _)
            | Job::WatchEvent(index, epoch, _)
                if self.feeds[index].epoch != epoch => {}
            Job::List(index, epoch) => self.list(index, epoch),
            Job::ListResponse(index, _, response) => self.deliver_list(index, response),
            Job::WatchEvent(index, _, change) => self.deliver_watch_event(index, change),
            Job::Reconcile if self.next_reconcile == Some(self.world.now) => self.reconcile(),
            // An earlier reconcile replaced this one.
            Job::Reconcile => {}
        }
    }

    fn reconcile(&mut self) {
        let World {
            now,
            api,
            ec2,
            rest,
            openshift,
        } = &mut self.world;
        let next_transitions = [ec2.settle(*now), rest.settle(*now)];
        let ReconcileResult {
            installed,
            next_poll,
        } = openshift.reconcile(api, ec2, rest, *now);
        self.next_reconcile = None;
        self.break_watches(|kind| installed.contains(&kind), Duration::ZERO);
        self.send_watch_events();
        for next in next_transitions.into_iter().flatten().chain(next_poll) {
            self.schedule_reconcile(next);
        }
    }

    fn step(&mut self, recipient: Recipient, timer: Option<Time>) {
        let now = self.world.now;
        let deadline = match &recipient {
            Recipient::Owner(key) => {
                let (commands, deadline) = self.owners.step(key, timer, now, &mut self.faults);
                for command in commands {
                    self.execute_owner_command(key, command);
                }
                deadline
            }
            Recipient::Pool(kind) => {
                let (turns, deadline) = self.pools.step(kind, timer, now, &mut self.faults);
                for key in &turns {
                    self.send_to_owner(key, OwnerEvent::Turn);
                }
                deadline
            }
            Recipient::Actor(address) => {
                let (commands, deadline) = self.actors.step(address, timer, now, &mut self.faults);
                for command in commands {
                    self.execute_actor_command(address, command);
                }
                deadline
            }
        };
        if let Some(deadline) = deadline {
            self.schedule_at(deadline.max(now), Job::Step(recipient, Some(deadline)));
        }
    }

    fn execute_owner_command(&mut self, key: &ObjectKey, command: OwnerCommand) {
        match command {
            OwnerCommand::Ask(lane) => self.send_to_pool(key, PoolEvent::Ask(key.clone(), lane)),
            OwnerCommand::Done => self.send_to_pool(key, PoolEvent::Done(key.clone())),
            OwnerCommand::Call { request, .. } => {
                self.faults.api_sent(&self.world, key, &request);
                let job = Job::ApiCall(key.clone(), request);
                self.schedule_after(DelayKind::Call, Duration::ZERO, job);
            }
            OwnerCommand::Report(report) => {
                if let Some(index) = self.feed_index(key.kind()) {
                    let events = self.feeds[index].input.news(&News::Report(report));
                    self.send_to_actors(events);
                }
            }
            OwnerCommand::Complain(_) | OwnerCommand::Avoided => {}
        }
    }

    fn execute_actor_command(&mut self, sender: &Address, command: Command) {
        match command {
            Command::Wish(key, contribution) => {
                self.send_to_owner(&key, OwnerEvent::Wished(sender.contributor(), contribution))
            }
            Command::Watch(kind) => self.start_feed(kind.as_str()),
            Command::Unwatch(kind) => self.stop_feed(kind.as_str()),
            Command::Read(reader, key) => {
                self.schedule_after(DelayKind::Call, Duration::ZERO, Job::LiveRead(reader, key))
            }
            Command::Tell(event) => self.send_to_actor(event),
            Command::Survey(plan) => match plan.location.clone() {
                Location::Aws(region) => {
                    let job = Job::Survey(Survey::new(region, plan).into());
                    self.schedule_after(DelayKind::Call, Duration::ZERO, job);
                }
                Location::Azure(at) => self.begin_rest_survey(survey_azure(at, plan)),
                Location::Gcp(at) => self.begin_rest_survey(survey_gcp(at, plan)),
            },
            Command::Write(order) if !matches!(order.write, Write::Aws(_)) => {
                self.begin_rest_write(order)
            }
            Command::Write(order) => {
                self.intents.extend(order.intent());
                self.schedule_after(DelayKind::Call, Duration::ZERO, Job::CloudWrite(order));
            }
            Command::Resolve(intent) => _ = self.intents.remove(&intent),
            Command::Publish(_) | Command::SetMetrics(_) => {}
        }
    }
}
