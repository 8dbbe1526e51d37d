//! What the config machine has heard from peer-sync and the writers, and what it has told them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    cloud::{
        Failure, FailureKind, InstanceId, Peer, PeerSet, PeerSetId, Provider, SessionSource, State,
        Topology,
    },
    operator::messages::{
        Address, CloudView, Command, DesiredForwarding, DesiredPeers, Event, ForwardingEvent,
        ForwardingReport, InstanceReport, ListingRequest, PeerReport, PeerSyncEvent,
        PeerWriterEvent, Scope, if_changed,
    },
    status::WriterNote,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CloudState {
    scope: Option<Scope>,
    view: Option<CloudView>,
    pub writers: BTreeMap<PeerSetId, WriterState>,
    /// The last revision that was given to any writer.
    revision: u64,
    sent_forwarding: DesiredForwarding,
    pub forwarding: ForwardingReport,
    /// A step that drops sessions needs a listing that began at this time or later.
    listing_from: Time,
    sent_request: ListingRequest,
    /// The nodes' instances, where the survey needs them.
    #[serde(default)]
    nodes: BTreeSet<InstanceId>,
}

/// What one peer set's writer was last told, and what it last reported.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WriterState {
    pub desired: DesiredPeers,
    revision: u64,
    pub report: PeerReport,
}

impl WriterState {
    fn has_answered(&self) -> bool {
        self.report.revision == self.revision || self.desired == DesiredPeers::default()
    }
}

impl CloudState {
    pub fn scope(&self) -> Option<&Scope> {
        self.scope.as_ref()
    }

    /// The latest view, unless it is of an earlier scope.
    pub fn view(&self) -> Option<&CloudView> {
        self.view
            .as_ref()
            .filter(|view| Some(&view.scope) == self.scope())
    }

    pub fn provider(&self) -> Option<Provider> {
        Some(self.scope()?.location.provider())
    }

    /// frr-k8s stands in for a cloud that we may not ask.
    pub fn session_source(&self) -> SessionSource {
        let failure = self.view().and_then(|view| view.sessions_failure.as_ref());
        match self.provider() {
            Some(_) if failure.is_some_and(Failure::is_denied) => SessionSource::FrrK8s,
            Some(provider) => provider.capabilities().sessions,
            None => SessionSource::PeerListing,
        }
    }

    /// Why the listing's word on the sessions is an old one, if it is.
    pub fn sessions_failure(&self) -> Option<&Failure> {
        self.view()?
            .sessions_failure
            .as_ref()
            .filter(|failure| !failure.is_denied())
    }

    pub fn writer_notes(&self) -> impl Iterator<Item = &WriterNote> {
        self.writers
            .values()
            .flat_map(|writer| &writer.report.notes)
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.view()?.topology.value.as_deref()
    }

    /// Whether the spec names a route server that does not exist.
    pub fn lacks_a_server(&self) -> bool {
        self.topology()
            .is_some_and(|topology| !topology.missing_servers().is_empty())
    }

    /// `None` until the topology is known.
    pub fn peer_sets(&self) -> Option<Vec<PeerSet>> {
        self.topology().map(Topology::peer_sets)
    }

    pub fn peers(&self, set: &PeerSetId) -> &[Peer] {
        self.writers
            .get(set)
            .map_or(&[], |writer| &writer.report.peers)
    }

    pub fn our_peers(&self) -> impl Iterator<Item = (&PeerSetId, &Peer)> {
        self.writers.iter().flat_map(|(set, writer)| {
            let ours = writer.report.peers.iter().filter(|peer| peer.is_ours());
            ours.map(move |peer| (set, peer))
        })
    }

    /// `None` until the instance has been read.
    pub fn instance(&self, instance: Option<&InstanceId>) -> Option<&InstanceReport> {
        self.forwarding.get(instance?)
    }

    /// Why the peers cannot be listed just now, if they cannot.
    pub fn listing_failure(&self) -> Option<&Failure> {
        self.view()?.peers_failure.as_ref()
    }

    /// Whether the set has no room for a peer at this address. AWS does not document the error for
    /// that, so on a set with `limit` peers any refusal counts, and so does a peer that failed.
    pub fn is_over_quota(&self, set: &PeerSetId, address: Ipv4Addr, limit: usize) -> bool {
        let Some(WriterState { report, .. }) = self.writers.get(set) else {
            return false;
        };
        let is_full = report
            .peers
            .iter()
            .filter(|peer| peer.state.is_alive())
            .count()
            >= limit;
        // Azure has no one limit.
        let is_full = is_full || self.provider() == Some(Provider::Azure);
        let means_no_room = |failure: &Failure| {
            failure.kind() == FailureKind::PeerQuota
                || (is_full && failure.is_about_the_request() && !failure.is_denied())
        };
        let here = || report.peers.iter().filter(|peer| peer.address == address);
        let has_failed =
            here().any(|peer| peer.state == State::Failed) || report.backing_off.contains(&address);
        let mut failures = report.failures.iter();
        here().all(|peer| !peer.state.is_alive())
            && ((is_full && has_failed)
                || failures.any(|(failed, failure)| *failed == address && means_no_room(failure)))
    }

    /// Whether every writer has reported on some listing.
    pub fn peers_are_known(&self) -> bool {
        let Some(view) = self.view() else {
            return false;
        };
        view.listed.is_some()
            && view
                .listings
                .keys()
                .all(|set| self.reported_as_of(set).is_some())
    }

