//! A small cluster, and helpers to change it and read its status.

use std::{collections::BTreeSet, net::Ipv4Addr, sync::Arc, time::Duration};

use peerkeeper_protocol::{
    ApiVersion, Time,
    bgp::{Asn, Liveness},
    cloud::{
        Action, CloudError, Failure, InstanceDetails, Interface, PeerOptions, State,
        aws::{EndpointRow, Page, PeerRow, Query, Region, Row, Server, Write},
        rest,
    },
    cluster::{FRR_CONFIGURATIONS, Fact, INFRASTRUCTURE, NAMESPACES, NETWORK, NODES, Node, frr},
    labels::{HOSTNAME_LABEL, ZONE_LABEL},
    model::{CallOutcome, DelayKind, Faults, Harness, Inspection, Reader, World},
    object::{ObjectKey, Request},
    operator::{CloudWrite, Settings},
};
use serde_json::{Value, json};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const ROUTER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 200);
pub const READY: &str = "Ready AsExpected";

pub type Cluster = Harness<TestFaults>;

#[derive(Default)]
pub struct TestFaults {
    /// How many times the peers were listed.
    pub peer_listings: usize,
    pub created: Vec<ObjectKey>,
    pub written: Vec<ObjectKey>,
    /// The most prefixes that the route server has had at once.
    pub most_routes: usize,
    /// Delays the delivery of mailbox events at random.
    pub jitter: Option<fastrand::Rng>,
    pub refuses_frr_writes: bool,
    pub refuses_writes_to: Option<ObjectKey>,
    pub times_out_writes_to: Option<ObjectKey>,
    /// Addresses whose peers the quota refuses.
    pub over_quota: BTreeSet<Ipv4Addr>,
    /// A read of Azure or GCP that never gets an answer.
    pub unanswered_read: Option<Action>,
}

impl Faults for TestFaults {
    fn delay(&mut self, kind: DelayKind) -> Duration {
        Duration::from_millis(if kind == DelayKind::Mailbox {
            self.jitter.as_mut().map_or(0, |rng| rng.u64(0..100))
        } else {
            5
        })
    }

    fn api_call(&mut self, world: &mut World, key: &ObjectKey, request: &Request) -> CallOutcome {
        let prefixes: BTreeSet<_> = world
            .ec2
            .routes
            .iter()
            .map(|(_, route)| route.prefix)
            .collect();
        self.most_routes = self.most_routes.max(prefixes.len());
        self.written
            .extend((*request != Request::Read).then(|| key.clone()));
        if let Request::Create(_) = request {
            self.created.push(key.clone());
        }
        if (self.refuses_frr_writes && key.kind() == FRR_CONFIGURATIONS.kind)
            || self.refuses_writes_to.as_ref() == Some(key)
        {
            CallOutcome::Rejected("Unavailable")
        } else if self.times_out_writes_to.as_ref() == Some(key) && *request != Request::Read {
            CallOutcome::ReplyTimedOut
        } else {
            CallOutcome::Answered
        }
    }

    fn cloud_write(&mut self, _: &mut World, order: &CloudWrite) -> CallOutcome {
        let peerkeeper_protocol::cloud::Write::Aws(write) = &order.write else {
            return CallOutcome::Answered;
        };
        match write {
            Write::CreatePeer { address, .. } if self.over_quota.contains(address) => {
                CallOutcome::Rejected("RouteServerPeerLimitExceeded")
            }
            _ => CallOutcome::Answered,
        }
    }

    fn cloud_read(
        &mut self,
        world: &World,
        _: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        self.peer_listings += usize::from(*query == Query::Peers);
        world.ec2.read(query, token, world.now)
    }

    fn rest_read(&mut self, world: &mut World, request: &rest::Request) -> rest::Reply {
        if self.unanswered_read == Some(request.action) {
            return Err(CloudError::timeout(request.action));
        }
        world.rest.send(request, world.now)
    }
}

pub fn config_key() -> ObjectKey {
    ApiVersion::V1alpha1.names().configs().key("cluster")
}

pub fn aws_spec() -> Value {
    json!({"aws": {"region": "here-1", "routeServerIDs": ["rs-1"]}})
}

/// A spec with one declared group, and without `aws`.
pub fn manual_spec(selector: &Value, neighbor: &str) -> Value {
    let group =
        json!({"nodeSelector": selector, "neighbors": [{"address": neighbor, "remoteASN": 64512}]});
    json!({"aws": null, "bgp": {"availabilityZones": [group]}})
}

pub fn edit_config(cluster: &mut Cluster, spec: &Value) {
    cluster
        .world
        .api
        .put(&config_key(), &json!({"spec": spec}), cluster.world.now);
}

pub fn add_router(cluster: &mut Cluster, zone: &str, address: Ipv4Addr) {
    let labels = [
        (ZONE_LABEL.into(), zone.into()),
        (HOSTNAME_LABEL.into(), format!("router-{address}")),
    ]
    .into();
    let node = Node {
        labels,
        addresses: vec![address],
        instance: Some(format!("i-{address}").into()),
        ..Node::default()
    };
    cluster.world.api.set_fact(
        &NODES.key(&format!("router-{address}")),
        Some(Fact::Node(Arc::new(node))),
    );
    let interface = Interface {
        id: format!("eni-{address}").into(),
        address: Some(address),
        blocks_forwarding: true,
        details: InstanceDetails::default(),
    };
    cluster
        .world
        .ec2
        .import(Row::Instance(format!("i-{address}").into(), interface));
}

