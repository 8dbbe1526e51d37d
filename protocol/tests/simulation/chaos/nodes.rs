//! Router nodes that come, go, lose their details, or cannot be served.

use std::sync::Arc;

use peerkeeper_protocol::{
    cluster::{Fact, Node},
    labels::ZONE_LABEL,
    object::ObjectKey,
};

use crate::{oracle, referee::Curse, scene::Scene};

impl Scene {
    fn routers(&self) -> Vec<(ObjectKey, Node)> {
        oracle::routers(&self.harness.world)
            .map(|(key, node)| (key.clone(), (**node).clone()))
            .collect()
    }

    pub(super) fn churn_nodes(&mut self) {
        let (zones, routers) = (self.zones, self.routers());
        let zone = self.rng().usize(0..zones);
        let Some((key, mut node)) = self.rng().choice(routers) else {
            return self.add_router(zone);
        };
        match self.rng().u8(0..11) {
            0 | 1 => return self.add_router(zone),
            2 => {
                self.add_router(zone);
                return self.curse_newest_router();
            }
            3 | 4 => return self.remove_router(&key),
            5 => {
                self.remove_router(&key);
                let home = self.harness.faults.homes[&key].clone();
                // After a restore, an instance that has no Node may hold the address.
                self.world()
                    .ec2
                    .instances
                    .retain(|_, interface| interface.address != Some(home.address));
                return self.add_router_at(home);
            }
            6 => {
                self.tell(format_args!(
                    "the instance of {key} is terminated, and the Node stays"
                ));
                self.world()
                    .ec2
                    .instances
                    .remove(&oracle::instance_of(&key));
                return;
            }
            7 | 8 => node.addresses.clear(),
            9 => _ = node.labels.remove(ZONE_LABEL),
            _ => _ = node.labels.remove("router"),
        }
        self.tell(format_args!("{key} becomes {node:?}"));
        self.world()
            .api
            .set_fact(&key, Some(Fact::Node(Arc::new(node))));
    }

    fn remove_router(&mut self, key: &ObjectKey) {
        self.tell(format_args!("{key} is terminated"));
        self.world().ec2.instances.remove(&oracle::instance_of(key));
        self.world().api.set_fact(key, None);
    }

    fn curse_newest_router(&mut self) {
        let curse = if self.rng().bool() {
            Curse::CheckDenied
        } else {
            Curse::OverQuota
        };
        let homes = self.harness.faults.homes.values();
        let address = homes.max_by_key(|home| home.joined).unwrap().address;
        self.tell(format_args!("{address} is cursed: {curse:?}"));
        self.harness.faults.curses.insert(address, curse);
    }

    pub(super) fn mend_nodes(&mut self) {
        for (key, _) in self.routers() {
            if self
                .world()
                .ec2
                .instances
                .contains_key(&oracle::instance_of(&key))
            {
                self.make_whole(&key);
            } else {
                self.world().api.set_fact(&key, None);
            }
        }
    }
}
