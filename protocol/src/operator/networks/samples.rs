//! Plain values for the unit tests of the networks machine's steps.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{
    catalog::Catalog,
    claim::claim,
    entry::{NetworkEntry, Routing},
    observed::{AdvertisementState, Mentions, Observed},
    pods::Pods,
};
use crate::{
    ApiVersion, Time,
    cloud::Routes,
    cluster::{
        ADVERTISEMENTS, CUDNS, NAMESPACES, crd_of,
        ovn::{Network, Topology, Verdict, network_key},
    },
    object::{Ledger, ObjectKey},
    operator::{
        live_reads::LiveReads,
        messages::{
            ConfigReadiness, Families, LastRead, PeeringSummary, Presence, Reader, RouterNodes,
            Workloads,
        },
        samples::{ledger, object, store},
    },
    runtime::Availability,
    status::HostRouteCause,
};

const API: ApiVersion = ApiVersion::V1beta1;
pub const SUBNET: &str = "10.1.0.0/16";

pub fn subnets(subnet: &str) -> Vec<IpNet> {
    vec![subnet.parse().unwrap()]
}

pub fn routing_key(name: &str) -> ObjectKey {
    API.names().routings().key(name)
}

pub fn routings_crd() -> ObjectKey {
    crd_of(&API.names().routings())
}

/// Owns what an [`Observed`] borrows. Everything is listed, and the peering works.
pub struct Cluster {
    pub now: Time,
    pub ledger: Ledger,
    pub catalog: Catalog,
    pub namespaces: Mentions,
    pub other_version: Mentions,
    pub pods: Pods,
    pub reads: LiveReads,
    pub peering: PeeringSummary,
    pub routes: LastRead<Routes>,
    pub advertisement: AdvertisementState,
    pub routers: RouterNodes,
    pub host_routes: BTreeMap<ObjectKey, Vec<HostRouteCause>>,
    pub spare_routes: Option<usize>,
}

impl Cluster {
    pub fn new() -> Self {
        let mut cluster = Self {
            now: Time::from_millis(1_000_000),
            ledger: ledger(&[CUDNS, ADVERTISEMENTS, API.names().routings()]),
            catalog: Catalog::default(),
            namespaces: Mentions::default(),
            other_version: Mentions::default(),
            pods: Pods::default(),
            reads: LiveReads::default(),
            peering: PeeringSummary {
                readiness: ConfigReadiness::Applied,
                cloud: true,
                sessions: Some(true),
                families: Some(Families {
                    ipv4: true,
                    ipv6: false,
                }),
                foreign_sources: Some([].into()),
                ..PeeringSummary::default()
            },
            routes: LastRead::default(),
            routers: RouterNodes {
                all: ["router".into()].into(),
                ..RouterNodes::default()
            },
            host_routes: BTreeMap::new(),
            spare_routes: None,
            advertisement: AdvertisementState {
                verdict: Some(Verdict::Accepted),
                ..AdvertisementState::default()
            },
        };
        cluster.namespaces.availability = Availability::Listed;
        cluster.other_version.availability = Availability::Listed;
        cluster.pods.availability = Availability::Listed;
        cluster
    }

    /// The routing `blue`, with its network `blue`.
    pub fn with_working_network() -> Self {
        let mut cluster = Self::new();
        cluster.add_routing("blue", "blue", SUBNET);
        cluster.add_network("blue", SUBNET, "blue");
        cluster
    }

