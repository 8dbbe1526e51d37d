//! The parts of Azure's replies that are read.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

/// `provisioningState`, and the `status` of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Provisioning {
    Succeeded,
    #[serde(alias = "Canceled")]
    Failed,
    Deleting,
    /// Any other value means that a write is running.
    #[serde(other)]
    Updating,
}

impl Provisioning {
    pub fn is_at_rest(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Deserialize)]
pub struct Resource<P> {
    pub name: String,
    pub properties: P,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    pub value: Vec<T>,
    pub next_link: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hub {
    pub provisioning_state: Provisioning,
    pub routing_state: Option<String>,
    pub virtual_router_asn: Option<u32>,
    pub virtual_router_ips: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peering {
    pub provisioning_state: Provisioning,
    peer_ip: Option<String>,
    pub peer_asn: Option<u32>,
}

impl Peering {
    /// 0.0.0.0 if it has no IPv4 address. No node has that one, so such a peering of ours is deleted.
    pub fn address(&self) -> Ipv4Addr {
        let address = self.peer_ip.as_ref().and_then(|text| text.parse().ok());
        address.unwrap_or(Ipv4Addr::UNSPECIFIED)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interface {
    pub provisioning_state: Provisioning,
    #[serde(rename = "enableIPForwarding")]
    pub enable_ip_forwarding: Option<bool>,
    pub primary: Option<bool>,
    pub virtual_machine: Option<Reference>,
    ip_configurations: Option<Vec<IpConfiguration>>,
}

impl Interface {
    pub fn forwards(&self) -> bool {
        self.enable_ip_forwarding == Some(true)
            && self.provisioning_state == Provisioning::Succeeded
    }

    /// The primary one comes first.
    pub fn addresses(&self) -> Vec<Ipv4Addr> {
        let configurations = self.ip_configurations.iter().flatten();
        let mut all: Vec<_> = configurations
            .filter_map(|found| found.properties.as_ref())
            .collect();
        all.sort_by_key(|settings| settings.primary != Some(true));
        all.iter()
            .filter_map(|settings| settings.address.as_ref()?.parse().ok())
            .collect()
    }
}

#[derive(Deserialize)]
pub struct Reference {
    pub id: Option<String>,
}

#[derive(Deserialize)]
struct IpConfiguration {
    properties: Option<IpSettings>,
}

#[derive(Deserialize)]
struct IpSettings {
    #[serde(rename = "privateIPAddress")]
    address: Option<String>,
    primary: Option<bool>,
}

/// A list for each of the Route Server's instances. Some replies add a key whose value is null.
pub type LearnedRoutes = BTreeMap<String, Option<Vec<LearnedRoute>>>;

#[derive(Deserialize)]
pub struct LearnedRoute {
    pub network: Option<String>,
}

#[derive(Deserialize)]
pub struct Operation {
    pub status: Provisioning,
    pub error: Option<Error>,
}

#[derive(Default, Deserialize)]
pub struct ErrorBody {
    pub error: Error,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Error {
    pub code: String,
    pub message: String,
}
