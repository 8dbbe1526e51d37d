//! Where AWS credentials come from: the SDK's usual sources, or else the operator's Secret.
//!
//! Instance metadata is never asked, because it would hand out the node's role. Providers are
//! built anew for each attempt: the SDK's remember their files and their failures for good.

use std::error::Error;
use std::time::Duration;

use aws_config::default_provider::use_dual_stack::use_dual_stack_provider;
use aws_config::default_provider::use_fips::use_fips_provider;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::credentials::EnvironmentVariableCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_sdk_ec2::config::SharedHttpClient;
use aws_sdk_ec2::error::ErrorMetadata;
use k8s_openapi::api::core::v1::Secret;
use peerkeeper_protocol::cloud::aws::CREDENTIALS_SECRET;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use crate::cloud::secret::{self, Values, one_safe_line};

const DEADLINE: Duration = Duration::from_secs(5);
const MISCONFIGURED: &str = "InvalidConfiguration";

/// Why there are no credentials to sign with. It never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CredentialError {
    #[error(
        "no AWS credentials are configured, and Secret {} does not exist",
        CREDENTIALS_SECRET
    )]
    Missing,
    /// A source is configured but fails. `code` is STS's, where STS answered.
    #[error("cannot get AWS credentials: {code}: {detail}")]
    Rejected { code: String, detail: String },
}

pub(super) type Attempt = Result<Credentials, CredentialError>;

/// The settings for one attempt.
pub(super) async fn provider_config(http: &SharedHttpClient, region: &str) -> ProviderConfig {
    let config = ProviderConfig::without_region()
        .with_region(Some(Region::new(region.to_owned())))
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_http_client(http.clone())
        // The caller paces its attempts.
        .with_retry_config(RetryConfig::disabled());
    let fips = use_fips_provider(&config).await;
    let dual_stack = use_dual_stack_provider(&config).await;
    config.with_use_fips(fips).with_use_dual_stack(dual_stack)
}

