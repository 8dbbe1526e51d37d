//! Storms among 5,000 VMs, of one routing that asks for host routes.

use std::{cell::Cell, net::Ipv4Addr};

use criterion::Criterion;
use peerkeeper_actors::operator::Operator;
use peerkeeper_protocol::{
    ApiVersion,
    api::HOST_ROUTES,
    cluster::{NAMESPACES, PRIMARY_NAMESPACES, VMS, ovn},
    object::ObjectKey,
};
use serde_json::{Value, json};

use crate::{AT_REST, afresh, cluster, measure, stage::Stage, timed};

const API: ApiVersion = ApiVersion::V1beta1;
const VM_COUNT: usize = 5000;
const ROUTERS: usize = 10;
const NODES: usize = 100;

fn routing() -> ObjectKey {
    API.names().routings().key("prod")
}

fn vm(number: usize) -> ObjectKey {
    ObjectKey::new(VMS.kind, Some("prod"), &format!("vm-{number}"))
}

fn move_vm(stage: &Stage, number: usize, node: usize) {
    let address = Ipv4Addr::from_bits(0x0a64_0001 + number as u32);
    let interface = json!({"name": "default", "ipAddresses": [address]});
    stage.put_status(&vm(number), |status| {
        *status = json!({"phase": "Running", "nodeName": format!("node-{node}"), "interfaces": [interface]});
    });
}

fn with_vms() -> Stage {
    let stage = cluster::openshift();
    let group =
        json!({"nodeSelector": {}, "neighbors": [{"address": "192.0.2.1", "remoteASN": 64512}]});
    let bgp = json!({"localASN": 65001, "peerGroups": [group]});
    let spec = json!({"platform": "Manual", "routerNodeSelector": {"router": "true"}, "bgp": bgp});
    stage.put(
        &API.names().configs().key("cluster"),
        &json!({"spec": spec}),
    );
    for number in 0..NODES {
        cluster::node(&stage, number, number < ROUTERS);
    }
    let namespace =
        json!({"metadata": {"labels": {ovn::PRIMARY_LABEL: "", ovn::NETWORK_LABEL: "prod"}}});
    for source in [NAMESPACES, PRIMARY_NAMESPACES] {
        stage.put(&source.key("prod"), &namespace);
    }
    stage.put(
        &routing(),
        &json!({"spec": {"network": {"name": "prod", "subnets": ["10.100.0.0/16"]}}}),
    );
    for number in 0..VM_COUNT {
        stage.put(
            &vm(number),
            &json!({"spec": {"networks": [{"name": "default", "pod": {}}]}}),
        );
        move_vm(&stage, number, number % NODES);
    }
    stage
}

async fn with_host_routes() -> (Stage, Operator<Stage>) {
    let stage = with_vms();
    let operator = cluster::start_serving(API, &stage, AT_REST);
    let status = || stage.status(&routing());
    stage.until("Ready", || status()["phase"] == "Ready").await;
    assert!(!stage.is_watched(&VMS), "the VMs are watched unasked");
    stage.put(
        &routing(),
        &json!({"metadata": {"annotations": {HOST_ROUTES: "true"}}}),
    );
    let is_full = |status: Value| status.to_string().contains("with a host route: 89.");
    stage
        .until("the budget is used", || is_full(status()))
        .await;
    (stage, operator)
}

pub fn storms(criterion: &mut Criterion) {
    measure(
        criterion,
        "one migration among 5000 VMs",
        1,
        async |count| {
            let (stage, operator) = with_host_routes().await;
            let round = Cell::new(0);
            // The first VM of each router has a route. It goes to the next router, or now and then to a worker.
            let migrate = async || {
                let at = round.replace(round.get() + 1);
                let (number, node) = (
                    at % ROUTERS,
                    (at % ROUTERS + at / ROUTERS + 1) % (ROUTERS + 1),
                );
                let (time, cost) = timed(&stage, async || {
                    move_vm(&stage, number, node);
                    stage.settle().await;
                })
                .await;
                assert!(cost.writes <= 2 && (at > 0 || cost.writes == 2), "{cost}");
                (time, cost)
            };
            let spent = afresh(count, migrate).await;
            operator.stop().await;
            spent
        },
    );

    measure(
        criterion,
        "a heartbeat of each of 5000 VMs",
        VM_COUNT,
        async |count| {
            let (stage, operator) = with_host_routes().await;
            let storm = async || {
                for number in 0..VM_COUNT {
                    stage.put_status(&vm(number), |status| {
                        status["heartbeat"] = fastrand::u64(..).into()
                    });
                    tokio::task::yield_now().await;
                }
                stage.settle().await;
            };
            let (time, cost) = afresh(count, async || timed(&stage, storm).await).await;
            assert_eq!(cost.writes, 0);
            operator.stop().await;
            (time, cost)
        },
    );
}