/// Adds `rse-NUMBER`, at `10.0.0.NUMBER`.
pub fn add_endpoint(cluster: &mut Cluster, zone: &str, number: u8) {
    let subnet = format!("subnet-{zone}");
    cluster.world.ec2.import(Row::Subnet {
        id: subnet.as_str().into(),
        zone: zone.into(),
        ranges: Vec::new(),
    });
    cluster.world.ec2.import(Row::Endpoint(EndpointRow {
        id: format!("rse-{number}").into(),
        server: "rs-1".into(),
        state: State::Available,
        address: Some(Ipv4Addr::new(10, 0, 0, number)),
        vpc: Some("vpc-1".into()),
        subnet: Some(subnet.into()),
    }));
}

/// Someone else's peer for [`ROUTER`] on the first endpoint.
pub fn add_foreign_peer(cluster: &mut Cluster, bgp_up: bool) {
    cluster.world.ec2.import(Row::Peer(PeerRow {
        id: "rsp-foreign".into(),
        endpoint: "rse-0".into(),
        server: Some("rs-1".into()),
        address: ROUTER,
        state: State::Available,
        options: Some(PeerOptions {
            asn: Asn(65001),
            liveness: Liveness::BgpKeepalive,
        }),
        tag: Some("someone/else".into()),
        bgp_up,
        bfd_up: None,
    }));
}

pub fn add_routing(cluster: &mut Cluster) -> ObjectKey {
    let key = ApiVersion::V1alpha1.names().routings().key("blue");
    let spec = json!({"spec": {"network": {"name": "blue", "subnets": ["10.1.0.0/16"]}}});
    cluster.world.api.put(&key, &spec, cluster.world.now);
    cluster.world.api.set_fact(
        &NAMESPACES.key("blue"),
        Some(Fact::Namespace("blue".into())),
    );
    key
}

/// A cluster and a route server, with no node and no resource. The operator has not started.
pub fn empty_cluster(api: ApiVersion) -> Cluster {
    let mut world = World {
        now: Time::from_millis(1_800_000_000_000),
        ..World::default()
    };
    let now = world.now;
    world.api.set_fact(
        &INFRASTRUCTURE.key("cluster"),
        Some(Fact::Cluster("test".into())),
    );
    world
        .api
        .put(&NETWORK.key("cluster"), &json!({"spec": {}}), now);
    world.ec2.import(Row::Server(
        "rs-1".into(),
        Server {
            asn: Asn(64512),
            persists_routes: false,
        },
    ));
    Harness::new(world, Settings::new(api, now), TestFaults::default())
}

/// A cluster with [`ROUTER`] and this many endpoints in zone `a`, and a running operator.
pub fn cluster(endpoints: u8, platform: &Value) -> Cluster {
    let mut cluster = empty_cluster(ApiVersion::V1alpha1);
    edit_config(
        &mut cluster,
        &json!({"routerNodeSelector": {}, "bgp": {"localASN": 65001}}),
    );
    edit_config(&mut cluster, platform);
    add_router(&mut cluster, "a", ROUTER);
    for number in 0..endpoints {
        add_endpoint(&mut cluster, "a", number);
    }
    cluster.start(false);
    cluster
}

/// Runs for `time`, and returns the configuration's phase and the reason of its Ready condition.
pub fn status_after(cluster: &mut Cluster, time: Duration) -> String {
    cluster.notify_controllers();
    cluster.run_for(time);
    let phase = &cluster.world.api.objects[&config_key()].status.value()["phase"];
    format!(
        "{} {}",
        phase.as_str().unwrap(),
        reason(cluster, &config_key(), "Ready")
    )
}

pub fn reason(cluster: &Cluster, key: &ObjectKey, kind: &str) -> String {
    condition_field(cluster, key, kind, "reason")
}

pub fn condition_field(cluster: &Cluster, key: &ObjectKey, kind: &str, field: &str) -> String {
    let status = cluster.world.api.objects[key].status.value();
    let condition = status["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .find(|condition| condition["type"] == kind);
    condition.unwrap()[field].as_str().unwrap().to_owned()
}

/// The local ASN of each FRRConfiguration, in the order of their names.
pub fn asns(cluster: &Cluster) -> Vec<u32> {
    let objects = cluster.world.api.objects_of(FRR_CONFIGURATIONS.kind);
    objects
        .map(|(_, object)| frr::Stored::read(object).router.asn.unwrap().0)
        .collect()
}

/// What a subcommand would make of the cluster just now.
pub fn inspect(cluster: &Cluster, api: ApiVersion) -> Inspection {
    let world = &cluster.world;
    Inspection::of(
        world.clone(),
        Settings::new(api, world.now),
        &mut Reader::of_model(world),
    )
}

/// A cluster of v1alpha1 whose configuration and routing `blue` are Ready.
pub fn ready_cluster() -> Cluster {
    let mut cluster = cluster(1, &aws_spec());
    add_routing(&mut cluster);
    assert_eq!(status_after(&mut cluster, 5 * MINUTE), READY);
    cluster
}

/// The user has no cloud credentials.
pub fn no_keys() -> Reader<'static> {
    Reader::failing(Failure::NO_CREDENTIALS)
}
