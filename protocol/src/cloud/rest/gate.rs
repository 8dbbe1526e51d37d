//! What every request and response passes, in the live driver and in the model alike.

use std::{collections::BTreeMap, time::Duration};

use super::{Api, Method, Reply, Request, Response};
use crate::{
    Time,
    cloud::{Action, CloudError, Failure, FailureKind, azure, gcp},
};

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// The clouds limit the rate of each of these apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Read,
    Write,
    Delete,
}

fn class_of(request: &Request) -> (Api, Class) {
    let class = match request.method {
        Method::Get => Class::Read,
        Method::Post | Method::Put | Method::Patch => Class::Write,
        Method::Delete => Class::Delete,
    };
    (request.api, class)
}

/// Turns error responses into errors, and holds requests back for as long as the cloud has asked.
#[derive(Debug, Default)]
pub struct Gate {
    pauses: BTreeMap<(Api, Class), (Time, Failure)>,
}

impl Gate {
    /// An error says that the request must not be sent.
    pub fn admit(&self, request: &Request, now: Time) -> Result<(), CloudError> {
        match self.pauses.get(&class_of(request)) {
            Some((until, failure)) if now < *until => Err(CloudError {
                failure: Failure {
                    action: request.action,
                    ..failure.clone()
                },
                detail: "not sent, because the cloud has asked us to wait".into(),
                uncertain: false,
            }),
            Some(_) | None => Ok(()),
        }
    }

    pub fn receive(&mut self, request: &Request, response: Response, now: Time) -> Reply {
        if (200..300).contains(&response.status) {
            return Ok(response);
        }
        let mut error = match request.action {
            Action::Gcp(_) => gcp::error_of(request.action, &response),
            Action::Azure(_) | Action::Aws(_) => azure::error_of(request.action, &response),
        };
        error.uncertain = response.status >= 500 && request.method != Method::Get;
        let asks_to_wait =
            matches!(response.status, 429 | 503) || error.failure.kind() == FailureKind::Throttled;
        if let Some(wait) = response.retry_after.filter(|_| asks_to_wait) {
            let pause = (now + wait.min(LONGEST_PAUSE), error.failure.clone());
            self.pauses.insert(class_of(request), pause);
        }
        Err(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_holds_back_calls_of_that_kind_only() {
        let request = |method| {
            let action = azure::Action::PutPeering;
            Request::new(action, Api::ResourceManager, method, ["x"])
        };
        let at = |seconds| Time::default() + Duration::from_secs(seconds);
        let throttled = Response {
            status: 429,
            retry_after: Some(Duration::from_secs(7)),
            body: br#"{"error": {"code": "TooManyRequests"}}"#.to_vec(),
            ..Response::default()
        };
        let mut gate = Gate::default();
        assert!(
            gate.receive(&request(Method::Put), throttled, at(0))
                .is_err()
        );

        let held = gate.admit(&request(Method::Put), at(6)).unwrap_err();
        assert_eq!(held.failure.kind(), FailureKind::Throttled);
        assert!(gate.admit(&request(Method::Get), at(6)).is_ok());
        assert!(gate.admit(&request(Method::Delete), at(6)).is_ok());
        assert!(gate.admit(&request(Method::Put), at(7)).is_ok());
    }
}
