//! Single faults on a healthy cluster, each with a check of its own.

use std::{collections::BTreeSet, time::Duration};

use peerkeeper_protocol::{
    api::DRAIN,
    bgp::Asn,
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, NAMESPACES, NODES, NodeName, WORKLOADS, crd_of,
        host_routes,
    },
    object::{ObjectKey, Uid},
};
use serde_json::json;

use crate::{expected, invariants::DisruptionBudget, router, scenario::Scenario};

impl Scenario {
    fn run_for(&mut self, seconds: u64) -> Result<(), String> {
        self.after_external_change();
        let end = self.now() + Duration::from_secs(seconds);
        self.run_until(|_| end)
    }

    fn keys_of(&self, kind: &str) -> Vec<ObjectKey> {
        let objects = self.harness.world.api.objects_of(kind);
        objects.map(|(key, _)| key.clone()).collect()
    }

    /// What the operator cannot see for a minute must no longer be Ready.
    pub fn try_going_blind(&mut self) -> Result<(), String> {
        if !self.is_healthy_in_cloud() {
            return Ok(());
        }
        let names = self.api.names();
        let (config, routing) = (names.config_kind, names.routing_kind);
        let cases = [
            (None, config),
            (None, routing),
            (Some(config), config),
            (Some(NODES.kind), config),
            (Some(FRR_CONFIGURATIONS.kind), config),
            (Some(routing), routing),
            (Some(CUDNS.kind), routing),
            (Some(ADVERTISEMENTS.kind), routing),
            (Some(NAMESPACES.kind), routing),
            (Some(WORKLOADS.kind), routing),
        ];
        let (feed, affected) = self.rng().choice(cases).unwrap();
        // The cloud's outage shows at the next tick, once each of its calls has failed.
        let seconds = feed.map_or(self.resync.as_secs() + 100, |_| 60);
        match feed {
            Some(kind) => self.fail_feed(kind),
            None => {
                self.harness.faults.cloud_down_until = self.now() + Duration::from_secs(seconds)
            }
        }
        self.run_for(seconds)?;
        let mut objects = self.harness.world.api.objects_of(affected);
        match objects.find(|(_, object)| object.status.value()["phase"] == "Ready") {
            Some((key, _)) => Err(format!(
                "{key} is Ready, though {} cannot be read",
                feed.unwrap_or("the cloud")
            )),
            None => Ok(()),
        }
    }

    /// Under the new ASN sessions come up and announce nothing. The rollout must halt at one node.
    pub fn try_a_silent_asn(&mut self) -> Result<(), String> {
        let world = &self.harness.world;
        if !self.is_healthy_in_cloud()
            || !expected::has_routes(world)
            || expected::routers(world).count() < 2
        {
            return Ok(());
        }
        let routings = world.api.objects_of(self.api.names().routing_kind);
        if !routings
            .into_iter()
            .any(|(_, routing)| routing.status.value()["phase"] == "Ready")
        {
            return Ok(());
        }
        let before = expected::config(world, self.api).unwrap().1.local_asn;
        let silent = Asn(64999);
        self.world().openshift.silent_asns.insert(silent);
        let nodes = expected::nodes_with_a_session(self.world());
        self.harness.faults.disruption_budget = Some((DisruptionBudget::OneNode, nodes));
        self.edit_config(&json!({"bgp": {"localASN": silent}}));
        for _ in 0..10 {
            self.run_for(60)?;
            if !expected::has_routes(self.world()) {
                return Err("a rollout went on until no route was left".into());
            }
        }
        self.edit_config(&json!({"bgp": {"localASN": before}}));
        Ok(())
    }

