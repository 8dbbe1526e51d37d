//! Step 4: which FRRConfigurations are wanted, under which names, and which must be left alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    connect_timer,
    group::Group,
    holds::holds,
    observed::Observed,
    outgoing::outgoing_neighbors,
    router_node::{RouterNode, Routers},
};
use crate::{
    api::ConfigSpec,
    bgp::{Liveness, Neighbor},
    cloud::{Capabilities, Peer, PeerSet, Zone},
    cluster::{
        FRR_CONFIGURATIONS,
        frr::{Router, Stored, Wanted},
    },
    labels::{Labels, ZONE_LABEL, overlay},
    object::Trouble,
    status::Cause,
};

pub(super) struct GroupPlan {
    pub groups: Vec<Group>,
    /// Why some group is held.
    pub causes: Vec<Cause>,
    /// Whether the spec and the cluster are clear enough for anything to be deleted.
    pub may_prune: bool,
    /// Whether turning BFD on is pending, and goes node by node.
    pub bfd_needs_rollout: bool,
}

/// `None` until the FRRConfigurations and, with a cloud, its peer sets are known.
pub(super) fn plan(
    observed: &Observed,
    spec: &ConfigSpec,
    sets: Option<&[PeerSet]>,
    routers: &Routers,
) -> Option<GroupPlan> {
    if !observed.is_known(&FRR_CONFIGURATIONS) {
        return None;
    }
    let mut groups = match spec.capabilities() {
        Some(capabilities) => discovered(observed, spec, capabilities, sets?, routers),
        None => declared(observed, spec, routers),
    };
    set_direct_links(observed, spec, sets, &mut groups);
    let bfd_needs_rollout = bfd_needs_rollout(observed, &groups);
    connect_timer::set(observed, &mut groups, bfd_needs_rollout);

    let mut causes = Vec::new();
    for hold in holds(observed, spec, &groups, routers) {
        for index in hold.groups {
            groups[index].held = true;
        }
        causes.extend(hold.cause);
    }
    let may_prune =
        causes.is_empty() && !routers.nodes.is_empty() && !observed.cloud.lacks_a_server();
    Some(GroupPlan {
        groups,
        causes,
        may_prune,
        bfd_needs_rollout,
    })
}

/// Turning BFD on costs no session, so it is first tried in place. The webhook of OpenShift 4.22 and
/// earlier refuses that.
fn bfd_needs_rollout(observed: &Observed, groups: &[Group]) -> bool {
    let with_bfd = groups
        .iter()
        .filter(|group| group.wanted.liveness == Liveness::Bfd);
    let wanted: Vec<Router> = with_bfd.map(|group| group.wanted.router()).collect();
    let lacks_bfd = |stored: &Stored| {
        wanted
            .iter()
            .any(|wanted| stored.router.lacks_bfd_of(wanted))
    };
    if !observed.frr_objects.values().any(lacks_bfd) {
        return false;
    }
    let was_refused = |name: &str| {
        let key = FRR_CONFIGURATIONS.key(name);
        let trouble = observed.ledger.trouble(&key);
        trouble.is_some_and(Trouble::is_rejection)
    };
    let shows_a_rollout = |(name, stored): (&String, &Stored)| {
        (was_refused(name) && lacks_bfd(stored)) || stored.router.selector.has_expressions()
    };
    // Another of our objects may have one of its nodes without BFD.
    let cannot_be_written = |group: &Group| was_refused(&group.name);
    observed.memory.bfd_needs_rollout
        || observed.our_frr_objects().any(shows_a_rollout)
        || groups.iter().any(cannot_be_written)
}

/// BFD goes off at the peers first and at the nodes last. A peer that still runs it would shut out a
/// node that has dropped it.
fn liveness_on_nodes(observed: &Observed, spec: &ConfigSpec) -> Liveness {
    let nodes_run_bfd = observed
        .our_frr_objects()
        .any(|(_, stored)| stored.router.settings().uses_bfd());
    let runs_bfd = |peer: &Peer| {
        peer.state.is_alive()
            && peer
                .options
                .is_some_and(|options| options.liveness == Liveness::Bfd)
    };
    let cloud = observed.cloud;
    let peers_may_run_bfd =
        !cloud.peers_are_known() || cloud.our_peers().any(|(_, peer)| runs_bfd(peer));
    if spec.capabilities().is_some_and(|cloud| cloud.has_bfd) && nodes_run_bfd && peers_may_run_bfd
    {
        Liveness::Bfd
    } else {
        spec.liveness
    }
}

fn wanted(
    observed: &Observed,
    spec: &ConfigSpec,
    selector: &Labels,
    neighbors: Vec<Neighbor>,
) -> Wanted {
    Wanted {
        selector: overlay(&spec.routers, selector),
        asn: spec.local_asn,
        liveness: liveness_on_nodes(observed, spec),
        hold_time: observed.hold_time().unless_default_hold(),
        neighbors,
        connect_times: BTreeMap::new(),
        except: BTreeSet::new(),
        direct_links: Vec::new(),
    }
}

