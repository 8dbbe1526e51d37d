//! Two things that the SDK overlooks in a reply: that it breaks off, and that it asks for a wait.

use std::time::Duration;

use aws_sdk_ec2::{
    config::{
        ConfigBag, Intercept, RuntimeComponents,
        http::HttpResponse,
        interceptors::{AfterDeserializationInterceptorContextRef, InterceptorContext},
        retry::{ClassifyRetry, RetryAction},
    },
    error::BoxError,
};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// The SDK takes XML that ends between two elements for a complete, shorter list.
#[derive(Debug)]
pub(super) struct RequireWholeBody;

impl Intercept for RequireWholeBody {
    fn name(&self) -> &'static str {
        "RequireWholeBody"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        let body = response.body().bytes().unwrap_or_default();
        // The root element of every reply is named after its action, and ends in "Response".
        if response.status().is_success() && !body.trim_ascii_end().ends_with(b"Response>") {
            return Err("the reply breaks off".into());
        }
        Ok(())
    }
}

pub(super) fn retry_after(response: &HttpResponse) -> Option<Duration> {
    let seconds = response.headers().get("retry-after")?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER))
}

/// Keeps the SDK's own quick retries from cutting such a wait short.
#[derive(Debug)]
pub(super) struct ObeyRetryAfter;

impl ClassifyRetry for ObeyRetryAfter {
    fn name(&self) -> &'static str {
        "ObeyRetryAfter"
    }

    fn classify_retry(&self, context: &InterceptorContext) -> RetryAction {
        match context.response().and_then(retry_after) {
            Some(_) => RetryAction::RetryForbidden,
            None => RetryAction::NoActionIndicated,
        }
    }
}
