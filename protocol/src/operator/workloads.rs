//! Sorts the cluster's pods by network, so that the networks machine hears only of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::messages::{Command, NetworksEvent, Workloads, WorkloadsEvent, if_changed};
use crate::{
    cluster::{
        Fact, NAMESPACES, NodeName, PRIMARY_NAMESPACES, Selector, WORKLOADS, ovn::network_key,
    },
    labels::Labels,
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
    namespaces: BTreeMap<String, Namespace>,
    /// How each referenced network picks its namespaces.
    selectors: BTreeMap<ObjectKey, Selector>,
    networks: BTreeMap<ObjectKey, Usage>,
    pods_listed: Availability,
    namespaces_listed: Availability,
    labels_listed: Availability,
    sent_availability: Availability,
    #[serde(skip)]
    changed: BTreeSet<ObjectKey>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Namespace {
    /// The network of ours that its label names.
    named: Option<ObjectKey>,
    /// They are followed only once a network is referenced.
    labels: Option<Arc<Labels>>,
    /// The networks that its pods count for. OVN gives it only one, but does not say which.
    networks: Vec<ObjectKey>,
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
    pub(super) fn fold(&mut self, event: WorkloadsEvent) {
        match event {
            WorkloadsEvent::Observed(Observed::Kind(kind, availability)) => {
                let listed = match kind.as_str() {
                    kind if kind == NAMESPACES.kind => &mut self.namespaces_listed,
                    kind if kind == PRIMARY_NAMESPACES.kind => &mut self.labels_listed,
                    _ => &mut self.pods_listed,
                };
                *listed = availability;
            }
            WorkloadsEvent::Observed(Observed::Fact(key, fact)) if key.kind() == WORKLOADS.kind => {
                self.set_pod(key, fact)
            }
            WorkloadsEvent::Observed(Observed::Fact(key, fact)) => self.set_namespace(&key, fact),
            WorkloadsEvent::Selector(network, selector) => {
                self.selectors.remove(&network);
                self.selectors
                    .extend(selector.map(|selector| (network, selector)));
                for name in Vec::from_iter(self.namespaces.keys().cloned()) {
                    self.assign_networks(&name);
                }
            }
        }
    }

    fn set_pod(&mut self, key: ObjectKey, fact: Option<Fact>) {
        let before = self.pods.remove(&key);
        if let Some(Fact::Workload(node)) = fact {
            self.pods.insert(key.clone(), node);
        }
        let namespace = key.namespace().and_then(|name| self.namespaces.get(name));
        for network in namespace.iter().flat_map(|namespace| &namespace.networks) {
            let usage = self.networks.entry(network.clone()).or_default();
            if let Some(node) = &before {
                usage.remove(&key, node.as_ref());
            }
            if let Some(node) = self.pods.get(&key) {
                usage.add(&key, node.as_ref());
            }
            self.changed.insert(network.clone());
        }
    }

    fn set_namespace(&mut self, key: &ObjectKey, fact: Option<Fact>) {
        let namespace = self.namespaces.entry(key.name().to_owned()).or_default();
        if key.kind() == NAMESPACES.kind {
            let name = fact.and_then(Fact::into_network);
            namespace.named = name.map(|name| network_key(name.as_str()));
        } else {
            namespace.labels = fact.and_then(Fact::into_labels);
        }
        self.assign_networks(key.name());
    }

    /// Moves a namespace's pods to the networks that it belongs to now.
    fn assign_networks(&mut self, name: &str) {
        let Some(namespace) = self.namespaces.get_mut(name) else {
            return;
        };
        let selecting = self.selectors.iter().filter(|(network, selector)| {
            let labels = namespace.labels.as_ref();
            namespace.named.as_ref() != Some(network)
                && labels.is_some_and(|labels| selector.matches(labels))
        });
        let networks = namespace
            .named
            .iter()
            .chain(selecting.map(|(network, _)| network));
        let networks: Vec<ObjectKey> = networks.cloned().collect();
        let before = mem::replace(&mut namespace.networks, networks.clone());
        if namespace.named.is_none() && namespace.labels.is_none() {
            self.namespaces.remove(name);
        }
        if before == networks {
            return;
        }

        let first = ObjectKey::new(WORKLOADS.kind, Some(name), "");
        let pods = self.pods.range(first..);
        for (pod, node) in pods.take_while(|(pod, _)| pod.namespace() == Some(name)) {
            for network in &before {
                self.networks
                    .entry(network.clone())
                    .or_default()
                    .remove(pod, node.as_ref());
            }
            for network in &networks {
                self.networks
                    .entry(network.clone())
                    .or_default()
                    .add(pod, node.as_ref());
            }
        }
        self.changed.extend(before.into_iter().chain(networks));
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
        let availability = if !self.namespaces_listed.is_known() {
            &self.namespaces_listed
        } else if !self.labels_listed.is_known() && !self.selectors.is_empty() {
            &self.labels_listed
        } else {
            &self.pods_listed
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
    use crate::{
        cluster::{CUDNS, ovn::NETWORK_PREFIX},
        operator::Event,
    };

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
        told_after(index, WorkloadsEvent::Observed(observed))
    }

    fn told_after(index: &mut WorkloadIndex, event: WorkloadsEvent) -> Vec<String> {
        index.fold(event);
        let describe = |command| {
            let Command::Tell(Event::Networks(NetworksEvent::Workloads(network, pods))) = command
            else {
                panic!("{command:?}");
            };
            format!(
                "{} {:?}",
                network.name().trim_start_matches(NETWORK_PREFIX),
                pods.nodes
            )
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

    #[test]
    fn a_referenced_network_has_the_pods_that_its_own_selector_picks() {
        let mut index = WorkloadIndex::default();
        let labels: Labels = [("team".into(), "db".into())].into();
        let fact = Fact::NamespaceLabels(Arc::new(labels.clone()));
        told(
            &mut index,
            Observed::Fact(PRIMARY_NAMESPACES.key("db"), Some(fact)),
        );
        assert!(told(&mut index, pod("db", "a", Some("n1"))).is_empty());

        let selector = Selector::read(&serde_json::json!({"matchLabels": labels}));
        let reference = |selector| WorkloadsEvent::Selector(CUDNS.key("own"), selector);
        assert_eq!(
            told_after(&mut index, reference(Some(selector))),
            ["own {n1}"]
        );
        assert_eq!(told_after(&mut index, reference(None)), ["own {}"]);
    }
}