/// Asks the first source that is configured: environment, profile, web identity, container.
pub(super) async fn ambient(config: &ProviderConfig) -> Option<Attempt> {
    if is_set("AWS_ACCESS_KEY_ID") || is_set("AWS_SECRET_ACCESS_KEY") {
        let provider = EnvironmentVariableCredentialsProvider::new();
        return Some(load(&provider, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY").await);
    }
    match provide(&profile_builder(config).build()).await {
        // With a cause, it means that a profile is named but does not exist.
        Err(error @ CredentialsError::CredentialsNotLoaded(_)) if error.source().is_none() => {}
        result => return Some(result.map_err(|error| describe("the AWS profile", &error))),
    }
    if is_set("AWS_ROLE_ARN") || is_set("AWS_WEB_IDENTITY_TOKEN_FILE") {
        let provider = WebIdentityTokenCredentialsProvider::builder()
            .configure(config)
            .build();
        return Some(load(&provider, "AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE").await);
    }
    if is_set("AWS_CONTAINER_CREDENTIALS_FULL_URI")
        || is_set("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
    {
        let provider = EcsCredentialsProvider::builder().configure(config).build();
        return Some(load(&provider, "the container's credential endpoint").await);
    }
    None
}

fn is_set(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| !value.trim().is_empty())
}

/// What the Secret holds. Absent keys are empty.
pub(super) struct SecretContents {
    profile: String,
    key_id: String,
    secret_key: String,
}

impl SecretContents {
    pub(super) async fn fetch(secrets: &kube::Api<Secret>) -> Result<Self, CredentialError> {
        match secret::fetch(secrets, CREDENTIALS_SECRET).await {
            Ok(values) => values.map(Self::of).ok_or(CredentialError::Missing),
            Err(why) => Err(rejected("SecretUnreadable", &why)),
        }
    }

    fn of(mut values: Values) -> Self {
        let mut text = |key: &str| values.remove(key).unwrap_or_default();
        Self {
            profile: text("credentials"),
            key_id: text("aws_access_key_id"),
            secret_key: text("aws_secret_access_key"),
        }
    }

    pub(super) fn digest(&self) -> [u8; 32] {
        let parts = [
            self.profile.as_str(),
            self.key_id.as_str(),
            self.secret_key.as_str(),
        ];
        Sha256::digest(parts.join("\0").as_bytes()).into()
    }

    pub(super) async fn credentials(&self, config: &ProviderConfig) -> Attempt {
        let origin = format!("Secret {CREDENTIALS_SECRET}");
        let misconfigured = |problem: &str| rejected(MISCONFIGURED, &format!("{origin} {problem}"));
        if self.profile.is_empty() {
            if self.key_id.is_empty() || self.secret_key.is_empty() {
                return Err(misconfigured(
                    "needs the key credentials, or both aws_access_key_id and aws_secret_access_key",
                ));
            }
            return Ok(Credentials::new(
                self.key_id.clone(),
                self.secret_key.clone(),
                None,
                None,
                "Secret",
            ));
        }
        // The right to write a Secret must not be the right to run commands as the operator.
        if self
            .profile
            .to_ascii_lowercase()
            .contains("credential_process")
        {
            return Err(misconfigured("may not use credential_process"));
        }
        let files = EnvConfigFiles::builder()
            .with_contents(EnvConfigFileKind::Credentials, self.profile.clone())
            .build();
        let provider = profile_builder(config)
            .profile_files(files)
            .profile_name("default")
            .build();
        provide(&provider).await.map_err(|error| match error {
            CredentialsError::CredentialsNotLoaded(_) => {
                misconfigured("has no credentials in its [default] profile")
            }
            error => describe(&origin, &error),
        })
    }
}

fn profile_builder(config: &ProviderConfig) -> aws_config::profile::credentials::Builder {
    ProfileFileCredentialsProvider::builder()
        .configure(config)
        .with_custom_provider("Ec2InstanceMetadata", NoInstanceMetadata)
}

/// Stands in for a profile's `credential_source = Ec2InstanceMetadata`.
#[derive(Debug)]
struct NoInstanceMetadata;

impl ProvideCredentials for NoInstanceMetadata {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::ready(Err(CredentialsError::invalid_configuration(
            "instance metadata is never used; give the operator a role or keys of its own",
        )))
    }
}

async fn provide(provider: &dyn ProvideCredentials) -> Result<Credentials, CredentialsError> {
    match timeout(DEADLINE, provider.provide_credentials()).await {
        Ok(result) => result,
        Err(_) => Err(CredentialsError::provider_timed_out(DEADLINE)),
    }
}

async fn load(provider: &dyn ProvideCredentials, origin: &str) -> Attempt {
    provide(provider)
        .await
        .map_err(|error| describe(origin, &error))
}

/// STS's modelled errors, by the name that the SDK prints and by their code. Their types belong to
/// a crate that only aws-config depends on.
const STS_ERRORS: [(&str, &str); 5] = [
    ("ExpiredTokenException", "ExpiredTokenException"),
    ("IdpCommunicationErrorException", "IDPCommunicationError"),
    ("IdpRejectedClaimException", "IDPRejectedClaim"),
    ("InvalidIdentityTokenException", "InvalidIdentityToken"),
    ("RegionDisabledException", "RegionDisabledException"),
];

/// Keeps the innermost cause only. The outer ones say little, and carry request IDs that would
/// make each repetition of a failure look new.
fn describe(origin: &str, error: &CredentialsError) -> CredentialError {
    let mut cause: &(dyn Error + 'static) = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    let text = cause.to_string();
    let modelled = STS_ERRORS.iter().find(|(name, _)| text.starts_with(*name));
    let (code, message) = match (cause.downcast_ref::<ErrorMetadata>(), modelled, error) {
        (Some(reply), _, _) => (
            reply.code().unwrap_or("Unavailable"),
            reply.message().unwrap_or("no reason was given"),
        ),
        // STS's own message holds the current time.
        (_, Some(&(_, code @ "ExpiredTokenException")), _) => (code, "the token has expired"),
        (_, Some(&(_, code)), _) => (
            code,
            text.split_once(": ")
                .map_or(text.as_str(), |(_, message)| message),
        ),
        (
            _,
            _,
            CredentialsError::CredentialsNotLoaded(_) | CredentialsError::InvalidConfiguration(_),
        ) => (MISCONFIGURED, text.as_str()),
        _ => ("Unavailable", text.as_str()),
    };
    rejected(code, &format!("{origin}: {message}"))
}

fn rejected(code: &str, detail: &str) -> CredentialError {
    CredentialError::Rejected {
        code: one_safe_line(code),
        detail: one_safe_line(detail),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use aws_smithy_runtime_api::client::http::{
        HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
    };
    use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
    use k8s_openapi::ByteString;

    use super::*;

    const TOKEN: &str = "eyJhbGciOiJub25lIn0.e30.";

    /// Takes the place of the network: gives every request one reply, and keeps its body.
    #[derive(Clone, Debug, Default)]
    struct Sts {
        status: u16,
        reply: String,
        requests: Arc<Mutex<Vec<String>>>,
    }

    impl HttpConnector for Sts {
        fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
            let body = String::from_utf8_lossy(request.body().bytes().unwrap_or_default());
            self.requests.lock().unwrap().push(body.into_owned());
            let reply =
                HttpResponse::new(self.status.try_into().unwrap(), self.reply.clone().into());
            HttpConnectorFuture::ready(Ok(reply))
        }
    }

    async fn resolve(keys: &[(&str, &str)], sts: &Sts) -> Attempt {
        let data = keys
            .iter()
            .map(|&(key, value)| (key.to_owned(), ByteString(value.into())))
            .collect();
        let contents = SecretContents::of(secret::values(Secret {
            data: Some(data),
            ..Secret::default()
        }));
        let connector = SharedHttpConnector::new(sts.clone());
        let http = http_client_fn(move |_, _| connector.clone());
        contents
            .credentials(&provider_config(&http, "us-east-1").await)
            .await
    }

    async fn exchange(status: u16, reply: String) -> (Attempt, Vec<String>) {
        let token = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(token.path(), TOKEN).unwrap();
        let profile = format!(
            "[default]\nrole_arn = arn:aws:iam::123456789012:role/bgp\nweb_identity_token_file = {}\n",
            token.path().display()
        );
        let sts = Sts {
            status,
            reply,
            ..Sts::default()
        };
        let attempt = resolve(&[("credentials", profile.as_str())], &sts).await;
        let requests = sts.requests.lock().unwrap().clone();
        (attempt, requests)
    }

    #[tokio::test]
    async fn keys_come_from_the_profile_or_else_from_the_pair() {
        let keys = [
            (
                "credentials",
                "[default]\naws_access_key_id = PROFILE\naws_secret_access_key = x",
            ),
            ("aws_access_key_id", "PAIR\n"),
            ("aws_secret_access_key", "x"),
        ];
        let sts = Sts::default();
        assert_eq!(
            resolve(&keys, &sts).await.unwrap().access_key_id(),
            "PROFILE"
        );
        assert_eq!(
            resolve(&keys[1..], &sts).await.unwrap().access_key_id(),
            "PAIR"
        );
    }

    #[tokio::test]
    async fn an_unusable_secret_is_rejected_without_a_request_and_is_not_quoted() {
        for (profile, expected) in [
            ("", "needs the key"),
            ("hunter2", "could not parse"),
            (
                "[other]\naws_access_key_id = a\naws_secret_access_key = hunter2",
                "[default]",
            ),
            (
                "[default]\naws_secret_access_key = hunter2",
                "aws_access_key_id",
            ),
            (
                "[default]\ncredential_process = true hunter2",
                "credential_process",
            ),
            (
                "[default]\nrole_arn = a\ncredential_source = Ec2InstanceMetadata",
                "never used",
            ),
        ] {
            let sts = Sts::default();
            let error = resolve(&[("credentials", profile)], &sts)
                .await
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(expected) && !error.contains("hunter2"),
                "{error}"
            );
            assert!(sts.requests.lock().unwrap().is_empty());
        }
    }

    #[tokio::test]
    async fn a_web_identity_token_is_exchanged_for_expiring_keys() {
        let reply = "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
            <AccessKeyId>SESSION</AccessKeyId><SecretAccessKey>x</SecretAccessKey>\
            <SessionToken>y</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>\
            </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>";
        let (attempt, requests) = exchange(200, reply.to_owned()).await;
        let credentials = attempt.unwrap();
        assert_eq!(credentials.access_key_id(), "SESSION");
        assert!(credentials.expiry().is_some());
        assert!(requests[0].contains(TOKEN));
    }

    #[tokio::test]
    async fn a_failed_exchange_gives_its_code_without_the_token_and_is_not_retried() {
        for (status, code) in [
            (403, "AccessDenied"),
            (400, "InvalidIdentityToken"),
            (403, "IDPRejectedClaim"),
            (503, "ServiceUnavailable"),
        ] {
            let reply = format!(
                "<ErrorResponse><Error><Code>{code}</Code><Message>not {TOKEN}</Message></Error></ErrorResponse>"
            );
            let (attempt, requests) = exchange(status, reply).await;
            let expected = CredentialError::Rejected {
                code: code.to_owned(),
                detail: format!("Secret {CREDENTIALS_SECRET}: not [token]"),
            };
            assert_eq!(attempt.unwrap_err(), expected);
            assert_eq!(requests.len(), 1);
        }
    }
}
