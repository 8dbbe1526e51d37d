//! The slice of EC2 that matters here: what can be asked of it, and what it answers.

mod call;
mod survey;

use std::{collections::BTreeMap, net::Ipv4Addr};

pub use call::*;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
pub use survey::*;

use crate::bgp::{Asn, Liveness};

pub const OWNER_TAG: &str = "managed-by";

/// AWS's default quotas. All but the last can be raised or are uncertain, so they are only ever warned of.
pub const PEERS_PER_ENDPOINT: usize = 20;
pub const PEERS_PER_PREFIX: usize = 32;
pub const ROUTES_PER_SERVER: usize = 100;

name_type!(Region);
name_type!(Zone);
name_type!(VpcId);
name_type!(SubnetId);
name_type!(RouteServerId);
name_type!(RouteTableId);
name_type!(EndpointId);
name_type!(PeerId);
name_type!(InstanceId);
name_type!(InterfaceId);
name_type! {
    /// `status.infrastructureName`, which tells this cluster's peers from another's.
    ClusterId
}

/// The values of the `managed-by` tag that make a peer ours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnerTag {
    pub current: String,
    pub inherited: Option<String>,
}

impl OwnerTag {
    pub fn tenure(&self, tag: Option<&str>) -> Tenure {
        match tag {
            None => Tenure::Untagged,
            Some(tag) if tag == self.current => Tenure::Ours,
            Some(tag) if Some(tag) == self.inherited.as_deref() => Tenure::Inherited,
            Some(tag) => Tenure::Foreign(tag.to_owned()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tenure {
    Ours,
    /// Ours, under the tag of the previous API generation.
    Inherited,
    Untagged,
    Foreign(String),
}

impl Tenure {
    pub fn is_ours(&self) -> bool {
        matches!(self, Self::Ours | Self::Inherited)
    }
}

/// The state of a peer or an endpoint.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Pending,
    Available,
    Deleting,
    Failed,
    /// `deleted`, `failing`, and every state that AWS may add.
    #[strum(serialize = "deleted")]
    Absent,
}

impl State {
    pub fn read(text: &str) -> Self {
        text.parse().unwrap_or(Self::Absent)
    }

    pub fn is_alive(self) -> bool {
        matches!(self, Self::Pending | Self::Available)
    }
}

/// What cannot be changed about a peer once it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerOptions {
    pub asn: Asn,
    pub liveness: Liveness,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub id: PeerId,
    pub address: Ipv4Addr,
    pub state: State,
    /// `None` if AWS left them out, which is no reason to replace it.
    pub options: Option<PeerOptions>,
    pub tenure: Tenure,
    pub bgp_up: bool,
    pub bfd_up: Option<bool>,
}

impl Peer {
    pub fn is_up(&self) -> bool {
        self.state == State::Available && self.bgp_up
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub asn: Asn,
    pub persists_routes: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub server: RouteServerId,
    pub state: State,
    pub address: Option<Ipv4Addr>,
    /// Looked up only in the VPCs of the wanted servers.
    pub zone: Option<Zone>,
}

/// The wanted route servers, and what surrounds them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    pub servers: BTreeMap<RouteServerId, Server>,
    pub missing: Vec<RouteServerId>,
    /// Every endpoint of the region, since peers of ours may be left on any.
    pub endpoints: BTreeMap<EndpointId, Endpoint>,
    pub vpc_subnets: Vec<IpNet>,
}

/// An endpoint that nodes can peer with.
#[derive(Clone, Copy, Debug)]
pub struct Available<'a> {
    pub id: &'a EndpointId,
    pub server: &'a RouteServerId,
    pub asn: Asn,
    pub zone: &'a Zone,
    pub address: Ipv4Addr,
}

impl Topology {
    pub fn available(&self) -> impl Iterator<Item = Available<'_>> {
        self.endpoints
            .iter()
            .filter(|(_, endpoint)| endpoint.state == State::Available)
            .filter_map(|(id, endpoint)| {
                let asn = self.servers.get(&endpoint.server)?.asn;
                Some(Available {
                    id,
                    server: &endpoint.server,
                    asn,
                    zone: endpoint.zone.as_ref()?,
                    address: endpoint.address?,
                })
            })
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.values().filter(|endpoint| {
            endpoint.state == State::Pending && self.servers.contains_key(&endpoint.server)
        })
    }
}

/// An instance's primary network interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub id: InterfaceId,
    pub address: Option<Ipv4Addr>,
    pub source_dest_check: bool,
}

/// What the route servers do with one prefix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    /// By way of a peer of ours.
    Installed {
        next_hop: Option<Ipv4Addr>,
        tables: Vec<RouteTableId>,
    },
    Rejected {
        table: RouteTableId,
        reason: String,
    },
    /// The server propagates to no route table.
    NotPropagated(RouteServerId),
    /// Learned from us, and in no table yet.
    Learned,
    /// The chosen path is someone else's.
    Elsewhere(Option<Ipv4Addr>),
}

/// Where AWS credentials come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CredentialSource {
    /// The SDK's own chain.
    #[default]
    Ambient,
    /// The Secret that answers our CredentialsRequest.
    Secret,
}
