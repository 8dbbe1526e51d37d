//! Checks every request to Azure and GCP, and the model's reply to it, against the vendors' schemas.
//!
//! `VENDOR_SCHEMAS` names a folder with two Python packages, which `.ci/run schemas` installs:
//! google-api-python-client has Google's discovery documents, and azure-mgmt-network is generated
//! from Azure's specifications.
#![expect(clippy::disallowed_methods, reason = "the schemas are files")]
#![allow(clippy::unwrap_used)]

mod azure;
mod gcp;

use std::{collections::BTreeSet, path::Path, time::Duration};

use peerkeeper_protocol::{
    Time,
    cloud::{
        Action, InstanceId, Location, Operation, OwnerTag, Receipt, SurveyPlan, Write,
        rest::{self, Gate, Reply, Request},
    },
    model::rest::{Call, Refusal, RestClouds},
};
use serde_json::Value;

fn vendor_file(path: &str) -> String {
    let folder = std::env::var("VENDOR_SCHEMAS").expect("VENDOR_SCHEMAS is not set");
    std::fs::read_to_string(Path::new(&folder).join(path)).unwrap()
}

/// Whether the path fits a template whose parameters are in braces. Case does not count.
fn fits(template: &str, path: &str) -> bool {
    let (template, path) = (template.split('/'), path.split('/'));
    template.clone().count() == path.clone().count()
        && template
            .zip(path)
            .all(|(wanted, found)| wanted.starts_with('{') || wanted.eq_ignore_ascii_case(found))
}

struct Exchange {
    action: Action,
    call: Call,
    status: u16,
    reply: Value,
}

/// Runs the operator's own surveys and writes against the model, and keeps what was said.
struct Recorder {
    clouds: RestClouds,
    location: Location,
    now: Time,
    exchanges: Vec<Exchange>,
}

impl Recorder {
    fn new(clouds: RestClouds, location: &str) -> Self {
        Self {
            clouds,
            location: Location::from_annotation(location),
            now: Time::default(),
            exchanges: Vec::new(),
        }
    }

    fn answer(&mut self, request: &Request) -> Reply {
        self.now = self.now + request.delay;
        let call = Call::of(request)?;
        let response = self.clouds.answer(&call, self.now);
        self.exchanges.push(Exchange {
            action: request.action,
            call,
            status: response.status,
            reply: serde_json::from_slice(&response.body).unwrap_or_default(),
        });
        Gate::default().receive(request, response, self.now)
    }

    /// Makes the write twice: its operation fails the first time. Everything is read while each
    /// operation runs, and after it.
    fn write(&mut self, write: impl Fn(Time) -> Write, instance: &InstanceId) {
        for failure in [Some(Refusal::new(500, "INTERNAL")), None] {
            self.clouds.azure.operations.next_failure = failure;
            self.clouds.gcp.operations.next_failure = failure;
            let exchange = rest::write(&self.location, &write(self.now)).unwrap();
            let written = exchange.run(|request| self.answer(request));
            let Ok(Some(Receipt::Running(operation))) = written else {
                panic!("{} came to {written:?}", write(self.now));
            };
            for _ in 0..2 {
                self.survey([operation.clone()].into(), instance);
                self.now = self.now + Duration::from_secs(60);
                self.clouds.settle(self.now);
            }
        }
    }

    fn survey(&mut self, operations: BTreeSet<Operation>, instance: &InstanceId) {
        let plan = SurveyPlan {
            began: self.now,
            location: self.location.clone(),
            tag: OwnerTag {
                current: "peerkeeper/demo".into(),
                inherited: None,
            },
            servers: vec!["router".into()],
            topology: true,
            known_blocks: None,
            instances: vec![instance.clone()],
            routes: true,
            routers: BTreeSet::new(),
            expected: BTreeSet::new(),
            operations,
            nodes: BTreeSet::new(),
        };
        let exchange = match self.location.clone() {
            Location::Azure(at) => rest::survey_azure(at, plan),
            Location::Gcp(at) => rest::survey_gcp(at, plan),
            Location::Aws(_) => panic!("EC2 is called through its SDK"),
        };
        let result = exchange.run(|request| self.answer(request));
        assert!(result.peers.is_ok(), "{:?}", result.peers);
    }

    fn actions(&self) -> BTreeSet<Action> {
        self.exchanges.iter().map(|said| said.action).collect()
    }
}