    /// Cordons come and go, perhaps during a rollout. Without one, no node may lose its sessions,
    /// and in the end every cordoned node must be drained, unless it is the last to announce.
    pub fn try_maintenance(&mut self) -> Result<(), String> {
        if !self.is_ready() || self.world().announcers().is_empty() {
            return Ok(());
        }
        self.annotate_config(DRAIN, None);
        let had_session = expected::nodes_with_a_session(self.world());
        let is_rolling_out = self.rng().bool() && self.begin_disruptive_edit();
        // A drained node may be moved along with another.
        self.harness.faults.disruption_budget =
            (!is_rolling_out).then_some((DisruptionBudget::NoNodes, had_session));
        let length = Duration::from_secs(self.rng().u64(5..90));
        self.run_with_faults(length, Self::inject_outage_or_cordon)?;
        self.settle()?;
        if is_rolling_out || !expected::sees_sessions(&self.harness.world, self.api) {
            return Ok(());
        }

        let announcing: BTreeSet<NodeName> =
            self.world().announcers().into_values().flatten().collect();
        let unmarked: BTreeSet<NodeName> = expected::routers(&self.harness.world)
            .filter(|(_, node)| node.drain_mark.is_none())
            .map(|(key, _)| key.name().into())
            .collect();
        if announcing != unmarked && !(unmarked.is_empty() && announcing.len() == 1) {
            return Err(format!(
                "{announcing:?} announce, and {unmarked:?} are not cordoned"
            ));
        }
        if !self.is_ready() {
            return Err("a drain left the configuration not Ready".into());
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        let config = expected::config(&self.harness.world, self.api);
        config.is_some_and(|(config, _)| {
            !config.deleting && config.status.value()["phase"] == "Ready"
        })
    }

    /// Every resource is deleted along with its CRD, or with the propagation policy Orphan.
    pub fn try_orphaning_everything(&mut self) -> Result<(), String> {
        let names = self.api.names();
        let is_deleting = |key: &ObjectKey| self.harness.world.api.objects[key].deleting;
        let resources = [
            self.keys_of(names.routing_kind),
            self.keys_of(names.config_kind),
        ]
        .concat();
        if !self.is_healthy_in_cloud() || resources.iter().any(is_deleting) {
            return Ok(());
        }
        let before = self.what_carries_traffic();
        let with_crds = self.rng().bool();
        self.log(format_args!(
            "everything is deleted (with the CRDs: {with_crds})"
        ));
        self.harness.faults.is_orphaning = true;
        let api = &mut self.world().api;
        for key in &resources {
            if with_crds {
                api.deleting_crds = [names.configs(), names.routings()]
                    .iter()
                    .map(crd_of)
                    .collect();
                api.delete(key);
            } else {
                // The garbage collector takes its finalizer off at once.
                api.edit(key, |object| {
                    object.deleting = true;
                    object.finalizers.push("orphan".into());
                });
                api.edit(key, |object| {
                    object.finalizers.retain(|finalizer| finalizer != "orphan")
                });
            }
        }
        self.run_for(60)?;
        if let Some(key) = resources
            .iter()
            .find(|key| self.harness.world.api.objects.contains_key(key))
        {
            return Err(format!("the deletion of {key} never finished"));
        }
        let after = self.what_carries_traffic();
        // A routing that had lost a conflict may still make its network as the winner goes.
        if before.1 != after.1 || before.0.iter().any(|uid| !after.0.contains(uid)) {
            return Err(format!(
                "an orphaning deletion left {after:?} of {before:?}"
            ));
        }
        Ok(())
    }

    /// The objects' UIDs, and the number of peers. Host routes go, since nothing would move them.
    fn what_carries_traffic(&self) -> (Vec<Uid>, usize) {
        let world = &self.harness.world;
        let kinds = [CUDNS.kind, ADVERTISEMENTS.kind, FRR_CONFIGURATIONS.kind];
        let objects = kinds
            .into_iter()
            .flat_map(|kind| world.api.objects_of(kind));
        let alive = objects.filter(|(key, object)| !object.deleting && !host_routes::is_key(key));
        (
            alive.map(|(_, object)| object.uid.clone()).collect(),
            world.ec2.live_peers().count() + router::names(world).count(),
        )
    }
}
