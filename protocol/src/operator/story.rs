//! The journal's records in words.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{Command, Event, config, endpoint, explain, forwarding, networks, peer_sync::Part};
use crate::{
    cloud::{EndpointId, Failure, Peer, PeerId, Route, Routes, State, Tenure, Write, Written},
    cluster::{self, Fact, Node, ovn},
    object::{Object, ObjectKey, OwnerCommand, OwnerEvent, Reply, Request, Sighting},
    runtime::Observed,
    text::{clip, few},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Voice {
    Saw,
    Decided,
    Result,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub voice: Voice,
    pub text: String,
    /// Every name by which it may be asked for.
    pub subjects: Vec<String>,
}

impl Entry {
    /// A kind may be given in any case and in the plural, as kubectl takes it.
    pub fn concerns(&self, subject: &str) -> bool {
        let is_named = |known: &String| match (known.split_once('/'), subject.split_once('/')) {
            (Some((kind, name)), Some((asked_kind, asked))) => {
                name == asked && asked_kind.to_lowercase().starts_with(&kind.to_lowercase())
            }
            (None, Some(("node" | "nodes" | "Node", asked))) => known == asked,
            _ => known == subject,
        };
        self.subjects.iter().any(is_named)
    }
}

/// Tells records in the order in which they were written. It remembers enough to tell changes, not states.
#[derive(Default)]
pub struct Narrator {
    nodes: BTreeMap<String, Arc<Node>>,
    /// The node that each address and instance was last seen on.
    owners: BTreeMap<String, String>,
    peers: BTreeMap<EndpointId, BTreeMap<PeerId, Peer>>,
    checks: BTreeMap<String, bool>,
    routes: Option<Arc<Routes>>,
    failures: Vec<Failure>,
    objects: BTreeMap<ObjectKey, Arc<Object>>,
    calls: BTreeMap<ObjectKey, Request>,
    entries: Vec<Entry>,
}

impl Narrator {
    fn say(&mut self, voice: Voice, text: &str, mut subjects: Vec<String>) {
        let nodes: Vec<String> = subjects
            .iter()
            .filter_map(|subject| self.owners.get(subject))
            .cloned()
            .collect();
        let addresses = nodes
            .iter()
            .filter_map(|name| self.nodes.get(name))
            .flat_map(|node| &node.addresses);
        subjects.extend(
            addresses
                .map(ToString::to_string)
                .chain(nodes.iter().cloned()),
        );
        subjects.sort();
        subjects.dedup();
        self.entries.push(Entry {
            voice,
            text: clip(text, 600),
            subjects,
        });
    }

    /// Forgets what an earlier run had in flight.
    pub fn restart(&mut self) {
        self.calls.clear();
    }

    pub fn operator(&mut self, events: &[Event], commands: &[Command]) -> Vec<Entry> {
        for event in events {
            match event {
                Event::Config(config::Event::Observed(Observed::Fact(key, fact))) => {
                    self.fact(key, fact.as_ref())
                }
                Event::Endpoint(id, endpoint::Event::Slice(Some(slice))) => {
                    self.slice(id, &slice.peers)
                }
                Event::Endpoint(_, endpoint::Event::Written(write, outcome)) => {
                    self.written(write, outcome)
                }
                Event::Forwarding(forwarding::Event::Listing(listing)) => self.instances(listing),
                Event::Forwarding(forwarding::Event::Written(instance, outcome)) => {
                    self.outcome(
                        &format!("turn off SourceDestCheck on {instance}"),
                        outcome,
                        vec![instance.to_string()],
                    );
                }
                Event::Networks(networks::Event::Routes(routes)) => self.routes(routes),
                Event::PeerSync(super::peer_sync::Event::Surveyed(found)) => {
                    let errors = [
                        found.topology.as_ref().and_then(|part| part.as_ref().err()),
                        found.peers.as_ref().err(),
                    ];
                    let more = [
                        found
                            .instances
                            .as_ref()
                            .and_then(|part| part.as_ref().err()),
                        found.routes.as_ref().and_then(|part| part.as_ref().err()),
                    ];
                    let errors: Vec<_> = errors.into_iter().chain(more).flatten().collect();
                    let told = std::mem::replace(
                        &mut self.failures,
                        errors.iter().map(|error| error.failure.clone()).collect(),
                    );
                    for error in errors
                        .into_iter()
                        .filter(|error| !told.contains(&error.failure))
                    {
                        self.say(
                            Voice::Saw,
                            &format!("{}: {}", error.failure, error.detail),
                            vec!["cluster".into(), error.failure.action.to_string()],
                        );
                    }
                }
                _ => {}
            }
        }
        for command in commands {
            if let Command::Write(order) = command {
                self.say(
                    Voice::Decided,
                    &format!("{}: {}", order.write, order.why),
                    subjects(&order.write),
                );
            }
        }
        std::mem::take(&mut self.entries)
    }

    fn fact(&mut self, key: &ObjectKey, fact: Option<&Fact>) {
        let name = key.name().to_owned();
        let identity = |node: &Node| {
            node.addresses
                .iter()
                .map(ToString::to_string)
                .chain(node.instance.iter().map(ToString::to_string))
                .collect::<Vec<_>>()
        };
        match fact {
            Some(Fact::Node(node)) => {
                self.owners.extend(
                    identity(node)
                        .into_iter()
                        .map(|alias| (alias, name.clone())),
                );
                let zone = node
                    .zone()
                    .map_or("no zone".into(), |zone| zone.to_string());
                let text = match self.nodes.insert(name.clone(), node.clone()) {
                    Some(former) if former == *node => return,
                    Some(former) if identity(&former) == identity(node) => {
                        let keys = former
                            .labels
                            .keys()
                            .chain(node.labels.keys())
                            .filter(|key| former.labels.get(*key) != node.labels.get(*key));
                        format!(
                            "node {name} changed its labels {}",
                            few(keys.collect::<std::collections::BTreeSet<_>>(), ", ")
                        )
                    }
                    _ => format!("node {name} in {zone}: {}", few(identity(node), ", ")),
                };
                self.say(Voice::Saw, &text, [identity(node), vec![name]].concat());
            }
            None if key.kind() == cluster::NODES.kind => {
                let aliases = self
                    .nodes
                    .remove(&name)
                    .map(|node| identity(&node))
                    .unwrap_or_default();
                self.say(
                    Voice::Saw,
                    &format!("node {name} is gone"),
                    [aliases, vec![name]].concat(),
                );
            }
            Some(Fact::Session(session)) => {
                let state = if session.established {
                    "established"
                } else {
                    "not established"
                };
                self.say(
                    Voice::Saw,
                    &format!(
                        "frr-k8s on {}: the session to {} is {state}",
                        session.node, session.peer
                    ),
                    vec![session.node.to_string(), session.peer.to_string()],
                );
            }
            Some(Fact::ReloadFailed(why)) => self.say(
                Voice::Saw,
                &format!("FRR on {name} did not take its configuration: {why}"),
                vec![name],
            ),
            _ => {}
        }
    }

    fn slice(&mut self, endpoint: &EndpointId, peers: &[Peer]) {
        let describe = |peer: &Peer| match (peer.state, &peer.tenure) {
            (State::Absent | State::Deleting | State::Pending, _) | (State::Failed, _) => {
                peer.state.to_string()
            }
            (_, Tenure::Foreign(tag)) => format!("available, and belongs to {tag}"),
            _ => format!("available, BGP {}", if peer.bgp_up { "up" } else { "down" }),
        };
        let listed: BTreeMap<_, _> = peers
            .iter()
            .map(|peer| (peer.id.clone(), peer.clone()))
            .collect();
        let former = self
            .peers
            .insert(endpoint.clone(), listed.clone())
            .unwrap_or_default();
        let vanished = former
            .values()
            .filter(|peer| peer.state != State::Absent && !listed.contains_key(&peer.id))
            .map(|peer| (peer, State::Absent.to_string()));
        let changed = listed
            .values()
            .map(|peer| (peer, describe(peer)))
            .filter(|(peer, now)| former.get(&peer.id).map(describe).as_ref() != Some(now));
        for (peer, state) in vanished.chain(changed) {
            let subjects = vec![
                peer.id.to_string(),
                peer.address.to_string(),
                endpoint.to_string(),
            ];
            self.say(
                Voice::Saw,
                &format!(
                    "peer {} of {} on {endpoint} is {state}",
                    peer.id, peer.address
                ),
                subjects,
            );
        }
    }

    fn instances(&mut self, listing: &forwarding::Listing) {
        for (id, interface) in listing
            .instances
            .iter()
            .filter_map(|(id, interface)| Some((id, interface.as_ref()?)))
        {
            if self
                .checks
                .insert(id.to_string(), interface.source_dest_check)
                != Some(interface.source_dest_check)
            {
                let subjects = [id.to_string(), interface.id.to_string()]
                    .into_iter()
                    .chain(interface.address.map(|address| address.to_string()));
                self.say(
                    Voice::Saw,
                    &format!(
                        "SourceDestCheck of {id} is {}",
                        if interface.source_dest_check {
                            "on"
                        } else {
                            "off"
                        }
                    ),
                    subjects.collect(),
                );
            }
        }
    }

    fn routes(&mut self, routes: &Part<Routes>) {
        let Some(new) = routes.value.clone() else {
            return;
        };
        let old = self.routes.replace(new.clone()).unwrap_or_default();
        for prefix in old
            .keys()
            .filter(|prefix| !new.contains_key(prefix))
            .chain(new.keys())
            .filter(|prefix| old.get(prefix) != new.get(prefix))
        {
            let (text, hop) = match new.get(prefix) {
                Some(Route::Installed { next_hop, tables }) => {
                    let hop = next_hop.map(|hop| hop.to_string());
                    (
                        format!(
                            "{prefix} is installed in {} by way of {}",
                            few(tables, ", "),
                            hop.as_deref().unwrap_or("a peer of ours")
                        ),
                        hop,
                    )
                }
                route => (
                    crate::status::Cause::RouteMissing(*prefix, route.cloned()).to_string(),
                    None,
                ),
            };
            self.say(
                Voice::Saw,
                &text,
                hop.into_iter().chain([prefix.to_string()]).collect(),
            );
        }
    }

    fn written(&mut self, write: &Write, outcome: &Written) {
        self.outcome(&write.to_string(), outcome, subjects(write));
    }

    fn outcome(&mut self, what: &str, outcome: &Written, mut subjects: Vec<String>) {
        let text = match outcome {
            Ok(Some(id)) => {
                subjects.push(id.to_string());
                format!("EC2 made {id}, asked to {what}")
            }
            Ok(None) => format!("EC2 agreed to {what}"),
            Err(error) if error.uncertain => {
                format!(
                    "no telling whether EC2 did {what}: {} {}",
                    error.failure.code, error.detail
                )
            }
            Err(error) => format!(
                "EC2 refused to {what}: {} {}",
                error.failure.code, error.detail
            ),
        };
        self.say(Voice::Result, &text, subjects);
    }

    pub fn owner(
        &mut self,
        key: &ObjectKey,
        events: &[OwnerEvent],
        commands: &[OwnerCommand],
    ) -> Vec<Entry> {
        let mut subjects = vec![
            key.name().to_owned(),
            format!("{}/{}", key.kind(), key.name()),
        ];
        subjects.extend(
            key.name()
                .strip_prefix(ovn::NETWORK_PREFIX)
                .map(str::to_owned),
        );
        let object = format!("{} {}", key.kind(), key.name());
        for event in events {
            let (voice, text) = match event {
                OwnerEvent::Saw(sighting) => (
                    Voice::Saw,
                    self.sighted(key, sighting)
                        .map(|change| format!("{object} {change}")),
                ),
                OwnerEvent::Replied(reply) => (
                    Voice::Result,
                    self.replied(key, reply)
                        .map(|result| format!("{object} {result}")),
                ),
                _ => continue,
            };
            if let Some(text) = text {
                self.say(voice, &text, subjects.clone());
            }
        }
        for command in commands {
            if let OwnerCommand::Call { request, .. } = command {
                self.calls.insert(key.clone(), request.clone());
                if let Some((verb, why)) =
                    explain(request, key, self.objects.get(key).map(AsRef::as_ref))
                {
                    self.say(
                        Voice::Decided,
                        &format!("{verb} {object}: {why}"),
                        subjects.clone(),
                    );
                }
            }
        }
        std::mem::take(&mut self.entries)
    }

    fn sighted(&mut self, key: &ObjectKey, sighting: &Sighting) -> Option<String> {
        let seen = match sighting {
            Sighting::Changed(seen) | Sighting::Listed(Some(seen)) => seen,
            _ => return self.objects.remove(key).map(|_| "is gone".into()),
        };
        if matches!(sighting, Sighting::Changed(_))
            && self
                .objects
                .get(key)
                .is_some_and(|held| held.version >= seen.version)
        {
            return None;
        }
        match self
            .objects
            .insert(key.clone(), seen.clone())
            .filter(|held| held.uid == seen.uid)
        {
            // The echo of a create can come before its reply.
            None => (!self.calls.contains_key(key)).then(|| "exists".into()),
            Some(_) if self.calls.get(key).is_some_and(|call| !call.is_status()) => None,
            Some(held) if held.deleting != seen.deleting => Some("is being deleted".into()),
            Some(held) if held.generation != seen.generation => {
                Some(format!("was edited: {}", seen.content.value()["spec"]))
            }
            Some(held) => (held.content != seen.content).then(|| {
                format!(
                    "had its metadata edited: {}",
                    seen.content.value()["metadata"]
                )
            }),
        }
    }

    fn replied(&mut self, key: &ObjectKey, reply: &Reply) -> Option<String> {
        let request = self.calls.remove(key)?;
        match reply {
            Reply::Object(object) => {
                self.objects.insert(key.clone(), object.clone());
                matches!(
                    request,
                    Request::Create(_) | Request::Merge(_) | Request::Delete(_)
                )
                .then(|| "was written".into())
            }
            Reply::Deleted | Reply::Gone => self.objects.remove(key).map(|_| "is gone".into()),
            Reply::Conflict => Some("had changed meanwhile, so it is read again".into()),
            Reply::Refused { code, message } => Some(format!("was not written: {code} {message}")),
            Reply::Failed(message) => Some(format!("gave no clear answer: {message}")),
        }
    }
}

fn subjects(write: &Write) -> Vec<String> {
    match write {
        Write::CreatePeer {
            endpoint, address, ..
        } => vec![endpoint.to_string(), address.to_string()],
        Write::DeletePeer {
            endpoint,
            address,
            peer,
        }
        | Write::TagPeer {
            endpoint,
            address,
            peer,
            ..
        } => {
            vec![endpoint.to_string(), address.to_string(), peer.to_string()]
        }
        Write::DisableCheck {
            instance,
            interface,
        } => vec![instance.to_string(), interface.to_string()],
    }
}
