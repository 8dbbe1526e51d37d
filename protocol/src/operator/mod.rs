//! peerkeeper's own machines, and the wiring that the live operator, `plan` and the simulation all share.

pub mod announcer;
pub mod config;
pub mod endpoint;
mod explain;
pub mod forwarding;
mod infancy;
mod inputs;
pub mod networks;
pub mod peer_sync;
mod resource;
mod story;
pub mod throttle;
mod why;

use std::{fmt, net::Ipv4Addr, time::Duration};

pub use explain::explain;
pub use inputs::{Input, Reading, inputs};
use serde::{Deserialize, Serialize};
pub use story::{Entry, Narrator, Voice};
pub use why::Why;

use crate::{
    ApiVersion, Time,
    cloud::{ClusterId, EndpointId, Findings, Region, SurveyPlan, Write, Written},
    object::{Contribution, Contributor, Kind, ObjectKey},
    runtime::{Machine, Slot},
};

/// How long after a create of unknown outcome a listing must begin, to show that it made no peer.
const LISTING_LAG: Duration = Duration::from_secs(15);

/// What a run of the operator is told at its start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub api: ApiVersion,
    pub resync: Duration,
    pub cluster_id: Option<ClusterId>,
    pub namespace: String,
    pub role_arn: Option<String>,
    pub started: Time,
    /// Creates that an earlier run may have sent, by its journal.
    pub unfinished: Vec<Intent>,
    /// The last leader did not release its lease, so it may have sent any create.
    pub after_expiry: bool,
}

impl Settings {
    pub const DEFAULT_NAMESPACE: &str = "openshift-bgp-cloud-connector";

    pub fn new(api: ApiVersion, started: Time) -> Self {
        Self {
            api,
            resync: Duration::from_secs(60),
            cluster_id: None,
            namespace: Self::DEFAULT_NAMESPACE.into(),
            role_arn: None,
            started,
            unfinished: Vec::new(),
            after_expiry: false,
        }
    }

    /// From when a listing shows every peer that an earlier run made.
    pub fn past_is_listed_at(&self) -> Time {
        if self.after_expiry || !self.unfinished.is_empty() {
            self.started + LISTING_LAG
        } else {
            Time::default()
        }
    }
}

/// A create that is about to be sent, or whose peer no listing has shown yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Intent {
    pub endpoint: EndpointId,
    pub address: Ipv4Addr,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Address {
    Config,
    Networks,
    PeerSync,
    Endpoint(EndpointId),
    Forwarding,
    Throttle,
    Announcer,
}

impl Address {
    pub fn contributor(&self) -> Contributor {
        self.to_string().into()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Config => "config",
            Self::Networks => "networks",
            Self::PeerSync => "peer-sync",
            Self::Endpoint(id) => id.as_str(),
            Self::Forwarding => "forwarding",
            Self::Throttle => "throttle",
            Self::Announcer => "announcer",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Config(config::Event),
    Networks(networks::Event),
    PeerSync(peer_sync::Event),
    Endpoint(EndpointId, endpoint::Event),
    Forwarding(forwarding::Event),
    Throttle(Address),
    Announcer(announcer::Event),
}

impl Event {
    pub fn address(&self) -> Address {
        match self {
            Self::Config(_) => Address::Config,
            Self::Networks(_) => Address::Networks,
            Self::PeerSync(_) => Address::PeerSync,
            Self::Endpoint(id, _) => Address::Endpoint(id.clone()),
            Self::Forwarding(_) => Address::Forwarding,
            Self::Throttle(_) => Address::Throttle,
            Self::Announcer(_) => Address::Announcer,
        }
    }

    /// The outcome of [`Command::Survey`].
    pub fn surveyed(findings: Findings) -> Self {
        Self::PeerSync(peer_sync::Event::Surveyed(Box::new(findings)))
    }

