//! Replies for the unit tests of the surveys and the writes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Exchange, Gate, Request, Response, Url};
use crate::{
    Time,
    cloud::{Action, Location, OwnerTag, SurveyPlan},
};

pub const ORIGIN: &str = "https://cloud.example";

/// It reads the topology, the peers and the routes of the cluster `demo`.
pub fn plan(location: Location) -> SurveyPlan {
    SurveyPlan {
        began: Time::default(),
        location,
        tag: OwnerTag {
            current: "peerkeeper/demo".into(),
            inherited: None,
        },
        servers: vec!["router".into()],
        topology: true,
        known_blocks: None,
        instances: Vec::new(),
        routes: true,
        routers: BTreeSet::new(),
        expected: BTreeSet::new(),
        operations: BTreeSet::new(),
        nodes: BTreeSet::new(),
    }
}

/// Answers each request with the next of `replies`, which must be for its action. Returns the
/// requests too.
pub fn run<T, A: Into<Action>>(
    exchange: Exchange<T>,
    replies: impl IntoIterator<Item = (A, u16, Value)>,
) -> (T, Vec<Request>) {
    let (mut replies, mut requests) = (replies.into_iter(), Vec::new());
    let output = exchange.run(|request| {
        request.url(&Url::parse(ORIGIN).unwrap())?;
        let (action, status, body) = replies.next().expect("a request too many");
        assert_eq!(request.action, action.into());
        requests.push(request.clone());
        let response = Response {
            status,
            body: body.to_string().into_bytes(),
            ..Response::default()
        };
        Gate::default().receive(request, response, Time::default())
    });
    assert!(replies.next().is_none(), "a request too few");
    (output, requests)
}
