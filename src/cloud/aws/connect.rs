//! Hands out EC2 clients whose credentials and trusted roots are current.
//!
//! Each client signs with fixed credentials, so nothing is resolved behind the caller's back, and
//! a failure to get them is known to have sent nothing to EC2.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use aws_config::identity::IdentityCache;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_sdk_ec2::Client;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_runtime_api::client::http::{
    HttpConnectorSettings, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Secret;
use peerkeeper_protocol::cloud::CredentialSource;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::Mutex;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::credentials::{self, Attempt, CredentialError, SecretContents};
use super::replies::{ObeyRetryAfter, RequireWholeBody};

const OPERATION_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(3100);
const MAX_IDLE_CONNECTIONS: usize = 8;
/// A change of region keeps two in use for a while.
const MAX_REGIONS: usize = 4;

/// Between two looks at any source, whatever happens.
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// Between two looks at a source that works.
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// Between two tries to renew credentials that still work.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(300);

pub(crate) struct Connector {
    secrets: kube::Api<Secret>,
    /// Held during a refresh, so that concurrent callers share its result.
    state: Mutex<State>,
    uses_secret: AtomicBool,
    invalidated: AtomicBool,
}

#[derive(Default)]
struct State {
    transport: Option<Transport>,
    cache: Cache,
    /// By region, all signing with `signing_with`.
    clients: Vec<(String, Client)>,
    signing_with: Option<Credentials>,
}

impl Connector {
    /// Does nothing until it is used. `namespace` is where the Secret would be.
    pub(crate) fn new(kube: kube::Client, namespace: &str) -> Self {
        Self {
            secrets: kube::Api::namespaced(kube, namespace),
            state: Mutex::default(),
            uses_secret: AtomicBool::new(false),
            invalidated: AtomicBool::new(false),
        }
    }

    /// A client for one call. Do not keep it: its credentials are never renewed.
    pub(crate) async fn client(&self, region: &str) -> Result<Client, CredentialError> {
        let mut guard = self.state.lock().await;
        let state = &mut *guard;
        let transport = state.transport.get_or_insert_with(Transport::new);
        if transport.follow_bundle(Instant::now()) {
            state.clients.clear();
        }
        let http = transport.http.clone();

        state.cache.distrusted |= self.invalidated.swap(false, Ordering::Relaxed);
        if state.cache.is_due(Instant::now(), SystemTime::now()) {
            let finding = quietly(self.look(&state.cache, &http, region)).await;
            state
                .cache
                .record(finding, Instant::now(), SystemTime::now());
        }
        let credentials = state.cache.credentials()?;
        if state.signing_with.as_ref() != Some(&credentials) {
            tracing::debug!(
                from_secret = self.uses_secret.load(Ordering::Relaxed),
                "signing with new AWS credentials"
            );
            state.signing_with = Some(credentials.clone());
            state.clients.clear();
        }

        if let Some((_, client)) = state.clients.iter().find(|(known, _)| known == region) {
            return Ok(client.clone());
        }
        let client = quietly(build_client(http, credentials, region)).await;
        state.clients.truncate(MAX_REGIONS - 1);
        state.clients.insert(0, (region.to_owned(), client.clone()));
        Ok(client)
    }

    /// `Secret` once the SDK's sources have turned out to be empty, even if the Secret is missing.
    pub(crate) fn source(&self) -> CredentialSource {
        if self.uses_secret.load(Ordering::Relaxed) {
            CredentialSource::Secret
        } else {
            CredentialSource::Ambient
        }
    }

    /// Says that AWS refused the credentials, so that their source is asked again.
    pub(crate) fn invalidate(&self) {
        self.invalidated.store(true, Ordering::Relaxed);
    }

