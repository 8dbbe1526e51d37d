//! Sorts the cluster's pods by network, so that the networks machine hears only of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use serde::{Deserialize, Serialize};

use super::messages::{Command, NetworksEvent, Workloads, if_changed};
use crate::{
    api::NetworkName,
    cluster::{Fact, NAMESPACES, NodeName, WORKLOADS},
    object::ObjectKey,
    runtime::{Availability, Observed},
    text::FEW,
};

/// **Guarantees** that it keeps nothing of a pod but its name and its node, and that a pod outside
/// our networks costs no other machine anything.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WorkloadIndex {
    /// Of every namespace, since a namespace can join a network after its pods have started.
    pods: BTreeMap<ObjectKey, Option<NodeName>>,
    namespaces: BTreeMap<String, NetworkName>,
    networks: BTreeMap<NetworkName, Usage>,
    pods_listed: Availability,
    namespaces_listed: Availability,
    sent_availability: Availability,
    #[serde(skip)]
    changed: BTreeSet<NetworkName>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Usage {
    pods: BTreeSet<ObjectKey>,
    pods_per_node: BTreeMap<NodeName, usize>,
    sent: Workloads,
}

impl Usage {
    fn add(&mut self, pod: &ObjectKey, node: Option<&NodeName>) {
        self.pods.insert(pod.clone());
        if let Some(node) = node {
            *self.pods_per_node.entry(node.clone()).or_default() += 1;
        }
    }

    fn remove(&mut self, pod: &ObjectKey, node: Option<&NodeName>) {
        self.pods.remove(pod);
        if let Some(node) = node
            && let Some(count @ 2..) = self.pods_per_node.remove(node)
        {
            self.pods_per_node.insert(node.clone(), count - 1);
        }
    }

    fn summary(&self) -> Workloads {
        let name =
            |pod: &ObjectKey| format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name());
        Workloads {
            nodes: self.pods_per_node.keys().cloned().collect(),
            pods: self.pods.iter().take(FEW).map(name).collect(),
            has_more: self.pods.len() > FEW,
        }
    }
}

impl WorkloadIndex {
    pub(super) fn fold(&mut self, observed: Observed<Fact>) {
        match observed {
            Observed::Kind(kind, availability) if kind.as_str() == NAMESPACES.kind => {
                self.namespaces_listed = availability
            }
            Observed::Kind(_, availability) => self.pods_listed = availability,
            Observed::Fact(key, fact) if key.kind() == NAMESPACES.kind => {
                self.set_namespace(key.name(), fact.and_then(Fact::into_network))
            }
            Observed::Fact(key, fact) => self.set_pod(key, fact),
        }
    }

    fn set_pod(&mut self, key: ObjectKey, fact: Option<Fact>) {
        let network = key.namespace().and_then(|name| self.namespaces.get(name));
        self.changed.extend(network.cloned());
        let mut usage = network.map(|network| self.networks.entry(network.clone()).or_default());
        if let (Some(node), Some(usage)) = (self.pods.remove(&key), &mut usage) {
            usage.remove(&key, node.as_ref());
        }
        if let Some(Fact::Workload(node)) = fact {
            if let Some(usage) = usage {
                usage.add(&key, node.as_ref());
            }
            self.pods.insert(key, node);
        }
    }

    fn set_namespace(&mut self, name: &str, network: Option<NetworkName>) {
        let first = ObjectKey::new(WORKLOADS.kind, Some(name), "");
        let pods = self.pods.range(first..);
        let pods = pods.take_while(|(pod, _)| pod.namespace() == Some(name));
        if let Some(before) = self.namespaces.remove(name) {
            let usage = self.networks.entry(before.clone()).or_default();
            for (pod, node) in pods.clone() {
                usage.remove(pod, node.as_ref());
            }
            self.changed.insert(before);
        }
        if let Some(network) = network {
            for (pod, node) in pods {
                self.networks
                    .entry(network.clone())
                    .or_default()
                    .add(pod, node.as_ref());
                self.changed.insert(network.clone());
            }
            self.namespaces.insert(name.to_owned(), network);
        }
    }

    pub(super) fn decide(&mut self) -> Vec<Command> {
        let mut commands = Vec::new();
        for network in mem::take(&mut self.changed) {
            let Some(usage) = self.networks.get_mut(&network) else {
                continue;
            };
            let summary = usage.summary();
            if let Some(summary) = if_changed(&mut usage.sent, summary) {
                commands.push(Command::tell(NetworksEvent::Workloads(
                    network.clone(),
                    summary,
                )));
            }
            if usage.pods.is_empty() {
                self.networks.remove(&network);
            }
        }
        let availability = if self.namespaces_listed.is_known() {
            &self.pods_listed
        } else {
            &self.namespaces_listed
        };
        if let Some(availability) = if_changed(&mut self.sent_availability, availability.clone()) {
            commands.push(Command::tell(NetworksEvent::PodsListed(availability)));
        }
        commands
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::Event;

    fn pod(namespace: &str, name: &str, node: Option<&str>) -> Observed<Fact> {
        let key = ObjectKey::new(WORKLOADS.kind, Some(namespace), name);
        Observed::Fact(key, node.map(|node| Fact::Workload(Some(node.into()))))
    }

    fn namespace(name: &str, network: Option<&str>) -> Observed<Fact> {
        let fact = network.map(|network| Fact::Namespace(network.into()));
        Observed::Fact(NAMESPACES.key(name), fact)
    }

    /// Each network that is told of, with its nodes.
    fn told(index: &mut WorkloadIndex, observed: Observed<Fact>) -> Vec<String> {
        index.fold(observed);
        let describe = |command| {
            let Command::Tell(Event::Networks(NetworksEvent::Workloads(network, pods))) = command
            else {
                panic!("{command:?}");
            };
            format!("{network} {:?}", pods.nodes)
        };
        index.decide().into_iter().map(describe).collect()
    }

    #[test]
    fn a_pod_counts_while_its_namespace_is_on_a_network() {
        let mut index = WorkloadIndex::default();
        assert!(told(&mut index, pod("team", "a", Some("n1"))).is_empty());
        assert!(told(&mut index, pod("team-b", "a", Some("n9"))).is_empty());
        assert_eq!(
            told(&mut index, namespace("team", Some("blue"))),
            ["blue {n1}"]
        );
        assert_eq!(
            told(&mut index, pod("team", "b", Some("n1"))),
            ["blue {n1}"]
        );
        assert_eq!(told(&mut index, pod("team", "a", None)), ["blue {n1}"]);
        assert_eq!(
            told(&mut index, namespace("team", Some("red"))),
            ["blue {}", "red {n1}"]
        );
        assert_eq!(told(&mut index, pod("team", "b", None)), ["red {}"]);
        assert!(index.networks.is_empty());
    }
}
