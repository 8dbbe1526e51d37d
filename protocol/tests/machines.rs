//! Single situations, with the real machines in virtual time against the model.
#![allow(clippy::unwrap_used)]

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use peerkeeper_protocol::{
    Api, Time,
    api::Asn,
    cloud::{Action, CloudError, EndpointRow, Failure, Interface, Page, Query, Region, Row, Server, State},
    cluster::{FRR_CONFIGURATIONS, Fact, INFRASTRUCTURE, NETWORK, NODES, Node, ZONE_LABEL, frr},
    model::{Harness, Inspection, Weather, World},
    object::ObjectKey,
    operator::Settings,
};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Listings(usize);

impl Weather for Listings {
    fn cloud_read(
        &mut self,
        world: &World,
        _: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        self.0 += usize::from(*query == Query::Peers);
        world.ec2.read(query, token, world.now)
    }
}

fn config() -> ObjectKey {
    Api::V1alpha1.names().configs().key("cluster")
}

fn aws() -> Value {
    json!({"aws": {"region": "here-1", "routeServerIDs": ["rs-1"]}})
}

/// One router node in one zone with this many endpoints, and a started operator.
fn cluster(endpoints: u8, platform: &Value) -> Harness<Listings> {
    let mut world = World { now: Time::from_millis(1_800_000_000_000), ..World::default() };
    let (now, address) = (world.now, Ipv4Addr::new(10, 0, 0, 200));
    let node = Node {
        labels: [(ZONE_LABEL.into(), "a".into())].into(),
        addresses: vec![address],
        instance: Some("i-1".into()),
    };
    world.api.set_fact(&NODES.key("router"), Some(Fact::Node(Arc::new(node))));
    world.api.set_fact(&INFRASTRUCTURE.key("cluster"), Some(Fact::Cluster("test".into())));
    world.api.put(&NETWORK.key("cluster"), &json!({"spec": {}}), now);
    world.api.put(&config(), &json!({"spec": {"routerNodeSelector": {}, "bgp": {"localASN": 65001}}}), now);
    world.api.put(&config(), &json!({"spec": platform}), now);
    world.ec2.import(Row::Server("rs-1".into(), Server { asn: Asn(64512), persists_routes: false }));
    world.ec2.import(Row::Subnet { id: "subnet-1".into(), zone: "a".into(), ranges: Vec::new() });
    world.ec2.import(Row::Instance(
        "i-1".into(),
        Interface { id: "eni-1".into(), address: Some(address), source_dest_check: true },
    ));
    for number in 0..endpoints {
        let (id, address) = (format!("rse-{number}").into(), Some(Ipv4Addr::new(10, 0, 0, number)));
        let (vpc, subnet) = (Some("vpc-1".into()), Some("subnet-1".into()));
        world.ec2.import(Row::Endpoint(EndpointRow {
            id,
            server: "rs-1".into(),
            state: State::Available,
            address,
            vpc,
            subnet,
        }));
    }
    let mut harness = Harness::new(world, Settings::new(Api::V1alpha1, now), Listings::default());
    harness.start(false);
    harness
}

/// The phase and its reason, after this much more time.
fn after(harness: &mut Harness<Listings>, time: Duration) -> String {
    harness.stir();
    harness.run_for(time);
    let status = harness.world.api.objects[&config()].status.value();
    let ready = status["conditions"].as_array().unwrap().iter().find(|condition| condition["type"] == "Ready").unwrap();
    format!("{} {}", status["phase"].as_str().unwrap(), ready["reason"].as_str().unwrap())
}

#[test]
fn at_rest_the_peers_are_listed_once_a_tick_however_many_endpoints_there_are() {
    for endpoints in [1, 30] {
        let mut harness = cluster(endpoints, &aws());
        assert_eq!(after(&mut harness, MINUTE), "Ready AsExpected");
        let (version, listings) = (harness.world.api.version, harness.weather.0);
        harness.run_for(MINUTE * 10);
        assert!((9..=10).contains(&(harness.weather.0 - listings)), "{}", harness.weather.0 - listings);
        assert_eq!(harness.world.api.version, version);
    }
}

