//! The only reader of the cloud. It surveys once a tick, and passes each machine its part.

mod known;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use known::Known;
use serde::{Deserialize, Serialize};

use super::messages::{
    Address, CloudView, Command, ConfigEvent, Event, ForwardingEvent, InstanceListing, LastRead,
    ListingRequest, NetworksEvent, PeerListing, PeerSyncEvent, PeerWriterEvent, RouteInterest,
    Scope, if_changed,
};
use crate::{
    Backoff, Time,
    cloud::{
        Failure, InstanceId, Instances, Peer, PeerSet, PeerSetId, Peers, Routes, State, SurveyPlan,
        SurveyResult,
    },
};

const SHORTEST_TICK: Duration = Duration::from_secs(1);
/// The pause between ticks while peers are being created or deleted.
const WHILE_CHANGING: Backoff = Backoff {
    first: SHORTEST_TICK,
    most: Duration::from_secs(8),
};
/// The pause while a read fails, or something that should be there is not.
const WHILE_UNHEALTHY: Backoff = Backoff {
    first: SHORTEST_TICK,
    most: Duration::from_secs(30),
};

/// **Guarantees:**
/// - It lists the peers once a tick, however many peer sets there are.
/// - There is at most one tick a second.
/// - It passes on only complete listings, each with the time at which it began.
/// - A listing that shows no change goes only to the machines that asked for one.
///
/// **Assumes** that every survey ends.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PeerSync {
    resync: Duration,
    scope: Option<Scope>,
    #[serde(rename = "waiting")]
    requests: Vec<(Address, ListingRequest)>,
    #[serde(rename = "prefixes")]
    route_interest: RouteInterest,
    known: Known,
    #[serde(rename = "flight")]
    in_flight: Option<SurveyPlan>,
    /// When the last survey began and ended.
    began: Time,
    ended: Time,
    /// The ticks since anything changed.
    idle_ticks: u32,
    #[serde(rename = "hinted")]
    tick_is_urgent: bool,
    /// The configuration or the router nodes have changed, so everything is read again.
    #[serde(rename = "replanned")]
    needs_full_survey: bool,
    sent_view: Option<CloudView>,
    #[serde(rename = "sent_slices")]
    sent_listings: BTreeMap<PeerSetId, PeerListing>,
    sent_instances: Option<Arc<Instances>>,
    sent_routes: LastRead<Routes>,
}

impl PeerSync {
    pub(super) fn new(resync: Duration) -> Self {
        Self {
            resync,
            ..Self::default()
        }
    }

    pub(super) fn fold(&mut self, now: Time, event: PeerSyncEvent) {
        match event {
            PeerSyncEvent::Scope(scope) => self.change_scope(scope),
            PeerSyncEvent::Request(who, request) => self.replace_request(who, request),
            PeerSyncEvent::RouteInterest(interest) => {
                let last = mem::replace(&mut self.route_interest, interest);
                if !interest.wanted {
                    self.known.routes = LastRead::default();
                } else if interest.revision != last.revision || !last.wanted {
                    self.tick_soon();
                }
            }
            PeerSyncEvent::SessionChanged => self.tick_soon(),
            PeerSyncEvent::Surveyed(result) => self.finish_survey(*result, now),
        }
    }

    pub(super) fn decide(&mut self, now: Time) -> Vec<Command> {
        let mut commands = self.publish_peers();
        commands.extend(self.publish_instances());
        commands.extend(self.publish_view());
        if let Some(routes) = if_changed(&mut self.sent_routes, self.known.routes.clone()) {
            commands.push(Command::tell(NetworksEvent::Routes(routes)));
        }
        if self.deadline().is_some_and(|due| due <= now) {
            commands.extend(self.begin_survey(now).map(Command::Survey));
        }
        commands
    }

    /// When the next survey is due.
    pub(super) fn deadline(&self) -> Option<Time> {
        if self.scope.is_none() || self.in_flight.is_some() {
            return None;
        }
        let is_unhealthy = self.is_unhealthy();
        let pause = if self.is_changing() && self.known.peers.failure.is_none() {
            WHILE_CHANGING.after(self.idle_ticks)
        } else if is_unhealthy {
            WHILE_UNHEALTHY.after(self.idle_ticks)
        } else {
            self.resync
        };
        let next_full_survey = self.known.full_survey_at.unwrap_or(self.ended) + self.resync;
        let regular = (self.ended + pause).min(next_full_survey);

        // A request that a failed survey left unanswered waits for the backoff like everything else.
        let requested = self
            .requested_times()
            .filter(|after| *after > self.began || !is_unhealthy)
            .min();
        let early = if self.tick_is_urgent {
            Some(Time::default())
        } else {
            requested
        };
        Some(early.map_or(regular, |at| {
            at.max(self.began + SHORTEST_TICK).min(regular)
        }))
    }

