//! The calls to Azure Resource Manager, and where each goes.

use std::{fmt, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::Location;
use crate::{
    bgp::Asn,
    cloud::{
        InstanceId, InterfaceId, PeerId, Purpose,
        rest::{Api, Method, Request},
    },
};

const API_VERSION: &str = "2024-05-01";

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
    strum::VariantNames,
)]
pub enum Action {
    GetRouteServer,
    ListPeerings,
    GetPeering,
    PutPeering,
    DeletePeering,
    ListLearnedRoutes,
    ListInterfaces,
    GetInterface,
    PutInterface,
    GetOperation,
}

impl Action {
    pub(in crate::cloud) fn purpose(self) -> Purpose {
        match self {
            Self::ListInterfaces | Self::GetInterface | Self::PutInterface => {
                Purpose::NodeForwarding
            }
            Self::ListPeerings
            | Self::GetPeering
            | Self::PutPeering
            | Self::DeletePeering
            | Self::GetOperation => Purpose::Peer,
            Self::GetRouteServer | Self::ListLearnedRoutes => Purpose::Discover,
        }
    }

    pub fn is_write(self) -> bool {
        matches!(
            self,
            Self::PutPeering | Self::DeletePeering | Self::PutInterface
        )
    }

    /// bgp-cloud-connector's role may lack these, so nothing may depend on them.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::ListLearnedRoutes | Self::GetOperation)
    }

    pub fn is_about_interfaces(self) -> bool {
        matches!(
            self,
            Self::ListInterfaces | Self::GetInterface | Self::PutInterface
        )
    }

    /// The action that a role must have. An operation needs none, but a role on its resource group.
    pub fn permission(self) -> Option<&'static str> {
        Some(match self {
            Self::GetRouteServer => "Microsoft.Network/virtualHubs/read",
            Self::ListPeerings | Self::GetPeering => {
                "Microsoft.Network/virtualHubs/bgpConnections/read"
            }
            Self::PutPeering => "Microsoft.Network/virtualHubs/bgpConnections/write",
            Self::DeletePeering => "Microsoft.Network/virtualHubs/bgpConnections/delete",
            Self::ListLearnedRoutes => {
                "Microsoft.Network/virtualHubs/bgpConnections/learnedRoutes/action"
            }
            Self::ListInterfaces | Self::GetInterface => "Microsoft.Network/networkInterfaces/read",
            Self::PutInterface => "Microsoft.Network/networkInterfaces/write",
            Self::GetOperation => return None,
        })
    }

    fn method(self) -> Method {
        match self {
            Self::PutPeering | Self::PutInterface => Method::Put,
            Self::DeletePeering => Method::Delete,
            Self::ListLearnedRoutes => Method::Post,
            Self::GetRouteServer
            | Self::ListPeerings
            | Self::GetPeering
            | Self::ListInterfaces
            | Self::GetInterface
            | Self::GetOperation => Method::Get,
        }
    }
}

impl Location {
    /// A call about the Route Server, or about what is `below` it.
    pub(super) fn hub_request(&self, action: Action, below: &[&str]) -> Request {
        let hub = ["virtualHubs", self.route_server.as_str()];
        self.request(
            action,
            self.resource_group.as_str(),
            &[&hub, below].concat(),
        )
    }

    pub(super) fn request(&self, action: Action, group: &str, resource: &[&str]) -> Request {
        let scope = [
            "subscriptions",
            self.subscription.as_str(),
            "resourceGroups",
            group,
            "providers",
            "Microsoft.Network",
        ];
        let path = scope.iter().chain(resource);
        let mut request = Request::new(action, Api::ResourceManager, action.method(), path);
        request.identity = self
            .interface_client
            .clone()
            .filter(|_| action.is_about_interfaces());
        request.query("api-version", API_VERSION)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Write {
    /// Creates the peering, or writes it anew, which drops its sessions.
    PutPeering {
        name: PeerId,
        address: Ipv4Addr,
        asn: Asn,
    },
    DeletePeering {
        name: PeerId,
        address: Ipv4Addr,
    },
    EnableForwarding {
        instance: InstanceId,
        interface: InterfaceId,
    },
}

impl Write {
    pub fn action(&self) -> Action {
        match self {
            Self::PutPeering { .. } => Action::PutPeering,
            Self::DeletePeering { .. } => Action::DeletePeering,
            Self::EnableForwarding { .. } => Action::PutInterface,
        }
    }

    pub(in crate::cloud) fn event_reason(&self) -> &'static str {
        match self {
            Self::PutPeering { .. } => "PeerCreated",
            Self::DeletePeering { .. } => "PeerDeleted",
            Self::EnableForwarding { .. } => "ForwardingEnabled",
        }
    }

    pub(in crate::cloud) fn step(&self) -> (&'static str, String) {
        match self {
            Self::PutPeering { name, .. } => ("create-peer", name.to_string()),
            Self::DeletePeering { name, .. } => ("delete-peer", name.to_string()),
            Self::EnableForwarding { interface, .. } => {
                ("enable-forwarding", interface.to_string())
            }
        }
    }

    pub(in crate::cloud) fn subjects(&self) -> Vec<String> {
        match self {
            Self::PutPeering { name, address, .. } | Self::DeletePeering { name, address } => {
                vec![name.to_string(), address.to_string()]
            }
            Self::EnableForwarding {
                instance,
                interface,
            } => vec![instance.to_string(), interface.to_string()],
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PutPeering { name, address, asn } => {
                write!(f, "write peering {name} for {address} (ASN {asn})")
            }
            Self::DeletePeering { name, address } => {
                write!(f, "delete peering {name} of {address}")
            }
            Self::EnableForwarding {
                instance,
                interface,
            } => {
                write!(f, "turn on enableIPForwarding on {interface} of {instance}")
            }
        }
    }
}
