//! Hold times, neighbors that are replaced, and edits during a drain.

use std::net::{IpAddr, Ipv4Addr};

use peerkeeper_protocol::{
    api::HOLD_TIME,
    bgp::Timer,
    cluster::{DrainMark, FRR_CONFIGURATIONS, frr::Stored},
    model::rules::merge::Release,
};
use serde_json::json;

use crate::{support::*, vm_support};

fn annotate_hold_time(cluster: &mut Cluster, value: &str) {
    let patch = json!({"metadata": {"annotations": {HOLD_TIME: value}}});
    cluster
        .world
        .api
        .put(&config_key(), &patch, cluster.world.now);
}

fn hold_times(cluster: &Cluster) -> Vec<Option<Timer>> {
    let objects = cluster.world.api.objects_of(FRR_CONFIGURATIONS.kind);
    objects
        .map(|(_, object)| Stored::read(object).router.settings().hold_time())
        .collect()
}

fn neighbors(cluster: &mut Cluster) -> Vec<IpAddr> {
    let sessions = cluster.world.sessions().into_keys();
    sessions.map(|(_, neighbor)| neighbor).collect()
}

#[test]
fn a_bad_hold_time_is_named_and_the_last_good_one_outlasts_a_restart() {
    let mut cluster = cluster(2, &aws_spec());
    add_router(&mut cluster, "a", Ipv4Addr::new(10, 0, 0, 201));
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    annotate_hold_time(&mut cluster, "9s");
    assert_eq!(status_after(&mut cluster, 3 * MINUTE), READY);
    assert_eq!(hold_times(&cluster), [Some(Timer(9))]);

    annotate_hold_time(&mut cluster, "2s");
    cluster.crash();
    cluster.start(false);
    assert_eq!(status_after(&mut cluster, 3 * MINUTE), READY);
    assert_eq!(hold_times(&cluster), [Some(Timer(9))]);
    let status = cluster.world.api.objects[&config_key()].status.as_str();
    assert!(status.contains("from 3s to 65535s"), "{status}");
}

#[test]
fn a_declared_neighbor_stays_until_the_session_with_its_successor_is_up() {
    let [old, new]: [IpAddr; 2] = ["192.0.2.1", "192.0.2.2"].map(|text| text.parse().unwrap());
    let mut cluster = cluster(0, &manual_spec(&json!({}), "192.0.2.1"));
    assert_eq!(status_after(&mut cluster, MINUTE), READY);

    let session = (format!("router-{ROUTER}").into(), new);
    cluster.world.openshift.broken_sessions.insert(session);
    edit_config(&mut cluster, &manual_spec(&json!({}), "192.0.2.2"));
    assert_ne!(status_after(&mut cluster, MINUTE), READY);
    assert_eq!(neighbors(&mut cluster), [old, new]);

    cluster.world.openshift.broken_sessions.clear();
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    assert_eq!(neighbors(&mut cluster), [new]);
}

#[test]
fn bfd_goes_on_though_a_drained_nodes_object_is_all_that_is_left() {
    let mut cluster = vm_support::blue_cluster();
    cluster.world.openshift.release = Release::UpTo4_22;
    vm_support::edit_node(&mut cluster, vm_support::FIRST, |node| {
        node.drain_mark = Some(DrainMark::Cordoned)
    });
    vm_support::settle(&mut cluster);

    let config = vm_support::API.names().configs().key("cluster");
    cluster
        .world
        .api
        .delete(&FRR_CONFIGURATIONS.key("bgp-cc-1"));
    let edit = json!({"spec": {"bgp": {"livenessDetection": "bfd"}}});
    vm_support::put(&mut cluster, &config, &edit);
    vm_support::edit_node(&mut cluster, vm_support::FIRST, |node| {
        node.drain_mark = None
    });
    vm_support::settle(&mut cluster);
    cluster.run_for(15 * MINUTE);
    assert_eq!(reason(&cluster, &config, "Ready"), "AsExpected");
}
