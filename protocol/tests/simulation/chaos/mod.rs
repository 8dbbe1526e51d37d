//! What users, other controllers, AWS and bad luck do.

mod cloud;
mod cluster;
mod edits;
mod nodes;
mod outages;

use std::time::Duration;

use peerkeeper_protocol::{api::PAUSED, object::ObjectKey};
use serde_json::json;

use crate::{oracle, scene::Scene};

const OTHER_FINALIZER: &str = "example.com/audit";

impl Scene {
    fn any_object(&mut self, kind: &str) -> Option<ObjectKey> {
        let objects = self.harness.world.api.objects_of(kind);
        let ours =
            objects.filter(|(key, _)| key.name() != "stranger" && !key.name().starts_with("ovnk-"));
        let ours: Vec<_> = ours
            .map(|(key, object)| (object.version, key.clone()))
            .collect();
        // The one that was written last is the likeliest to be in a race.
        let chosen = if self.rng().bool() {
            ours.into_iter().max()
        } else {
            self.rng().choice(ours)
        };
        chosen.map(|(_, key)| key)
    }

    fn seconds(&mut self, most: u64) -> Duration {
        Duration::from_millis(self.rng().u64(0..most * 1000))
    }

    /// Anything at all.
    pub fn upset(&mut self) {
        match self.rng().u8(0..32) {
            0..=7 => self.hinder(),
            8..=12 => self.churn_nodes(),
            13..=16 => self.churn_routings(),
            17..=20 => self.churn_config(),
            21..=23 => self.drift_in_the_cluster(),
            24..=26 => self.drift_in_the_cloud(),
            27 => self.change_topology(),
            28 => self.remove_or_restore_a_crd(),
            29 => self.garble(),
            _ => self.back_up_or_restore(),
        }
        // No event tells of it, and a listing races whatever is in flight.
        if self.rng().u8(0..8) == 0 {
            self.tell(format_args!(
                "every watch misses that, and lists again at once"
            ));
            self.take_stock();
            self.blind(u32::MAX, Duration::ZERO);
        }
    }

    /// Takes away whatever would keep the operator from finishing. A session, a network, a routing's spec or a node
    /// may stay bad, and a route server gone: the status must then say so.
    pub fn mend(&mut self) {
        let names = self.api.names();
        let api = &self.harness.world.api;
        let resources: Vec<_> = api
            .objects_of(names.config_kind)
            .chain(api.objects_of(names.routing_kind))
            .map(|(key, _)| key.clone())
            .collect();
        for key in resources {
            self.put(&key, &json!({"metadata": {"annotations": {PAUSED: null}}}));
            self.world().api.edit(&key, |object| {
                object
                    .finalizers
                    .retain(|finalizer| finalizer != OTHER_FINALIZER)
            });
        }
        let config = oracle::config_key(self.api);
        if self.world().api.objects.contains_key(&config) {
            self.put(&config, &oracle::legible_selector());
        }
        self.mend_nodes();
        let openshift = &mut self.world().openshift;
        openshift.installs_nothing = false;
        openshift.in_use.clear();
        if self.rng().bool() {
            self.world().openshift.broken.clear();
            self.world().openshift.refused.clear();
            self.harness.faults.curses.clear();
        }
    }
}
