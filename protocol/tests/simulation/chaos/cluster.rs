//! Changes that other controllers and administrators make to the cluster.

use peerkeeper_protocol::{
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, NETWORK, NODE_STATES, SESSIONS},
    runtime::Availability,
};
use serde_json::json;

use super::OTHER_FINALIZER;
use crate::{expected, scenario::Scenario};

impl Scenario {
    pub(super) fn drift_cluster(&mut self) {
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
        self.log(format_args!("someone changes {key} (variant {choice})"));
        let name = key.name().to_owned();
        match choice {
            _ if kind == NETWORK.kind => self.put(&key, &json!({"spec": {"defaultNetwork": null}})),
            _ if kind == names.routing_kind => self.world().api.edit(&key, |object| {
                object.finalizers.insert(0, OTHER_FINALIZER.into());
                let audited = json!({"type": "Audited", "status": "True"});
                object.status = json!({"phase": "Ready", "conditions": [audited]}).into();
            }),
            0 => self.world().api.delete(&key),
            1 => {
                let labels = json!({"advertise": null, "team": "blue"});
                self.put(&key, &json!({"metadata": {"labels": labels}}));
            }
            2 if kind == CUDNS.kind => _ = self.world().openshift.refused_networks.insert(name),
            3 if kind == CUDNS.kind => _ = self.world().openshift.networks_in_use.insert(name),
            _ if kind == FRR_CONFIGURATIONS.kind => {
                let selector = json!({"matchLabels": {"rack": "7"}});
                self.put(&key, &json!({"spec": {"nodeSelector": selector}}));
            }
            _ => {
                let selector = json!({"matchLabels": {"x": "y"}});
                let spec = json!({"namespaceSelector": selector, "nodeSelector": selector});
                self.put(&key, &json!({"spec": spec}));
            }
        }
    }

    /// Deletes a CRD with all its objects, or lets the network operator reinstall it.
    pub(super) fn remove_or_restore_a_crd(&mut self) {
        if std::mem::take(&mut self.world().openshift.skips_install) {
            return self.log(format_args!("the CRDs may come back"));
        }
        let kind = self
            .rng()
            .choice([FRR_CONFIGURATIONS, ADVERTISEMENTS, SESSIONS, NODE_STATES])
            .unwrap()
            .kind;
        let (stays_deleted, gap) = (self.rng().bool(), self.random_duration(5));
        self.log(format_args!(
            "the CRD of {kind} is deleted (it stays away: {stays_deleted})"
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
        self.world().openshift.skips_install = stays_deleted;
        self.harness.break_watches(|other| other == kind, gap);
    }

    pub(super) fn back_up_or_restore(&mut self) {
        self.mend_feeds();
        let key = expected::config_key(self.api);
        // Restore only a backup that records the region. With an older one, the operator could not
        // find its peers and would rightly leak them.
        let uid_with_region = |api: &peerkeeper_protocol::model::ApiServer| {
            api.objects
                .get(&key)
                .filter(|config| config.content.as_str().contains("peerkeeper.io/region"))
                .map(|config| config.uid.clone())
        };
        let Some(mut backup) = self.backup.take().filter(|backup| {
            uid_with_region(backup).is_some()
                && uid_with_region(backup) == uid_with_region(&self.harness.world.api)
        }) else {
            self.backup = Some(self.world().api.clone());
            return;
        };
        self.log(format_args!(
            "etcd is restored to version {}",
            backup.version
        ));
        backup.uids = self.world().api.uids;
        backup.take_changes();
        self.world().api = backup;
        // Each kind is listed again at a time of its own.
        let (now, gap, longer) = (
            self.now(),
            self.random_duration(5),
            self.random_duration(20),
        );
        let late_kinds = self.rng().u32(..);
        self.interrupt_watches(u32::MAX, gap);
        self.interrupt_watches(late_kinds, gap + longer);
        let faults = &mut self.harness.faults;
        (faults.restored, faults.plan_changed) = (true, faults.plan_changed.max(now));
        faults.forget_versions();
    }
}
