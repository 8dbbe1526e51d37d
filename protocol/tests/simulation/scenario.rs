//! Builds a random cluster and AWS region, and runs the phases of a simulation on them.

use std::{fmt::Arguments, net::Ipv4Addr, sync::Arc, time::Duration};

use fastrand::Rng;
use peerkeeper_protocol::{
    ApiVersion, Time,
    bgp::{Asn, Liveness},
    cloud::{
        Interface, PeerOptions, PeerSetId, State,
        aws::{EndpointRow, PeerRow, Row, Server},
    },
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Fact, INFRASTRUCTURE, NETWORK, NODE_STATES,
        NODES, Node, SESSIONS,
    },
    labels::ZONE_LABEL,
    model::{
        ApiServer, Harness, World,
        rules::{merge::Release, session_states::POLL_INTERVAL},
    },
    object::{ObjectKey, Uid},
    operator::Settings,
    runtime::Availability,
};
use serde_json::{Value, json};

use crate::{
    expected::{self, Placement},
    invariants::InvariantChecker,
};

pub const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];
pub const SERVERS: [&str; 2] = ["rs-one", "rs-two"];
/// A phase that runs more jobs than this is livelocked.
const MAX_JOBS: u32 = 200_000;

/// Whether a run includes the situations that the operator is known to handle badly.
#[derive(Clone, Copy, PartialEq)]
pub enum KnownFaults {
    Avoided,
    Included,
}

pub struct Scenario {
    pub known_faults: KnownFaults,
    pub harness: Harness<InvariantChecker>,
    pub api: ApiVersion,
    pub zones: usize,
    pub resync: Duration,
    pub backup: Option<ApiServer>,
    /// Until this time, the operator waits for calls that the previous leader may have sent.
    pub quarantined_until: Time,
    /// The routings whose networks are expected to outlive them.
    pub orphaning_routings: Vec<Uid>,
    serial: u8,
}

impl Scenario {
    pub fn new(seed: u64, known_faults: KnownFaults, tracing: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let api = ApiVersion::ALL[usize::from(seed % 2 == 1)];
        let mut world = World {
            now: Time::from_millis(1_800_000_000_000),
            ..World::default()
        };
        world.ec2.settle_time = Duration::from_millis(rng.u64(100..5000));
        world.ec2.listing_lag = Duration::from_millis([0, 0, 1500, 8000][rng.usize(0..4)]);
        world.ec2.page_size = [0, 3, 5][rng.usize(0..3)];
        world.ec2.refuses_duplicates = rng.bool();
        world.openshift.release = if rng.bool() {
            Release::UpTo4_22
        } else {
            Release::After4_22
        };
        world.openshift.session_poll =
            [Duration::ZERO, Duration::from_secs(10), POLL_INTERVAL][rng.usize(0..3)];
        world.openshift.makes_no_copies = rng.u8(0..3) == 0;
        let zones = [1, 1, 1, 2, 2, 3][rng.usize(0..6)];
        let resync = Duration::from_secs([10, 60, 60][rng.usize(0..3)]);
        let settings = Settings {
            resync,
            ..Settings::new(api, world.now)
        };
        let mut scenario = Self {
            known_faults,
            harness: Harness::new(world, settings, InvariantChecker::new(rng, api, tracing)),
            api,
            zones,
            resync,
            backup: None,
            quarantined_until: Time::default(),
            orphaning_routings: Vec::new(),
            serial: 0,
        };
        scenario.populate();
        scenario.harness.start(false);
        scenario
    }

    pub fn rng(&mut self) -> &mut Rng {
        &mut self.harness.faults.rng
    }

    pub fn world(&mut self) -> &mut World {
        &mut self.harness.world
    }

    pub fn now(&self) -> Time {
        self.harness.world.now
    }

    pub fn log(&mut self, what: Arguments) {
        self.harness.faults.log(self.harness.world.now, what);
    }

    /// The operator never gets a change of liveness past the webhook of OpenShift 4.22 and earlier.
    pub fn may_change_liveness(&self) -> bool {
        self.known_faults == KnownFaults::Included
            || self.harness.world.openshift.release == Release::After4_22
    }

    pub fn next_serial(&mut self) -> u8 {
        self.serial += 1;
        self.serial
    }

