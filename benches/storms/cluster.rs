//! Clusters and regions for peerkeeper's own actors.

use std::{net::Ipv4Addr, time::Duration};

use peerkeeper_actors::{Fence, Journal, Runtime, now, operator::Operator};
use peerkeeper_protocol::{
    ApiVersion,
    bgp::{Asn, Liveness},
    cloud::{
        Interface, PeerOptions, State,
        aws::{EndpointRow, PeerRow, Row, Server},
    },
    cluster::{FRR_PODS, INFRASTRUCTURE, NAMESPACES, NETWORK, NODES, SESSIONS, ovn},
    labels::ZONE_LABEL,
    object::ObjectKey,
    operator::Settings,
    runtime::Availability,
};
use serde_json::{Value, json};

use crate::stage::Stage;

const API: ApiVersion = ApiVersion::V1alpha1;
const ZONES: usize = 10;

pub fn config() -> ObjectKey {
    API.names().configs().key("cluster")
}

pub fn routing(number: usize) -> ObjectKey {
    API.names().routings().key(&format!("net{number}"))
}

/// A cluster with a running frr-k8s, and no resource of ours.
pub fn openshift() -> Stage {
    let stage = Stage::default();
    stage
        .world()
        .api
        .unlisted
        .insert(SESSIONS.kind.into(), Availability::Missing);
    stage.put(&NETWORK.key("cluster"), &json!({"spec": {}}));
    stage.put(&INFRASTRUCTURE.key("cluster"), &json!({}));
    stage.put_status(&INFRASTRUCTURE.key("cluster"), |status| {
        *status = json!({"infrastructureName": "bench"})
    });
    stage.put(&FRR_PODS.key("frr"), &json!({}));
    stage.put_status(&FRR_PODS.key("frr"), |status| {
        *status = json!({"phase": "Running"})
    });
    stage
}

fn configured(platform: Value) -> Stage {
    let stage = openshift();
    stage.put(
        &config(),
        &json!({"spec": {"routerNodeSelector": {"router": "true"}, "bgp": {"localASN": 65001}}}),
    );
    stage.put(&config(), &json!({"spec": platform}));
    stage
}

pub fn node(stage: &Stage, number: usize, router: bool) -> Ipv4Addr {
    let (key, address) = (
        NODES.key(&format!("node-{number}")),
        Ipv4Addr::from_bits(0x0a01_0000 + number as u32),
    );
    let labels =
        json!({"router": router.to_string(), ZONE_LABEL: format!("zone-{}", number % ZONES)});
    stage.put(&key, &json!({"metadata": {"labels": labels}, "spec": {"providerID": format!("aws:///z/i-{number}")}}));
    stage.put_status(&key, |status| {
        *status = json!({"addresses": [{"type": "InternalIP", "address": address}]})
    });
    address
}

pub fn put_routing(stage: &Stage, number: usize, subnet: &str) {
    stage.put(
        &routing(number),
        &json!({"spec": {"network": {"name": routing(number).name(), "subnets": [subnet]}}}),
    );
}

pub fn subnet(number: usize) -> String {
    format!("10.{}.{}.0/24", 16 + number / 256, number % 256)
}

/// A declared neighbor, and this many routings waiting.
pub fn with_routings(count: usize) -> Stage {
    let stage = configured(
        json!({"bgp": {"availabilityZones": [{"nodeSelector": {}, "neighbors": [{"address": "192.0.2.1", "remoteASN": 64512}]}]}}),
    );
    node(&stage, 0, true);
    for number in 0..count {
        let name = routing(number).name().to_owned();
        stage.put(
            &NAMESPACES.key(&name),
            &json!({"metadata": {"labels": {ovn::PRIMARY_LABEL: "", ovn::NETWORK_LABEL: name}}}),
        );
        put_routing(&stage, number, &subnet(number));
    }
    stage
}

/// Fifty routers in ten zones, already peered with every endpoint, and tombstones to make up `listed` peers.
pub fn with_peers(endpoints: usize, listed: usize) -> Stage {
    let stage = configured(json!({"aws": {"region": "here-1", "routeServerIDs": ["rs-1"]}}));
    let routers: Vec<_> = (0..5 * ZONES)
        .map(|number| node(&stage, number, true))
        .collect();
    let mut world = stage.world();
    let ec2 = &mut world.ec2;
    let peer = |id: String, endpoint: usize, address, state| {
        let (options, tag) = (
            Some(PeerOptions {
                asn: Asn(65001),
                liveness: Liveness::default(),
            }),
            Some(format!("{}/bench", API.names().manager)),
        );
        Row::Peer(PeerRow {
            server: None,
            id: id.into(),
            endpoint: format!("rse-{endpoint}").into(),
            address,
            state,
            options,
            tag,
            bgp_up: true,
            bfd_up: None,
        })
    };
    ec2.import(Row::Server(
        "rs-1".into(),
        Server {
            asn: Asn(64512),
            persists_routes: false,
        },
    ));
    for endpoint in 0..endpoints {
        let subnet = format!("subnet-{}", endpoint % ZONES);
        ec2.import(Row::Subnet {
            id: subnet.as_str().into(),
            zone: format!("zone-{}", endpoint % ZONES).into(),
            ranges: Vec::new(),
        });
        let (id, address) = (
            format!("rse-{endpoint}").into(),
            Some(Ipv4Addr::new(10, 0, 0, endpoint as u8)),
        );
        ec2.import(Row::Endpoint(EndpointRow {
            id,
            server: "rs-1".into(),
            state: State::Available,
            address,
            vpc: Some("vpc-1".into()),
            subnet: Some(subnet.into()),
        }));
        for address in routers.iter().skip(endpoint % ZONES).step_by(ZONES) {
            ec2.import(peer(
                format!("rsp-{endpoint}-{address}"),
                endpoint,
                *address,
                State::Available,
            ));
        }
    }
    for (number, address) in routers.iter().enumerate() {
        ec2.import(Row::Instance(
            format!("i-{number}").into(),
            Interface {
                id: format!("eni-{number}").into(),
                address: Some(*address),
                blocks_forwarding: false,
                details: Default::default(),
            },
        ));
    }
    for number in ec2.peers.len()..listed {
        ec2.import(peer(
            format!("rsp-dead-{number}"),
            number % endpoints,
            routers[0],
            State::Absent,
        ));
    }
    drop(world);
    stage
}

pub fn start(stage: &Stage, resync: Duration) -> Operator<Stage> {
    start_serving(API, stage, resync)
}

pub fn start_serving(api: ApiVersion, stage: &Stage, resync: Duration) -> Operator<Stage> {
    let runtime = Runtime::new(stage.clone(), &Journal::disabled(), Fence::open());
    Operator::start(
        runtime,
        Journal::disabled(),
        stage.clone(),
        Settings {
            resync,
            ..Settings::new(api, now())
        },
    )
}