    /// Whether the event is a survey that changes nothing and answers no request.
    pub(super) fn is_routine(&self, event: &PeerSyncEvent) -> bool {
        let PeerSyncEvent::Surveyed(result) = event else {
            return false;
        };
        let answers_a_request =
            result.peers.is_ok() && self.requested_times().any(|after| after <= self.began);
        !answers_a_request && self.known.agrees_with(result)
    }

    fn change_scope(&mut self, scope: Option<Scope>) {
        let has_same_peers = match (&self.scope, &scope) {
            (Some(old), Some(new)) => old.location == new.location && old.tag == new.tag,
            _ => false,
        };
        if has_same_peers {
            self.known.topology = LastRead::default();
            self.known.full_survey_at = None;
        } else {
            self.known = Known::default();
        }
        self.scope = scope;
        self.tick_soon();
    }

    fn replace_request(&mut self, who: Address, request: ListingRequest) {
        self.needs_full_survey |= match who {
            Address::Config => request.after.is_some(),
            Address::Forwarding => request.instances != self.requested_instances(),
            Address::PeerWriter(_)
            | Address::Networks
            | Address::PeerSync
            | Address::Throttle
            | Address::EventRecorder => false,
        };
        if request.busy {
            self.idle_ticks = 0;
        }
        self.requests.retain(|(other, _)| *other != who);
        if request != ListingRequest::default() {
            self.requests.push((who, request));
        }
    }

    fn tick_soon(&mut self) {
        self.tick_is_urgent = true;
        self.idle_ticks = 0;
    }

    fn requested_times(&self) -> impl Iterator<Item = Time> {
        self.requests
            .iter()
            .filter_map(|(_, request)| request.after)
    }

    fn requested_instances(&self) -> &[InstanceId] {
        let request = self
            .requests
            .iter()
            .find(|(who, _)| *who == Address::Forwarding);
        request.map_or(&[], |(_, request)| &request.instances)
    }

    /// Whether a listing that began at `began` answers the request of `who`. If so, the request is
    /// taken as answered.
    fn answer_request(&mut self, who: &Address, began: Option<Time>) -> bool {
        let Some((_, request)) = self.requests.iter_mut().find(|(other, _)| other == who) else {
            return false;
        };
        request
            .after
            .take_if(|after| Some(*after) <= began)
            .is_some()
    }

    fn our_peers(&self) -> impl Iterator<Item = &Peer> {
        self.known.all_peers().filter(|peer| peer.is_ours())
    }

    fn is_changing(&self) -> bool {
        !self.known.missing_once.is_empty()
            || self.requests.iter().any(|(_, request)| request.busy)
            || self
                .our_peers()
                .any(|peer| matches!(peer.state, State::Pending | State::Deleting))
    }

    fn is_unhealthy(&self) -> bool {
        let lacks_routes = match &self.known.routes.failure {
            // The right to read routes is optional, and asking again would not grant it.
            Some(failure) => !failure.is_denied(),
            None => self.route_interest.missing,
        };
        lacks_routes
            || self.known.peers.failure.is_some()
            || self.known.topology_is_unsettled()
            || (self.known.instances_are_unsettled() && !self.requested_instances().is_empty())
            || self
                .our_peers()
                .any(|peer| peer.state == State::Available && peer.bgp_up == Some(false))
    }

    fn begin_survey(&mut self, now: Time) -> Option<SurveyPlan> {
        let scope = self.scope.clone()?;
        let resync_is_due = self
            .known
            .full_survey_at
            .is_none_or(|at| now.since(at) >= self.resync);
        let is_full = mem::take(&mut self.needs_full_survey) || resync_is_due;
        let plan = self.plan_survey(scope, is_full, now);
        if is_full {
            self.known.full_survey_at = None;
        }
        self.began = now;
        self.tick_is_urgent = false;
        self.in_flight = Some(plan.clone());
        Some(plan)
    }

    /// A survey that is not full reads only the parts that are in doubt.
    fn plan_survey(&self, scope: Scope, is_full: bool, now: Time) -> SurveyPlan {
        let known = &self.known;
        let has_servers = !scope.servers.is_empty();
        let topology_in_doubt = known.topology.value.is_none()
            || known.peers.failure.is_some()
            || known.topology_is_unsettled();
        let is_requested = self.requested_times().any(|after| after <= now);
        let reads_instances = is_full || is_requested || known.instances_are_unsettled();
        let routes_are_denied = known
            .routes
            .failure
            .as_ref()
            .is_some_and(Failure::is_denied);

        let requested_peers = self.requests.iter().flat_map(|(_, request)| &request.peers);
        let live_peers = known
            .all_peers()
            .filter(|peer| peer.state.is_alive())
            .map(|peer| &peer.id);
        let interfaces = known
            .instances
            .value
            .iter()
            .flat_map(|found| found.values().flatten());
        SurveyPlan {
            began: now,
            topology: has_servers && (is_full || topology_in_doubt),
            instances: if reads_instances {
                self.requested_instances().to_vec()
            } else {
                Vec::new()
            },
            routes: has_servers && self.route_interest.wanted && (is_full || !routes_are_denied),
            expected: requested_peers.chain(live_peers).cloned().collect(),
            routers: interfaces
                .filter_map(|interface| interface.address)
                .collect(),
            location: scope.location,
            tag: scope.tag,
            servers: scope.servers,
        }
    }

