//! What the cloud does with the prefixes that the nodes announce.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    failure::CloudError,
    ids::{PeerId, RouteServerId, RouteTableId},
};

/// The most prefixes that a route server of every supported cloud takes.
pub const ROUTES_PER_SERVER: usize = 100;

pub type Routes = BTreeMap<IpNet, Route>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    /// It is in these route tables, by way of a peer of ours.
    Installed {
        next_hop: Option<Ipv4Addr>,
        tables: Vec<RouteTableId>,
        /// The other tables that refuse it, each with its reason.
        #[serde(default)]
        rejected: Vec<(RouteTableId, String)>,
    },
    Rejected {
        table: RouteTableId,
        reason: String,
    },
    /// The route server propagates to no route table.
    NotPropagated(RouteServerId),
    /// It was learned from us, and is in no route table yet.
    Learned,
    /// The installed route goes to this next hop, which is someone else's.
    Elsewhere(Option<Ipv4Addr>),
}

/// The prefixes that the route servers have learned from each of our nodes' peers, installed or not.
///
/// Most peers announce the same prefixes, so those that do share one entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Announcements(Vec<(BTreeSet<IpNet>, BTreeSet<PeerId>)>);

impl Announcements {
    pub fn has(&self, peer: &PeerId, prefix: &IpNet) -> bool {
        let mut entries = self.0.iter();
        entries.any(|(prefixes, peers)| peers.contains(peer) && prefixes.contains(prefix))
    }

    pub fn any_peer_has(&self, prefix: &IpNet) -> bool {
        self.0.iter().any(|(prefixes, _)| prefixes.contains(prefix))
    }
}

impl FromIterator<(PeerId, IpNet)> for Announcements {
    fn from_iter<I: IntoIterator<Item = (PeerId, IpNet)>>(paths: I) -> Self {
        let mut by_peer: BTreeMap<PeerId, BTreeSet<IpNet>> = BTreeMap::new();
        for (peer, prefix) in paths {
            by_peer.entry(peer).or_default().insert(prefix);
        }
        let mut by_prefixes: BTreeMap<BTreeSet<IpNet>, BTreeSet<PeerId>> = BTreeMap::new();
        for (peer, prefixes) in by_peer {
            by_prefixes.entry(prefixes).or_default().insert(peer);
        }
        Self(by_prefixes.into_iter().collect())
    }
}

/// What one read shows of the routes.
pub(super) type Learned = Result<(Routes, Announcements), CloudError>;

/// The two parts of a survey's result. `None` if the routes were not asked for.
pub(super) fn split(
    learned: Option<Learned>,
) -> (Option<Result<Routes, CloudError>>, Announcements) {
    match learned {
        Some(Ok((routes, announcements))) => (Some(Ok(routes)), announcements),
        Some(Err(error)) => (Some(Err(error)), Announcements::default()),
        None => (None, Announcements::default()),
    }
}
