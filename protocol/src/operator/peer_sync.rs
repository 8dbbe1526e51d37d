use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Address, Command, changed, config, endpoint, forwarding, networks};
use crate::{
    Backoff, Time,
    cloud::{
        CloudError, CredentialSource, EndpointId, Failure, Findings, InstanceId, Instances,
        OwnerTag, Peer, PeerId, Peers, Region, RouteServerId, Routes, State, SurveyPlan, Topology,
    },
    runtime::Slot,
};

const SOONEST: Duration = Duration::from_secs(1);
const IN_TRANSITION: Backoff = Backoff {
    first: SOONEST,
    most: Duration::from_secs(8),
};
const IN_TROUBLE: Backoff = Backoff {
    first: SOONEST,
    most: Duration::from_secs(30),
};

/// Where to look, and for what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub region: Region,
    pub tag: OwnerTag,
    pub servers: Vec<RouteServerId>,
}

/// That an actor waits for a listing, changed or not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    /// For one that began no earlier than this.
    pub after: Option<Time>,
    /// For its own writes to show.
    pub busy: bool,
    pub peers: BTreeSet<PeerId>,
    pub instances: Vec<InstanceId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prefixes {
    pub wanted: bool,
    pub missing: bool,
    /// Grows when a route should have come or gone.
    pub revision: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Scope(Option<Scope>),
    Waiting(Address, Waiting),
    Prefixes(Prefixes),
    /// frr-k8s saw a session come or go.
    Hint,
    Surveyed(Box<Findings>),
}

impl Event {
    pub(super) fn slot(&self) -> Option<Slot> {
        match self {
            Self::Scope(_) => Some(Slot::new("scope")),
            Self::Waiting(who, _) => Some(Slot::per("waiting", &who.to_string())),
            Self::Prefixes(_) => Some(Slot::new("prefixes")),
            Self::Hint => Some(Slot::new("hint")),
            Self::Surveyed(_) => None,
        }
    }

    pub(super) fn told(self) -> Command {
        Command::Tell(super::Event::PeerSync(self))
    }
}

/// The last whole reading of one part of the cloud, and how the last attempt failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part<T> {
    pub value: Option<Arc<T>>,
    pub failure: Option<Failure>,
}

impl<T> Default for Part<T> {
    fn default() -> Self {
        Self {
            value: None,
            failure: None,
        }
    }
}

impl<T: PartialEq> Part<T> {
    fn is(&self, found: &Result<T, CloudError>) -> bool {
        match found {
            Ok(value) => self.failure.is_none() && self.value.as_deref() == Some(value),
            Err(error) => self.failure.as_ref() == Some(&error.failure),
        }
    }

    /// Returns whether a new value was read.
    fn take(&mut self, found: Result<T, CloudError>) -> bool {
        self.failure = found.as_ref().err().map(|error| error.failure.clone());
        let new = found
            .ok()
            .filter(|value| self.value.as_deref() != Some(value));
        new.map(|value| self.value = Some(Arc::new(value)))
            .is_some()
    }
}

/// What the config actor needs to know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub scope: Scope,
    pub credentials: CredentialSource,
    pub topology: Part<Topology>,
    pub peers_failure: Option<Failure>,
    pub instances_failure: Option<Failure>,
    /// When the last listing began that anyone waited for, or that changed anything.
    pub listed: Option<Time>,
    /// Each endpoint that matters, and the listing that it was last sent.
    pub slices: BTreeMap<EndpointId, Time>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Knowledge {
    credentials: CredentialSource,
    topology: Part<Topology>,
    peers: Part<Peers>,
    instances: Part<Instances>,
    routes: Part<Routes>,
    /// When the last attempt at everything ended.
    whole_at: Option<Time>,
    listed_at: Option<Time>,
    instances_at: Option<Time>,
    /// Live peers that the last listing lacked, with no tombstone. One such listing may merely be inconsistent.
    doubted: BTreeSet<PeerId>,
}

/// The only reader of EC2.
///
/// **Guarantees:** one listing of the region's peers a tick, however many endpoints there are; at most one tick a
/// second; only complete listings are passed on, stamped with the time at which they began; an unchanged one reaches
/// only those who wait for it. **Assumes** that every survey ends.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PeerSync {
    resync: Duration,
    scope: Option<Scope>,
    waiting: Vec<(Address, Waiting)>,
    prefixes: Prefixes,
    known: Knowledge,
    flight: Option<SurveyPlan>,
    began: Time,
    ended: Time,
    /// Ticks since the last change.
    idle_ticks: u32,
    hinted: bool,
    /// The configuration or the router nodes have changed, so everything is read again.
    replanned: bool,
    sent_view: Option<View>,
    sent_slices: BTreeMap<EndpointId, endpoint::Slice>,
    sent_instances: Option<Arc<Instances>>,
    sent_routes: Part<Routes>,
}

