//! Each hop of a trace, broken in turn.

use std::sync::Arc;

use peerkeeper_protocol::{
    cluster::{Binding, Fact, VMS},
    doctor::Outcome,
    model::{Inspection, Reader},
    object::ObjectKey,
    operator::Settings,
    runtime::Availability,
    trace::{PODS, Search, Trace, Workload, trace},
};
use serde_json::json;

use crate::{support::*, vm_support::*};

fn with_vm() -> Cluster {
    let mut cluster = blue_cluster();
    run_vm(&mut cluster, "blue/web", SECOND, "10.1.0.7");
    cluster
}

fn trace_of(cluster: &Cluster, target: &str, pods: Vec<Workload>) -> Trace {
    let mut world = cluster.world.clone();
    let search = Search::new(target.parse().unwrap(), &world.api, Ok(pods));
    search.add_pods_to(&mut world.api);
    let now = world.now;
    let inspection = Inspection::of(
        world,
        Settings::new(API, now),
        &mut Reader::of_model(&cluster.world),
    );
    trace(&inspection, &search)
}

/// The hops that have this result, each with its detail.
fn hops(cluster: &Cluster, target: &str, result: Outcome) -> Vec<String> {
    let trace = trace_of(cluster, target, Vec::new());
    let hops = trace
        .inbound
        .iter()
        .chain(&trace.back)
        .filter(|hop| hop.result == result);
    hops.map(|hop| format!("{}: {}", hop.name, hop.detail))
        .collect()
}

#[track_caller]
fn assert_broken(cluster: &Cluster, target: &str, beginnings: &[&str]) {
    let broken = hops(cluster, target, Outcome::Fail);
    let matches = broken
        .iter()
        .zip(beginnings)
        .all(|(hop, beginning)| hop.starts_with(beginning));
    assert!(matches && broken.len() == beginnings.len(), "{broken:#?}");
}

#[test]
fn every_hop_to_a_working_vm_passes_by_either_route() {
    let mut cluster = with_vm();
    assert_eq!(hops(&cluster, "10.1.0.7", Outcome::Pass).len(), 10);
    ask_for_host_routes(&mut cluster, "blue", "true");
    settle(&mut cluster);
    let passed = hops(&cluster, "vm/blue/web", Outcome::Pass);
    assert_eq!(passed.len(), 10);
    assert_eq!(
        passed[1],
        format!("route: The host route 10.1.0.7/32 is announced by {SECOND}.")
    );
}

#[test]
fn a_wrong_address_or_name_is_named() {
    let cluster = with_vm();
    assert_broken(&cluster, "10.1.0.8", &["VM: No VM or pod has 10.1.0.8"]);
    assert_broken(&cluster, "vm/blue/db", &["VM: No VM db"]);
    assert_broken(
        &cluster,
        "10.55.0.1",
        &["route table", "network: 10.55.0.1 is in", "VM"],
    );
}

#[test]
fn a_vm_of_another_network_does_not_count_and_a_twin_does() {
    let mut cluster = with_vm();
    run_vm(&mut cluster, "elsewhere/web", FIRST, "10.1.0.7");
    assert_broken(&cluster, "10.1.0.7", &[]);
    assert_broken(
        &cluster,
        "vm/elsewhere/web",
        &["VM: VM elsewhere/web has the address, but"],
    );
    run_vm(&mut cluster, "blue/twin", FIRST, "10.1.0.7");
    assert_broken(&cluster, "10.1.0.7", &["VM: More than one"]);
    assert_broken(&cluster, "vm/blue/web", &["VM: More than one"]);
}

#[test]
fn the_path_back_is_judged_by_the_vms_own_node_and_binding() {
    let mut cluster = with_vm();
    run_vm(&mut cluster, "blue/web", WORKER, "10.1.0.7");
    edit_node(&mut cluster, WORKER, |node| node.not_ready = true);
    let Some(Fact::Vm(vm)) =
        cluster
            .world
            .api
            .facts
            .get_mut(&ObjectKey::new(VMS.kind, Some("blue"), "web"))
    else {
        panic!("no VM");
    };
    Arc::make_mut(vm).binding = Binding::Masquerade;
    let worker = format!("node forwarding: {WORKER} has SourceDestCheck on");
    assert_broken(&cluster, "10.1.0.7", &["binding", "node: ", &worker]);
}

#[test]
fn the_path_in_is_judged_by_the_node_that_has_the_route() {
    let mut cluster = with_vm();
    for instance in cluster.world.ec2.instances.values_mut() {
        instance.blocks_forwarding = true;
    }
    assert_broken(&cluster, "10.1.0.7", &["forwarding", "node forwarding"]);

    let mut cluster = with_vm();
    for node in [FIRST, SECOND] {
        cluster
            .world
            .openshift
            .broken_sessions
            .insert((node.into(), "10.0.0.1".parse().unwrap()));
    }
    settle(&mut cluster);
    assert_broken(
        &cluster,
        "10.1.0.7",
        &[
            "route table: No route table sends 10.1.0.0/16",
            "route:",
            "session",
        ],
    );
}

#[test]
fn a_mistake_in_the_spec_breaks_no_hop() {
    let mut cluster = with_vm();
    let typo = json!({"spec": {"routerNodeSelector": {"router": 7}}});
    put(&mut cluster, &API.names().configs().key("cluster"), &typo);
    settle(&mut cluster);
    assert_broken(&cluster, "10.1.0.7", &[]);
}

#[test]
fn a_launcher_pod_does_not_pass_for_a_vm_that_cannot_be_seen() {
    let mut cluster = blue_cluster();
    let unlisted = &mut cluster.world.api.unlisted;
    unlisted.insert(VMS.kind.into(), Availability::Forbidden);
    let pod = Workload {
        key: ObjectKey::new(PODS.kind, Some("blue"), "virt-launcher-web-x7k2p"),
        node: Some(SECOND.into()),
        is_running: true,
        addresses: vec!["10.1.0.7".parse().unwrap()],
        binding: None,
    };
    let trace = trace_of(&cluster, "10.1.0.7", vec![pod]);
    assert!(trace.back[0].detail.ends_with("the VMs cannot be listed."));
}
