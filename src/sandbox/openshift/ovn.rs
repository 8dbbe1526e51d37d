//! OVN-Kubernetes: its verdicts on networks and advertisements, and its copies of FRR's settings.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use ipnet::IpNet;
use jiff::Timestamp;
use peerkeeper_protocol::cluster::Selector;
use peerkeeper_protocol::model::rules::advertisement::{
    Advertisement, COPY_PREFIX, Configuration, Generated, NotAccepted,
};
use serde_json::{Value, json};

use super::mirror::{Seen, Write};
use super::{FRR_NAMESPACE, Knobs, labelled_node, read_configurations};
use crate::sandbox::json::{condition, items, name_of, selects, text};
use crate::sandbox::paths::{
    ADVERTISEMENTS, FRR_CONFIGURATIONS, NAMESPACES, NETWORKS, NODES, PODS,
};

const FINALIZER: &str = "k8s.ovn.org/user-defined-network-protection";

/// Whether OVN generated this FRRConfiguration.
pub fn is_copy(configuration: &Value) -> bool {
    name_of(configuration).starts_with(COPY_PREFIX)
}

pub(super) fn serve_networks(seen: &Seen, knobs: &Knobs) -> Vec<Write> {
    seen.all(NETWORKS)
        .into_iter()
        .filter_map(|network| serve_network(network, seen, knobs))
        .collect()
}

fn serve_network(network: &Value, seen: &Seen, knobs: &Knobs) -> Option<Write> {
    let name = name_of(network);
    let mut finalizers: Vec<&str> = items(&network["metadata"]["finalizers"])
        .iter()
        .map(text)
        .collect();
    let deleted = !network["metadata"]["deletionTimestamp"].is_null();
    let blocking_pods = if deleted {
        pods_on(network, seen)
    } else {
        Vec::new()
    };
    match (deleted, finalizers.contains(&FINALIZER)) {
        (false, false) => finalizers.push(FINALIZER),
        (true, true) if blocking_pods.is_empty() => {
            finalizers.retain(|finalizer| *finalizer != FINALIZER)
        }
        (true, false) => return None,
        (_, true) => return judge_network(network, &blocking_pods, knobs),
    }
    let version = &network["metadata"]["resourceVersion"];
    let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
    Some(Write::Patch {
        collection: NETWORKS,
        name: name.to_owned(),
        patch,
    })
}

/// As `namespace/name`.
fn pods_on(network: &Value, seen: &Seen) -> Vec<String> {
    let mut pods = Vec::new();
    for pod in seen.all(PODS) {
        let namespace = text(&pod["metadata"]["namespace"]);
        if seen
            .get(NAMESPACES, namespace)
            .is_some_and(|found| selects(&network["spec"]["namespaceSelector"], found))
        {
            pods.push(format!("{namespace}/{}", name_of(pod)));
        }
    }
    pods
}

fn judge_network(network: &Value, blocking_pods: &[String], knobs: &Knobs) -> Option<Write> {
    const FAILED: &str = "NetworkAttachmentDefinitionSyncError";
    let in_use = format!(
        "network in use by the following pods: [{}]",
        blocking_pods.join(" ")
    );
    let (holds, reason, message) = match knobs.refused_networks.get(name_of(network)) {
        _ if !blocking_pods.is_empty() => (false, FAILED, in_use.as_str()),
        Some(message) => (false, FAILED, message.as_str()),
        None => (
            true,
            "NetworkAttachmentDefinitionCreated",
            "the attachments are created",
        ),
    };
    let verdict = new_condition("NetworkCreated", holds, reason, message);
    publish(NETWORKS, network, &verdict, json!({}))
}

