//! Moving to a new local ASN one group at a time.
//!
//! Each step is worked out from what is observed. So a rollout resumes after a restart, stops at a
//! group that does not come up, and is undone by undoing the edit.

use std::{collections::BTreeMap, time::Duration};

use super::{
    group::Group,
    observed::GroupMemory,
    router_node::{Routers, SessionEvidence},
};
use crate::{Time, bgp::Asn, labels::selects, status::Cause};

/// A BGPSessionState does not say with which ASN its session is up. frr-k8s refreshes it when the
/// node's configuration changes, so it is believed only this long after a change.
const SESSION_STATE_LAG: Duration = Duration::from_secs(10);

pub(super) struct AsnRollout {
    /// The groups, each with the new ASN if it has had its turn, and else with the one that it has.
    pub groups: Vec<Group>,
    /// Set while some group has yet to move.
    pub progress: Option<Cause>,
    pub wake: Option<Time>,
}

pub(super) fn advance(
    mut groups: Vec<Group>,
    target: Asn,
    routers: &Routers,
    memory: &BTreeMap<String, GroupMemory>,
    now: Time,
) -> AsnRollout {
    for group in &mut groups {
        let has_had_its_turn = memory
            .get(&group.name)
            .is_some_and(|memory| memory.asn == Some(target));
        let moves = |asn| !group.held && (has_had_its_turn || group.has_no_session(routers, asn));
        group.wanted.asn = match group.stored_asn {
            Some(stored) if !moves(stored) => stored,
            Some(_) | None => target,
        };
    }
    let is_waiting = |group: &Group| !group.held && group.wanted.asn != target;
    let has_moved = |group: &&Group| !group.held && group.wanted.asn == target;
    let Some(next) = groups.iter().position(is_waiting) else {
        return AsnRollout {
            groups,
            progress: None,
            wake: None,
        };
    };

    let changed = |group: &Group| {
        memory
            .get(&group.name)
            .map(|memory| memory.changed)
            .unwrap_or_default()
    };
    let last_change = groups.iter().filter(has_moved).map(changed).max();
    let believable_at = last_change
        .map(|at| at + SESSION_STATE_LAG)
        .filter(|at| *at > now);
    let (is_believable, wake) = match routers.evidence {
        SessionEvidence::Unknown => (false, None),
        SessionEvidence::PeerListing { is_current } => (is_current, None),
        SessionEvidence::SessionStates | SessionEvidence::NoSource => {
            (believable_at.is_none(), believable_at)
        }
    };
    if is_believable
        && groups
            .iter()
            .filter(has_moved)
            .all(|group| group.is_established(routers))
    {
        groups[next].wanted.asn = target;
    }
    // A node has one ASN, so groups that share a node move together.
    while let Some(index) = groups
        .iter()
        .position(|group| is_waiting(group) && shares_a_node(group, &groups, target, routers))
    {
        groups[index].wanted.asn = target;
    }

    let waiting: Vec<String> = groups
        .iter()
        .filter(|group| is_waiting(group))
        .map(label)
        .collect();
    let not_up = groups
        .iter()
        .filter(has_moved)
        .filter(|group| !group.is_established(routers));
    let behind = not_up.map(label).collect();
    let progress = (!waiting.is_empty()).then_some(Cause::Rollout {
        asn: target,
        waiting,
        behind,
    });
    AsnRollout {
        groups,
        progress,
        wake,
    }
}

/// Whether one of the group's nodes is also in a group that has this ASN.
fn shares_a_node(group: &Group, groups: &[Group], asn: Asn, routers: &Routers) -> bool {
    group.nodes(routers).any(|router| {
        let mut with_asn = groups.iter().filter(|other| other.wanted.asn == asn);
        with_asn.any(|other| selects(&other.wanted.selector, &router.node.labels))
    })
}

