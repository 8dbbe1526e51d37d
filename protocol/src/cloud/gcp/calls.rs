//! The calls to Compute Engine and Network Connectivity Center, and where each goes.

use std::{fmt, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::{InterfaceName, Location, SpokeName};
use crate::{
    Time,
    bgp::Asn,
    cloud::{
        ClusterId, InstanceId, PeerId, Purpose,
        rest::{Api, Method, Request},
    },
    text::few,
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
    strum::VariantNames,
)]
pub enum Action {
    GetRouter,
    GetRouterStatus,
    PatchRouter,
    GetInstance,
    UpdateInstance,
    GetRegionOperation,
    GetZoneOperation,
    ListSpokes,
    GetSpoke,
    CreateSpoke,
    PatchSpoke,
    DeleteSpoke,
    GetSpokeOperation,
}

impl Action {
    pub(in crate::cloud) fn purpose(self) -> Purpose {
        match self {
            Self::GetInstance | Self::UpdateInstance | Self::GetZoneOperation => {
                Purpose::NodeForwarding
            }
            Self::PatchRouter
            | Self::GetRegionOperation
            | Self::ListSpokes
            | Self::GetSpoke
            | Self::CreateSpoke
            | Self::PatchSpoke
            | Self::DeleteSpoke
            | Self::GetSpokeOperation => Purpose::Peer,
            Self::GetRouter | Self::GetRouterStatus => Purpose::Discover,
        }
    }

    pub fn is_write(self) -> bool {
        self.method() != Method::Get
    }

    pub fn is_optional(self) -> bool {
        matches!(
            self,
            Self::GetRouterStatus
                | Self::GetRegionOperation
                | Self::GetZoneOperation
                | Self::GetSpokeOperation
        )
    }

    pub fn permission(self) -> &'static str {
        match self {
            Self::GetRouter | Self::GetRouterStatus => "compute.routers.get",
            Self::PatchRouter => "compute.routers.update",
            Self::GetInstance => "compute.instances.get",
            Self::UpdateInstance => "compute.instances.update",
            Self::GetRegionOperation => "compute.regionOperations.get",
            Self::GetZoneOperation => "compute.zoneOperations.get",
            Self::ListSpokes => "networkconnectivity.spokes.list",
            Self::GetSpoke => "networkconnectivity.spokes.get",
            Self::CreateSpoke => "networkconnectivity.spokes.create",
            Self::PatchSpoke => "networkconnectivity.spokes.update",
            Self::DeleteSpoke => "networkconnectivity.spokes.delete",
            Self::GetSpokeOperation => "networkconnectivity.operations.get",
        }
    }

    pub(super) fn api(self) -> Api {
        if self.permission().starts_with("compute.") {
            Api::Compute
        } else {
            Api::NetworkConnectivity
        }
    }

    fn method(self) -> Method {
        match self {
            Self::PatchRouter | Self::PatchSpoke => Method::Patch,
            Self::UpdateInstance => Method::Put,
            Self::CreateSpoke => Method::Post,
            Self::DeleteSpoke => Method::Delete,
            Self::GetRouter
            | Self::GetRouterStatus
            | Self::GetInstance
            | Self::GetRegionOperation
            | Self::GetZoneOperation
            | Self::ListSpokes
            | Self::GetSpoke
            | Self::GetSpokeOperation => Method::Get,
        }
    }
}

impl Location {
    /// `path` starts below the project.
    pub(super) fn request<'a>(
        &'a self,
        action: Action,
        path: impl IntoIterator<Item = &'a str>,
    ) -> Request {
        let version = (action.api() == Api::NetworkConnectivity).then_some("v1");
        let project = version
            .into_iter()
            .chain(["projects", self.project.as_str()]);
        Request::new(action, action.api(), action.method(), project.chain(path))
    }

    pub(super) fn router_request(&self, action: Action) -> Request {
        let router = [
            "regions",
            self.region.as_str(),
            "routers",
            self.router.as_str(),
        ];
        let verb = (action == Action::GetRouterStatus).then_some("getRouterStatus");
        self.request(action, router.into_iter().chain(verb))
    }

    pub(super) fn instance_request(
        &self,
        action: Action,
        instance: &InstanceId,
    ) -> Option<Request> {
        let (zone, name) = instance.as_str().split_once('/')?;
        Some(self.request(action, ["zones", zone, "instances", name]))
    }

    /// Without a name, it goes to the collection.
    pub(super) fn spoke_request(&self, action: Action, name: Option<&SpokeName>) -> Request {
        let spokes = ["locations", self.region.as_str(), "spokes"];
        self.request(
            action,
            spokes.into_iter().chain(name.map(SpokeName::as_str)),
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub change: Change,
    /// It goes into the `requestId`. A repeat of a write whose outcome is unknown has the same time,
    /// and GCP then carries it out only once.
    pub first_sent: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    EnableForwarding(InstanceId),
    /// It restarts the instance.
    EnableNestedVirtualization(InstanceId),
    /// Changes these entries of the router's list of peers, and no other.
    SetPeers {
        remove: Vec<(PeerId, Ipv4Addr)>,
        put: Vec<PeerEntry>,
    },
    CreateSpoke {
        name: SpokeName,
        owner: ClusterId,
        members: Vec<(InstanceId, Ipv4Addr)>,
    },
    /// It also labels the spoke, if that has no label.
    EditSpoke {
        name: SpokeName,
        owner: ClusterId,
        join: Vec<(InstanceId, Ipv4Addr)>,
        leave: Vec<(InstanceId, Ipv4Addr)>,
    },
    DeleteSpoke {
        name: SpokeName,
        members: Vec<(InstanceId, Ipv4Addr)>,
    },
}

/// The fields of a peer that are ours to set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerEntry {
    pub name: PeerId,
    pub interface: InterfaceName,
    pub neighbor: Ipv4Addr,
    pub address: Ipv4Addr,
    pub asn: Asn,
    pub instance: InstanceId,
}