    pub fn put(&mut self, key: &ObjectKey, content: &Value) {
        let now = self.now();
        self.world().api.put(key, content, now);
    }

    fn populate(&mut self) {
        self.world().api.set_fact(
            &INFRASTRUCTURE.key("cluster"),
            Some(Fact::Cluster(expected::CLUSTER.into())),
        );
        self.put(
            &NETWORK.key("cluster"),
            &json!({"spec": {
                "clusterNetwork": [{"cidr": "10.128.0.0/14"}],
                "serviceNetwork": ["172.30.0.0/16"],
            }}),
        );
        if self.rng().bool() {
            self.world().api.unlisted.extend(
                [FRR_CONFIGURATIONS, ADVERTISEMENTS, SESSIONS, NODE_STATES]
                    .map(|source| (source.kind.into(), Availability::Missing)),
            );
        } else {
            self.add_foreign_configuration();
        }
        let network = json!({
            "topology": "Layer2",
            "layer2": {"role": "Primary", "subnets": ["10.7.0.0/16"]},
        });
        self.put(
            &CUDNS.key("stranger"),
            &json!({"metadata": {"labels": {"advertise": "true"}}, "spec": {"network": network}}),
        );

        for (number, server) in SERVERS.into_iter().enumerate() {
            self.world().ec2.import(Row::Server(
                server.into(),
                Server {
                    asn: Asn(64512 + number as u32),
                    persists_routes: false,
                },
            ));
            for zone in 0..self.zones {
                for _ in 0..self.rng().u8(1..=2) {
                    self.add_endpoint(server, zone);
                }
            }
        }
        for zone in 0..self.zones {
            for _ in 0..self.rng().u8(1..=2) {
                self.add_router(zone);
            }
        }
        for _ in 0..self.rng().u8(0..4) {
            self.add_external_peer(true);
        }
        self.create_config();
        for _ in 0..self.rng().u8(0..3) {
            self.create_routing();
        }
        self.after_external_change();
    }

    /// Adds someone else's FRRConfiguration, with no neighbors. If it selects a node, the
    /// operator's advertisement selects it too, and OVN refuses the advertisement.
    fn add_foreign_configuration(&mut self) {
        let selects_routers = self.known_faults == KnownFaults::Included && self.rng().bool();
        let label = if selects_routers { "router" } else { "other" };
        let router = json!({"asn": 1, "vrf": "foreign"});
        let spec =
            json!({"nodeSelector": {"matchLabels": {label: "true"}}, "bgp": {"routers": [router]}});
        self.put(&FRR_CONFIGURATIONS.key("stranger"), &json!({"spec": spec}));
    }

    pub fn add_endpoint(&mut self, server: &str, zone: usize) {
        let serial = self.next_serial();
        let subnet = format!("subnet-{zone}");
        let range = format!("10.0.{zone}.0/24").parse().unwrap();
        self.world().ec2.import(Row::Subnet {
            id: subnet.as_str().into(),
            zone: ZONES[zone].into(),
            ranges: vec![range],
        });
        self.world().ec2.import(Row::Endpoint(EndpointRow {
            id: format!("rse-{serial}").into(),
            server: server.into(),
            state: State::Available,
            address: Some(Ipv4Addr::new(10, 0, zone as u8, serial)),
            vpc: Some("vpc-1".into()),
            subnet: Some(subnet.into()),
        }));
        self.harness.faults.plan_changed = self.now() + self.resync * 2;
    }

    pub fn add_router(&mut self, zone: usize) {
        let address = Ipv4Addr::new(10, 0, zone as u8, self.next_serial());
        self.add_router_at(Placement {
            zone: ZONES[zone],
            address,
            joined: self.now(),
        });
    }

    pub fn add_router_at(&mut self, placement: Placement) {
        let serial = self.next_serial();
        let key = NODES.key(&format!("router-{serial}"));
        self.log(format_args!(
            "{key} joins {} at {}",
            placement.zone, placement.address
        ));
        let interface = Interface {
            id: format!("eni-{serial}").into(),
            address: Some(placement.address),
            blocks_forwarding: true,
        };
        self.world()
            .ec2
            .import(Row::Instance(expected::instance_of(&key), interface));
        self.harness.faults.placements.insert(
            key.clone(),
            Placement {
                joined: self.now(),
                ..placement
            },
        );
        self.restore_node(&key);
    }

