//! An Azure Route Server or a GCP Cloud Router: one router, and one peer set, for all nodes.

use std::{net::Ipv4Addr, slice};

use serde::{Deserialize, Serialize};

use super::{
    failure::Failure,
    ids::{PeerSetId, RouteServerId, SubnetId},
    peer_set::{PeerSet, SetState},
};
use crate::bgp::Asn;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Router {
    pub set: PeerSetId,
    pub name: RouteServerId,
    pub speaker: Result<Speaker, Defect>,
}

/// The router's side of every session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speaker {
    pub asn: Asn,
    /// In the order of the cloud's reply.
    pub addresses: Vec<Ipv4Addr>,
    pub multihop: bool,
    /// If it is set, only a node in this subnet can peer.
    pub subnet: Option<SubnetId>,
}

/// Why no node can peer with the router.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Defect {
    NotFound(Failure),
    /// Azure is still setting it up.
    NotProvisioned,
    ProvisioningFailed,
    NoInterfaces,
    NoAsn,
}

impl Router {
    pub(super) fn peer_sets(&self) -> Vec<PeerSet> {
        let peer_set = |speaker: &Speaker| PeerSet {
            id: self.set.clone(),
            server: self.name.clone(),
            zone: None,
            subnet: speaker.subnet.clone(),
            addresses: speaker.addresses.iter().copied().map(Into::into).collect(),
            state: SetState::Available {
                asn: speaker.asn,
                multihop: speaker.multihop,
            },
        };
        self.speaker.iter().map(peer_set).collect()
    }

    pub(super) fn missing(&self) -> &[RouteServerId] {
        match self.speaker {
            Ok(_) => &[],
            Err(_) => slice::from_ref(&self.name),
        }
    }
}
