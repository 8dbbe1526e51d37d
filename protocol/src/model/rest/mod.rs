//! Azure and GCP in memory, down to their URLs and JSON. The sandbox serves the same over HTTPS.

pub mod azure;
pub mod gcp;
mod operations;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use ipnet::IpNet;
use serde_json::Value;

use super::rules::merge::NodeConfig;
use crate::{
    Time,
    cloud::{
        Action, CloudError, PeerId,
        rest::{Api, Method, Request, Response, Url},
    },
};

/// What the harness puts where a real cloud has a host.
const ORIGIN: &str = "https://cloud.invalid";

/// A request, as a server receives it.
pub struct Call {
    pub method: Method,
    pub url: Url,
    pub if_match: Option<String>,
    /// Null if there is none.
    pub body: Value,
}

impl Call {
    pub fn of(request: &Request) -> Result<Self, CloudError> {
        let path = if request.api == Api::Compute {
            gcp::COMPUTE_PATH
        } else {
            "/"
        };
        let base = Url::parse(&format!("{ORIGIN}{path}"));
        let base = base.map_err(|error| CloudError::timeout(request.action).with_detail(error))?;
        Ok(Self {
            method: request.method,
            url: request.url(&base)?,
            if_match: request.if_match.clone(),
            body: request.body.clone().unwrap_or_default(),
        })
    }

    fn segments(&self) -> Vec<&str> {
        self.url.path_segments().into_iter().flatten().collect()
    }

    fn parameter(&self, name: &str) -> Option<String> {
        let found = self.url.query_pairs().find(|(key, _)| key == name);
        found.map(|(_, value)| value.into_owned())
    }

    /// `None` for a URL that neither cloud serves.
    pub fn action(&self) -> Option<Action> {
        let azure = azure::route(self).map(|(action, _)| action.into());
        azure.or_else(|| Some(gcp::route(self)?.0.into()))
    }
}

/// An error response, or the end of an operation that fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal {
    pub status: u16,
    pub code: &'static str,
}

impl Refusal {
    pub const fn new(status: u16, code: &'static str) -> Self {
        Self { status, code }
    }

    /// What Azure and GCP answer where EC2 has this code.
    pub fn like_ec2(code: &'static str) -> Self {
        match code {
            "RequestLimitExceeded" => Self::new(429, "TooManyRequests"),
            "RequestExpired" | "AuthFailure" => Self::new(401, "ExpiredAuthenticationToken"),
            "UnauthorizedOperation" => Self::new(403, "AuthorizationFailed"),
            _ => Self::new(400, code),
        }
    }

    /// In the words of the API that the action belongs to.
    pub fn response(self, action: Option<Action>) -> Response {
        let body = match action {
            Some(Action::Gcp(action)) => gcp::error_body(action, self),
            Some(Action::Azure(_) | Action::Aws(_)) | None => azure::error_body(self),
        };
        Response {
            retry_after: (self.status == 429).then_some(Duration::from_secs(3)),
            ..respond(self.status, &body)
        }
    }
}

fn respond(status: u16, body: &Value) -> Response {
    Response {
        status,
        body: body.to_string().into_bytes(),
        ..Response::default()
    }
}

/// One page of `rows`, and where the next begins. A `size` of zero is no limit.
fn page(mut rows: Vec<Value>, token: Option<String>, size: usize) -> (Vec<Value>, Option<usize>) {
    let start = token
        .and_then(|token| token.parse().ok())
        .unwrap_or(0)
        .min(rows.len());
    let end = if size == 0 {
        rows.len()
    } else {
        rows.len().min(start + size)
    };
    let next = (end < rows.len()).then_some(end);
    (rows.drain(start..end).collect(), next)
}

#[derive(Clone, Debug, Default)]
pub struct RestClouds {
    pub azure: azure::Azure,
    pub gcp: gcp::Gcp,
    /// The actions that the caller's role lacks.
    pub denied: BTreeSet<Action>,
    /// The reads that failed in the live cloud, and so fail here.
    pub(super) failing: BTreeMap<Action, CloudError>,
}

impl RestClouds {
    pub fn answer(&mut self, call: &Call, now: Time) -> Response {
        let action = call.action();
        let is_denied = action.is_some_and(|action| self.denied.contains(&action));
        let answer = match action {
            Some(Action::Azure(_)) if is_denied => Err(Refusal::new(403, "AuthorizationFailed")),
            Some(Action::Gcp(_)) if is_denied => Err(Refusal::new(403, "forbidden")),
            Some(Action::Azure(_)) => self.azure.answer(call, now),
            Some(Action::Gcp(_)) => self.gcp.answer(call, now),
            Some(Action::Aws(_)) | None => Err(Refusal::new(404, "")),
        };
        answer.unwrap_or_else(|refusal| refusal.response(action))
    }

    /// An error means that there was no response.
    pub fn send(&mut self, request: &Request, now: Time) -> Result<Response, CloudError> {
        match self.failing.get(&request.action) {
            Some(error) => Err(error.clone()),
            None => Ok(self.answer(&Call::of(request)?, now)),
        }
    }

    /// Ends the operations that are due. Returns when the next one is due.
    pub fn settle(&mut self, now: Time) -> Option<Time> {
        [self.azure.settle(now), self.gcp.settle(now)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Adds what a response of the live cloud shows.
    pub(super) fn import(&mut self, request: &Request, response: &Response) {
        match request.action {
            Action::Azure(action) => self.azure.import(action, response),
            Action::Gcp(action) => self.gcp.import(action, Call::of(request).ok(), response),
            Action::Aws(_) => None,
        };
    }

    /// `None` if the neighbor is in neither cloud. Otherwise the peer, if any, by which a node with
    /// these addresses and this configuration gets a session with it.
    pub fn accepting_peer(
        &self,
        neighbor: IpAddr,
        addresses: &[Ipv4Addr],
        config: &NodeConfig,
    ) -> Option<Option<PeerId>> {
        let IpAddr::V4(neighbor) = neighbor else {
            return None;
        };
        let of_azure = self.azure.accepting_peer(neighbor, addresses, config);
        of_azure.or_else(|| self.gcp.accepting_peer(neighbor, addresses, config))
    }

    /// `announced` has the prefixes of each peer that has a session.
    pub fn learn(&mut self, announced: &BTreeMap<PeerId, &BTreeSet<IpNet>>) {
        let learned = |id: &PeerId| {
            let prefixes = announced
                .get(id)?
                .iter()
                .filter(|prefix| prefix.addr().is_ipv4());
            Some(prefixes.copied().collect())
        };
        for (name, peering) in &mut self.azure.peerings {
            peering.learned = learned(name).unwrap_or_default();
        }
        for peer in &mut self.gcp.peers {
            peer.learned = learned(&peer.name);
        }
    }
}
