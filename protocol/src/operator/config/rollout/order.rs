//! Which nodes may take their new settings now.
//!
//! Each choice is made from what is observed. So a rollout resumes after a restart, halts at a node
//! that does not come back, and is undone by undoing the edit.

use std::collections::BTreeSet;

use crate::{
    bgp::{Asn, Timer},
    cluster::NodeName,
    operator::config::router_node::Audience,
};

/// What a node does for the traffic, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    /// No rollout can give it a session.
    CannotPeer,
    Down,
    /// It has a session, and announces nothing.
    Silent,
    /// It carries traffic, or may, but cannot stand in for another node.
    Partial,
    /// It announces every prefix.
    Covers,
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub name: NodeName,
    pub health: Health,
    /// The audiences that get every prefix from it.
    pub serves: BTreeSet<Audience>,
    /// Its audiences that another node is meant to serve too.
    pub needs: BTreeSet<Audience>,
    /// It still has the old settings.
    pub is_outdated: bool,
    /// Somebody else's FRRConfiguration would refuse it the new ones.
    pub is_stuck: bool,
    /// It is not Ready, or is stopped.
    pub is_out_of_service: bool,
    /// It is to announce nothing, so its routes are not waited for.
    pub is_draining: bool,
    /// It has no session only because its peers are still being made.
    pub awaits_peers: bool,
    /// It was chosen last time, and the write for that may be in flight.
    pub was_chosen: bool,
    /// A write to one of its old objects may still take effect.
    pub is_being_written: bool,
    /// Its ASN, whether it runs BFD, and its hold time. They tell one edit's settings from another's.
    pub settings: (Option<Asn>, bool, Option<Timer>),
}

impl Candidate {
    fn carries(&self) -> bool {
        self.health >= Health::Partial
    }

