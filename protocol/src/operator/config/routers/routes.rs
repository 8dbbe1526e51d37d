//! What shows that a session brings the routes.

use ipnet::IpNet;

use crate::{
    cloud::{Announcements, Peer},
    cluster::NodeName,
    operator::config::{observed::Observed, router_node::Announces},
};

/// The prefixes in it are those of our networks that any of our nodes announces.
pub(in crate::operator::config) enum RouteEvidence<'a> {
    NotRead,
    /// There is no network to announce, or nothing shows the routes.
    None,
    Cloud(&'a Announcements, Vec<IpNet>),
    /// There is no cloud, or we may not read its routes. FRR's running configurations show what the
    /// nodes mean to announce.
    Running(Vec<IpNet>),
}

impl<'a> RouteEvidence<'a> {
    pub fn of(observed: &Observed<'a>, has_cloud: bool) -> Self {
        let Some(prefixes) = &observed.routings.prefixes else {
            return Self::NotRead;
        };
        let from_nodes = || {
            let running = || observed.facts.running.values();
            let is_announced = |prefix: &&IpNet| running().any(|node| node.announces(prefix));
            let announced: Vec<IpNet> = prefixes.iter().filter(is_announced).copied().collect();
            if announced.is_empty() {
                Self::None
            } else {
                Self::Running(announced)
            }
        };
        if !has_cloud {
            return from_nodes();
        }
        let Some(view) = observed.cloud.view() else {
            return Self::NotRead;
        };
        if prefixes.is_empty() {
            return Self::None;
        }
        match (&view.announcements.failure, &view.announcements.value) {
            (Some(failure), _) if failure.is_denied() && view.peers_failure.is_none() => {
                from_nodes()
            }
            (Some(_), _) | (None, None) => Self::NotRead,
            (None, Some(announcements)) => {
                let announced = prefixes
                    .iter()
                    .filter(|prefix| announcements.any_peer_has(prefix));
                Self::Cloud(announcements, announced.copied().collect())
            }
        }
    }

    pub fn is_read(&self) -> bool {
        !matches!(self, Self::NotRead)
    }

    pub fn shows_no_route(&self) -> bool {
        matches!(self, Self::Cloud(_, prefixes) if prefixes.is_empty())
    }

    /// What a node announces over the session that these peers of its carry.
    pub fn by_way_of(&self, observed: &Observed, node: &NodeName, peers: &[&Peer]) -> Announces {
        match (self, observed.facts.running.get(node)) {
            (Self::Cloud(announcements, prefixes), _) => share_of(prefixes, |prefix| {
                peers.iter().any(|peer| announcements.has(&peer.id, prefix))
            }),
            (Self::Running(prefixes), Some(running)) => {
                share_of(prefixes, |prefix| running.announces(prefix))
            }
            (Self::Running(_), None) | (Self::NotRead | Self::None, _) => Announces::All,
        }
    }
}

fn share_of(prefixes: &[IpNet], is_announced: impl Fn(&IpNet) -> bool) -> Announces {
    match prefixes
        .iter()
        .filter(|prefix| is_announced(prefix))
        .count()
    {
        count if count == prefixes.len() => Announces::All,
        0 => Announces::Nothing,
        _ => Announces::Some,
    }
}
