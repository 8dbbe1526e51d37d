//! Picks the outcome of each call in a run, and checks the invariants as calls take effect.

mod last_announcer;
mod router;
mod rules;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Arguments,
    net::Ipv4Addr,
    time::Duration,
};

use fastrand::Rng;
use ipnet::IpNet;
use peerkeeper_protocol::{
    ApiVersion, Time,
    cloud::{
        self, CloudError, Failure, InstanceId,
        aws::{Page, Query, Region, Write},
        azure, gcp, rest,
    },
    cluster::{ADVERTISEMENTS, FRR_CONFIGURATIONS, host_routes},
    model::{
        Announcers, CallOutcome, DelayKind, Faults, World,
        rest::{Call, Refusal},
    },
    object::{ObjectKey, Request, Uid, Version},
    operator::{CloudWrite, explain},
    runtime::Machine,
};
pub use rules::DisruptionBudget;

use serde_json::Value;

use crate::{
    expected::{PeerKey, Placement, USERS_PREFIX},
    instances,
};

const INJECTED_ERRORS: [&str; 3] = [
    "RequestLimitExceeded",
    "RequestExpired",
    "UnauthorizedOperation",
];

/// A reason why the cloud rejects a call for one node on every retry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PersistentFault {
    ForwardingDenied,
    OverQuota,
}

struct PendingWrite {
    key: ObjectKey,
    /// Whether the reply will reach the operator.
    answered: bool,
    /// Nobody else has written since the operator's last write, so this one must change the object.
    must_change: bool,
}

pub struct InvariantChecker {
    pub rng: Rng,
    pub api: ApiVersion,
    pub trace: Vec<String>,
    pub tracing: bool,
    /// The first invariant that was violated.
    pub violation: Option<String>,
    /// Whether to check that each state survives a journal's snapshot. That is slow.
    pub checks_snapshots: bool,

    /// The chance of a fault in each call, in percent.
    pub fault_rate: u8,
    pub max_lag_ms: u64,
    /// The longest delay in a mailbox. Short delays give many small steps, and long ones give
    /// batches.
    max_mailbox_delay_ms: u64,
    pub api_down_until: Time,
    pub cloud_down_until: Time,
    pub later_pages_fail_until: Time,
    pub persistent_faults: BTreeMap<Ipv4Addr, PersistentFault>,

    pub last_write: Time,
    pub placements: BTreeMap<ObjectKey, Placement>,
    pub wanted_since: BTreeMap<PeerKey, Time>,
    /// When the spec, or the set of endpoints, last changed.
    pub plan_changed: Time,
    /// When a fault last may have taken a session or a route away.
    pub disturbed: Time,
    /// The start and end of the last period in which some watch was broken.
    pub watch_outage: (Time, Time),
    /// The kind whose lists fail. The watch outage lasts as long as they do.
    pub failing_feed: Option<&'static str>,
    pub pods_started: BTreeMap<ObjectKey, Time>,
    /// Whether etcd has been restored from a backup.
    pub restored: bool,
    /// Whether the resources are being deleted in a way that must leave everything in place.
    pub is_orphaning: bool,
    /// The instances whose forwarding the operator has enabled at some time.
    pub forwarding_enabled: BTreeSet<InstanceId>,
    /// The names of the peers and spokes that the operator has made on Azure or GCP.
    pub made: BTreeSet<String>,
    /// What others have put on a Cloud Router's list, and when.
    pub foreign_entries: Vec<(Value, Time)>,
    /// When each node's cordon last changed.
    pub cordons_changed: BTreeMap<ObjectKey, Time>,
    pub deleted_routings: BTreeSet<Uid>,
    /// During a disruptive edit: its budget, and the nodes that had a session before it.
    pub disruption_budget: Option<(DisruptionBudget, BTreeSet<String>)>,

