//! What the surveys have found so far.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Time,
    cloud::{
        Announcements, CloudError, CredentialSource, Failure, Instance, InstanceId, Instances,
        Operations, Peer, PeerId, PeerSet, Peers, Provider, Routes, SetDetails, SetState,
        SurveyResult, Topology,
    },
    operator::messages::LastRead,
};

/// A network gets another address block too seldom to read them at every tick.
const BLOCKS_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Known {
    pub credentials: CredentialSource,
    pub topology: LastRead<Topology>,
    pub peers: LastRead<Peers>,
    pub instances: LastRead<Instances>,
    pub routes: LastRead<Routes>,
    pub announcements: LastRead<Announcements>,
    /// When the last survey that read the address blocks began.
    pub blocks_at: Option<Time>,
    /// When the last survey of everything ended.
    pub full_survey_at: Option<Time>,
    /// When the last good listings of peers and of instances began.
    pub listed_at: Option<Time>,
    pub instances_at: Option<Time>,
    /// Live peers of ours that the last listing left out, without showing them as deleted. One such
    /// listing may merely be inconsistent, so they are kept until a second agrees.
    pub missing_once: BTreeSet<PeerId>,
    #[serde(default)]
    pub details: Option<Arc<SetDetails>>,
    #[serde(default)]
    pub sessions_failure: Option<Failure>,
    /// The operations, as they were read just before those peers and those instances.
    #[serde(default)]
    pub peer_operations: Operations,
    #[serde(default)]
    pub instance_operations: Operations,
    /// When the last surveys began that read every instance, and that asked for the routes.
    #[serde(default)]
    pub all_instances_at: Option<Time>,
    #[serde(default)]
    pub routes_at: Option<Time>,
}

impl Known {
    /// Takes in the result of a survey. Returns whether any part has a new value.
    pub fn update(&mut self, result: SurveyResult, began: Time, now: Time) -> bool {
        self.credentials = result.credentials;
        self.full_survey_at.get_or_insert(now);

        let peers = result.peers.map(|peers| self.keep_missing_once(peers));
        let mut changed = false;
        if peers.is_ok() {
            self.listed_at = Some(began);
            changed = self.details.as_deref() != result.details.as_ref();
            if changed {
                self.details = result.details.map(Arc::new);
            }
            self.sessions_failure = result.sessions_error.map(|error| error.failure);
            self.peer_operations = result.operations.clone();
        }
        changed |= update(&mut self.peers, peers);
        if let Some(topology) = result.topology {
            changed |= update(&mut self.topology, topology);
        }
        if let Some(instances) = result.instances {
            if instances.is_ok() {
                self.instances_at = Some(began);
                self.instance_operations = result.operations;
            }
            changed |= update(&mut self.instances, instances);
        }
        if let Some(routes) = result.routes {
            self.routes_at = Some(began);
            let error = routes.as_ref().err().cloned();
            let announcements = error
                .or(result.announcements_error)
                .map_or(Ok(result.announcements), Err);
            changed |= update(&mut self.announcements, announcements);
            changed |= update(&mut self.routes, routes);
        }
        changed
    }

    /// Whether the result says nothing that is not known already.
    pub fn agrees_with(&self, result: &SurveyResult) -> bool {
        let sessions_failure = result.sessions_error.as_ref().map(|error| &error.failure);
        let has_same_details = result.details.as_ref() == self.details.as_deref()
            && sessions_failure == self.sessions_failure.as_ref();
        result.credentials == self.credentials
            && result.operations == self.peer_operations
            && (has_same_details || result.peers.is_err())
            && agrees(&self.peers, &result.peers)
            && result
                .topology
                .as_ref()
                .is_none_or(|read| agrees(&self.topology, read))
            && result
                .instances
                .as_ref()
                .is_none_or(|read| agrees(&self.instances, read))
            && result.routes.as_ref().is_none_or(|read| {
                let same_paths = match &result.announcements_error {
                    Some(error) => self.announcements.failure.as_ref() == Some(&error.failure),
                    None => {
                        self.announcements.failure.is_none()
                            && self.announcements.value.as_deref() == Some(&result.announcements)
                    }
                };
                agrees(&self.routes, read) && (read.is_err() || same_paths)
            })
    }

