use super::*;
use crate::{
    ApiVersion,
    operator::{
        config::{
            groups::GroupPlan,
            loading, rollout,
            samples::{Cluster, group, resource, router, routers},
        },
        samples::NEW_ASN,
    },
    runtime::Availability,
};

/// Zones `a` and `b` with a node and an object each, and OVN's copy of `a`.
fn two_zones() -> Cluster {
    let mut cluster = Cluster::with_nodes(&[(1, "a"), (2, "b")]);
    cluster.store_group(&group("a"));
    cluster.store_group(&group("b"));
    cluster.store_copy_of(&group("a"));
    cluster.list_peers(Vec::new());
    cluster
}

fn writes_with(
    cluster: &Cluster,
    groups: &[Group],
    routers: &Routers,
    may_prune: bool,
) -> FrrWrites {
    let observed = cluster.observed();
    let mut nodes = loading::track(&observed, routers);
    for node in nodes.values_mut() {
        node.changed = crate::Time::default();
    }
    let plan = GroupPlan {
        groups: groups.to_vec(),
        causes: Vec::new(),
        may_prune,
        bfd_needs_rollout: false,
    };
    writes(&Inputs {
        observed: &observed,
        resource: &resource(),
        rollout: &rollout::plan(&observed, &plan, routers, nodes, true),
        groups,
        routers,
        may_prune,
    })
}

fn both_up() -> Routers {
    routers(vec![router(1, "a", &[true]), router(2, "b", &[true])])
}

fn plan(cluster: &Cluster, groups: &[Group]) -> FrrWrites {
    writes_with(cluster, groups, &both_up(), true)
}

/// Each wish, as `write NAME` or `delete NAME`.
fn outline(writes: &FrrWrites) -> Vec<String> {
    let describe = |(key, wish): (&ObjectKey, &Wish)| {
        let verb = if *wish == Wish::delete(&key.name().into()) {
            "delete"
        } else {
            "write"
        };
        format!("{verb} {}", key.name())
    };
    writes.wishes.iter().map(describe).collect()
}

fn new_asn_in_a() -> [Group; 2] {
    let mut moved = group("a");
    moved.wanted.asn = NEW_ASN;
    [moved, group("b")]
}

#[test]
fn objects_that_are_as_planned_are_applied_and_a_held_one_is_left_alone() {
    let writes = plan(
        &two_zones(),
        &[
            group("a"),
            Group {
                held: true,
                ..group("b")
            },
        ],
    );
    assert_eq!(
        (outline(&writes), writes.applied),
        (vec!["write a".into()], vec!["a".into()])
    );
}

#[test]
fn without_copies_an_edit_is_made_in_place() {
    let mut cluster = two_zones();
    cluster.remove_frr_object("copy-of-a");
    assert_eq!(
        outline(&plan(&cluster, &new_asn_in_a())),
        ["write a", "write b"]
    );
}

/// The object that has the new ASN, as long as it may not select `node-1`.
fn staged() -> Group {
    let [mut staged, _] = new_asn_in_a();
    staged.name = "a-next-1".into();
    staged.wanted.except = ["node-1".to_owned()].into();
    staged
}

#[test]
fn the_old_object_lets_a_node_go_only_once_the_new_settings_have_been_admitted() {
    let (mut cluster, groups) = (two_zones(), new_asn_in_a());
    assert_eq!(
        outline(&plan(&cluster, &groups)),
        ["write a-next-1", "write b"]
    );

    cluster.store_group(&staged());
    let writes = plan(&cluster, &groups);
    assert_eq!(outline(&writes), ["write a", "write a-next-1", "write b"]);
    let narrowing = Wish::about(&"a".into()).shaped(narrowing_shape(&BTreeSet::new()));
    assert_eq!(writes.wishes[&FRR_CONFIGURATIONS.key("a")], narrowing);
}

#[test]
fn a_refusal_of_the_new_settings_is_quoted_and_touches_nothing_that_works() {
    let (mut cluster, groups) = (two_zones(), new_asn_in_a());
    let key = FRR_CONFIGURATIONS.key("a-next-1");
    let wish = plan(&cluster, &groups).wishes.remove(&key).unwrap();
    crate::operator::samples::refuse(&mut cluster.ledger, &key, wish, "a policy forbids it");
    let writes = plan(&cluster, &groups);
    assert_eq!(outline(&writes), ["write a-next-1", "write b"]);
    assert!(matches!(writes.causes[..], [Cause::WriteFailed(..)]));
}

#[test]
fn a_node_keeps_its_settings_while_someone_elses_object_would_refuse_the_new_ones() {
    let (mut cluster, groups) = (two_zones(), new_asn_in_a());
    cluster.store_managed_by(
        "someone else",
        &Group {
            name: "foreign".into(),
            ..group("a")
        },
    );
    assert_eq!(outline(&plan(&cluster, &groups)), ["write b"]);
}

#[test]
fn a_node_keeps_its_settings_while_no_other_has_a_session() {
    let routers = routers(vec![router(1, "a", &[true]), router(2, "b", &[false])]);
    assert_eq!(
        outline(&writes_with(&two_zones(), &new_asn_in_a(), &routers, true)),
        ["write b"]
    );
}

#[test]
fn an_object_keeps_its_nodes_until_its_successor_is_written() {
    let mut cluster = two_zones();
    cluster.remove_frr_object("copy-of-a");
    let renumbered = [Group {
        name: "a".into(),
        ..group("b")
    }];
    assert_eq!(outline(&plan(&cluster, &renumbered)), ["write a"]);

    cluster.store_group(&renumbered[0]);
    assert_eq!(
        outline(&plan(&cluster, &renumbered)),
        ["write a", "delete b"]
    );
    assert_eq!(
        outline(&writes_with(&cluster, &renumbered, &both_up(), false)),
        ["write a"]
    );
}

#[test]
fn of_two_objects_that_swap_their_nodes_one_goes_first() {
    let swapped = [
        Group {
            name: "a".into(),
            ..group("b")
        },
        Group {
            name: "b".into(),
            ..group("a")
        },
    ];
    assert_eq!(outline(&plan(&two_zones(), &swapped)), ["write a"]);
}

#[test]
fn an_inherited_object_goes_once_its_api_version_has_no_configuration() {
    let previous = ApiVersion::V1alpha1.names();
    let mut cluster = two_zones();
    cluster.store_managed_by(
        previous.manager,
        &Group {
            name: "old".into(),
            ..group("a")
        },
    );
    let groups = [group("a"), group("b")];
    assert_eq!(outline(&plan(&cluster, &groups)), ["write a", "write b"]);

    cluster.set_availability(&previous.configs(), Availability::Listed);
    assert_eq!(
        outline(&plan(&cluster, &groups)),
        ["write a", "write b", "delete old"]
    );
}

#[test]
fn a_node_keeps_its_new_settings_while_its_copy_lags() {
    let mut cluster = two_zones();
    let mut edited = group("a");
    edited.wanted.asn = NEW_ASN;
    cluster.store_group(&edited);
    assert_eq!(plan(&cluster, &[edited, group("b")]).applied, ["a", "b"]);
}
