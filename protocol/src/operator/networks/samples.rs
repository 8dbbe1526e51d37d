//! Plain values for the unit tests of the networks machine's steps.

use ipnet::IpNet;
use serde_json::json;

use super::{
    catalog::Catalog,
    claim::claim,
    entry::{NetworkEntry, Routing, network_key},
    observed::{AdvertisementState, Mentions, Observed},
};
use crate::{
    ApiVersion, Time,
    cloud::Routes,
    cluster::{
        ADVERTISEMENTS, CUDNS, NAMESPACES,
        ovn::{Network, Verdict},
    },
    object::{Ledger, ObjectKey},
    operator::{
        messages::{ConfigReadiness, LastRead, PeeringSummary},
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

/// Owns what an [`Observed`] borrows. Everything is listed, and the peering works.
pub struct Cluster {
    pub now: Time,
    pub ledger: Ledger,
    pub catalog: Catalog,
    pub namespaces: Mentions,
    pub other_version: Mentions,
    pub peering: PeeringSummary,
    pub routes: LastRead<Routes>,
    pub advertisement: AdvertisementState,
}

impl Cluster {
    pub fn new() -> Self {
        let mut cluster = Self {
            now: Time::from_millis(1_000_000),
            ledger: ledger(&[CUDNS, ADVERTISEMENTS]),
            catalog: Catalog::default(),
            namespaces: Mentions::default(),
            other_version: Mentions::default(),
            peering: PeeringSummary {
                readiness: ConfigReadiness::Applied,
                cloud: true,
                sessions: Some(true),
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
    pub fn add_routing(&mut self, name: &str, network: &str, subnet: &str) {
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
        self.update_claim(network);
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
        self.catalog.set_network(&network_key(name), Some(network));
        self.update_claim(name);
    }

    fn update_claim(&mut self, network: &str) {
        let key = network_key(network);
        let holding = claim(&self.observed(), &key).unwrap();
        self.catalog.set_claim(&key, holding);
    }
}