    /// Fills in what the survey did not read: the `wanted` instances that it left out, and the
    /// sessions if their call failed. Only a denial ends the last word on those.
    pub fn complete(&self, result: &mut SurveyResult, wanted: &[InstanceId]) {
        if let (Some(Ok(read)), Some(known)) = (&mut result.instances, &self.instances.value) {
            for (id, instance) in wanted.iter().filter_map(|id| known.get_key_value(id)) {
                read.entry(id.clone()).or_insert_with(|| instance.clone());
            }
        }
        if let (Ok(peers), Some(error)) = (&mut result.peers, &result.sessions_error)
            && !error.failure.is_denied()
        {
            for peer in peers.values_mut().flatten() {
                let known = self
                    .all_peers()
                    .find(|known| known.id == peer.id && known.options == peer.options);
                peer.bgp_up = known.and_then(|known| known.bgp_up);
            }
        }
    }

    /// Whether the instance was last seen running and forwarding.
    pub fn is_settled(&self, id: &InstanceId) -> bool {
        self.instance(id).is_some_and(Instance::is_settled)
    }

    pub fn instance(&self, id: &InstanceId) -> Option<&Instance> {
        self.instances.value.as_ref()?.get(id)?.as_ref()
    }

    /// The network's address blocks, unless it is time to read them again.
    pub fn recent_blocks(&self, now: Time) -> Option<Vec<IpNet>> {
        let is_recent = self
            .blocks_at
            .is_some_and(|at| now.since(at) < BLOCKS_INTERVAL);
        let blocks = self.topology.value.as_ref()?.blocks()?;
        is_recent.then(|| blocks.to_vec())
    }

    pub fn all_peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers
            .value
            .iter()
            .flat_map(|peers| peers.values().flatten())
    }

    pub fn peer_sets(&self) -> Vec<PeerSet> {
        self.topology
            .value
            .as_deref()
            .map(Topology::peer_sets)
            .unwrap_or_default()
    }

    /// Whether the topology cannot be read, lacks a route server, or is still being created.
    pub fn topology_is_unsettled(&self) -> bool {
        let topology = self.topology.value.as_deref();
        self.topology.failure.is_some()
            || topology.is_some_and(|topology| !topology.missing_servers().is_empty())
            || self
                .peer_sets()
                .iter()
                .any(|set| set.state == SetState::Pending)
    }

    /// Whether the instances cannot be read, or one of them is not found.
    pub fn instances_are_unsettled(&self) -> bool {
        let instances = self.instances.value.as_deref();
        self.instances.failure.is_some()
            || instances.is_some_and(|found| {
                found
                    .values()
                    .any(|found| matches!(found, None | Some(Instance::Unreadable(_))))
            })
    }

    fn keep_missing_once(&mut self, mut listed: Peers) -> Peers {
        let missing_before = mem::take(&mut self.missing_once);
        for (set, known) in self.peers.value.iter().flat_map(|peers| peers.iter()) {
            let may_lag = Provider::of_peer_set(set).capabilities().lists_late;
            for peer in known.iter().filter(|_| may_lag) {
                if !peer.state.is_alive() || !peer.is_ours() || missing_before.contains(&peer.id) {
                    continue;
                }
                let peers = listed.entry(set.clone()).or_default();
                if let Err(index) = peers.binary_search_by(|other| other.id.cmp(&peer.id)) {
                    peers.insert(index, peer.clone());
                    self.missing_once.insert(peer.id.clone());
                }
            }
        }
        listed
    }
}

fn agrees<T: PartialEq>(last: &LastRead<T>, read: &Result<T, CloudError>) -> bool {
    match read {
        Ok(value) => last.failure.is_none() && last.value.as_deref() == Some(value),
        Err(error) => last.failure.as_ref() == Some(&error.failure),
    }
}

/// A failure leaves the last value in place. Returns whether the value is new.
fn update<T: PartialEq>(last: &mut LastRead<T>, read: Result<T, CloudError>) -> bool {
    match read {
        Ok(value) => {
            let is_new = last.value.as_deref() != Some(&value);
            if is_new {
                last.value = Some(Arc::new(value));
            }
            last.failure = None;
            is_new
        }
        Err(error) => {
            last.failure = Some(error.failure);
            false
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::samples::peer;

    fn list(known: &mut Known, peers: Vec<Peer>) {
        let result = SurveyResult {
            announcements: Announcements::default(),
            credentials: CredentialSource::Ambient,
            topology: None,
            peers: Ok([("set".into(), peers)].into()),
            instances: None,
            routes: None,
            details: None,
            announcements_error: None,
            sessions_error: None,
            operations: Default::default(),
        };
        known.update(result, Time::default(), Time::default());
    }

    #[test]
    fn a_peer_of_ours_is_gone_only_when_two_listings_in_a_row_lack_it() {
        let mut known = Known::default();
        list(&mut known, vec![peer("a", 1)]);
        list(&mut known, Vec::new());
        assert_eq!(known.all_peers().count(), 1);
        list(&mut known, Vec::new());
        assert_eq!(known.all_peers().count(), 0);
    }
}
