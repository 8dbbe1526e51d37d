//! The seam between the stand-in for frr-k8s and whatever speaks BGP for it: a simulation, or real FRR.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use peerkeeper_protocol::bgp::Asn;
use peerkeeper_protocol::cluster::NodeName;
use peerkeeper_protocol::model::rules::merge::{MergedNeighbor, NodeConfig};
use serde::{Deserialize, Serialize};

use super::ec2::Region;

/// The BGP speakers at both ends of every session.
pub(super) trait Speakers: Send + Sync {
    /// Hands each node its setup, records in `region` what the route servers see, and returns what
    /// the nodes see. It is called several times a second, and does not block.
    fn exchange(
        &self,
        nodes: &BTreeMap<NodeName, NodeSetup>,
        region: &mut Region,
    ) -> BTreeMap<NodeName, NodeReport>;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeSetup {
    pub(super) addresses: Vec<Ipv4Addr>,
    pub(super) config: NodeConfig,
    pub(super) faults: NodeFaults,
}

impl NodeSetup {
    /// What the node reports if a session is up at once when its neighbor `accepts` it. That is
    /// asked with the neighbor's address, the local ASN and the session's settings.
    pub(super) fn simulate<'a>(
        &'a self,
        mut accepts: impl FnMut(IpAddr, Asn, &'a MergedNeighbor) -> bool,
    ) -> NodeReport {
        let mut sessions = BTreeMap::new();
        if let Some(router) = self.config.default_router() {
            for (&address, neighbor) in &router.neighbors {
                let reachable = !self.faults.dead && !self.faults.unreachable.contains(&address);
                let up = reachable && accepts(address, router.asn, neighbor);
                let bgp = if up {
                    BgpState::Established
                } else {
                    BgpState::Active
                };
                let bfd = match (neighbor.uses_bfd(), up) {
                    (false, _) => BfdState::NotConfigured,
                    (true, true) => BfdState::Up,
                    (true, false) => BfdState::Down,
                };
                sessions.insert(address, SessionStatus { bgp, bfd });
            }
        }
        NodeReport {
            loaded: self.config.clone(),
            reload_error: None,
            sessions,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeFaults {
    /// No packet reaches the node or leaves it.
    pub(super) dead: bool,
    /// The neighbors with which it cannot exchange packets.
    pub(super) unreachable: BTreeSet<IpAddr>,
    pub(super) bfd_is_blocked: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NodeReport {
    /// The configuration that FRR was last given, and why it did not take it.
    pub(super) loaded: NodeConfig,
    pub(super) reload_error: Option<String>,
    pub(super) sessions: BTreeMap<IpAddr, SessionStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SessionStatus {
    pub(super) bgp: BgpState,
    pub(super) bfd: BfdState,
}

/// As FRR spells them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum BgpState {
    Connect,
    Active,
    OpenSent,
    OpenConfirm,
    Established,
    /// Also the passing states of a session that is being torn down.
    #[serde(other)]
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum BfdState {
    #[serde(rename = "N/A")]
    NotConfigured,
    Up,
    #[serde(other)]
    Down,
}
