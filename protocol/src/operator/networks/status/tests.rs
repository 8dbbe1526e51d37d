use std::sync::Arc;

use super::*;
use crate::{
    cloud::Route,
    operator::networks::samples::{Cluster, SUBNET, routing_key, subnets},
    status::NotForwarding,
};

/// The reason of each condition's first cause. `None` if the finalizer may go.
fn reasons(cluster: &Cluster, routing: &str, wait: &Wait) -> Option<Vec<Reason>> {
    let key = routing_key(routing);
    let routing = &cluster.catalog.routings[&key];
    let entry = &cluster.catalog.networks[&routing.network];
    let conditions = conditions(
        &Subject {
            observed: &cluster.observed(),
            key: &key,
            routing,
            entry,
        },
        wait,
    )?;
    let reason = |(_, finding): &(Topic, Finding)| match finding {
        Finding::Seen(causes) => causes[0].reason(),
        Finding::Unknown(cause) => cause.reason(),
    };
    Some(conditions.findings.iter().map(reason).collect())
}

#[test]
fn the_routes_condition_follows_the_sessions_and_then_the_route_table() {
    let mut cluster = Cluster::with_working_network();
    let of_routes = |cluster: &Cluster| reasons(cluster, "blue", &Wait::No).unwrap()[2];
    assert_eq!(of_routes(&cluster), Reason::Observing);
    cluster.routes.value = Some(Arc::default());
    assert_eq!(of_routes(&cluster), Reason::RouteMissing);
    let installed = Route::Installed {
        next_hop: None,
        tables: Vec::new(),
        rejected: Vec::new(),
    };
    cluster.routes.value = Some(Arc::new([(subnets(SUBNET)[0], installed)].into()));
    assert_eq!(of_routes(&cluster), Reason::Installed);
    cluster.peering.sessions = Some(false);
    assert_eq!(of_routes(&cluster), Reason::NoSessions);
}

#[test]
fn a_second_routing_for_a_network_is_only_told_that_it_is_a_duplicate() {
    let mut cluster = Cluster::with_working_network();
    cluster.add_routing("second", "blue", SUBNET);
    assert_eq!(
        reasons(&cluster, "second", &Wait::No).unwrap(),
        [Reason::DuplicateNetwork]
    );
}

#[test]
fn a_missing_namespace_is_reported_only_after_a_moment() {
    let mut cluster = Cluster::new();
    cluster.add_routing("blue", "blue", SUBNET);
    cluster
        .namespaces
        .set(ObjectKey::new("Namespace", None, "blue"), None);
    cluster.now = cluster.routing("blue").lifecycle.created;
    assert_eq!(
        reasons(&cluster, "blue", &Wait::No).unwrap(),
        [Reason::Observing]
    );
    cluster.now = cluster.now + NAMESPACE_DELAY;
    assert_eq!(
        reasons(&cluster, "blue", &Wait::No).unwrap(),
        [Reason::NamespaceNotReady]
    );
}

#[test]
fn the_finalizer_stays_for_the_network_and_then_for_the_advertisement() {
    let mut cluster = Cluster::with_working_network();
    cluster.delete_routing("blue");
    assert_eq!(
        reasons(&cluster, "blue", &Wait::Cleanup),
        Some(vec![Reason::Deleting])
    );
    cluster.advertisement.awaits_deletion = true;
    assert_eq!(
        reasons(&cluster, "blue", &Wait::No),
        Some(vec![Reason::Deleting])
    );
    cluster.advertisement.awaits_deletion = false;
    assert_eq!(reasons(&cluster, "blue", &Wait::No), None);
}

#[test]
fn a_deleted_routing_stays_until_its_twin_has_the_network() {
    let mut cluster = Cluster::with_working_network();
    cluster.add_routing("twin", "blue", SUBNET);
    cluster.delete_routing("blue");
    cluster.update_claim("blue");
    assert_eq!(
        reasons(&cluster, "blue", &Wait::No),
        Some(vec![Reason::Deleting])
    );
    cluster.add_network("blue", SUBNET, "twin");
    assert_eq!(reasons(&cluster, "blue", &Wait::No), None);
}

#[test]
fn a_subnet_that_no_neighbor_can_carry_is_not_routed() {
    let mut cluster = Cluster::new();
    cluster.add_routing("six", "six", "2001:db8::/64");
    cluster.add_network("six", "2001:db8::/64", "six");
    assert_eq!(
        reasons(&cluster, "six", &Wait::No).unwrap()[2],
        Reason::NoNeighborForFamily
    );
}

#[test]
fn the_workloads_condition_comes_with_the_first_pod_and_follows_its_node() {
    let mut cluster = Cluster::with_working_network();
    let of_workloads =
        |cluster: &Cluster| reasons(cluster, "blue", &Wait::No).unwrap().get(3).copied();
    assert_eq!(of_workloads(&cluster), None);
    cluster.add_pod("blue", "node-1");
    cluster
        .pods
        .set_forwarding([("node-1".into(), Err(NotForwarding::Pending))].into());
    assert_eq!(of_workloads(&cluster), Some(Reason::NodeNotForwarding));
    cluster
        .pods
        .set_forwarding([("node-1".into(), Ok(()))].into());
    assert_eq!(of_workloads(&cluster), Some(Reason::Forwarded));
    cluster.peering.cloud = false;
    assert_eq!(of_workloads(&cluster), None);
}

#[test]
fn an_accepted_advertisement_waits_for_ovn_to_restart() {
    let mut cluster = Cluster::with_working_network();
    cluster.peering.ovn_is_restarting = true;
    assert_eq!(
        reasons(&cluster, "blue", &Wait::No).unwrap()[1],
        Reason::WaitingForOVN
    );
}
