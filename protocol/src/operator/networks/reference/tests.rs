use serde_json::json;

use super::*;
use crate::{
    cluster::CUDNS,
    operator::{
        networks::samples::{Cluster, SUBNET},
        samples::store,
    },
    status::Cause,
};

fn planned(cluster: &Cluster) -> ReferencePlan {
    let key = CUDNS.key("own");
    plan(&cluster.observed(), &key, &cluster.catalog.networks[&key])
}

fn is_advertised(cluster: &Cluster) -> bool {
    planned(cluster).promise.is_some()
}

/// The routing `vms`, and the network `own` that it refers to.
fn opted_in() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.add_reference("vms", "own");
    cluster.add_users_network("own", SUBNET, Some("own"));
    cluster
}

/// Its RouteAdvertisements exists too, with the UID `advertisement`.
fn advertised() -> Cluster {
    let mut cluster = opted_in();
    let content = planned(&cluster).wish.shape.unwrap().content();
    let object = crate::operator::samples::object("advertisement", &content);
    store(
        &mut cluster.ledger,
        &network_ref::key(&CUDNS.key("own")),
        Some(object),
    );
    cluster
}

#[test]
fn only_the_networks_own_uid_opts_it_in() {
    let mut cluster = opted_in();
    assert!(is_advertised(&cluster));
    for label in [None, Some("predecessor")] {
        cluster.add_users_network("own", SUBNET, label);
        assert!(!is_advertised(&cluster));
    }
}

#[test]
fn opting_out_ends_the_advertisement() {
    let mut cluster = advertised();
    cluster.add_users_network("own", SUBNET, None);
    assert_eq!(
        planned(&cluster).wish,
        Wish::delete(&"advertisement".into())
    );
}

#[test]
fn a_copied_label_stops_a_new_advertisement_and_leaves_one_that_works() {
    for (mut cluster, stays) in [(opted_in(), false), (advertised(), true)] {
        cluster.add_users_network("copy", "10.2.0.0/16", Some("own"));
        assert_eq!(is_advertised(&cluster), stays);
    }
}

#[test]
fn an_overlap_counts_in_both_directions() {
    let mut cluster = Cluster::with_working_network();
    cluster.add_reference("vms", "own");
    cluster.add_users_network("own", "10.1.8.0/24", Some("own"));
    assert!(!is_advertised(&cluster));

    let mut cluster = advertised();
    cluster.update_claim_of(&CUDNS.key("own"));
    let later = first_overlap(
        &cluster.observed(),
        &CUDNS.key("later"),
        &["10.1.8.0/24".parse().unwrap()],
        None,
    );
    assert!(matches!(later, Some(Cause::Overlap(..))));
}

#[test]
fn a_deletion_takes_the_advertisement_unless_it_orphans_or_a_twin_takes_over() {
    let mut cluster = advertised();
    cluster.delete_routing("vms");
    assert_eq!(
        planned(&cluster).wish,
        Wish::delete(&"advertisement".into())
    );

    cluster.routing("vms").lifecycle.orphan = true;
    let shape = planned(&cluster).wish.shape.unwrap();
    assert_eq!(
        shape.content(),
        json!({"metadata": {"ownerReferences": null}})
    );

    cluster.add_reference("renamed", "own");
    assert!(is_advertised(&cluster));
}

#[test]
fn a_new_network_waits_for_host_routes_to_make_room() {
    for (mut cluster, stays) in [(opted_in(), false), (advertised(), true)] {
        cluster.spare_routes = Some(0);
        assert_eq!(is_advertised(&cluster), stays);
    }
}