    /// The outcome of [`Command::Write`].
    pub fn written(write: Write, outcome: Written) -> Self {
        match &write {
            Write::DisableCheck { instance, .. } => {
                Self::Forwarding(forwarding::Event::Written(instance.clone(), outcome))
            }
            Write::CreatePeer { endpoint, .. }
            | Write::DeletePeer { endpoint, .. }
            | Write::TagPeer { endpoint, .. } => {
                Self::Endpoint(endpoint.clone(), endpoint::Event::Written(write, outcome))
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// To an object's owner, with the sender as contributor.
    Wish(ObjectKey, Option<Contribution>),
    /// Start an on-demand feed, or have one whose kind is missing look again and say so.
    Watch(Kind),
    Tell(Event),
    Survey(SurveyPlan),
    /// A create's [`Intent`] is to be made durable first.
    Write(CloudWrite),
    /// The create is accounted for.
    Resolve(Intent),
    Publish(announcer::Notice),
    Measure(Measure),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CloudWrite {
    pub region: Region,
    pub write: Write,
    pub why: Why,
}

impl CloudWrite {
    pub fn intent(&self) -> Option<Intent> {
        match &self.write {
            Write::CreatePeer {
                endpoint, address, ..
            } => Some(Intent {
                endpoint: endpoint.clone(),
                address: *address,
            }),
            _ => None,
        }
    }
}

/// Counts for the metrics.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Measure {
    Peering(config::Census),
    /// Routings by phase, in the order of [`crate::status::Phase`].
    Routings([usize; 4]),
}

/// Any of peerkeeper's machines, so that one registry runs them all.
#[derive(Debug, Serialize, Deserialize)]
pub enum Actor {
    Config(Box<config::Config>),
    Networks(Box<networks::Networks>),
    PeerSync(Box<peer_sync::PeerSync>),
    Endpoint(Box<endpoint::Endpoint>),
    Forwarding(Box<forwarding::Forwarding>),
    Throttle(throttle::Throttle),
    Announcer(announcer::Announcer),
}

impl Actor {
    pub fn new(address: &Address, settings: &Settings) -> Self {
        match address {
            Address::Config => Self::Config(config::Config::new(settings.clone()).into()),
            Address::Networks => Self::Networks(networks::Networks::new(settings.api).into()),
            Address::PeerSync => Self::PeerSync(peer_sync::PeerSync::new(settings.resync).into()),
            Address::Endpoint(id) => {
                Self::Endpoint(endpoint::Endpoint::new(id.clone(), settings).into())
            }
            Address::Forwarding => Self::Forwarding(Box::default()),
            Address::Throttle => Self::Throttle(throttle::Throttle::default()),
            Address::Announcer => Self::Announcer(announcer::Announcer::default()),
        }
    }
}

impl Machine for Actor {
    const NAME: &'static str = "operator";
    type Key = Address;
    type Event = Event;
    type Command = Command;

    fn slot(event: &Event) -> Option<Slot> {
        match event {
            Event::Config(event) => Some(event.slot()),
            Event::Networks(event) => Some(event.slot()),
            Event::PeerSync(event) => event.slot(),
            Event::Endpoint(_, event) => event.slot(),
            Event::Forwarding(event) => event.slot(),
            Event::Throttle(asker) => Some(Slot::per("ask", &asker.to_string())),
            Event::Announcer(event) => Some(event.slot()),
        }
    }

    fn fold(&mut self, now: Time, event: Event) {
        match (self, event) {
            (Self::Config(machine), Event::Config(event)) => machine.fold(now, event),
            (Self::Networks(machine), Event::Networks(event)) => machine.fold(now, event),
            (Self::PeerSync(machine), Event::PeerSync(event)) => machine.fold(now, event),
            (Self::Endpoint(machine), Event::Endpoint(_, event)) => machine.fold(now, event),
            (Self::Forwarding(machine), Event::Forwarding(event)) => machine.fold(now, event),
            (Self::Throttle(machine), Event::Throttle(asker)) => machine.fold(asker),
            (Self::Announcer(machine), Event::Announcer(event)) => machine.fold(event),
            // Events are delivered by their own address, so only a damaged journal gets here, and its replay fails.
            _ => {}
        }
    }

    fn decide(&mut self, now: Time) -> Vec<Command> {
        match self {
            Self::Config(machine) => machine.decide(now),
            Self::Networks(machine) => machine.decide(now),
            Self::PeerSync(machine) => machine.decide(now),
            Self::Endpoint(machine) => machine.decide(now),
            Self::Forwarding(machine) => machine.decide(now),
            Self::Throttle(machine) => machine.decide(now),
            Self::Announcer(machine) => machine.decide(now),
        }
    }

    fn deadline(&self) -> Option<Time> {
        match self {
            Self::Config(machine) => machine.deadline(),
            Self::Networks(machine) => machine.deadline(),
            Self::PeerSync(machine) => machine.deadline(),
            Self::Throttle(machine) => machine.deadline(),
            // These wait for listings, not for times.
            Self::Endpoint(_) | Self::Forwarding(_) | Self::Announcer(_) => None,
        }
    }

    fn is_spent(&self) -> bool {
        matches!(self, Self::Endpoint(machine) if machine.is_spent())
    }

    fn is_routine(&self, events: &[Event]) -> bool {
        match self {
            Self::Config(machine) => {
                !events.is_empty()
                    && events.iter().all(
                        |event| matches!(event, Event::Config(event) if machine.is_noise(event)),
                    )
            }
            Self::PeerSync(machine) => events
                .iter()
                .all(|event| matches!(event, Event::PeerSync(event) if machine.is_routine(event))),
            Self::Throttle(_) => true,
            _ => false,
        }
    }
}

/// Replaces `sent` and returns the new value, if it differs. Machines tell each other only of changes.
fn changed<T: Clone + PartialEq>(sent: &mut T, new: T) -> Option<T> {
    (*sent != new).then(|| {
        *sent = new.clone();
        new
    })
}
