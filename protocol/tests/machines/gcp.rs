//! Taking a Cloud Router over from bgp-cloud-connector, and what the commands say there.

use std::{net::Ipv4Addr, sync::Arc};

use peerkeeper_protocol::{
    ApiVersion::V1beta1,
    api::Resource,
    bgp::Asn,
    cloud::{
        InstanceId,
        gcp::{Action, SpokeState},
    },
    cluster::{Fact, MACHINES, Machine, NAMESPACES, NODES, Node},
    diagnosis::{self, Change, OperatorState},
    doctor::Outcome,
    labels::HOSTNAME_LABEL,
    model::{
        Reader,
        rest::gcp::{Router, RouterInterface, Spoke, Vm},
    },
    object::ObjectKey,
    trace::{Search, trace},
};
use serde_json::{Value, json};

use crate::support::*;

fn key() -> ObjectKey {
    V1beta1.names().configs().key("cluster")
}

fn spec(hub: &str) -> Value {
    json!({
        "platform": "GCP", "routerNodeSelector": {"router": "true"}, "bgp": {"localASN": 65001},
        "gcp": {
            "project": "app", "region": "here", "cloudRouterName": "router",
            "ncc": {"hubName": hub, "spokePrefix": "edge"}, "enableNestedVirtualization": false,
        },
    })
}

/// Applies the spec, and returns the reason of the Ready condition a while later.
fn apply(cluster: &mut Cluster, spec: &Value) -> String {
    let now = cluster.world.now;
    cluster.world.api.put(&key(), &json!({"spec": spec}), now);
    cluster.notify_controllers();
    cluster.run_for(MINUTE * 3);
    reason(cluster, &key(), "Ready")
}

/// `node-<host>` forwards, and is alone in the spoke `edge-<host>`, which has no label.
fn add_seated_node(cluster: &mut Cluster, host: u8, is_router: bool) {
    let (name, address) = (format!("node-{host}"), Ipv4Addr::new(10, 0, 0, host));
    let instance = InstanceId::from(format!("zone/{name}"));
    let labels = [
        ("router".into(), is_router.to_string()),
        (HOSTNAME_LABEL.into(), name.clone()),
    ];
    let node = Node {
        labels: labels.into(),
        addresses: vec![address],
        instance: Some(instance.clone()),
        ..Node::default()
    };
    let api = &mut cluster.world.api;
    api.set_fact(&NODES.key(&name), Some(Fact::Node(Arc::new(node))));
    let vm = Vm {
        forwards: true,
        ..Vm::new(address, "workers".into())
    };
    let spoke = Spoke {
        hub: "projects/app/locations/global/hubs/hub".into(),
        members: [(instance.clone(), address)].into(),
        seated: [(instance.clone(), address)].into(),
        state: SpokeState::Active,
        ..Spoke::default()
    };
    let gcp = &mut cluster.world.rest.gcp;
    gcp.instances.insert(instance, vm);
    gcp.spokes.insert(format!("edge-{host}").into(), spoke);
}

fn with_two_routers() -> Cluster {
    let mut cluster = empty_cluster(V1beta1);
    cluster.world.rest.gcp.router = Some(Router {
        name: "router".into(),
        asn: Asn(64512),
        interfaces: vec![RouterInterface {
            name: "nic0".into(),
            address: Ipv4Addr::new(10, 0, 0, 200),
            subnet: Some("workers".into()),
        }],
    });
    add_seated_node(&mut cluster, 1, true);
    add_seated_node(&mut cluster, 2, true);
    cluster.start(false);
    cluster
}

#[test]
fn a_spoke_without_a_label_whose_node_is_no_router_is_left_alone() {
    let mut cluster = with_two_routers();
    add_seated_node(&mut cluster, 3, false);
    let before = cluster.world.rest.gcp.spokes.clone();
    assert_eq!(apply(&mut cluster, &spec("hub")), "AsExpected");
    assert_eq!(cluster.world.rest.gcp.spokes, before);
}

#[test]
fn a_typo_in_the_hub_can_be_corrected_while_the_peers_stay() {
    let mut cluster = with_two_routers();
    assert_eq!(apply(&mut cluster, &spec("hub")), "AsExpected");
    let before = cluster.world.rest.gcp.clone();

    // A new cluster beside the same cloud stands for a takeover.
    let mut cluster = with_two_routers();
    cluster.world.rest.gcp = before.clone();
    assert_eq!(apply(&mut cluster, &spec("typo")), "PeerOwnedElsewhere");
    assert_eq!(apply(&mut cluster, &spec("hub")), "AsExpected");
    assert_eq!(cluster.world.rest.gcp.peers, before.peers);
    assert_eq!(cluster.world.rest.gcp.spokes, before.spokes);
}

