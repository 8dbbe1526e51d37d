//! The counts that the driver exports as gauges.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{cloud::Provider, cluster::NodeName, object::ObjectKey, status::Phase};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Metrics {
    Peering(PeeringMetrics),
    /// The number of routings in each [`Phase`], in that enum's order.
    Routings([usize; 4]),
    HostRoutes(HostRouteMetrics),
    Routing(ObjectKey, RoutingMetrics),
    /// Whether each of a node's sessions is up. A node without any loses its series.
    Sessions(NodeName, SessionMetrics),
}

pub type SessionMetrics = BTreeMap<IpAddr, bool>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoutingMetrics {
    /// Whether each subnet is routed, where that is known.
    pub routes: Vec<(IpNet, bool)>,
    pub is_paused: bool,
    pub is_deleting: bool,
}

/// The addresses of running VMs, on the networks that ask for host routes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostRouteMetrics {
    pub routed: usize,
    pub unrouted: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeeringMetrics {
    /// `None`: there is no configuration.
    pub phase: Option<Phase>,
    /// Whether a cloud is being read.
    pub cloud: bool,
    #[serde(default)]
    pub provider: Option<Provider>,
    // Peers of ours.
    pub available: usize,
    pub pending: usize,
    pub deleting: usize,
    pub failed: usize,
    pub missing: usize,

    pub sessions_up: usize,
    pub sessions_down: usize,
    /// The number of router nodes in each [`super::DrainState`], in that enum's order.
    #[serde(default)]
    pub routers: [usize; 4],
    #[serde(default)]
    pub is_paused: bool,
    #[serde(default)]
    pub is_deleting: bool,
}
