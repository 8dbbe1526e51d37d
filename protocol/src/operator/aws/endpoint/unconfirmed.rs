//! The writes that no listing has shown yet. EC2's listings lag behind its writes.

use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    cloud::{Peer, PeerId, State},
    operator::messages::PeerListing,
};

/// How long a write that EC2 accepted is believed against listings. AWS advises five minutes.
const TRUST: Duration = Duration::from_secs(300);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Unconfirmed {
    accepted: Vec<Accepted>,
    /// The addresses of creates that got no clear answer, each with the time from which a listing
    /// would show the peer.
    pub uncertain: BTreeMap<Ipv4Addr, Time>,
}

/// A peer as a write that EC2 accepted has left it.
#[derive(Debug, Serialize, Deserialize)]
struct Accepted {
    peer: Peer,
    until: Time,
}

impl Accepted {
    fn is_shown_by(&self, listing: &PeerListing) -> bool {
        let listed = listing.peers.iter().find(|peer| peer.id == self.peer.id);
        if self.peer.state == State::Deleting {
            listed.is_none_or(|peer| matches!(peer.state, State::Deleting | State::Absent))
        } else {
            listed.is_some_and(|peer| !peer.needs_our_tag())
        }
    }
}

impl Unconfirmed {
    pub fn is_empty(&self) -> bool {
        self.accepted.is_empty() && self.uncertain.is_empty()
    }

    pub fn accept(&mut self, peer: Peer, now: Time) {
        self.accepted.retain(|accepted| accepted.peer.id != peer.id);
        self.accepted.push(Accepted {
            peer,
            until: now + TRUST,
        });
    }

    pub fn peer_ids(&self) -> impl Iterator<Item = &PeerId> {
        self.accepted.iter().map(|accepted| &accepted.peer.id)
    }

    /// A listing that begins from this time on settles one of the writes, whatever it shows.
    pub fn next_expiry(&self) -> Option<Time> {
        let accepted = self.accepted.iter().map(|accepted| accepted.until);
        self.uncertain.values().copied().chain(accepted).min()
    }

    /// The listed peers with the accepted writes applied, in order of ID.
    pub fn apply_to(&self, listed: &[Peer]) -> Vec<Peer> {
        let accepted = self.accepted.iter().map(|accepted| &accepted.peer);
        let by_id: BTreeMap<&PeerId, &Peer> = listed
            .iter()
            .chain(accepted)
            .map(|peer| (&peer.id, peer))
            .collect();
        by_id
            .into_values()
            .filter(|peer| peer.state != State::Absent)
            .cloned()
            .collect()
    }

    /// Forgets the writes that the listing settles. Returns the addresses of the creates among them.
    pub fn confirm(&mut self, listing: &PeerListing) -> Vec<Ipv4Addr> {
        let mut creates = Vec::new();
        let is_settled = |accepted: &mut Accepted| {
            accepted.is_shown_by(listing) || listing.began >= accepted.until
        };
        for accepted in self.accepted.extract_if(.., is_settled) {
            if accepted.peer.state == State::Pending {
                creates.push(accepted.peer.address);
            }
        }
        let has_peer_at = |address: Ipv4Addr| {
            listing
                .peers
                .iter()
                .any(|peer| peer.address == address && peer.state.is_alive() && peer.is_ours())
        };
        let settled = self.uncertain.extract_if(.., |address, from| {
            listing.began >= *from || has_peer_at(*address)
        });
        creates.extend(settled.map(|(address, _)| address));
        creates
    }
}
