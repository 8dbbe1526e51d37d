//! What the history says of nodes and their sessions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::entry::{Entry, EntryKind};
use crate::{
    api::DRAIN,
    cluster::{Fact, NODES, Node},
    object::ObjectKey,
    text::few,
};

/// A peer is deleted after its node has gone, so about this many addresses outlive their nodes.
const MOST_FORMER_ADDRESSES: usize = 1000;

#[derive(Default)]
pub(super) struct NodeHistory {
    nodes: BTreeMap<String, Arc<Node>>,
    /// The node that each address and instance was last seen on.
    node_of: BTreeMap<String, String>,
}

impl NodeHistory {
    pub fn fact(&mut self, key: &ObjectKey, fact: Option<&Fact>) -> Option<Entry> {
        let name = key.name().to_owned();
        let (text, subjects) = match fact {
            Some(Fact::Node(node)) => (
                self.node_changed(&name, node)?,
                [identifiers(node), vec![name]].concat(),
            ),
            None if key.kind() == NODES.kind => {
                let node = self.nodes.remove(&name).unwrap_or_default();
                let mut known_by = identifiers(&node);
                known_by.extend(node.zone().map(|zone| zone.to_string()));
                if self.node_of.len() > 4 * self.nodes.len() + MOST_FORMER_ADDRESSES {
                    self.node_of
                        .retain(|_, node| *node == name || self.nodes.contains_key(node));
                }
                (
                    format!("node {name} was deleted"),
                    [known_by, vec![name]].concat(),
                )
            }
            Some(Fact::Session(session)) => {
                let (node, peer) = (&session.node, session.peer);
                let state = if session.established {
                    "established"
                } else {
                    "not established"
                };
                let text = format!("frr-k8s on {node}: the session to {peer} is {state}");
                (text, vec![node.to_string(), peer.to_string()])
            }
            Some(Fact::DeletingMachine(machine)) => {
                let instance = machine.instance.iter().map(ToString::to_string);
                let subjects = instance.chain(machine.node.iter().map(ToString::to_string));
                (
                    format!("Machine {name} is being deleted"),
                    subjects.collect(),
                )
            }
            Some(Fact::ReloadFailed(why)) => (
                format!("FRR on {name} did not take its configuration: {why}"),
                vec![name],
            ),
            Some(
                Fact::FrrPodRunning
                | Fact::Running(_)
                | Fact::Workload(_)
                | Fact::Cluster(_)
                | Fact::Namespace(_)
                | Fact::NamespaceLabels(_)
                | Fact::Vm(_)
                | Fact::OtherVersion(_),
            )
            | None => {
                return None;
            }
        };
        Some(Entry::new(EntryKind::Saw, text, subjects))
    }

    /// The nodes that these addresses and instances belong to, with their addresses and zones.
    pub fn related_to(&self, subjects: &[String]) -> Vec<String> {
        let mut related = Vec::new();
        for subject in subjects {
            let owner = self.node_of.get(subject);
            related.extend(owner.cloned());
            let Some(node) = self.nodes.get(owner.unwrap_or(subject)) else {
                continue;
            };
            related.extend(node.zone().map(|zone| zone.to_string()));
            if owner.is_some() {
                related.extend(node.addresses.iter().map(ToString::to_string));
            }
        }
        related
    }

    /// Writes a node's address as `NODE (ADDRESS)`, unless the text names that node already.
    pub fn name_addresses(&self, text: &str) -> String {
        let named = text.split(' ').map(|word| match self.node_of.get(word) {
            Some(node) if !text.contains(node) => format!("{node} ({word})"),
            Some(_) | None => word.to_owned(),
        });
        named.collect::<Vec<_>>().join(" ")
    }

    /// `None` if it is as it was.
    fn node_changed(&mut self, name: &str, node: &Arc<Node>) -> Option<String> {
        for identifier in identifiers(node) {
            self.node_of.insert(identifier, name.to_owned());
        }
        match self.nodes.insert(name.to_owned(), node.clone()) {
            Some(before) if before == *node => None,
            Some(before) if before.not_ready != node.not_ready => {
                let state = if node.not_ready {
                    "not Ready"
                } else {
                    "Ready again"
                };
                Some(format!("node {name} is {state}"))
            }
            Some(before) if before.drain_mark != node.drain_mark => Some(match node.drain_mark {
                Some(mark) => format!("node {name} is {mark}"),
                None => format!("node {name} is no longer marked to be drained"),
            }),
            Some(before) if before.bad_drain_value != node.bad_drain_value => {
                Some(format!("node {name} changed its annotation {DRAIN}"))
            }
            Some(before) if before.is_cordoned != node.is_cordoned => {
                let state = if node.is_cordoned {
                    "cordoned"
                } else {
                    "uncordoned"
                };
                Some(format!("node {name} is {state}"))
            }
            Some(before)
                if before.boot != node.boot
                    && before.labels == node.labels
                    && identifiers(&before) == identifiers(node) =>
            {
                before
                    .boot
                    .as_ref()
                    .map(|_| format!("node {name} has rebooted"))
            }
            Some(before) if identifiers(&before) == identifiers(node) => {
                let mut keys: BTreeSet<_> =
                    before.labels.keys().chain(node.labels.keys()).collect();
                keys.retain(|key| before.labels.get(*key) != node.labels.get(*key));
                let changes = keys.into_iter().map(|key| match node.labels.get(key) {
                    Some(value) => format!("got the label {key}={value}"),
                    None => format!("lost the label {key}"),
                });
                Some(format!("node {name} {}", few(changes, ", ")))
            }
            Some(_) | None => {
                let zone = node
                    .zone()
                    .map_or("no zone".into(), |zone| zone.to_string());
                Some(format!(
                    "node {name} in {zone}{}: {}",
                    if node.not_ready { ", not Ready" } else { "" },
                    few(identifiers(node), ", ")
                ))
            }
        }
    }
}

/// The node's addresses and its instance.
fn identifiers(node: &Node) -> Vec<String> {
    let addresses = node.addresses.iter().map(ToString::to_string);
    addresses
        .chain(node.instance.iter().map(ToString::to_string))
        .collect()
}
