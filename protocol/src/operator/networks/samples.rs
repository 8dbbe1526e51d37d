//! Plain values for the unit tests of the networks machine's steps.

use ipnet::IpNet;
use serde_json::json;

use super::{
    catalog::Catalog,
    claim::claim,
    entry::{NetworkEntry, Routing, network_key},
    observed::{AdvertisementState, Mentions, Observed},
    pods::Pods,
};
use crate::{
    ApiVersion, Time,
    cloud::Routes,
    cluster::{
        ADVERTISEMENTS, CUDNS, NAMESPACES, crd_of,
        ovn::{Network, Verdict},
    },
    object::{Ledger, ObjectKey},
    operator::{
        live_reads::LiveReads,
        messages::{
            ConfigReadiness, Families, LastRead, PeeringSummary, Presence, Reader, Workloads,
        },
        samples::{ledger, object, store},
    },
    runtime::Availability,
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
        let key = routing_key(name);
        let object = object(
            name,
            &json!({"spec": {"network": {"name": network, "subnets": [subnet]}}}),
        );
        let mut routing = self.catalog.read_routing(API, &key, &object);
        routing.lifecycle.has_finalizer = true;
        routing.lifecycle.created = Time::from_millis(self.catalog.routings.len() as u64);
        self.catalog.insert_routing(&key, routing);
        store(&mut self.ledger, &key, Some(object));
        self.namespaces
            .set(NAMESPACES.key(network), Some(network.into()));
        self.update_claim(network)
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
            adoptable: true,
            verdict: Verdict::Accepted,
        };
        self.catalog
            .set_network(&network_key(name), Some(network), self.now);
        self.update_claim(name);
    }

    pub fn update_claim(&mut self, network: &str) -> Vec<IpNet> {
        let key = network_key(network);
        let holding = claim(&self.observed(), &key).unwrap();
        self.catalog.set_claim(&key, holding)
    }
}
