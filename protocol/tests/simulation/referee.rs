//! The faults of a run, and the rules that every single call is held to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Arguments,
    net::Ipv4Addr,
    time::Duration,
};

use fastrand::Rng;
use peerkeeper_protocol::{
    Api, Time,
    api::{ORPHAN, ROUTING_UID},
    cloud::{CloudError, Failure, InstanceId, Page, PeerOptions, PeerRow, Query, Region, State, Write},
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Metadata, frr},
    model::{Fate, Leg, Weather, World},
    object::{Object, ObjectKey, Request, Uid, Version},
    operator::{CloudWrite, explain},
};

use crate::oracle::{self, Seat};

/// How far behind the world the operator may be while its watches work: their lag, and a call that hangs.
const LAG: Duration = Duration::from_secs(30);
const REFUSALS: [&str; 3] = ["RequestLimitExceeded", "RequestExpired", "UnauthorizedOperation"];

/// What an edit may cost.
#[derive(Debug)]
pub enum Allowance {
    Nothing,
    /// One node at a time, and only one that has a single endpoint.
    OneLoneNode,
    OneZone,
}

pub struct Referee {
    pub rng: Rng,
    pub api: Api,
    pub trace: Vec<String>,
    pub traced: bool,
    pub broken: Option<String>,

    /// The chance of a fault in each call, in percent.
    pub fault_rate: u8,
    pub longest_lag_ms: u64,
    /// In a mailbox. A short wait makes many small steps, and a long one makes batches.
    longest_wait_ms: u64,
    pub api_down_until: Time,
    pub cloud_down_until: Time,
    pub later_pages_fail_until: Time,

    pub last_write: Time,
    /// Each node's zone and address, whatever its Node says just now.
    pub homes: BTreeMap<ObjectKey, (String, Ipv4Addr)>,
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
    pub fn new(mut rng: Rng, api: Api, traced: bool) -> Self {
        let never = Time::default();
        Self {
            longest_wait_ms: [3, 100, 200, 300, 400][rng.usize(0..5)],
            rng,
            api,
            trace: Vec::new(),
            traced,
            broken: None,
            fault_rate: 0,
            longest_lag_ms: 20,
            api_down_until: never,
            cloud_down_until: never,
            later_pages_fail_until: never,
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
            self.trace.push(format!("{:>9.3}  {what}", (now.millis() % 10_000_000) as f64 / 1000.0));
        }
    }

    fn require(&mut self, holds: bool, rule: Arguments) {
        if !holds {
            self.broken.get_or_insert_with(|| rule.to_string());
        }
    }

    pub fn forget_calls(&mut self) {
        self.in_flight.clear();
        self.forget_versions();
    }

    pub fn forget_versions(&mut self) {
        self.last_written.clear();
    }

    /// Whether the operator must have seen, by now, what was so from `since` on.
    fn must_know(&self, since: Time, now: Time) -> bool {
        let seeing_since = if now < self.blind.1 + LAG { self.blind.0 } else { now };
        since + LAG < seeing_since
    }

    fn fate(&mut self, down: bool) -> Fate {
        match (down || self.rng.u8(0..100) < self.fault_rate).then(|| self.rng.u8(0..8)) {
            None => Fate::Answered,
            Some(0) => Fate::Hung,
            Some(1..4) if !down => Fate::ReplyLost,
            Some(_) => Fate::Rejected(REFUSALS[self.rng.usize(0..REFUSALS.len())]),
        }
    }

    fn judge_delete(&mut self, world: &World, key: &ObjectKey, held: &Object) {
        let (api, now) = (self.api, world.now);
        self.require(
            !key.name().contains("stranger") && !key.name().starts_with("ovnk-"),
            format_args!("{key} is someone else's, and was deleted"),
        );
        if key.kind() == CUDNS.kind {
            let holder = Metadata::of(held).annotations.get(ROUTING_UID).map(|uid| Uid::from(uid.as_str()));
            self.require(
                holder.is_some_and(|uid| self.deleted_routings.contains(&uid)),
                format_args!("{key} was deleted, though its routing was not"),
            );
        } else if key.kind() == ADVERTISEMENTS.kind {
            let needed =
                oracle::labelled(world, CUDNS.kind, api).any(|(_, network)| self.must_know(network.created, now));
            self.require(!needed || self.restored, format_args!("{key} was deleted from under a network"));
        } else if let Some((config, spec)) =
            oracle::config(world, api).filter(|_| key.kind() == FRR_CONFIGURATIONS.kind)
        {
            let stored = frr::Stored::read(held).router;
            let serves = |(endpoint, _): &Seat| {
                world.ec2.endpoints[endpoint]
                    .address
                    .is_some_and(|address| stored.neighbors.iter().any(|neighbor| neighbor.address == address))
            };
            let as_wanted = stored.asn == Some(spec.local_asn) && self.wanted_since.keys().any(serves);
            self.require(
                config.deleting || !as_wanted || !self.must_know(self.plan_changed, now),
                format_args!("{key} is wanted, and was deleted"),
            );
        }
    }

