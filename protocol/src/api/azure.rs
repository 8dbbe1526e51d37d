//! `spec.azure`. Doc comments on schema types are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CloudSpec, Invalid};
use crate::cloud::{self, azure};

/// The Azure Route Server to peer with. Its addresses and its ASN are discovered.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Azure {
    /// The subscription of the Route Server and of the nodes.
    #[serde(rename = "subscriptionID")]
    #[schemars(length(min = 1))]
    subscription_id: String,
    /// The resource group of the Route Server.
    #[schemars(length(min = 1))]
    resource_group: String,
    /// The name of the Route Server.
    #[schemars(length(min = 1))]
    route_server_name: String,
    /// A second identity, for the nodes' network interfaces only. ARO needs one.
    #[serde(rename = "networkInterfaceClientID")]
    network_interface_client_id: Option<String>,
}

/// The error does not quote the value, which may be a subscription.
fn name<T: From<String>>(field: &str, value: String) -> Result<T, Invalid> {
    if azure::is_name(&value) {
        return Ok(value.into());
    }
    let problem = "give the name or ID alone, with no slash and no space around it";
    Err(Invalid::new(format!("spec.azure.{field}"), problem))
}

impl TryFrom<Azure> for CloudSpec {
    type Error = Invalid;

    fn try_from(spec: Azure) -> Result<Self, Invalid> {
        let client = spec.network_interface_client_id.filter(|id| !id.is_empty());
        let location = azure::Location {
            subscription: name("subscriptionID", spec.subscription_id)?,
            resource_group: name("resourceGroup", spec.resource_group)?,
            route_server: name("routeServerName", spec.route_server_name)?,
            interface_client: client
                .map(|id| name("networkInterfaceClientID", id))
                .transpose()?,
        };
        Ok(Self {
            route_servers: vec![location.route_server.clone()],
            location: cloud::Location::Azure(location),
            nested_virtualization: false,
        })
    }
}