    pub fn observed(&self) -> Observed<'_> {
        Observed {
            now: self.now,
            api: API,
            ledger: &self.ledger,
            catalog: &self.catalog,
            namespaces: &self.namespaces,
            other_version: &self.other_version,
            pods: &self.pods,
            reads: &self.reads,
            peering: &self.peering,
            routes: &self.routes,
            advertisement: &self.advertisement,
            routers: Some(&self.routers),
            host_routes: &self.host_routes,
            spare_routes: self.spare_routes,
            starting_until: None,
        }
    }

    pub fn routing(&mut self, name: &str) -> &mut Routing {
        self.catalog.routings.get_mut(&routing_key(name)).unwrap()
    }

    pub fn entry(&mut self, network: &str) -> &mut NetworkEntry {
        self.catalog
            .networks
            .get_mut(&network_key(network))
            .unwrap()
    }

    /// It has its finalizer and a namespace, and is younger than those before it. Its UID is its name.
    /// Returns the subnets whose other claims it affects.
    pub fn add_routing(&mut self, name: &str, network: &str, subnet: &str) -> Vec<IpNet> {
        self.store_routing(
            name,
            &json!({"network": {"name": network, "subnets": [subnet]}}),
        );
        self.namespaces
            .set(NAMESPACES.key(network), Some(network.into()));
        self.update_claim(network)
    }

    pub fn add_reference(&mut self, name: &str, network: &str) {
        self.store_routing(
            name,
            &json!({"networkRef": {"kind": CUDNS.kind, "name": network}}),
        );
    }

    fn store_routing(&mut self, name: &str, spec: &Value) {
        let key = routing_key(name);
        let object = object(name, &json!({"spec": spec}));
        let mut routing = self.catalog.read_routing(API, &key, &object);
        routing.lifecycle.has_finalizer = true;
        routing.lifecycle.created = Time::from_millis(self.catalog.routings.len() as u64);
        self.catalog.insert_routing(&key, routing);
        store(&mut self.ledger, &key, Some(object));
    }

    /// Somebody deletes the routing, and its CRD is seen to stay.
    pub fn delete_routing(&mut self, name: &str) {
        let now = self.now;
        let routing = self.routing(name);
        routing.lifecycle.deleting = true;
        routing.deleting_since = Some(now);
        self.answer_read(&routings_crd(), Presence::Present("crd".into()));
    }

    pub fn answer_read(&mut self, key: &ObjectKey, presence: Presence) {
        self.reads.request(key, self.now);
        self.reads.begin(Reader::Networks, self.now);
        self.reads.fold(key, Ok(presence));
    }

    pub fn add_pod(&mut self, network: &str, node: &str) {
        let workloads = Workloads {
            nodes: [node.into()].into(),
            pods: vec!["team/pod".into()],
            has_more: false,
        };
        self.pods.set(network_key(network), workloads);
    }

    /// A network of ours that OVN has accepted. Its UID is `network`.
    pub fn add_network(&mut self, name: &str, subnet: &str, holder: &str) {
        let network = Network {
            uid: "network".into(),
            deleting: false,
            ours: true,
            advertised: true,
            labelled_to_advertise: true,
            holder: Some(holder.into()),
            subnets: subnets(subnet),
            topology: Topology::Layer2,
            is_primary: true,
            opt_in: None,
            verdict: Verdict::Accepted,
        };
        self.catalog
            .set_network(&network_key(name), Some(network), self.now);
        self.update_claim(name);
    }

    /// A network that a user has made, and that OVN has accepted. Its UID is its name.
    pub fn add_users_network(&mut self, name: &str, subnet: &str, opt_in: Option<&str>) {
        let network = Network {
            uid: name.into(),
            deleting: false,
            ours: false,
            advertised: false,
            labelled_to_advertise: false,
            holder: None,
            subnets: subnets(subnet),
            topology: Topology::Layer2,
            is_primary: true,
            opt_in: opt_in.map(Into::into),
            verdict: Verdict::Accepted,
        };
        self.catalog
            .set_network(&CUDNS.key(name), Some(network), self.now);
        self.update_claim_of(&CUDNS.key(name));
    }

    pub fn update_claim(&mut self, network: &str) -> Vec<IpNet> {
        self.update_claim_of(&network_key(network))
    }

    pub fn update_claim_of(&mut self, key: &ObjectKey) -> Vec<IpNet> {
        let holding = claim(&self.observed(), key).unwrap();
        self.catalog.set_claim(key, holding)
    }
}
