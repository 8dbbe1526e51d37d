//! A model of OVN-Kubernetes. It accepts or refuses networks and advertisements, and generates
//! per-node copies of FRRConfigurations.

use std::{collections::BTreeMap, sync::Arc};

use ipnet::IpNet;
use serde_json::json;

use super::OpenShift;
use crate::{
    Time,
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Metadata,
        ovn::{Network, Verdict, advertisement_selectors, source_selector},
    },
    model::{
        ApiServer,
        rules::{
            LabelledNode,
            advertisement::{Advertisement, COPY_PREFIX, Generated, NotAccepted, Origin},
            frr_spec::FrrSpec,
            merge::Denial,
        },
    },
    object::{Object, ObjectKey},
};

const FINALIZER: &str = "k8s.ovn.org/user-defined-network-protection";

impl OpenShift {
    pub(super) fn run_ovn(&mut self, api: &mut ApiServer, nodes: &[LabelledNode], now: Time) {
        self.create_networks(api);
        let advertisements = snapshot(api, ADVERTISEMENTS.kind);
        for copy in self.configurations(api) {
            let is_orphan = copy.origin.is_some()
                && advertisements
                    .iter()
                    .all(|(key, _)| !copy.is_copy_for(key.name()));
            if is_orphan {
                api.delete(&FRR_CONFIGURATIONS.key(&copy.name));
            }
        }

        self.frozen_advertisements.clear();
        self.unstored_copies.clear();
        for (key, object) in &advertisements {
            let advertisement = self.read_advertisement(api, key.name(), object);
            self.advertise(api, &advertisement, nodes, now);
        }
    }

    /// With the subnets of the networks that it selects and that OVN has set up.
    pub(super) fn read_advertisement<'a>(
        &self,
        api: &ApiServer,
        name: &'a str,
        object: &Object,
    ) -> Advertisement<'a> {
        let selectors = advertisement_selectors(object);
        let is_selected = |(key, network): &(&ObjectKey, &Arc<Object>)| {
            let labels = Metadata::of(network).labels;
            !self.refused_networks.contains(key.name())
                && selectors.iter().any(|selector| selector.matches(&labels))
        };
        let networks = api.objects_of(CUDNS.kind).filter(is_selected);
        let subnets = networks.flat_map(|(_, network)| Network::read(network, "", &[]).subnets);
        Advertisement {
            name,
            sources: source_selector(object),
            prefixes: subnets.map(|subnet| IpNet::trunc(&subnet)).collect(),
        }
    }

    /// The copies of each source that has good ones. No bad source stops another's.
    pub(super) fn copies_of_good_sources(
        &mut self,
        api: &ApiServer,
        advertisement: &Advertisement,
        nodes: &[LabelledNode],
    ) -> Vec<FrrSpec> {
        let sources = self.configurations(api);
        let copies = sources
            .iter()
            .flat_map(|source| advertisement.copies(&[source], nodes));
        copies.flatten().map(|copy| copy.spec).collect()
    }

    fn create_networks(&self, api: &mut ApiServer) {
        for (key, object) in snapshot(api, CUDNS.kind) {
            if object.deleting && !self.networks_in_use.contains(key.name()) {
                api.edit(&key, |object| {
                    object.finalizers.retain(|finalizer| finalizer != FINALIZER)
                });
                continue;
            }
            if !object.deleting && !object.has_finalizer(FINALIZER) {
                api.edit(&key, |object| object.finalizers.push(FINALIZER.into()));
            }
            let network = Network::read(&object, "", &[]);
            let accepted = !self.refused_networks.contains(key.name());
            if network.verdict == Verdict::Awaited
                || (network.verdict == Verdict::Accepted) != accepted
            {
                let reason = if accepted { "Accepted" } else { "Refused" };
                set_condition(api, &key, "NetworkCreated", reason, "");
            }
        }
    }

    fn advertise(
        &mut self,
        api: &mut ApiServer,
        advertisement: &Advertisement,
        nodes: &[LabelledNode],
        now: Time,
    ) {
        let outcome = if self.refuses_advertisements {
            Err(NotAccepted::Other(String::new()))
        } else if self.makes_no_copies {
            let copies = self.copies_of_good_sources(api, advertisement, nodes);
            self.unstored_copies.extend(copies);
            Ok(Vec::new())
        } else {
            let configurations = self.configurations(api);
            advertisement.copies(
                &configurations.iter().map(Arc::as_ref).collect::<Vec<_>>(),
                nodes,
            )
        };
        if outcome.as_ref().is_err_and(NotAccepted::freezes_copies) {
            self.frozen_advertisements
                .insert(advertisement.name.to_owned());
        } else if self
            .write_copies(
                api,
                advertisement.name,
                outcome.as_deref().unwrap_or_default(),
                now,
            )
            .is_err()
        {
            // OVN gives up on a failed write before it updates the status.
            return;
        }
        let key = ADVERTISEMENTS.key(advertisement.name);
        match outcome {
            Ok(_) => set_condition(api, &key, "Accepted", "Accepted", ""),
            Err(refusal) => set_condition(
                api,
                &key,
                "Accepted",
                refusal.reason(),
                &refusal.to_string(),
            ),
        }
    }

    fn write_copies(
        &mut self,
        api: &mut ApiServer,
        advertisement: &str,
        wanted: &[Generated],
        now: Time,
    ) -> Result<(), Denial> {
        let mut missing: BTreeMap<&Origin, &Generated> =
            wanted.iter().map(|copy| (&copy.origin, copy)).collect();
        let mut writes = Vec::new();
        for existing in self
            .configurations(api)
            .iter()
            .filter(|found| found.is_copy_for(advertisement))
        {
            match existing
                .origin
                .as_ref()
                .and_then(|origin| missing.remove(origin))
            {
                Some(copy) if copy.spec == existing.spec => {}
                Some(copy) => writes.push((existing.name.clone(), copy)),
                None => api.delete(&FRR_CONFIGURATIONS.key(&existing.name)),
            }
        }
        for (Origin { source, node, .. }, copy) in missing {
            writes.push((
                format!("{COPY_PREFIX}{advertisement}-{source}-{node}"),
                copy,
            ));
        }
        for (name, copy) in writes {
            self.admit_spec(api, &name, &copy.spec)?;
            let key = FRR_CONFIGURATIONS.key(&name);
            // `put` merges, so an update would keep what the new copy no longer has.
            api.edit(&key, |object| object.content = copy.content().into());
            api.put(&key, &copy.content(), now);
        }
        Ok(())
    }
}

fn snapshot(api: &ApiServer, kind: &str) -> Vec<(ObjectKey, Arc<Object>)> {
    api.objects_of(kind)
        .map(|(key, object)| (key.clone(), object.clone()))
        .collect()
}

/// The condition is true if its reason is `Accepted`.
fn set_condition(api: &mut ApiServer, key: &ObjectKey, kind: &str, reason: &str, message: &str) {
    api.edit(key, |object| {
        let condition = json!({
            "type": kind,
            "status": if reason == "Accepted" { "True" } else { "False" },
            "reason": reason,
            "message": message,
            "observedGeneration": object.generation,
        });
        object.status = json!({"conditions": [condition]}).into();
    });
}