fn label(group: &Group) -> String {
    group
        .zone
        .as_ref()
        .map_or(group.name.clone(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::{
        config::samples::{group, router, routers},
        samples::{ASN, NEW_ASN, NEW_OPTIONS},
    };

    const NOW: Time = Time::from_millis(100_000);

    fn three_groups() -> Vec<Group> {
        ["a", "b", "c"].map(group).into()
    }

    fn all_up() -> Routers {
        routers(vec![
            router(1, "a", &[true]),
            router(2, "b", &[true]),
            router(3, "c", &[true]),
        ])
    }

    /// The first group's object and peer have the new ASN.
    fn first_moved(is_up: bool) -> (Vec<Group>, Routers) {
        let (mut groups, mut routers) = (three_groups(), all_up());
        groups[0].stored_asn = Some(NEW_ASN);
        let session = &mut routers.nodes[0].sessions[0];
        session.peer.as_mut().unwrap().options = Some(NEW_OPTIONS);
        session.up = Some(is_up);
        (groups, routers)
    }

    fn asns(rollout: &AsnRollout) -> Vec<Asn> {
        rollout
            .groups
            .iter()
            .map(|group| group.wanted.asn)
            .collect()
    }

    fn advance_afresh(groups: Vec<Group>, routers: &Routers) -> AsnRollout {
        advance(groups, NEW_ASN, routers, &BTreeMap::new(), NOW)
    }

    #[test]
    fn without_an_edit_there_is_no_rollout() {
        let rollout = advance(three_groups(), ASN, &all_up(), &BTreeMap::new(), NOW);
        assert_eq!((asns(&rollout), rollout.progress), (vec![ASN; 3], None));
    }

    #[test]
    fn the_first_group_moves_alone() {
        let rollout = advance_afresh(three_groups(), &all_up());
        assert_eq!(asns(&rollout), [NEW_ASN, ASN, ASN]);
        let progress = Cause::Rollout {
            asn: NEW_ASN,
            waiting: vec!["b".into(), "c".into()],
            behind: vec!["a".into()],
        };
        assert_eq!(rollout.progress, Some(progress));
    }

    #[test]
    fn the_next_group_moves_once_the_last_is_up() {
        let (groups, routers) = first_moved(false);
        assert_eq!(asns(&advance_afresh(groups, &routers)), [NEW_ASN, ASN, ASN]);
        let (groups, routers) = first_moved(true);
        assert_eq!(
            asns(&advance_afresh(groups, &routers)),
            [NEW_ASN, NEW_ASN, ASN]
        );
    }

    #[test]
    fn nothing_moves_on_an_old_listing_or_on_none() {
        for evidence in [
            SessionEvidence::PeerListing { is_current: false },
            SessionEvidence::Unknown,
        ] {
            assert_eq!(
                asns(&advance_afresh(
                    three_groups(),
                    &Routers {
                        evidence,
                        ..all_up()
                    }
                )),
                [ASN; 3]
            );
        }
    }

    #[test]
    fn a_group_keeps_its_turn_though_its_object_still_has_the_old_asn() {
        let memory = [(
            "b".to_owned(),
            GroupMemory {
                asn: Some(NEW_ASN),
                ..GroupMemory::default()
            },
        )]
        .into();
        assert_eq!(
            asns(&advance(three_groups(), NEW_ASN, &all_up(), &memory, NOW)),
            [ASN, NEW_ASN, ASN]
        );
    }

    #[test]
    fn a_group_with_nothing_to_lose_moves_at_once_unless_it_is_held() {
        let (mut groups, mut routers) = (three_groups(), all_up());
        routers.nodes.truncate(1);
        groups[1].held = true;
        groups[0].stored_asn = None;
        assert_eq!(
            asns(&advance_afresh(groups, &routers)),
            [NEW_ASN, ASN, NEW_ASN]
        );
    }

    #[test]
    fn session_states_are_believed_only_a_while_after_a_change() {
        let (groups, mut routers) = first_moved(true);
        routers.evidence = SessionEvidence::SessionStates;
        let memory = [(
            "a".to_owned(),
            GroupMemory {
                changed: NOW,
                ..GroupMemory::default()
            },
        )]
        .into();
        let later = NOW + SESSION_STATE_LAG;

        let early = advance(groups.clone(), NEW_ASN, &routers, &memory, NOW);
        assert_eq!(
            (asns(&early), early.wake),
            (vec![NEW_ASN, ASN, ASN], Some(later))
        );
        assert_eq!(
            asns(&advance(groups, NEW_ASN, &routers, &memory, later)),
            [NEW_ASN, NEW_ASN, ASN]
        );
    }

    #[test]
    fn groups_that_share_a_node_move_together() {
        let mut groups = three_groups();
        groups[2].wanted.selector = groups[0].wanted.selector.clone();
        assert_eq!(
            asns(&advance_afresh(groups, &all_up())),
            [NEW_ASN, ASN, NEW_ASN]
        );
    }
}
