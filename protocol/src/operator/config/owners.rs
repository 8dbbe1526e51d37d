//! The owner references of the objects that are made for a configuration.
//!
//! bgp-cloud-connector adopts only objects that its configuration owns, so that reference stays. On
//! its own it would let a foreground deletion take the objects while routings still need them. The
//! garbage collector spares an object while any of its owners remains, so the cluster's Network is a
//! second owner, and only we delete.

use serde_json::{Value, json};

use super::observed::Observed;
use crate::{
    api::CONFIG_NAME,
    cluster::{Metadata, NETWORK},
    object::Object,
    operator::resource::Lifecycle,
};

/// Other people's references, and our two unless the configuration is to be orphaned.
pub(super) fn owner_references(
    observed: &Observed,
    lifecycle: &Lifecycle,
    object: Option<&Object>,
) -> Value {
    let mut owners = object
        .map(|object| Metadata::of(object).owner_references)
        .unwrap_or_default();
    let has = |owners: &[Value], uid: &str| owners.iter().any(|owner| owner["uid"] == uid);
    let network = observed.ledger.get(&NETWORK.key(CONFIG_NAME));
    owners.retain(|owner| {
        let api = owner["apiVersion"].as_str().unwrap_or_default();
        if api.starts_with("networking.openshift.io/") {
            !lifecycle.orphan && owner["uid"] == lifecycle.uid.as_str()
        } else if api == NETWORK.api_version && owner["kind"] == NETWORK.kind {
            !lifecycle.orphan && network.is_none_or(|network| owner["uid"] == network.uid.as_str())
        } else {
            true
        }
    });
    if !lifecycle.orphan {
        let names = observed.names();
        // The garbage collector would take a reference to a deleting owner off again.
        if !lifecycle.deleting && !has(&owners, lifecycle.uid.as_str()) {
            owners.push(json!({
                "apiVersion": names.api_version,
                "kind": names.config_kind,
                "name": CONFIG_NAME,
                "uid": lifecycle.uid,
                "controller": true,
            }));
        }
        if let Some(network) = network.filter(|network| !has(&owners, network.uid.as_str())) {
            owners.push(json!({"apiVersion": NETWORK.api_version, "kind": NETWORK.kind, "name": CONFIG_NAME, "uid": network.uid}));
        }
    }
    if owners.is_empty() {
        Value::Null
    } else {
        owners.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::{
        config::samples::{Cluster, resource},
        samples::{object, store},
    };

    #[test]
    fn the_clusters_network_is_a_second_owner_and_orphaning_removes_only_our_two() {
        let mut cluster = Cluster::new();
        store(
            &mut cluster.ledger,
            &NETWORK.key(CONFIG_NAME),
            Some(object("network", &json!({}))),
        );
        let owned_by =
            |owners: Value| object("a", &json!({"metadata": {"ownerReferences": owners}}));
        let others = json!([{"apiVersion": "apps/v1", "uid": "other"}]);
        let mut lifecycle = resource().lifecycle;

        let owners = owner_references(
            &cluster.observed(),
            &lifecycle,
            Some(&owned_by(others.clone())),
        );
        let uids = owners.as_array().unwrap().iter().map(|owner| &owner["uid"]);
        assert_eq!(Vec::from_iter(uids), ["other", "uid", "network"]);

        lifecycle.orphan = true;
        assert_eq!(
            owner_references(&cluster.observed(), &lifecycle, Some(&owned_by(owners))),
            others
        );
    }
}
