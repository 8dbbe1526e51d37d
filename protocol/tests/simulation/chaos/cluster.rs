//! What other controllers and administrators do to the cluster.

use peerkeeper_protocol::{
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, NETWORK, NODE_STATES, SESSIONS},
    runtime::Availability,
};
use serde_json::json;

use super::OTHER_FINALIZER;
use crate::{oracle, scene::Scene};

impl Scene {
    pub(super) fn drift_in_the_cluster(&mut self) {
        let names = self.api.names();
        let kind = self
            .rng()
            .choice([
                FRR_CONFIGURATIONS.kind,
                CUDNS.kind,
                ADVERTISEMENTS.kind,
                NETWORK.kind,
                names.routing_kind,
            ])
            .unwrap();
        let (Some(key), choice) = (self.any_object(kind), self.rng().u8(0..5)) else {
            return;
        };
        self.tell(format_args!("someone meddles with {key} in way {choice}"));
        let name = key.name().to_owned();
        match choice {
            _ if kind == NETWORK.kind => self.put(&key, &json!({"spec": {"defaultNetwork": null}})),
            _ if kind == names.routing_kind => self.world().api.edit(&key, |object| {
                object.finalizers.insert(0, OTHER_FINALIZER.into());
                object.status = json!({"phase": "Ready", "conditions": [{"type": "Audited", "status": "True"}]}).into();
            }),
            0 => self.world().api.delete(&key),
            1 => self.put(&key, &json!({"metadata": {"labels": {"advertise": null, "team": "blue"}}})),
            2 if kind == CUDNS.kind => _ = self.world().openshift.refused.insert(name),
            3 if kind == CUDNS.kind => _ = self.world().openshift.in_use.insert(name),
            _ if kind == FRR_CONFIGURATIONS.kind => self.put(&key, &json!({"spec": {"nodeSelector": {"matchLabels": {"rack": "7"}}}})),
            _ => self.put(&key, &json!({"spec": {"namespaceSelector": {"matchLabels": {"x": "y"}}, "nodeSelector": {"matchLabels": {"x": "y"}}}})),
        }
    }

    /// A CRD is deleted, and all its objects with it; or the network operator is let put it back.
    pub(super) fn remove_or_restore_a_crd(&mut self) {
        if std::mem::take(&mut self.world().openshift.installs_nothing) {
            return self.tell(format_args!("the CRDs may come back"));
        }
        let kind = self
            .rng()
            .choice([FRR_CONFIGURATIONS, ADVERTISEMENTS, SESSIONS, NODE_STATES])
            .unwrap()
            .kind;
        let (stays_away, gap) = (self.rng().bool(), self.seconds(5));
        self.tell(format_args!(
            "the CRD of {kind} is deleted (it stays away: {stays_away})"
        ));
        let api = &mut self.world().api;
        for key in api
            .objects_of(kind)
            .map(|(key, _)| key.clone())
            .collect::<Vec<_>>()
        {
            api.delete(&key);
        }
        api.facts.retain(|key, _| key.kind() != kind);
        api.unlisted.insert(kind.into(), Availability::Missing);
        self.world().openshift.installs_nothing = stays_away;
        self.harness.break_watches(|other| other == kind, gap);
    }

    pub(super) fn back_up_or_restore(&mut self) {
        let key = oracle::config_key(self.api);
        // A backup from before the operator knew of its peers would rightly leave them behind.
        let noted = |api: &peerkeeper_protocol::model::ApiServer| {
            api.objects
                .get(&key)
                .filter(|config| config.content.as_str().contains("peerkeeper.io/region"))
                .map(|config| config.uid.clone())
        };
        let Some(mut backup) = self.backup.take().filter(|backup| {
            noted(backup).is_some() && noted(backup) == noted(&self.harness.world.api)
        }) else {
            self.backup = Some(self.world().api.clone());
            return;
        };
        self.tell(format_args!(
            "etcd is restored to version {}",
            backup.version
        ));
        backup.uids = self.world().api.uids;
        backup.take_changes();
        self.world().api = backup;
        let (now, gap) = (self.now(), self.seconds(5));
        self.blind(u32::MAX, gap);
        let faults = &mut self.harness.faults;
        (faults.restored, faults.plan_changed) = (true, faults.plan_changed.max(now));
        faults.forget_versions();
    }
}
