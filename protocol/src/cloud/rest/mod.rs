//! Calls to the REST APIs of Azure and GCP, as data.
//!
//! A survey or a write is an `async fn` that makes its calls through a [`Client`]. It does no I/O:
//! [`Exchange`] hands each request to a driver, which sends it to the cloud or to the model.

mod exchange;
mod gate;
#[cfg(test)]
pub(super) mod samples;

use std::time::Duration;

pub use exchange::{Client, Exchange, Next};
pub use gate::Gate;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use url::Url;

use super::{
    Action, CloudError, Failure, Location, SurveyPlan, SurveyResult, Write, Written, azure, gcp,
};

/// No listing of ours has this many pages, so one that does is going in circles.
pub(super) const MOST_PAGES: usize = 200;

/// Each has a base URL of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Api {
    ResourceManager,
    Compute,
    NetworkConnectivity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Method {
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
enum Target {
    /// Segments below the API's base URL, and a query. Neither is encoded yet.
    Path(Vec<String>, Vec<(&'static str, String)>),
    /// A URL from an earlier reply.
    Link(String),
}

/// It has no `Debug`, since the body of an instance holds its boot metadata.
#[derive(Clone)]
pub struct Request {
    pub action: Action,
    pub api: Api,
    pub method: Method,
    target: Target,
    pub if_match: Option<String>,
    pub body: Option<Value>,
    /// The Azure identity to use in place of the operator's own.
    pub identity: Option<azure::ClientId>,
    /// How long to wait before sending it.
    pub delay: Duration,
}

impl Request {
    pub(super) fn new<S: ToString>(
        action: impl Into<Action>,
        api: Api,
        method: Method,
        path: impl IntoIterator<Item = S>,
    ) -> Self {
        let path = path.into_iter().map(|segment| segment.to_string());
        Self {
            action: action.into(),
            api,
            method,
            target: Target::Path(path.collect(), Vec::new()),
            if_match: None,
            body: None,
            identity: None,
            delay: Duration::ZERO,
        }
    }

    /// A GET of a URL that the reply to this request held.
    pub(super) fn follow(&self, link: &str) -> Self {
        Self {
            method: Method::Get,
            target: Target::Link(link.to_owned()),
            if_match: None,
            body: None,
            ..self.clone()
        }
    }

    pub(super) fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        if let Target::Path(_, query) = &mut self.target {
            query.push((name, value.to_string()));
        }
        self
    }

    pub(super) fn body(self, body: Value) -> Self {
        Self {
            body: Some(body),
            ..self
        }
    }

    pub(crate) fn is_same_call(&self, other: &Self) -> bool {
        (self.api, self.method, &self.target) == (other.api, other.method, &other.target)
    }

    /// Fails for a link that leads away from `base`, where the token must not go.
    pub fn url(&self, base: &Url) -> Result<Url, CloudError> {
        match &self.target {
            Target::Path(path, query) => {
                let mut url = base.clone();
                if let Ok(mut segments) = url.path_segments_mut() {
                    segments.pop_if_empty().extend(path);
                }
                if !query.is_empty() {
                    url.query_pairs_mut().extend_pairs(query);
                }
                Ok(url)
            }
            Target::Link(link) => {
                let url = Url::parse(link).ok();
                url.filter(|url| url.origin() == base.origin() && url.username().is_empty())
                    .ok_or_else(|| CloudError::new(self.action, Failure::FOREIGN_LINK))
            }
        }
    }
}

/// It has no `Debug` either.
#[derive(Clone, Default)]
pub struct Response {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// The header `Azure-AsyncOperation`.
    pub operation: Option<String>,
    pub location: Option<String>,
    pub body: Vec<u8>,
}

impl Response {
    pub(crate) fn json<T: DeserializeOwned>(&self, action: Action) -> Result<T, CloudError> {
        serde_json::from_slice(&self.body).map_err(|error| {
            // The error's own text can quote the body.
            let detail = format!("unexpected JSON at column {}", error.column());
            CloudError::new(action, Failure::BAD_REPLY).with_detail(detail)
        })
    }
}

/// A response with a status of 2xx, or an error.
pub type Reply = Result<Response, CloudError>;

/// The error of a response, or of an operation, with the cloud's own code and text.
pub(super) fn refusal(action: Action, status: Option<u16>, code: &str, text: &str) -> CloudError {
    // The code goes into statuses and metric labels.
    let is_plain = (1..=80).contains(&code.len())
        && code
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_'));
    let code = match status {
        _ if is_plain => code.to_owned(),
        Some(status) => format!("HTTP{status}"),
        None => "Failed".to_owned(),
    };
    let mut error = CloudError::new(action, &code).with_detail(text);
    error.failure.status = status;
    error
}

/// `Ok(Err(_))` if the cloud says that the resource does not exist.
pub(super) fn found<T>(read: Result<T, CloudError>) -> Result<Result<T, Failure>, CloudError> {
    match read {
        Ok(value) => Ok(Ok(value)),
        Err(error) if error.failure.kind() == super::FailureKind::NotFound => {
            Ok(Err(error.failure))
        }
        Err(error) => Err(error),
    }
}

/// The driver fills in the result's source of credentials.
pub fn survey_azure(at: azure::Location, plan: SurveyPlan) -> Exchange<SurveyResult> {
    Exchange::new(async move |client| azure::survey(&client, &at, &plan).await)
}

/// The driver fills in the result's source of credentials.
pub fn survey_gcp(at: gcp::Location, plan: SurveyPlan) -> Exchange<SurveyResult> {
    Exchange::new(async move |client| gcp::survey(&client, &at, &plan).await)
}

/// `None` on AWS.
pub fn write(location: &Location, write: &Write) -> Option<Exchange<Written>> {
    match (location.clone(), write.clone()) {
        (Location::Azure(at), Write::Azure(write)) => Some(Exchange::new(async move |client| {
            azure::send(&client, &at, &write).await
        })),
        (Location::Gcp(at), Write::Gcp(write)) => Some(Exchange::new(async move |client| {
            gcp::send(&client, &at, &write).await
        })),
        (Location::Aws(_) | Location::Azure(_) | Location::Gcp(_), _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(path: &[&str]) -> Request {
        Request::new(gcp::Action::GetRouter, Api::Compute, Method::Get, path)
    }

    fn base() -> Url {
        "https://cloud.example/compute/v1/".parse().unwrap()
    }

    #[test]
    fn a_name_stays_one_segment_and_a_token_one_parameter() {
        let request = get(&["routers", "a/../b?c#d"]).query("pageToken", "x&y=z");
        assert_eq!(
            request.url(&base()).unwrap().as_str(),
            "https://cloud.example/compute/v1/routers/a%2F..%2Fb%3Fc%23d?pageToken=x%26y%3Dz"
        );
    }

    #[test]
    fn a_link_is_followed_only_within_the_origin() {
        let follow = |link| get(&[]).follow(link).url(&base());
        assert!(follow("https://cloud.example:443/next?page=2").is_ok());
        for link in [
            "http://cloud.example/next",
            "https://cloud.example:8443/next",
            "https://cloud.example.org/next",
            "https://cloud.example@other.example/next",
            "/next",
        ] {
            let error = follow(link).unwrap_err();
            assert_eq!(error.failure.code, Failure::FOREIGN_LINK, "{link}");
        }
    }

    #[test]
    fn a_code_that_is_no_plain_word_stays_out_of_the_status() {
        let action = gcp::Action::GetRouter.into();
        let error = refusal(action, Some(502), "<html>", "");
        assert_eq!(error.failure.code, "HTTP502");
    }
}
