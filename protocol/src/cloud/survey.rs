//! A survey: everything that is read from the cloud in one tick.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    aws,
    failure::CloudError,
    ids::{InstanceId, PeerId, PeerSetId, RouteServerId},
    instance::Instances,
    peer::{OwnerTag, Peer},
    peer_set::PeerSet,
    provider::{CredentialSource, Location},
    route::{Announcements, Routes},
};
use crate::Time;

/// What to read. The location's peers are always listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SurveyPlan {
    pub began: Time,
    #[serde(rename = "region")]
    pub location: Location,
    pub tag: OwnerTag,
    pub servers: Vec<RouteServerId>,
    pub topology: bool,
    /// The cloud network's address blocks, if they were read lately and need not be read again.
    #[serde(default)]
    pub known_blocks: Option<Vec<IpNet>>,
    pub instances: Vec<InstanceId>,
    pub routes: bool,
    /// A route to one of these addresses is ours, whoever owns the peer that it came by.
    pub routers: BTreeSet<Ipv4Addr>,
    /// The peers to report even if they are deleted. Other deleted peers are left out.
    pub expected: BTreeSet<PeerId>,
}

/// Each part is complete, or failed, or was not asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SurveyResult {
    pub credentials: CredentialSource,
    pub topology: Option<Result<Topology, CloudError>>,
    pub peers: Result<Peers, CloudError>,
    pub instances: Option<Result<Instances, CloudError>>,
    pub routes: Option<Result<Routes, CloudError>>,
    /// It is empty unless the routes were read.
    #[serde(default)]
    pub announcements: Announcements,
}

impl SurveyResult {
    pub fn errors(&self) -> impl Iterator<Item = &CloudError> {
        fn error<T>(part: &Option<Result<T, CloudError>>) -> Option<&CloudError> {
            part.as_ref()?.as_ref().err()
        }
        let parts = [
            error(&self.topology),
            self.peers.as_ref().err(),
            error(&self.instances),
            error(&self.routes),
        ];
        parts.into_iter().flatten()
    }
}

/// Each set's peers, in order of ID.
pub type Peers = BTreeMap<PeerSetId, Vec<Peer>>;

/// The route servers that the spec names, and what surrounds them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Topology {
    #[serde(untagged)]
    Aws(aws::Topology),
}

impl Topology {
    /// Every set in the location, in order of ID.
    pub fn peer_sets(&self) -> Vec<PeerSet> {
        match self {
            Self::Aws(topology) => topology.peer_sets(),
        }
    }

    /// Whether any route server that the spec names exists.
    pub fn has_servers(&self) -> bool {
        match self {
            Self::Aws(topology) => !topology.servers.is_empty(),
        }
    }

    /// The route servers that the spec names and that do not exist.
    pub fn missing_servers(&self) -> &[RouteServerId] {
        match self {
            Self::Aws(topology) => &topology.missing,
        }
    }

    /// The cloud network's address blocks, which no advertised network may overlap. They are empty
    /// if we may not read them, and `None` if the read failed.
    pub fn blocks(&self) -> Option<&[IpNet]> {
        match self {
            Self::Aws(topology) => topology.vpc_blocks.as_deref(),
        }
    }

    /// The parts of those blocks that are in use.
    pub fn subnets(&self) -> &[IpNet] {
        match self {
            Self::Aws(topology) => &topology.vpc_subnets,
        }
    }
}