    in_flight: BTreeSet<ObjectKey>,
    /// The version that the last write to each object left, if its reply was delivered.
    last_written: BTreeMap<ObjectKey, Version>,
    /// The write that is about to take effect.
    pending: Option<PendingWrite>,
    /// Who announced what before it, if it is a write that can change that.
    announcers: Option<Announcers>,
    announced_since: BTreeMap<IpNet, Time>,
}

impl InvariantChecker {
    pub fn new(mut rng: Rng, api: ApiVersion, tracing: bool) -> Self {
        let never = Time::default();
        Self {
            max_mailbox_delay_ms: [3, 100, 200, 300, 400][rng.usize(0..5)],
            rng,
            api,
            trace: Vec::new(),
            tracing,
            violation: None,
            checks_snapshots: false,
            fault_rate: 0,
            max_lag_ms: 20,
            api_down_until: never,
            cloud_down_until: never,
            later_pages_fail_until: never,
            persistent_faults: BTreeMap::new(),
            last_write: never,
            placements: BTreeMap::new(),
            wanted_since: BTreeMap::new(),
            plan_changed: never,
            disturbed: never,
            watch_outage: (never, never),
            failing_feed: None,
            pods_started: BTreeMap::new(),
            restored: false,
            is_orphaning: false,
            forwarding_enabled: BTreeSet::new(),
            made: BTreeSet::new(),
            foreign_entries: Vec::new(),
            cordons_changed: BTreeMap::new(),
            deleted_routings: BTreeSet::new(),
            disruption_budget: None,
            in_flight: BTreeSet::new(),
            last_written: BTreeMap::new(),
            pending: None,
            announcers: None,
            announced_since: BTreeMap::new(),
        }
    }

    pub fn log(&mut self, now: Time, what: Arguments) {
        if self.tracing {
            self.trace.push(format!(
                "{:>9.3}  {what}",
                (now.millis() % 10_000_000) as f64 / 1000.0
            ));
        }
    }

    fn require(&mut self, holds: bool, rule: Arguments) {
        if !holds {
            self.violation.get_or_insert_with(|| rule.to_string());
        }
    }

    pub fn forget_calls(&mut self) {
        self.in_flight.clear();
        self.forget_versions();
    }

    pub fn forget_versions(&mut self) {
        self.last_written.clear();
    }

    /// The error code, if a persistent fault applies to this write.
    fn persistent_error(&self, world: &World, write: &cloud::Write) -> Option<&'static str> {
        let (addresses, fault, code) = match made_to_forward(write) {
            Some(instance) => (
                vec![instances::address(world, instance)?],
                PersistentFault::ForwardingDenied,
                "UnauthorizedOperation",
            ),
            None => (
                newly_peered(world, write),
                PersistentFault::OverQuota,
                "RouteServerPeerLimitExceeded",
            ),
        };
        let applies = |address| self.persistent_faults.get(address) == Some(&fault);
        addresses.iter().any(applies).then_some(code)
    }

    fn pick_outcome(&mut self, down: bool) -> CallOutcome {
        match (down || self.rng.u8(0..100) < self.fault_rate).then(|| self.rng.u8(0..8)) {
            None => CallOutcome::Answered,
            Some(0) => CallOutcome::Hung,
            Some(1) if !down => CallOutcome::ReplyTimedOut,
            Some(2..4) if !down => CallOutcome::ReplyLost,
            Some(_) => {
                CallOutcome::Rejected(INJECTED_ERRORS[self.rng.usize(0..INJECTED_ERRORS.len())])
            }
        }
    }
}

fn made_to_forward(write: &cloud::Write) -> Option<&InstanceId> {
    match write {
        cloud::Write::Aws(Write::DisableSourceDestCheck { instance, .. })
        | cloud::Write::Azure(azure::Write::EnableForwarding { instance, .. })
        | cloud::Write::Gcp(gcp::Write {
            change: gcp::Change::EnableForwarding(instance),
            ..
        }) => Some(instance),
        _ => None,
    }
}

