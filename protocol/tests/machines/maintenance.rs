//! Hold times, and neighbors that are replaced.

use std::net::{IpAddr, Ipv4Addr};

use peerkeeper_protocol::{
    api::HOLD_TIME,
    bgp::Timer,
    cluster::{FRR_CONFIGURATIONS, frr::Stored},
};
use serde_json::json;

use crate::support::*;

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
