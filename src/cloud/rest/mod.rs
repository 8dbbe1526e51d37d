//! The adapter to Azure and GCP: one HTTP request for each call, with a token on it.

mod account;
mod azure;
mod gcp;

use std::{cell::RefCell, error::Error, time::Duration};

pub(crate) use account::Preference;
use account::{Account, Problem};
use azure::Azure;
use gcp::Gcp;
use peerkeeper_protocol::cloud::{
    Action, CloudError, CredentialSource, Failure, Provider,
    rest::{Api, Method, Request, Response},
};
use reqwest::header::{IF_MATCH, LOCATION, RETRY_AFTER};

use super::secret::one_safe_line;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(3100);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A page of a thousand network interfaces has about 3 MiB.
const LONGEST_BODY: usize = 32 << 20;

pub(super) struct Rest {
    http: RefCell<Option<reqwest::Client>>,
    azure: Account<Azure>,
    gcp: Account<Gcp>,
}

impl Rest {
    pub fn new(kube: kube::Client, namespace: &str, preference: Preference) -> Self {
        let secrets = kube::Api::namespaced(kube.clone(), namespace);
        Self {
            http: RefCell::default(),
            azure: Account::new(Azure::new(kube), secrets.clone(), preference),
            gcp: Account::new(Gcp, secrets, preference),
        }
    }

    pub fn credentials(&self, provider: Provider) -> CredentialSource {
        if provider == Provider::Azure {
            self.azure.source()
        } else {
            self.gcp.source()
        }
    }

    pub async fn send(&self, request: &Request) -> Result<Response, CloudError> {
        let outcome = self.send_with_token(request).await;
        match &outcome {
            Ok(response) if response.status != 401 => {}
            Ok(_) if request.api == Api::ResourceManager => self.azure.distrust(),
            Ok(_) => self.gcp.distrust(),
            // A client reads the trusted roots once, and the cluster may have added one since.
            Err(error) if error.failure.code == Failure::UNREACHABLE => _ = self.http.take(),
            Err(_) => {}
        }
        outcome
    }

    async fn send_with_token(&self, request: &Request) -> Result<Response, CloudError> {
        let action = request.action;
        let http = self.http().map_err(|error| failed(action, &error))?;
        let access = match request.api {
            Api::ResourceManager => self.azure.access(&http, request).await,
            Api::Compute | Api::NetworkConnectivity => self.gcp.access(&http, request).await,
        };
        let (base, token) = access.map_err(|problem| problem.into_error(action))?;

        let method = match request.method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Patch => reqwest::Method::PATCH,
            Method::Delete => reqwest::Method::DELETE,
        };
        let mut builder = http.request(method, request.url(&base)?).bearer_auth(token);
        if let Some(etag) = &request.if_match {
            builder = builder.header(IF_MATCH, etag);
        }
        if let Some(body) = &request.body {
            builder = builder.json(body);
        } else if request.method == Method::Post {
            // Azure refuses a POST without a length.
            builder = builder.header(reqwest::header::CONTENT_LENGTH, 0);
        }
        let response = builder.send().await;
        read(action, response.map_err(|error| failed(action, &error))?).await
    }

    fn http(&self) -> reqwest::Result<reqwest::Client> {
        let mut http = self.http.borrow_mut();
        if let Some(client) = &*http {
            return Ok(client.clone());
        }
        let client = reqwest::Client::builder()
            .user_agent(concat!("peerkeeper/", env!("CARGO_PKG_VERSION")))
            // A token goes only to the configured origin, and a write is sent once.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .https_only(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .build()?;
        Ok(http.insert(client).clone())
    }
}

async fn read(action: Action, mut response: reqwest::Response) -> Result<Response, CloudError> {
    let mut body = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| failed(action, &error))?
    {
        if body.len() + chunk.len() > LONGEST_BODY {
            let detail = format!("the reply is longer than {} MiB", LONGEST_BODY >> 20);
            return Err(CloudError {
                uncertain: true,
                ..CloudError::new(action, Failure::BAD_REPLY).with_detail(detail)
            });
        }
        body.extend_from_slice(&chunk);
    }
    let header = |name: &str| response.headers().get(name)?.to_str().ok();
    let seconds = header(RETRY_AFTER.as_str()).and_then(|text| text.parse().ok());
    Ok(Response {
        status: response.status().as_u16(),
        retry_after: seconds.map(Duration::from_secs),
        operation: header("azure-asyncoperation").map(Into::into),
        location: header(LOCATION.as_str()).map(Into::into),
        body,
    })
}

fn failed(action: Action, error: &reqwest::Error) -> CloudError {
    let was_not_sent = error.is_connect() || error.is_builder();
    let code = if error.is_timeout() && !was_not_sent {
        Failure::TIMEOUT
    } else {
        Failure::UNREACHABLE
    };
    CloudError {
        uncertain: !was_not_sent,
        ..CloudError::new(action, code).with_detail(innermost(error))
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source())
}

/// The outer causes say little, and quote the URL.
fn innermost(error: &(dyn Error + 'static)) -> String {
    one_safe_line(&causes(error).last().unwrap_or(error).to_string())
}

/// Why a vendor's crate gave no token.
fn token_problem(error: &(dyn Error + 'static)) -> Problem {
    let is_an_outage = |cause: &(dyn Error + 'static)| {
        let of_http = cause.downcast_ref::<reqwest::Error>();
        let of_google = cause.downcast_ref::<google_cloud_auth::errors::CredentialsError>();
        of_http.is_some_and(|error| error.is_request() || error.is_timeout())
            || of_google.is_some_and(|error| error.is_transient())
    };
    if causes(error).any(is_an_outage) {
        return Problem::Unreachable(format!("cannot ask for a token: {}", innermost(error)));
    }
    let texts: Vec<String> = causes(error).map(ToString::to_string).collect();
    Problem::Rejected(one_safe_line(&texts.join(": ")))
}
