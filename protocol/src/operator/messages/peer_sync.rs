//! What peer-sync hears, and what it publishes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::address::Address;
use crate::{
    Time,
    cloud::{
        Announcements, CredentialSource, Failure, InstanceId, Location, Operation, OwnerTag,
        PeerId, PeerSetId, RouteServerId, SurveyResult, Topology,
    },
    runtime::Slot,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerSyncEvent {
    /// `None`: stop reading the cloud.
    Scope(Option<Scope>),
    #[serde(rename = "Waiting")]
    Request(Address, ListingRequest),
    #[serde(rename = "Prefixes")]
    RouteInterest(RouteInterest),
    /// frr-k8s saw a session come up or go down, so the cloud may have news too.
    #[serde(rename = "Hint")]
    SessionChanged,
    Surveyed(Box<SurveyResult>),
}

impl PeerSyncEvent {
    pub(super) fn slot(&self) -> Option<Slot> {
        match self {
            Self::Scope(_) => Some(Slot::new("scope")),
            Self::Request(who, _) => Some(Slot::per("request", &who.to_string())),
            Self::RouteInterest(_) => Some(Slot::new("routes")),
            Self::SessionChanged => Some(Slot::new("session")),
            Self::Surveyed(_) => None,
        }
    }
}

/// Where to read, and for what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    #[serde(rename = "region")]
    pub location: Location,
    pub tag: OwnerTag,
    /// Empty when only the peers are of interest, to remove them.
    pub servers: Vec<RouteServerId>,
}

/// What a machine needs from the next listings. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListingRequest {
    /// It wants a listing that began at this time or later, even one that shows no change.
    pub after: Option<Time>,
    /// It is waiting for its own writes to show.
    pub busy: bool,
    /// The peers to report even if they are deleted.
    pub peers: BTreeSet<PeerId>,
    pub instances: Vec<InstanceId>,
    /// The instances to read at every tick, where the others are read only every few.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub recheck: BTreeSet<InstanceId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub operations: BTreeSet<Operation>,
    /// The instances of the router nodes. Only the config machine sets it, on GCP.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<InstanceId>,
}

/// Whether the routes should be read, and how urgently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RouteInterest {
    pub wanted: bool,
    /// Some network has no route.
    pub missing: bool,
    /// It grows whenever a route should have come or gone.
    pub revision: u64,
}

/// The last complete reading of one part of the cloud, and how the last attempt failed, if it did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRead<T> {
    pub value: Option<Arc<T>>,
    pub failure: Option<Failure>,
}

impl<T> Default for LastRead<T> {
    fn default() -> Self {
        Self {
            value: None,
            failure: None,
        }
    }
}

/// What the config machine needs to know of the cloud.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CloudView {
    pub scope: Scope,
    pub credentials: CredentialSource,
    pub topology: LastRead<Topology>,
    pub peers_failure: Option<Failure>,
    pub instances_failure: Option<Failure>,
    /// The peers are listed, and the call that reports on their sessions fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sessions_failure: Option<Failure>,
    #[serde(default)]
    pub announcements: LastRead<Announcements>,
    /// When the last listing began that changed anything, or that somebody had asked for. Where
    /// the routes are read more seldom than the peers, it is the time of the routes.
    pub listed: Option<Time>,
    /// Each set that has a writer, with the start of the last listing that the writer was sent.
    #[serde(rename = "slices")]
    pub listings: BTreeMap<PeerSetId, Time>,
}
