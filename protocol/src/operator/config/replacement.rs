//! Which outdated peers may be replaced now. A peer cannot be edited without dropping its session.

use std::collections::{BTreeMap, BTreeSet};

use super::router_node::{ExpectedSession, RouterNode, Routers, SessionEvidence};
use crate::{
    cloud::{Peer, PeerId, PeerOptions},
    cluster::NodeName,
};

/// `options` has what the peers of each node should be like, for the nodes whose FRRConfigurations
/// are as wanted. A session is dropped only if `may_drop_sessions`.
pub(super) fn due(
    routers: &Routers,
    options: &BTreeMap<&NodeName, PeerOptions>,
    may_drop_sessions: bool,
) -> BTreeSet<PeerId> {
    let mut due = BTreeSet::new();
    // The working peers that are their node's only one.
    let mut only_peers = Vec::new();
    for router in &routers.nodes {
        let Some(&wanted) = options.get(&router.name) else {
            continue;
        };
        let sessions = own_sessions(router);
        let mut working = Vec::new();
        for peer in sessions.iter().filter_map(|session| session.peer.as_ref()) {
            match cost_of_replacing(peer, wanted, routers) {
                Some(Cost::Nothing) => _ = due.insert(peer.id.clone()),
                Some(Cost::ASession) if may_drop_sessions => working.push(peer),
                Some(Cost::ASession) | None => {}
            }
        }
        // One that has already been asked for keeps its turn.
        let Some(next) = working
            .into_iter()
            .min_by_key(|peer| !routers.being_replaced.contains(&peer.id))
        else {
            continue;
        };
        if sessions.len() == 1 {
            only_peers.push((router, next, wanted));
        } else if sessions
            .iter()
            .all(|session| session.peer.is_some() && stays_up(router, session, &due))
            && server_keeps_a_path(router, next, routers, &due)
        {
            due.insert(next.id.clone());
        }
    }

    let next = only_peers
        .into_iter()
        .min_by_key(|(_, peer, _)| !routers.being_replaced.contains(&peer.id));
    if let Some((router, peer, wanted)) = next
        && may_cut_off(router, routers, wanted, &due)
    {
        due.insert(peer.id.clone());
    }
    due
}

enum Cost {
    Nothing,
    ASession,
}

/// `None` if the peer is not ours to replace, is not outdated, or the listing is too old to tell.
fn cost_of_replacing(peer: &Peer, wanted: PeerOptions, routers: &Routers) -> Option<Cost> {
    let options = peer
        .options
        .filter(|options| peer.is_ours() && *options != wanted)?;
    if options.asn != wanted.asn {
        // The node has the new ASN already, so this peer can have no session.
        return Some(Cost::Nothing);
    }
    if routers.evidence == SessionEvidence::Unknown || routers.listing_is_current != Some(true) {
        return routers
            .being_replaced
            .contains(&peer.id)
            .then_some(Cost::Nothing);
    }
    Some(if peer.is_up() {
        Cost::ASession
    } else {
        Cost::Nothing
    })
}

/// The node's wanted sessions that a rollout can bring up.
fn own_sessions(router: &RouterNode) -> Vec<&ExpectedSession> {
    router
        .wanted_sessions()
        .filter(|session| router.can_bring_up(session))
        .collect()
}

fn stays_up(router: &RouterNode, session: &ExpectedSession, due: &BTreeSet<PeerId>) -> bool {
    router.can_rely_on(session) && !is_due(session, due)
}

fn is_due(session: &ExpectedSession, due: &BTreeSet<PeerId>) -> bool {
    session
        .peer
        .as_ref()
        .is_some_and(|peer| due.contains(&peer.id))
}

/// A node with one peer on each of two route servers must not lose its path to one along with all
/// the other nodes.
fn server_keeps_a_path(
    router: &RouterNode,
    peer: &Peer,
    routers: &Routers,
    due: &BTreeSet<PeerId>,
) -> bool {
    let is_over = |session: &ExpectedSession, id: &PeerId| {
        session.peer.as_ref().is_some_and(|own| own.id == *id)
    };
    let Some(session) = router
        .sessions
        .iter()
        .find(|session| is_over(session, &peer.id))
    else {
        return true;
    };
    let audience = session.audience();
    let remains = |node: &RouterNode, other: &ExpectedSession| {
        let is_going = routers
            .being_replaced
            .iter()
            .chain([&peer.id])
            .any(|id| is_over(other, id));
        other.audience() == audience && !is_going && stays_up(node, other, due)
    };
    let has_a_path = |node: &RouterNode| node.sessions.iter().any(|other| remains(node, other));
    let mut announcing = routers
        .nodes
        .iter()
        .filter(|node| !node.is_out_of_service && !node.is_draining() && !node.is_withdrawn);
    has_a_path(router)
        || announcing.any(has_a_path)
        || !routers.another_could_serve(&audience, router)
}

