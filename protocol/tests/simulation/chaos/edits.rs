//! What users do to the configuration and the routings.

use peerkeeper_protocol::{
    api::{ORPHAN, PAUSED, Platform},
    bgp::Liveness,
    object::{ObjectKey, Uid},
};
use serde_json::json;

use crate::{
    oracle,
    referee::Allowance,
    scene::{SERVERS, Scene},
};

impl Scene {
    fn delete_routing(&mut self, key: &ObjectKey) {
        self.tell(format_args!("{key} is deleted"));
        let uid: Uid = self.world().api.objects[key].uid.clone();
        self.harness.faults.deleted_routings.insert(uid.clone());
        if self.world().api.objects[key].status.value()["phase"] != "Ready"
            && self.rng().u8(0..4) == 0
        {
            self.tell(format_args!(
                "which no finalizer holds back, so that its network may stay"
            ));
            self.world()
                .api
                .edit(key, |object| object.finalizers.clear());
            self.orphaning.push(uid);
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
                self.tell(format_args!("{key} is annotated {annotation}"));
                self.put(
                    &key,
                    &json!({"metadata": {"annotations": {annotation: "true"}}}),
                );
                let uid = self.world().api.objects[&key].uid.clone();
                self.orphaning.extend((annotation == ORPHAN).then_some(uid));
            }
            _ => self.create_routing(),
        }
    }

    pub(super) fn churn_config(&mut self) {
        let key = oracle::config_key(self.api);
        if !self.world().api.objects.contains_key(&key) {
            return self.create_config();
        }
        let spec = match self.rng().u8(0..9) {
            0 | 1 => json!({"bgp": {"localASN": 65001 + self.rng().u32(0..3)}}),
            2 | 3 if !self.may_change_liveness() => return,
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
                self.tell(format_args!("the configuration is paused"));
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
        self.tell(format_args!("the configuration is deleted"));
        let key = oracle::config_key(self.api);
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
        for key in &routings {
            self.delete_routing(key);
        }
        self.take_stock();
    }

    /// Leaves a spec that cannot be read, as the original's looser CRDs allow.
    pub(super) fn garble(&mut self) {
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
        let Some(key) = self.any_object(kind) else {
            return;
        };
        self.tell(format_args!("{key} gets {spec}"));
        self.put(&key, &json!({"spec": spec}));
    }

    /// On a cluster where everything works, makes an edit that drops sessions, and holds the operator to its limits.
    pub fn begin_careful_edit(&mut self) -> bool {
        let Some((config, spec)) = oracle::config(&self.harness.world, self.api) else {
            return false;
        };
        let Platform::Cloud(aws) = &spec.platform else {
            return false;
        };
        let tag = oracle::tag(self.api);
        if config.deleting
            || config.status.value()["phase"] != "Ready"
            || self.world().ec2.servers.len() < SERVERS.len()
            || !self.harness.faults.curses.is_empty()
            || self
                .world()
                .ec2
                .live_peers()
                .any(|peer| peer.tag != Some(tag.clone()))
        {
            return false;
        }
        self.world().openshift.broken.clear();
        let (allowance, edit) = match self.rng().u8(0..3) {
            0 => (
                Allowance::OneZone,
                json!({"bgp": {"localASN": 4_200_000_000_u32}}),
            ),
            1 if self.may_change_liveness() => (
                Allowance::OneLoneNode,
                json!({"bgp": {"livenessDetection": if spec.liveness == Liveness::Bfd { "bgp-keepalive" } else { "bfd" }}}),
            ),
            _ => (
                Allowance::Nothing,
                self.platform(if aws.route_servers[0].as_str() == SERVERS[0] {
                    &SERVERS[1..]
                } else {
                    &SERVERS[..1]
                }),
            ),
        };
        self.harness.faults.careful = Some((
            allowance,
            oracle::nodes_with_a_session(&mut self.harness.world),
        ));
        self.edit_config(&edit);
        self.take_stock();
        true
    }
}