    async fn look(&self, cache: &Cache, http: &SharedHttpClient, region: &str) -> Finding {
        if cache.can_reuse(Origin::Ambient, SystemTime::now()) {
            return Finding::Unchanged;
        }
        let config = credentials::provider_config(http, region).await;
        let ambient = credentials::ambient(&config).await;
        self.uses_secret.store(ambient.is_none(), Ordering::Relaxed);
        if let Some(attempt) = ambient {
            return Finding::Asked(Origin::Ambient, attempt);
        }
        let contents = match SecretContents::fetch(&self.secrets).await {
            Ok(contents) => contents,
            Err(error) => return Finding::NoSecret(error),
        };
        let origin = Origin::Secret(contents.digest());
        if cache.can_reuse(origin, SystemTime::now()) {
            return Finding::Unchanged;
        }
        Finding::Asked(origin, contents.credentials(&config).await)
    }
}

/// Runs without logging, since the libraries log key IDs and whatever lines they cannot parse.
/// The box keeps these large and rare futures out of every EC2 call's own.
fn quietly<'a, T>(work: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
    work.with_subscriber(NoSubscriber::new()).boxed()
}

/// With both region and credentials given, the loader has no reason to ask instance metadata.
async fn build_client(http: SharedHttpClient, credentials: Credentials, region: &str) -> Client {
    let config = aws_config::defaults(BehaviorVersion::latest())
        .region(Region::new(region.to_owned()))
        .credentials_provider(credentials)
        .identity_cache(IdentityCache::no_cache())
        .http_client(http)
        .retry_config(RetryConfig::standard().with_max_attempts(3))
        .timeout_config(
            TimeoutConfig::builder()
                .operation_timeout(OPERATION_TIMEOUT)
                .build(),
        )
        .load()
        .await;
    let config = aws_sdk_ec2::config::Builder::from(&config)
        .interceptor(RequireWholeBody)
        .retry_classifier(ObeyRetryAfter);
    Client::from_conf(config.build())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Ambient,
    /// With the digest of its contents.
    Secret([u8; 32]),
}

enum Finding {
    Unchanged,
    Asked(Origin, Attempt),
    /// The Secret is missing, or could not be read.
    NoSecret(CredentialError),
}

struct Held {
    credentials: Credentials,
    origin: Origin,
    renew_at: Option<SystemTime>,
}

impl Held {
    fn has_expired(&self, wall: SystemTime) -> bool {
        self.credentials
            .expiry()
            .is_some_and(|expiry| wall >= expiry)
    }
}

/// The last credentials or failure, and when to look again.
#[derive(Default)]
struct Cache {
    held: Option<Held>,
    failure: Option<CredentialError>,
    looked: Option<Instant>,
    /// AWS has refused what is held.
    distrusted: bool,
}

impl Cache {
    fn credentials(&self) -> Attempt {
        match &self.held {
            Some(held) => Ok(held.credentials.clone()),
            None => Err(self.failure.clone().unwrap_or(CredentialError::Missing)),
        }
    }

    fn working(&self, wall: SystemTime) -> Option<&Held> {
        self.held
            .as_ref()
            .filter(|held| !self.distrusted && !held.has_expired(wall))
    }

    fn is_due(&self, now: Instant, wall: SystemTime) -> bool {
        let pause = match self.working(wall) {
            None => MIN_PAUSE,
            Some(held) if held.renew_at.is_some_and(|at| wall >= at) => RENEWAL_PAUSE,
            Some(_) => MAX_PAUSE,
        };
        self.looked.is_none_or(|at| now.duration_since(at) >= pause)
    }

    /// Whether an exchange can be spared. Keys that never expire cost nothing to read again.
    fn can_reuse(&self, origin: Origin, wall: SystemTime) -> bool {
        self.working(wall)
            .is_some_and(|held| held.origin == origin && held.renew_at.is_some_and(|at| wall < at))
    }