/// Nodes with a single session go one at a time, and only while another node announces.
fn may_cut_off(
    router: &RouterNode,
    routers: &Routers,
    wanted: PeerOptions,
    due: &BTreeSet<PeerId>,
) -> bool {
    let others = || {
        routers
            .nodes
            .iter()
            .filter(|other| other.name != router.name)
    };
    let is_alone = others().all(|other| {
        !other
            .sessions
            .iter()
            .any(|session| other.can_bring_up(session))
    });
    if is_alone {
        return true;
    }
    // That includes a node over the quota, since the next node might not get its peer back either.
    let awaits_its_session = |other: &RouterNode| {
        let [only] = own_sessions(other)[..] else {
            return false;
        };
        let options = only.peer.as_ref().and_then(|peer| peer.options);
        !other.is_out_of_service
            && !other.can_rely_on(only)
            && options.is_none_or(|options| options.liveness == wanted.liveness)
    };
    let loses_its_session =
        |other: &RouterNode| matches!(&other.sessions[..], [only] if is_due(only, due));
    let one_is_cut_off = routers
        .nodes
        .iter()
        .any(|other| awaits_its_session(other) || loses_its_session(other));
    let covers = |other: &RouterNode| {
        let announces = !other.is_out_of_service && !other.is_draining() && !other.is_withdrawn;
        announces
            && other
                .sessions
                .iter()
                .any(|session| stays_up(other, session, due))
    };
    !one_is_cut_off && others().any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bgp::Liveness,
        operator::{
            config::samples::{router, routers},
            samples::{NEW_OPTIONS, OPTIONS},
        },
    };

    const WITH_BFD: PeerOptions = PeerOptions {
        liveness: Liveness::Bfd,
        ..OPTIONS
    };

    /// The IDs, which are the node's number and the session's index.
    fn due_for(routers: &Routers, wanted: PeerOptions) -> Vec<String> {
        let options = routers.nodes.iter().map(|router| (&router.name, wanted));
        due(routers, &options.collect(), true)
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    fn with_bfd(mut router: RouterNode, session: usize) -> RouterNode {
        router.sessions[session].peer.as_mut().unwrap().options = Some(WITH_BFD);
        router
    }

    #[test]
    fn nothing_is_due_before_the_nodes_own_configuration_has_changed() {
        let routers = routers(vec![router(1, "a", &[true, true])]);
        assert!(due(&routers, &BTreeMap::new(), true).is_empty());
        assert!(due_for(&routers, OPTIONS).is_empty());
    }

    #[test]
    fn nodes_with_one_peer_on_each_of_two_route_servers_take_turns() {
        let on_two_servers = |number| {
            let mut router = router(number, "a", &[true, true]);
            router.sessions[1].server = Some("second".into());
            router
        };
        let routers = routers(vec![on_two_servers(1), on_two_servers(2)]);
        assert_eq!(due_for(&routers, WITH_BFD), ["1-0"]);
    }

    #[test]
    fn every_peer_with_another_asn_is_due_at_once() {
        assert_eq!(
            due_for(&routers(vec![router(1, "a", &[true, true])]), NEW_OPTIONS),
            ["1-0", "1-1"]
        );
    }

    #[test]
    fn each_node_gives_up_one_session_and_only_while_all_of_its_sessions_are_up() {
        let waiting = with_bfd(router(2, "a", &[false, true]), 0);
        let halfway = with_bfd(router(3, "a", &[true, true]), 0);
        assert_eq!(
            due_for(
                &routers(vec![router(1, "a", &[true, true]), waiting, halfway]),
                WITH_BFD
            ),
            ["1-0", "3-1"]
        );
    }

    #[test]
    fn a_peer_without_a_session_goes_first() {
        assert_eq!(
            due_for(&routers(vec![router(1, "a", &[true, false])]), WITH_BFD),
            ["1-1"]
        );
    }

    #[test]
    fn a_peer_keeps_its_turn_and_an_old_listing_gives_no_new_one() {
        let mut routers = routers(vec![
            router(1, "a", &[true, true]),
            router(2, "a", &[true, true]),
        ]);
        routers.being_replaced.insert("1-1".into());
        assert_eq!(due_for(&routers, WITH_BFD), ["1-1", "2-0"]);
        routers.listing_is_current = Some(false);
        assert_eq!(due_for(&routers, WITH_BFD), ["1-1"]);
    }

    #[test]
    fn nodes_with_one_session_go_one_at_a_time() {
        let with_first = |first| {
            routers(vec![
                first,
                router(2, "a", &[true]),
                router(3, "a", &[true]),
            ])
        };
        assert_eq!(
            due_for(&with_first(router(1, "a", &[true])), WITH_BFD),
            ["1-0"]
        );
        assert_eq!(
            due_for(&with_first(router(1, "a", &[false])), WITH_BFD),
            ["1-0"]
        );
        assert!(due_for(&with_first(with_bfd(router(1, "a", &[false]), 0)), WITH_BFD).is_empty());
        assert_eq!(
            due_for(&with_first(with_bfd(router(1, "a", &[true]), 0)), WITH_BFD),
            ["2-0"]
        );
    }

    #[test]
    fn the_last_working_session_is_given_up_only_by_the_only_node() {
        assert_eq!(
            due_for(&routers(vec![router(1, "a", &[true])]), WITH_BFD),
            ["1-0"]
        );
        let down = with_bfd(with_bfd(router(2, "a", &[false, false]), 0), 1);
        assert!(due_for(&routers(vec![router(1, "a", &[true]), down]), WITH_BFD).is_empty());
    }
}
