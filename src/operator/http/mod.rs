//! The health probes and the metrics endpoint.
//!
//! Each has its own thread and tokio runtime, so that neither can delay the other or the operator's
//! writes.

mod address;
mod profile;
mod review;
mod server;
#[cfg(test)]
mod tests;
mod tls;

use std::sync::Arc;

use anyhow::Context;
use http::header::{
    ALLOW, AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE,
};
use http::request::Parts;
use http::{Method, StatusCode};
use peerkeeper_actors::Runtime;

pub(crate) use self::address::BindAddress;
use self::review::{Reviewer, Verdict};
use self::server::{Endpoint, Reply, Tls, plain_text};
use self::tls::Certificate;
pub(crate) use self::tls::CertificateFiles;
use crate::connection::Connection;

const METRICS_PATH: &str = "/metrics";

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) probes: BindAddress,
    pub(crate) metrics: BindAddress,
    /// Serve metrics over HTTPS, and only to those whom the API server authorises.
    pub(crate) secure: bool,
    /// Without files, the certificate is self-signed.
    pub(crate) certificate: Option<CertificateFiles>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    Live,
    Ready,
}

/// Renders the metrics in Prometheus's text format.
type Render = Arc<dyn Fn() -> String + Send + Sync>;
/// Says why a probe fails, if it does. It must not block.
type Health = Arc<dyn Fn(Probe) -> Result<(), String> + Send + Sync>;

/// Binds both endpoints and loads the certificate, then serves in the background until the process
/// ends. Keep the runtime that it returns, which follows the cluster's TLS profile.
pub(crate) fn serve(
    settings: Settings,
    connection: &Connection,
    render: Render,
    health: Health,
) -> anyhow::Result<Option<Runtime>> {
    let probes = settings.probes.bind("--health-probe-bind-address")?;
    let profile_watch = match settings.metrics.bind("--metrics-bind-address")? {
        Some(listener) if settings.secure => {
            let certificate = certificate(settings.certificate)?;
            let (policy, profile_watch) = profile::follow(connection.new_cluster()?);
            let tls = Some(Tls {
                certificate,
                policy,
            });
            let reviewer = Some(Reviewer::new(connection.config.clone()));
            server::spawn("metrics", listener, tls, Metrics { render, reviewer })?;
            Some(profile_watch)
        }
        Some(listener) => {
            let reviewer = None;
            server::spawn("metrics", listener, None, Metrics { render, reviewer })?;
            None
        }
        None => None,
    };
    if let Some(listener) = probes {
        server::spawn("probes", listener, None, Probes { health })?;
    }
    Ok(profile_watch)
}

fn certificate(files: Option<CertificateFiles>) -> anyhow::Result<Certificate> {
    let Some(files) = files else {
        return Certificate::self_signed();
    };
    Certificate::load(files).context(
        "cannot load the metrics certificate; check --metrics-cert-path, \
         --metrics-cert-name and --metrics-cert-key",
    )
}

struct Probes {
    health: Health,
}

impl Endpoint for Probes {
    async fn respond(&self, request: Parts) -> Reply {
        let probe = match request.uri.path() {
            "/healthz" => Probe::Live,
            "/readyz" => Probe::Ready,
            _ => return plain_text(StatusCode::NOT_FOUND, "try /healthz or /readyz\n"),
        };
        if let Some(refusal) = refuse_method(&request) {
            return refusal;
        }
        match (self.health)(probe) {
            Ok(()) => plain_text(StatusCode::OK, "ok"),
            Err(reason) => plain_text(StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
        }
    }
}

struct Metrics {
    render: Render,
    reviewer: Option<Reviewer>,
}

impl Endpoint for Metrics {
    async fn respond(&self, request: Parts) -> Reply {
        if request.uri.path() != METRICS_PATH {
            return plain_text(StatusCode::NOT_FOUND, "try /metrics\n");
        }
        if let Some(refusal) = refuse_method(&request) {
            return refusal;
        }
        let verdict = match (&self.reviewer, bearer_token(&request)) {
            (None, _) => Verdict::Allowed,
            (Some(_), None) => Verdict::Unauthenticated,
            (Some(reviewer), Some(token)) => reviewer.review(token).await,
        };
        match verdict {
            Verdict::Allowed => with_header(
                plain_text(StatusCode::OK, (self.render)()),
                CONTENT_TYPE,
                "text/plain; version=0.0.4; charset=utf-8",
            ),
            Verdict::Unauthenticated => with_header(
                plain_text(
                    StatusCode::UNAUTHORIZED,
                    "send a bearer token that the API server accepts\n",
                ),
                WWW_AUTHENTICATE,
                "Bearer",
            ),
            Verdict::Forbidden => plain_text(
                StatusCode::FORBIDDEN,
                "this account needs a ClusterRole that allows get on the nonResourceURL /metrics\n",
            ),
            Verdict::Throttled => with_header(
                plain_text(StatusCode::TOO_MANY_REQUESTS, "too many tokens to review\n"),
                RETRY_AFTER,
                "1",
            ),
            Verdict::Unavailable => plain_text(
                StatusCode::SERVICE_UNAVAILABLE,
                "the token could not be reviewed; the operator's log says why\n",
            ),
        }
    }
}

fn refuse_method(request: &Parts) -> Option<Reply> {
    if request.method == Method::GET || request.method == Method::HEAD {
        return None;
    }
    let refusal = plain_text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
    Some(with_header(refusal, ALLOW, "GET, HEAD"))
}

fn bearer_token(request: &Parts) -> Option<&str> {
    let credentials = request.headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = credentials.trim().split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

fn with_header(mut reply: Reply, name: HeaderName, value: &'static str) -> Reply {
    reply
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
    reply
}
