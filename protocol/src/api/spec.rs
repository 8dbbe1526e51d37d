//! What the resources mean, whatever their API version.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    bgp::{Asn, Liveness, Neighbor},
    cloud::{Region, RouteServerId, Topology},
    labels::Labels,
    text::clip,
};

name_type!(NetworkName);

/// A field that cannot be used, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, problem: impl AsRef<str>) -> Self {
        Self {
            field: field.into(),
            problem: clip(problem.as_ref(), 300),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigSpec {
    pub routers: Labels,
    /// Nodes that forward traffic without peering.
    pub forwarders: Option<Labels>,
    pub local_asn: Asn,
    pub liveness: Liveness,
    pub platform: Platform,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Platform {
    Manual(Vec<Group>),
    Aws(AwsSpec),
    Unsupported(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AwsSpec {
    pub region: Region,
    pub route_servers: Vec<RouteServerId>,
}

/// Router nodes that share their neighbors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub selector: Labels,
    pub neighbors: Vec<Neighbor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkSpec {
    pub name: NetworkName,
    pub subnets: Vec<IpNet>,
}

/// What a configuration's status can show beside its conditions.
pub(crate) struct Details<'a> {
    pub cloud: bool,
    pub topology: Option<&'a Topology>,
    /// Whether FRR, and route advertisements, were on before we looked.
    pub found_enabled: Option<(bool, bool)>,
}
