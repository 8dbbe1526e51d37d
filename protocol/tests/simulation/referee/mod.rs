//! The fate of each call in a run, and the witness to it.

mod rules;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Arguments,
    net::Ipv4Addr,
    time::Duration,
};

use fastrand::Rng;
use peerkeeper_protocol::{
    ApiVersion, Time,
    cloud::{
        CloudError, Failure, InstanceId,
        aws::{Page, Query, Region, Write},
    },
    cluster::FRR_CONFIGURATIONS,
    model::{CallOutcome, DelayKind, Faults, World},
    object::{ObjectKey, Request, Uid, Version},
    operator::{CloudWrite, explain},
    runtime::Machine,
};
pub use rules::Allowance;

use crate::{
    hashes::Tape,
    oracle::{Home, Seat},
};

const REFUSALS: [&str; 3] = [
    "RequestLimitExceeded",
    "RequestExpired",
    "UnauthorizedOperation",
];

/// Why AWS will not serve one node, however often it is asked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curse {
    CheckDenied,
    OverQuota,
}

pub struct Referee {
    pub rng: Rng,
    pub api: ApiVersion,
    pub trace: Vec<String>,
    pub traced: bool,
    pub broken: Option<String>,
    pub tape: Option<Tape>,

    /// The chance of a fault in each call, in percent.
    pub fault_rate: u8,
    pub longest_lag_ms: u64,
    /// In a mailbox. A short wait makes many small steps, and a long one makes batches.
    longest_wait_ms: u64,
    pub api_down_until: Time,
    pub cloud_down_until: Time,
    pub later_pages_fail_until: Time,
    pub curses: BTreeMap<Ipv4Addr, Curse>,

    pub last_write: Time,
    pub homes: BTreeMap<ObjectKey, Home>,
    pub wanted_since: BTreeMap<Seat, Time>,
    /// When the spec, or the set of endpoints, last changed.
    pub plan_changed: Time,
    /// The last spell in which some watch was broken.
    pub blind: (Time, Time),
    /// Until then, a create may have been forgotten with the journal.
    pub forgetful_until: Time,
    pub restored: bool,
    pub checks_once_off: BTreeSet<InstanceId>,
    pub deleted_routings: BTreeSet<Uid>,
    pub careful: Option<(Allowance, BTreeSet<String>)>,

    in_flight: BTreeSet<ObjectKey>,
    /// The version that the last write to each object left, if its reply was delivered.
    last_written: BTreeMap<ObjectKey, Version>,
    /// The call that is about to take effect, whether its reply will arrive, and whether nobody has written since we did.
    pending: Option<(ObjectKey, bool, bool)>,
}

impl Referee {
    pub fn new(mut rng: Rng, api: ApiVersion, traced: bool) -> Self {
        let never = Time::default();
        Self {
            longest_wait_ms: [3, 100, 200, 300, 400][rng.usize(0..5)],
            rng,
            api,
            trace: Vec::new(),
            traced,
            broken: None,
            tape: None,
            fault_rate: 0,
            longest_lag_ms: 20,
            api_down_until: never,
            cloud_down_until: never,
            later_pages_fail_until: never,
            curses: BTreeMap::new(),
            last_write: never,
            homes: BTreeMap::new(),
            wanted_since: BTreeMap::new(),
            plan_changed: never,
            blind: (never, never),
            forgetful_until: never,
            restored: false,
            checks_once_off: BTreeSet::new(),
            deleted_routings: BTreeSet::new(),
            careful: None,
            in_flight: BTreeSet::new(),
            last_written: BTreeMap::new(),
            pending: None,
        }
    }

    pub fn tell(&mut self, now: Time, what: Arguments) {
        if self.traced {
            self.trace.push(format!(
                "{:>9.3}  {what}",
                (now.millis() % 10_000_000) as f64 / 1000.0
            ));
        }
    }

    fn require(&mut self, holds: bool, rule: Arguments) {
        if !holds {
            self.broken.get_or_insert_with(|| rule.to_string());
        }
    }

    pub fn forget_calls(&mut self) {
        if let Some(tape) = &mut self.tape {
            tape.run += 1;
        }
        self.in_flight.clear();
        self.forget_versions();
    }

    pub fn forget_versions(&mut self) {
        self.last_written.clear();
    }

    /// The error code, if the write is for a cursed node.
    fn refusal(&self, world: &World, write: &Write) -> Option<&'static str> {
        let (address, curse, code) = match write {
            Write::CreatePeer { address, .. } => {
                (*address, Curse::OverQuota, "RouteServerPeerLimitExceeded")
            }
            Write::DisableSourceDestCheck { instance, .. } => (
                world.ec2.instances.get(instance)?.address?,
                Curse::CheckDenied,
                "UnauthorizedOperation",
            ),
            _ => return None,
        };
        (self.curses.get(&address) == Some(&curse)).then_some(code)
    }

    fn fate(&mut self, down: bool) -> CallOutcome {
        match (down || self.rng.u8(0..100) < self.fault_rate).then(|| self.rng.u8(0..8)) {
            None => CallOutcome::Answered,
            Some(0) => CallOutcome::Hung,
            Some(1) if !down => CallOutcome::Overdue,
            Some(2..4) if !down => CallOutcome::ReplyLost,
            Some(_) => CallOutcome::Rejected(REFUSALS[self.rng.usize(0..REFUSALS.len())]),
        }
    }
}

