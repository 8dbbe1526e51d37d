//! Tokens from Entra ID, for the cloud that the cluster is in.

use std::{collections::BTreeMap, sync::Arc};

use azure_core::{
    cloud::CustomConfiguration,
    credentials::TokenCredential,
    http::{ClientOptions, RetryOptions, Transport},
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
    token_problem,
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
        let token = token.map_err(|error| token_problem(&error))?.token;
        Ok((base, token.secret().to_owned()))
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
