//! A survey: everything that is read from the cloud in one tick.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    aws, azure,
    failure::CloudError,
    gcp,
    ids::{InstanceId, PeerId, PeerSetId, RouteServerId},
    instance::Instances,
    location::Location,
    operation::{Operation, Operations},
    peer::{OwnerTag, Peer},
    peer_set::PeerSet,
    provider::CredentialSource,
    route::{Announcements, Routes},
    router::Router,
};
use crate::{Time, bgp::Asn};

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
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub operations: BTreeSet<Operation>,
    /// The instances of the router nodes. On GCP, they show whose a spoke without a label is.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<InstanceId>,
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
    /// Some peer's routes could not be read, so `announcements` is incomplete, and `routes` has only
    /// what the others show.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announcements_error: Option<CloudError>,
    /// It comes with `peers`, on Azure and GCP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<SetDetails>,
    /// The call that reports on sessions failed, so no peer has `bgp_up`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sessions_error: Option<CloudError>,
    #[serde(default, skip_serializing_if = "Operations::is_empty")]
    pub operations: Operations,
}

/// What the writer of a router's peers must know besides the peers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SetDetails {
    Azure(azure::Details),
    Gcp(gcp::Details),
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
            self.announcements_error.as_ref(),
            self.sessions_error.as_ref(),
        ];
        parts.into_iter().flatten().chain(self.operations.errors())
    }
}

/// Each set's peers, in order of ID.
pub type Peers = BTreeMap<PeerSetId, Vec<Peer>>;

/// The route servers that the spec names, and what surrounds them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Topology {
    Router(Router),
    #[serde(untagged)]
    Aws(aws::Topology),
}

impl Topology {
    /// Every set in the location, in order of ID.
    pub fn peer_sets(&self) -> Vec<PeerSet> {
        match self {
            Self::Aws(topology) => topology.peer_sets(),
            Self::Router(router) => router.peer_sets(),
        }
    }

    /// The ASNs of the route servers that the spec names.
    pub fn asns(&self) -> Vec<Asn> {
        match self {
            Self::Aws(topology) => topology.servers.values().map(|server| server.asn).collect(),
            Self::Router(router) => router.speaker.iter().map(|speaker| speaker.asn).collect(),
        }
    }

    /// Whether any route server that the spec names exists.
    pub fn has_servers(&self) -> bool {
        match self {
            Self::Aws(topology) => !topology.servers.is_empty(),
            Self::Router(router) => router.speaker.is_ok(),
        }
    }

    /// The route servers that the spec names and that do not exist, or cannot be peered with.
    pub fn missing_servers(&self) -> &[RouteServerId] {
        match self {
            Self::Aws(topology) => &topology.missing,
            Self::Router(router) => router.missing(),
        }
    }

    /// The cloud network's address blocks, which no advertised network may overlap. They are empty
    /// if we may not read them, and `None` if the read failed.
    pub fn blocks(&self) -> Option<&[IpNet]> {
        match self {
            Self::Aws(topology) => topology.vpc_blocks.as_deref(),
            Self::Router(_) => Some(&[]),
        }
    }

    /// The parts of those blocks that are in use.
    pub fn subnets(&self) -> &[IpNet] {
        match self {
            Self::Aws(topology) => &topology.vpc_subnets,
            Self::Router(_) => &[],
        }
    }
}