    fn record(&mut self, finding: Finding, now: Instant, wall: SystemTime) {
        self.looked = Some(now);
        // An outage of STS or of the API server is no reason to drop credentials that work. A
        // source that was deleted or changed is.
        let (error, keep) = match finding {
            Finding::Unchanged => {
                self.failure = None;
                return;
            }
            Finding::Asked(origin, Ok(credentials)) => {
                let renew_at = credentials.expiry().map(|expiry| {
                    let lifetime = expiry.duration_since(wall).unwrap_or_default();
                    expiry - RENEW_BEFORE_EXPIRY.min(lifetime / 2)
                });
                self.held = Some(Held {
                    credentials,
                    origin,
                    renew_at,
                });
                self.failure = None;
                self.distrusted = false;
                return;
            }
            Finding::Asked(origin, Err(error)) => {
                let renewing = |held: &Held| held.origin == origin && held.renew_at.is_some();
                (error, self.working(wall).is_some_and(renewing))
            }
            Finding::NoSecret(error) => {
                let keep = error != CredentialError::Missing && self.working(wall).is_some();
                (error, keep)
            }
        };
        if !keep {
            self.held = None;
        } else if self.failure.as_ref() != Some(&error) {
            tracing::warn!(%error, "carrying on with the AWS credentials at hand");
        }
        self.failure = Some(error);
    }
}

/// One connection pool for EC2 and STS, which trusts the system's roots and `AWS_CA_BUNDLE`.
struct Transport {
    http: SharedHttpClient,
    bundle: Option<PathBuf>,
    stamp: Option<(SystemTime, u64)>,
    checked: Instant,
}

impl Transport {
    fn new() -> Self {
        Self::trusting(std::env::var_os("AWS_CA_BUNDLE").map(PathBuf::from))
    }

    fn trusting(bundle: Option<PathBuf>) -> Self {
        // Taken before the read, so that a change in between is noticed later.
        let stamp = bundle.as_deref().and_then(stamp_of);
        Self {
            http: http_client(bundle.as_deref()),
            bundle,
            stamp,
            checked: Instant::now(),
        }
    }

    /// Starts a new pool if the bundle has appeared, changed or gone, and says whether it did.
    fn follow_bundle(&mut self, now: Instant) -> bool {
        if now.duration_since(self.checked) < MIN_PAUSE {
            return false;
        }
        self.checked = now;
        let changed = self.bundle.as_deref().and_then(stamp_of) != self.stamp;
        if changed {
            tracing::info!("reloading AWS_CA_BUNDLE");
            *self = Self::trusting(self.bundle.take());
        }
        changed
    }
}

fn stamp_of(path: &Path) -> Option<(SystemTime, u64)> {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}

fn http_client(bundle: Option<&Path>) -> SharedHttpClient {
    let mut trust = TrustStore::default();
    match bundle.map(std::fs::read) {
        Some(Ok(bytes)) => {
            for certificate in usable_certificates(&String::from_utf8_lossy(&bytes)) {
                trust.add_pem_certificate(certificate);
            }
        }
        // The cluster injects the bundle some time after the pod starts.
        Some(Err(error)) if error.kind() != std::io::ErrorKind::NotFound => {
            tracing::warn!(%error, "cannot read AWS_CA_BUNDLE, so only the system's roots are trusted");
        }
        _ => {}
    }
    let connector = aws_smithy_http_client::Connector::builder()
        .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
        .tls_context(
            TlsContext::builder()
                .with_trust_store(trust)
                .build()
                .unwrap_or_default(),
        )
        .proxy_config(ProxyConfig::from_env())
        .connector_settings(
            HttpConnectorSettings::builder()
                .connect_timeout(CONNECT_TIMEOUT)
                .build(),
        )
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        .build();
    let connector = SharedHttpConnector::new(connector);
    http_client_fn(move |_, _| connector.clone())
}

