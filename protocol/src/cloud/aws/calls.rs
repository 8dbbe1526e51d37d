//! Single EC2 calls.

use std::{fmt, net::Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{ids::VpcId, topology::Server};
use crate::cloud::{
    Purpose,
    ids::{
        InstanceId, InterfaceId, PeerId, PeerSetId, RouteServerId, RouteTableId, SubnetId, Zone,
    },
    instance::Interface,
    peer::{PeerOptions, State},
};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
pub enum Action {
    DescribeRouteServers,
    DescribeRouteServerEndpoints,
    DescribeRouteServerPeers,
    DescribeSubnets,
    DescribeInstances,
    CreateRouteServerPeer,
    DeleteRouteServerPeer,
    CreateTags,
    ModifyNetworkInterfaceAttribute,
    GetRouteServerRoutingDatabase,
    GetRouteServerPropagations,
    GetRouteServerAssociations,
    DescribeVpcs,
}

impl Action {
    pub(in crate::cloud) fn purpose(self) -> Purpose {
        match self {
            Self::DescribeInstances | Self::ModifyNetworkInterfaceAttribute => {
                Purpose::NodeForwarding
            }
            Self::DescribeRouteServerPeers
            | Self::CreateRouteServerPeer
            | Self::DeleteRouteServerPeer
            | Self::CreateTags => Purpose::Peer,
            Self::DescribeRouteServers
            | Self::DescribeRouteServerEndpoints
            | Self::DescribeSubnets
            | Self::DescribeVpcs
            | Self::GetRouteServerRoutingDatabase
            | Self::GetRouteServerPropagations
            | Self::GetRouteServerAssociations => Purpose::Discover,
        }
    }

    pub fn is_write(self) -> bool {
        matches!(
            self,
            Self::CreateRouteServerPeer
                | Self::DeleteRouteServerPeer
                | Self::CreateTags
                | Self::ModifyNetworkInterfaceAttribute
        )
    }

    /// bgp-cloud-connector's IAM policy lacks these, so nothing may depend on them.
    pub fn is_optional(self) -> bool {
        matches!(
            self,
            Self::GetRouteServerRoutingDatabase
                | Self::GetRouteServerPropagations
                | Self::GetRouteServerAssociations
                | Self::DescribeVpcs
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    Servers,
    Endpoints,
    Subnets(Vec<VpcId>),
    Vpcs(Vec<VpcId>),
    Peers,
    Instances(Vec<InstanceId>),
    Routes(RouteServerId),
    Propagations(RouteServerId),
    Associations(RouteServerId),
}

impl Query {
    pub fn action(&self) -> Action {
        match self {
            Self::Servers => Action::DescribeRouteServers,
            Self::Endpoints => Action::DescribeRouteServerEndpoints,
            Self::Subnets(_) => Action::DescribeSubnets,
            Self::Vpcs(_) => Action::DescribeVpcs,
            Self::Peers => Action::DescribeRouteServerPeers,
            Self::Instances(_) => Action::DescribeInstances,
            Self::Routes(_) => Action::GetRouteServerRoutingDatabase,
            Self::Propagations(_) => Action::GetRouteServerPropagations,
            Self::Associations(_) => Action::GetRouteServerAssociations,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub rows: Vec<Row>,
    pub next: Option<String>,
}

/// One item of a reply. Servers that have been deleted are left out.
#[derive(Clone, Debug)]
pub enum Row {
    Server(RouteServerId, Server),
    Endpoint(EndpointRow),
    Subnet {
        id: SubnetId,
        zone: Zone,
        ranges: Vec<IpNet>,
    },
    VpcBlocks(Vec<IpNet>),
    Peer(PeerRow),
    Instance(InstanceId, Interface),
    Terminated(InstanceId),
    Route(RouteRow),
    Propagation(RouteTableId),
    Association(VpcId),
}

#[derive(Clone, Debug)]
pub struct EndpointRow {
    pub id: PeerSetId,
    pub server: RouteServerId,
    pub state: State,
    pub address: Option<Ipv4Addr>,
    pub vpc: Option<VpcId>,
    pub subnet: Option<SubnetId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PeerRow {
    pub id: PeerId,
    pub endpoint: PeerSetId,
    pub server: Option<RouteServerId>,
    pub address: Ipv4Addr,
    pub state: State,
    pub options: Option<PeerOptions>,
    pub tag: Option<String>,
    pub bgp_up: bool,
    pub bfd_up: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct RouteRow {
    pub prefix: IpNet,
    pub peer: Option<PeerId>,
    pub next_hop: Option<Ipv4Addr>,
    /// Whether it is the route server's best path to the prefix.
    pub in_fib: bool,
    /// Both lists are empty if EC2 leaves the installation details out.
    pub installed: Vec<RouteTableId>,
    pub rejected: Vec<(RouteTableId, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Write {
    CreatePeer {
        endpoint: PeerSetId,
        address: Ipv4Addr,
        options: PeerOptions,
        tag: String,
    },
    DeletePeer {
        endpoint: PeerSetId,
        address: Ipv4Addr,
        peer: PeerId,
    },
    TagPeer {
        endpoint: PeerSetId,
        address: Ipv4Addr,
        peer: PeerId,
        tag: String,
    },
    #[serde(rename = "DisableCheck")]
    DisableSourceDestCheck {
        instance: InstanceId,
        interface: InterfaceId,
    },
}

impl Write {
    pub fn action(&self) -> Action {
        match self {
            Self::CreatePeer { .. } => Action::CreateRouteServerPeer,
            Self::DeletePeer { .. } => Action::DeleteRouteServerPeer,
            Self::TagPeer { .. } => Action::CreateTags,
            Self::DisableSourceDestCheck { .. } => Action::ModifyNetworkInterfaceAttribute,
        }
    }

    /// What to make durable before sending it.
    pub fn intent(&self) -> Option<Intent> {
        match self {
            Self::CreatePeer {
                endpoint, address, ..
            } => Some(Intent {
                endpoint: endpoint.clone(),
                address: *address,
            }),
            Self::DeletePeer { .. }
            | Self::TagPeer { .. }
            | Self::DisableSourceDestCheck { .. } => None,
        }
    }

    pub(in crate::cloud) fn event_reason(&self) -> &'static str {
        match self {
            Self::CreatePeer { .. } => "PeerCreated",
            Self::DeletePeer { .. } => "PeerDeleted",
            Self::TagPeer { .. } => "PeerAdopted",
            Self::DisableSourceDestCheck { .. } => "SourceDestCheckDisabled",
        }
    }

    pub(in crate::cloud) fn step(&self) -> (&'static str, String) {
        match self {
            Self::CreatePeer {
                endpoint, address, ..
            } => ("create-peer", format!("{endpoint}/{address}")),
            Self::DeletePeer {
                endpoint, address, ..
            } => ("delete-peer", format!("{endpoint}/{address}")),
            Self::TagPeer {
                endpoint, address, ..
            } => ("tag-peer", format!("{endpoint}/{address}")),
            Self::DisableSourceDestCheck { interface, .. } => {
                ("disable-source-dest-check", interface.to_string())
            }
        }
    }

    pub(in crate::cloud) fn subjects(&self) -> Vec<String> {
        match self {
            Self::CreatePeer {
                endpoint, address, ..
            } => vec![endpoint.to_string(), address.to_string()],
            Self::DeletePeer {
                endpoint,
                address,
                peer,
            }
            | Self::TagPeer {
                endpoint,
                address,
                peer,
                ..
            } => {
                vec![endpoint.to_string(), address.to_string(), peer.to_string()]
            }
            Self::DisableSourceDestCheck {
                instance,
                interface,
            } => vec![instance.to_string(), interface.to_string()],
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreatePeer {
                endpoint,
                address,
                options,
                ..
            } => {
                write!(
                    f,
                    "create a peer for {address} on {endpoint} (ASN {}, {})",
                    options.asn, options.liveness
                )
            }
            Self::DeletePeer {
                endpoint,
                address,
                peer,
            } => write!(f, "delete peer {peer} of {address} on {endpoint}"),
            Self::TagPeer {
                endpoint,
                address,
                peer,
                tag,
            } => {
                write!(f, "tag peer {peer} of {address} on {endpoint} as {tag}")
            }
            Self::DisableSourceDestCheck {
                instance,
                interface,
            } => {
                write!(f, "turn off SourceDestCheck on {interface} of {instance}")
            }
        }
    }
}

/// A create that is about to be sent, or whose peer no listing has shown yet. It is noted in the
/// journal, because sending the create again would make a second peer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Intent {
    pub endpoint: PeerSetId,
    pub address: Ipv4Addr,
}
