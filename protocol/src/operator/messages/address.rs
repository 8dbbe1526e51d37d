//! How the machines are addressed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{cloud::PeerSetId, object::Contributor};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Address {
    Config,
    Networks,
    Workloads,
    HostRoutes,
    PeerSync,
    /// The only writer of this set's peers.
    #[serde(rename = "Endpoint")]
    PeerWriter(PeerSetId),
    Forwarding,
    Throttle,
    #[serde(rename = "Announcer")]
    EventRecorder,
}

impl Address {
    pub fn contributor(&self) -> Contributor {
        self.to_string().into()
    }
}

/// Journals are keyed by this text, so it cannot change.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Config => "config",
            Self::Networks => "networks",
            Self::Workloads => "workloads",
            Self::HostRoutes => "host-routes",
            Self::PeerSync => "peer-sync",
            Self::PeerWriter(id) => id.as_str(),
            Self::Forwarding => "forwarding",
            Self::Throttle => "throttle",
            Self::EventRecorder => "announcer",
        })
    }
}

/// A machine that reads single objects from the API server.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reader {
    Config,
    Networks,
}

/// A machine that writes to the cloud, and so takes turns from the throttle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Writer {
    #[serde(rename = "Endpoint")]
    Peers(PeerSetId),
    Forwarding,
}

impl Writer {
    pub fn address(&self) -> Address {
        match self {
            Self::Peers(id) => Address::PeerWriter(id.clone()),
            Self::Forwarding => Address::Forwarding,
        }
    }
}
