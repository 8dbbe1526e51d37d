//! What the resources mean, whatever their API version.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    bgp::{Asn, Liveness, Neighbor},
    cloud::{Capabilities, Location, PeerOptions, Provider, RouteServerId, Topology},
    labels::Labels,
    text::clip,
};

name_type!(NetworkName);
name_type! {
    /// The name of a ClusterUserDefinedNetwork.
    CudnName
}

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

impl ConfigSpec {
    pub fn cloud(&self) -> Option<&CloudSpec> {
        match &self.platform {
            Platform::Cloud(cloud) => Some(cloud),
            Platform::Manual(_) => None,
        }
    }

    pub fn declared_groups(&self) -> &[Group] {
        match &self.platform {
            Platform::Manual(groups) => groups,
            Platform::Cloud(_) => &[],
        }
    }

    /// `None` without a cloud.
    pub fn provider(&self) -> Option<Provider> {
        Some(self.cloud()?.location.provider())
    }

    /// `None` without a cloud.
    pub fn capabilities(&self) -> Option<Capabilities> {
        Some(self.provider()?.capabilities())
    }

    pub fn peer_options(&self) -> PeerOptions {
        PeerOptions {
            asn: self.local_asn,
            liveness: self.liveness_in_effect(),
        }
    }

    /// The nodes get BFD if the spec says so, but it does nothing unless their neighbors run it too.
    pub fn liveness_in_effect(&self) -> Liveness {
        match self.capabilities() {
            Some(cloud) if !cloud.has_bfd => Liveness::BgpKeepalive,
            Some(_) | None => self.liveness,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Platform {
    Manual(Vec<Group>),
    Cloud(CloudSpec),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudSpec {
    pub location: Location,
    pub route_servers: Vec<RouteServerId>,
    /// Whether router nodes are to be able to run VMs, on a cloud where that is a setting.
    pub nested_virtualization: bool,
}

/// Router nodes that share their neighbors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub selector: Labels,
    pub neighbors: Vec<Neighbor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RoutingSpec {
    /// A network for the operator to create.
    Network(NetworkSpec),
    /// A network that the user has made.
    Reference(CudnName),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkSpec {
    pub name: NetworkName,
    pub subnets: Vec<IpNet>,
}

/// What a configuration's status can show beside its conditions.
pub(crate) struct Details<'a> {
    /// If it is false, the fields about a cloud are removed.
    pub may_have_cloud: bool,
    pub topology: Option<&'a Topology>,
    pub found_enabled: Option<FoundEnabled>,
}

/// What was enabled in the network operator before we first looked.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct FoundEnabled {
    pub frr: bool,
    pub advertisements: bool,
}
