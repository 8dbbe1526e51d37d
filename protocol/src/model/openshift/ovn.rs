//! A model of OVN-Kubernetes. It accepts or refuses networks and advertisements, and generates
//! per-node copies of FRRConfigurations.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ipnet::IpNet;
use serde_json::json;

use super::OpenShift;
use crate::{
    Time,
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Metadata, Selector,
        ovn::{Network, Verdict, advertisement_selectors},
    },
    labels::Labels,
    model::{
        ApiServer,
        rules::{
            LabelledNode,
            advertisement::{Advertisement, COPY_PREFIX, Generated, NotAccepted, Origin},
            merge::Denial,
        },
    },
    object::{Object, ObjectKey},
};

const FINALIZER: &str = "k8s.ovn.org/user-defined-network-protection";

/// A network that OVN has set up.
struct CreatedNetwork {
    labels: Labels,
    subnets: Vec<IpNet>,
}

impl OpenShift {
    /// Returns the prefixes that the advertisements select.
    pub(super) fn run_ovn(
        &mut self,
        api: &mut ApiServer,
        nodes: &[LabelledNode],
        now: Time,
    ) -> BTreeSet<IpNet> {
        let networks = self.create_networks(api);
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
        let mut prefixes = BTreeSet::new();
        for (key, object) in &advertisements {
            let selectors = advertisement_selectors(object);
            let selected = networks.iter().filter(|network| {
                selectors
                    .iter()
                    .any(|selector| selector.matches(&network.labels))
            });
            let advertisement = Advertisement {
                name: key.name(),
                sources: Selector::read(
                    &object.content.value()["spec"]["frrConfigurationSelector"],
                ),
                prefixes: selected
                    .flat_map(|network| &network.subnets)
                    .map(IpNet::trunc)
                    .collect(),
            };
            self.advertise(api, &advertisement, nodes, now);
            if !self.refuses_advertisements {
                prefixes.extend(advertisement.prefixes);
            }
        }
        prefixes
    }

    fn create_networks(&self, api: &mut ApiServer) -> Vec<CreatedNetwork> {
        let mut created = Vec::new();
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
            if accepted {
                created.push(CreatedNetwork {
                    labels: Metadata::of(&object).labels,
                    subnets: network.subnets,
                });
            }
        }
        created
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
