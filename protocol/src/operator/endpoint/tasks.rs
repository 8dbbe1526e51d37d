//! What one endpoint's peers lack, given the orders. The machine decides when to do it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use serde::{Deserialize, Serialize};

use crate::{
    cloud::{EndpointId, Peer, PeerId, PeerOptions, State, Tenure, Write},
    cluster::NodeName,
    operator::Why,
};

/// A peer that is wanted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub node: NodeName,
    pub options: PeerOptions,
    /// The node's SourceDestCheck is off, so the peer may be created.
    pub forwards: bool,
}

/// Which peers of ours that have no seat may be deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Prune {
    AllBut(BTreeSet<Ipv4Addr>),
    Only(BTreeSet<Ipv4Addr>),
}

impl Default for Prune {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

impl Prune {
    pub(crate) fn covers(&self, address: Ipv4Addr) -> bool {
        match self {
            Self::AllBut(spared) => !spared.contains(&address),
            Self::Only(doomed) => doomed.contains(&address),
        }
    }
}

/// The default is to leave everything alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Orders {
    pub seats: BTreeMap<Ipv4Addr, Seat>,
    pub prune: Prune,
    /// Peers with the wrong options whose turn it is.
    pub replace: BTreeSet<PeerId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum TaskId {
    // In order of work: an endpoint has room for few peers.
    Delete(PeerId),
    Tag(PeerId),
    Create(Ipv4Addr),
}

pub(super) struct Task {
    pub id: TaskId,
    pub address: Ipv4Addr,
    pub write: Write,
    pub why: Why,
}

/// Of the live peers at one address, the one to keep: ours before a stranger's, then the one that works.
pub(crate) fn best<'a>(
    peers: impl Iterator<Item = &'a Peer>,
    wanted: Option<PeerOptions>,
) -> Option<&'a Peer> {
    let alive = peers.filter(|peer| peer.state.is_alive());
    alive.max_by_key(|peer| {
        let usable = !matches!(peer.tenure, Tenure::Foreign(_));
        (
            usable,
            peer.tenure.is_ours(),
            peer.is_up(),
            peer.options == wanted,
            peer.state == State::Available,
            Reverse(&peer.id),
        )
    })
}

pub(super) fn tasks(
    endpoint: &EndpointId,
    tag: &str,
    orders: &Orders,
    peers: &[Peer],
    names: &BTreeMap<Ipv4Addr, NodeName>,
) -> Vec<Task> {
    let delete = |peer: &Peer, why| Task {
        id: TaskId::Delete(peer.id.clone()),
        address: peer.address,
        write: Write::DeletePeer {
            endpoint: endpoint.clone(),
            address: peer.address,
            peer: peer.id.clone(),
        },
        why,
    };
    let deletable = |peer: &&Peer| {
        peer.tenure.is_ours() && matches!(peer.state, State::Available | State::Failed)
    };
    let unseated = peers.iter().filter(deletable).filter(|peer| {
        !orders.seats.contains_key(&peer.address) && orders.prune.covers(peer.address)
    });
    let mut tasks: Vec<Task> = unseated
        .map(|peer| delete(peer, Why::Unwanted(names.get(&peer.address).cloned())))
        .collect();

    for (&address, seat) in &orders.seats {
        let node = || seat.node.clone();
        let here = || peers.iter().filter(|peer| peer.address == address);
        let kept = best(here(), Some(seat.options));
        for peer in here().filter(deletable) {
            tasks.extend(match (peer.options, kept) {
                _ if peer.state == State::Failed => Some(delete(peer, Why::Failed(node()))),
                (_, Some(kept)) if kept.id != peer.id => (kept.state == State::Available)
                    .then(|| delete(peer, Why::Duplicate(kept.id.clone()))),
                (Some(from), _) if from != seat.options && orders.replace.contains(&peer.id) => {
                    Some(delete(
                        peer,
                        Why::Replaced {
                            node: node(),
                            from,
                            to: seat.options,
                        },
                    ))
                }
                _ => None,
            });
        }
        match kept {
            Some(peer) if matches!(peer.tenure, Tenure::Untagged | Tenure::Inherited) => tasks
                .push(Task {
                    id: TaskId::Tag(peer.id.clone()),
                    address,
                    write: Write::TagPeer {
                        endpoint: endpoint.clone(),
                        address,
                        peer: peer.id.clone(),
                        tag: tag.to_owned(),
                    },
                    why: if peer.tenure == Tenure::Untagged {
                        Why::Adopted(node())
                    } else {
                        Why::Inherited(node())
                    },
                }),
            None if here().all(|peer| peer.state != State::Deleting) => tasks.push(Task {
                id: TaskId::Create(address),
                address,
                write: Write::CreatePeer {
                    endpoint: endpoint.clone(),
                    address,
                    options: seat.options,
                    tag: tag.to_owned(),
                },
                why: Why::Missing(node()),
            }),
            _ => {}
        }
    }
    tasks.sort_by(|a, b| a.id.cmp(&b.id));
    tasks
}
