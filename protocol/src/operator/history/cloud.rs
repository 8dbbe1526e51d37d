//! What the history says of peers, instances, routes and calls to the cloud.

use std::{collections::BTreeMap, sync::Arc};

use ipnet::IpNet;

use super::entry::{Entry, EntryKind};
use crate::{
    cloud::{
        Failure, Instance, InstanceId, Instances, Ownership, Peer, PeerId, PeerSetId, Route,
        Routes, State, SurveyResult, Written,
    },
    operator::messages::LastRead,
    status::Cause,
    text::few,
};

#[derive(Default)]
pub(super) struct CloudHistory {
    peers: BTreeMap<PeerSetId, BTreeMap<PeerId, Peer>>,
    blocks_forwarding: BTreeMap<InstanceId, bool>,
    routes: Arc<Routes>,
    failures: Vec<Failure>,
}

impl CloudHistory {
    /// The reads that failed, unless they failed in the same way last time.
    pub fn failed_reads(&mut self, result: &SurveyResult) -> Vec<Entry> {
        let mut entries = Vec::new();
        for error in result
            .errors()
            .filter(|error| !self.failures.contains(&error.failure))
        {
            let text = format!("{}: {}", error.failure, error.detail);
            let subjects = vec!["cluster".into(), error.failure.action.to_string()];
            entries.push(Entry::new(EntryKind::Saw, text, subjects));
        }
        self.failures = result.errors().map(|error| error.failure.clone()).collect();
        entries
    }

    pub fn peers(&mut self, set: &PeerSetId, peers: &[Peer]) -> Vec<Entry> {
        let entry = |peer: &Peer, state: String| {
            let text = format!("peer {} of {} on {set} is {state}", peer.id, peer.address);
            let subjects = vec![
                peer.id.to_string(),
                peer.address.to_string(),
                set.to_string(),
            ];
            Entry::new(EntryKind::Saw, text, subjects)
        };
        let listed: BTreeMap<_, _> = peers
            .iter()
            .map(|peer| (peer.id.clone(), peer.clone()))
            .collect();
        let before = self
            .peers
            .insert(set.clone(), listed.clone())
            .unwrap_or_default();

        let mut entries = Vec::new();
        for peer in before.values() {
            if peer.state != State::Absent && !listed.contains_key(&peer.id) {
                entries.push(entry(peer, State::Absent.to_string()));
            }
        }
        for peer in listed.values() {
            let state = describe_state(peer);
            if before
                .get(&peer.id)
                .is_none_or(|before| describe_state(before) != state)
            {
                entries.push(entry(peer, state));
            }
        }
        entries
    }

    pub fn instances(&mut self, instances: &Instances) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (id, instance) in instances {
            let Some(Instance::Alive(interface)) = instance else {
                continue;
            };
            let blocks = interface.blocks_forwarding;
            if self.blocks_forwarding.insert(id.clone(), blocks) != Some(blocks) {
                let text = format!(
                    "SourceDestCheck of {id} is {}",
                    if blocks { "on" } else { "off" }
                );
                let mut subjects = vec![id.to_string(), interface.id.to_string()];
                subjects.extend(interface.address.map(|address| address.to_string()));
                entries.push(Entry::new(EntryKind::Saw, text, subjects));
            }
        }
        entries
    }

    pub fn routes(&mut self, routes: &LastRead<Routes>) -> Vec<Entry> {
        let Some(new) = &routes.value else {
            return Vec::new();
        };
        let old = std::mem::replace(&mut self.routes, new.clone());
        let withdrawn = old.keys().filter(|prefix| !new.contains_key(prefix));
        let changed = new
            .keys()
            .filter(|prefix| old.get(prefix) != new.get(prefix));
        withdrawn
            .chain(changed)
            .map(|prefix| describe_route(*prefix, new.get(prefix)))
            .collect()
    }
}

fn describe_state(peer: &Peer) -> String {
    if peer.state != State::Available {
        peer.state.to_string()
    } else if let Ownership::Foreign(tag) = &peer.ownership {
        format!("available, and belongs to {tag}")
    } else {
        match peer.bgp_up {
            Some(true) => "available, BGP up".into(),
            Some(false) => "available, BGP down".into(),
            None => "available".into(),
        }
    }
}

fn describe_route(prefix: IpNet, route: Option<&Route>) -> Entry {
    let mut subjects = vec![prefix.to_string()];
    let text = if let Some(Route::Installed {
        next_hop, tables, ..
    }) = route
    {
        subjects.extend(next_hop.map(|hop| hop.to_string()));
        let next_hop = next_hop.map_or("a peer of ours".into(), |hop| hop.to_string());
        format!(
            "{prefix} is installed in {} by way of {next_hop}",
            few(tables, ", ")
        )
    } else {
        Cause::RouteMissing(prefix, route.cloned()).to_string()
    };
    Entry::new(EntryKind::Saw, text, subjects)
}

/// `write` says what was asked, as in "delete peer X".
pub(super) fn outcome(write: &str, outcome: &Written, mut subjects: Vec<String>) -> Entry {
    let text = match outcome {
        Ok(Some(id)) => {
            subjects.push(id.to_string());
            format!("EC2 made {id}, asked to {write}")
        }
        Ok(None) => format!("EC2 agreed to {write}"),
        Err(error) => {
            let verdict = if error.uncertain {
                "no telling whether EC2 did"
            } else {
                "EC2 refused to"
            };
            format!("{verdict} {write}: {} {}", error.failure.code, error.detail)
        }
    };
    Entry::new(EntryKind::Result, text, subjects)
}
