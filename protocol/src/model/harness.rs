//! The driver in virtual time. Like the live one, it carries commands out and decides nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{CallOutcome, Change, DelayKind, Faults, World, cells::Cells, openshift::Reaction};
use crate::{
    Time,
    cloud::{
        CloudError, Failure, Write,
        aws::{Intent, Survey},
    },
    cluster::Fact,
    object::{
        Kind, News, Object, ObjectKey, Owner, OwnerCommand, OwnerEvent, Reply, Request, Sighting,
    },
    operator::{Actor, Address, CloudWrite, Command, Event, Input, Reading, Settings, inputs},
    runtime::{Availability, Feed, Pool, PoolEvent},
};

const CALL_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
enum Who {
    Owner(ObjectKey),
    Pool(Kind),
    Actor(Address),
}

enum Job {
    /// With the deadline that it is for, if it is not for mail.
    Step(Who, Option<Time>),
    ApiCall(ObjectKey, Request),
    ApiReply(ObjectKey, Reply),
    CloudWrite(CloudWrite),
    Deliver(Event),
    Survey(Box<Survey>),
    List(usize, u64),
    Listed(
        usize,
        u64,
        Availability,
        BTreeMap<ObjectKey, Arc<Object>>,
        BTreeMap<ObjectKey, Fact>,
    ),
    Watched(usize, u64, Change),
    React,
}

struct Follower {
    input: Input,
    facts: Feed<Fact>,
    started: bool,
    /// Grows when the watch breaks, and what was on its way is lost.
    epoch: u64,
    watching: bool,
    /// A watch delivers in order.
    busy_until: Time,
}

pub struct Harness<W> {
    pub world: World,
    pub faults: W,
    /// What the journal would hold.
    pub intents: BTreeSet<Intent>,
    /// Whether OpenShift and EC2 move at all.
    pub frozen: bool,
    settings: Settings,
    agenda: BTreeMap<(Time, u64), Job>,
    jobs: u64,
    reaction: Option<Time>,
    followers: Vec<Follower>,
    owners: Cells<Owner>,
    pools: Cells<Pool>,
    actors: Cells<Actor>,
}

impl<W: Faults> Harness<W> {
    /// A world with no operator running in it.
    pub fn new(world: World, settings: Settings, faults: W) -> Self {
        let (owners, pools, actors) = (
            Cells(BTreeMap::new()),
            Cells(BTreeMap::new()),
            Cells(BTreeMap::new()),
        );
        Self {
            world,
            faults,
            intents: BTreeSet::new(),
            frozen: false,
            settings,
            agenda: BTreeMap::new(),
            jobs: 0,
            reaction: None,
            followers: Vec::new(),
            owners,
            pools,
            actors,
        }
    }

    pub fn actor(&self, address: &Address) -> Option<&Actor> {
        self.actors.0.get(address).map(|cell| &cell.machine)
    }

    pub fn owners(&self) -> impl Iterator<Item = &ObjectKey> {
        self.owners.0.keys()
    }

    /// Kills the operator. Calls that it had sent still arrive.
    pub fn crash(&mut self) {
        (self.owners.0, self.pools.0, self.actors.0) = Default::default();
        self.followers.clear();
        for job in std::mem::take(&mut self.agenda).into_values() {
            if matches!(job, Job::ApiCall(..) | Job::CloudWrite(_)) {
                self.run(job);
            }
        }
        self.agenda.clear();
        self.reaction = None;
        self.stir();
    }

    pub fn start(&mut self, after_expiry: bool) {
        self.settings = Settings {
            started: self.world.now,
            unfinished: self.intents.iter().cloned().collect(),
            after_expiry,
            ..self.settings.clone()
        };
        let follower = |input: Input| Follower {
            started: !input.source.on_demand,
            input,
            facts: Feed::default(),
            epoch: 0,
            watching: false,
            busy_until: Time::default(),
        };
        self.followers = inputs(self.settings.api)
            .into_iter()
            .map(follower)
            .collect();
        self.break_watches(|_| true, Duration::ZERO);
        self.stir();
    }

