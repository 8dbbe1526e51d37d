//! Planned work on the router nodes: cordons, and the annotations that bear on them.

use std::sync::Arc;

use peerkeeper_protocol::{
    api::{DRAIN, HOLD_TIME},
    cloud::Provider,
    cluster::{DrainMark, Fact},
    object::ObjectKey,
};
use serde_json::json;

use crate::{expected, scenario::Scenario};

impl Scenario {
    pub fn set_cordon(&mut self, key: &ObjectKey, is_cordoned: bool) {
        let Some(Fact::Node(mut node)) = self.world().api.facts.get(key).cloned() else {
            return;
        };
        self.log(format_args!("{key} is cordoned: {is_cordoned}"));
        Arc::make_mut(&mut node).drain_mark = is_cordoned.then_some(DrainMark::Cordoned);
        Arc::make_mut(&mut node).is_cordoned = is_cordoned;
        let now = self.now();
        self.harness.faults.cordons_changed.insert(key.clone(), now);
        self.world().api.set_fact(key, Some(Fact::Node(node)));
    }

    pub fn toggle_a_cordon(&mut self) {
        let routers = expected::routers(&self.harness.world);
        let routers: Vec<_> = routers
            .map(|(key, node)| (key.clone(), node.drain_mark))
            .collect();
        if let Some((key, mark)) = self.rng().choice(routers) {
            self.set_cordon(&key, mark.is_none());
        }
    }

    pub fn annotate_config(&mut self, annotation: &str, value: Option<&str>) {
        let key = expected::config_key(self.api);
        if self.world().api.objects.contains_key(&key) {
            self.log(format_args!(
                "the configuration gets {annotation}={value:?}"
            ));
            self.put(
                &key,
                &json!({"metadata": {"annotations": {annotation: value}}}),
            );
        }
    }

    pub(super) fn do_maintenance(&mut self) {
        match self.rng().u8(0..8) {
            0 | 1 => {
                let values = [Some("9s"), Some("30s"), Some("soon"), None];
                let value = self.rng().choice(values).unwrap();
                self.annotate_config(HOLD_TIME, value);
            }
            2 => {
                let value = self.rng().bool().then_some("false");
                self.annotate_config(DRAIN, value);
                if self.provider == Provider::Gcp {
                    self.harness.faults.disturbed = self.now();
                }
            }
            _ => self.toggle_a_cordon(),
        }
    }

    /// Cordons come and go while the operator is obstructed.
    pub fn inject_outage_or_cordon(&mut self) {
        if self.rng().bool() {
            self.toggle_a_cordon();
        } else {
            self.inject_outage();
        }
    }
}