    fn finish_survey(&mut self, mut result: SurveyResult, now: Time) {
        self.ended = now;
        let Some(SurveyPlan {
            began,
            location,
            tag,
            servers,
            ..
        }) = self.in_flight.take()
        else {
            return;
        };
        if self.scope
            != Some(Scope {
                location,
                tag,
                servers,
            })
        {
            return;
        }
        if !self.route_interest.wanted {
            result.routes = None;
        }
        let changed = self.known.update(result, began, now);
        self.idle_ticks = if changed {
            1
        } else {
            self.idle_ticks.saturating_add(1)
        };
    }

    /// The sets that are available, that hold a peer of ours, or whose writer asks for a listing.
    fn sets_with_a_writer(&self, peers: &Peers) -> BTreeSet<PeerSetId> {
        let available = self
            .known
            .peer_sets()
            .into_iter()
            .filter(PeerSet::is_available);
        let mut sets: BTreeSet<PeerSetId> = available.map(|set| set.id).collect();
        for (id, peers) in peers {
            if peers.iter().any(Peer::is_ours) {
                sets.insert(id.clone());
            }
        }
        for (who, _) in &self.requests {
            if let Address::PeerWriter(id) = who {
                sets.insert(id.clone());
            }
        }
        sets
    }

    fn publish_peers(&mut self) -> Vec<Command> {
        let send =
            |id, listing| Command::Tell(Event::PeerWriter(id, PeerWriterEvent::Listing(listing)));
        let (Some(scope), Some(peers), Some(began)) = (
            self.scope.clone(),
            self.known.peers.value.clone(),
            self.known.listed_at,
        ) else {
            let writers = mem::take(&mut self.sent_listings).into_keys();
            return writers.map(|id| send(id, None)).collect();
        };
        let current = self.sets_with_a_writer(&peers);
        let current_and_former: BTreeSet<_> = current
            .iter()
            .chain(self.sent_listings.keys())
            .cloned()
            .collect();

        let mut commands = Vec::new();
        for id in current_and_former {
            let listing = PeerListing {
                began,
                location: scope.location.clone(),
                tag: scope.tag.current.clone(),
                last: !current.contains(&id),
                peers: peers.get(&id).cloned().unwrap_or_default(),
            };
            let is_requested = self.answer_request(&Address::PeerWriter(id.clone()), Some(began));
            let has_changed = self
                .sent_listings
                .get(&id)
                .is_none_or(|sent| sent.peers != listing.peers);
            if is_requested || has_changed || listing.last {
                commands.push(send(id.clone(), Some(listing.clone())));
                self.sent_listings.insert(id, listing);
            }
        }
        self.sent_listings.retain(|_, listing| !listing.last);
        commands
    }

    fn publish_instances(&mut self) -> Option<Command> {
        let is_requested = self.answer_request(&Address::Forwarding, self.known.instances_at);
        let has_changed =
            if_changed(&mut self.sent_instances, self.known.instances.value.clone()).is_some();
        let listing = InstanceListing {
            began: self.known.instances_at?,
            instances: self.known.instances.value.clone()?,
        };
        (is_requested || has_changed).then(|| Command::tell(ForwardingEvent::Listing(listing)))
    }

    fn publish_view(&mut self) -> Option<Command> {
        let listed = self.known.listed_at;
        let is_requested = self.answer_request(&Address::Config, listed);
        let Some(scope) = self.scope.clone() else {
            self.sent_view = None;
            return None;
        };
        let wants_instances = !self.requested_instances().is_empty();
        let view = CloudView {
            scope,
            credentials: self.known.credentials,
            topology: self.known.topology.clone(),
            peers_failure: self.known.peers.failure.clone(),
            instances_failure: self
                .known
                .instances
                .failure
                .clone()
                .filter(|_| wants_instances),
            listed,
            listings: self
                .sent_listings
                .iter()
                .map(|(id, sent)| (id.clone(), sent.began))
                .collect(),
        };
        // A later listing that shows nothing new is no change.
        let is_unchanged = self.sent_view.as_ref().is_some_and(|sent| {
            sent.listed.is_some() == listed.is_some()
                && view
                    == CloudView {
                        listed,
                        ..sent.clone()
                    }
        });
        if is_unchanged && !is_requested {
            return None;
        }
        self.sent_view = Some(view.clone());
        Some(Command::tell(ConfigEvent::Cloud(Box::new(view))))
    }
}
