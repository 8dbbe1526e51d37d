//! The cluster's VMs, sorted by routing, node and address.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{Fact, NodeName, Selector, VMS, Vm},
    labels::Labels,
    object::ObjectKey,
    operator::messages::HostRoutings,
    runtime::{Availability, Observed},
};

type Vms = BTreeMap<ObjectKey, Arc<Vm>>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct VmIndex {
    vms: Vms,
    namespaces: BTreeMap<String, Arc<Labels>>,
    /// By routing.
    networks: BTreeMap<ObjectKey, Network>,
    pub vms_listed: Availability,
    pub namespaces_listed: Availability,
}

/// The VMs of one routing's network.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Network {
    namespaces: Selector,
    subnets: Vec<IpNet>,
    claims: BTreeMap<IpAddr, Vec<Claim>>,
    /// The addresses that one VM claims, by the node that runs it. No set is empty.
    pub by_node: BTreeMap<NodeName, BTreeSet<IpAddr>>,
    /// The addresses that several claim.
    pub contested: BTreeSet<IpAddr>,
    /// How many VMs are not running, or have no address in the subnets.
    pub waiting: usize,
}

/// The node of a VM that has the address. `None` if the VM is not running.
type Claim = Option<NodeName>;

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Add,
    Remove,
}

impl Network {
    /// The node that runs the only VM with this address.
    pub fn node_of(&self, address: &IpAddr) -> Option<&NodeName> {
        match self.claims.get(address)?.as_slice() {
            [only] => only.as_ref(),
            _ => None,
        }
    }

    fn selects(&self, labels: Option<&Arc<Labels>>) -> bool {
        labels.is_some_and(|labels| self.namespaces.matches(labels))
    }

    fn apply(&mut self, change: Change, vm: &Vm) {
        let claim: Claim = vm.node.clone().filter(|_| vm.is_running);
        let is_inside =
            |address: &&IpAddr| self.subnets.iter().any(|subnet| subnet.contains(*address));
        let addresses: Vec<IpAddr> = vm.addresses.iter().filter(is_inside).copied().collect();
        if claim.is_none() || addresses.is_empty() {
            match change {
                Change::Add => self.waiting += 1,
                Change::Remove => self.waiting -= 1,
            }
        }
        for address in addresses {
            self.unplace(address);
            let claims = self.claims.entry(address).or_default();
            match change {
                Change::Add => {
                    // Nearly every address has one claim, and a Vec would make room for four.
                    claims.reserve_exact(1);
                    claims.push(claim.clone());
                }
                Change::Remove => {
                    if let Some(at) = claims.iter().position(|other| *other == claim) {
                        claims.swap_remove(at);
                    }
                }
            }
            self.place(address);
        }
    }

    fn unplace(&mut self, address: IpAddr) {
        self.contested.remove(&address);
        if let Some(node) = self.node_of(&address).cloned()
            && let Some(addresses) = self.by_node.get_mut(&node)
        {
            addresses.remove(&address);
            if addresses.is_empty() {
                self.by_node.remove(&node);
            }
        }
    }

    fn place(&mut self, address: IpAddr) {
        match self.claims.get(&address).map(Vec::as_slice) {
            None | Some([]) => _ = self.claims.remove(&address),
            Some([None]) => {}
            Some([Some(node)]) => {
                _ = self
                    .by_node
                    .entry(node.clone())
                    .or_default()
                    .insert(address)
            }
            Some(_) => _ = self.contested.insert(address),
        }
    }

    fn apply_to_namespace(&mut self, change: Change, vms: &Vms, namespace: &str) {
        let from_first = vms.range(ObjectKey::new(VMS.kind, Some(namespace), "")..);
        for (_, vm) in from_first.take_while(|(key, _)| key.namespace() == Some(namespace)) {
            self.apply(change, vm);
        }
    }
}

impl VmIndex {
    pub fn is_known(&self) -> bool {
        self.vms_listed.is_known() && self.namespaces_listed.is_known()
    }

    pub fn network(&self, routing: &ObjectKey) -> Option<&Network> {
        self.networks.get(routing)
    }

    pub fn fold(&mut self, observed: Observed<Fact>) {
        match observed {
            Observed::Kind(kind, availability) if kind.as_str() == VMS.kind => {
                self.vms_listed = availability
            }
            Observed::Kind(_, availability) => self.namespaces_listed = availability,
            Observed::Fact(key, fact) if key.kind() == VMS.kind => {
                self.set_vm(key, fact.and_then(Fact::into_vm))
            }
            Observed::Fact(key, fact) => {
                self.set_namespace(key.name(), fact.and_then(Fact::into_labels))
            }
        }
    }

    pub fn set_routings(&mut self, routings: &HostRoutings) {
        self.networks.retain(|key, network| {
            let routing = routings.get(key);
            routing.is_some_and(|routing| {
                routing.namespaces == network.namespaces && routing.subnets == network.subnets
            })
        });
        for (key, routing) in routings {
            if self.networks.contains_key(key) {
                continue;
            }
            let mut network = Network {
                namespaces: routing.namespaces.clone(),
                subnets: routing.subnets.clone(),
                ..Network::default()
            };
            for (namespace, labels) in &self.namespaces {
                if network.selects(Some(labels)) {
                    network.apply_to_namespace(Change::Add, &self.vms, namespace);
                }
            }
            self.networks.insert(key.clone(), network);
        }
    }

    fn set_vm(&mut self, key: ObjectKey, vm: Option<Arc<Vm>>) {
        let before = self.vms.remove(&key);
        let labels = key.namespace().and_then(|name| self.namespaces.get(name));
        for network in self
            .networks
            .values_mut()
            .filter(|network| network.selects(labels))
        {
            if let Some(before) = &before {
                network.apply(Change::Remove, before);
            }
            if let Some(vm) = &vm {
                network.apply(Change::Add, vm);
            }
        }
        self.vms.extend(vm.map(|vm| (key, vm)));
    }

    fn set_namespace(&mut self, name: &str, labels: Option<Arc<Labels>>) {
        let before = self.namespaces.remove(name);
        for network in self.networks.values_mut() {
            match (
                network.selects(before.as_ref()),
                network.selects(labels.as_ref()),
            ) {
                (false, true) => network.apply_to_namespace(Change::Add, &self.vms, name),
                (true, false) => network.apply_to_namespace(Change::Remove, &self.vms, name),
                (true, true) | (false, false) => {}
            }
        }
        self.namespaces
            .extend(labels.map(|labels| (name.to_owned(), labels)));
    }
}
