//! What the config machine knows of the objects that it only reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    cloud::ClusterId,
    cluster::{Fact, Machine, NODE_STATES, NODES, Node, NodeName, Running, Session},
    object::ObjectKey,
    runtime::{Availability, Observed, Source},
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ClusterFacts {
    kinds: BTreeMap<String, Availability>,
    pub nodes: BTreeMap<NodeName, Arc<Node>>,
    /// The frr-k8s pods.
    pub running_pods: BTreeSet<ObjectKey>,
    pub sessions: BTreeMap<ObjectKey, Session>,
    pub failed_reloads: BTreeMap<NodeName, String>,
    pub running: BTreeMap<NodeName, Arc<Running>>,
    /// It is kept if its object goes, since without it no peer could be recognised as ours.
    pub cluster: Option<ClusterId>,
    pub other_version_configs: BTreeSet<ObjectKey>,
    #[serde(default)]
    pub deleting_machines: BTreeMap<ObjectKey, Machine>,
}

impl ClusterFacts {
    pub fn availability(&self, source: &Source) -> &Availability {
        self.kinds
            .get(source.kind)
            .unwrap_or(&Availability::Unknown)
    }

    pub fn is_listed(&self, source: &Source) -> bool {
        *self.availability(source) == Availability::Listed
    }

    /// Returns whether a session came up or went down.
    pub fn fold(&mut self, observed: Observed<Fact>) -> bool {
        match observed {
            Observed::Kind(kind, availability) => {
                self.kinds.insert(kind.to_string(), availability);
                false
            }
            Observed::Fact(key, fact) => {
                let was_up = self.is_established(&key);
                self.remove(&key);
                if let Some(fact) = fact {
                    self.insert(key.clone(), fact);
                }
                was_up != self.is_established(&key)
            }
        }
    }

    /// Whether a node changed in nothing but labels that are not among `label_keys`.
    pub fn is_noise(&self, observed: &Observed<Fact>, label_keys: &BTreeSet<String>) -> bool {
        let Observed::Fact(key, Some(Fact::Node(new))) = observed else {
            return false;
        };
        let Some(old) = self.nodes.get(&key.name().into()) else {
            return false;
        };
        // Every field is named, so that a new one cannot count as noise by accident.
        let Node {
            labels,
            addresses,
            instance,
            not_ready,
            drain_mark,
            bad_drain_value,
            is_cordoned,
            boot,
        } = new.as_ref();
        *addresses == old.addresses
            && *instance == old.instance
            && *not_ready == old.not_ready
            && *drain_mark == old.drain_mark
            && *bad_drain_value == old.bad_drain_value
            && *is_cordoned == old.is_cordoned
            && *boot == old.boot
            && label_keys
                .iter()
                .all(|key| labels.get(key) == old.labels.get(key))
    }

    fn is_established(&self, key: &ObjectKey) -> bool {
        self.sessions
            .get(key)
            .is_some_and(|session| session.established)
    }

    fn insert(&mut self, key: ObjectKey, fact: Fact) {
        match fact {
            Fact::Node(node) => _ = self.nodes.insert(key.name().into(), node),
            Fact::FrrPodRunning => _ = self.running_pods.insert(key),
            Fact::Session(session) => _ = self.sessions.insert(key, session),
            Fact::ReloadFailed(why) => _ = self.failed_reloads.insert(key.name().into(), why),
            Fact::Cluster(id) => self.cluster = Some(id),
            Fact::OtherVersion(_) => _ = self.other_version_configs.insert(key),
            Fact::Running(running) => _ = self.running.insert(key.name().into(), running),
            Fact::DeletingMachine(machine) => _ = self.deleting_machines.insert(key, machine),
            Fact::Namespace(_) | Fact::NamespaceLabels(_) | Fact::Workload(_) | Fact::Vm(_) => {}
        }
    }

    fn remove(&mut self, key: &ObjectKey) {
        // Every field is named, so that a new kind of fact cannot be left in for good.
        let Self {
            kinds: _,
            cluster: _,
            nodes,
            running_pods,
            sessions,
            failed_reloads,
            running,
            other_version_configs,
            deleting_machines,
        } = self;
        if key.kind() == NODES.kind {
            nodes.remove(&key.name().into());
        }
        if key.kind() == NODE_STATES.kind {
            failed_reloads.remove(&key.name().into());
            running.remove(&key.name().into());
        }
        running_pods.remove(key);
        sessions.remove(key);
        other_version_configs.remove(key);
        deleting_machines.remove(key);
    }
}
