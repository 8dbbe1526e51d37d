//! Step 4: which FRRConfigurations are wanted, under which names, and which must be left alone.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    asn_rollout,
    group::Group,
    observed::{GroupMemory, Observed},
    router_node::Routers,
};
use crate::{
    Time,
    api::ConfigSpec,
    bgp::{Neighbor, first_disagreement},
    cloud::{Capabilities, PeerSet, SetState, Zone},
    cluster::{FRR_CONFIGURATIONS, Selector, frr::Wanted},
    labels::{Labels, ZONE_LABEL, overlay, selects},
    status::Cause,
};

pub(super) struct GroupPlan {
    pub groups: Vec<Group>,
    /// Why some group is held, or has yet to move to the new ASN.
    pub causes: Vec<Cause>,
    /// Whether the spec and the cluster are clear enough for anything to be deleted.
    pub may_prune: bool,
    pub wake: Option<Time>,
    pub memory: BTreeMap<String, GroupMemory>,
}

/// `None` until the FRRConfigurations and, with a cloud, its peer sets are known.
pub(super) fn plan(
    observed: &Observed,
    spec: &ConfigSpec,
    sets: Option<&[PeerSet]>,
    routers: &Routers,
    acting: bool,
) -> Option<GroupPlan> {
    if !observed.is_known(&FRR_CONFIGURATIONS) {
        return None;
    }
    let mut groups = match spec.capabilities() {
        Some(capabilities) => discovered(observed, spec, capabilities, sets?, routers),
        None => declared(observed, spec),
    };

    let mut causes = Vec::new();
    for hold in holds(observed, spec, &groups, routers) {
        for index in hold.groups {
            groups[index].held = true;
        }
        causes.extend(hold.cause);
    }
    let may_prune = causes.is_empty() && !routers.nodes.is_empty() && !lacks_a_server(observed);

    let rollout = asn_rollout::advance(
        groups,
        spec.local_asn,
        routers,
        &observed.memory.groups,
        observed.now,
    );
    causes.extend(rollout.progress);
    let memory = remember(observed, &rollout.groups, acting);
    Some(GroupPlan {
        groups: rollout.groups,
        causes,
        may_prune,
        wake: rollout.wake,
        memory,
    })
}

fn new_group(
    observed: &Observed,
    spec: &ConfigSpec,
    name: String,
    selector: &Labels,
    neighbors: Vec<Neighbor>,
) -> Group {
    let wanted = Wanted {
        selector: overlay(&spec.routers, selector),
        asn: spec.local_asn,
        liveness: spec.liveness,
        neighbors,
    };
    let stored_asn = observed
        .frr_objects
        .get(&name)
        .and_then(|stored| stored.router.asn);
    Group {
        name,
        zone: None,
        wanted,
        stored_asn,
        held: false,
    }
}

fn object_name(observed: &Observed, number: usize) -> String {
    format!("{}{number}", observed.names().frr_prefix)
}

/// Declared groups are named by their position in the spec.
fn declared(observed: &Observed, spec: &ConfigSpec) -> Vec<Group> {
    let numbered = (1..).zip(spec.declared_groups());
    numbered
        .map(|(number, group)| {
            new_group(
                observed,
                spec,
                object_name(observed, number),
                &group.selector,
                group.neighbors.clone(),
            )
        })
        .collect()
}

/// One group for each zone that has neighbors. A cloud that is not zonal has the one zone `None`.
fn discovered(
    observed: &Observed,
    spec: &ConfigSpec,
    capabilities: Capabilities,
    sets: &[PeerSet],
    routers: &Routers,
) -> Vec<Group> {
    let mut zones: BTreeMap<Option<Zone>, Vec<Neighbor>> = BTreeMap::new();
    for set in sets.iter().filter(|set| set.is_available()) {
        zones
            .entry(set.zone.clone())
            .or_default()
            .extend(set.neighbors());
    }
    let mut names = names_in_use(observed, capabilities);
    for (zone, name) in &names {
        for outgoing in outgoing_neighbors(observed, name, zone.as_ref(), sets, routers) {
            let neighbors = zones.entry(zone.clone()).or_default();
            if neighbors
                .iter()
                .all(|wanted| wanted.address != outgoing.address)
            {
                neighbors.push(outgoing);
            }
        }
    }

    names.retain(|zone, _| zones.contains_key(zone));
    let taken: BTreeSet<String> = names.values().cloned().collect();
    let mut free_names = (1..)
        .map(|number| object_name(observed, number))
        .filter(|name| !taken.contains(name));
    let mut groups = Vec::new();
    for (zone, mut neighbors) in zones {
        neighbors.sort();
        let name = names
            .remove(&zone)
            .or_else(|| free_names.next())
            .unwrap_or_default();
        let selector = zone
            .iter()
            .map(|zone| (ZONE_LABEL.to_owned(), zone.to_string()))
            .collect();
        groups.push(Group {
            zone,
            ..new_group(observed, spec, name, &selector, neighbors)
        });
    }
    groups
}