impl PeerSync {
    pub(super) fn new(resync: Duration) -> Self {
        Self {
            resync,
            ..Self::default()
        }
    }

    pub(super) fn fold(&mut self, now: Time, event: Event) {
        match event {
            Event::Scope(scope) => {
                let same_place = self
                    .scope
                    .as_ref()
                    .zip(scope.as_ref())
                    .is_some_and(|(old, new)| (&old.region, &old.tag) == (&new.region, &new.tag));
                self.known = match mem::take(&mut self.known) {
                    known if same_place => Knowledge {
                        topology: Part::default(),
                        whole_at: None,
                        ..known
                    },
                    _ => Knowledge::default(),
                };
                self.scope = scope;
                self.hint();
            }
            Event::Waiting(who, waiting) => {
                self.replanned |= match who {
                    Address::Config => waiting.after.is_some(),
                    Address::Forwarding => waiting.instances != self.instances(),
                    _ => false,
                };
                self.waiting.retain(|(other, _)| *other != who);
                if waiting.busy {
                    self.idle_ticks = 0;
                }
                if waiting != Waiting::default() {
                    self.waiting.push((who, waiting));
                }
            }
            Event::Prefixes(prefixes) => {
                if !prefixes.wanted {
                    self.known.routes = Part::default();
                } else if prefixes.revision != self.prefixes.revision || !self.prefixes.wanted {
                    self.hint();
                }
                self.prefixes = prefixes;
            }
            Event::Hint => self.hint(),
            Event::Surveyed(findings) => self.surveyed(*findings, now),
        }
    }

    fn hint(&mut self) {
        (self.hinted, self.idle_ticks) = (true, 0);
    }

    fn surveyed(&mut self, findings: Findings, now: Time) {
        self.ended = now;
        let is_current = |plan: &SurveyPlan| {
            self.scope.as_ref().is_some_and(|scope| {
                (&scope.region, &scope.tag, &scope.servers)
                    == (&plan.region, &plan.tag, &plan.servers)
            })
        };
        let Some(plan) = self.flight.take().filter(is_current) else {
            return;
        };
        let known = &mut self.known;
        known.credentials = findings.credentials;
        known.whole_at.get_or_insert(now);
        let peers = findings.peers.map(|peers| known.with_doubted(peers));
        if peers.is_ok() {
            known.listed_at = Some(plan.began);
        }
        if findings.instances.as_ref().is_some_and(Result::is_ok) {
            known.instances_at = Some(plan.began);
        }
        let news = [
            known.peers.take(peers),
            findings
                .topology
                .is_some_and(|found| known.topology.take(found)),
            findings
                .instances
                .is_some_and(|found| known.instances.take(found)),
            findings
                .routes
                .filter(|_| self.prefixes.wanted)
                .is_some_and(|found| known.routes.take(found)),
        ];
        self.idle_ticks = if news.contains(&true) {
            1
        } else {
            self.idle_ticks.saturating_add(1)
        };
    }

    pub(super) fn is_routine(&self, event: &Event) -> bool {
        let (Event::Surveyed(found), known) = (event, &self.known) else {
            return false;
        };
        let answers_nobody = found.peers.is_err()
            || self
                .waiting
                .iter()
                .all(|(_, waiting)| waiting.after.is_none_or(|after| after > self.began));
        answers_nobody
            && found.credentials == known.credentials
            && known.peers.is(&found.peers)
            && found
                .topology
                .as_ref()
                .is_none_or(|found| known.topology.is(found))
            && found
                .instances
                .as_ref()
                .is_none_or(|found| known.instances.is(found))
            && found
                .routes
                .as_ref()
                .is_none_or(|found| known.routes.is(found))
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        let mut commands = self.publish_slices();
        commands.extend(self.publish_instances());
        commands.extend(self.publish_view());
        commands.extend(
            changed(&mut self.sent_routes, self.known.routes.clone())
                .map(|routes| networks::Event::Routes(routes).told()),
        );
        if self.deadline().is_some_and(|due| due <= now) {
            commands.extend(self.plan(now).map(Command::Survey));
        }
        commands
    }

