//! A peer: the cloud's record of one node that may open a BGP session.

use std::{cmp::Reverse, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use super::ids::{ClusterId, PeerId};
use crate::bgp::{Asn, Liveness};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub id: PeerId,
    pub address: Ipv4Addr,
    pub state: State,
    /// `None` if the cloud left them out, which is no reason to replace the peer.
    pub options: Option<PeerOptions>,
    #[serde(rename = "tenure")]
    pub ownership: Ownership,
    /// `None` if this cloud's listing does not report on sessions.
    pub bgp_up: Option<bool>,
    pub bfd_up: Option<bool>,
    /// The one address of its set that it has a session with. `None`: all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub neighbor: Option<Ipv4Addr>,
}

impl Peer {
    pub fn is_up(&self) -> bool {
        self.state == State::Available && self.bgp_up == Some(true)
    }

    /// Whether it is up, or nothing in the listing says otherwise.
    pub fn may_be_up(&self) -> bool {
        self.state == State::Available && self.bgp_up != Some(false)
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.ownership, Ownership::Ours | Ownership::Inherited)
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.ownership, Ownership::Foreign(_))
    }

    /// Whether it has to be tagged before it is fully ours.
    pub fn needs_our_tag(&self) -> bool {
        matches!(self.ownership, Ownership::Untagged | Ownership::Inherited)
    }

    /// Whether it is known to have other options than these.
    pub fn differs_from(&self, wanted: PeerOptions) -> bool {
        self.options.is_some_and(|options| options != wanted)
    }
}

/// Of the live peers at one address, the one to keep: ours before anyone else's, and then the one
/// that works.
pub fn preferred_peer<'a>(
    peers: impl Iterator<Item = &'a Peer>,
    wanted: Option<PeerOptions>,
) -> Option<&'a Peer> {
    let alive = peers.filter(|peer| peer.state.is_alive());
    alive.max_by_key(|peer| {
        (
            !peer.is_foreign(),
            peer.is_ours(),
            peer.is_up(),
            peer.options == wanted,
            peer.state == State::Available,
            Reverse(&peer.id),
        )
    })
}

/// What cannot be changed about a peer without dropping its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerOptions {
    pub asn: Asn,
    pub liveness: Liveness,
}

/// How far the cloud has got with a peer, or with another of its resources.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Pending,
    Available,
    Deleting,
    Failed,
    /// `deleted`, and every state that we do not know.
    #[strum(serialize = "deleted")]
    Absent,
}

impl State {
    pub fn read(text: &str) -> Self {
        text.parse().unwrap_or(Self::Absent)
    }

    pub fn is_alive(self) -> bool {
        matches!(self, Self::Pending | Self::Available)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ownership {
    Ours,
    /// Ours, under the tag of the previous API version.
    Inherited,
    Untagged,
    /// It has this tag or name, which is someone else's.
    Foreign(String),
}

/// The tags that make a peer ours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnerTag {
    pub current: String,
    pub inherited: Option<String>,
}

impl OwnerTag {
    /// On Azure and GCP, peers have no tags, and their names begin with this.
    pub fn cluster(&self) -> ClusterId {
        let parts = self.current.split_once('/');
        parts
            .map_or(self.current.as_str(), |(_, cluster)| cluster)
            .into()
    }

    pub fn ownership(&self, tag: Option<&str>) -> Ownership {
        match tag {
            None => Ownership::Untagged,
            Some(tag) if tag == self.current => Ownership::Ours,
            Some(tag) if Some(tag) == self.inherited.as_deref() => Ownership::Inherited,
            Some(tag) => Ownership::Foreign(tag.to_owned()),
        }
    }
}
