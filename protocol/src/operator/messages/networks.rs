//! What the networks machine hears, and what it reports.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::peer_sync::LastRead;
use crate::{
    cloud::Routes,
    cluster::{Fact, ovn::Reserved},
    object::{News, Uid},
    runtime::{Observed, Slot},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NetworksEvent {
    News(News),
    Observed(Observed<Fact>),
    Peering(PeeringSummary),
    Routes(LastRead<Routes>),
}

impl NetworksEvent {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::News(news) => news.slot(),
            Self::Observed(observed) => observed.slot(),
            Self::Peering(_) => Slot::new("peering"),
            Self::Routes(_) => Slot::new("routes"),
        }
    }
}

/// All that the routings need to know of the configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeeringSummary {
    #[serde(rename = "gate")]
    pub readiness: ConfigReadiness,
    /// The configuration names this platform, so nothing may be changed.
    pub unsupported: Option<String>,
    /// Whether there is a cloud whose routes can be read.
    pub cloud: bool,
    /// Whether any session may be up. `None`: not known yet.
    pub sessions: Option<bool>,
    /// The ranges that no network may overlap.
    pub reserved: Vec<(IpNet, Reserved)>,
    /// The configuration with this UID is being deleted, and asks which routings remain.
    #[serde(rename = "leaving")]
    pub deleting: Option<Uid>,
}

/// Whether the configuration is far enough along for new networks to be created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ConfigReadiness {
    #[default]
    Unknown,
    NoConfiguration,
    /// Its FRRConfigurations do not exist yet.
    NotApplied,
    #[serde(rename = "Open")]
    Applied,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoutingsReport {
    pub remaining: Option<RemainingRoutings>,
    /// Whether the networks have more prefixes than a route server takes.
    pub over_quota: bool,
}

/// The answer to [`PeeringSummary::deleting`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemainingRoutings {
    pub asked_by: Uid,
    pub count: usize,
    /// The first few.
    pub names: Vec<String>,
}
