//! Specs that look like mistakes, and the groups whose objects are therefore left as they are.

use super::{group::Group, observed::Observed, router_node::Routers};
use crate::{api::ConfigSpec, bgp::first_disagreement, cluster::Selector, status::Cause};

/// Groups whose objects stay as they are, because the spec looks like a mistake.
#[derive(Debug, PartialEq)]
pub(super) struct Hold {
    /// Indexes into the groups.
    pub groups: Vec<usize>,
    /// `None` if another condition says why, or if it is not known yet that there is a mistake.
    pub cause: Option<Cause>,
}

pub(super) fn holds(
    observed: &Observed,
    spec: &ConfigSpec,
    groups: &[Group],
    routers: &Routers,
) -> Vec<Hold> {
    let mut holds = Vec::new();
    let mut neighbors = groups.iter().flat_map(|group| &group.wanted.neighbors);
    // A declared neighbor may be a route reflector, but a cloud's router speaks only eBGP.
    if spec.cloud().is_some() && neighbors.any(|neighbor| neighbor.asn == spec.local_asn) {
        holds.push(Hold {
            groups: (0..groups.len()).collect(),
            cause: Some(Cause::SameAsn(spec.local_asn)),
        });
    }
    for second in 0..groups.len() {
        holds.extend(
            (0..second).find_map(|first| hold_for_clash(observed, groups, first, second, routers)),
        );
    }
    holds.extend(hold_for_empty_selectors(observed, spec, groups, routers));
    if observed.cloud.lacks_a_server() {
        let existing = (0..groups.len())
            .filter(|index| observed.frr_objects.contains_key(&groups[*index].name));
        holds.push(Hold {
            groups: existing.collect(),
            cause: None,
        });
    }
    holds
}

/// Two groups select one node, and give one neighbor different settings.
fn hold_for_clash(
    observed: &Observed,
    groups: &[Group],
    first: usize,
    second: usize,
    routers: &Routers,
) -> Option<Hold> {
    let (a, b) = (&groups[first], &groups[second]);
    let neighbor = first_disagreement(&a.wanted.neighbors, &b.wanted.neighbors)?;
    let shared = a.nodes(routers).find(|router| b.selects(router))?;
    // Either may be the one that was edited, so neither is changed. The first may still be created.
    let held = if observed.frr_objects.contains_key(&a.name) {
        vec![first, second]
    } else {
        vec![second]
    };
    let cause = Cause::ClashingGroups {
        first: first + 1,
        second: second + 1,
        node: shared.name.clone(),
        neighbor,
    };
    Some(Hold {
        groups: held,
        cause: Some(cause),
    })
}

/// The new selectors match no node, while the old ones do.
fn hold_for_empty_selectors(
    observed: &Observed,
    spec: &ConfigSpec,
    groups: &[Group],
    routers: &Routers,
) -> Option<Hold> {
    if groups
        .iter()
        .any(|group| group.nodes(routers).next().is_some())
    {
        return None;
    }
    let is_in_use = |selector: &Selector| {
        !routers.are_listed
            || observed
                .facts
                .nodes
                .values()
                .any(|node| selector.matches(&node.labels))
    };
    // With fewer declared groups than before, some objects belong to no group.
    let drops_an_object_in_use = spec.cloud().is_none()
        && observed.frr_objects.iter().any(|(name, stored)| {
            observed.is_our_frr_object(name)
                && groups.iter().all(|group| !group.owns(name))
                && is_in_use(&stored.router.selector)
        });
    let loses_its_nodes = |group: &Group| {
        let stored = observed
            .frr_objects
            .get(&group.name)
            .map(|stored| &stored.router.selector);
        stored
            .is_some_and(|stored| stored.match_labels != group.wanted.selector && is_in_use(stored))
    };
    let held: Vec<usize> = (0..groups.len())
        .filter(|index| drops_an_object_in_use || loses_its_nodes(&groups[*index]))
        .collect();
    let cause = routers.are_listed.then_some(Cause::SelectorHeld);
    (!held.is_empty()).then_some(Hold {
        groups: held,
        cause,
    })
}