    /// Whether the reports come from a listing that began after our last change, and listing still
    /// works.
    pub fn is_recent(&self) -> bool {
        let Some(view) = self.view() else {
            return false;
        };
        let is_reported =
            |(set, sent): (&PeerSetId, &Time)| self.reported_as_of(set) >= Some(*sent);
        view.listed >= Some(self.listing_from)
            && view.peers_failure.is_none()
            && self.sessions_failure().is_none()
            && view.listings.iter().all(is_reported)
    }

    /// Whether, beyond that, every writer has taken in the peers that are desired of it.
    pub fn is_current(&self) -> bool {
        self.is_recent() && self.writers.values().all(WriterState::has_answered)
    }

    /// Whether a listing that began at `since` or later shows nothing of ours but perhaps live peers,
    /// and no writer can still create anything.
    pub fn has_only_peers(&self, since: Time) -> bool {
        let is_idle = |writer: &WriterState| {
            writer.desired.peers.is_empty() && !writer.report.busy && !writer.report.has_remains
        };
        self.is_current()
            && self.view().is_some_and(|view| view.listed >= Some(since))
            && self.writers.values().all(is_idle)
    }

    pub fn has_no_peers(&self, since: Time) -> bool {
        self.has_only_peers(since) && !self.our_peers().any(|(_, peer)| peer.state.is_alive())
    }

    fn reported_as_of(&self, set: &PeerSetId) -> Option<Time> {
        self.writers.get(set)?.report.as_of
    }

    pub fn store_view(&mut self, view: CloudView) {
        self.sent_request
            .after
            .take_if(|after| Some(*after) <= view.listed);
        self.view = Some(view);
    }

    pub fn note_nodes(&mut self, nodes: BTreeSet<InstanceId>, now: Time) {
        if self.nodes != nodes {
            self.nodes = nodes;
            self.require_listing_from(now + Duration::from_millis(1));
        }
    }

    pub fn require_listing_from(&mut self, time: Time) {
        self.listing_from = self.listing_from.max(time);
    }

    pub fn set_scope(&mut self, scope: Option<Scope>) -> Option<Command> {
        let scope = if_changed(&mut self.scope, scope)?;
        self.view = None;
        Some(Command::tell(PeerSyncEvent::Scope(scope)))
    }

    /// Tells each writer that matters which peers are desired, and lets the others go.
    pub fn send_desired_peers(
        &mut self,
        desired_of: impl Fn(&PeerSetId) -> DesiredPeers,
    ) -> Vec<Command> {
        let listed: Vec<PeerSetId> = self
            .view()
            .iter()
            .flat_map(|view| view.listings.keys())
            .cloned()
            .collect();
        for set in &listed {
            self.writers.entry(set.clone()).or_default();
        }
        // Between two views, nothing is known of which sets matter.
        let awaits_view = self.scope.is_some() && self.view().is_none();
        let view_listed = self.view().and_then(|view| view.listed);
        let mut commands = Vec::new();
        self.writers.retain(|set, writer| {
            // If the scope comes back soon, peer-sync may never hear that it was gone. It would then
            // send no new listing, and the writer would never report again.
            let may_be_needed_again = self.scope.is_none() && writer.report.as_of.is_some();
            let is_working = writer.report.busy || !writer.has_answered();
            let is_kept = awaits_view || may_be_needed_again || is_working || listed.contains(set);

            let desired = if is_kept {
                desired_of(set)
            } else {
                DesiredPeers::default()
            };
            if let Some(desired) = if_changed(&mut writer.desired, desired) {
                self.revision += 1;
                writer.revision = self.revision;
                let event = PeerWriterEvent::Desired(self.revision, desired);
                commands.push(Command::Tell(Event::PeerWriter(set.clone(), event)));
            }
            // A report can overtake the view that lists its set, and it is not sent twice.
            let may_be_early = writer.report.as_of.is_some() && writer.report.as_of >= view_listed;
            is_kept || (may_be_early && self.scope.is_some())
        });
        commands
    }

    pub fn send_desired_forwarding(&mut self, desired: DesiredForwarding) -> Option<Command> {
        let desired = if_changed(&mut self.sent_forwarding, desired)?;
        Some(Command::tell(ForwardingEvent::Desired(desired)))
    }

    /// Asks peer-sync for a listing, if the last one is too old, and for frequent ones while `busy`.
    pub fn request_listing(&mut self, busy: bool) -> Option<Command> {
        let is_too_old = self
            .view()
            .is_none_or(|view| view.listed < Some(self.listing_from));
        let after = (self.scope.is_some() && is_too_old).then_some(self.listing_from);
        let request = if_changed(
            &mut self.sent_request,
            ListingRequest {
                after,
                busy: busy && self.scope.is_some(),
                nodes: self.nodes.clone(),
                ..ListingRequest::default()
            },
        )?;
        Some(Command::tell(PeerSyncEvent::Request(
            Address::Config,
            request,
        )))
    }
}

#[cfg(test)]
mod tests {
    use std::mem;

    use super::*;
    use crate::operator::config::samples::{Cluster, SET};

    #[test]
    fn a_report_that_comes_before_the_view_of_its_set_is_kept() {
        let mut cluster = Cluster::new();
        cluster.list_peers(Vec::new());
        let cloud = &mut cluster.cloud;
        let listings = mem::take(&mut cloud.view.as_mut().unwrap().listings);
        cloud.send_desired_peers(|_| DesiredPeers::default());

        assert!(listings.contains_key(&SET.into()));
        cloud.view.as_mut().unwrap().listings = listings;
        assert!(cloud.peers_are_known());
    }
}