    /// Whether `who` waits for a listing that began at `listed`. It is about to get it.
    fn serve(&mut self, who: &Address, listed: Option<Time>) -> bool {
        let waiting = self.waiting.iter_mut().find(|(other, _)| other == who);
        waiting
            .and_then(|(_, waiting)| waiting.after.take_if(|after| Some(*after) <= listed))
            .is_some()
    }

    fn publish_slices(&mut self) -> Vec<Command> {
        let told = |id: &EndpointId, slice| {
            Command::Tell(super::Event::Endpoint(
                id.clone(),
                endpoint::Event::Slice(slice),
            ))
        };
        let (Some(scope), Some(peers), Some(began)) = (
            self.scope.clone(),
            self.known.peers.value.clone(),
            self.known.listed_at,
        ) else {
            return mem::take(&mut self.sent_slices)
                .keys()
                .map(|id| told(id, None))
                .collect();
        };
        let wanted: BTreeSet<EndpointId> = self
            .known
            .topology
            .value
            .iter()
            .flat_map(|topology| topology.available())
            .map(|found| found.id.clone())
            .collect();
        let holding = peers
            .iter()
            .filter(|(_, peers)| peers.iter().any(|peer| peer.tenure.is_ours()))
            .map(|(id, _)| id);
        let waiting = self.waiting.iter().filter_map(|(who, _)| {
            if let Address::Endpoint(id) = who {
                Some(id)
            } else {
                None
            }
        });
        let concerned: BTreeSet<EndpointId> = wanted
            .iter()
            .chain(holding)
            .chain(waiting)
            .cloned()
            .collect();

        let mut commands = Vec::new();
        for id in concerned
            .iter()
            .chain(self.sent_slices.keys())
            .cloned()
            .collect::<BTreeSet<_>>()
        {
            let peers = peers.get(&id).cloned().unwrap_or_default();
            let slice = endpoint::Slice {
                began,
                region: scope.region.clone(),
                tag: scope.tag.current.clone(),
                last: !concerned.contains(&id),
                peers,
            };
            let same = self
                .sent_slices
                .get(&id)
                .is_some_and(|sent| sent.peers == slice.peers && !slice.last);
            if self.serve(&Address::Endpoint(id.clone()), Some(began)) || !same {
                commands.push(told(&id, Some(slice.clone())));
                self.sent_slices.insert(id, slice);
            }
        }
        self.sent_slices.retain(|_, slice| !slice.last);
        commands
    }

    fn publish_instances(&mut self) -> Option<Command> {
        let awaited = self.serve(&Address::Forwarding, self.known.instances_at);
        let news = changed(&mut self.sent_instances, self.known.instances.value.clone()).is_some();
        let listing = forwarding::Listing {
            began: self.known.instances_at?,
            instances: self.known.instances.value.clone()?,
        };
        (awaited || news).then_some(Command::Tell(super::Event::Forwarding(
            forwarding::Event::Listing(listing),
        )))
    }

    fn publish_view(&mut self) -> Option<Command> {
        let awaited = self.serve(&Address::Config, self.known.listed_at);
        let view = self.scope.clone().map(|scope| View {
            scope,
            credentials: self.known.credentials,
            topology: self.known.topology.clone(),
            peers_failure: self.known.peers.failure.clone(),
            instances_failure: self
                .known
                .instances
                .failure
                .clone()
                .filter(|_| !self.instances().is_empty()),
            listed: self
                .sent_view
                .as_ref()
                .and_then(|sent| sent.listed)
                .filter(|_| self.known.listed_at.is_some()),
            slices: self
                .sent_slices
                .iter()
                .map(|(id, slice)| (id.clone(), slice.began))
                .collect(),
        });
        let first_listing = view
            .as_ref()
            .is_some_and(|view| view.listed.is_none() && self.known.listed_at.is_some());
        if !awaited && !first_listing && view == self.sent_view {
            return None;
        }
        self.sent_view = view.map(|view| View {
            listed: self.known.listed_at,
            ..view
        });
        self.sent_view
            .clone()
            .map(|view| config::Event::Cloud(Box::new(view)).told())
    }

    fn instances(&self) -> &[InstanceId] {
        self.waiting
            .iter()
            .find(|(who, _)| *who == Address::Forwarding)
            .map_or(&[], |(_, waiting)| &waiting.instances)
    }

