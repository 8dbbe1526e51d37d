//! Azure: a Route Server's peerings, and the network interfaces of the nodes.

mod calls;
mod credentials;
mod errors;
mod interfaces;
mod routes;
mod survey;
#[cfg(test)]
mod tests;
pub(crate) mod wire;
mod write;

use std::{fmt, net::Ipv4Addr};

pub use calls::{Action, Write};
pub use credentials::{
    CREDENTIALS_REQUEST, CREDENTIALS_SECRET, Endpoints, Identity, Login, Proof,
    credentials_request, permissions,
};
pub(super) use errors::{error_of, failure_kind, remedy, remedy_for_user};
use serde::{Deserialize, Serialize};
pub(super) use survey::survey;
pub use wire::Provisioning;
pub(super) use write::send;

use super::{
    ids::{ClusterId, InstanceId, PeerId, PeerSetId, RouteServerId},
    peer_set::{Capabilities, SessionSource},
};
use crate::bgp::Asn;

name_type!(SubscriptionId);
name_type!(ResourceGroup);
name_type! {
    /// An identity in Entra ID.
    ClientId
}

pub(super) const SET_PREFIX: &str = "azure/";
const LONGEST_NAME: usize = 80;

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    zonal: false,
    sessions: SessionSource::FrrK8s,
    has_bfd: false,
    needs_direct_link: false,
    lists_late: false,
    forwards_at_once: false,
    keeps_peers_without_forwarding: true,
    peer_per_address: false,
    uses_all_paths: true,
    reads_instances_slowly: true,
    reads_routes_slowly: true,
    routes: 1000,
    // Some Route Servers take 16.
    peers_per_set: 8,
    peers_per_prefix: usize::MAX,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub subscription: SubscriptionId,
    pub resource_group: ResourceGroup,
    pub route_server: RouteServerId,
    /// The identity for calls about network interfaces, if that is not the operator's own.
    pub interface_client: Option<ClientId>,
}

impl Location {
    pub fn set(&self) -> PeerSetId {
        format!("{SET_PREFIX}{}", self.route_server.as_str().to_lowercase()).into()
    }

    pub(super) fn annotation(&self) -> String {
        let (group, name) = (&self.resource_group, &self.route_server);
        format!("azure:{}/{group}/{name}", self.subscription)
    }

    pub(super) fn from_annotation(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.strip_prefix("azure:")?.split('/').collect();
        let [subscription, group, name] = parts[..] else {
            return None;
        };
        parts.iter().all(|part| is_name(part)).then(|| Self {
            subscription: subscription.into(),
            resource_group: group.into(),
            route_server: name.into(),
            interface_client: None,
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Route Server {} of {}",
            self.route_server, self.resource_group
        )
    }
}

/// What the writer must know of the Route Server besides its peerings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub cluster: ClusterId,
    /// Whether it exists and can take peerings.
    pub is_usable: bool,
    /// Whether the Route Server itself is being updated.
    pub is_changing: bool,
}

/// Whether it can be the name of a resource or a resource group, and so one segment of a path.
pub fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.() ".contains(c);
    (1..=90).contains(&text.chars().count())
        && text.chars().all(is_allowed)
        && text.trim() == text
        && !text.ends_with('.')
}

/// Why a Route Server takes no peer with this ASN, if it takes none.
pub fn asn_problem(asn: Asn) -> Option<&'static str> {
    match asn.0 {
        65536.. => Some("has more than 16 bits, which Azure Route Server does not support"),
        8074 | 8075 | 12076 | 65515 | 65517..=65520 => Some("is reserved by Azure"),
        23456 | 64496..=64511 | 65535 => Some("is reserved by IANA, and Azure refuses it"),
        _ => None,
    }
}

/// `group/vm`, of `azure:///subscriptions/s/resourceGroups/group/providers/Microsoft.Compute/virtualMachines/vm`.
pub(super) fn instance(provider_id: &str) -> Option<InstanceId> {
    instance_of_vm(provider_id.strip_prefix("azure://")?)
}

/// It is in lower case, since Azure spells one ID in several ways.
pub(crate) fn instance_of_vm(resource_id: &str) -> Option<InstanceId> {
    let id = resource_id.to_lowercase();
    match id.split('/').collect::<Vec<_>>()[..] {
        [
            "",
            "subscriptions",
            _,
            "resourcegroups",
            group,
            "providers",
            "microsoft.compute",
            "virtualmachines",
            vm,
        ] if is_name(group) && is_name(vm) => Some(format!("{group}/{vm}").into()),
        _ => None,
    }
}

fn group_of(instance: &InstanceId) -> Option<&str> {
    Some(instance.as_str().split_once('/')?.0)
}

fn name_prefix(cluster: &ClusterId) -> String {
    format!("{cluster}-bgp-")
}

/// The name that bgp-cloud-connector gives a node's peering.
pub fn peering_name(cluster: &ClusterId, address: Ipv4Addr) -> PeerId {
    let address = address.to_string().replace('.', "-");
    let prefix = name_prefix(cluster);
    let end = prefix.floor_char_boundary(LONGEST_NAME - address.len());
    format!("{}{address}", &prefix[..end]).into()
}

pub fn is_our_peering(cluster: &ClusterId, name: &PeerId, address: Ipv4Addr) -> bool {
    name.as_str().starts_with(&name_prefix(cluster)) || *name == peering_name(cluster, address)
}
