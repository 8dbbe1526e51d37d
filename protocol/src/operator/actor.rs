//! Any of peerkeeper's machines, so that one registry runs them all.

use serde::{Deserialize, Serialize};

use super::{
    aws::Endpoint,
    config::Config,
    event_recorder::EventRecorder,
    forwarding::Forwarding,
    host_routes::HostRoutes,
    messages::{Address, Command, Event},
    networks::Networks,
    peer_sync::PeerSync,
    router_writer::RouterWriter,
    settings::Settings,
    throttle::Throttle,
    workloads::WorkloadIndex,
};
use crate::{
    Time,
    cloud::Provider,
    runtime::{Machine, Slot},
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Actor {
    Config(Box<Config>),
    Networks(Box<Networks>),
    Workloads(Box<WorkloadIndex>),
    HostRoutes(Box<HostRoutes>),
    PeerSync(Box<PeerSync>),
    /// AWS's peer writer.
    Endpoint(Box<Endpoint>),
    /// The peer writer of Azure and GCP.
    RouterWriter(Box<RouterWriter>),
    Forwarding(Box<Forwarding>),
    Throttle(Throttle),
    EventRecorder(EventRecorder),
}

impl Actor {
    pub fn new(address: &Address, settings: &Settings) -> Self {
        match address {
            Address::Config => Self::Config(Config::new(settings.clone()).into()),
            Address::Networks => Self::Networks(Networks::new(settings.api).into()),
            Address::Workloads => Self::Workloads(Box::default()),
            Address::HostRoutes => Self::HostRoutes(HostRoutes::new().into()),
            Address::PeerSync => Self::PeerSync(PeerSync::new(settings.resync).into()),
            Address::PeerWriter(id) => match Provider::of_peer_set(id) {
                Provider::Aws => Self::Endpoint(Endpoint::new(id.clone(), settings).into()),
                Provider::Azure | Provider::Gcp => {
                    Self::RouterWriter(RouterWriter::new(id.clone()).into())
                }
            },
            Address::Forwarding => Self::Forwarding(Box::default()),
            Address::Throttle => Self::Throttle(Throttle::default()),
            Address::EventRecorder => Self::EventRecorder(EventRecorder::default()),
        }
    }
}

impl Machine for Actor {
    const NAME: &'static str = "operator";
    type Key = Address;
    type Event = Event;
    type Command = Command;

    fn slot(event: &Event) -> Option<Slot> {
        event.slot()
    }

    /// An event is delivered by its own address, so only a damaged journal can bring one to the
    /// wrong machine. It is ignored, and the replay then fails.
    fn fold(&mut self, now: Time, event: Event) {
        match self {
            Self::Config(machine) => {
                if let Event::Config(event) = event {
                    machine.fold(now, event);
                }
            }
            Self::Networks(machine) => {
                if let Event::Networks(event) = event {
                    machine.fold(now, event);
                }
            }
            Self::Workloads(machine) => {
                if let Event::Workloads(event) = event {
                    machine.fold(event);
                }
            }
            Self::HostRoutes(machine) => {
                if let Event::HostRoutes(event) = event {
                    machine.fold(event);
                }
            }
            Self::PeerSync(machine) => {
                if let Event::PeerSync(event) = event {
                    machine.fold(now, event);
                }
            }
            Self::Endpoint(machine) => {
                if let Event::PeerWriter(_, event) = event {
                    machine.fold(now, event);
                }
            }
            Self::RouterWriter(machine) => {
                if let Event::PeerWriter(_, event) = event {
                    machine.fold(now, event);
                }
            }
            Self::Forwarding(machine) => {
                if let Event::Forwarding(event) = event {
                    machine.fold(now, event);
                }
            }
            Self::Throttle(machine) => {
                if let Event::Throttle(writer) = event {
                    machine.fold(writer);
                }
            }
            Self::EventRecorder(machine) => {
                if let Event::EventRecorder(event) = event {
                    machine.fold(event);
                }
            }
        }
    }

    fn decide(&mut self, now: Time) -> Vec<Command> {
        match self {
            Self::Config(machine) => machine.decide(now),
            Self::Networks(machine) => machine.decide(now),
            Self::Workloads(machine) => machine.decide(),
            Self::HostRoutes(machine) => machine.decide(),
            Self::PeerSync(machine) => machine.decide(now),
            Self::Endpoint(machine) => machine.decide(now),
            Self::RouterWriter(machine) => machine.decide(now),
            Self::Forwarding(machine) => machine.decide(now),
            Self::Throttle(machine) => machine.decide(now),
            Self::EventRecorder(machine) => machine.decide(now),
        }
    }

    fn deadline(&self) -> Option<Time> {
        match self {
            Self::Config(machine) => machine.deadline(),
            Self::Networks(machine) => machine.deadline(),
            Self::PeerSync(machine) => machine.deadline(),
            Self::Throttle(machine) => machine.deadline(),
            // These wait for events, never for a time.
            Self::Workloads(_)
            | Self::HostRoutes(_)
            | Self::Endpoint(_)
            | Self::RouterWriter(_)
            | Self::Forwarding(_)
            | Self::EventRecorder(_) => None,
        }
    }

    fn not_before(&self) -> Time {
        match self {
            Self::Networks(machine) => machine.not_before(),
            Self::Config(_)
            | Self::Workloads(_)
            | Self::HostRoutes(_)
            | Self::PeerSync(_)
            | Self::Endpoint(_)
            | Self::RouterWriter(_)
            | Self::Forwarding(_)
            | Self::Throttle(_)
            | Self::EventRecorder(_) => Time::default(),
        }
    }

    fn is_spent(&self) -> bool {
        match self {
            Self::Endpoint(machine) => machine.is_spent(),
            Self::RouterWriter(machine) => machine.is_spent(),
            Self::Config(_)
            | Self::Networks(_)
            | Self::Workloads(_)
            | Self::HostRoutes(_)
            | Self::PeerSync(_)
            | Self::Forwarding(_)
            | Self::Throttle(_)
            | Self::EventRecorder(_) => false,
        }
    }

    fn is_routine(&self, events: &[Event]) -> bool {
        match self {
            Self::Config(machine) => {
                let is_noise = |event: &Event| matches!(event, Event::Config(event) if machine.is_noise(event));
                !events.is_empty() && events.iter().all(is_noise)
            }
            Self::PeerSync(machine) => events
                .iter()
                .all(|event| matches!(event, Event::PeerSync(event) if machine.is_routine(event))),
            // Every pod in the cluster would flood the journal. What matters is recorded where it is told.
            Self::Workloads(_) | Self::Throttle(_) => true,
            Self::Networks(_)
            | Self::HostRoutes(_)
            | Self::Endpoint(_)
            | Self::RouterWriter(_)
            | Self::Forwarding(_)
            | Self::EventRecorder(_) => false,
        }
    }
}