pub(super) fn serve_advertisements(seen: &Seen, knobs: &Knobs) -> Vec<Write> {
    let configurations = read_configurations(seen.all(FRR_CONFIGURATIONS));
    let configurations: Vec<&Configuration> = configurations.iter().collect();
    let nodes: Vec<_> = seen.all(NODES).into_iter().map(labelled_node).collect();
    let mut unwanted: Vec<&Configuration> = configurations
        .iter()
        .copied()
        .filter(|c| c.origin.is_some())
        .collect();
    let mut writes = Vec::new();
    for object in seen.all(ADVERTISEMENTS) {
        let advertisement = Advertisement {
            name: name_of(object),
            sources: Selector::read(&object["spec"]["frrConfigurationSelector"]),
            prefixes: advertised_prefixes(object, seen, knobs),
        };
        let outcome = match &knobs.advertisement_refusal {
            Some(message) => Err(NotAccepted::Other(message.clone())),
            None => advertisement.copies(&configurations, &nodes),
        };
        if outcome.as_ref().is_err_and(NotAccepted::freezes_copies) {
            unwanted.retain(|copy| !copy.is_copy_for(advertisement.name));
        }
        let mut outdated = Vec::new();
        for copy in outcome.iter().flatten() {
            let existing = unwanted
                .iter()
                .position(|found| found.origin.as_ref() == Some(&copy.origin));
            if existing.is_none_or(|index| unwanted.swap_remove(index).spec != copy.spec) {
                outdated.push(Write::Apply(manifest_of(copy)));
            }
        }
        // OVN updates the status only after its writes have worked, so a refused one leaves it stale.
        if outdated.is_empty() {
            writes.extend(judge_advertisement(object, outcome.err()));
        }
        writes.extend(outdated);
    }
    for copy in unwanted {
        writes.push(Write::Delete {
            collection: FRR_CONFIGURATIONS,
            name: copy.name.clone(),
        });
    }
    writes
}

fn judge_advertisement(advertisement: &Value, refusal: Option<NotAccepted>) -> Option<Write> {
    let (mut verdict, summary) = match refusal {
        None => (
            new_condition("Accepted", true, "Accepted", "the advertisement is valid"),
            "Accepted".to_owned(),
        ),
        Some(why) => (
            new_condition("Accepted", false, why.reason(), &why.to_string()),
            format!("Not Accepted: {why}"),
        ),
    };
    verdict["observedGeneration"] = advertisement["metadata"]["generation"].clone();
    publish(
        ADVERTISEMENTS,
        advertisement,
        &verdict,
        json!({"status": summary}),
    )
}

fn advertised_prefixes(advertisement: &Value, seen: &Seen, knobs: &Knobs) -> BTreeSet<IpNet> {
    let selectors = items(&advertisement["spec"]["networkSelectors"]);
    let mut prefixes = BTreeSet::new();
    for network in seen.all(NETWORKS) {
        let selected = selectors
            .iter()
            .filter_map(|selector| {
                selector["clusterUserDefinedNetworkSelector"].get("networkSelector")
            })
            .any(|selector| selects(selector, network));
        if selected && !knobs.refused_networks.contains_key(name_of(network)) {
            let subnets = items(&network["spec"]["network"]["layer2"]["subnets"]);
            prefixes.extend(
                subnets
                    .iter()
                    .filter_map(|subnet| text(subnet).parse().ok())
                    .map(|net: IpNet| net.trunc()),
            );
        }
    }
    prefixes
}

fn manifest_of(copy: &Generated) -> Value {
    let mut hasher = DefaultHasher::new();
    copy.origin.hash(&mut hasher);
    let mut manifest = copy.content();
    manifest["apiVersion"] = json!("frrk8s.metallb.io/v1beta1");
    manifest["kind"] = json!("FRRConfiguration");
    manifest["metadata"]["name"] = json!(format!("{COPY_PREFIX}{:x}", hasher.finish()));
    manifest["metadata"]["namespace"] = json!(FRR_NAMESPACE);
    manifest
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
fn publish(
    collection: &'static str,
    object: &Value,
    verdict: &Value,
    mut status: Value,
) -> Option<Write> {
    let old = condition(object, text(&verdict["type"]));
    let fields = ["status", "reason", "message", "observedGeneration"];
    if fields.into_iter().all(|field| old[field] == verdict[field]) {
        return None;
    }
    status["conditions"] = json!([verdict]);
    let version = &object["metadata"]["resourceVersion"];
    let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
    Some(Write::Patch {
        collection,
        name: format!("{}/status", name_of(object)),
        patch,
    })
}