    fn plan(&mut self, now: Time) -> Option<SurveyPlan> {
        let (scope, known) = (self.scope.clone()?, &self.known);
        let whole = mem::take(&mut self.replanned)
            || known.whole_at.is_none_or(|at| now.since(at) >= self.resync);
        let awaited = self
            .waiting
            .iter()
            .any(|(_, waiting)| waiting.after.is_some_and(|after| after <= now));
        let instances = whole || awaited || known.instances_in_trouble();
        let denied = known
            .routes
            .failure
            .as_ref()
            .is_some_and(Failure::is_denied);
        let alive = known
            .all_peers()
            .filter(|peer| peer.state.is_alive())
            .map(|peer| &peer.id);
        let plan = SurveyPlan {
            began: now,
            topology: !scope.servers.is_empty()
                && (whole
                    || known.topology.value.is_none()
                    || known.peers.failure.is_some()
                    || known.topology_in_trouble()),
            instances: if instances {
                self.instances().to_vec()
            } else {
                Vec::new()
            },
            routes: self.prefixes.wanted && !scope.servers.is_empty() && (whole || !denied),
            expected: self
                .waiting
                .iter()
                .flat_map(|(_, waiting)| &waiting.peers)
                .chain(alive)
                .cloned()
                .collect(),
            routers: known
                .instances
                .value
                .iter()
                .flat_map(|found| found.values().flatten())
                .filter_map(|interface| interface.address)
                .collect(),
            region: scope.region,
            tag: scope.tag,
            servers: scope.servers,
        };
        if whole {
            self.known.whole_at = None;
        }
        (self.began, self.hinted, self.flight) = (now, false, Some(plan.clone()));
        Some(plan)
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        if self.scope.is_none() || self.flight.is_some() {
            return None;
        }
        let known = &self.known;
        let ours = || known.all_peers().filter(|peer| peer.tenure.is_ours());
        let in_transition = !known.doubted.is_empty()
            || self.waiting.iter().any(|(_, waiting)| waiting.busy)
            || ours().any(|peer| matches!(peer.state, State::Pending | State::Deleting));
        let in_trouble = known.peers.failure.is_some()
            || known.topology_in_trouble()
            || (known.instances_in_trouble() && !self.instances().is_empty())
            || ours().any(|peer| peer.state == State::Available && !peer.bgp_up)
            || known
                .routes
                .failure
                .as_ref()
                .map_or(self.prefixes.missing, |failure| !failure.is_denied());
        let pause = match (in_transition && known.peers.failure.is_none(), in_trouble) {
            (true, _) => IN_TRANSITION.after(self.idle_ticks),
            (_, true) => IN_TROUBLE.after(self.idle_ticks),
            _ => self.resync,
        };
        // Whoever has waited through a tick that failed goes on waiting at the pace of the backoff.
        let awaited = self
            .waiting
            .iter()
            .filter_map(|(_, waiting)| waiting.after)
            .filter(|after| *after > self.began || !in_trouble)
            .min();
        let urgent = if self.hinted {
            Some(Time::default())
        } else {
            awaited
        };
        let regular = (self.ended + pause).min(known.whole_at.unwrap_or(self.ended) + self.resync);
        urgent
            .map(|at| at.max(self.began + SOONEST))
            .into_iter()
            .chain([regular])
            .min()
    }
}

impl Knowledge {
    fn all_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers
            .value
            .iter()
            .flat_map(|peers| peers.values().flatten())
    }

    fn topology_in_trouble(&self) -> bool {
        self.topology.failure.is_some()
            || self
                .topology
                .value
                .as_ref()
                .is_some_and(|found| !found.missing.is_empty() || found.pending().next().is_some())
    }

    fn instances_in_trouble(&self) -> bool {
        self.instances.failure.is_some()
            || self
                .instances
                .value
                .as_ref()
                .is_some_and(|found| found.values().any(Option::is_none))
    }

    fn with_doubted(&mut self, mut listed: Peers) -> Peers {
        let already_doubted = mem::take(&mut self.doubted);
        for (endpoint, peers) in self.peers.value.iter().flat_map(|peers| peers.iter()) {
            for peer in peers.iter().filter(|peer| {
                peer.state.is_alive()
                    && peer.tenure.is_ours()
                    && !already_doubted.contains(&peer.id)
            }) {
                let slice = listed.entry(endpoint.clone()).or_default();
                if let Err(at) = slice.binary_search_by(|other| other.id.cmp(&peer.id)) {
                    slice.insert(at, peer.clone());
                    self.doubted.insert(peer.id.clone());
                }
            }
        }
        listed
    }
}