    /// Writes the Node with its true address and zone, which a fault may have removed.
    pub fn restore_node(&mut self, key: &ObjectKey) {
        let Placement { zone, address, .. } = self.harness.faults.placements[key];
        let labels = [
            ("router".into(), "true".into()),
            (ZONE_LABEL.into(), zone.into()),
        ]
        .into();
        let node = Node {
            labels,
            addresses: vec![address],
            instance: Some(expected::instance_of(key)),
        };
        self.world()
            .api
            .set_fact(key, Some(Fact::Node(Arc::new(node))));
    }

    /// Adds a peer that the operator did not create. It may be deleted, stale, a duplicate or
    /// someone else's.
    pub fn add_external_peer(&mut self, may_be_foreign: bool) {
        let (api, serial) = (self.api, self.next_serial());
        let available = self
            .world()
            .ec2
            .endpoints
            .values()
            .filter(|endpoint| endpoint.state == State::Available);
        let endpoints: Vec<PeerSetId> = available.map(|endpoint| endpoint.id.clone()).collect();
        let Some(endpoint) = self.rng().choice(endpoints) else {
            return;
        };
        let addresses: Vec<_> = self
            .harness
            .faults
            .placements
            .values()
            .map(|placement| placement.address)
            .chain([Ipv4Addr::new(10, 9, 9, 9)])
            .collect();
        let tags = [
            Some(expected::tag(api)),
            Some(expected::tag(ApiVersion::V1alpha1)),
            None,
            Some("someone/else".into()),
        ];
        let rng = self.rng();
        let row = PeerRow {
            id: format!("rsp-{serial}").into(),
            endpoint,
            address: rng.choice(addresses).unwrap(),
            state: rng
                .choice([
                    State::Available,
                    State::Available,
                    State::Absent,
                    State::Absent,
                    State::Failed,
                ])
                .unwrap(),
            options: Some(PeerOptions {
                asn: Asn(65001),
                liveness: Liveness::BgpKeepalive,
            }),
            tag: tags[rng.usize(0..if may_be_foreign { 4 } else { 2 })].clone(),
            bgp_up: false,
            bfd_up: None,
        };
        self.log(format_args!("someone leaves {row:?}"));
        self.world().ec2.import(Row::Peer(row));
    }

    /// The part of a spec that names the neighbors: these route servers, or manual peer groups if
    /// there are none.
    pub fn platform(&self, servers: &[&str]) -> Value {
        let group = |(index, zone): (usize, &&str)| {
            json!({
                "nodeSelector": {ZONE_LABEL: zone},
                "neighbors": [{"address": format!("192.0.2.{index}"), "remoteASN": 64512}],
            })
        };
        let groups: Option<Vec<_>> = servers
            .is_empty()
            .then(|| ZONES[..self.zones].iter().enumerate().map(group).collect());
        let aws =
            (!servers.is_empty()).then(|| json!({"region": "here-1", "routeServerIDs": servers}));
        let platform = (self.api == ApiVersion::V1beta1).then_some(if servers.is_empty() {
            "Manual"
        } else {
            "AWS"
        });
        json!({"platform": platform, "aws": aws, "bgp": {self.api.names().groups_field: groups}})
    }

    pub fn create_config(&mut self) {
        let servers = if self.rng().u8(0..6) == 0 {
            &[][..]
        } else {
            &SERVERS[..1]
        };
        let mut spec =
            json!({"routerNodeSelector": {"router": "true"}, "bgp": {"localASN": 65001}});
        json_patch::merge(&mut spec, &self.platform(servers));
        self.edit_config(&spec);
    }

    pub fn edit_config(&mut self, spec: &Value) {
        self.log(format_args!("the configuration's spec gets {spec}"));
        self.put(&expected::config_key(self.api), &json!({"spec": spec}));
        self.harness.faults.plan_changed = self.harness.faults.plan_changed.max(self.now());
    }