#[test]
fn what_is_on_its_way_for_ten_minutes_is_degraded() {
    let mut harness = cluster(1, &aws());
    harness.world.ec2.settle_time = MINUTE * 15;
    assert_eq!(after(&mut harness, MINUTE * 9), "Configuring PeersPending");
    assert_eq!(after(&mut harness, MINUTE * 2), "Degraded PeersPending");
    assert_eq!(after(&mut harness, MINUTE * 5), "Ready AsExpected");
}

#[test]
fn a_wait_for_credentials_is_pending_however_long_it_lasts() {
    let mut harness = cluster(1, &aws());
    harness.world.ec2.failing =
        Action::iter().map(|action| (action, CloudError::new(action, Failure::NO_CREDENTIALS))).collect();
    assert_eq!(after(&mut harness, MINUTE * 30), "Pending AWSCredentialsInvalid");
    harness.world.ec2.failing.clear();
    assert_eq!(after(&mut harness, MINUTE), "Ready AsExpected");
}

#[test]
fn a_lost_peer_is_not_replaced_while_its_check_is_on_again() {
    let mut harness = cluster(1, &aws());
    assert_eq!(after(&mut harness, MINUTE), "Ready AsExpected");
    let ec2 = &mut harness.world.ec2;
    let modify = Action::ModifyNetworkInterfaceAttribute;
    ec2.failing.insert(modify, CloudError::new(modify, "UnauthorizedOperation"));
    ec2.instances.values_mut().for_each(|interface| interface.source_dest_check = true);
    ec2.peers.values_mut().for_each(|peer| peer.row.state = State::Absent);
    assert_eq!(after(&mut harness, MINUTE * 3), "Degraded AWSReconcileFailed");
    assert_eq!(harness.world.ec2.live_peers().count(), 0);
}

#[test]
fn a_plan_that_removes_spec_aws_marks_the_peers_whose_sessions_it_ends() {
    let mut harness = cluster(2, &aws());
    assert_eq!(after(&mut harness, MINUTE), "Ready AsExpected");
    let World { now, mut api, ec2, .. } = harness.world;
    let nobody =
        json!([{"nodeSelector": {"rack": "none"}, "neighbors": [{"address": "192.0.2.1", "remoteASN": 64512}]}]);
    api.put(&config(), &json!({"spec": {"aws": null, "bgp": {"availabilityZones": nobody}}}), now);
    let world = World { now, api, ..World::default() };
    let inspection =
        Inspection::of(world, Settings::new(Api::V1alpha1, now), &mut |_, query, page| ec2.read(query, page, now));
    let steps: Vec<_> = inspection.plan().steps.iter().map(|step| (step.action, step.drops_session)).collect();
    assert_eq!(steps, [("delete-peer", true); 2]);
}

#[test]
fn two_groups_on_one_node_change_their_asn_together() {
    let group = |address| json!({"nodeSelector": {}, "neighbors": [{"address": address, "remoteASN": 64512}]});
    let mut harness = cluster(0, &json!({"bgp": {"availabilityZones": [group("192.0.2.1"), group("192.0.2.2")]}}));
    assert_eq!(after(&mut harness, MINUTE), "Ready AsExpected");
    harness.world.api.put(&config(), &json!({"spec": {"bgp": {"localASN": 65002}}}), harness.world.now);
    assert_eq!(after(&mut harness, MINUTE), "Ready AsExpected");
    let asns: Vec<_> = harness
        .world
        .api
        .objects_of(FRR_CONFIGURATIONS.kind)
        .map(|(_, object)| frr::Stored::read(object).router.asn)
        .collect();
    assert_eq!(asns, [Some(Asn(65002)); 2]);
}
