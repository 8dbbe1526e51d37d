//! The writes that would make one endpoint's peers as desired. The machine decides when to send them.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::{
    cloud::{Ownership, Peer, PeerId, PeerSetId, State, aws::Write, preferred_peer},
    cluster::NodeName,
    operator::messages::{DesiredPeer, DesiredPeers, WriteReason},
};

/// Tasks are done in this order. Deletes go first, because an endpoint has room for few peers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum TaskId {
    Delete(PeerId),
    Tag(PeerId),
    Create(Ipv4Addr),
}

#[derive(Debug)]
pub(super) struct Task {
    pub id: TaskId,
    pub address: Ipv4Addr,
    pub write: Write,
    pub why: WriteReason,
}

pub(super) struct Inputs<'a> {
    pub endpoint: &'a PeerSetId,
    /// The tag for new and adopted peers.
    pub tag: &'a str,
    pub desired: &'a DesiredPeers,
    pub peers: &'a [Peer],
    /// The node that each address last belonged to.
    pub nodes: &'a BTreeMap<Ipv4Addr, NodeName>,
}

pub(super) fn tasks(inputs: &Inputs) -> Vec<Task> {
    let mut tasks = Vec::new();
    for peer in inputs.peers.iter().filter(|peer| may_delete(peer)) {
        if inputs.desired.removes(peer.address) {
            let node = inputs.nodes.get(&peer.address).cloned();
            tasks.push(delete(inputs, peer, WriteReason::Unwanted(node)));
        }
    }
    for (&address, desired) in &inputs.desired.peers {
        tasks.extend(tasks_at(inputs, address, desired));
    }
    tasks.sort_by(|a, b| a.id.cmp(&b.id));
    tasks
}

/// The tasks that leave exactly one good peer at the address.
fn tasks_at(inputs: &Inputs, address: Ipv4Addr, desired: &DesiredPeer) -> Vec<Task> {
    let here = || inputs.peers.iter().filter(|peer| peer.address == address);
    let kept = preferred_peer(here(), Some(desired.options));

    let mut tasks = Vec::new();
    for peer in here().filter(|peer| may_delete(peer)) {
        if let Some(why) = reason_to_delete(inputs, peer, kept, desired) {
            tasks.push(delete(inputs, peer, why));
        }
    }
    match kept {
        Some(peer) if peer.needs_our_tag() => tasks.push(adopt(inputs, peer, desired)),
        // A peer that is being deleted still holds its address.
        None if here().all(|peer| peer.state != State::Deleting) => {
            tasks.push(create(inputs, address, desired))
        }
        Some(_) | None => {}
    }
    tasks
}

fn reason_to_delete(
    inputs: &Inputs,
    peer: &Peer,
    kept: Option<&Peer>,
    desired: &DesiredPeer,
) -> Option<WriteReason> {
    if peer.state == State::Failed {
        return Some(WriteReason::Failed(desired.node.clone()));
    }
    if let Some(kept) = kept.filter(|kept| kept.id != peer.id) {
        // The duplicate stays until the peer that is kept can take over.
        return (kept.state == State::Available).then(|| WriteReason::Duplicate(kept.id.clone()));
    }
    let from = peer.options.filter(|options| *options != desired.options)?;
    let has_its_turn = inputs.desired.replace.contains(&peer.id);
    has_its_turn.then(|| WriteReason::Replaced {
        node: desired.node.clone(),
        from,
        to: desired.options,
    })
}

/// EC2 refuses to delete a peer that is still pending.
fn may_delete(peer: &Peer) -> bool {
    peer.is_ours() && matches!(peer.state, State::Available | State::Failed)
}

fn delete(inputs: &Inputs, peer: &Peer, why: WriteReason) -> Task {
    let write = Write::DeletePeer {
        endpoint: inputs.endpoint.clone(),
        address: peer.address,
        peer: peer.id.clone(),
    };
    Task {
        id: TaskId::Delete(peer.id.clone()),
        address: peer.address,
        write,
        why,
    }
}

fn adopt(inputs: &Inputs, peer: &Peer, desired: &DesiredPeer) -> Task {
    let write = Write::TagPeer {
        endpoint: inputs.endpoint.clone(),
        address: peer.address,
        peer: peer.id.clone(),
        tag: inputs.tag.to_owned(),
    };
    let why = if peer.ownership == Ownership::Untagged {
        WriteReason::Adopted(desired.node.clone())
    } else {
        WriteReason::Inherited(desired.node.clone())
    };
    Task {
        id: TaskId::Tag(peer.id.clone()),
        address: peer.address,
        write,
        why,
    }
}

