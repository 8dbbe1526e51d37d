//! The unit in which peers are wanted and written, and how clouds differ in it.

use std::net::IpAddr;

use super::ids::{PeerSetId, RouteServerId, SubnetId, Zone};
use crate::bgp::{Asn, Neighbor};

/// The peers that one writer owns. A node that peers with the set has a session with each of the
/// set's addresses.
///
/// It is derived from the [`Topology`](super::Topology), and never stored.
#[derive(Clone, Debug, PartialEq)]
pub struct PeerSet {
    pub id: PeerSetId,
    pub server: RouteServerId,
    pub zone: Option<Zone>,
    /// If it is set, only a node in this subnet can open a session.
    pub subnet: Option<SubnetId>,
    pub addresses: Vec<IpAddr>,
    pub state: SetState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetState {
    /// Nodes can peer with it.
    Available { asn: Asn, multihop: bool },
    /// The cloud is still creating it.
    Pending,
    /// Its route server is not in the spec. Peers of ours may be left on it.
    Unwanted,
    /// It has failed, or is being deleted.
    Unusable,
}

impl PeerSet {
    pub fn is_available(&self) -> bool {
        matches!(self.state, SetState::Available { .. })
    }

    /// The neighbors to configure on a node. There are none unless the set is available.
    pub fn neighbors(&self) -> Vec<Neighbor> {
        let SetState::Available { asn, multihop } = self.state else {
            return Vec::new();
        };
        let neighbor = |&address| Neighbor {
            address,
            asn,
            multihop,
        };
        self.addresses.iter().map(neighbor).collect()
    }
}

/// What the planning has to know about a cloud.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capabilities {
    /// Whether a node peers only with the sets of its own zone, and so needs a zone.
    pub zonal: bool,
    pub sessions: SessionSource,
    pub has_bfd: bool,
    /// Whether FRR must be told that the neighbors are one hop away, as a node has a /32 address.
    pub needs_direct_link: bool,
    /// Whether a listing may lack a peer that exists.
    pub lists_late: bool,
    /// Whether an instance forwards as soon as the cloud has accepted the write.
    pub forwards_at_once: bool,
    /// Whether a node keeps its peers while its forwarding cannot be turned on. Where a peer takes
    /// minutes to create, losing it to a passing error costs more than it saves.
    pub keeps_peers_without_forwarding: bool,
    /// Whether a node needs a peer for each of a set's addresses.
    pub peer_per_address: bool,
    /// Whether it spreads traffic over all equal paths, and not just the best.
    pub uses_all_paths: bool,
    /// Whether these reads cost so much that at rest they are made only every few ticks.
    pub reads_instances_slowly: bool,
    pub reads_routes_slowly: bool,
    /// The default quotas. They can be raised, so exceeding one is only a warning.
    pub routes: usize,
    pub peers_per_set: usize,
    pub peers_per_prefix: usize,
}

/// Who says whether a session is up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SessionSource {
    /// The cloud's listing of peers.
    PeerListing,
    /// The BGPSessionStates.
    FrrK8s,
}
