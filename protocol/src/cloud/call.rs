//! Single EC2 calls.

use std::{fmt, net::Ipv4Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    EndpointId, InstanceId, Interface, InterfaceId, PeerId, PeerOptions, RouteServerId,
    RouteTableId, Server, State, SubnetId, VpcId, Zone,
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
}

impl Action {
    /// The original's IAM policy lacks these, so nothing may depend on them.
    pub fn is_optional(self) -> bool {
        matches!(
            self,
            Self::GetRouteServerRoutingDatabase
                | Self::GetRouteServerPropagations
                | Self::GetRouteServerAssociations
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    Servers,
    Endpoints,
    Subnets(Vec<VpcId>),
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

/// One item of a reply. Servers and instances that have ended are left out.
#[derive(Clone, Debug)]
pub enum Row {
    Server(RouteServerId, Server),
    Endpoint(EndpointRow),
    Subnet {
        id: SubnetId,
        zone: Zone,
        ranges: Vec<IpNet>,
    },
    Peer(PeerRow),
    Instance(InstanceId, Interface),
    Route(RouteRow),
    Propagation(RouteTableId),
    Association(VpcId),
}

#[derive(Clone, Debug)]
pub struct EndpointRow {
    pub id: EndpointId,
    pub server: RouteServerId,
    pub state: State,
    pub address: Option<Ipv4Addr>,
    pub vpc: Option<VpcId>,
    pub subnet: Option<SubnetId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PeerRow {
    pub id: PeerId,
    pub endpoint: EndpointId,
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
    pub installed: Vec<RouteTableId>,
    pub rejected: Option<(RouteTableId, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Write {
    CreatePeer {
        endpoint: EndpointId,
        address: Ipv4Addr,
        options: PeerOptions,
        tag: String,
    },
    DeletePeer {
        endpoint: EndpointId,
        address: Ipv4Addr,
        peer: PeerId,
    },
    TagPeer {
        endpoint: EndpointId,
        address: Ipv4Addr,
        peer: PeerId,
        tag: String,
    },
    DisableCheck {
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
            Self::DisableCheck { .. } => Action::ModifyNetworkInterfaceAttribute,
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
            Self::DisableCheck {
                instance,
                interface,
            } => {
                write!(f, "turn off SourceDestCheck on {interface} of {instance}")
            }
        }
    }
}

/// How a write ended. A create gives the new peer's ID.
pub type Written = Result<Option<PeerId>, CloudError>;

/// What is stable about a failed call, and so may go into a status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Failure {
    pub action: Action,
    /// AWS's error code, or one of the constants here.
    pub code: String,
}

impl Failure {
    pub const NO_CREDENTIALS: &str = "NoCredentials";
    pub const TIMEOUT: &str = "Timeout";
    pub const UNREACHABLE: &str = "Unreachable";
    pub const BAD_REPLY: &str = "MalformedReply";

    pub fn is_denied(&self) -> bool {
        matches!(
            self.code.as_str(),
            "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException"
        )
    }

    /// Whether the endpoint has no room for another peer.
    pub(crate) fn is_over_quota(&self) -> bool {
        self.code.contains("PeerLimit")
    }

    pub fn is_bad_credentials(&self) -> bool {
        const CODES: [&str; 12] = [
            Failure::NO_CREDENTIALS,
            "CredentialsRejected",
            "AuthFailure",
            "RequestExpired",
            "ExpiredToken",
            "ExpiredTokenException",
            "InvalidClientTokenId",
            "InvalidIdentityToken",
            "IDPRejectedClaim",
            "SignatureDoesNotMatch",
            "UnrecognizedClientException",
            "AccessDenied",
        ];
        CODES.contains(&self.code.as_str())
    }

    /// Whether what the call was about has gone, or is going.
    pub(super) fn is_outrun(&self) -> bool {
        self.code.ends_with(".NotFound") || self.code == "IncorrectState"
    }

    /// Whether it only says that the world has moved on, or that something optional or still to come is lacking.
    pub fn is_expected(&self) -> bool {
        self.is_outrun()
            || self.code == Self::NO_CREDENTIALS
            || (self.action.is_optional()
                && (self.is_denied() || self.code.ends_with(".NotAssociated")))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed with {}", self.action, self.code)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudError {
    pub failure: Failure,
    /// AWS's own words and request ID, for the log and the journal.
    pub detail: String,
    /// The call may have taken effect all the same.
    pub uncertain: bool,
}

impl CloudError {
    pub fn new(action: Action, code: &str) -> Self {
        Self {
            failure: Failure {
                action,
                code: code.to_owned(),
            },
            detail: String::new(),
            uncertain: false,
        }
    }
}