    fn judge_release(&mut self, world: &World, key: &ObjectKey, held: &Object) {
        let api = self.api;
        if !held.deleting || Metadata::of(held).is_set(ORPHAN) || self.restored {
            return;
        }
        if *key == oracle::config_key(api) {
            // A peer that was left lying about is ours to find only if we were ever pointed at its region.
            let findable = |peer: &&PeerRow| {
                oracle::is_ours(peer, api)
                    && (peer.id.as_str().starts_with("rsp-new") || held.content.as_str().contains("region"))
            };
            let peer = world.ec2.live_peers().find(findable);
            self.require(
                peer.is_none() || world.now < self.forgetful_until,
                format_args!("the finalizer went before {peer:?}"),
            );
            let object = oracle::labelled(world, FRR_CONFIGURATIONS.kind, api).next().map(|(key, _)| key);
            self.require(object.is_none(), format_args!("the finalizer went before {object:?}"));
        } else {
            let network = oracle::labelled(world, CUDNS.kind, api)
                .find(|(_, network)| network.content.as_str().contains(&format!("\"{}\"", held.uid)));
            self.require(network.is_none(), format_args!("the finalizer of {key} went before its network"));
        }
    }

    fn judge_cloud_write(&mut self, world: &World, write: &Write) {
        let (api, now) = (self.api, world.now);
        match write {
            Write::CreatePeer { endpoint, address, .. } => {
                let unready =
                    world.ec2.instances.iter().find(|(id, interface)| {
                        interface.address == Some(*address) && !self.checks_once_off.contains(id)
                    });
                self.require(unready.is_none(), format_args!("a peer came before the SourceDestCheck of {unready:?}"));
                let twin = world.ec2.live_peers().find(|peer| {
                    (&peer.endpoint, peer.address) == (endpoint, *address) && peer.id.as_str().starts_with("rsp-new")
                });
                self.require(
                    twin.is_none() || now < self.forgetful_until,
                    format_args!("a second peer was created beside {twin:?}"),
                );
            }
            Write::DeletePeer { peer, .. } => {
                let Some(peer) = world.ec2.peers.get(peer).map(|peer| &peer.row) else { return };
                self.require(oracle::is_ours(peer, api), format_args!("{peer:?} is not ours, and was deleted"));
                let wanted = self
                    .wanted_since
                    .get(&(peer.endpoint.clone(), peer.address))
                    .is_some_and(|since| self.must_know(*since, now));
                let spec = oracle::config(world, api)
                    .filter(|(config, _)| !config.deleting && self.must_know(self.plan_changed, now));
                let right = spec.is_some_and(|(_, spec)| {
                    peer.options == Some(PeerOptions { asn: spec.local_asn, liveness: spec.liveness })
                });
                // A twin that has only just gone may still have been listed.
                let has_twin = world.ec2.peers.values().any(|other| {
                    (&other.row.endpoint, other.row.address) == (&peer.endpoint, peer.address)
                        && other.row.id != peer.id
                        && (other.row.state.is_alive()
                            || !self.must_know(other.settles_at + Duration::from_secs(60), now))
                });
                self.require(
                    !(wanted && right && peer.state == State::Available && !has_twin),
                    format_args!("{peer:?} is wanted, and was deleted"),
                );
            }
            Write::TagPeer { peer, .. } => {
                let foreign = world
                    .ec2
                    .peers
                    .get(peer)
                    .is_some_and(|peer| peer.row.tag.is_some() && !oracle::is_ours(&peer.row, api));
                self.require(!foreign, format_args!("{peer} is someone else's, and was retagged"));
            }
            Write::DisableCheck { .. } => {}
        }
    }

