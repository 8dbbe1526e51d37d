//! What the config machine hears.

use serde::{Deserialize, Serialize};

use super::{
    forwarding::ForwardingReport, networks::RoutingsReport, peer_sync::CloudView,
    peer_writer::PeerReport, read::ReadResult,
};
use crate::{
    cloud::PeerSetId,
    cluster::Fact,
    object::{News, ObjectKey},
    runtime::{Observed, Slot},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ConfigEvent {
    News(News),
    Observed(Observed<Fact>),
    Cloud(Box<CloudView>),
    #[serde(rename = "Endpoint")]
    Peers(PeerSetId, PeerReport),
    Forwarding(ForwardingReport),
    Routings(RoutingsReport),
    Read(ObjectKey, ReadResult),
}

impl ConfigEvent {
    pub(super) fn slot(&self) -> Slot {
        match self {
            Self::News(news) => news.slot(),
            Self::Observed(observed) => observed.slot(),
            Self::Cloud(_) => Slot::new("cloud"),
            Self::Peers(id, _) => Slot::per("peers", id.as_str()),
            Self::Forwarding(_) => Slot::new("forwarding"),
            Self::Routings(_) => Slot::new("routings"),
            Self::Read(key, _) => Slot::per("read", key.as_str()),
        }
    }
}
