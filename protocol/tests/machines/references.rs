//! Networks that users have made, on a whole cluster.

use peerkeeper_protocol::{
    cluster::{CUDNS, DrainMark, Fact, WORKLOADS},
    object::ObjectKey,
};
use serde_json::json;

use crate::{support::*, vm_support::*};

fn run_pod(cluster: &mut Cluster, node: &str) {
    let key = ObjectKey::new(WORKLOADS.kind, Some("own"), "pod");
    cluster
        .world
        .api
        .set_fact(&key, Some(Fact::Workload(Some(node.into()))));
}

fn announcers(cluster: &mut Cluster) -> usize {
    let announcers = cluster.world.announcers();
    announcers
        .get(&"10.5.0.0/16".parse().unwrap())
        .map_or(0, |nodes| nodes.len())
}

#[test]
fn a_referenced_network_gets_forwarding_host_routes_and_drains() {
    let mut cluster = blue_cluster();
    add_reference(&mut cluster, "own", &layer2("10.5.0.0/16"));
    ask_for_host_routes(&mut cluster, "own", "true");
    run_pod(&mut cluster, WORKER);
    run_vm(&mut cluster, "own/web", SECOND, "10.5.0.7");
    edit_node(&mut cluster, FIRST, |node| {
        node.drain_mark = Some(DrainMark::Cordoned)
    });
    settle(&mut cluster);

    assert_eq!(status_of(&cluster, "own")["phase"], "Ready");
    assert_eq!(
        reason(&cluster, &routing_key("own"), "WorkloadsForwarded"),
        "Forwarded"
    );
    assert!(!cluster.world.ec2.instances[&"i-10.0.0.202".into()].blocks_forwarding);
    assert_eq!(host_routes(&cluster), [format!("10.5.0.7 {SECOND}")].into());
    assert_eq!(announcers(&mut cluster), 1);
    assert!(!cluster.faults.written.contains(&CUDNS.key("own")));
}

#[test]
fn a_layer3_network_says_what_it_cannot_do_and_a_drain_leaves_each_node_its_part() {
    let mut cluster = blue_cluster();
    let layer3 = json!({"role": "Primary", "subnets": [{"cidr": "10.5.0.0/16", "hostSubnet": 24}]});
    add_reference(
        &mut cluster,
        "own",
        &json!({"topology": "Layer3", "layer3": layer3}),
    );
    run_pod(&mut cluster, FIRST);
    edit_node(&mut cluster, FIRST, |node| {
        node.drain_mark = Some(DrainMark::Cordoned)
    });
    settle(&mut cluster);
    let status = status_of(&cluster, "own");
    assert!(
        status["phase"] == "Ready"
            && status
                .to_string()
                .contains("Pods on other nodes cannot be reached")
    );
    assert_eq!(announcers(&mut cluster), 2);
    let config = &cluster.world.api.objects[&API.names().configs().key("cluster")];
    assert!(config.status.as_str().contains("Drained, and not counted"));

    let session = (FIRST.into(), "10.0.0.1".parse().unwrap());
    cluster.world.openshift.broken_sessions.insert(session);
    for (node, is_ready) in [(FIRST, false), (SECOND, true), (WORKER, false)] {
        run_pod(&mut cluster, node);
        settle(&mut cluster);
        let reason = reason(&cluster, &routing_key("own"), "Ready");
        assert_eq!(reason != "NodeNotAnnouncing", is_ready, "{node}: {reason}");
    }
}

#[test]
fn a_routing_does_not_adopt_a_network_that_has_opted_in() {
    let mut cluster = blue_cluster();
    add_reference(&mut cluster, "cluster-udn-own", &layer2("10.5.0.0/16"));
    add_network(&mut cluster, "own", "10.5.0.0/16");
    settle(&mut cluster);
    assert_eq!(status_of(&cluster, "cluster-udn-own")["phase"], "Ready");
    assert!(
        !cluster
            .faults
            .written
            .contains(&CUDNS.key("cluster-udn-own"))
    );
}
