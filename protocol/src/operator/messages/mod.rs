//! Everything that the machines hear and say.
//!
//! All of it is stored in journals, which `history` reads in every later release. So a field or
//! variant that is renamed keeps its stored name through `#[serde(rename)]`, and a new field has a
//! default.

mod address;
mod config;
mod drain;
mod forwarding;
mod host_routes;
mod metrics;
mod networks;
mod peer_sync;
mod peer_writer;
mod read;
mod recorder;
mod workloads;
mod write;

pub use address::{Address, Reader, Writer};
pub use config::ConfigEvent;
pub use drain::{DrainDecision, DrainState};
pub use forwarding::{
    DesiredForwarding, ForwardingEvent, ForwardingReport, ForwardingState, InstanceListing,
    InstanceReport, Restarts,
};
pub use host_routes::{
    HostRouteMode, HostRoutesEvent, HostRouting, HostRoutings, Room, RoomTaken, Speaker, Speakers,
};
pub use metrics::{HostRouteMetrics, Metrics, PeeringMetrics, RoutingMetrics, SessionMetrics};
pub use networks::{
    ConfigReadiness, Families, NetworksEvent, NodeForwarding, PeeringSummary, RemainingRoutings,
    RouterNodes, RoutingsReport, Workloads,
};
pub use peer_sync::{CloudView, LastRead, ListingRequest, PeerSyncEvent, RouteInterest, Scope};
pub use peer_writer::{DesiredPeer, DesiredPeers, PeerListing, PeerReport, PeerWriterEvent, Prune};
pub use read::{Presence, ReadResult};
pub use recorder::{KubernetesEvent, RecorderEvent, Subject};
use serde::{Deserialize, Serialize};
pub use workloads::WorkloadsEvent;
pub use write::{CloudWrite, WriteReason};

use crate::{
    cloud::{PeerSetId, SurveyPlan, SurveyResult, Write, Written, aws, azure, gcp},
    object::{Contribution, Kind, ObjectKey, Reply},
    runtime::Slot,
};

/// An event, with the machine that it is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Config(ConfigEvent),
    Networks(NetworksEvent),
    Workloads(WorkloadsEvent),
    HostRoutes(HostRoutesEvent),
    PeerSync(PeerSyncEvent),
    #[serde(rename = "Endpoint")]
    PeerWriter(PeerSetId, PeerWriterEvent),
    Forwarding(ForwardingEvent),
    /// This writer asks for a turn to write.
    Throttle(Writer),
    #[serde(rename = "Announcer")]
    EventRecorder(RecorderEvent),
}

impl Event {
    pub fn address(&self) -> Address {
        match self {
            Self::Config(_) => Address::Config,
            Self::Networks(_) => Address::Networks,
            Self::Workloads(_) => Address::Workloads,
            Self::HostRoutes(_) => Address::HostRoutes,
            Self::PeerSync(_) => Address::PeerSync,
            Self::PeerWriter(id, _) => Address::PeerWriter(id.clone()),
            Self::Forwarding(_) => Address::Forwarding,
            Self::Throttle(_) => Address::Throttle,
            Self::EventRecorder(_) => Address::EventRecorder,
        }
    }

    /// In a mailbox, a later event replaces an earlier one of the same slot.
    pub(super) fn slot(&self) -> Option<Slot> {
        match self {
            Self::Config(event) => Some(event.slot()),
            Self::Networks(event) => Some(event.slot()),
            Self::Workloads(event) => Some(event.slot()),
            Self::HostRoutes(event) => Some(event.slot()),
            Self::PeerSync(event) => event.slot(),
            Self::PeerWriter(_, event) => event.slot(),
            Self::Forwarding(event) => event.slot(),
            Self::Throttle(writer) => Some(Slot::per("ask", &writer.address().to_string())),
            Self::EventRecorder(event) => Some(event.slot()),
        }
    }

