//! Tokens from Entra ID, for the cloud that the cluster is in.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use azure_core::{
    cloud::CustomConfiguration,
    credentials::TokenCredential,
    error::ErrorKind,
    http::{ClientOptions, RetryOptions, Transport, headers::RETRY_AFTER},
};
use azure_identity::{
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use kube::api::ListParams;
use peerkeeper_protocol::cloud::{
    Provider,
    azure::{ClientId, Endpoints, Login, Proof},
    rest::{Api, Url},
};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{
    account::{Problem, Vendor, endpoint},
    causes, token_problem,
};
use crate::{cloud::secret::Values, connection::variable};

const AUTHORITY: &str = "AZURE_AUTHORITY_HOST";
const RESOURCE_MANAGER: &str = "AZURE_RESOURCE_MANAGER_ENDPOINT";

pub(super) struct Azure {
    kube: kube::Client,
    endpoints: OnceCell<Endpoints>,
}

impl Azure {
    pub fn new(kube: kube::Client) -> Self {
        Self {
            kube,
            endpoints: OnceCell::new(),
        }
    }

    async fn find_endpoints(&self) -> Result<Endpoints, Problem> {
        let (authority, resource_manager) = (variable(AUTHORITY), variable(RESOURCE_MANAGER));
        let cloud = match (&authority, &resource_manager) {
            (Some(_), Some(_)) => None,
            _ => self.cloud_name().await?,
        };
        let defaults = Endpoints::of_cloud(cloud.as_deref()).ok_or_else(|| {
            Problem::Unreachable(format!(
                "the cluster's cloudName is not known; set {AUTHORITY} and {RESOURCE_MANAGER}"
            ))
        })?;
        Ok(Endpoints {
            authority: authority.unwrap_or(defaults.authority),
            resource_manager: resource_manager.unwrap_or(defaults.resource_manager),
        })
    }

    /// It lists the object by name, since the operator's role does not get it.
    async fn cloud_name(&self) -> Result<Option<String>, Problem> {
        let list = async {
            let request = kube::core::Request::new("/apis/config.openshift.io/v1/infrastructures")
                .list(&ListParams::default().fields("metadata.name=cluster"));
            let request = request.map_err(kube::Error::BuildRequest)?;
            self.kube.request::<Value>(request).await
        };
        match list.await {
            Ok(list) => {
                let name = &list["items"][0]["status"]["platformStatus"]["azure"]["cloudName"];
                Ok(name.as_str().map(Into::into))
            }
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(Problem::Unreachable(format!(
                "cannot read which cloud Infrastructure/cluster names: {error}"
            ))),
        }
    }
}

impl Vendor for Azure {
    const PROVIDER: Provider = Provider::Azure;
    type Login = Login;
    type Tokens = BTreeMap<ClientId, Arc<dyn TokenCredential>>;

    fn read_secret(values: &Values) -> Result<Login, &'static str> {
        Login::read(|key| values.get(key).cloned())?.ok_or("has none of Azure's keys")
    }

    fn read_environment() -> Option<Result<Login, String>> {
        let login = Login::read(|key| variable(&key.to_uppercase()));
        login
            .map_err(|why| format!("the environment {why}"))
            .transpose()
    }

    async fn access(
        &self,
        http: &reqwest::Client,
        login: &Login,
        tokens: &mut Self::Tokens,
        _: Api,
        identity: Option<&ClientId>,
    ) -> Result<(Url, String), Problem> {
        let endpoints = self.endpoints.get_or_try_init(|| self.find_endpoints());
        let endpoints = endpoints.await?;
        let base = endpoint(RESOURCE_MANAGER, &endpoints.resource_manager)?;
        endpoint(AUTHORITY, &endpoints.authority)?;

        let client = identity.unwrap_or(&login.client);
        let credential = match tokens.get(client) {
            Some(credential) => credential.clone(),
            None => {
                let login = login.as_client(client);
                let login = login.map_err(|why| Problem::Rejected(why.into()))?;
                credential(http, login, endpoints).map_err(|error| token_problem(&error))?
            }
        };
        tokens.insert(client.clone(), credential.clone());
        let token = credential.get_token(&[&endpoints.scope()], None).await;
        let token = token.map_err(|error| problem(&error))?.token;
        Ok((base, token.secret().to_owned()))
    }
}

