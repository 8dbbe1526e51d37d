//! What the metrics are told of the peering.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    observed::CloudState,
    overview::Overview,
    router_node::{ExpectedSession, RouterNode},
};
use crate::{
    cloud::State,
    cluster::NodeName,
    operator::messages::{Metrics, PeeringMetrics, SessionMetrics, if_changed},
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct SentMetrics {
    /// Flattened, so that the snapshots of earlier releases can be read.
    #[serde(flatten)]
    counts: PeeringMetrics,
    #[serde(default)]
    sessions: BTreeMap<NodeName, SessionMetrics>,
}

impl SentMetrics {
    /// Returns what has changed.
    pub fn update(&mut self, overview: &Overview, cloud: &CloudState) -> Vec<Metrics> {
        let counts = if_changed(&mut self.counts, counts(overview, cloud));
        let mut changes = Vec::from_iter(counts.map(Metrics::Peering));
        let mut before = std::mem::take(&mut self.sessions);
        for router in &overview.routers {
            let known = router
                .wanted_sessions()
                .filter_map(|session| Some((session.neighbor, session.up?)));
            let sessions: SessionMetrics = known.collect();
            if before.remove(&router.name).unwrap_or_default() != sessions {
                changes.push(Metrics::Sessions(router.name.clone(), sessions.clone()));
            }
            self.sessions.insert(router.name.clone(), sessions);
        }
        let gone = before.into_keys();
        changes.extend(gone.map(|node| Metrics::Sessions(node, SessionMetrics::new())));
        changes
    }
}

fn counts(overview: &Overview, cloud: &CloudState) -> PeeringMetrics {
    let routers = &overview.routers;
    let peers = |state| {
        cloud
            .our_peers()
            .filter(|(_, peer)| peer.state == state)
            .count()
    };
    let sessions = || routers.iter().flat_map(RouterNode::wanted_sessions);
    let lacks_its_peer = |session: &&ExpectedSession| {
        session.peer_set.is_some() && session.up.is_some() && session.peer.is_none()
    };
    let peer_per_address = cloud
        .provider()
        .is_some_and(|provider| provider.capabilities().peer_per_address);
    let missing_peers = |router: &RouterNode| {
        let lacking = router.wanted_sessions().filter(lacks_its_peer);
        let peers = lacking.map(|session| {
            (
                &session.peer_set,
                peer_per_address.then_some(session.neighbor),
            )
        });
        BTreeSet::from_iter(peers).len()
    };
    // A session cannot be up while its peer is missing or pending, and the peers have their own gauge.
    let has_a_usable_peer = |session: &ExpectedSession| {
        session.peer_set.is_none()
            || session
                .peer
                .as_ref()
                .is_some_and(|peer| peer.state == State::Available)
    };
    let mut by_drain_state = [0; 4];
    for router in routers {
        by_drain_state[router.drain_state() as usize] += 1;
    }
    // A drained node may be rebooted at any time.
    let undrained = routers.iter().filter(|router| !router.is_withdrawn);
    PeeringMetrics {
        routers: by_drain_state,
        phase: overview.phase,
        is_paused: overview.is_paused,
        is_deleting: overview.is_deleting,
        cloud: cloud.view().is_some(),
        provider: cloud.provider(),
        available: peers(State::Available),
        pending: peers(State::Pending),
        deleting: peers(State::Deleting),
        failed: peers(State::Failed),
        missing: routers.iter().map(missing_peers).sum(),
        sessions_up: sessions()
            .filter(|session| session.up == Some(true))
            .count(),
        sessions_down: undrained
            .flat_map(RouterNode::wanted_sessions)
            .filter(|session| session.up == Some(false) && has_a_usable_peer(session))
            .count(),
    }
}