    /// Draws from few names and subnets, so that routings collide.
    pub fn create_routing(&mut self) {
        let name = format!("routing-{}", self.rng().u8(0..4));
        let network = format!("net-{}", self.rng().u8(0..4));
        let subnet = self
            .rng()
            .choice([
                "10.1.0.0/16",
                "10.1.5.0/24",
                "10.2.0.0/16",
                "10.3.0.0/16",
                "10.4.0.0/16",
                "10.7.1.0/24",
                "10.129.0.0/16",
            ])
            .unwrap();
        let key = self.api.names().routings().key(&name);
        let spec = if self.world().api.objects.contains_key(&key) {
            json!({"subnets": [subnet]})
        } else {
            json!({"name": network, "subnets": [subnet]})
        };
        self.log(format_args!("{key} gets {spec}"));
        self.put(&key, &json!({"spec": {"network": spec}}));
        if self.rng().u8(0..6) > 0 {
            self.world().api.set_fact(
                &peerkeeper_protocol::cluster::NAMESPACES.key(&network),
                Some(Fact::Namespace(network.as_str().into())),
            );
        }
    }

    /// Records since when each peer has been wanted, and notifies the controllers.
    pub fn after_external_change(&mut self) {
        let Harness { world, faults, .. } = &mut self.harness;
        let wanted_peers = expected::wanted_peers(world, self.api, &faults.placements);
        faults
            .wanted_since
            .retain(|peer_key, _| wanted_peers.contains_key(peer_key));
        for peer_key in wanted_peers.into_keys() {
            faults.wanted_since.entry(peer_key).or_insert(world.now);
        }
        self.harness.notify_controllers();
    }

    /// Runs until the time that `limit` returns, or until an invariant is violated.
    fn run_until(&mut self, limit: impl Fn(&InvariantChecker) -> Time) -> Result<(), String> {
        for _ in 0..MAX_JOBS {
            let advanced = self.harness.advance(limit(&self.harness.faults));
            self.harness.faults.violation.clone().map_or(Ok(()), Err)?;
            if !advanced {
                return Ok(());
            }
        }
        Err("the state machines are livelocked".into())
    }

    /// Calls `inject` repeatedly for `length`. Each call comes after a random number of jobs,
    /// between a write and its reply, or after a few seconds.
    pub fn run_with_faults(
        &mut self,
        length: Duration,
        inject: fn(&mut Self),
    ) -> Result<(), String> {
        let end = self.now() + length;
        self.harness.faults.fault_rate = [0, 5, 20][self.rng().usize(0..3)];
        self.harness.faults.max_lag_ms = [20, 300, 3000][self.rng().usize(0..3)];
        while self.now() < end {
            let next = self.now() + Duration::from_millis(self.rng().u64(0..7000));
            match self.rng().u8(0..4) {
                0 => {
                    for _ in 0..self.rng().u32(1..150) {
                        self.harness.advance(next);
                    }
                }
                1 => {
                    let last_write = self.harness.faults.last_write;
                    while self.harness.faults.last_write == last_write && self.harness.advance(next)
                    {
                    }
                }
                _ => self.run_until(|_| next)?,
            }
            inject(self);
            self.after_external_change();
        }
        Ok(())
    }

    /// Stops the faults, waits for the operator to stop writing, and checks the end state.
    pub fn recover_and_check(&mut self) -> Result<(), String> {
        self.log(format_args!("the faults stop"));
        self.repair();
        self.after_external_change();
        let faults = &mut self.harness.faults;
        let began = [
            self.harness.world.now,
            faults.api_down_until,
            faults.cloud_down_until,
            faults.later_pages_fail_until,
            faults.watch_outage.1,
        ]
        .into_iter()
        .max()
        .unwrap();
        (faults.fault_rate, faults.max_lag_ms) = (0, 20);
        // Longer than a tick and the longest backoff of a call that can still succeed.
        let quiet =
            self.resync + Duration::from_secs(100) + self.harness.world.openshift.session_poll;
        let deadline =
            began + Duration::from_secs(1200) + self.harness.world.openshift.session_poll * 10;
        self.run_until(|faults| (faults.last_write.max(began) + quiet).min(deadline))?;
        if self.now() >= deadline {
            return Err("the operator never stops writing".into());
        }
        self.harness.faults.disruption_budget = None;
        self.check_end_state()
    }
}
