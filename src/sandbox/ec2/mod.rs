//! A simulator of the route server API, spoken over HTTP to the real AWS SDK.
//!
//! It follows AWS's published model and reports from real accounts. Signatures are not verified:
//! the access key only says who is calling.

mod reads;
mod region;
mod wire;
mod writes;

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use bytes::Bytes;
use http::Request;
use http::header::AUTHORIZATION;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use region::{
    Endpoint, Habits, Instance, Peer, PeerSession, ROUTE_TABLE, Region, RouteServer, State, Subnet,
    VPC,
};
use wire::Refusal;
pub use wire::{ASSUME_ROLE, Form};
pub use writes::SESSION_SECRET;

use super::lock;
use super::wait::until;
use super::web::{Answer, Server};

pub const LIST_PEERS: &str = "DescribeRouteServerPeers";
pub const CREATE_PEER: &str = "CreateRouteServerPeer";
pub const DELETE_PEER: &str = "DeleteRouteServerPeer";
pub const CREATE_TAGS: &str = "CreateTags";
pub const MODIFY_INTERFACE: &str = "ModifyNetworkInterfaceAttribute";

const CALLS_KEPT: usize = 10_000;

/// The EC2 actions that the simulator has.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
pub enum Action {
    DescribeRouteServers,
    DescribeRouteServerEndpoints,
    DescribeRouteServerPeers,
    DescribeSubnets,
    DescribeVpcs,
    DescribeInstances,
    DescribeNetworkInterfaces,
    GetRouteServerRoutingDatabase,
    GetRouteServerPropagations,
    GetRouteServerAssociations,
    CreateRouteServerPeer,
    DeleteRouteServerPeer,
    CreateTags,
    ModifyNetworkInterfaceAttribute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call is refused with this code.
    Error(&'static str),
    /// The call is neither carried out nor answered.
    Hang,
    /// The call is carried out, and the connection closes before the reply.
    LostReply,
    /// The call is carried out, and the XML of the reply ends after its first item.
    CutShort,
    /// The call is refused with a `Retry-After` of this many seconds.
    RetryAfter(u64),
}

#[derive(Clone, Debug)]
pub struct Call {
    /// Its position among all calls, from 0.
    pub number: usize,
    pub action: String,
    pub form: Form,
    /// Empty if the call was not signed.
    pub access_key: String,
    /// The code with which it was refused.
    pub error: Option<&'static str>,
}

impl Call {
    /// Whether it asked EC2 for a change, and not as a dry run.
    pub fn is_write(&self) -> bool {
        matches!(
            self.action.as_str(),
            CREATE_PEER | DELETE_PEER | CREATE_TAGS | MODIFY_INTERFACE
        ) && !is_dry_run(&self.form)
    }
}

/// A handle on the simulator, which stops when the last one is dropped.
#[derive(Clone)]
pub struct Ec2 {
    service: Arc<Mutex<Service>>,
    server: Arc<Server>,
}

impl Ec2 {
    pub async fn start() -> Result<Self> {
        let service = Arc::new(Mutex::new(Service::default()));
        let shared = Arc::clone(&service);
        let handler = move |request: Request<Bytes>| lock(&shared).answer(&request);
        let server = Server::start(None, "text/xml;charset=UTF-8", handler).await?;
        Ok(Self {
            service,
            server: Arc::new(server),
        })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.server.port)
    }

    /// Reads or changes the account directly, leaving no call in the log.
    pub fn with<T>(&self, visit: impl FnOnce(&mut Region) -> T) -> T {
        let mut service = lock(&self.service);
        service.region.settle();
        visit(&mut service.region)
    }

    /// Spoils the next `times` calls whose action starts with `prefix`.
    pub fn inject(&self, prefix: &'static str, fault: Fault, times: usize) {
        lock(&self.service).injections.push(Injection {
            prefix,
            fault,
            times,
        });
    }

    /// Withdraws every fault.
    pub fn heal(&self) {
        lock(&self.service).injections.clear();
    }

    /// The number that the next call will get.
    pub fn mark(&self) -> usize {
        lock(&self.service).mark()
    }

    /// The calls since a mark, as far as the last ten thousand reach.
    pub fn calls_since(&self, mark: usize) -> Vec<Call> {
        let service = lock(&self.service);
        service
            .calls
            .iter()
            .filter(|call| call.number >= mark)
            .cloned()
            .collect()
    }

    pub fn writes_since(&self, mark: usize) -> Vec<Call> {
        self.calls_since(mark)
            .into_iter()
            .filter(Call::is_write)
            .collect()
    }

    /// Every action that was ever called.
    pub fn actions(&self) -> BTreeSet<String> {
        lock(&self.service).actions.clone()
    }

    /// Waits until that many more listings of peers have begun. Each is one tick of the operator,
    /// so this measures its chances to act, however slow the machine is.
    pub async fn await_listings(&self, count: usize) -> Result<()> {
        let mark = self.mark();
        until(
            &format!("the peers are listed {count} more times"),
            async || {
                let calls = self.calls_since(mark);
                let begun = calls.iter().filter(|call| {
                    call.action == LIST_PEERS && call.form.get("NextToken").is_none()
                });
                begun.count() >= count
            },
        )
        .await
    }
}