#[test]
fn sessions_that_cannot_be_read_are_believed_only_for_a_while() {
    let mut cluster = with_two_routers();
    assert_eq!(apply(&mut cluster, &spec("hub")), "AsExpected");
    cluster.faults.unanswered_read = Some(Action::GetRouterStatus.into());
    cluster.run_for(MINUTE / 2);
    assert_eq!(reason(&cluster, &key(), "Ready"), "AsExpected");

    cluster.run_for(MINUTE * 10);
    let message = condition_field(&cluster, &key(), "Ready", "message");
    assert!(message.contains("Cannot read the sessions"), "{message}");
    cluster.faults.unanswered_read = None;
    assert_eq!(apply(&mut cluster, &spec("hub")), "AsExpected");
}

#[test]
fn sessions_that_went_down_with_their_spoke_name_the_spoke() {
    let mut cluster = with_two_routers();
    assert_eq!(apply(&mut cluster, &spec("hub")), "AsExpected");
    for spoke in cluster.world.rest.gcp.spokes.values_mut() {
        spoke.state = SpokeState::Inactive;
    }
    cluster.notify_controllers();
    cluster.run_for(MINUTE * 7);
    let message = condition_field(&cluster, &key(), "Ready", "message");
    assert!(message.contains("Spoke edge-1 is"), "{message}");
}

#[test]
fn losing_the_last_routers_machine_is_not_blamed_on_the_labels() {
    let mut cluster = with_two_routers();
    assert_eq!(apply(&mut cluster, &spec("hub")), "AsExpected");
    for name in ["node-1", "node-2"] {
        let machine = Fact::DeletingMachine(Machine {
            instance: None,
            node: Some(name.into()),
        });
        cluster
            .world
            .api
            .set_fact(&MACHINES.key(name), Some(machine));
    }
    assert_eq!(apply(&mut cluster, &spec("hub")), "NoRouterNodes");
    let message = condition_field(&cluster, &key(), "Ready", "message");
    assert!(message.contains("Machine"), "{message}");
}

#[test]
fn plan_says_that_the_operator_and_not_the_api_server_refuses_another_hub() {
    let mut cluster = with_two_routers();
    apply(&mut cluster, &spec("hub"));
    let manifest = json!({
        "apiVersion": "networking.openshift.io/v1beta1", "kind": "BGPCloudConfiguration",
        "metadata": {"name": "cluster"}, "spec": spec("other"),
    });
    let change = Change {
        resources: Vec::from_iter(Resource::read(&manifest).unwrap()),
        namespaces: Vec::new(),
        is_deletion: false,
        has_files: true,
    };
    let (world, current) = (&cluster.world, inspect(&cluster, V1beta1));
    let after = change.applied_to(&world.api, world.now);
    let changed = current.of_cluster(after, &mut Reader::of_model(world));
    let review = diagnosis::review(&change, &current, Some(&changed), &OperatorState::NoLease);
    assert_eq!(
        review.caused[0].problem.reason.as_str(),
        "CloudDiscoveryFailed"
    );
}

#[test]
fn trace_checks_the_forwarding_of_each_node_that_shares_the_traffic() {
    let mut cluster = with_two_routers();
    let routing = json!({"spec": {"network": {"name": "blue", "subnets": ["10.1.0.0/16"]}}});
    let (now, api) = (cluster.world.now, &mut cluster.world.api);
    api.put(&V1beta1.names().routings().key("blue"), &routing, now);
    api.set_fact(
        &NAMESPACES.key("blue"),
        Some(Fact::Namespace("blue".into())),
    );
    apply(&mut cluster, &spec("hub"));
    let forwarding = |cluster: &Cluster| {
        let target = "10.1.0.7".parse().unwrap();
        let search = Search::new(target, &cluster.world.api, Ok(Vec::new()));
        let hops = trace(&inspect(cluster, V1beta1), &search).inbound;
        hops.into_iter()
            .find(|hop| hop.name == "forwarding")
            .unwrap()
    };
    assert_eq!(forwarding(&cluster).result, Outcome::Pass);

    let instances = &mut cluster.world.rest.gcp.instances;
    instances.get_mut(&"zone/node-2".into()).unwrap().forwards = false;
    let hop = forwarding(&cluster);
    assert_eq!(hop.result, Outcome::Fail);
    assert!(hop.detail.contains("node-2"), "{}", hop.detail);
}