impl Faults for Referee {
    fn delay(&mut self, leg: DelayKind) -> Duration {
        let longest = match leg {
            DelayKind::Mailbox => self.longest_wait_ms,
            DelayKind::Call if self.rng.u16(0..1000) < self.fault_rate.into() => 4000,
            DelayKind::Call => self.longest_lag_ms.min(200),
            DelayKind::Watch | DelayKind::Reaction => self.longest_lag_ms,
        };
        Duration::from_millis(self.rng.u64(0..=longest))
    }

    fn before_step<M: Machine>(
        &mut self,
        key: &M::Key,
        machine: &M,
        now: Time,
        events: &[M::Event],
    ) {
        if let Some(tape) = &mut self.tape {
            tape.before(key, machine, now, events);
        }
    }

    fn after_step<M: Machine>(&mut self, machine: &M, commands: &[M::Command]) {
        if let Some(tape) = &mut self.tape {
            tape.after(machine, commands);
        }
    }

    fn repeats(&mut self) -> bool {
        self.rng.u8(0..100) < self.fault_rate
    }

    fn sent(&mut self, _: &World, key: &ObjectKey, request: &Request) {
        let alone = self.in_flight.insert(key.clone());
        self.require(alone, format_args!("two calls about {key} were in flight"));
        let names_its_object = match request {
            Request::Read | Request::Create(_) | Request::Delete(_) => true,
            Request::Merge(body)
            | Request::ApplyStatus(body)
            | Request::Finalize(body)
            | Request::TrimStatus(body) => body.as_str().contains("uid\""),
        };
        self.require(
            names_its_object,
            format_args!("a write to {key} could reach a successor of the same name: {request:?}"),
        );
    }

    fn api_call(&mut self, world: &mut World, key: &ObjectKey, request: &Request) -> CallOutcome {
        let fate = self.fate(world.now < self.api_down_until);
        let held = world.api.objects.get(key).cloned();
        if self.traced {
            let (verb, why) =
                explain(request, key, held.as_deref()).unwrap_or(("read", String::new()));
            self.tell(world.now, format_args!("  {verb} {key} [{fate:?}] {why}"));
        }
        if *request == Request::Read {
            return fate;
        }
        self.last_write = world.now;
        if fate.takes_effect() {
            match (request, held.as_deref()) {
                (Request::Delete(uid), Some(held)) if held.uid == *uid => {
                    self.judge_delete(world, key, held)
                }
                (Request::Finalize(patch), Some(held))
                    if patch.as_str().contains("remove")
                        && patch.as_str().contains(held.uid.as_str()) =>
                {
                    self.judge_release(world, key, held)
                }
                _ => {}
            }
            let undisturbed = !self.restored
                && held.is_some_and(|held| self.last_written.get(key) == Some(&held.version));
            // frr-k8s's webhook may refuse any write of an FRRConfiguration.
            self.pending = Some((
                key.clone(),
                fate == CallOutcome::Answered,
                undisturbed && key.kind() != FRR_CONFIGURATIONS.kind,
            ));
        }
        fate
    }

    fn api_replied(&mut self, key: &ObjectKey) {
        self.in_flight.remove(key);
    }

    fn cloud_write(&mut self, world: &mut World, order: &CloudWrite) -> CallOutcome {
        let peerkeeper_protocol::cloud::Write::Aws(write) = &order.write;
        let refusal = self.refusal(world, write);
        let fate = refusal.map_or_else(
            || self.fate(world.now < self.cloud_down_until),
            CallOutcome::Rejected,
        );
        self.tell(
            world.now,
            format_args!("  {} [{fate:?}] {}", order.write, order.why),
        );
        // What a curse refuses is rightly tried for ever.
        if refusal.is_none() {
            self.last_write = world.now;
        }
        if fate.takes_effect() {
            self.judge_cloud_write(world, write);
            if let Write::DisableSourceDestCheck { instance, .. } = write {
                self.checks_once_off.insert(instance.clone());
            }
        }
        fate
    }

    fn done(&mut self, world: &mut World, worked: bool) {
        if !worked {
            self.tell(world.now, format_args!("    which did not work"));
        }
        if let Some((key, answered, undisturbed)) = self.pending.take() {
            let (before, after) = (
                self.last_written.remove(&key),
                world.api.objects.get(&key).map(|object| object.version),
            );
            self.require(
                !undisturbed || before != after,
                format_args!(
                    "{key} was written again as if the reply to the last write had not come"
                ),
            );
            self.last_written.extend(
                after
                    .filter(|_| worked && answered)
                    .map(|version| (key, version)),
            );
        }
        self.judge_sessions(world);
    }

    fn cloud_read(
        &mut self,
        world: &World,
        _: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        let down = world.now < self.cloud_down_until
            || (token.is_some() && world.now < self.later_pages_fail_until);
        let code = match self.fate(down) {
            CallOutcome::Answered => return world.ec2.read(query, token, world.now),
            CallOutcome::Rejected(code) => code,
            CallOutcome::Hung | CallOutcome::Overdue => Failure::TIMEOUT,
            _ => Failure::UNREACHABLE,
        };
        self.tell(
            world.now,
            format_args!("  {} failed with {code}", query.action()),
        );
        Err(CloudError::new(query.action(), code))
    }
}
