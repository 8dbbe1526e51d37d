//! The only reader of the cloud. It surveys once a tick, and passes each machine its part.

mod known;
mod publish;
mod reads;

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use known::Known;
use serde::{Deserialize, Serialize};

use super::messages::{
    Address, CloudView, Command, LastRead, ListingRequest, NetworksEvent, PeerListing,
    PeerSyncEvent, RouteInterest, Scope, if_changed,
};
use crate::{
    Backoff, Time,
    cloud::{
        Capabilities, InstanceId, Instances, Operations, Peer, PeerSetId, Routes, State,
        SurveyPlan, SurveyResult,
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
    requests: Vec<(Address, ListingRequest)>,
    route_interest: RouteInterest,
    known: Known,
    in_flight: Option<SurveyPlan>,
    /// When the last survey began and ended.
    began: Time,
    ended: Time,
    /// The ticks since anything changed.
    idle_ticks: u32,
    tick_is_urgent: bool,
    /// The configuration or the router nodes have changed, so everything is read again.
    needs_full_survey: bool,
    sent_view: Option<CloudView>,
    sent_listings: BTreeMap<PeerSetId, PeerListing>,
    sent_instances: Option<Arc<Instances>>,
    sent_routes: LastRead<Routes>,
    #[serde(default)]
    sent_operations: Operations,
    /// A session, a peer or a network has changed since the routes were last asked for.
    #[serde(default)]
    routes_may_have_changed: bool,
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
                    self.known.announcements = LastRead::default();
                    self.known.routes_at = None;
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
        if self.answer_request(&Address::Networks, self.listed_with_routes_at()) {
            commands.push(Command::tell(NetworksEvent::RoutesAreFresh));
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
        if answers_a_request {
            return false;
        }
        if result.details.is_none() {
            return self.known.agrees_with(result);
        }
        let mut result = result.clone();
        self.known.complete(&mut result, self.requested_instances());
        self.known.agrees_with(&result)
    }

    fn change_scope(&mut self, scope: Option<Scope>) {
        let has_same_peers = match (&self.scope, &scope) {
            (Some(old), Some(new)) => {
                old.location.is_same_place(&new.location) && old.tag == new.tag
            }
            _ => false,
        };
        if has_same_peers {
            self.known.topology = LastRead::default();
            self.known.full_survey_at = None;
            self.known.all_instances_at = None;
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
            | Address::Workloads
            | Address::HostRoutes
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

    fn capabilities(&self) -> Option<Capabilities> {
        Some(self.scope.as_ref()?.location.provider().capabilities())
    }

    fn tick_soon(&mut self) {
        self.tick_is_urgent = true;
        self.routes_may_have_changed = true;
        self.idle_ticks = 0;
    }

    fn requested_times(&self) -> impl Iterator<Item = Time> {
        self.requests
            .iter()
            .filter_map(|(_, request)| request.after)
    }

    fn requested_instances(&self) -> &[InstanceId] {
        let request = self.request_of(&Address::Forwarding);
        request.map_or(&[], |request| &request.instances)
    }

    fn request_of(&self, who: &Address) -> Option<&ListingRequest> {
        let found = self.requests.iter().find(|(other, _)| other == who);
        found.map(|(_, request)| request)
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
            || self
                .known
                .sessions_failure
                .as_ref()
                .is_some_and(|failure| !failure.is_denied())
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
        self.routes_may_have_changed &= !plan.routes;
        self.in_flight = Some(plan.clone());
        Some(plan)
    }

    fn finish_survey(&mut self, mut result: SurveyResult, now: Time) {
        self.ended = now;
        let Some(SurveyPlan {
            began,
            location,
            tag,
            servers,
            known_blocks,
            instances,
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
        if known_blocks.is_none() && matches!(result.topology, Some(Ok(_))) {
            self.known.blocks_at = Some(began);
        }
        let wanted = self.requested_instances();
        if matches!(result.instances, Some(Ok(_)))
            && wanted.iter().all(|id| instances.binary_search(id).is_ok())
        {
            self.known.all_instances_at = Some(began);
        }
        if self
            .capabilities()
            .is_some_and(|cloud| cloud.reads_instances_slowly)
        {
            self.known.complete(&mut result, self.requested_instances());
        }
        let peers_before = self.known.peers.value.clone();
        let changed = self.known.update(result, began, now);
        self.routes_may_have_changed |= peers_before != self.known.peers.value;
        self.idle_ticks = if changed {
            1
        } else {
            self.idle_ticks.saturating_add(1)
        };
    }
}
