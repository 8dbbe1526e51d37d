//! What the history says of peers, instances, routes and calls to the cloud.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ipnet::IpNet;

use super::entry::{Entry, EntryKind};
use crate::{
    cloud::{
        Failure, Instance, InstanceId, Instances, Ownership, Peer, PeerId, PeerSet, PeerSetId,
        Provider, Receipt, Route, Routes, SetDetails, State, SurveyResult, Write, Written,
        gcp::{Claim, SpokeName},
    },
    operator::messages::{CloudView, LastRead},
    status::Cause,
    text::few,
};

const MOST_FORMER_INSTANCES: usize = 1000;

#[derive(Default)]
pub(super) struct CloudHistory {
    peers: BTreeMap<PeerSetId, BTreeMap<PeerId, Peer>>,
    blocks_forwarding: BTreeMap<InstanceId, bool>,
    /// `None` until they are first read.
    routes: Option<Arc<Routes>>,
    provider: Option<Provider>,
    sets: Vec<PeerSet>,
    /// What was last said of each spoke.
    spokes: Option<BTreeMap<SpokeName, String>>,
    failures: Vec<Failure>,
}

impl CloudHistory {
    pub fn view(&mut self, view: &CloudView) {
        self.provider = Some(view.scope.location.provider());
        if let Some(topology) = &view.topology.value {
            self.sets = topology.peer_sets();
        }
    }

