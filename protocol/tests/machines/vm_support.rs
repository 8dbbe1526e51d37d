//! A v1beta1 cluster with two routers and the routing `blue`, and helpers for its VMs.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use peerkeeper_protocol::{
    ApiVersion,
    api::HOST_ROUTES,
    cluster::{
        Binding, CUDNS, Fact, NAMESPACES, NODES, Node, PRIMARY_NAMESPACES, VMS, Vm,
        network_ref::OPT_IN_LABEL,
    },
    object::ObjectKey,
};
use serde_json::{Value, json};

use crate::support::*;

pub const API: ApiVersion = ApiVersion::V1beta1;
pub const FIRST: &str = "router-10.0.0.200";
pub const SECOND: &str = "router-10.0.0.201";
/// It is no router.
pub const WORKER: &str = "router-10.0.0.202";

pub fn routing_key(name: &str) -> ObjectKey {
    API.names().routings().key(name)
}

pub fn put(cluster: &mut Cluster, key: &ObjectKey, content: &Value) {
    cluster.world.api.put(key, content, cluster.world.now);
}

pub fn settle(cluster: &mut Cluster) {
    cluster.notify_controllers();
    cluster.run_for(4 * MINUTE);
}

pub fn blue_cluster() -> Cluster {
    let mut cluster = empty_cluster(API);
    let spec = json!({"platform": "AWS", "routerNodeSelector": {"router": "true"}, "bgp": {"localASN": 65001}, "aws": aws_spec()["aws"]});
    put(
        &mut cluster,
        &API.names().configs().key("cluster"),
        &json!({"spec": spec}),
    );
    add_endpoint(&mut cluster, "a", 1);
    for host in 200..=202 {
        add_router(&mut cluster, "a", Ipv4Addr::new(10, 0, 0, host));
    }
    for name in [FIRST, SECOND] {
        edit_node(&mut cluster, name, |node| {
            _ = node.labels.insert("router".into(), "true".into())
        });
    }
    add_network(&mut cluster, "blue", "10.1.0.0/16");
    cluster.start(false);
    settle(&mut cluster);
    cluster
}

pub fn edit_node(cluster: &mut Cluster, name: &str, edit: impl FnOnce(&mut Node)) {
    let key = NODES.key(name);
    let Fact::Node(mut node) = cluster.world.api.facts[&key].clone() else {
        panic!("{key}");
    };
    edit(Arc::make_mut(&mut node));
    cluster.world.api.set_fact(&key, Some(Fact::Node(node)));
}

fn add_namespace(cluster: &mut Cluster, name: &str, label: &str) {
    let labels = Fact::NamespaceLabels(Arc::new([(label.into(), name.into())].into()));
    cluster
        .world
        .api
        .set_fact(&PRIMARY_NAMESPACES.key(name), Some(labels));
}

/// A routing, with a network and a namespace of the same name.
pub fn add_network(cluster: &mut Cluster, name: &str, subnet: &str) {
    put(
        cluster,
        &routing_key(name),
        &json!({"spec": {"network": {"name": name, "subnets": [subnet]}}}),
    );
    cluster
        .world
        .api
        .set_fact(&NAMESPACES.key(name), Some(Fact::Namespace(name.into())));
    add_namespace(cluster, name, "cluster-udn");
}

/// A user's network that has opted in, with a routing and a namespace of the same name.
pub fn add_reference(cluster: &mut Cluster, name: &str, network: &Value) {
    let key = CUDNS.key(name);
    put(
        cluster,
        &key,
        &json!({"spec": {"namespaceSelector": {"matchLabels": {"team": name}}, "network": network}}),
    );
    let uid = cluster.world.api.objects[&key].uid.clone();
    put(
        cluster,
        &key,
        &json!({"metadata": {"labels": {OPT_IN_LABEL: uid}}}),
    );
    put(
        cluster,
        &routing_key(name),
        &json!({"spec": {"networkRef": {"kind": CUDNS.kind, "name": name}}}),
    );
    add_namespace(cluster, name, "team");
}

pub fn layer2(subnet: &str) -> Value {
    json!({"topology": "Layer2", "layer2": {"role": "Primary", "subnets": [subnet]}})
}

pub fn ask_for_host_routes(cluster: &mut Cluster, routing: &str, value: &str) {
    put(
        cluster,
        &routing_key(routing),
        &json!({"metadata": {"annotations": {HOST_ROUTES: value}}}),
    );
}

/// `name` is `namespace/name`.
pub fn run_vm(cluster: &mut Cluster, name: &str, node: &str, address: &str) {
    let vm = Vm {
        node: Some(node.into()),
        is_running: true,
        addresses: vec![address.parse::<IpAddr>().unwrap()],
        binding: Binding::Plugin("l2bridge".into()),
    };
    let key = ObjectKey::new(VMS.kind, None, name);
    cluster
        .world
        .api
        .set_fact(&key, Some(Fact::Vm(Arc::new(vm))));
}

/// Each as its address and the node that announces it, as the route server has them.
pub fn host_routes(cluster: &Cluster) -> BTreeSet<String> {
    let routes = cluster.world.ec2.routes.iter().map(|(_, route)| route);
    routes
        .filter(|route| route.prefix.prefix_len() == 32)
        .map(|route| format!("{} router-{}", route.prefix.addr(), route.next_hop.unwrap()))
        .collect()
}

pub fn status_of(cluster: &Cluster, routing: &str) -> Value {
    cluster.world.api.objects[&routing_key(routing)]
        .status
        .value()
}
