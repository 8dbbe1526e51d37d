//! The EC2 adapter: one SDK call for each query or write, and no decisions.

mod connect;
mod credentials;
mod doctor;
mod read;
mod replies;
mod write;

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use aws_sdk_ec2::{
    Client,
    error::{DisplayErrorContext, ProvideErrorMetadata, SdkError},
    operation::RequestId,
};
use connect::Connector;
use credentials::CredentialError;
use peerkeeper_protocol::{
    cloud::{
        CloudError, CredentialSource, Failure, Written,
        aws::{Action, Page, Query, Region, Write},
    },
    doctor::aws::Probe,
};

pub(crate) struct Ec2 {
    connector: Connector,
    /// For the peers that we create, beside our own.
    tags: Vec<(String, String)>,
    /// The end of the wait that EC2 last asked for, and the error code that came with it.
    paused: RefCell<Option<(Instant, String)>>,
}

impl Ec2 {
    pub fn new(kube: kube::Client, namespace: &str, tags: Vec<(String, String)>) -> Self {
        Self {
            connector: Connector::new(kube, namespace),
            tags,
            paused: RefCell::default(),
        }
    }

    async fn call<T>(
        &self,
        region: &Region,
        action: Action,
        call: impl AsyncFnOnce(Client) -> Result<T, Failed>,
    ) -> Result<T, CloudError> {
        if let Some((until, code)) = &*self.paused.borrow()
            && Instant::now() < *until
        {
            return Err(CloudError {
                detail: "not sent, because EC2 has asked us to wait".into(),
                ..CloudError::new(action, code)
            });
        }
        let client = self
            .connector
            .client(region.as_str())
            .await
            .map_err(|error| match error {
                CredentialError::Missing => CloudError::new(action, Failure::NO_CREDENTIALS),
                CredentialError::Rejected { code, detail } => {
                    let error = CloudError::new(action, &code);
                    let error = if error.failure.is_bad_credentials() {
                        error
                    } else {
                        CloudError::new(action, Failure::CREDENTIALS_REJECTED)
                    };
                    CloudError {
                        detail: format!("{code}: {detail}"),
                        ..error
                    }
                }
            })?;
        // The SDK's futures are large.
        Box::pin(call(client)).await.map_err(
            |Failed {
                 code,
                 detail,
                 uncertain,
                 retry_after,
             }| {
                if let Some(wait) = retry_after {
                    self.paused
                        .replace(Some((Instant::now() + wait, code.clone())));
                }
                let error = CloudError {
                    detail,
                    uncertain,
                    ..CloudError::new(action, &code)
                };
                if error.failure.is_bad_credentials() {
                    self.connector.invalidate();
                }
                error
            },
        )
    }

    /// What EC2 answers to a call made with DryRun, which is always an error.
    async fn dry_run(&self, region: &Region, action: Action, probe: &Probe) -> Failure {
        let answer = self.call(region, action, async |client| match probe {
            Probe::Read(query) => read::page(&client, query, None, Some(true)).await.map(drop),
            Probe::Write(write) => write::send(&client, write, &self.tags, Some(true))
                .await
                .map(drop),
        });
        answer
            .await
            .err()
            .unwrap_or_else(|| CloudError::new(action, Failure::BAD_REPLY))
            .failure
    }

    pub(super) async fn read(
        &self,
        region: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        self.call(region, query.action(), async |client| {
            read::page(&client, query, token, None).await
        })
        .await
    }

    pub(super) async fn write(&self, region: &Region, write: &Write) -> Written {
        self.call(region, write.action(), async |client| {
            write::send(&client, write, &self.tags, None).await
        })
        .await
    }

    pub(super) fn credentials(&self) -> CredentialSource {
        self.connector.source()
    }
}

/// Any SDK error, whatever its operation.
struct Failed {
    code: String,
    detail: String,
    uncertain: bool,
    retry_after: Option<Duration>,
}

impl Failed {
    fn bad_reply(detail: &str) -> Self {
        Self {
            code: Failure::BAD_REPLY.into(),
            detail: detail.into(),
            uncertain: false,
            retry_after: None,
        }
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E>> for Failed {
    fn from(error: SdkError<E>) -> Self {
        let status = error
            .raw_response()
            .map(|response| response.status().as_u16());
        let retry_after = error.raw_response().and_then(replies::retry_after);
        // The code goes into statuses and metric labels.
        let is_plain = |code: &&str| {
            (1..=80).contains(&code.len())
                && code.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')
        };
        if let Some(code) = error.code().filter(is_plain) {
            let detail = format!(
                "{} (request {})",
                error.message().unwrap_or_default(),
                error.request_id().unwrap_or("unknown")
            );
            let uncertain =
                status.is_none_or(|status| status >= 500) && code != "RequestLimitExceeded";
            return Self {
                code: code.into(),
                detail,
                uncertain,
                retry_after,
            };
        }
        let code = match &error {
            SdkError::TimeoutError(_) => Failure::TIMEOUT,
            SdkError::DispatchFailure(failure) if failure.is_timeout() => Failure::TIMEOUT,
            SdkError::DispatchFailure(_) | SdkError::ConstructionFailure(_) => Failure::UNREACHABLE,
            _ => Failure::BAD_REPLY,
        };
        // The full context of a reply would quote its headers and body.
        let detail = status.map_or_else(
            || {
                DisplayErrorContext(&error)
                    .to_string()
                    .chars()
                    .take(300)
                    .collect()
            },
            |status| format!("HTTP {status}: {error}"),
        );
        Self {
            code: code.into(),
            detail,
            uncertain: !matches!(error, SdkError::ConstructionFailure(_)),
            retry_after,
        }
    }
}
