//! Host routes on a whole cluster: the budget, drains, rollouts and restarts.

use std::collections::BTreeSet;

use peerkeeper_protocol::cluster::{DrainMark, VMS, host_routes};
use serde_json::json;

use crate::{support::*, vm_support::*};

const CONDITION: &str = "VMHostRoutesConfigured";

/// 120 VMs on the two routers, which is more than there is room for.
fn crowded() -> Cluster {
    let mut cluster = blue_cluster();
    for host in 1..=120 {
        let node = [FIRST, SECOND][host % 2];
        run_vm(
            &mut cluster,
            &format!("blue/vm-{host}"),
            node,
            &format!("10.1.0.{host}"),
        );
    }
    assert!(!cluster.is_watching(VMS.kind));
    ask_for_host_routes(&mut cluster, "blue", "true");
    settle(&mut cluster);
    cluster
}

#[test]
fn thirty_networks_at_once_never_overflow_the_route_server() {
    let mut cluster = crowded();
    assert_eq!(host_routes(&cluster).len(), 89);
    assert_eq!(
        reason(&cluster, &routing_key("blue"), CONDITION),
        "VMHostRoutesIncomplete"
    );
    assert_eq!(status_of(&cluster, "blue")["phase"], "Ready");

    // The withdrawals fail for a while.
    cluster.faults.refuses_frr_writes = true;
    for number in 0..30 {
        add_network(
            &mut cluster,
            &format!("net{number}"),
            &format!("10.2.{number}.0/24"),
        );
    }
    settle(&mut cluster);
    assert_eq!(status_of(&cluster, "net29")["phase"], "Configuring");
    cluster.faults.refuses_frr_writes = false;
    cluster.run_for(10 * MINUTE);
    assert!((0..30).all(|number| status_of(&cluster, &format!("net{number}"))["phase"] == "Ready"));
    assert_eq!(
        (host_routes(&cluster).len(), cluster.faults.most_routes),
        (69, 100)
    );
}

#[test]
fn the_same_vms_keep_their_routes_through_a_restart_a_drain_and_a_new_asn() {
    let mut cluster = crowded();
    let before = host_routes(&cluster);
    run_vm(&mut cluster, "blue/newcomer", FIRST, "10.1.0.0");
    cluster.faults.written.clear();
    cluster.crash();
    cluster.start(false);
    settle(&mut cluster);
    assert_eq!(cluster.faults.written, [routing_key("blue")]);

    edit_node(&mut cluster, FIRST, |node| {
        node.drain_mark = Some(DrainMark::Cordoned)
    });
    settle(&mut cluster);
    let of_second: BTreeSet<_> = before
        .iter()
        .filter(|route| route.ends_with(SECOND))
        .cloned()
        .collect();
    assert_eq!(host_routes(&cluster), of_second);

    edit_node(&mut cluster, FIRST, |node| node.drain_mark = None);
    put(
        &mut cluster,
        &API.names().configs().key("cluster"),
        &json!({"spec": {"bgp": {"localASN": 65002}}}),
    );
    settle(&mut cluster);
    assert_eq!(BTreeSet::from_iter(asns(&cluster)), [65002].into());
    assert_eq!(host_routes(&cluster), before);
}

#[test]
fn a_migration_costs_two_writes() {
    let mut cluster = crowded();
    for node in [FIRST, WORKER, SECOND] {
        cluster.faults.written.clear();
        run_vm(&mut cluster, "blue/vm-1", node, "10.1.0.1");
        settle(&mut cluster);
        assert!(
            cluster.faults.written.len() <= 2,
            "{:?}",
            cluster.faults.written
        );
    }
}

#[test]
fn a_typo_keeps_the_routes_and_opting_out_ends_them_and_the_watch() {
    let mut cluster = crowded();
    ask_for_host_routes(&mut cluster, "blue", "yes");
    settle(&mut cluster);
    assert_eq!(host_routes(&cluster).len(), 89);
    assert!(
        status_of(&cluster, "blue")
            .to_string()
            .contains("must be true or false")
    );

    ask_for_host_routes(&mut cluster, "blue", "false");
    settle(&mut cluster);
    assert!(host_routes(&cluster).is_empty() && !cluster.is_watching(VMS.kind));
    assert!(!status_of(&cluster, "blue").to_string().contains(CONDITION));
}

#[test]
fn another_routing_gets_the_room_only_once_the_routes_are_withdrawn() {
    let mut cluster = crowded();
    add_network(&mut cluster, "red", "10.2.0.0/16");
    for host in 1..=120 {
        run_vm(
            &mut cluster,
            &format!("red/vm-{host}"),
            FIRST,
            &format!("10.2.0.{host}"),
        );
    }
    ask_for_host_routes(&mut cluster, "red", "true");
    settle(&mut cluster);
    let blue_object = host_routes::key(&routing_key("blue"), &FIRST.into());
    cluster.faults.refuses_writes_to = Some(blue_object);
    ask_for_host_routes(&mut cluster, "blue", "false");
    settle(&mut cluster);
    assert_eq!(host_routes(&cluster).len(), 88);

    cluster.faults.refuses_writes_to = None;
    cluster.run_for(10 * MINUTE);
    let routes = host_routes(&cluster);
    assert!(routes.len() == 88 && routes.iter().all(|route| route.starts_with("10.2.")));
    assert!(cluster.faults.most_routes <= 100);
}