fn problem(error: &azure_core::Error) -> Problem {
    let answer =
        causes(error).find_map(
            |cause| match cause.downcast_ref::<azure_core::Error>()?.kind() {
                ErrorKind::HttpResponse {
                    status,
                    error_code,
                    raw_response,
                } => Some((u16::from(*status), error_code, raw_response)),
                _ => None,
            },
        );
    let Some((status, codes, response)) = answer else {
        return token_problem(error);
    };
    let header = |name| response.as_ref()?.headers().get_optional_str(name);
    let wait = header(&RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
    let code = codes.iter().flat_map(|codes| codes.split(',')).next();
    match (status, code, token_problem(error)) {
        (429, ..) => Problem::Throttled(Duration::from_secs(wait.unwrap_or_default())),
        (500.., ..) => Problem::Unreachable(format!("the token service answers {status}")),
        (_, Some(code), Problem::Rejected(why)) => Problem::Refused(format!("AADSTS{code}"), why),
        (.., other) => other,
    }
}

fn credential(
    http: &reqwest::Client,
    login: Login,
    endpoints: &Endpoints,
) -> azure_core::Result<Arc<dyn TokenCredential>> {
    let mut cloud = CustomConfiguration::default();
    cloud.authority_host = endpoints.authority.clone();
    let client_options = ClientOptions {
        cloud: Some(Arc::new(cloud.into())),
        // The caller paces its attempts.
        retry: RetryOptions::none(),
        transport: Some(Transport::new(Arc::new(http.clone()))),
        ..ClientOptions::default()
    };
    let client = login.client.to_string();
    Ok(match login.proof {
        Proof::ClientSecret(secret) => {
            let options = ClientSecretCredentialOptions { client_options };
            ClientSecretCredential::new(&login.tenant, client, secret.into(), Some(options))?
        }
        Proof::TokenFile(path) => {
            WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                credential_options: ClientAssertionCredentialOptions { client_options },
                client_id: Some(client),
                tenant_id: Some(login.tenant),
                token_file_path: Some(path.into()),
            }))?
        }
    })
}

#[cfg(test)]
mod tests {
    use azure_core::http::{RawResponse, StatusCode, headers::Headers};
    use peerkeeper_protocol::cloud::{FailureKind, azure::Action};

    use super::*;

    /// As the vendor's crate wraps an answer of the token service.
    fn answered(status: StatusCode) -> Problem {
        let mut headers = Headers::new();
        headers.insert(RETRY_AFTER, "30");
        let kind = ErrorKind::HttpResponse {
            status,
            error_code: Some("7000215,50012".into()),
            raw_response: Some(RawResponse::from_bytes(status, headers, "").into()),
        };
        let inner = azure_core::Error::with_message(kind, "the reason");
        problem(&azure_core::Error::with_error(
            ErrorKind::Credential,
            inner,
            "failed",
        ))
    }

    #[test]
    fn only_a_refusal_is_blamed_on_the_credentials() {
        let failure = |status| {
            answered(status)
                .into_error(Action::GetRouteServer.into())
                .failure
        };
        let refusal = failure(StatusCode::BadRequest);
        assert_eq!(refusal.code, "AADSTS7000215");
        assert_eq!(refusal.kind(), FailureKind::BadCredentials);
        assert_eq!(
            failure(StatusCode::ServiceUnavailable).kind(),
            FailureKind::Unreachable
        );
        assert_eq!(
            failure(StatusCode::TooManyRequests).kind(),
            FailureKind::Throttled
        );
        let throttled = answered(StatusCode::TooManyRequests);
        assert!(matches!(throttled, Problem::Throttled(wait) if wait.as_secs() == 30));
    }
}
