//! Azure and GCP over HTTPS: the model that the seeded simulation uses, behind token endpoints.

mod bgp;
mod example;
mod service;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use http::Request;
use peerkeeper_protocol::cloud::{Action, azure, gcp};
use peerkeeper_protocol::model::rest::{RestClouds, gcp::COMPUTE_PATH};
use serde_json::{Value, json};

pub use example::NAME;
pub use service::Call;
use service::Service;

use super::lock;
use super::wait::until;
use super::web::{Answer, Identity, Server};

pub const TENANT: &str = "11111111-0000-4000-8000-00000000beef";
pub const SUBSCRIPTION: &str = "22222222-0000-4000-8000-00000000beef";
/// What the file in [`Routers::token_file`] holds.
pub const POD_TOKEN: &str = "sandbox-pod-token";

/// A handle on the simulators, which stop when the last one is dropped.
#[derive(Clone)]
pub struct Routers {
    service: Arc<Mutex<Service>>,
    server: Arc<Server>,
    directory: PathBuf,
}

impl Routers {
    /// It keeps its certificate and the operator's credentials in a folder of `home`.
    pub(super) async fn start(home: &Path) -> Result<Self> {
        let service = Arc::new(Mutex::new(Service::default()));
        let shared = Arc::clone(&service);
        let handler = move |request: Request<Bytes>| -> Answer {
            Box::pin(std::future::ready(Some(lock(&shared).answer(&request))))
        };
        let identity = Identity::generate()?;
        let server = Server::start(Some(&identity), "application/json", handler).await?;
        let routers = Self {
            service,
            server: Arc::new(server),
            directory: home.join("clouds"),
        };
        fs::create_dir_all(&routers.directory)?;
        fs::write(routers.directory.join("ca.pem"), identity.certificate_pem)?;
        fs::write(routers.token_file(), POD_TOKEN)?;
        let account = routers.external_account().to_string();
        fs::write(routers.directory.join("google.json"), account)?;
        Ok(routers)
    }

    pub fn token_file(&self) -> PathBuf {
        self.directory.join("token")
    }

    /// Credentials for GCP's workload identity federation.
    pub fn external_account(&self) -> Value {
        json!({
            "type": "external_account",
            "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/sandbox/providers/sandbox",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": format!("{}/v1/token", self.url()),
            "credential_source": {"file": self.token_file(), "format": {"type": "text"}},
        })
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.server.port)
    }

    /// The variables that lead every call to Azure and GCP here. `client` tells callers apart.
    pub(super) fn environment(&self, client: &str) -> BTreeMap<String, String> {
        let (url, file) = (self.url(), |name| {
            self.directory.join(name).display().to_string()
        });
        let variables = [
            ("SSL_CERT_FILE", file("ca.pem")),
            ("AZURE_AUTHORITY_HOST", url.clone()),
            ("AZURE_RESOURCE_MANAGER_ENDPOINT", url.clone()),
            ("AZURE_TENANT_ID", TENANT.into()),
            ("AZURE_CLIENT_ID", client.into()),
            ("AZURE_CLIENT_SECRET", "sandbox-client-secret".into()),
            ("GOOGLE_APPLICATION_CREDENTIALS", file("google.json")),
            (
                "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE",
                format!("{url}{COMPUTE_PATH}"),
            ),
            (
                "CLOUDSDK_API_ENDPOINT_OVERRIDES_NETWORKCONNECTIVITY",
                format!("{url}/"),
            ),
        ];
        variables.map(|(name, value)| (name.into(), value)).into()
    }

    /// Reads or changes the clouds directly, leaving no call in the log.
    pub fn with<T>(&self, visit: impl FnOnce(&mut RestClouds) -> T) -> T {
        let mut service = lock(&self.service);
        service.clouds.settle(peerkeeper_actors::now());
        visit(&mut service.clouds)
    }

    /// From now on the secret gets no token, and the tokens that it got are refused.
    pub fn revoke(&self, secret: &str) {
        lock(&self.service).revoked.insert(secret.into());
    }

    /// The number that the next call will get.
    pub fn mark(&self) -> usize {
        lock(&self.service).mark()
    }

    /// The calls since a mark, as far as the last ten thousand reach.
    pub fn calls_since(&self, mark: usize) -> Vec<Call> {
        let service = lock(&self.service);
        let calls = service.calls.iter().filter(|call| call.number >= mark);
        calls.cloned().collect()
    }

    /// Waits until that many more listings of peers have begun.
    pub async fn await_listings(&self, count: usize) -> Result<()> {
        let mark = self.mark();
        let listings: [Action; 2] = [
            azure::Action::ListPeerings.into(),
            gcp::Action::ListSpokes.into(),
        ];
        let what = format!("the peers are listed {count} more times");
        until(&what, async || {
            let calls = self.calls_since(mark).into_iter();
            calls.filter(|call| listings.contains(&call.action)).count() >= count
        })
        .await
    }
}