    /// Whether it has the new settings, and the rollout has to wait for it.
    pub fn is_awaited(&self) -> bool {
        !self.is_outdated
            && !self.is_out_of_service
            && !self.is_draining
            && !matches!(self.health, Health::CannotPeer | Health::Covers)
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Choice {
    pub nodes: Vec<NodeName>,
    /// The nodes that wait because no other would carry their traffic.
    pub uncovered: Vec<NodeName>,
}

/// The candidates' health must be newer than the last change of their settings.
pub(super) fn choose(all: &[Candidate]) -> Choice {
    let movable = all.iter().filter(|node| node.is_outdated && !node.is_stuck);
    let (free, rest): (Vec<_>, Vec<_>) = movable.partition(|node| goes_out_of_turn(node, all));
    let mut choice = Choice {
        nodes: names(free),
        uncovered: Vec::new(),
    };
    if !choice.nodes.is_empty()
        || all
            .iter()
            .any(|node| node.is_awaited() || node.awaits_peers)
    {
        return choice;
    }

    let is_covered = |node: &Candidate| {
        let covers = || {
            let others = all.iter().filter(|other| other.name != node.name);
            others.filter(|other| other.health == Health::Covers)
        };
        let is_served = |audience| covers().any(|other| other.serves.contains(audience));
        covers().next().is_some() && node.needs.iter().all(is_served)
    };
    // A node that such a write is taking out still looks as if it could stand in for another.
    let is_writing = all.iter().any(|node| node.is_being_written);
    let rest = rest
        .into_iter()
        .filter(|node| node.was_chosen || !is_writing);
    // A node that is down already goes last, since it might not come back and would halt the rest.
    let (mut carrying, mut idle): (Vec<_>, Vec<_>) = rest.partition(|node| node.carries());
    carrying.sort_by_key(|node| (!node.was_chosen, node.health));
    idle.sort_by_key(|node| !node.was_chosen);
    if idle.first().is_some_and(|node| node.was_chosen) {
        // Its sessions may be down because of our write, whose reply has yet to come.
        idle.retain(|node| node.was_chosen);
        choice.nodes = names(idle);
    } else if let Some(node) = carrying.iter().find(|node| is_covered(node)) {
        choice.nodes.push(node.name.clone());
    } else if let Some(first) = idle.first() {
        // With no node announcing, the routes may be hidden and not gone. So one goes first.
        choice.nodes = if is_covered(first) {
            names(idle)
        } else {
            vec![first.name.clone()]
        };
    } else if let [only] = carrying[..]
        && all
            .iter()
            .all(|other| other.name == only.name || other.health == Health::CannotPeer)
    {
        choice.nodes.push(only.name.clone());
    } else {
        choice.uncovered = names(carrying);
    }
    choice
}

/// Whether moving the node costs nothing, and needs to wait for no other.
fn goes_out_of_turn(node: &Candidate, all: &[Candidate]) -> bool {
    if node.carries() {
        return false;
    }
    let no_session_is_up = all.iter().all(|other| other.health <= Health::Down);
    let mut carrying = all.iter().filter(|other| other.carries()).peekable();
    let was_broken_by_an_edit =
        carrying.peek().is_some() && carrying.all(|other| other.settings != node.settings);
    node.is_out_of_service
        || node.health == Health::CannotPeer
        || no_session_is_up
        || was_broken_by_an_edit
}

fn names(nodes: Vec<&Candidate>) -> Vec<NodeName> {
    nodes.into_iter().map(|node| node.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::{Health::*, *};

    fn old(name: &str, health: Health) -> Candidate {
        Candidate {
            name: name.into(),
            health,
            serves: BTreeSet::new(),
            needs: BTreeSet::new(),
            is_outdated: true,
            is_stuck: false,
            is_out_of_service: false,
            is_draining: false,
            was_chosen: false,
            is_being_written: false,
            awaits_peers: false,
            settings: (Some(Asn(1)), false, None),
        }
    }

    fn new(name: &str, health: Health) -> Candidate {
        Candidate {
            is_outdated: false,
            settings: (Some(Asn(2)), false, None),
            ..old(name, health)
        }
    }

    fn dead(node: Candidate) -> Candidate {
        Candidate {
            is_out_of_service: true,
            ..node
        }
    }

    fn chosen(all: &[Candidate]) -> Vec<String> {
        choose(all).nodes.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn one_node_goes_and_the_next_waits_until_its_routes_are_back() {
        assert_eq!(chosen(&[old("a", Covers), old("b", Covers)]), ["a"]);
        for health in [Down, Silent, Partial] {
            assert!(chosen(&[new("a", health), old("b", Covers), old("c", Covers)]).is_empty());
        }
        assert_eq!(
            chosen(&[new("a", Covers), old("b", Covers), old("c", Covers)]),
            ["b"]
        );
    }

    #[test]
    fn the_turn_passes_to_no_other_node_while_a_write_may_still_take_effect() {
        let first = |is_being_written| Candidate {
            was_chosen: true,
            is_being_written,
            ..old("a", Covers)
        };
        assert!(chosen(&[first(true), old("b", Partial)]).is_empty());
        assert_eq!(chosen(&[first(false), old("b", Partial)]), ["b"]);
    }

    #[test]
    fn a_dead_node_goes_at_once_and_holds_up_no_other() {
        assert_eq!(
            chosen(&[old("a", Covers), old("b", Covers), dead(old("c", Down))]),
            ["c"]
        );
        assert_eq!(
            chosen(&[old("a", Covers), old("b", Covers), dead(new("c", Down))]),
            ["a"]
        );
    }

    #[test]
    fn the_last_node_that_announces_waits_unless_no_other_ever_could() {
        let waiting = choose(&[old("a", Covers), dead(new("b", Down))]);
        assert_eq!(
            waiting,
            Choice {
                nodes: Vec::new(),
                uncovered: vec!["a".into()]
            }
        );
        assert_eq!(chosen(&[old("a", Covers), new("b", CannotPeer)]), ["a"]);
        assert_eq!(chosen(&[old("a", Covers)]), ["a"]);
    }

    #[test]
    fn a_node_that_was_down_already_goes_last_unless_it_is_needed_as_cover() {
        assert_eq!(
            chosen(&[old("a", Down), old("b", Covers), old("c", Covers)]),
            ["b"]
        );
        assert_eq!(chosen(&[old("a", Covers), old("b", Down)]), ["b"]);
    }

    #[test]
    fn a_drained_node_covers_no_other_and_is_not_waited_for() {
        let drained = |node| Candidate {
            is_draining: true,
            ..node
        };
        assert_eq!(
            chosen(&[old("a", Covers), drained(old("b", Silent))]),
            ["b"]
        );
        assert!(chosen(&[old("a", Covers), drained(new("b", Silent))]).is_empty());
        assert_eq!(
            chosen(&[
                old("a", Covers),
                drained(new("b", Silent)),
                old("c", Covers)
            ]),
            ["a"]
        );
    }

    #[test]
    fn a_node_waits_for_a_cover_with_each_of_its_audiences() {
        let ipv6 = BTreeSet::from([Audience {
            server: None,
            is_ipv6: true,
        }]);
        let a = Candidate {
            needs: ipv6.clone(),
            ..old("a", Covers)
        };
        assert!(chosen(&[a.clone(), new("b", Covers)]).is_empty());
        let b = Candidate {
            serves: ipv6,
            ..new("b", Covers)
        };
        assert_eq!(chosen(&[a, b]), ["a"]);
    }

    #[test]
    fn no_node_goes_while_another_waits_for_its_peers() {
        let waiting = Candidate {
            awaits_peers: true,
            ..old("c", Down)
        };
        assert!(chosen(&[old("a", Covers), old("b", Covers), waiting]).is_empty());
    }

    #[test]
    fn a_node_that_an_earlier_edit_broke_goes_first() {
        let broken = Candidate {
            settings: (Some(Asn(9)), false, None),
            ..old("c", Down)
        };
        assert_eq!(chosen(&[old("a", Covers), old("b", Covers), broken]), ["c"]);
    }

    #[test]
    fn all_go_together_only_if_no_session_is_up() {
        assert_eq!(chosen(&[old("a", Down), old("b", Down)]), ["a", "b"]);
        assert_eq!(chosen(&[old("a", Silent), old("b", Silent)]), ["a"]);
    }

    #[test]
    fn a_choice_stands_and_a_stuck_node_is_passed_over() {
        let earlier = Candidate {
            was_chosen: true,
            ..old("b", Covers)
        };
        assert_eq!(chosen(&[old("a", Covers), earlier]), ["b"]);
        let already_down = Candidate {
            was_chosen: true,
            ..old("c", Down)
        };
        assert_eq!(
            chosen(&[old("a", Covers), old("b", Covers), already_down]),
            ["c"]
        );
        let stuck = Candidate {
            is_stuck: true,
            ..old("a", Covers)
        };
        assert_eq!(chosen(&[stuck, old("b", Covers)]), ["b"]);
    }
}