    /// The endpoints that these IDs and addresses name, with their route servers and zones.
    pub fn related_to(&self, subjects: &[String]) -> Vec<String> {
        let mut related = Vec::new();
        for set in &self.sets {
            let mut names: Vec<String> = set.addresses.iter().map(ToString::to_string).collect();
            names.push(set.id.to_string());
            if names.iter().any(|name| subjects.contains(name)) {
                related.append(&mut names);
                related.push(set.server.to_string());
                related.extend(set.zone.iter().map(ToString::to_string));
            }
        }
        related
    }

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
        let before = self.peers.insert(set.clone(), listed.clone());
        let is_first_sight = before.is_none();
        let before = before.unwrap_or_default();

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
                entries.push(
                    entry(peer, state)
                        .found_if(is_first_sight)
                        .notable_if(!peer.is_up()),
                );
            }
        }
        entries
    }

    pub fn spokes(&mut self, details: Option<&SetDetails>) -> Vec<Entry> {
        let Some(SetDetails::Gcp(details)) = details else {
            return Vec::new();
        };
        let is_first_sight = self.spokes.is_none();
        let mut before = self.spokes.take().unwrap_or_default();
        let (mut entries, mut texts) = (Vec::new(), BTreeMap::new());
        for spoke in details
            .spokes
            .iter()
            .filter(|spoke| spoke.claim != Claim::Foreign)
        {
            let mut subjects: Vec<String> = spoke
                .members
                .iter()
                .map(|member| member.address.to_string())
                .collect();
            let text = format!(
                "spoke {} is {}, with {}",
                spoke.name,
                spoke.state,
                subjects.join(", ")
            );
            subjects.push(spoke.name.to_string());
            if before.remove(&spoke.name).as_ref() != Some(&text) {
                entries.push(
                    Entry::new(EntryKind::Saw, text.clone(), subjects).found_if(is_first_sight),
                );
            }
            texts.insert(spoke.name.clone(), text);
        }
        let gone = |name: SpokeName| {
            Entry::new(
                EntryKind::Saw,
                format!("spoke {name} is deleted"),
                vec![name.to_string()],
            )
        };
        entries.extend(before.into_keys().map(gone));
        self.spokes = Some(texts);
        entries
    }

    pub fn instances(&mut self, instances: &Instances) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (id, instance) in instances {
            let Some(Instance::Alive(interface)) = instance else {
                continue;
            };
            let blocks = interface.blocks_forwarding;
            let before = self.blocks_forwarding.insert(id.clone(), blocks);
            if before != Some(blocks) {
                let provider = self.provider.unwrap_or(Provider::Aws);
                let (setting, value) = provider.forwarding_setting(!blocks);
                let text = format!("{setting} of {id} is {value}");
                let mut subjects = vec![id.to_string(), interface.id.to_string()];
                subjects.extend(interface.address.map(|address| address.to_string()));
                entries.push(Entry::new(EntryKind::Saw, text, subjects).found_if(before.is_none()));
            }
        }
        if self.blocks_forwarding.len() > instances.len() + MOST_FORMER_INSTANCES {
            self.blocks_forwarding
                .retain(|id, _| instances.contains_key(id));
        }
        entries
    }

    pub fn routes(&mut self, routes: &LastRead<Routes>) -> Vec<Entry> {
        let Some(new) = &routes.value else {
            return Vec::new();
        };
        let old = self.routes.replace(new.clone());
        let is_first_sight = old.is_none();
        let old = old.unwrap_or_default();
        let servers: BTreeSet<_> = self
            .sets
            .iter()
            .filter(|set| set.is_available())
            .map(|set| &set.server)
            .collect();
        let withdrawn = old.keys().filter(|prefix| !new.contains_key(prefix));
        let changed = new
            .keys()
            .filter(|prefix| old.get(prefix) != new.get(prefix));
        withdrawn
            .chain(changed)
            .map(|prefix| {
                let mut subjects = vec![prefix.to_string()];
                subjects.extend(servers.iter().map(ToString::to_string));
                // A table or a node that lost the route is concerned too.
                subjects.extend(
                    old.get(prefix)
                        .into_iter()
                        .chain(new.get(prefix))
                        .flat_map(places_of),
                );
                let text = describe_route(*prefix, new.get(prefix));
                Entry::new(EntryKind::Saw, text, subjects)
                    .found_if(is_first_sight)
                    .notable_if(true)
            })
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

fn describe_route(prefix: IpNet, route: Option<&Route>) -> String {
    if let Some(Route::Installed {
        next_hop, tables, ..
    }) = route
    {
        let next_hop = next_hop.map_or("one of our peers".into(), |hop| hop.to_string());
        format!(
            "{prefix} is installed in {} via {next_hop}",
            few(tables, ", ")
        )
    } else if route.is_none() {
        format!("{prefix} has lost its route: no node announces it to a route server")
    } else {
        Cause::RouteMissing(prefix, route.cloned()).to_string()
    }
}

/// The route tables and the next hop that a route names.
fn places_of(route: &Route) -> Vec<String> {
    match route {
        Route::Installed {
            next_hop,
            tables,
            rejected,
        } => {
            let tables = tables.iter().chain(rejected.iter().map(|(table, _)| table));
            let next_hop = next_hop.iter().map(ToString::to_string);
            tables.map(ToString::to_string).chain(next_hop).collect()
        }
        Route::Rejected { table, .. } => vec![table.to_string()],
        Route::Elsewhere(next_hop) => next_hop.iter().map(ToString::to_string).collect(),
        Route::NotPropagated(_) | Route::Learned => Vec::new(),
    }
}

pub(super) fn written(write: &Write, written: &Written) -> Entry {
    outcome(
        write.action().provider(),
        &write.to_string(),
        written,
        write.subjects(),
    )
}

/// `write` says what was asked, as in "delete peer X".
pub(super) fn outcome(
    provider: Provider,
    write: &str,
    outcome: &Written,
    mut subjects: Vec<String>,
) -> Entry {
    let service = provider.service();
    let text = match outcome {
        Ok(Some(Receipt::Created(id))) => {
            subjects.push(id.to_string());
            format!(
                "created peer {id} {}",
                write.trim_start_matches("create a peer ")
            )
        }
        Ok(Some(Receipt::Skipped)) => format!("a last read showed no need to {write} just now"),
        Ok(Some(Receipt::Running(_)) | None) => format!("{service} accepted the call to {write}"),
        Err(error) => {
            let verdict = if error.uncertain {
                "gave no clear answer to"
            } else {
                "refused"
            };
            format!(
                "{service} {verdict} the call to {write}: {} {}",
                error.failure.code, error.detail
            )
        }
    };
    Entry::new(EntryKind::Result, text, subjects)
}
