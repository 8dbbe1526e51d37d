//! GCP: a Cloud Router's peers, the spokes that seat their instances, and the instances.

mod calls;
mod credentials;
mod errors;
mod instances;
mod names;
mod routes;
mod survey;
#[cfg(test)]
mod tests;
pub(crate) mod wire;
mod write;

use std::{collections::BTreeMap, fmt, net::Ipv4Addr};

pub use calls::{Action, Change, PeerEntry, Write};
pub use credentials::{
    COMPUTE_ENDPOINT, CREDENTIALS_REQUEST, CREDENTIALS_SECRET, Identity, Key,
    NETWORK_CONNECTIVITY_ENDPOINT, SCOPE, SECRET_KEYS, credentials_request, permissions,
};
pub(crate) use errors::RPC_CODES;
pub(super) use errors::{error_of, failure_kind, remedy, remedy_for_user};
pub(super) use names::instance;
pub use names::{Hub, is_name, is_our_peer, is_project, link_of, peer_name};
pub(crate) use names::{instance_of_link, last_segment};
use serde::{Deserialize, Serialize};
pub(super) use survey::survey;
pub use wire::SpokeState;
pub(super) use write::send;

use super::{
    ids::{ClusterId, InstanceId, PeerId, PeerSetId, RouteServerId},
    peer_set::{Capabilities, SessionSource},
};

name_type!(Project);
name_type!(Region);
name_type!(SpokeName);
name_type!(InterfaceName);

pub(super) const SET_PREFIX: &str = "gcp/";
/// The label that says whose a spoke is.
pub const OWNER_LABEL: &str = "managed-by";
pub const SEATS_PER_SPOKE: usize = 8;

pub(super) const CAPABILITIES: Capabilities = Capabilities {
    zonal: false,
    sessions: SessionSource::PeerListing,
    has_bfd: false,
    needs_direct_link: true,
    lists_late: false,
    forwards_at_once: false,
    keeps_peers_without_forwarding: true,
    peer_per_address: true,
    uses_all_paths: true,
    reads_instances_slowly: true,
    reads_routes_slowly: false,
    routes: 250,
    peers_per_set: 128,
    peers_per_prefix: usize::MAX,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub project: Project,
    pub region: Region,
    pub router: RouteServerId,
    pub hub: Hub,
    pub spoke_prefix: String,
    /// For new spokes. It cannot be changed on one that exists.
    pub site_to_site: bool,
}

impl Location {
    pub fn set(&self) -> PeerSetId {
        format!("{SET_PREFIX}{}", self.router).into()
    }

    pub fn spoke_name(&self, number: usize) -> SpokeName {
        format!("{}-{number}", self.spoke_prefix).into()
    }

    pub(super) fn annotation(&self) -> String {
        let Self {
            project,
            region,
            router,
            hub,
            spoke_prefix,
            ..
        } = self;
        format!("gcp:{project}/{region}/{router}/{spoke_prefix}/{hub}")
    }

    pub(super) fn from_annotation(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.strip_prefix("gcp:")?.splitn(5, '/').collect();
        let [project, region, router, spoke_prefix, hub] = parts[..] else {
            return None;
        };
        let is_valid =
            is_project(project) && [region, router, spoke_prefix].into_iter().all(is_name);
        is_valid.then_some(Self {
            project: project.into(),
            region: region.into(),
            router: router.into(),
            hub: Hub::parse(hub, project)?,
            spoke_prefix: spoke_prefix.into(),
            site_to_site: false,
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            project,
            region,
            router,
            hub,
            spoke_prefix,
            ..
        } = self;
        write!(
            f,
            "Cloud Router {router} of {project} in {region}, or its spokes {spoke_prefix}-N on {hub}"
        )
    }
}

/// What the writer must know besides the router's peers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub cluster: ClusterId,
    /// Those that nodes can peer with. There are none if the router does not exist.
    pub interfaces: Vec<RouterInterface>,
    /// The instance that each peer of ours names.
    pub appliances: BTreeMap<PeerId, InstanceId>,
    /// Every spoke of the project in the region, in order of name.
    pub spokes: Vec<Spoke>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouterInterface {
    pub name: InterfaceName,
    pub address: Ipv4Addr,
    /// Its place among all of the router's interfaces, which goes into the names of peers.
    pub position: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spoke {
    pub name: SpokeName,
    pub claim: Claim,
    pub state: SpokeState,
    /// The code of its first reason for that state, such as `PENDING_REVIEW`.
    pub reason: Option<String>,
    pub site_to_site: bool,
    pub members: Vec<Member>,
}

/// What a spoke's name, hub and label say of its owner.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Claim {
    Ours,
    /// It has a name of ours, our hub and no label. Only its members can show whose it is.
    Unlabelled,
    Foreign,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub instance: InstanceId,
    pub address: Ipv4Addr,
    /// Whether it is a router node of this cluster.
    pub is_node: bool,
}