/// A zone keeps the name that it has, so that adding or removing another zone renumbers nothing.
fn names_in_use(observed: &Observed, capabilities: Capabilities) -> BTreeMap<Option<Zone>, String> {
    let mut numbered = Vec::new();
    for (name, stored) in observed.frr_objects {
        let suffix = name.strip_prefix(observed.names().frr_prefix);
        if let Some(number) = suffix.and_then(|suffix| suffix.parse::<u32>().ok()) {
            let zone = stored.router.selector.match_labels.get(ZONE_LABEL);
            numbered.push((number, name, zone.map(|zone| Zone::from(zone.as_str()))));
        }
    }
    numbered.sort();
    let remembered = observed
        .memory
        .groups
        .iter()
        .map(|(name, memory)| (name, memory.zone.clone()));
    let stored = numbered.into_iter().map(|(_, name, zone)| (name, zone));

    let mut names: BTreeMap<Option<Zone>, String> = BTreeMap::new();
    for (name, zone) in remembered.chain(stored) {
        let is_free = names.values().all(|taken| taken != name);
        if is_free && zone.is_some() == capabilities.zonal {
            names.entry(zone).or_insert_with(|| name.clone());
        }
    }
    names
}

/// The object's neighbors on a route server that has left the spec, while a node may still need them.
fn outgoing_neighbors(
    observed: &Observed,
    name: &str,
    zone: Option<&Zone>,
    sets: &[PeerSet],
    routers: &Routers,
) -> Vec<Neighbor> {
    let Some(stored) = observed.frr_objects.get(name) else {
        return Vec::new();
    };
    let is_needed = |neighbor: &&Neighbor| {
        if routers.are_listed && observed.cloud.peers_are_known() {
            let in_zone = routers
                .nodes
                .iter()
                .filter(|router| zone.is_none() || router.zone.as_ref() == zone);
            let mut sessions = in_zone.flat_map(|router| &router.sessions);
            sessions.any(|session| session.outgoing && session.neighbor == neighbor.address)
        } else {
            sets.iter().any(|set| {
                set.state == SetState::Unwanted && set.addresses.contains(&neighbor.address)
            })
        }
    };
    stored
        .router
        .neighbors
        .iter()
        .filter(is_needed)
        .copied()
        .collect()
}

/// Groups whose objects stay as they are, because the spec looks like a mistake.
#[derive(Debug, PartialEq)]
struct Hold {
    /// Indexes into the groups.
    groups: Vec<usize>,
    /// `None` if another condition says why, or if it is not known yet that there is a mistake.
    cause: Option<Cause>,
}

fn holds(observed: &Observed, spec: &ConfigSpec, groups: &[Group], routers: &Routers) -> Vec<Hold> {
    let mut holds = Vec::new();
    let mut neighbors = groups.iter().flat_map(|group| &group.wanted.neighbors);
    if neighbors.any(|neighbor| neighbor.asn == spec.local_asn) {
        holds.push(Hold {
            groups: (0..groups.len()).collect(),
            cause: Some(Cause::SameAsn(spec.local_asn)),
        });
    }
    for second in 0..groups.len() {
        holds.extend((0..second).find_map(|first| hold_for_clash(groups, first, second, routers)));
    }
    holds.extend(hold_for_empty_selectors(observed, spec, groups, routers));
    if lacks_a_server(observed) {
        let existing = (0..groups.len())
            .filter(|index| observed.frr_objects.contains_key(&groups[*index].name));
        holds.push(Hold {
            groups: existing.collect(),
            cause: None,
        });
    }
    holds
}

fn lacks_a_server(observed: &Observed) -> bool {
    observed
        .cloud
        .topology()
        .is_some_and(|topology| !topology.missing_servers().is_empty())
}