/// The PEM blocks that can serve as roots. The SDK panics on any other.
fn usable_certificates(bundle: &str) -> Vec<&str> {
    let (usable, damaged): (Vec<&str>, Vec<&str>) = bundle
        .split_inclusive("-----END CERTIFICATE-----")
        .filter_map(|text| text.get(text.rfind("-----BEGIN CERTIFICATE-----")?..))
        .partition(|block| {
            CertificateDer::pem_slice_iter(block.as_bytes()).all(|parsed| {
                parsed.is_ok_and(|der| rustls::RootCertStore::empty().add(der).is_ok())
            })
        });
    if !damaged.is_empty() {
        tracing::warn!(
            count = damaged.len(),
            "ignoring damaged certificates in AWS_CA_BUNDLE"
        );
    }
    usable
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: Origin = Origin::Secret([1; 32]);

    fn wall(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// A cache that was filled from the Secret at `start`, which is second 0 by the wall clock.
    fn filled(start: Instant, expiry: Option<u64>) -> Cache {
        let credentials = Credentials::new("id", "key", None, expiry.map(wall), "test");
        let mut cache = Cache::default();
        cache.record(Finding::Asked(SECRET, Ok(credentials)), start, wall(0));
        cache
    }

    fn first_due(cache: &Cache, start: Instant) -> Option<u64> {
        (0..1_000).find(|&second| cache.is_due(start + Duration::from_secs(second), wall(second)))
    }

    fn outage() -> CredentialError {
        CredentialError::Rejected {
            code: "Unavailable".to_owned(),
            detail: String::new(),
        }
    }

    #[test]
    fn a_source_is_asked_each_minute_while_it_works_and_each_second_while_it_does_not() {
        let start = Instant::now();
        assert_eq!(first_due(&Cache::default(), start), Some(0));
        let mut cache = filled(start, None);
        assert_eq!(first_due(&cache, start), Some(60));
        cache.distrusted = true;
        assert_eq!(first_due(&cache, start), Some(1));

        let mut cache = filled(start, None);
        cache.record(Finding::NoSecret(CredentialError::Missing), start, wall(0));
        assert_eq!(cache.credentials().unwrap_err(), CredentialError::Missing);
        assert_eq!(first_due(&cache, start), Some(1));
    }

    #[test]
    fn a_session_is_reused_until_it_nears_expiry_or_the_secret_changes() {
        let start = Instant::now();
        let cache = filled(start, Some(3_600));
        assert!(cache.can_reuse(SECRET, wall(3_299)));
        assert!(!cache.can_reuse(SECRET, wall(3_300)));
        assert!(!cache.can_reuse(Origin::Secret([2; 32]), wall(0)));
        assert_eq!(first_due(&filled(start, Some(40)), start), Some(20));
        assert_eq!(first_due(&filled(start, Some(4)), start), Some(4));
    }

    #[test]
    fn credentials_outlast_an_outage_until_they_expire_or_are_refused() {
        let start = Instant::now();
        let mut cache = filled(start, Some(3_600));
        cache.record(Finding::NoSecret(outage()), start, wall(60));
        cache.record(Finding::Asked(SECRET, Err(outage())), start, wall(3_599));
        assert!(cache.credentials().is_ok());
        cache.record(Finding::Asked(SECRET, Err(outage())), start, wall(3_600));
        assert_eq!(cache.credentials().unwrap_err(), outage());

        let mut cache = filled(start, None);
        cache.distrusted = true;
        cache.record(Finding::NoSecret(outage()), start, wall(1));
        assert_eq!(cache.credentials().unwrap_err(), outage());
    }

    #[test]
    fn a_late_bundle_is_picked_up_without_its_damaged_certificates() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("ca-bundle.crt");
        let mut transport = Transport::trusting(Some(path.clone()));
        assert!(!transport.follow_bundle(Instant::now() + MIN_PAUSE));

        let made = rcgen::generate_simple_self_signed(vec!["proxy.test".to_owned()]).unwrap();
        let good = made.cert.pem();
        let bad = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let bundle = format!("# comment\n{bad}{good}-----BEGIN CERTIFICATE-----\nAA");
        assert_eq!(usable_certificates(&bundle), [good.trim_end()]);
        std::fs::write(&path, bundle).unwrap();
        assert!(transport.follow_bundle(Instant::now() + 2 * MIN_PAUSE));
        assert!(!transport.follow_bundle(Instant::now() + 3 * MIN_PAUSE));
    }
}