    /// Loses what these kinds' watches have not yet delivered, and lists again after `gap`.
    pub fn break_watches(&mut self, mut chosen: impl FnMut(&str) -> bool, gap: Duration) {
        for at in 0..self.followers.len() {
            let follower = &mut self.followers[at];
            if follower.started && chosen(follower.input.source.kind) {
                (follower.epoch, follower.watching) = (follower.epoch + 1, false);
                let job = Job::List(at, follower.epoch);
                self.after(DelayKind::Call, gap, job);
            }
        }
    }

    /// Has the world's own controllers look at it again, after it was changed from outside.
    pub fn stir(&mut self) {
        self.broadcast();
        let delay = self.faults.delay(DelayKind::Reaction);
        self.react_at(self.world.now + delay);
    }

    fn react_at(&mut self, time: Time) {
        if !self.frozen && self.reaction.is_none_or(|planned| time < planned) {
            self.reaction = Some(time);
            self.at(time, Job::React);
        }
    }

    /// Runs the next job if it is due by `limit`, and else moves the clock there.
    pub fn advance(&mut self, limit: Time) -> bool {
        let Some(next) = self
            .agenda
            .first_entry()
            .filter(|next| next.key().0 <= limit)
        else {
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

    fn at(&mut self, time: Time, job: Job) {
        self.jobs += 1;
        self.agenda.insert((time, self.jobs), job);
    }

    fn after(&mut self, leg: DelayKind, wait: Duration, job: Job) {
        let time = self.world.now + wait + self.faults.delay(leg);
        self.at(time, job);
    }

    fn wake(&mut self, asleep: bool, who: impl FnOnce() -> Who) {
        if asleep {
            self.after(DelayKind::Mailbox, Duration::ZERO, Job::Step(who(), None));
        }
    }

    fn tell(&mut self, event: Event) {
        let address = event.address();
        let asleep = self
            .actors
            .post(&address, event, || Actor::new(&address, &self.settings));
        self.wake(asleep, || Who::Actor(address));
    }

    fn tell_all(&mut self, events: Vec<Event>) {
        for event in events {
            self.tell(event);
        }
    }

    fn tell_owner(&mut self, key: &ObjectKey, event: OwnerEvent) {
        let asleep = self.owners.post(key, event, || Owner::new(key.clone()));
        self.wake(asleep, || Who::Owner(key.clone()));
    }

    fn tell_pool(&mut self, key: &ObjectKey, event: PoolEvent) {
        let kind = Kind::from(key.kind());
        let asleep = self.pools.post(&kind, event, Pool::default);
        self.wake(asleep, || Who::Pool(kind));
    }

    fn follower(&self, kind: &str) -> Option<usize> {
        self.followers
            .iter()
            .position(|follower| follower.input.source.kind == kind)
    }

    fn broadcast(&mut self) {
        for change in self.world.api.take_changes() {
            let (Change::Object(key, _) | Change::Fact(key, _)) = &change;
            if let Some(at) = self
                .follower(key.kind())
                .filter(|at| self.followers[*at].watching)
            {
                for _ in 0..=usize::from(self.faults.repeats()) {
                    self.deliver_in_order(
                        at,
                        Job::Watched(at, self.followers[at].epoch, change.clone()),
                    );
                }
            }
        }
    }

    fn deliver_in_order(&mut self, at: usize, job: Job) {
        let time = self.followers[at]
            .busy_until
            .max(self.world.now + self.faults.delay(DelayKind::Watch));
        self.followers[at].busy_until = time;
        self.at(time, job);
    }

    fn run(&mut self, job: Job) {
        match job {
            Job::Step(who, timer) => self.step(who, timer),
            Job::ApiCall(key, request) => self.api_call(key, &request),
            Job::ApiReply(key, reply) => {
                self.faults.api_replied(&key);
                self.tell_owner(&key, OwnerEvent::Replied(reply));
            }
            Job::CloudWrite(order) => self.cloud_write(order),
            Job::Deliver(event) => self.tell(event),
            Job::Survey(mut survey) => match survey.next_call() {
                Some((query, token)) => {
                    let reply = self
                        .faults
                        .cloud_read(&self.world, survey.region(), query, token);
                    let hung = reply
                        .as_ref()
                        .is_err_and(|error| error.failure.code == Failure::TIMEOUT);
                    survey.accept(reply);
                    self.after(
                        DelayKind::Call,
                        if hung { CALL_DEADLINE } else { Duration::ZERO },
                        Job::Survey(survey),
                    );
                }
                None => self.tell(Event::surveyed(survey.finish(self.world.ec2.credentials))),
            },
            Job::List(at, epoch) | Job::Listed(at, epoch, ..) | Job::Watched(at, epoch, _)
                if self.followers[at].epoch != epoch => {}
            Job::List(at, epoch) => {
                let (api, kind) = (&self.world.api, self.followers[at].input.source.kind);
                let availability = api
                    .unlisted
                    .get(kind)
                    .cloned()
                    .unwrap_or(Availability::Listed);
                let objects = api
                    .objects_of(kind)
                    .map(|(key, object)| (key.clone(), object.clone()))
                    .collect();
                let facts = api
                    .facts_of(kind)
                    .map(|(key, fact)| (key.clone(), fact.clone()))
                    .collect();
                self.followers[at].watching = true;
                self.deliver_in_order(at, Job::Listed(at, epoch, availability, objects, facts));
            }
            Job::Listed(at, _, availability, objects, facts) => {
                self.listed(at, availability, objects, facts)
            }
            Job::Watched(_, _, Change::Object(key, sighting)) => {
                self.tell_owner(&key, OwnerEvent::Saw(sighting))
            }
            Job::Watched(at, _, Change::Fact(key, fact)) => {
                let follower = &mut self.followers[at];
                if let Some(observed) = follower.facts.put(key, fact) {
                    let events = follower.input.observed(&observed);
                    self.tell_all(events);
                }
            }
            Job::React if self.reaction == Some(self.world.now) => {
                let World {
                    now,
                    api,
                    ec2,
                    openshift,
                } = &mut self.world;
                let next_settling = ec2.settle(*now);
                let Reaction {
                    installed,
                    next_poll,
                } = openshift.react(api, ec2, *now);
                self.reaction = None;
                self.break_watches(|kind| installed.contains(&kind), Duration::ZERO);
                self.broadcast();
                for next in next_settling.into_iter().chain(next_poll) {
                    self.react_at(next);
                }
            }
            Job::React => {}
        }
    }

    fn listed(
        &mut self,
        at: usize,
        availability: Availability,
        objects: BTreeMap<ObjectKey, Arc<Object>>,
        facts: BTreeMap<ObjectKey, Fact>,
    ) {
        let input = self.followers[at].input.clone();
        let kind = input.source.kind;
        if let Reading::Facts(_) = input.reading {
            for observed in self.followers[at]
                .facts
                .relist(kind.into(), availability, facts)
            {
                self.tell_all(input.observed(&observed));
            }
            return;
        }
        let (news, sightings) = Sighting::of_listing(kind, availability, objects, self.owners());
        self.tell_all(input.news(&news));
        for (key, sighting) in sightings {
            self.tell_owner(&key, OwnerEvent::Saw(sighting));
        }
    }

    fn step(&mut self, who: Who, timer: Option<Time>) {
        let now = self.world.now;
        let deadline = match &who {
            Who::Owner(key) => {
                let (commands, deadline) = self.owners.step(key, timer, now, &mut self.faults);
                for command in commands {
                    self.obey_owner(key, command);
                }
                deadline
            }
            Who::Pool(kind) => {
                let (turns, deadline) = self.pools.step(kind, timer, now, &mut self.faults);
                for key in &turns {
                    self.tell_owner(key, OwnerEvent::Turn);
                }
                deadline
            }
            Who::Actor(address) => {
                let (commands, deadline) = self.actors.step(address, timer, now, &mut self.faults);
                for command in commands {
                    self.obey(address, command);
                }
                deadline
            }
        };
        if let Some(deadline) = deadline {
            self.at(deadline.max(now), Job::Step(who.clone(), Some(deadline)));
        }
    }

    fn obey_owner(&mut self, key: &ObjectKey, command: OwnerCommand) {
        match command {
            OwnerCommand::Ask(lane) => self.tell_pool(key, PoolEvent::Ask(key.clone(), lane)),
            OwnerCommand::Done => self.tell_pool(key, PoolEvent::Done(key.clone())),
            OwnerCommand::Call { request, .. } => {
                self.faults.sent(&self.world, key, &request);
                self.after(
                    DelayKind::Call,
                    Duration::ZERO,
                    Job::ApiCall(key.clone(), request),
                );
            }
            OwnerCommand::Report(report) => {
                if let Some(at) = self.follower(key.kind()) {
                    let events = self.followers[at].input.news(&News::Report(report));
                    self.tell_all(events);
                }
            }
            OwnerCommand::Complain(_) | OwnerCommand::Avoided => {}
        }
    }

    fn obey(&mut self, sender: &Address, command: Command) {
        match command {
            Command::Wish(key, contribution) => {
                self.tell_owner(&key, OwnerEvent::Wished(sender.contributor(), contribution))
            }
            Command::Watch(kind) => {
                if let Some(at) = self.follower(kind.as_str()) {
                    self.followers[at].started = true;
                }
                self.break_watches(|other| other == kind.as_str(), Duration::ZERO);
            }
            Command::Tell(event) => self.tell(event),
            Command::Survey(plan) => self.after(
                DelayKind::Call,
                Duration::ZERO,
                Job::Survey(Survey::new(plan).into()),
            ),
            Command::Write(order) => {
                self.intents.extend(order.intent());
                self.after(DelayKind::Call, Duration::ZERO, Job::CloudWrite(order));
            }
            Command::Resolve(intent) => _ = self.intents.remove(&intent),
            Command::Publish(_) | Command::SetMetrics(_) => {}
        }
    }

    fn api_call(&mut self, key: ObjectKey, request: &Request) {
        let fate = self.faults.api_call(&mut self.world, &key, request);
        let answer = fate.takes_effect().then(|| self.world.call(&key, request));
        if let Some(answer) = &answer {
            self.faults.done(
                &mut self.world,
                matches!(answer, Reply::Object(_) | Reply::Deleted),
            );
            if request.is_status() || *request == Request::Read {
                self.broadcast()
            } else {
                self.stir()
            }
        }
        let (wait, reply) = match (fate, answer) {
            (CallOutcome::Withheld, _) => return,
            (CallOutcome::Answered, Some(answer)) => (Duration::ZERO, answer),
            (CallOutcome::Rejected(message), _) => (
                Duration::ZERO,
                Reply::Refused {
                    code: 429,
                    message: message.into(),
                },
            ),
            (CallOutcome::Hung | CallOutcome::Overdue, _) => {
                (CALL_DEADLINE, Reply::Failed("no answer in time".into()))
            }
            _ => (Duration::ZERO, Reply::Failed("connection reset".into())),
        };
        self.after(DelayKind::Call, wait, Job::ApiReply(key, reply));
    }

    fn cloud_write(&mut self, order: CloudWrite) {
        let fate = self.faults.cloud_write(&mut self.world, &order);
        let Write::Aws(write) = &order.write;
        let answer = fate
            .takes_effect()
            .then(|| self.world.ec2.write(write, self.world.now));
        if let Some(answer) = &answer {
            self.faults.done(&mut self.world, answer.is_ok());
            self.stir();
        }
        let error = |code, uncertain| {
            Err(CloudError {
                uncertain,
                ..CloudError::new(order.write.action(), code)
            })
        };
        let (wait, outcome) = match (fate, answer) {
            (CallOutcome::Withheld, _) => return,
            (CallOutcome::Answered, Some(answer)) => (Duration::ZERO, answer),
            (CallOutcome::Rejected(code), _) => (Duration::ZERO, error(code, false)),
            (CallOutcome::Hung | CallOutcome::Overdue, _) => {
                (CALL_DEADLINE, error(Failure::TIMEOUT, true))
            }
            _ => (Duration::ZERO, error(Failure::UNREACHABLE, true)),
        };
        self.after(
            DelayKind::Call,
            wait,
            Job::Deliver(Event::written(order.write, outcome)),
        );
    }
}
