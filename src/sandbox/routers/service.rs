//! Answers one HTTP request: with a token, or from the model. No signature is verified.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use http::Request;
use http::header::{AUTHORIZATION, HOST, IF_MATCH};
use peerkeeper_protocol::cloud::{Action, rest::Response};
use peerkeeper_protocol::model::rest::{self, Refusal, RestClouds};
use serde_json::json;

use crate::sandbox::web::Reply;

const CALLS_KEPT: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Call {
    /// Its position among all calls, from 0.
    pub number: usize,
    pub action: Action,
    /// A token from here is `<client>:<the secret that it was given for>`.
    pub token: String,
    pub status: u16,
}

#[derive(Default)]
pub(super) struct Service {
    pub clouds: RestClouds,
    pub calls: VecDeque<Call>,
    pub revoked: BTreeSet<String>,
}

impl Service {
    pub fn answer(&mut self, request: &Request<Bytes>) -> Reply {
        if request.uri().path().ends_with("/token") {
            return self.grant(request.body());
        }
        let header = |name| request.headers().get(name)?.to_str().ok();
        let read = || {
            let url = format!("https://{}{}", header(HOST)?, request.uri());
            let call = rest::Call {
                method: request.method().as_str().parse().ok()?,
                url: url.parse().ok()?,
                if_match: header(IF_MATCH).map(Into::into),
                body: serde_json::from_slice(request.body()).unwrap_or_default(),
            };
            Some((call.action()?, call))
        };
        let Some((action, call)) = read() else {
            return reply(Refusal::new(404, "").response(None));
        };

        let token = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        let is_revoked = |token: &str| self.revoked.iter().any(|secret| token.ends_with(secret));
        let response = if token.is_none_or(is_revoked) {
            Refusal::new(401, "InvalidAuthenticationToken").response(Some(action))
        } else {
            let now = peerkeeper_actors::now();
            self.clouds.settle(now);
            self.clouds.answer(&call, now)
        };
        let call = Call {
            number: self.mark(),
            action,
            token: token.unwrap_or_default().into(),
            status: response.status,
        };
        if self.calls.len() == CALLS_KEPT {
            self.calls.pop_front();
        }
        self.calls.push_back(call);
        reply(response)
    }

    /// Both Entra ID's token endpoint and Google's STS.
    fn grant(&self, body: &[u8]) -> Reply {
        let form: BTreeMap<_, _> = form_urlencoded::parse(body).collect();
        let secret = ["client_secret", "client_assertion", "subject_token"]
            .into_iter()
            .find_map(|field| form.get(field));
        let Some(secret) = secret.filter(|secret| !self.revoked.contains(secret.as_ref())) else {
            let error = json!({"error": "invalid_client", "error_description": "The credentials are not valid."});
            return Reply::new(401, error.to_string());
        };
        let client = form.get("client_id").map_or("google", AsRef::as_ref);
        let token = json!({
            "access_token": format!("{client}:{secret}"),
            "token_type": "Bearer",
            "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "expires_in": 3600,
            "ext_expires_in": 3600,
        });
        Reply::new(200, token.to_string())
    }

    pub fn mark(&self) -> usize {
        self.calls.back().map_or(0, |last| last.number + 1)
    }
}

fn reply(response: Response) -> Reply {
    let seconds = response.retry_after.map(|wait| wait.as_secs().to_string());
    let headers = [
        ("retry-after", seconds),
        ("azure-asyncoperation", response.operation),
        ("location", response.location),
    ];
    let present = |(name, value): (_, Option<String>)| Some((name, value?));
    Reply {
        code: response.status,
        body: String::from_utf8_lossy(&response.body).into_owned(),
        headers: headers.into_iter().filter_map(present).collect(),
    }
}
