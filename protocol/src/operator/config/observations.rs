//! What the config actor knows of the objects that it only reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    cloud::ClusterId,
    cluster::{self, Fact, Node, NodeName, Session},
    object::ObjectKey,
    runtime::{Availability, Observed, Source},
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Observations {
    kinds: BTreeMap<String, Availability>,
    pub nodes: BTreeMap<NodeName, Arc<Node>>,
    pub running_pods: BTreeSet<ObjectKey>,
    pub sessions: BTreeMap<ObjectKey, Session>,
    pub failed_reloads: BTreeMap<NodeName, String>,
    /// Kept if the object goes: without it, every peer of ours would be a stranger's.
    pub cluster: Option<ClusterId>,
    pub unserved_configs: BTreeSet<ObjectKey>,
}

impl Observations {
    pub fn availability(&self, source: &Source) -> &Availability {
        self.kinds
            .get(source.kind)
            .unwrap_or(&Availability::Unknown)
    }

    /// Returns whether a session came up or was lost.
    pub fn fold(&mut self, observed: Observed<Fact>) -> bool {
        let (key, fact) = match observed {
            Observed::Fact(key, fact) => (key, fact),
            Observed::Kind(kind, availability) => {
                self.kinds.insert(kind.to_string(), availability);
                return false;
            }
        };
        let was_up = self
            .sessions
            .remove(&key)
            .is_some_and(|session| session.established);
        let is_up = matches!(&fact, Some(Fact::Session(session)) if session.established);
        let name = NodeName::from(key.name());
        match fact {
            Some(Fact::Node(node)) => _ = self.nodes.insert(name, node),
            Some(Fact::FrrPodRunning) => _ = self.running_pods.insert(key),
            Some(Fact::Session(session)) => _ = self.sessions.insert(key, session),
            Some(Fact::ReloadFailed(why)) => _ = self.failed_reloads.insert(name, why),
            Some(Fact::Cluster(id)) => self.cluster = Some(id),
            Some(Fact::Unserved(_)) => _ = self.unserved_configs.insert(key),
            Some(Fact::Namespace(_)) => {}
            None if key.kind() == cluster::NODES.kind => _ = self.nodes.remove(&name),
            None if key.kind() == cluster::NODE_STATES.kind => {
                _ = self.failed_reloads.remove(&name)
            }
            None => {
                _ = (
                    self.running_pods.remove(&key),
                    self.unserved_configs.remove(&key),
                )
            }
        }
        was_up != is_up
    }

    /// Whether a node changed in nothing but labels that are not among `keys`.
    pub fn is_noise(&self, observed: &Observed<Fact>, keys: &BTreeSet<String>) -> bool {
        let Observed::Fact(key, Some(Fact::Node(new))) = observed else {
            return false;
        };
        self.nodes.get(&key.name().into()).is_some_and(|old| {
            (&old.addresses, &old.instance) == (&new.addresses, &new.instance)
                && keys
                    .iter()
                    .all(|key| old.labels.get(key) == new.labels.get(key))
        })
    }
}