/// The addresses that the write would give a peer that they do not have.
fn newly_peered(world: &World, write: &cloud::Write) -> Vec<Ipv4Addr> {
    let mut addresses = match write {
        cloud::Write::Aws(Write::CreatePeer { address, .. })
        | cloud::Write::Azure(azure::Write::PutPeering { address, .. }) => vec![*address],
        cloud::Write::Gcp(gcp::Write {
            change: gcp::Change::SetPeers { put, .. },
            ..
        }) => put.iter().map(|entry| entry.address).collect(),
        _ => Vec::new(),
    };
    let peers = crate::router::peers(world);
    addresses.retain(|address| peers.iter().all(|peer| peer.address != *address));
    addresses
}

impl Faults for InvariantChecker {
    fn delay(&mut self, kind: DelayKind) -> Duration {
        let longest = match kind {
            DelayKind::Mailbox => self.max_mailbox_delay_ms,
            DelayKind::Call if self.rng.u16(0..1000) < self.fault_rate.into() => 4000,
            DelayKind::Call => self.max_lag_ms.min(200),
            DelayKind::Watch | DelayKind::Controller => self.max_lag_ms,
        };
        Duration::from_millis(self.rng.u64(0..=longest))
    }

    fn after_step<M: Machine>(&mut self, machine: &M) {
        if self.checks_snapshots {
            let snapshot = serde_json::to_string(machine).unwrap();
            let restored: M = serde_json::from_str(&snapshot).unwrap();
            assert_eq!(serde_json::to_string(&restored).unwrap(), snapshot);
        }
    }

    fn duplicates_event(&mut self) -> bool {
        self.rng.u8(0..100) < self.fault_rate
    }

    fn api_sent(&mut self, _: &World, key: &ObjectKey, request: &Request) {
        let is_only_call = self.in_flight.insert(key.clone());
        self.require(
            is_only_call,
            format_args!("two calls about {key} were in flight"),
        );
        let has_uid_precondition = match request {
            Request::Read | Request::Create(_) | Request::Delete(_) => true,
            Request::Merge(body)
            | Request::ApplyStatus(body)
            | Request::Finalize(body)
            | Request::TrimStatus(body) => body.as_str().contains("uid\""),
        };
        self.require(
            has_uid_precondition,
            format_args!("a write to {key} could reach a successor of the same name: {request:?}"),
        );
    }

    fn api_call(&mut self, world: &mut World, key: &ObjectKey, request: &Request) -> CallOutcome {
        let outcome = self.pick_outcome(world.now < self.api_down_until);
        let stored = world.api.objects.get(key).cloned();
        if self.tracing {
            let (verb, why) =
                explain(request, key, stored.as_deref()).unwrap_or(("read", String::new()));
            self.log(
                world.now,
                format_args!("  {verb} {key} [{outcome:?}] {why}"),
            );
        }
        if *request == Request::Read {
            return outcome;
        }
        self.last_write = world.now;
        self.require(
            !key.name().starts_with(USERS_PREFIX),
            format_args!("{key} is a user's own network, and was written"),
        );
        if outcome.takes_effect() {
            match (request, stored.as_deref()) {
                (Request::Delete(uid), Some(stored)) if stored.uid == *uid => {
                    self.check_delete(world, key, stored)
                }
                (Request::Finalize(patch), Some(stored))
                    if patch.as_str().contains("remove")
                        && patch.as_str().contains(stored.uid.as_str()) =>
                {
                    self.check_finalizer_removal(world, key, stored)
                }
                _ => {}
            }
            // The advertisement is deleted only after the last network, as another rule checks.
            let can_withdraw = key.kind() == FRR_CONFIGURATIONS.kind
                || (key.kind() == ADVERTISEMENTS.kind && matches!(request, Request::Merge(_)));
            self.announcers = can_withdraw.then(|| world.announcers());
            let last_write_was_ours = !self.restored
                && stored.is_some_and(|stored| self.last_written.get(key) == Some(&stored.version));
            // frr-k8s's webhook may refuse any write of an FRRConfiguration.
            self.pending = Some(PendingWrite {
                key: key.clone(),
                answered: outcome == CallOutcome::Answered,
                must_change: last_write_was_ours && key.kind() != FRR_CONFIGURATIONS.kind,
            });
        }
        outcome
    }

