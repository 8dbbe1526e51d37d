use super::*;
use crate::{
    ApiVersion,
    operator::{
        config::{
            observed::GroupMemory,
            samples::{Cluster, group, resource, router, routers},
        },
        samples::NEW_ASN,
    },
    runtime::Availability,
};

const WEBHOOK_REFUSAL: &str =
    "admission webhook denied the request: resource is invalid for node node-1";

/// Zones `a` and `b` with a node and an object each, and OVN's copy of `a`.
fn two_zones() -> Cluster {
    let mut cluster = Cluster::with_nodes(&[(1, "a"), (2, "b")]);
    cluster.store_group(&group("a"));
    cluster.store_group(&group("b"));
    cluster.store_copy_of(&group("a"));
    cluster
}

fn writes_with(
    cluster: &Cluster,
    groups: &[Group],
    routers: &Routers,
    may_prune: bool,
) -> FrrWrites {
    writes(&Inputs {
        observed: &cluster.observed(),
        lifecycle: &resource().lifecycle,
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

/// Has the API server refuse the wish about `a` that the groups call for.
fn refuse(cluster: &mut Cluster, groups: &[Group], message: &str) {
    let key = FRR_CONFIGURATIONS.key("a");
    let wish = plan(cluster, groups).wishes.remove(&key).unwrap();
    crate::operator::samples::refuse(&mut cluster.ledger, &key, wish, message);
}

fn new_asn_in_a() -> [Group; 2] {
    let mut moved = group("a");
    moved.wanted.asn = NEW_ASN;
    [moved, group("b")]
}

fn multihop_in_a() -> [Group; 2] {
    let mut edited = group("a");
    edited.wanted.neighbors[0].multihop = true;
    [edited, group("b")]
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
fn an_edit_is_first_tried_in_place() {
    let writes = plan(&two_zones(), &new_asn_in_a());
    assert_eq!(outline(&writes), ["write a", "write b"]);
    assert_eq!(
        (writes.unapplied, writes.causes),
        (vec!["a".into()], Vec::new())
    );
}

#[test]
fn an_edit_that_ovns_copies_block_deletes_the_object_and_waits_for_them_to_go() {
    let (mut cluster, groups) = (two_zones(), new_asn_in_a());
    refuse(&mut cluster, &groups, WEBHOOK_REFUSAL);
    let deleting = plan(&cluster, &groups);
    assert_eq!(outline(&deleting), ["delete a", "write b"]);
    assert_eq!(deleting.causes, [Cause::Recreating("a".into())]);

    cluster.remove_frr_object("a");
    assert_eq!(outline(&plan(&cluster, &groups)), ["write b"]);
    cluster.remove_frr_object("copy-of-a");
    assert_eq!(outline(&plan(&cluster, &groups)), ["write a", "write b"]);
}

#[test]
fn a_deletion_that_has_begun_goes_on_but_spares_a_successor() {
    let mut cluster = two_zones();
    for (uid, expected) in [("a", "delete a"), ("an earlier object", "write a")] {
        cluster.memory.groups.insert(
            "a".into(),
            GroupMemory {
                recreating: Some(uid.into()),
                ..Default::default()
            },
        );
        assert_eq!(outline(&plan(&cluster, &new_asn_in_a()))[0], expected);
    }
}

#[test]
fn any_other_refusal_is_quoted_and_deletes_nothing() {
    let (mut cluster, groups) = (two_zones(), new_asn_in_a());
    refuse(&mut cluster, &groups, "a policy forbids it");
    let writes = plan(&cluster, &groups);
    assert_eq!(outline(&writes), ["write a", "write b"]);
    assert!(matches!(writes.causes[..], [Cause::WriteFailed(..)]));
    assert_eq!(writes.refused, ["a"]);
}

#[test]
fn nothing_is_deleted_while_someone_elses_object_would_block_its_return() {
    let (mut cluster, groups) = (two_zones(), new_asn_in_a());
    cluster.store_managed_by(
        "someone else",
        &Group {
            name: "foreign".into(),
            ..group("a")
        },
    );
    refuse(&mut cluster, &groups, WEBHOOK_REFUSAL);
    assert_eq!(outline(&plan(&cluster, &groups)), ["write a", "write b"]);
}

#[test]
fn another_change_that_drops_sessions_waits_until_every_other_group_is_up() {
    let (mut cluster, groups) = (two_zones(), multihop_in_a());
    refuse(&mut cluster, &groups, WEBHOOK_REFUSAL);
    let first = |up_a, up_b| {
        let routers = routers(vec![router(1, "a", &[up_a]), router(2, "b", &[up_b])]);
        outline(&writes_with(&cluster, &groups, &routers, true)).remove(0)
    };
    assert_eq!(first(true, false), "write a");
    assert_eq!(first(true, true), "delete a");
    assert_eq!(first(false, false), "delete a", "it has nothing to lose");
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
fn orphaning_removes_only_our_owner_reference() {
    let names = ApiVersion::V1beta1.names();
    let owners = json!([{"apiVersion": names.api_version, "uid": "uid"}, {"apiVersion": "apps/v1", "uid": "other"}]);
    let object =
        crate::operator::samples::object("a", &json!({"metadata": {"ownerReferences": owners}}));
    let mut lifecycle = resource().lifecycle;
    assert_eq!(owner_references(names, &lifecycle, Some(&object)), owners);
    lifecycle.orphan = true;
    assert_eq!(
        owner_references(names, &lifecycle, Some(&object)),
        json!([owners[1]])
    );
}