/// Those that the cloud needs, in its order, and those that an outgoing neighbor has.
fn set_direct_links(
    observed: &Observed,
    spec: &ConfigSpec,
    sets: Option<&[PeerSet]>,
    groups: &mut [Group],
) {
    let needs_them = spec
        .capabilities()
        .is_some_and(|cloud| cloud.needs_direct_link);
    let addresses = || sets.into_iter().flatten().flat_map(|set| &set.addresses);
    let mut links: Vec<IpAddr> = addresses().filter(|_| needs_them).copied().collect();
    let declared = || {
        spec.declared_groups()
            .iter()
            .flat_map(|group| &group.neighbors)
    };
    for address in observed
        .our_frr_objects()
        .flat_map(|(_, stored)| &stored.router.direct_links)
    {
        let is_wanted = addresses().any(|own| own == address)
            || declared().any(|neighbor| neighbor.address == *address);
        if !is_wanted && !links.contains(address) {
            links.push(*address);
        }
    }
    for group in groups {
        group.wanted.direct_links = links.clone();
    }
}

fn object_name(observed: &Observed, number: usize) -> String {
    format!("{}{number}", observed.names().frr_prefix)
}

/// Declared groups are named by their position in the spec.
fn declared(observed: &Observed, spec: &ConfigSpec, routers: &Routers) -> Vec<Group> {
    let mut groups = Vec::new();
    for (number, declared) in (1..).zip(spec.declared_groups()) {
        let mut group = Group {
            name: object_name(observed, number),
            zone: None,
            wanted: wanted(
                observed,
                spec,
                &declared.selector,
                declared.neighbors.clone(),
            ),
            held: false,
        };
        for outgoing in
            outgoing_neighbors(observed, &group.name, &group.wanted, routers, |router| {
                group.selects(router)
            })
        {
            if !group.wanted.has_neighbor(&outgoing.address) {
                group.wanted.neighbors.push(outgoing);
            }
        }
        groups.push(group);
    }
    groups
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
    let settings = wanted(observed, spec, &Labels::new(), Vec::new());
    for (zone, name) in &names {
        let is_in_zone = |router: &RouterNode| zone.is_none() || router.zone == *zone;
        for outgoing in outgoing_neighbors(observed, name, &settings, routers, is_in_zone) {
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
            name,
            zone,
            wanted: wanted(observed, spec, &selector, neighbors),
            held: false,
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
        .zones
        .iter()
        .map(|(name, zone)| (name, zone.clone()));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Wish;
    use crate::operator::{
        config::samples::{
            Cluster, cloud_spec, declared_group, declared_spec, group, peer_set, router, routers,
        },
        samples::{ASN, fail, peer, refuse},
    };

    fn plan_declared(cluster: &Cluster, groups: Vec<crate::api::Group>) -> GroupPlan {
        let routers = routers(vec![router(1, "a", &[true])]);
        plan(&cluster.observed(), &declared_spec(groups), None, &routers).unwrap()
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
                &Routers::default()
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
    fn a_declared_neighbor_may_share_the_local_asn_and_a_route_server_may_not() {
        assert_eq!(
            held(&plan_declared(
                &Cluster::new(),
                vec![declared_group("a", ASN.0)]
            )),
            [false]
        );

        let spec = ConfigSpec {
            local_asn: crate::bgp::Asn(64512),
            ..cloud_spec()
        };
        let sets = [peer_set("1", "a")];
        let plan = plan(
            &Cluster::new().observed(),
            &spec,
            Some(&sets),
            &Routers::default(),
        )
        .unwrap();
        assert_eq!(
            (held(&plan), plan.causes),
            (vec![true], vec![Cause::SameAsn(spec.local_asn)])
        );
    }

    #[test]
    fn bfd_goes_on_node_by_node_after_a_refusal_and_not_after_a_lost_reply() {
        for (code, needs_rollout) in [(Some(403), true), (None, false)] {
            let mut cluster = Cluster::new();
            cluster.store_group(&group("a"));
            let mut wanted = group("a");
            wanted.wanted.liveness = Liveness::Bfd;
            let wish = Wish::default().finalizer("ours", true);
            let trouble = Trouble {
                code,
                message: "no".into(),
            };
            fail(
                &mut cluster.ledger,
                &FRR_CONFIGURATIONS.key("a"),
                wish,
                trouble,
            );

            assert_eq!(
                bfd_needs_rollout(&cluster.observed(), &[wanted]),
                needs_rollout
            );
        }
    }

    #[test]
    fn bfd_goes_on_node_by_node_if_another_object_of_ours_causes_the_refusal() {
        let mut cluster = Cluster::new();
        let mut stored = group("a");
        stored.wanted.neighbors.clear();
        cluster.store_group(&stored);
        cluster.store_group(&Group {
            name: "drained".into(),
            ..group("a")
        });
        let mut wanted = group("a");
        wanted.wanted.liveness = Liveness::Bfd;
        let wish = Wish::default().finalizer("ours", true);
        refuse(
            &mut cluster.ledger,
            &FRR_CONFIGURATIONS.key("a"),
            wish,
            "denied",
        );

        assert!(bfd_needs_rollout(&cluster.observed(), &[wanted]));
    }

    #[test]
    fn the_nodes_keep_bfd_until_no_peer_runs_it() {
        let mut cluster = Cluster::new();
        let mut stored = group("a");
        stored.wanted.liveness = Liveness::Bfd;
        cluster.store_group(&stored);
        let mut with_bfd = peer("1", 1);
        with_bfd.options.as_mut().unwrap().liveness = Liveness::Bfd;

        cluster.list_peers(vec![with_bfd, peer("2", 2)]);
        assert_eq!(
            liveness_on_nodes(&cluster.observed(), &cloud_spec()),
            Liveness::Bfd
        );
        cluster.list_peers(vec![peer("2", 2)]);
        assert_eq!(
            liveness_on_nodes(&cluster.observed(), &cloud_spec()),
            Liveness::BgpKeepalive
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