    fn api_replied(&mut self, key: &ObjectKey) {
        self.in_flight.remove(key);
    }

    fn cloud_write(&mut self, world: &mut World, order: &CloudWrite) -> CallOutcome {
        let write = &order.write;
        let persistent_error = self.persistent_error(world, write);
        let outcome = persistent_error.map_or_else(
            || self.pick_outcome(world.now < self.cloud_down_until),
            CallOutcome::Rejected,
        );
        self.log(
            world.now,
            format_args!("  {} [{outcome:?}] {}", order.write, order.why),
        );
        // The operator rightly retries a persistent fault for ever, so those writes do not count.
        if persistent_error.is_none() {
            self.last_write = world.now;
        }
        if outcome.takes_effect() {
            match write {
                cloud::Write::Aws(write) => self.check_aws_write(world, write),
                cloud::Write::Azure(write) => self.check_azure_write(world, write),
                cloud::Write::Gcp(write) => self.check_gcp_write(world, &write.change),
            }
            self.announcers = write.can_drop_sessions().then(|| world.announcers());
            if let Some(instance) = made_to_forward(write) {
                self.note_forwarding(instance);
            }
        }
        outcome
    }

    fn after_call(&mut self, world: &mut World, succeeded: bool) {
        if !succeeded {
            self.log(world.now, format_args!("    which did not work"));
        }
        if let Some(PendingWrite {
            key,
            answered,
            must_change,
        }) = self.pending.take()
        {
            if host_routes::is_key(&key) {
                self.check_route_budget(world);
            }
            let before = self.last_written.remove(&key);
            let after = world.api.objects.get(&key).map(|object| object.version);
            self.require(
                !must_change || before != after,
                format_args!(
                    "{key} was written again as if the reply to the last write had not come"
                ),
            );
            self.last_written.extend(
                after
                    .filter(|_| succeeded && answered)
                    .map(|version| (key, version)),
            );
        }
        self.check_disruption_budget(world);
        self.check_foreign_entries(world);
        if let Some(before) = self.announcers.take() {
            self.check_last_announcer(world, &before);
        }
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
        let code = match self.pick_outcome(down) {
            CallOutcome::Answered => return world.ec2.read(query, token, world.now),
            CallOutcome::Rejected(code) => code,
            CallOutcome::Hung | CallOutcome::ReplyTimedOut => Failure::TIMEOUT,
            _ => Failure::UNREACHABLE,
        };
        self.log(
            world.now,
            format_args!("  {} failed with {code}", query.action()),
        );
        Err(CloudError::new(query.action(), code))
    }

    fn rest_read(
        &mut self,
        world: &mut World,
        request: &rest::Request,
    ) -> Result<rest::Response, CloudError> {
        let (now, action) = (world.now, request.action);
        let is_later_page = || {
            let url = Call::of(request).unwrap().url;
            url.query_pairs()
                .any(|(name, _)| name == "pageToken" || name == "$skiptoken")
        };
        let down =
            now < self.cloud_down_until || (now < self.later_pages_fail_until && is_later_page());
        let outcome = self.pick_outcome(down);
        if outcome != CallOutcome::Answered {
            self.log(now, format_args!("  {action} [{outcome:?}]"));
        }
        match outcome {
            CallOutcome::Answered => world.rest.send(request, now),
            CallOutcome::Rejected(code) => Ok(Refusal::like_ec2(code).response(Some(action))),
            CallOutcome::Hung | CallOutcome::ReplyTimedOut => Err(CloudError::timeout(action)),
            _ => Err(CloudError::new(action, Failure::UNREACHABLE)),
        }
    }
}
