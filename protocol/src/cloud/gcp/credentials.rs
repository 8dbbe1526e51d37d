//! Which identity calls GCP, and what to ask of the cloud credential operator.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::{Action, is_name};
use crate::cloud::CredentialsRequest;

pub const CREDENTIALS_REQUEST: &str = "bgp-cloud-connector-gcp";
pub const CREDENTIALS_SECRET: &str = "bgp-cloud-connector-gcp-credentials";
/// The Secret's keys. The first that it has is used.
pub const SECRET_KEYS: [&str; 2] = ["workload_identity_config.json", "service_account.json"];

pub const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
pub const COMPUTE_ENDPOINT: &str = "https://compute.googleapis.com/compute/v1/";
pub const NETWORK_CONNECTIVITY_ENDPOINT: &str = "https://networkconnectivity.googleapis.com/";

/// GCP checks these on the network and the hub that a write refers to.
const RELATED_PERMISSIONS: [&str; 3] = [
    "compute.networks.get",
    "compute.networks.updatePolicy",
    "networkconnectivity.hubs.get",
];

/// What the operator's role holds.
pub fn permissions() -> BTreeSet<&'static str> {
    Action::iter()
        .map(Action::permission)
        .chain(RELATED_PERMISSIONS)
        .collect()
}

/// A service account that the operator's ServiceAccount may impersonate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    audience: String,
    email: String,
}

impl Identity {
    /// From the variables that OLM sets. It takes all four, or none.
    pub fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, &'static str> {
        match [
            "PROJECT_NUMBER",
            "POOL_ID",
            "PROVIDER_ID",
            "SERVICE_ACCOUNT_EMAIL",
        ]
        .map(variable)
        {
            [None, None, None, None] => Ok(None),
            [Some(number), Some(pool), Some(provider), Some(email)] => {
                if !number.bytes().all(|byte| byte.is_ascii_digit()) {
                    return Err("PROJECT_NUMBER must be the project's number, and not its ID");
                }
                if !is_name(&pool) || !is_name(&provider) {
                    return Err("POOL_ID and PROVIDER_ID must be IDs, and not full names");
                }
                let pools = format!(
                    "//iam.googleapis.com/projects/{number}/locations/global/workloadIdentityPools"
                );
                Ok(Some(Self {
                    audience: format!("{pools}/{pool}/providers/{provider}"),
                    email,
                }))
            }
            _ => Err(
                "set all of PROJECT_NUMBER, POOL_ID, PROVIDER_ID and SERVICE_ACCOUNT_EMAIL, or none",
            ),
        }
    }
}

pub fn credentials_request(identity: Option<&Identity>) -> CredentialsRequest {
    let mut provider_spec =
        json!({"kind": "GCPProviderSpec", "skipServiceCheck": true, "permissions": permissions()});
    if let Some(Identity { audience, email }) = identity {
        provider_spec["audience"] = json!(audience);
        provider_spec["serviceAccountEmail"] = json!(email);
    }
    CredentialsRequest {
        provider_spec,
        uses_pod_token: identity.is_some(),
    }
}

/// A credentials file. It has no `Debug`, since it may hold a private key.
#[derive(Clone, PartialEq)]
pub enum Key {
    ServiceAccount(Value),
    ExternalAccount(Value),
}

impl Key {
    pub fn read(text: &str) -> Result<Self, &'static str> {
        let key: Value = serde_json::from_str(text).map_err(|_| "is not JSON")?;
        match key["type"].as_str() {
            Some("service_account") => Ok(Self::ServiceAccount(key)),
            Some("external_account") => {
                // Any other source could reach a metadata address, or run a program.
                let source = key["credential_source"].as_object();
                let is_a_file = source.is_some_and(|source| {
                    source.contains_key("file")
                        && source
                            .keys()
                            .all(|field| field == "file" || field == "format")
                });
                if !is_a_file {
                    return Err("has a credential_source that is not a file");
                }
                if [&key["token_url"], &key["service_account_impersonation_url"]]
                    .into_iter()
                    .any(|url| !url.is_null() && !is_https(url))
                {
                    return Err("has a token URL that is not https");
                }
                Ok(Self::ExternalAccount(key))
            }
            Some(_) | None => Err("is of neither type service_account nor external_account"),
        }
    }
}

/// The pod's token must not travel in the clear, and metadata services speak only plain HTTP.
fn is_https(url: &Value) -> bool {
    url.as_str().is_some_and(|url| url.starts_with("https://"))
}
