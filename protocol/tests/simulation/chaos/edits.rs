//! Edits that users make to the configuration and the routings.

use peerkeeper_protocol::{
    api::{HOLD_TIME, ORPHAN, PAUSED, Platform},
    bgp::Liveness,
    cloud::Provider,
    object::{ObjectKey, Uid},
};
use serde_json::json;

use crate::{
    expected,
    invariants::DisruptionBudget,
    router,
    scenario::{SERVERS, Scenario},
};

impl Scenario {
    fn delete_routing(&mut self, key: &ObjectKey) {
        self.log(format_args!("{key} is deleted"));
        let uid: Uid = self.world().api.objects[key].uid.clone();
        self.harness.faults.deleted_routings.insert(uid.clone());
        if self.world().api.objects[key].status.value()["phase"] != "Ready"
            && self.rng().u8(0..4) == 0
        {
            self.log(format_args!(
                "which no finalizer holds back, so that its network may stay"
            ));
            self.world()
                .api
                .edit(key, |object| object.finalizers.clear());
            self.orphaning_routings.push(uid);
        }
        self.world().api.delete(key);
    }

    pub(super) fn churn_routings(&mut self) {
        match (
            self.rng().u8(0..8),
            self.any_object(self.api.names().routing_kind),
        ) {
            (0..=2, Some(key)) => self.delete_routing(&key),
            (3, Some(key)) if !self.world().api.objects[&key].deleting => {
                let annotation = if self.rng().bool() { PAUSED } else { ORPHAN };
                self.log(format_args!("{key} is annotated {annotation}"));
                self.put(
                    &key,
                    &json!({"metadata": {"annotations": {annotation: "true"}}}),
                );
                let uid = self.world().api.objects[&key].uid.clone();
                self.orphaning_routings
                    .extend((annotation == ORPHAN).then_some(uid));
            }
            _ => self.create_routing(),
        }
    }

    pub(super) fn churn_config(&mut self) {
        let key = expected::config_key(self.api);
        if !self.world().api.objects.contains_key(&key) {
            return self.create_config();
        }
        let spec = match self.rng().u8(0..9) {
            0 | 1 => json!({"bgp": {"localASN": 65001 + self.rng().u32(0..3)}}),
            2 | 3 => {
                json!({"bgp": {"livenessDetection": self.rng().choice(["bfd", "bgp-keepalive"])}})
            }
            4..=6 => {
                let servers = self
                    .rng()
                    .choice([&SERVERS[..], &SERVERS[..1], &SERVERS[1..], &[]])
                    .unwrap();
                self.platform(servers)
            }
            7 => {
                self.log(format_args!("the configuration is paused"));
                return self.put(
                    &key,
                    &json!({"metadata": {"annotations": {PAUSED: "true"}}}),
                );
            }
            _ => return self.delete_config(),
        };
        self.edit_config(&spec);
    }

    fn delete_config(&mut self) {
        self.log(format_args!("the configuration is deleted"));
        let key = expected::config_key(self.api);
        self.world().api.delete(&key);
        self.harness.faults.plan_changed = self.harness.faults.plan_changed.max(self.now());
    }

    pub fn delete_everything(&mut self) {
        let routings: Vec<_> = self
            .harness
            .world
            .api
            .objects_of(self.api.names().routing_kind)
            .map(|(key, _)| key.clone())
            .collect();
        self.delete_config();
        self.remove_all_pods();
        for key in &routings {
            self.delete_routing(key);
        }
        self.after_external_change();
    }

    /// Writes a spec that cannot be parsed, which the original operator's looser CRDs allow.
    pub(super) fn corrupt_spec(&mut self) {
        let names = self.api.names();
        let (kind, spec) = if self.rng().bool() {
            (
                names.config_kind,
                json!({"routerNodeSelector": {"router": 7}}),
            )
        } else {
            (
                names.routing_kind,
                json!({"network": {"subnets": ["nonsense"]}}),
            )
        };
        // No CRD lets a reference be edited.
        let Some(key) = self
            .any_object(kind)
            .filter(|key| !key.name().starts_with("reference"))
        else {
            return;
        };
        self.log(format_args!("{key} gets {spec}"));
        self.put(&key, &json!({"spec": spec}));
    }

    /// Whether the configuration is Ready in a cloud, and nothing there stands in the way of a change.
    pub fn is_healthy_in_cloud(&self) -> bool {
        let (world, tag) = (&self.harness.world, expected::tag(self.api));
        let Some((config, spec)) = expected::config(world, self.api) else {
            return false;
        };
        matches!(spec.platform, Platform::Cloud(_))
            && !config.deleting
            && config.status.value()["phase"] == "Ready"
            && (world.ec2.servers.len() == SERVERS.len() || router::exists(world))
            && self.harness.faults.persistent_faults.is_empty()
            && world
                .ec2
                .live_peers()
                .all(|peer| peer.tag == Some(tag.clone()))
    }

    /// Makes an edit that drops sessions, and sets the disruption budget that the operator must
    /// keep to. Returns false, with no edit, unless the cluster is healthy.
    pub fn begin_disruptive_edit(&mut self) -> bool {
        let Some((_, spec)) = expected::config(&self.harness.world, self.api) else {
            return false;
        };
        let Platform::Cloud(aws) = &spec.platform else {
            return false;
        };
        if !self.is_healthy_in_cloud() {
            return false;
        }
        self.world().openshift.broken_sessions.clear();
        let (budget, edit) = match self.rng().u8(0..4) {
            3 => {
                self.annotate_config(HOLD_TIME, Some("12s"));
                (DisruptionBudget::OneNode, json!({}))
            }
            0 if self.provider == Provider::Azure => (
                DisruptionBudget::OneNode,
                json!({"bgp": {"localASN": 65100}}),
            ),
            0 => (
                DisruptionBudget::OneNode,
                json!({"bgp": {"localASN": 4_200_000_000_u32}}),
            ),
            1 => {
                let liveness = if spec.liveness == Liveness::Bfd {
                    "bgp-keepalive"
                } else {
                    "bfd"
                };
                (
                    DisruptionBudget::OneNode,
                    json!({"bgp": {"livenessDetection": liveness}}),
                )
            }
            _ => (
                DisruptionBudget::NoNodes,
                self.platform(if aws.route_servers[0].as_str() == SERVERS[0] {
                    &SERVERS[1..]
                } else {
                    &SERVERS[..1]
                }),
            ),
        };
        self.harness.faults.disruption_budget = Some((
            budget,
            expected::nodes_with_a_session(&mut self.harness.world),
        ));
        self.edit_config(&edit);
        self.after_external_change();
        true
    }
}
