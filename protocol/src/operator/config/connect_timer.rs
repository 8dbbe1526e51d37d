//! Which neighbors get a short connect timer.
//!
//! A node whose peer is being replaced dials in vain, and FRR 8 then waits two minutes. But frr-k8s
//! refuses a new timer for a neighbor that a node has already. So the timer is set for new neighbors,
//! and for those whose sessions a rollout drops anyway.

use std::collections::BTreeMap;

use super::{group::Group, observed::Observed};
use crate::{
    bgp::Timer,
    cluster::{NODES, frr::Stored},
    labels::selects,
};

const CONNECT_TIME: Timer = Timer(5);

pub(super) fn set(observed: &Observed, groups: &mut [Group], bfd_needs_rollout: bool) {
    let nodes = || observed.facts.nodes.values();
    let nodes_are_unknown = !observed.facts.is_listed(&NODES);
    // Ours count whichever group they belong to, so that no two groups come to disagree.
    let is_in_use = |stored: &&Stored| {
        let selector = &stored.router.selector;
        !selector.has_expressions()
            || nodes_are_unknown
            || nodes().any(|node| selector.matches(&node.labels))
    };
    let ours = observed.our_frr_objects().map(|(_, stored)| stored);
    let ours: Vec<&Stored> = ours.filter(is_in_use).collect();

    for group in groups {
        let wanted = group.wanted.router();
        let shares_a_node = |stored: &&Stored| {
            let mut own = nodes().filter(|node| selects(&group.wanted.selector, &node.labels));
            nodes_are_unknown || own.any(|node| stored.router.selector.matches(&node.labels))
        };
        let mut times = BTreeMap::new();
        for neighbor in &group.wanted.neighbors {
            let stays = |stored: &&Stored| {
                stored.router.has_neighbor(&neighbor.address)
                    && !stored.router.needs_reset_for(&wanted, bfd_needs_rollout)
            };
            let others = observed
                .frr_objects
                .values()
                .filter(stays)
                .filter(shares_a_node);
            let time = match ours.iter().copied().filter(stays).chain(others).next() {
                Some(stored) => stored.router.connect_time(&neighbor.address),
                None => Some(CONNECT_TIME),
            };
            times.extend(time.map(|time| (neighbor.address, time)));
        }
        group.wanted.connect_times = times;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::{
        config::samples::{Cluster, group},
        samples::NEW_ASN,
    };

    fn timer_of(cluster: &Cluster, group: Group) -> Option<Timer> {
        let mut groups = [group];
        set(&cluster.observed(), &mut groups, false);
        groups[0].wanted.connect_times.values().next().copied()
    }

    #[test]
    fn a_working_session_is_left_without_it_until_a_rollout_drops_that_anyway() {
        let mut cluster = Cluster::with_nodes(&[(1, "a")]);
        assert_eq!(timer_of(&cluster, group("a")), Some(CONNECT_TIME));

        cluster.store_group(&group("a"));
        assert_eq!(timer_of(&cluster, group("a")), None);

        let mut edited = group("a");
        edited.wanted.asn = NEW_ASN;
        assert_eq!(timer_of(&cluster, edited), Some(CONNECT_TIME));
    }

    #[test]
    fn someone_elses_timer_for_the_same_neighbor_is_taken_over_only_on_a_shared_node() {
        let mut cluster = Cluster::with_nodes(&[(1, "a"), (2, "b")]);
        let mut foreign = group("a");
        let neighbor = foreign.wanted.neighbors[0].address;
        foreign.wanted.connect_times.insert(neighbor, Timer(10));
        cluster.store_managed_by("someone else", &foreign);
        assert_eq!(timer_of(&cluster, group("a")), Some(Timer(10)));
        assert_eq!(timer_of(&cluster, group("b")), Some(CONNECT_TIME));
    }
}
