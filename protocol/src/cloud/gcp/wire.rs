//! The parts of GCP's replies that are read. GCP leaves out whatever is false or empty.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

/// 0.0.0.0 for anything but an IPv4 address. No node has that one.
pub fn address(text: &str) -> Ipv4Addr {
    text.parse().unwrap_or(Ipv4Addr::UNSPECIFIED)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Router {
    /// It is required, so that an empty object is not taken for a router without peers.
    pub name: String,
    #[serde(default)]
    pub network: String,
    #[serde(default)]
    pub bgp: Bgp,
    #[serde(default)]
    pub interfaces: Vec<Interface>,
    #[serde(default)]
    pub bgp_peers: Vec<Peer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Bgp {
    pub asn: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Interface {
    pub name: String,
    ip_range: String,
    private_ip_address: String,
    /// Empty for the interface of a VPN tunnel or an Interconnect.
    pub subnetwork: String,
}

impl Interface {
    pub fn address(&self) -> Option<Ipv4Addr> {
        let of_range = self
            .ip_range
            .split('/')
            .next()
            .and_then(|text| text.parse().ok());
        of_range.or_else(|| self.private_ip_address.parse().ok())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Peer {
    pub name: String,
    pub interface_name: String,
    pub peer_ip_address: String,
    pub peer_asn: Option<u32>,
    pub router_appliance_instance: String,
}

#[derive(Deserialize)]
pub struct RouterStatus {
    pub result: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub bgp_peer_status: Vec<PeerStatus>,
    pub best_routes: Vec<Route>,
    pub best_routes_for_router: Vec<Route>,
}

impl Status {
    pub fn is_up(&self, peer: &str) -> bool {
        self.bgp_peer_status
            .iter()
            .any(|found| found.name == peer && found.status == "UP")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PeerStatus {
    pub name: String,
    pub status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Route {
    pub dest_range: String,
    pub next_hop_ip: String,
    pub route_status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub status: String,
    #[serde(default)]
    pub can_ip_forward: bool,
    #[serde(default)]
    pub advanced_machine_features: Features,
    #[serde(default)]
    pub network_interfaces: Vec<NetworkInterface>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Features {
    pub enable_nested_virtualization: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NetworkInterface {
    pub name: String,
    #[serde(rename = "networkIP")]
    pub address: String,
    pub subnetwork: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spokes {
    pub spokes: Vec<Spoke>,
    pub next_page_token: String,
    pub unreachable: Vec<String>,
}

#[derive(Deserialize)]
pub struct Spoke {
    pub name: String,
    #[serde(default)]
    pub hub: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub state: SpokeState,
    #[serde(default)]
    pub reasons: Vec<Reason>,
    #[serde(default, rename = "linkedRouterApplianceInstances")]
    pub appliances: Appliances,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum SpokeState {
    Active,
    Inactive,
    Failed,
    Obsolete,
    Creating,
    Deleting,
    /// Also the hub owner's accepting or rejecting it, and every state that we do not know.
    #[default]
    #[serde(other)]
    Updating,
}

impl SpokeState {
    pub fn is_at_rest(self) -> bool {
        !matches!(self, Self::Creating | Self::Updating | Self::Deleting)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reason {
    pub code: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Appliances {
    pub site_to_site_data_transfer: bool,
    pub instances: Vec<Appliance>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Appliance {
    pub virtual_machine: String,
    pub ip_address: String,
}

/// Compute's has `status` and `error.errors`. Network Connectivity Center's has `done` and
/// `error.code`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub name: String,
    #[serde(default)]
    pub status: String,
    #[serde(default)]
    pub done: bool,
    pub http_error_status_code: Option<u16>,
    pub error: Option<Error>,
}

#[derive(Default, Deserialize)]
pub struct ErrorBody {
    pub error: Error,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Error {
    /// The HTTP status in a response, and a gRPC code in an operation.
    pub code: usize,
    pub status: String,
    pub message: String,
    pub errors: Vec<ErrorItem>,
}

/// A response's has `reason`, and an operation's `code`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ErrorItem {
    pub reason: String,
    pub code: String,
    pub message: String,
}
