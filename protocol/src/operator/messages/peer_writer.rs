//! The contract between the config machine and the writer of one peer set, in any cloud.
//!
//! The writer is told which peers are wanted, and reports which there are. How it gets from one to
//! the other is its own business.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    ops::Not,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    cloud::{
        Failure, InstanceId, Location, Operations, Peer, PeerId, PeerOptions, SetDetails, Write,
        Written,
    },
    cluster::NodeName,
    runtime::Slot,
    status::WriterNote,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PeerWriterEvent {
    /// With a revision, which the writer repeats in its reports.
    #[serde(rename = "Orders")]
    Desired(u64, DesiredPeers),
    /// `None`: the set's location is no longer read.
    #[serde(rename = "Slice")]
    Listing(Option<PeerListing>),
    /// The throttle allows one write.
    Turn,
    Written(Write, Written),
}

impl PeerWriterEvent {
    pub(super) fn slot(&self) -> Option<Slot> {
        match self {
            Self::Desired(..) => Some(Slot::new("desired")),
            Self::Listing(_) => Some(Slot::new("listing")),
            Self::Turn | Self::Written(..) => None,
        }
    }
}

/// The default is to leave everything alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DesiredPeers {
    #[serde(rename = "seats")]
    pub peers: BTreeMap<Ipv4Addr, DesiredPeer>,
    pub prune: Prune,
    /// The peers with the wrong options whose turn it is to be replaced.
    pub replace: BTreeSet<PeerId>,
    /// A create needs a listing that began at this time or later.
    #[serde(default)]
    pub create_from: Time,
}

impl DesiredPeers {
    /// Delete every peer of ours.
    pub fn none() -> Self {
        Self {
            prune: Prune::AllBut(BTreeSet::new()),
            ..Self::default()
        }
    }

    /// Whether a peer of ours at this address is to be deleted for good.
    pub fn removes(&self, address: Ipv4Addr) -> bool {
        let may_prune = match &self.prune {
            Prune::AllBut(spared) => !spared.contains(&address),
            Prune::Only(addresses) => addresses.contains(&address),
        };
        may_prune && !self.peers.contains_key(&address)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DesiredPeer {
    pub node: NodeName,
    pub options: PeerOptions,
    /// The node can forward, so the peer may be created.
    pub forwards: bool,
    /// Its forwarding is refused, so nothing should wait for this peer.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_refused: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceId>,
}

/// Which peers of ours may be deleted, of those that are not desired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Prune {
    AllBut(BTreeSet<Ipv4Addr>),
    Only(BTreeSet<Ipv4Addr>),
}

impl Default for Prune {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

/// One set's part of a complete listing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerListing {
    pub began: Time,
    #[serde(rename = "region")]
    pub location: Location,
    /// The tag to give new peers.
    pub tag: String,
    /// No more listings come unless the writer asks for one.
    pub last: bool,
    pub peers: Vec<Peer>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Arc<SetDetails>>,
    #[serde(default, skip_serializing_if = "Operations::is_empty")]
    pub operations: Operations,
    /// Those of the instances that the writer asked to have rechecked that do not forward.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub not_forwarding: BTreeSet<InstanceId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerReport {
    /// The revision of the [`DesiredPeers`] that the writer works to.
    pub revision: u64,
    /// When the listing behind `peers` began.
    pub as_of: Option<Time>,
    /// As they were listed, with the writer's own writes since then applied.
    pub peers: Vec<Peer>,
    pub failures: Vec<(Ipv4Addr, Failure)>,
    /// The addresses whose peers were created, and then failed or went before they were available.
    #[serde(default)]
    pub backing_off: BTreeSet<Ipv4Addr>,
    /// A write is due or in flight, or no listing has shown its outcome yet.
    pub busy: bool,
    /// Something of ours remains that `peers` does not show as alive, such as a spoke.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_remains: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<WriterNote>,
}
