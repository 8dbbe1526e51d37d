//! Tokens from Google, for a service account's key or a federated identity.

use google_cloud_auth::credentials::{
    AccessTokenCredentials, external_account,
    service_account::{self, AccessSpecifier},
};
use peerkeeper_protocol::cloud::{
    Provider,
    azure::ClientId,
    gcp::{COMPUTE_ENDPOINT, Key, NETWORK_CONNECTIVITY_ENDPOINT, SCOPE, SECRET_KEYS},
    rest::{Api, Url},
};

use super::{
    account::{Problem, Vendor, endpoint},
    token_problem,
};
use crate::{
    cloud::secret::{self, Values},
    connection::variable,
};

const KEY_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

pub(super) struct Gcp;

impl Vendor for Gcp {
    const PROVIDER: Provider = Provider::Gcp;
    type Login = Key;
    type Tokens = Option<AccessTokenCredentials>;

    fn read_secret(values: &Values) -> Result<Key, &'static str> {
        let text = SECRET_KEYS.iter().find_map(|key| values.get(*key));
        Key::read(text.ok_or("has neither service_account.json nor workload_identity_config.json")?)
    }

    fn read_environment() -> Option<Result<Key, String>> {
        let key = match std::fs::read(variable(KEY_FILE)?) {
            Ok(bytes) => Key::read(&secret::text(&bytes)).map_err(Into::into),
            Err(error) => Err(format!("cannot be read: {error}")),
        };
        Some(key.map_err(|why| format!("the file that {KEY_FILE} names {why}")))
    }

    /// Google's crate has an HTTP client of its own.
    async fn access(
        &self,
        _: &reqwest::Client,
        key: &Key,
        tokens: &mut Self::Tokens,
        api: Api,
        _: Option<&ClientId>,
    ) -> Result<(Url, String), Problem> {
        let (name, default) = if api == Api::Compute {
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", COMPUTE_ENDPOINT)
        } else {
            (
                "CLOUDSDK_API_ENDPOINT_OVERRIDES_NETWORKCONNECTIVITY",
                NETWORK_CONNECTIVITY_ENDPOINT,
            )
        };
        let base = endpoint(name, variable(name).as_deref().unwrap_or(default))?;
        let credentials = match tokens {
            Some(credentials) => credentials,
            None => tokens.insert(credentials(key)?),
        };
        let token = credentials.access_token().await;
        Ok((base, token.map_err(|error| token_problem(&error))?.token))
    }
}

/// The crate's default builder is never used, since it would ask the metadata service.
fn credentials(key: &Key) -> Result<AccessTokenCredentials, Problem> {
    let built = match key {
        Key::ServiceAccount(key) => service_account::Builder::new(key.clone())
            .with_access_specifier(AccessSpecifier::from_scopes([SCOPE]))
            .build_access_token_credentials(),
        Key::ExternalAccount(config) => external_account::Builder::new(config.clone())
            .with_scopes([SCOPE])
            .build_access_token_credentials(),
    };
    // The crate's message can quote the key.
    built.map_err(|_| {
        Problem::Rejected("the key lacks a field, or has one of the wrong type".into())
    })
}
