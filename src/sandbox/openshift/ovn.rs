//! OVN-Kubernetes: its verdicts on networks and advertisements, and its copies of FRR's settings.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::mirror::{Seen, Write, converge};
use super::{FRR_NAMESPACE, Knobs};
use crate::sandbox::json::{condition, items, name_of, selects, text};
use crate::sandbox::paths::{ADVERTISEMENTS, FRR_CONFIGURATIONS, NETWORKS, NODES};

const FINALIZER: &str = "k8s.ovn.org/user-defined-network-protection";
const COPY_PREFIX: &str = "ovnk-generated-";
const COPY_LABEL: &str = "k8s.ovn.org/route-advertisements";

/// Whether OVN generated this FRRConfiguration.
pub fn is_copy(configuration: &Value) -> bool {
    name_of(configuration).starts_with(COPY_PREFIX)
}

pub(super) fn serve_networks(seen: &Seen, knobs: &Knobs) -> Vec<Write> {
    seen.all(NETWORKS).into_iter().filter_map(|network| serve_network(network, knobs)).collect()
}

fn serve_network(network: &Value, knobs: &Knobs) -> Option<Write> {
    let name = name_of(network);
    let mut finalizers: Vec<&str> = items(&network["metadata"]["finalizers"]).iter().map(text).collect();
    let deleted = !network["metadata"]["deletionTimestamp"].is_null();
    let in_use = knobs.networks_in_use.contains(name);
    match (deleted, finalizers.contains(&FINALIZER)) {
        (false, false) => finalizers.push(FINALIZER),
        (true, true) if !in_use => finalizers.retain(|finalizer| *finalizer != FINALIZER),
        (true, false) => return None,
        (_, true) => return judge_network(network, deleted, knobs),
    }
    let version = &network["metadata"]["resourceVersion"];
    let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
    Some(Write::Patch { collection: NETWORKS, name: name.to_owned(), patch })
}

fn judge_network(network: &Value, deleted: bool, knobs: &Knobs) -> Option<Write> {
    const FAILED: &str = "NetworkAttachmentDefinitionSyncError";
    let (holds, reason, message) = match knobs.refused_networks.get(name_of(network)) {
        _ if deleted => (false, FAILED, "network in use by the following pods: [example/web-0]"),
        Some(message) => (false, FAILED, message.as_str()),
        None => (true, "NetworkAttachmentDefinitionCreated", "the attachments are created"),
    };
    let verdict = new_condition("NetworkCreated", holds, reason, message);
    publish(NETWORKS, network, &verdict, json!({}))
}

pub(super) fn serve_advertisements(seen: &Seen, knobs: &Knobs) -> Vec<Write> {
    let (mut copies, sources): (Vec<&Value>, Vec<&Value>) =
        seen.all(FRR_CONFIGURATIONS).into_iter().partition(|found| is_copy(found));
    let mut writes = Vec::new();
    let mut wanted = Vec::new();
    for advertisement in seen.all(ADVERTISEMENTS) {
        let name = name_of(advertisement);
        let prefixes = advertised_prefixes(advertisement, seen, knobs);
        let selector = &advertisement["spec"]["frrConfigurationSelector"];
        let selected: Vec<&Value> = sources.iter().copied().filter(|source| selects(selector, source)).collect();
        let (reason, message) = if let Some(message) = &knobs.advertisement_refusal {
            // An error freezes the copies as they are.
            copies.retain(|copy| copy["metadata"]["labels"][COPY_LABEL] != name);
            ("ConfigurationError", message.as_str())
        } else if prefixes.is_empty() {
            ("ConfigurationPending", "configuration pending: no networks selected")
        } else if selected.is_empty() {
            ("ConfigurationPending", "configuration pending: no FRRConfigurations selected")
        } else {
            for source in selected {
                for node in seen.all(NODES) {
                    if selects(&source["spec"]["nodeSelector"], node) {
                        wanted.push(copy_for(name, source, name_of(node), &prefixes));
                    }
                }
            }
            ("Accepted", "the advertisement is valid")
        };
        writes.extend(judge_advertisement(advertisement, reason, message));
    }
    writes.extend(converge(FRR_CONFIGURATIONS, &copies, wanted, "/spec"));
    writes
}

fn judge_advertisement(advertisement: &Value, reason: &str, message: &str) -> Option<Write> {
    let accepted = reason == "Accepted";
    let mut verdict = new_condition("Accepted", accepted, reason, message);
    verdict["observedGeneration"] = advertisement["metadata"]["generation"].clone();
    let summary = if accepted { reason.to_owned() } else { format!("Not Accepted: {message}") };
    publish(ADVERTISEMENTS, advertisement, &verdict, json!({"status": summary}))
}

fn advertised_prefixes(advertisement: &Value, seen: &Seen, knobs: &Knobs) -> Vec<Value> {
    let selectors = items(&advertisement["spec"]["networkSelectors"]);
    let mut prefixes = Vec::new();
    for network in seen.all(NETWORKS) {
        let selected = selectors
            .iter()
            .any(|selector| selects(&selector["clusterUserDefinedNetworkSelector"]["networkSelector"], network));
        if selected && !knobs.refused_networks.contains_key(name_of(network)) {
            prefixes.extend_from_slice(items(&network["spec"]["network"]["layer2"]["subnets"]));
        }
    }
    prefixes
}

/// The source's settings for one node, with the prefixes added. It inherits no label.
fn copy_for(advertisement: &str, source: &Value, node: &str, prefixes: &[Value]) -> Value {
    let origin = format!("{advertisement}/{}/{node}", name_of(source));
    let mut hasher = DefaultHasher::new();
    origin.hash(&mut hasher);

    let mut spec = source["spec"].clone();
    spec["nodeSelector"] = json!({"matchLabels": {"kubernetes.io/hostname": node}});
    if let Some(Value::Array(routers)) = spec.pointer_mut("/bgp/routers") {
        for router in routers {
            router["prefixes"] = Value::Array(prefixes.to_vec());
        }
    }
    json!({
        "apiVersion": "frrk8s.metallb.io/v1beta1",
        "kind": "FRRConfiguration",
        "metadata": {
            "name": format!("{COPY_PREFIX}{:x}", hasher.finish()),
            "namespace": FRR_NAMESPACE,
            "labels": {COPY_LABEL: advertisement},
            "annotations": {COPY_LABEL: origin},
        },
        "spec": spec,
    })
}

fn new_condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": format!("{:.0}", Timestamp::now()),
    })
}

/// Writes `status` with the condition in it, unless the object says that already.
fn publish(collection: &'static str, object: &Value, verdict: &Value, mut status: Value) -> Option<Write> {
    let old = condition(object, text(&verdict["type"]));
    let fields = ["status", "reason", "message", "observedGeneration"];
    if fields.into_iter().all(|field| old[field] == verdict[field]) {
        return None;
    }
    status["conditions"] = json!([verdict]);
    let version = &object["metadata"]["resourceVersion"];
    let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
    Some(Write::Patch { collection, name: format!("{}/status", name_of(object)), patch })
}