struct Injection {
    prefix: &'static str,
    fault: Fault,
    times: usize,
}

#[derive(Default)]
struct Service {
    region: Region,
    injections: Vec<Injection>,
    calls: VecDeque<Call>,
    actions: BTreeSet<String>,
}

impl Service {
    fn answer(&mut self, request: &Request<Bytes>) -> Answer {
        let form = Form::parse(request.body());
        let action = form.get("Action").unwrap_or_default().to_owned();
        let access_key = access_key(request).unwrap_or_default().to_owned();
        let fault = self.take_fault(&action);
        let outcome = match fault {
            // Like AWS's own, the text is different every time.
            Some(Fault::Error(code)) => Err(Refusal::new(
                code,
                format!("Injected, trace {:x}", fastrand::u64(..)),
            )),
            Some(Fault::Hang) => Err(Refusal::new("Hang", "Never sent")),
            Some(Fault::RetryAfter(_)) => Err(Refusal::new("RequestLimitExceeded", "Slow down")),
            Some(Fault::LostReply | Fault::CutShort) | None => {
                self.perform(&action, &access_key, &form)
            }
        };
        let error = outcome.as_ref().err().map(|refusal| refusal.code);
        let mut reply = wire::reply(&action, outcome);
        let number = self.mark();
        self.record(Call {
            number,
            action,
            form,
            access_key,
            error,
        });
        match fault {
            Some(Fault::Hang) => return Box::pin(std::future::pending()),
            Some(Fault::LostReply) => return Box::pin(std::future::ready(None)),
            Some(Fault::CutShort) => {
                let first_item = reply.body.split_inclusive("</item>").next();
                reply.body.truncate(first_item.map_or(0, str::len));
            }
            Some(Fault::RetryAfter(seconds)) => {
                reply.headers.push(("retry-after", seconds.to_string()))
            }
            Some(Fault::Error(_)) | None => {}
        }
        Box::pin(std::future::ready(Some(reply)))
    }

    fn perform(&mut self, action: &str, key: &str, form: &Form) -> Result<Value, Refusal> {
        let region = &mut self.region;
        region.settle();
        if action == ASSUME_ROLE {
            return writes::assume_role(region, form);
        }
        if key.is_empty() || region.revoked_keys.contains(key) {
            return Err(Refusal::new("AuthFailure", "The credentials are not valid"));
        }
        if region
            .session_keys
            .get(key)
            .is_some_and(|expiry| *expiry <= Instant::now())
        {
            return Err(Refusal::new(
                "RequestExpired",
                "The credentials have expired",
            ));
        }
        let Ok(action) = action.parse::<Action>() else {
            return Err(Refusal::new(
                "InvalidAction",
                format!("The sandbox has no {action}"),
            ));
        };
        if region.denied_actions.contains(&action) {
            return Err(Refusal::new(
                "UnauthorizedOperation",
                format!("No policy allows ec2:{action}"),
            ));
        }
        if is_dry_run(form) {
            return Err(Refusal::new(
                "DryRunOperation",
                "The request would have succeeded",
            ));
        }
        match action {
            Action::DescribeRouteServers => reads::route_servers(region, form),
            Action::DescribeRouteServerEndpoints => reads::endpoints(region, form),
            Action::DescribeRouteServerPeers => reads::peers(region, form),
            Action::DescribeSubnets => reads::subnets(region, form),
            Action::DescribeVpcs => reads::vpcs(region, form),
            Action::DescribeInstances => reads::instances(region, form),
            Action::DescribeNetworkInterfaces => reads::interfaces(region, form),
            Action::GetRouteServerRoutingDatabase => reads::routing_database(region, form),
            Action::GetRouteServerPropagations => reads::propagations(region, form),
            Action::GetRouteServerAssociations => reads::associations(region, form),
            Action::CreateRouteServerPeer => writes::create_peer(region, form),
            Action::DeleteRouteServerPeer => writes::delete_peer(region, form),
            Action::CreateTags => writes::create_tags(region, form),
            Action::ModifyNetworkInterfaceAttribute => writes::modify_interface(region, form),
        }
    }

    fn take_fault(&mut self, action: &str) -> Option<Fault> {
        self.injections.retain(|injection| injection.times > 0);
        let injection = self
            .injections
            .iter_mut()
            .find(|found| action.starts_with(found.prefix))?;
        injection.times -= 1;
        Some(injection.fault)
    }

    fn mark(&self) -> usize {
        self.calls.back().map_or(0, |last| last.number + 1)
    }

    fn record(&mut self, call: Call) {
        self.actions.insert(call.action.clone());
        if self.calls.len() == CALLS_KEPT {
            self.calls.pop_front();
        }
        self.calls.push_back(call);
    }
}

fn is_dry_run(form: &Form) -> bool {
    form.get("DryRun") == Some("true")
}

/// The key in `AWS4-HMAC-SHA256 Credential=<key>/<scope>, ...`.
fn access_key(request: &Request<Bytes>) -> Option<&str> {
    let header = request.headers().get(AUTHORIZATION)?.to_str().ok()?;
    header.split_once("Credential=")?.1.split('/').next()
}
