//! The pods of each network, and whether their nodes forward.

use std::{collections::BTreeMap, mem};

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use crate::{
    cluster::NodeName,
    object::ObjectKey,
    operator::messages::{NodeForwarding, Workloads},
    runtime::Availability,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Pods {
    pub availability: Availability,
    /// The cluster's pods are followed only once they matter.
    pub is_requested: bool,
    /// Likewise for the namespaces' labels, by which a referenced network picks its pods.
    pub labels_are_requested: bool,
    /// By network. None of them is empty.
    workloads: BTreeMap<ObjectKey, Workloads>,
    pub forwarding: NodeForwarding,
}

impl Pods {
    /// `None` if the network has no pod.
    pub fn of(&self, network: &ObjectKey) -> Option<&Workloads> {
        self.workloads.get(network)
    }

    pub fn set(&mut self, network: ObjectKey, workloads: Workloads) {
        if workloads.pods.is_empty() {
            self.workloads.remove(&network);
        } else {
            self.workloads.insert(network, workloads);
        }
    }

    /// Returns the networks that this affects.
    pub fn set_forwarding(&mut self, forwarding: NodeForwarding) -> Vec<ObjectKey> {
        let before = mem::replace(&mut self.forwarding, forwarding);
        let has_changed = |node: &NodeName| before.get(node) != self.forwarding.get(node);
        let networks = self.workloads.iter();
        networks
            .filter(|(_, workloads)| workloads.nodes.iter().any(has_changed))
            .map(|(network, _)| network.clone())
            .collect()
    }

    /// The nodes that run a pod of one of our networks, each with whether it may be changed for that.
    pub fn nodes(&self, catalog: &Catalog) -> BTreeMap<NodeName, bool> {
        let mut nodes = BTreeMap::new();
        for (network, workloads) in &self.workloads {
            let Some(entry) = catalog
                .networks
                .get(network)
                .filter(|entry| entry.tally.advertised() > 0)
            else {
                continue;
            };
            let is_paused = catalog
                .user_of(entry)
                .is_some_and(|(_, routing)| routing.lifecycle.paused);
            for node in &workloads.nodes {
                *nodes.entry(node.clone()).or_default() |= !is_paused;
            }
        }
        nodes
    }
}
