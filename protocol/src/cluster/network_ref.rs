//! The RouteAdvertisements of a network that a user has made, under the name that
//! bgp-cloud-connector gives it.

use serde_json::{Value, json};

use super::{
    ADVERTISEMENTS, Metadata, managed_by,
    ovn::{self, Network, Topology},
    owned_by_routing, short_hash,
};
use crate::{
    ApiVersion,
    api::{MANAGED_BY, ROUTING_UID},
    labels::Labels,
    object::{Object, ObjectKey, Shape, Uid},
};

/// A network opts in by having this label, with its own UID for a value.
pub const OPT_IN_LABEL: &str = "networking.openshift.io/bgp-network-ref";
const PREFIX: &str = "bgp-cc-ref-";

fn manager() -> &'static str {
    ApiVersion::V1beta1.names().manager
}

pub fn key(network: &ObjectKey) -> ObjectKey {
    ADVERTISEMENTS.key(&format!("{PREFIX}{}", short_hash(network.name(), 16)))
}

pub fn is_name(advertisement: &str) -> bool {
    advertisement.starts_with(PREFIX)
}

pub fn is_ours(advertisement: &Object) -> bool {
    Metadata::of(advertisement).is_managed_by(manager())
}

fn opt_in(network: &Network) -> Labels {
    [(OPT_IN_LABEL.to_owned(), network.uid.to_string())].into()
}

/// Whether it was made for this network, and not for an earlier one of the same name.
pub fn selects(advertisement: &Object, network: &Network) -> bool {
    let selectors = ovn::advertisement_selectors(advertisement);
    selectors
        .iter()
        .any(|selector| selector.match_labels == opt_in(network))
}

/// Whether it was last written for this routing.
pub fn is_held_by(advertisement: &Object, routing: &Uid) -> bool {
    let metadata = Metadata::of(advertisement);
    let holder = metadata.annotations.get(ROUTING_UID);
    holder.is_some_and(|holder| holder == routing.as_str()) || metadata.is_owned_by(routing)
}

pub fn shape(network: &Network, routing: &ObjectKey, uid: &Uid, is_orphan: bool) -> Shape {
    let mut sources = json!({"matchLabels": {MANAGED_BY: manager()}});
    // No other node can announce a node's part of a Layer3 network, so a drained node goes on.
    if network.topology != Topology::Layer3 {
        sources["matchExpressions"] = json!([ovn::not_drained()]);
    }
    let owners = if is_orphan {
        Value::Null
    } else {
        owned_by_routing(routing, uid)
    };
    let mut spec = ovn::advertisement_spec(&opt_in(network));
    spec["frrConfigurationSelector"] = sources;
    let metadata = json!({"labels": managed_by(manager()), "annotations": {ROUTING_UID: uid}, "ownerReferences": owners});
    Shape::create(&json!({"metadata": metadata, "spec": spec})).exact(&ovn::ADVERTISEMENT_FIELDS)
}

/// Keeps the garbage collector from deleting it with its routing.
pub fn orphaning_shape() -> Shape {
    Shape::amend(&json!({"metadata": {"ownerReferences": null}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::CUDNS;

    #[test]
    fn the_name_is_the_one_that_the_original_gives() {
        let key = key(&CUDNS.key("vm-network"));
        assert_eq!(key.name(), "bgp-cc-ref-22081cab2916d4ffa2c1a94cac326393");
    }
}
