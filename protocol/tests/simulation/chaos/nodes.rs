//! Router nodes that join, leave, die, lose their address or labels, or are rejected by AWS.

use std::sync::Arc;

use peerkeeper_protocol::{
    cluster::{Fact, Node},
    labels::ZONE_LABEL,
    model::World,
    object::ObjectKey,
};

use crate::{expected, invariants::PersistentFault, scenario::Scenario};

impl Scenario {
    fn routers(&self) -> Vec<(ObjectKey, Node)> {
        expected::routers(&self.harness.world)
            .map(|(key, node)| (key.clone(), (**node).clone()))
            .collect()
    }

    pub(super) fn churn_nodes(&mut self) {
        let (zones, routers) = (self.zones, self.routers());
        let zone = self.rng().usize(0..zones);
        let Some((key, mut node)) = self.rng().choice(routers) else {
            return self.add_router(zone);
        };
        match self.rng().u8(0..13) {
            0 | 1 => return self.add_router(zone),
            2 => {
                self.add_router(zone);
                return self.add_fault_to_newest_router();
            }
            3 | 4 => return self.remove_router(&key),
            5 => {
                self.remove_router(&key);
                let placement = self.harness.faults.placements[&key].clone();
                // After a restore, an instance that has no Node may hold the address.
                self.world()
                    .ec2
                    .instances
                    .retain(|_, interface| interface.address != Some(placement.address));
                return self.add_router_at(placement);
            }
            6 => {
                self.log(format_args!(
                    "the instance of {key} is terminated, and the Node stays"
                ));
                let instance = expected::instance_of(&key);
                self.world().ec2.instances.remove(&instance);
                self.world().ec2.terminated.insert(instance);
                self.world().openshift.dead_nodes.insert(key.name().into());
                node.not_ready = true;
            }
            10 | 11 => {
                let is_stopped = self.rng().bool();
                if let Some(interface) = self
                    .world()
                    .ec2
                    .instances
                    .get_mut(&expected::instance_of(&key))
                {
                    interface.details.is_stopped = is_stopped;
                }
                self.world().openshift.dead_nodes.insert(key.name().into());
                node.not_ready = true;
            }
            7 | 8 => node.addresses.clear(),
            9 => _ = node.labels.remove(ZONE_LABEL),
            _ => _ = node.labels.remove("router"),
        }
        self.log(format_args!("{key} becomes {node:?}"));
        self.world()
            .api
            .set_fact(&key, Some(Fact::Node(Arc::new(node))));
    }

    fn remove_router(&mut self, key: &ObjectKey) {
        self.log(format_args!("{key} is terminated"));
        self.world()
            .ec2
            .instances
            .remove(&expected::instance_of(key));
        self.world().api.set_fact(key, None);
    }

    fn add_fault_to_newest_router(&mut self) {
        let fault = if self.rng().bool() {
            PersistentFault::SourceDestCheckDenied
        } else {
            PersistentFault::OverQuota
        };
        let placements = self.harness.faults.placements.values();
        let address = placements
            .max_by_key(|placement| placement.joined)
            .unwrap()
            .address;
        self.log(format_args!("{address} gets a persistent fault: {fault:?}"));
        self.harness.faults.persistent_faults.insert(address, fault);
    }

    pub(super) fn repair_nodes(&mut self) {
        let dead_nodes_stay = self.rng().u8(0..3) == 0;
        for (key, _) in self.routers() {
            let World { ec2, openshift, .. } = self.world();
            let instance = expected::instance_of(&key);
            if let Some(interface) = ec2
                .instances
                .get_mut(&instance)
                .filter(|_| !dead_nodes_stay)
            {
                interface.details.is_stopped = false;
                openshift.dead_nodes.remove(&key.name().into());
            }
            if ec2.instances.contains_key(&instance)
                || (dead_nodes_stay && ec2.terminated.contains(&instance))
            {
                self.restore_node(&key);
            } else {
                self.world().api.set_fact(&key, None);
            }
        }
    }
}