    /// The outcome of [`Command::Survey`].
    pub fn surveyed(result: SurveyResult) -> Self {
        PeerSyncEvent::Surveyed(Box::new(result)).into()
    }

    /// The outcome of [`Command::Read`].
    pub fn read(reader: Reader, key: ObjectKey, reply: Reply) -> Self {
        let result = read::read_result(reply);
        match reader {
            Reader::Config => ConfigEvent::Read(key, result).into(),
            Reader::Networks => NetworksEvent::Read(key, result).into(),
        }
    }

    /// The outcome of [`Command::Write`], for the machine that made the write.
    pub fn written(order: CloudWrite, outcome: Written) -> Self {
        let CloudWrite {
            location, write, ..
        } = order;
        match &write {
            Write::Aws(aws::Write::DisableSourceDestCheck { instance, .. })
            | Write::Azure(azure::Write::EnableForwarding { instance, .. })
            | Write::Gcp(gcp::Write {
                change:
                    gcp::Change::EnableForwarding(instance)
                    | gcp::Change::EnableNestedVirtualization(instance),
                ..
            }) => ForwardingEvent::Written(instance.clone(), outcome, Some(write)).into(),
            Write::Aws(
                aws::Write::CreatePeer { endpoint, .. }
                | aws::Write::DeletePeer { endpoint, .. }
                | aws::Write::TagPeer { endpoint, .. },
            ) => Self::PeerWriter(endpoint.clone(), PeerWriterEvent::Written(write, outcome)),
            Write::Azure(_) | Write::Gcp(_) => Self::PeerWriter(
                location.router_set(),
                PeerWriterEvent::Written(write, outcome),
            ),
        }
    }
}

impl From<ConfigEvent> for Event {
    fn from(event: ConfigEvent) -> Self {
        Self::Config(event)
    }
}

impl From<NetworksEvent> for Event {
    fn from(event: NetworksEvent) -> Self {
        Self::Networks(event)
    }
}

impl From<WorkloadsEvent> for Event {
    fn from(event: WorkloadsEvent) -> Self {
        Self::Workloads(event)
    }
}

impl From<HostRoutesEvent> for Event {
    fn from(event: HostRoutesEvent) -> Self {
        Self::HostRoutes(event)
    }
}

impl From<PeerSyncEvent> for Event {
    fn from(event: PeerSyncEvent) -> Self {
        Self::PeerSync(event)
    }
}

impl From<ForwardingEvent> for Event {
    fn from(event: ForwardingEvent) -> Self {
        Self::Forwarding(event)
    }
}

impl From<RecorderEvent> for Event {
    fn from(event: RecorderEvent) -> Self {
        Self::EventRecorder(event)
    }
}

/// What a machine asks its driver to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Pass a wish to an object's owner, with the sender as its contributor.
    Wish(ObjectKey, Option<Contribution>),
    /// Start an on-demand feed, or have one whose kind is missing look again.
    Watch(Kind),
    /// Stop an on-demand feed of facts.
    Unwatch(Kind),
    /// Read a resource of ours, or a CRD, from the API server.
    Read(Reader, ObjectKey),
    /// Deliver an event to another machine.
    Tell(Event),
    Survey(SurveyPlan),
    /// Make the write's intent durable, if it has one, and then send it.
    Write(CloudWrite),
    /// Forget an intent, because the outcome of its create is known.
    Resolve(aws::Intent),
    Publish(KubernetesEvent),
    #[serde(rename = "Measure")]
    SetMetrics(Metrics),
}

impl Command {
    pub(super) fn tell(event: impl Into<Event>) -> Self {
        Self::Tell(event.into())
    }
}

/// Stores `new` in `sent` and returns it, unless it is what was sent last. Machines tell each other
/// only of changes.
pub(super) fn if_changed<T: Clone + PartialEq>(sent: &mut T, new: T) -> Option<T> {
    if *sent == new {
        return None;
    }
    *sent = new.clone();
    Some(new)
}