fn addresses(members: &[(InstanceId, Ipv4Addr)]) -> String {
    few(members.iter().map(|(_, address)| address), ", ")
}

impl Change {
    pub fn action(&self) -> Action {
        match self {
            Self::EnableForwarding(_) | Self::EnableNestedVirtualization(_) => {
                Action::UpdateInstance
            }
            Self::SetPeers { .. } => Action::PatchRouter,
            Self::CreateSpoke { .. } => Action::CreateSpoke,
            Self::EditSpoke { .. } => Action::PatchSpoke,
            Self::DeleteSpoke { .. } => Action::DeleteSpoke,
        }
    }

    /// `None` unless it is a change of an instance.
    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::EnableForwarding(instance) | Self::EnableNestedVirtualization(instance) => {
                Some(instance)
            }
            Self::SetPeers { .. }
            | Self::CreateSpoke { .. }
            | Self::EditSpoke { .. }
            | Self::DeleteSpoke { .. } => None,
        }
    }

    pub(in crate::cloud) fn event_reason(&self) -> &'static str {
        match self {
            Self::EnableForwarding(_) => "ForwardingEnabled",
            Self::EnableNestedVirtualization(_) => "InstanceRestarted",
            Self::SetPeers { put, .. } if put.is_empty() => "PeerDeleted",
            Self::SetPeers { .. } => "PeerCreated",
            Self::CreateSpoke { .. } => "SpokeCreated",
            Self::EditSpoke { .. } => "SpokeUpdated",
            Self::DeleteSpoke { .. } => "SpokeDeleted",
        }
    }

    pub(in crate::cloud) fn step(&self) -> (&'static str, String) {
        match self {
            Self::EnableForwarding(instance) => ("enable-forwarding", instance.to_string()),
            Self::EnableNestedVirtualization(instance) => {
                ("restart-instance", instance.to_string())
            }
            Self::SetPeers { remove, put } => {
                let action = match (remove.is_empty(), put.is_empty()) {
                    (true, _) => "create-peer",
                    (false, true) => "delete-peer",
                    (false, false) => "replace-peer",
                };
                let names = remove
                    .iter()
                    .map(|(name, _)| name)
                    .chain(put.iter().map(|peer| &peer.name));
                (action, few(names, ","))
            }
            Self::CreateSpoke { name, .. } => ("create-spoke", name.to_string()),
            Self::EditSpoke { name, .. } => ("update-spoke", name.to_string()),
            Self::DeleteSpoke { name, .. } => ("delete-spoke", name.to_string()),
        }
    }

    pub(in crate::cloud) fn subjects(&self) -> Vec<String> {
        let of_spoke = |name: &SpokeName, members: &[(InstanceId, Ipv4Addr)]| {
            let members = members
                .iter()
                .flat_map(|(id, address)| [id.to_string(), address.to_string()]);
            members.chain([name.to_string()]).collect()
        };
        match self {
            Self::EnableForwarding(instance) | Self::EnableNestedVirtualization(instance) => {
                vec![instance.to_string()]
            }
            Self::SetPeers { remove, put } => {
                let put = put.iter().map(|peer| (&peer.name, &peer.address));
                let peers = remove
                    .iter()
                    .map(|(name, address)| (name, address))
                    .chain(put);
                peers
                    .flat_map(|(name, address)| [name.to_string(), address.to_string()])
                    .collect()
            }
            Self::CreateSpoke { name, members, .. } | Self::DeleteSpoke { name, members } => {
                of_spoke(name, members)
            }
            Self::EditSpoke {
                name, join, leave, ..
            } => of_spoke(name, &[&join[..], leave].concat()),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EnableForwarding(instance) => write!(f, "turn on canIpForward on {instance}"),
            Self::EnableNestedVirtualization(instance) => {
                write!(f, "restart {instance} with nested virtualization")
            }
            Self::SetPeers { remove, put } => {
                let removed = few(remove.iter().map(|(name, _)| name), ", ");
                let written = few(
                    put.iter()
                        .map(|peer| format!("{} (ASN {})", peer.name, peer.asn)),
                    ", ",
                );
                match (remove.is_empty(), put.is_empty()) {
                    (true, _) => write!(f, "write the peers {written}"),
                    (false, true) => write!(f, "delete the peers {removed}"),
                    (false, false) => write!(f, "delete the peers {removed}, and write {written}"),
                }
            }
            Self::CreateSpoke { name, members, .. } => {
                write!(f, "create spoke {name} with {}", addresses(members))
            }
            Self::EditSpoke {
                name, join, leave, ..
            } => match (join.is_empty(), leave.is_empty()) {
                (true, true) => write!(f, "label spoke {name}"),
                (false, true) => write!(f, "add {} to spoke {name}", addresses(join)),
                (true, false) => write!(f, "take {} out of spoke {name}", addresses(leave)),
                (false, false) => write!(
                    f,
                    "replace {} with {} in spoke {name}",
                    addresses(leave),
                    addresses(join)
                ),
            },
            Self::DeleteSpoke { name, .. } => write!(f, "delete spoke {name}"),
        }
    }
}
