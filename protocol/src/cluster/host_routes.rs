//! The FRRConfigurations by which a node announces its VMs' addresses. There is one for each routing
//! and node, under the names that bgp-cloud-connector gives them.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    FRR_CONFIGURATIONS, NodeName,
    frr::{ADVERTISED_LABEL, EXACT, Wanted},
    items, owned_by_routing, short_hash,
};
use crate::{
    ApiVersion,
    api::MANAGED_BY,
    labels::HOSTNAME_LABEL,
    object::{ObjectKey, Shape, Uid},
};

pub const MANAGER: &str = "bgp-cloud-connector-vm-host-routes";
const PREFIX: &str = "bgp-cc-vm-";
pub(super) const ROUTING_ANNOTATION: &str = "networking.openshift.io/bgprouting";

pub fn key(routing: &ObjectKey, node: &NodeName) -> ObjectKey {
    let hash = short_hash(&format!("{}\0{node}", routing.name()), 8);
    FRR_CONFIGURATIONS.key(&format!("{PREFIX}{hash}"))
}

pub fn is_key(key: &ObjectKey) -> bool {
    key.kind() == FRR_CONFIGURATIONS.kind && key.name().starts_with(PREFIX)
}

/// `sessions` are the node's own settings, which frr-k8s demands that the object repeat.
pub fn shape(
    routing: &ObjectKey,
    uid: &Uid,
    sessions: &Wanted,
    addresses: &BTreeSet<IpAddr>,
) -> Shape {
    let prefixes = |is_wanted: &dyn Fn(&IpAddr) -> bool| {
        let wanted = addresses.iter().filter(|address| is_wanted(address));
        let texts = wanted.map(|address| IpNet::from(*address).to_string());
        texts.collect::<BTreeSet<String>>()
    };
    let mut sessions = sessions.clone();
    sessions.neighbors.sort();
    // The node's own object has those lines, and this one may lack some of their neighbors.
    sessions.direct_links.clear();
    let mut spec = sessions.spec();
    let router = &mut spec["bgp"]["routers"][0];
    let mut neighbors = Vec::new();
    for (neighbor, entry) in sessions.neighbors.iter().zip(items(&router["neighbors"])) {
        let own = prefixes(&|address| address.is_ipv4() == neighbor.address.is_ipv4());
        if !own.is_empty() {
            let mut entry = entry.clone();
            let filters = json!({"toReceive": null, "toAdvertise": {"allowed": {"mode": "filtered", "prefixes": own}}});
            json_patch::merge(&mut entry, &filters);
            neighbors.push(entry);
        }
    }
    router["neighbors"] = neighbors.into();
    router["prefixes"] = json!(prefixes(&|_| true));
    let metadata = json!({
        "labels": {MANAGED_BY: MANAGER, ADVERTISED_LABEL: "false"},
        "annotations": {ROUTING_ANNOTATION: routing.name()},
        "ownerReferences": owned_by_routing(routing, uid),
    });
    Shape::create(&json!({"metadata": metadata, "spec": spec})).exact(&EXACT)
}

/// One such object that exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub routing: ObjectKey,
    pub hostname: String,
    pub addresses: BTreeSet<IpAddr>,
}

impl Stored {
    /// `None` for any other FRRConfiguration.
    pub fn read(content: &Value) -> Option<Self> {
        let (metadata, spec) = (&content["metadata"], &content["spec"]);
        if metadata["labels"][MANAGED_BY] != MANAGER {
            return None;
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let routing = text(&metadata["annotations"][ROUTING_ANNOTATION]);
        let prefixes = items(&spec["bgp"]["routers"]).flat_map(|router| items(&router["prefixes"]));
        let prefixes = prefixes.filter_map(|prefix| prefix.as_str()?.parse::<IpNet>().ok());
        Some(Self {
            routing: ApiVersion::V1beta1.names().routings().key(&routing),
            hostname: text(&spec["nodeSelector"]["matchLabels"][HOSTNAME_LABEL]),
            addresses: prefixes.map(|prefix| prefix.addr()).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_the_one_that_the_original_gives() {
        let routing = ApiVersion::V1beta1.names().routings().key("cudn1");
        let node = "ip-10-0-52-81.us-east-2.compute.internal".into();
        assert_eq!(key(&routing, &node).name(), "bgp-cc-vm-d11e75282d29917b");
    }
}