fn create(inputs: &Inputs, address: Ipv4Addr, desired: &DesiredPeer) -> Task {
    let write = Write::CreatePeer {
        endpoint: inputs.endpoint.clone(),
        address,
        options: desired.options,
        tag: inputs.tag.to_owned(),
    };
    Task {
        id: TaskId::Create(address),
        address,
        write,
        why: WriteReason::Missing(desired.node.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::{
        messages::Prune,
        samples::{NEW_OPTIONS, OPTIONS, address, peer},
    };

    fn wanting_one_peer() -> DesiredPeers {
        let desired = DesiredPeer {
            node: "node-1".into(),
            options: OPTIONS,
            forwards: true,
            is_refused: false,
            instance: None,
        };
        DesiredPeers {
            peers: [(address(1), desired)].into(),
            ..DesiredPeers::none()
        }
    }

    fn describe(desired: &DesiredPeers, peers: &[Peer]) -> Vec<String> {
        let inputs = Inputs {
            endpoint: &"rse".into(),
            tag: "us",
            desired,
            peers,
            nodes: &BTreeMap::new(),
        };
        tasks(&inputs)
            .iter()
            .map(|task| format!("{:?} {:?}", task.id, task.why))
            .collect()
    }

    fn in_state(state: State, id: &str) -> Peer {
        Peer {
            state,
            bgp_up: Some(false),
            ..peer(id, 1)
        }
    }

    #[test]
    fn a_good_peer_needs_nothing() {
        assert!(describe(&wanting_one_peer(), &[peer("a", 1)]).is_empty());
    }

    #[test]
    fn an_unwanted_peer_is_deleted_before_a_missing_one_is_created() {
        let tasks = describe(&wanting_one_peer(), &[peer("old", 2)]);
        assert_eq!(
            tasks,
            [
                "Delete(old) Unwanted(None)",
                "Create(10.0.0.1) Missing(node-1)"
            ]
        );
    }

    #[test]
    fn an_unwanted_peer_stays_if_it_is_spared_pending_or_not_ours() {
        let spared = DesiredPeers {
            prune: Prune::AllBut([address(1)].into()),
            ..DesiredPeers::default()
        };
        assert!(describe(&spared, &[peer("a", 1)]).is_empty());
        assert!(describe(&DesiredPeers::default(), &[peer("a", 1)]).is_empty());

        let untagged = Peer {
            ownership: Ownership::Untagged,
            ..peer("b", 1)
        };
        assert!(
            describe(
                &DesiredPeers::none(),
                &[in_state(State::Pending, "a"), untagged]
            )
            .is_empty()
        );
    }

    #[test]
    fn a_failed_peer_is_replaced_and_a_deleting_one_is_waited_for() {
        let tasks = describe(&wanting_one_peer(), &[in_state(State::Failed, "a")]);
        assert_eq!(
            tasks,
            [
                "Delete(a) Failed(node-1)",
                "Create(10.0.0.1) Missing(node-1)"
            ]
        );
        assert!(describe(&wanting_one_peer(), &[in_state(State::Deleting, "a")]).is_empty());
    }

    #[test]
    fn of_duplicates_the_one_with_the_session_is_kept() {
        let peers = [in_state(State::Available, "a"), peer("b", 1)];
        assert_eq!(
            describe(&wanting_one_peer(), &peers),
            ["Delete(a) Duplicate(b)"]
        );
    }

    #[test]
    fn a_duplicate_stays_while_the_better_peer_is_pending() {
        let outdated = Peer {
            options: Some(NEW_OPTIONS),
            ..in_state(State::Available, "a")
        };
        assert!(
            describe(
                &wanting_one_peer(),
                &[outdated, in_state(State::Pending, "b")]
            )
            .is_empty()
        );
    }

    #[test]
    fn an_outdated_peer_is_deleted_only_in_its_turn() {
        let outdated = [Peer {
            options: Some(NEW_OPTIONS),
            ..peer("a", 1)
        }];
        let mut desired = wanting_one_peer();
        assert!(describe(&desired, &outdated).is_empty());

        desired.replace.insert("a".into());
        assert!(describe(&desired, &outdated)[0].starts_with("Delete(a) Replaced"));
        assert!(
            describe(
                &desired,
                &[Peer {
                    options: None,
                    ..peer("a", 1)
                }]
            )
            .is_empty()
        );
    }

    #[test]
    fn only_a_peer_that_nobody_else_owns_is_tagged() {
        let owned = |ownership| {
            describe(
                &wanting_one_peer(),
                &[Peer {
                    ownership,
                    ..peer("a", 1)
                }],
            )
        };
        assert_eq!(owned(Ownership::Untagged), ["Tag(a) Adopted(node-1)"]);
        assert_eq!(owned(Ownership::Inherited), ["Tag(a) Inherited(node-1)"]);
        assert!(owned(Ownership::Foreign("them".into())).is_empty());
    }
}
