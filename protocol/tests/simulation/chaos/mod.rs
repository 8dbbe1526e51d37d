//! Fault injection: outages, and changes made by users, other controllers and the cloud.

mod cloud;
mod cluster;
mod edits;
mod maintenance;
mod nodes;
mod outages;
mod pods;
mod references;
mod router;
mod vms;

use std::time::Duration;

use peerkeeper_protocol::{api::PAUSED, cloud::Provider, object::ObjectKey};
use serde_json::json;

use crate::{expected, scenario::Scenario};

const OTHER_FINALIZER: &str = "example.com/audit";

impl Scenario {
    fn any_object(&mut self, kind: &str) -> Option<ObjectKey> {
        let objects = self.harness.world.api.objects_of(kind);
        let ours =
            objects.filter(|(key, _)| key.name() != "stranger" && !key.name().starts_with("ovnk-"));
        let ours: Vec<_> = ours
            .map(|(key, object)| (object.version, key.clone()))
            .collect();
        // The most recently written object is the most likely to be in a race.
        let chosen = if self.rng().bool() {
            ours.into_iter().max()
        } else {
            self.rng().choice(ours)
        };
        chosen.map(|(_, key)| key)
    }

    fn random_duration(&mut self, max_seconds: u64) -> Duration {
        Duration::from_millis(self.rng().u64(0..max_seconds * 1000))
    }

    /// Injects one fault or external change of any kind.
    pub fn inject_any_fault(&mut self) {
        let kinds = if self.has_vms { 57 } else { 43 };
        match self.rng().u8(0..kinds) {
            0..=7 => self.inject_outage(),
            8..=12 => self.disturb(Self::churn_nodes),
            13..=16 => self.churn_routings(),
            17..=20 => self.churn_config(),
            21..=23 => self.disturb(Self::drift_cluster),
            24..=27 if self.provider != Provider::Aws => self.disturb(Self::drift_router),
            24..=26 => self.disturb(Self::drift_cloud),
            27 => self.disturb(Self::change_topology),
            28 => self.disturb(Self::remove_or_restore_a_crd),
            29 => self.corrupt_spec(),
            30..=33 => self.churn_pods(),
            34 => self.fail_or_mend_a_feed(),
            35 | 36 => self.disturb(Self::back_up_or_restore),
            43..=52 => self.churn_vms(),
            53.. => self.churn_references(),
            _ => self.do_maintenance(),
        }
        // Sometimes hide the change from the watches, so that a relist races the calls in flight.
        if self.rng().u8(0..8) == 0 {
            self.log(format_args!(
                "every watch misses that, and lists again at once"
            ));
            self.after_external_change();
            self.interrupt_watches(u32::MAX, Duration::ZERO);
        }
    }

    /// Injects a fault that can take sessions or routes away behind the operator's back.
    fn disturb(&mut self, inject: fn(&mut Self)) {
        self.harness.faults.disturbed = self.now();
        inject(self);
    }

    /// Removes whatever would keep the operator from converging. A session, a network, a routing's
    /// spec or a node may stay broken, and a route server deleted. The status must then report
    /// that.
    pub fn repair(&mut self) {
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
        let config = expected::config_key(self.api);
        if self.world().api.objects.contains_key(&config) {
            self.put(&config, &expected::valid_selector());
        }
        self.mend_feeds();
        self.repair_nodes();
        self.repair_router();
        if self.rng().bool() {
            self.remove_all_pods();
        }
        let openshift = &mut self.world().openshift;
        openshift.skips_install = false;
        openshift.networks_in_use.clear();
        if self.rng().bool() {
            self.world().openshift.broken_sessions.clear();
            self.world().openshift.refused_networks.clear();
            self.harness.faults.persistent_faults.clear();
        }
    }
}
