//! The nodes, endpoints, peers and resources that a scenario starts with, and may add later.

use std::{net::Ipv4Addr, sync::Arc};

use peerkeeper_protocol::{
    ApiVersion,
    bgp::{Asn, Liveness},
    cloud::{
        PeerOptions, PeerSetId, Provider, State,
        aws::{EndpointRow, PeerRow, Row, Server},
    },
    cluster::{
        ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS, Fact, INFRASTRUCTURE, NETWORK, NODE_STATES,
        NODES, Node, PRIMARY_NAMESPACES, SESSIONS,
    },
    labels::{HOSTNAME_LABEL, ZONE_LABEL},
    object::ObjectKey,
    runtime::Availability,
};
use serde_json::{Value, json};

use crate::{
    expected::{self, Placement},
    router,
    scenario::{SERVERS, Scenario, ZONES},
};

impl Scenario {
    pub fn populate(&mut self) {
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

        if self.provider == Provider::Aws {
            self.add_route_servers();
        } else {
            self.add_cloud_router();
        }
        for zone in 0..self.zones {
            for _ in 0..self.rng().u8(1..=2) {
                self.add_router(zone);
            }
        }
        // More than one spoke holds.
        if self.provider == Provider::Gcp && self.rng().u8(0..24) == 0 {
            for _ in 0..7 {
                self.add_router(0);
            }
        }
        if self.provider != Provider::Aws && self.rng().u8(0..4) == 0 {
            self.leave_the_work_of_a_predecessor();
        }
        for name in expected::WORKERS {
            self.add_worker(name);
        }
        for _ in 0..self.rng().u8(0..4) {
            self.add_external_peer(true);
        }
        self.create_config();
        for _ in 0..self.rng().u8(0..3) {
            self.create_routing();
        }
        if self.has_vms {
            if self.rng().u8(0..3) == 0 {
                self.churn_references();
            }
            self.churn_vms();
        }
        self.after_external_change();
    }

    fn add_route_servers(&mut self) {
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
        if self.rng().u8(0..4) == 0 {
            self.add_endpoint_in(SERVERS[0], 0, "subnet-without-nodes");
        }
    }

    /// Gives a namespace the label by which a network of the same name selects it.
    pub fn label_namespace(&mut self, name: &str, label: &str) {
        let labels = Fact::NamespaceLabels(Arc::new([(label.into(), name.into())].into()));
        self.world()
            .api
            .set_fact(&PRIMARY_NAMESPACES.key(name), Some(labels));
    }

    /// Adds someone else's FRRConfiguration, with no neighbors. If it selects a node, OVN
    /// refuses any advertisement that selects it.
    fn add_foreign_configuration(&mut self) {
        let label = if self.rng().bool() { "router" } else { "other" };
        let router = json!({"asn": 1, "vrf": "foreign"});
        let spec =
            json!({"nodeSelector": {"matchLabels": {label: "true"}}, "bgp": {"routers": [router]}});
        self.put(&FRR_CONFIGURATIONS.key("stranger"), &json!({"spec": spec}));
    }

    pub fn add_endpoint(&mut self, server: &str, zone: usize) {
        self.add_endpoint_in(server, zone, expected::subnet_of(ZONES[zone]).as_str());
    }

    fn add_endpoint_in(&mut self, server: &str, zone: usize, subnet: &str) {
        let serial = self.next_serial();
        let range = format!("10.0.{zone}.0/24").parse().unwrap();
        self.world().ec2.import(Row::Subnet {
            id: subnet.into(),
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

    /// A node that is no router.
    fn add_worker(&mut self, name: &str) {
        let (key, address) = (NODES.key(name), Ipv4Addr::new(10, 0, 0, self.next_serial()));
        let instance = expected::instance_of(&key);
        self.add_instance(&instance, address, None);
        let node = Node {
            addresses: vec![address],
            instance: Some(instance),
            ..Node::default()
        };
        self.world()
            .api
            .set_fact(&key, Some(Fact::Node(Arc::new(node))));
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
        let subnet = Some(expected::subnet_of(placement.zone));
        self.add_instance(&expected::instance_of(&key), placement.address, subnet);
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
        let now = self.now();
        self.harness.faults.cordons_changed.insert(key.clone(), now);
        let labels = [
            ("router".into(), "true".into()),
            (ZONE_LABEL.into(), zone.into()),
            (HOSTNAME_LABEL.into(), key.name().into()),
        ]
        .into();
        let node = Node {
            labels,
            addresses: vec![address],
            instance: Some(expected::instance_of(key)),
            not_ready: expected::is_dead(&self.harness.world, key),
            boot: Some(now.to_string().into()),
            ..Node::default()
        };
        self.world()
            .api
            .set_fact(key, Some(Fact::Node(Arc::new(node))));
    }

    /// Adds a peer that the operator did not create. It may be deleted, stale, a duplicate or
    /// someone else's.
    pub fn add_external_peer(&mut self, may_be_foreign: bool) {
        if self.provider != Provider::Aws {
            return self.add_external_router_peer(may_be_foreign);
        }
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
        let server = Some(self.world().ec2.endpoints[&endpoint].server.clone());
        let rng = self.rng();
        let row = PeerRow {
            server,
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

    fn add_external_router_peer(&mut self, is_initial: bool) {
        let serial = self.next_serial();
        let placements = self.harness.faults.placements.values();
        let of_routers: Vec<_> = placements.map(|placement| placement.address).collect();
        match self.rng().u8(0..6) {
            0 | 1 => self.add_peers_with_our_name([10, 9, 9, serial].into(), &"sim/gone".into()),
            2 if is_initial => {
                let address = self.rng().choice(of_routers).unwrap();
                self.add_foreign_peer(address)
            }
            _ => self.add_foreign_peer([10, 9, 8, serial].into()),
        }
    }

    /// The part of a spec that names the neighbors: these route servers, or manual peer groups if
    /// there are none. Azure and GCP have one router, whatever the servers are.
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
        let (field, block) = match self.provider {
            Provider::Aws => (
                "aws",
                json!({"region": "here-1", "routeServerIDs": servers}),
            ),
            provider => router::spec(provider),
        };
        let block = (!servers.is_empty()).then_some(block);
        let platform = (self.api == ApiVersion::V1beta1).then_some(if servers.is_empty() {
            "Manual"
        } else {
            self.provider.label()
        });
        json!({"platform": platform, field: block, "bgp": {self.api.names().groups_field: groups}})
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
            self.label_namespace(&network, "cluster-udn");
        }
    }
}
