//! Finds one cloud's credentials, in the Secret or the environment, and keeps them current.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Secret;
use peerkeeper_protocol::cloud::{
    Action, CloudError, CredentialSource, Failure, Provider,
    azure::ClientId,
    rest::{Api, Request, Url},
};
use tokio::{sync::Mutex, time::timeout};
use tracing::{instrument::WithSubscriber, subscriber::NoSubscriber};

use crate::cloud::secret::{self, Values};

/// Between two looks at the sources after a failure.
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// Between two looks at a source that works.
const MAX_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const TOKEN_DEADLINE: Duration = Duration::from_secs(8);

/// Which source wins when both have credentials.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Preference {
    /// The operator's order, as bgp-cloud-connector has it.
    Secret,
    /// A person who has set credentials expects them to be used.
    Environment,
}

/// Why a request cannot be sent. It never holds a secret.
#[derive(Clone)]
pub(super) enum Problem {
    NoCredentials,
    Rejected(String),
    /// The token service refuses the credentials with this code of its own.
    Refused(String, String),
    /// The token service asks us to wait this long.
    Throttled(Duration),
    Unreachable(String),
}

impl Problem {
    pub fn into_error(self, action: Action) -> CloudError {
        let (code, status, detail) = match &self {
            Self::NoCredentials => (Failure::NO_CREDENTIALS, None, ""),
            Self::Rejected(why) => (Failure::CREDENTIALS_REJECTED, None, why.as_str()),
            Self::Refused(code, why) => (code.as_str(), Some(401), why.as_str()),
            Self::Throttled(_) => ("TokenRequestsThrottled", Some(429), ""),
            Self::Unreachable(why) => (Failure::UNREACHABLE, None, why.as_str()),
        };
        let mut error = CloudError::new(action, code).with_detail(detail);
        error.failure.status = status;
        error
    }

    /// How long not to ask for a token again.
    fn pause(&self) -> Duration {
        match self {
            Self::Throttled(wait) => (*wait).clamp(MIN_PAUSE, LONGEST_WAIT),
            _ => MIN_PAUSE,
        }
    }
}

/// What differs between Azure and GCP.
pub(super) trait Vendor {
    const PROVIDER: Provider;
    type Login: PartialEq;
    /// The vendor's objects that fetch tokens for one login, and renew them.
    type Tokens: Default;

    fn read_secret(values: &Values) -> Result<Self::Login, &'static str>;

    /// `None` if the environment names no credentials.
    fn read_environment() -> Option<Result<Self::Login, String>>;

    /// The API's base URL, and a token for it. `identity` takes the place of the login's own.
    async fn access(
        &self,
        http: &reqwest::Client,
        login: &Self::Login,
        tokens: &mut Self::Tokens,
        api: Api,
        identity: Option<&ClientId>,
    ) -> Result<(Url, String), Problem>;
}

pub(super) struct Account<V: Vendor> {
    vendor: V,
    secrets: kube::Api<Secret>,
    preference: Preference,
    /// Held while a token is fetched, so that concurrent calls share it.
    state: Mutex<State<V>>,
    source: Cell<CredentialSource>,
    is_distrusted: Cell<bool>,
}

struct State<V: Vendor> {
    login: Result<V::Login, Problem>,
    looked: Option<Instant>,
    tokens: V::Tokens,
    /// The last failure to get a token, with the request's identity and the time.
    failure: Option<(Option<ClientId>, Problem, Instant)>,
}

impl<V: Vendor> Account<V> {
    pub fn new(vendor: V, secrets: kube::Api<Secret>, preference: Preference) -> Self {
        Self {
            vendor,
            secrets,
            preference,
            state: Mutex::new(State {
                login: Err(Problem::NoCredentials),
                looked: None,
                tokens: V::Tokens::default(),
                failure: None,
            }),
            source: Cell::default(),
            is_distrusted: Cell::new(false),
        }
    }

    pub fn source(&self) -> CredentialSource {
        self.source.get()
    }

    /// Says that the cloud has refused a token, so that the sources are read again for a new one.
    pub fn distrust(&self) {
        self.is_distrusted.set(true);
    }

    pub async fn access(
        &self,
        http: &reqwest::Client,
        request: &Request,
    ) -> Result<(Url, String), Problem> {
        let state = &mut *self.state.lock().await;
        self.refresh(state).await;
        let login = state.login.as_ref().map_err(Clone::clone)?;
        // A person's own credentials serve for every call.
        let is_personal = self.preference == Preference::Environment
            && self.source() == CredentialSource::Ambient;
        let identity = request.identity.clone().filter(|_| !is_personal);
        if let Some((whose, problem, at)) = &state.failure
            && *whose == identity
            && at.elapsed() < problem.pause()
        {
            return Err(problem.clone());
        }
        // The vendors' crates log tenants and client IDs.
        let access = (self.vendor).access(
            http,
            login,
            &mut state.tokens,
            request.api,
            identity.as_ref(),
        );
        let access = timeout(TOKEN_DEADLINE, access.with_subscriber(NoSubscriber::new()))
            .await
            .unwrap_or_else(|_| Err(Problem::Unreachable("no token came in time".into())));
        if let Err(problem) = &access {
            state.failure = Some((identity, problem.clone(), Instant::now()));
            self.distrust();
        }
        access
    }

    async fn refresh(&self, state: &mut State<V>) {
        let pause = if state.login.is_err() || self.is_distrusted.get() {
            MIN_PAUSE
        } else {
            MAX_PAUSE
        };
        if state.looked.is_some_and(|at| at.elapsed() < pause) {
            return;
        }
        let was_distrusted = self.is_distrusted.take();
        let found = self.look(state.login.is_ok()).await;
        state.looked = Some(Instant::now());
        let is_new = |login: &Result<_, _>| login.as_ref().ok() != state.login.as_ref().ok();
        if was_distrusted || found.as_ref().is_some_and(|(_, login)| is_new(login)) {
            state.tokens = V::Tokens::default();
        }
        if let Some((source, login)) = found {
            self.source.set(source);
            state.login = login;
        }
    }

    /// `None` keeps the login at hand: an outage of the API server is no reason to drop it.
    async fn look(&self, has_login: bool) -> Option<(CredentialSource, Result<V::Login, Problem>)> {
        let ambient = V::read_environment()
            .map(|login| (CredentialSource::Ambient, login.map_err(Problem::Rejected)));
        if self.preference == Preference::Environment && ambient.is_some() {
            return ambient;
        }
        let name = V::PROVIDER.credentials_secret();
        match secret::fetch(&self.secrets, name).await {
            Ok(Some(values)) => {
                let login = V::read_secret(&values)
                    .map_err(|why| Problem::Rejected(format!("Secret {name} {why}")));
                Some((CredentialSource::ExistingSecret, login))
            }
            Ok(None) => ambient.or(Some((
                CredentialSource::Secret,
                Err(Problem::NoCredentials),
            ))),
            Err(_) if has_login && self.source() != CredentialSource::Ambient => None,
            Err(_) if ambient.is_some() => ambient,
            Err(_) if self.preference == Preference::Environment => {
                Some((self.source(), Err(Problem::NoCredentials)))
            }
            Err(why) => Some((self.source(), Err(Problem::Rejected(why)))),
        }
    }
}

/// `name` is the variable that may have set it.
pub(super) fn endpoint(name: &str, text: &str) -> Result<Url, Problem> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https");
    url.ok_or_else(|| Problem::Unreachable(format!("{name} is not an https URL")))
}