    fn judge_sessions(&mut self, world: &mut World) {
        let Some((allowance, served)) = &self.careful else { return };
        let up = oracle::nodes_with_a_session(world);
        let cut: Vec<_> =
            self.homes.iter().filter(|(key, _)| served.contains(key.name()) && !up.contains(key.name())).collect();
        let endpoints = |address: Ipv4Addr| self.wanted_since.keys().filter(|seat| seat.1 == address).count();
        let allowed = match allowance {
            Allowance::Nothing => cut.is_empty(),
            Allowance::OneLoneNode => cut.len() <= 1 && cut.iter().all(|(_, (_, address))| endpoints(*address) == 1),
            Allowance::OneZone => cut.iter().all(|(_, (zone, _))| *zone == cut[0].1.0),
        };
        let rule = (!allowed).then(|| format!("an edit that may cost {allowance:?} left {cut:?} without a session"));
        self.broken = self.broken.take().or(rule);
    }
}

impl Weather for Referee {
    fn delay(&mut self, leg: Leg) -> Duration {
        let longest = match leg {
            Leg::Mailbox => self.longest_wait_ms,
            Leg::Call => self.longest_lag_ms.min(200),
            Leg::Watch | Leg::Reaction => self.longest_lag_ms,
        };
        Duration::from_millis(self.rng.u64(0..=longest))
    }

    fn repeats(&mut self) -> bool {
        self.rng.u8(0..100) < self.fault_rate
    }

    fn sent(&mut self, _: &World, key: &ObjectKey, request: &Request) {
        let alone = self.in_flight.insert(key.clone());
        self.require(alone, format_args!("two calls about {key} were in flight"));
        let names_its_object = match request {
            Request::Read | Request::Create(_) | Request::Delete(_) => true,
            Request::Merge(body) | Request::ApplyStatus(body) | Request::Finalize(body) | Request::TrimStatus(body) => {
                body.as_str().contains("uid\"")
            }
        };
        self.require(
            names_its_object,
            format_args!("a write to {key} could reach a successor of the same name: {request:?}"),
        );
    }

    fn api_call(&mut self, world: &mut World, key: &ObjectKey, request: &Request) -> Fate {
        let fate = self.fate(world.now < self.api_down_until);
        let held = world.api.objects.get(key).cloned();
        if self.traced {
            let (verb, why) = explain(request, key, held.as_deref()).unwrap_or(("read", String::new()));
            self.tell(world.now, format_args!("  {verb} {key} [{fate:?}] {why}"));
        }
        if *request == Request::Read {
            return fate;
        }
        self.last_write = world.now;
        if matches!(fate, Fate::Answered | Fate::ReplyLost) {
            match (request, held.as_deref()) {
                (Request::Delete(uid), Some(held)) if held.uid == *uid => self.judge_delete(world, key, held),
                (Request::Finalize(patch), Some(held))
                    if patch.as_str().contains("remove") && patch.as_str().contains(held.uid.as_str()) =>
                {
                    self.judge_release(world, key, held)
                }
                _ => {}
            }
            let undisturbed =
                !self.restored && held.is_some_and(|held| self.last_written.get(key) == Some(&held.version));
            // frr-k8s's webhook may refuse any write of an FRRConfiguration.
            self.pending =
                Some((key.clone(), fate == Fate::Answered, undisturbed && key.kind() != FRR_CONFIGURATIONS.kind));
        }
        fate
    }

    fn api_replied(&mut self, key: &ObjectKey) {
        self.in_flight.remove(key);
    }

    fn cloud_write(&mut self, world: &mut World, order: &CloudWrite) -> Fate {
        let fate = self.fate(world.now < self.cloud_down_until);
        self.tell(world.now, format_args!("  {} [{fate:?}] {}", order.write, order.why));
        self.last_write = world.now;
        if matches!(fate, Fate::Answered | Fate::ReplyLost) {
            self.judge_cloud_write(world, &order.write);
            if let Write::DisableCheck { instance, .. } = &order.write {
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
            let (before, after) =
                (self.last_written.remove(&key), world.api.objects.get(&key).map(|object| object.version));
            self.require(
                !undisturbed || before != after,
                format_args!("{key} was written again as if the reply to the last write had not come"),
            );
            self.last_written.extend(after.filter(|_| worked && answered).map(|version| (key, version)));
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
        let down = world.now < self.cloud_down_until || (token.is_some() && world.now < self.later_pages_fail_until);
        let code = match self.fate(down) {
            Fate::Answered => return world.ec2.read(query, token, world.now),
            Fate::Rejected(code) => code,
            Fate::Hung => Failure::TIMEOUT,
            _ => Failure::UNREACHABLE,
        };
        self.tell(world.now, format_args!("  {} failed with {code}", query.action()));
        Err(CloudError::new(query.action(), code))
    }
}
