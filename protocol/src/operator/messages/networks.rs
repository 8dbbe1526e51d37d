//! What the networks machine hears, and what it reports.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{host_routes::RoomTaken, peer_sync::LastRead, read::ReadResult};
use crate::{
    cloud::{Failure, Provider, Routes},
    cluster::{Fact, NodeName, ovn::Reserved},
    object::{News, ObjectKey, Uid},
    runtime::{Availability, Observed, Slot},
    status::{HostRouteCause, NotForwarding},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NetworksEvent {
    News(News),
    Observed(Observed<Fact>),
    Peering(PeeringSummary),
    Routes(LastRead<Routes>),
    /// The routes have been read since the machine last asked for a listing.
    RoutesAreFresh,
    /// The pods of this ClusterUserDefinedNetwork.
    Workloads(ObjectKey, Workloads),
    /// It follows the workloads that a listing of the pods has shown.
    PodsListed(Availability),
    Forwarding(NodeForwarding),
    Routers(RouterNodes),
    /// What there is to say of this routing's host routes. It is empty if the routing has none.
    HostRoutes(ObjectKey, Vec<HostRouteCause>),
    RoomTaken(RoomTaken),
    Read(ObjectKey, ReadResult),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RouterNodes {
    pub all: BTreeSet<NodeName>,
    /// Those that are known to have no session up.
    pub cut_off: BTreeSet<NodeName>,
}

impl NetworksEvent {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::News(news) => news.slot(),
            Self::Observed(observed) => observed.slot(),
            Self::Peering(_) => Slot::new("peering"),
            Self::Routes(_) => Slot::new("routes"),
            Self::Workloads(network, _) => Slot::per("workloads", network.as_str()),
            Self::RoutesAreFresh => Slot::new("fresh"),
            Self::Routers(_) => Slot::new("routers"),
            Self::HostRoutes(routing, _) => Slot::per("host-routes", routing.as_str()),
            Self::RoomTaken(_) => Slot::new("room"),
            Self::PodsListed(_) => Slot::new("pods"),
            Self::Forwarding(_) => Slot::new("forwarding"),
            Self::Read(key, _) => Slot::per("read", key.as_str()),
        }
    }
}

/// The pods of one network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workloads {
    pub nodes: BTreeSet<NodeName>,
    /// The first few, each as `namespace/name`.
    pub pods: Vec<String>,
    pub has_more: bool,
}

/// Whether each node that runs such a pod forwards. One of which that is not known is left out.
pub type NodeForwarding = BTreeMap<NodeName, Result<(), NotForwarding>>;

/// The address families that the nodes have a neighbor of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Families {
    pub ipv4: bool,
    pub ipv6: bool,
}

impl Families {
    pub fn can_carry(self, subnet: &IpNet) -> bool {
        match subnet {
            IpNet::V4(_) => self.ipv4,
            IpNet::V6(_) => self.ipv6,
        }
    }
}

/// All that the routings need to know of the configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PeeringSummary {
    #[serde(rename = "gate")]
    pub readiness: ConfigReadiness,
    /// Whether there is a cloud whose routes can be read.
    pub cloud: bool,
    /// Whether any session may be up. `None`: not known yet.
    pub sessions: Option<bool>,
    /// Why that is not known, if the cloud cannot be read.
    pub cloud_failure: Option<Failure>,
    /// `None` while there is no neighbor.
    pub families: Option<Families>,
    /// OVN is restarting on the nodes, which may announce a network before they can forward to it.
    pub ovn_is_restarting: bool,
    /// By RouteAdvertisements, other people's FRRConfigurations that OVN copies for it. `None` until
    /// they are listed.
    pub foreign_sources: Option<BTreeMap<String, BTreeSet<String>>>,
    /// The ranges that no network may overlap.
    pub reserved: Vec<(IpNet, Reserved)>,
    /// The configuration with this UID is being deleted, and asks which routings remain.
    #[serde(rename = "leaving")]
    pub deleting: Option<Uid>,
}

/// Whether the configuration is far enough along for new networks to be created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ConfigReadiness {
    #[default]
    Unknown,
    NoConfiguration,
    /// Its FRRConfigurations do not exist yet.
    NotApplied,
    #[serde(rename = "Open")]
    Applied,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoutingsReport {
    pub remaining: Option<RemainingRoutings>,
    /// The clouds whose routers take fewer prefixes than the networks have.
    #[serde(default)]
    pub too_many_prefixes_for: BTreeSet<Provider>,
    /// The IPv4 prefixes that every router node should announce, as far as a route server takes
    /// them. `None` until they are known.
    pub prefixes: Option<BTreeSet<IpNet>>,
    /// With a cloud, the nodes that run a pod of an advertised network. For each, whether it may be
    /// made to forward, which it may not for a paused routing alone.
    pub workload_nodes: BTreeMap<NodeName, bool>,
    /// Whether some routing depends on which nodes are routers, for host routes or a Layer3 network.
    pub needs_routers: bool,
}

/// The answer to [`PeeringSummary::deleting`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemainingRoutings {
    pub asked_by: Uid,
    pub count: usize,
    /// The first few.
    pub names: Vec<String>,
}
