//! Which identity calls Azure, at which endpoints, and what to ask of the cloud credential operator.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::IntoEnumIterator;

use super::{Action, ClientId, SubscriptionId};
use crate::cloud::CredentialsRequest;

pub const CREDENTIALS_REQUEST: &str = "bgp-cloud-connector-azure";
pub const CREDENTIALS_SECRET: &str = "bgp-cloud-connector-azure-credentials";

/// Writing an interface needs these on what it refers to.
pub(super) const JOIN_ACTIONS: [&str; 3] = [
    "Microsoft.Network/virtualNetworks/subnets/join/action",
    "Microsoft.Network/loadBalancers/backendAddressPools/join/action",
    "Microsoft.Network/networkSecurityGroups/join/action",
];
/// With it, the identity can also see what the Route Server sends to a node.
const ADVERTISED_ROUTES: &str =
    "Microsoft.Network/virtualHubs/bgpConnections/advertisedRoutes/action";

/// What the operator's role holds.
pub fn permissions() -> BTreeSet<&'static str> {
    let of_calls = Action::iter().filter_map(Action::permission);
    of_calls
        .chain(JOIN_ACTIONS)
        .chain([ADVERTISED_ROUTES])
        .collect()
}

/// A managed identity that trusts the operator's ServiceAccount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub client: ClientId,
    pub tenant: String,
    pub subscription: SubscriptionId,
    pub region: Option<String>,
}

impl Identity {
    /// From the variables that OLM sets. It takes all three.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        Some(Self {
            client: variable("CLIENTID")?.into(),
            tenant: variable("TENANTID")?,
            subscription: variable("SUBSCRIPTIONID")?.into(),
            region: variable("REGION"),
        })
    }
}

/// `region` is used if the identity names none.
pub fn credentials_request(
    identity: Option<&Identity>,
    region: Option<&str>,
) -> CredentialsRequest {
    let mut provider_spec = json!({"kind": "AzureProviderSpec", "permissions": permissions()});
    if let Some(identity) = identity {
        let federated = json!({
            "azureClientID": identity.client,
            "azureTenantID": identity.tenant,
            "azureSubscriptionID": identity.subscription,
            "azureRegion": identity.region.as_deref().or(region),
        });
        json_patch::merge(&mut provider_spec, &federated);
    }
    CredentialsRequest {
        provider_spec,
        uses_pod_token: true,
    }
}

/// What a token is asked for with. It has no `Debug`, since it may hold a secret.
#[derive(Clone, PartialEq)]
pub struct Login {
    pub tenant: String,
    pub client: ClientId,
    pub proof: Proof,
}

#[derive(Clone, PartialEq)]
pub enum Proof {
    ClientSecret(String),
    TokenFile(String),
}

impl Login {
    /// `value` looks a key up in the Secret, or in the environment under its name in upper case.
    /// `Ok(None)` if the source has none of the keys.
    pub fn read(value: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, &'static str> {
        let secret = value("azure_client_secret").map(Proof::ClientSecret);
        let proof = secret.or_else(|| value("azure_federated_token_file").map(Proof::TokenFile));
        match (value("azure_tenant_id"), value("azure_client_id"), proof) {
            (None, None, None) => Ok(None),
            (Some(tenant), Some(client), Some(proof)) => Ok(Some(Self {
                tenant,
                client: client.into(),
                proof,
            })),
            (None, ..) => Err("has no tenant ID"),
            (_, None, _) => Err("has no client ID"),
            (.., None) => Err("has neither a client secret nor a federated token file"),
        }
    }

    /// The second identity, which trusts the same token as the operator's own.
    pub fn as_client(&self, client: &ClientId) -> Result<Self, &'static str> {
        match self.proof {
            Proof::ClientSecret(_) if *client != self.client => Err(
                "spec.azure.networkInterfaceClientID needs workload identity, and the operator has a client secret",
            ),
            Proof::ClientSecret(_) | Proof::TokenFile(_) => Ok(Self {
                client: client.clone(),
                ..self.clone()
            }),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoints {
    pub authority: String,
    pub resource_manager: String,
}

impl Endpoints {
    /// `cloud_name` is the Infrastructure object's. `None` for a cloud that is not known, such as
    /// Azure Stack Hub, whose credentials must not be sent to the public one.
    pub fn of_cloud(cloud_name: Option<&str>) -> Option<Self> {
        let (authority, resource_manager) = match cloud_name {
            None | Some("" | "AzurePublicCloud") => {
                ("login.microsoftonline.com", "management.azure.com")
            }
            Some("AzureUSGovernmentCloud") => {
                ("login.microsoftonline.us", "management.usgovcloudapi.net")
            }
            Some("AzureChinaCloud") => ("login.chinacloudapi.cn", "management.chinacloudapi.cn"),
            Some(_) => return None,
        };
        Some(Self {
            authority: format!("https://{authority}"),
            resource_manager: format!("https://{resource_manager}"),
        })
    }

    /// What a token is asked for.
    pub fn scope(&self) -> String {
        format!("{}/.default", self.resource_manager.trim_end_matches('/'))
    }
}