/// Two groups select one node, and give one neighbor different settings.
fn hold_for_clash(
    groups: &[Group],
    first: usize,
    second: usize,
    routers: &Routers,
) -> Option<Hold> {
    let (a, b) = (&groups[first], &groups[second]);
    let neighbor = first_disagreement(&a.wanted.neighbors, &b.wanted.neighbors)?;
    let shared = a
        .nodes(routers)
        .find(|router| selects(&b.wanted.selector, &router.node.labels))?;
    // Either may be the one that was edited, so neither is changed. The first may still be created.
    let held = if a.stored_asn.is_some() {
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
                && groups.iter().all(|group| group.name != *name)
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

fn remember(observed: &Observed, groups: &[Group], acting: bool) -> BTreeMap<String, GroupMemory> {
    let mut memory = BTreeMap::new();
    for group in groups {
        let before = observed.memory.groups.get(&group.name);
        let remembered = GroupMemory {
            zone: group.zone.clone(),
            asn: (acting && !group.held).then_some(group.wanted.asn),
            recreating: before.and_then(|before| before.recreating.clone()),
            changed: before.map_or(observed.now, |before| before.changed),
        };
        memory.insert(group.name.clone(), remembered);
    }
    memory
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operator::{
        config::samples::{
            Cluster, cloud_spec, declared_group, declared_spec, group, peer_set, router, routers,
        },
        samples::ASN,
    };

    fn plan_declared(cluster: &Cluster, groups: Vec<crate::api::Group>) -> GroupPlan {
        let routers = routers(vec![router(1, "a", &[true])]);
        plan(
            &cluster.observed(),
            &declared_spec(groups),
            None,
            &routers,
            true,
        )
        .unwrap()
    }

    fn held(plan: &GroupPlan) -> Vec<bool> {
        plan.groups.iter().map(|group| group.held).collect()
    }

    #[test]
    fn there_is_no_plan_until_the_peer_sets_are_known() {
        assert!(
            plan(
                &Cluster::new().observed(),
                &cloud_spec(),
                None,
                &Routers::default(),
                true
            )
            .is_none()
        );
    }

    #[test]
    fn a_zone_keeps_its_name_and_a_new_zone_takes_the_first_free_one() {
        let mut cluster = Cluster::new();
        cluster.store_group(&Group {
            name: "bgp-cc-1".into(),
            ..group("b")
        });
        let sets = [peer_set("1", "a"), peer_set("2", "b"), peer_set("3", "b")];
        let plan = plan(
            &cluster.observed(),
            &cloud_spec(),
            Some(&sets),
            &Routers::default(),
            true,
        )
        .unwrap();
        let outline = plan
            .groups
            .iter()
            .map(|group| (group.name.as_str(), group.wanted.neighbors.len()));
        assert_eq!(Vec::from_iter(outline), [("bgp-cc-2", 1), ("bgp-cc-1", 2)]);
    }

    #[test]
    fn a_cloud_without_zones_has_one_group_for_all_routers() {
        let spec = cloud_spec();
        let capabilities = Capabilities {
            zonal: false,
            ..spec.capabilities().unwrap()
        };
        let sets = [PeerSet {
            zone: None,
            ..peer_set("1", "")
        }];
        let groups = discovered(
            &Cluster::new().observed(),
            &spec,
            capabilities,
            &sets,
            &Routers::default(),
        );
        let [only] = &groups[..] else {
            panic!("{groups:?}")
        };
        assert_eq!(
            (only.name.as_str(), &only.wanted.selector),
            ("bgp-cc-1", &spec.routers)
        );
    }

    #[test]
    fn a_local_asn_equal_to_a_remote_one_holds_everything() {
        let plan = plan_declared(
            &Cluster::new(),
            vec![declared_group("a", 64512), declared_group("b", ASN.0)],
        );
        assert_eq!(
            (held(&plan), plan.causes, plan.may_prune),
            (vec![true, true], vec![Cause::SameAsn(ASN)], false)
        );
    }

    #[test]
    fn of_two_new_groups_that_clash_the_first_is_still_created() {
        let plan = plan_declared(
            &Cluster::new(),
            vec![declared_group("a", 64512), declared_group("a", 64513)],
        );
        assert_eq!(held(&plan), [false, true]);
        assert!(matches!(
            plan.causes[..],
            [Cause::ClashingGroups {
                first: 1,
                second: 2,
                ..
            }]
        ));
    }

    #[test]
    fn a_selector_that_matches_no_node_does_not_replace_one_that_does() {
        let mut cluster = Cluster::with_nodes(&[(1, "a")]);
        cluster.store_group(&Group {
            name: "bgp-cc-1".into(),
            ..group("a")
        });
        let plan = plan_declared(&cluster, vec![declared_group("misspelt", 64512)]);
        assert_eq!(
            (held(&plan), plan.causes),
            (vec![true], vec![Cause::SelectorHeld])
        );
    }
}
