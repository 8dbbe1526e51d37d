//! Router nodes that join, leave, die, lose their address or labels, or are rejected by the cloud.

use std::sync::Arc;

use peerkeeper_protocol::{
    cloud::Provider,
    cluster::{Fact, MACHINES, Machine, NODES, Node},
    labels::ZONE_LABEL,
    object::ObjectKey,
};

use crate::{expected, instances, invariants::PersistentFault, scenario::Scenario};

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
            3 if self.provider == Provider::Gcp => return self.delete_machine(&key),
            3 | 4 => return self.remove_router(&key),
            5 => {
                self.remove_router(&key);
                let placement = self.harness.faults.placements[&key].clone();
                // After a restore, an instance that has no Node may hold the address.
                for (id, address) in instances::all(self.world()) {
                    if address == placement.address {
                        instances::remove(self.world(), &id);
                    }
                }
                return self.add_router_at(placement);
            }
            6 => {
                self.log(format_args!(
                    "the instance of {key} is terminated, and the Node stays"
                ));
                let instance = expected::instance_of(&key);
                instances::remove(self.world(), &instance);
                self.world().ec2.terminated.insert(instance);
                self.world().openshift.dead_nodes.insert(key.name().into());
                node.not_ready = true;
            }
            10 | 11 => {
                let is_stopped = self.rng().bool();
                instances::set_stopped(self.world(), &expected::instance_of(&key), is_stopped);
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
        instances::remove(self.world(), &expected::instance_of(key));
        self.world().api.set_fact(key, None);
    }

    /// The Node and the instance stay until [`Self::repair_nodes`].
    fn delete_machine(&mut self, key: &ObjectKey) {
        self.log(format_args!("the Machine of {key} is deleted"));
        let machine = Fact::DeletingMachine(Machine {
            instance: Some(expected::instance_of(key)),
            node: Some(key.name().into()),
        });
        let api = &mut self.world().api;
        api.set_fact(&MACHINES.key(key.name()), Some(machine));
    }

    fn add_fault_to_newest_router(&mut self) {
        let fault = if self.rng().bool() {
            PersistentFault::ForwardingDenied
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
        let machines = self.harness.world.api.facts_of(MACHINES.kind);
        for machine in machines.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove_router(&NODES.key(machine.name()));
            self.world().api.set_fact(&machine, None);
        }
        let dead_nodes_stay = self.rng().u8(0..3) == 0;
        for (key, _) in self.routers() {
            let (world, instance) = (self.world(), expected::instance_of(&key));
            let exists = instances::exists(world, &instance);
            if exists && !dead_nodes_stay {
                instances::set_stopped(world, &instance, false);
                world.openshift.dead_nodes.remove(&key.name().into());
            }
            if exists || (dead_nodes_stay && world.ec2.terminated.contains(&instance)) {
                self.restore_node(&key);
            } else {
                self.world().api.set_fact(&key, None);
            }
        }
    }
}
