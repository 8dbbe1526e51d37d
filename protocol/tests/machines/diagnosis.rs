//! What `status` and `doctor` conclude.

use std::net::Ipv4Addr;

use peerkeeper_protocol::{
    ApiVersion::V1alpha1,
    cluster::{NAMESPACES, NODES},
    diagnosis::{Change, Diagnosis, Focus, OperatorState, Origin, Verdict},
    doctor::{self, Check, Evidence, Outcome},
    model::Inspection,
    operator::Settings,
    runtime::Availability,
    status::Phase,
};
use serde_json::json;

use crate::support::*;

fn diagnose(cluster: &Cluster) -> Diagnosis {
    Diagnosis::of(
        &inspect(cluster, V1alpha1),
        &OperatorState::NoLease,
        &Focus::Everything,
    )
}

fn reasons(diagnosis: &Diagnosis) -> Vec<(&str, Origin)> {
    let problems = diagnosis.problems.iter();
    problems
        .map(|found| (found.problem.reason.as_str(), found.source))
        .collect()
}

/// `may` says which verbs the user is allowed.
fn doctor(cluster: &Cluster, name: &str, may: fn(&str) -> bool) -> Check {
    let inspection = inspect(cluster, V1alpha1);
    let rights = doctor::rights(V1alpha1, None, "ns").into_iter();
    let evidence = Evidence {
        api: V1alpha1,
        change: &Change::default(),
        operator: &OperatorState::NoLease,
        current: &inspection,
        is_operator: false,
        is_in_pod: false,
        rights: rights
            .map(|right| (right.clone(), Some(may(right.verb))))
            .collect(),
        spec: None,
        inspection: &inspection,
        aws: None,
    };
    evidence
        .checks()
        .into_iter()
        .find(|check| check.name == name)
        .unwrap()
}

#[test]
fn a_call_that_fails_only_for_the_operator_is_shown_with_both_verdicts() {
    let mut cluster = ready_cluster();
    assert_eq!(diagnose(&cluster).verdict, Verdict::Well);
    let second = Ipv4Addr::new(10, 0, 0, 201);
    cluster.faults.over_quota.insert(second);
    add_router(&mut cluster, "a", second);
    status_after(&mut cluster, MINUTE);

    let diagnosis = diagnose(&cluster);
    assert!(
        reasons(&diagnosis).contains(&("AWSReconcileFailed", Origin::Operator)),
        "{:?}",
        diagnosis.problems
    );
    assert_eq!(diagnosis.stored_phases[&config_key()], Phase::Degraded);
    assert!(diagnosis.differences[0].contains("Degraded as the operator last wrote"));
    let check = doctor(&cluster, "operator", |_| true);
    assert!(
        check.result == Outcome::Fail && check.detail.contains("RouteServerPeerLimitExceeded"),
        "{check:?}"
    );
}

#[test]
fn a_stopped_operator_and_a_status_behind_its_spec_are_problems() {
    let mut cluster = ready_cluster();
    let stopped = Diagnosis::of(
        &inspect(&cluster, V1alpha1),
        &OperatorState::Stopped,
        &Focus::Everything,
    );
    assert_eq!(
        (stopped.verdict, reasons(&stopped)),
        (Verdict::Amiss, vec![("NoOperator", Origin::Live)])
    );

    cluster
        .world
        .api
        .edit(&config_key(), |config| config.generation += 1);
    assert_eq!(
        reasons(&diagnose(&cluster)),
        [("StatusOutOfDate", Origin::Live)]
    );
}

#[test]
fn a_user_without_keys_or_rights_is_told_so_and_the_operator_is_not_blamed() {
    let cluster = ready_cluster();
    let mut world = cluster.world.clone();
    world
        .api
        .unlisted
        .insert(NODES.kind.into(), Availability::Forbidden);
    let inspection = Inspection::of(
        world,
        Settings::new(V1alpha1, cluster.world.now),
        &mut no_keys(),
    );

    let diagnosis = Diagnosis::of(&inspection, &OperatorState::NoLease, &Focus::Everything);
    assert_eq!(
        (diagnosis.verdict, reasons(&diagnosis)),
        (Verdict::CouldNotTell, Vec::new())
    );
    assert_eq!(diagnosis.stored_phases[&config_key()], Phase::Ready);
    let [rights, keys] = &diagnosis.unseen[..] else {
        panic!("{:?}", diagnosis.unseen)
    };
    assert!(
        rights.what.contains("peerkeeper-reader")
            && keys.what.contains("You have no AWS credentials")
    );
}

#[test]
fn a_name_narrows_the_verdict_to_that_routing() {
    let mut cluster = ready_cluster();
    let spec = json!({"spec": {"network": {"name": "red-net", "subnets": ["10.2.0.0/16"]}}});
    cluster.world.api.put(
        &V1alpha1.names().routings().key("red"),
        &spec,
        cluster.world.now,
    );
    status_after(&mut cluster, MINUTE);
    let inspection = inspect(&cluster, V1alpha1);

    let verdict = |name| {
        Some(
            Diagnosis::of(
                &inspection,
                &OperatorState::NoLease,
                &Focus::find(&inspection, name)?,
            )
            .verdict,
        )
    };
    assert_eq!(diagnose(&cluster).verdict, Verdict::Amiss);
    assert_eq!(
        ["blue", "bgpr/blue", "cluster"].map(verdict),
        [Some(Verdict::Well); 3]
    );
    assert_eq!(["red", "red-net"].map(verdict), [Some(Verdict::Amiss); 2]);
    assert_eq!(["green", "node/blue"].map(verdict), [None; 2]);
}

#[test]
fn a_deletion_that_waits_is_a_problem_that_says_how_to_cancel_it() {
    let mut cluster = ready_cluster();
    cluster.world.api.delete(&config_key());
    assert_eq!(status_after(&mut cluster, MINUTE), "Ready RoutingCRsExist");

    let diagnosis = diagnose(&cluster);
    assert_eq!(reasons(&diagnosis), [("RoutingCRsExist", Origin::Live)]);
    assert!(diagnosis.problems[0].problem.message.contains("To cancel"));
    assert_eq!(
        doctor(&cluster, "resources", |_| true).result,
        Outcome::Fail
    );
}

#[test]
fn a_pause_and_a_network_without_a_routing_are_warned_of() {
    let mut cluster = ready_cluster();
    let (routing, now) = (V1alpha1.names().routings().key("blue"), cluster.world.now);
    let annotation = |name: &str| json!({"metadata": {"annotations": {name: "true"}}});
    cluster
        .world
        .api
        .put(&routing, &annotation("peerkeeper.io/orphan"), now);
    cluster.world.api.delete(&routing);
    cluster
        .world
        .api
        .put(&config_key(), &annotation("peerkeeper.io/paused"), now);
    cluster.world.api.set_fact(&NAMESPACES.key("blue"), None);
    status_after(&mut cluster, MINUTE);

    let warnings = diagnose(&cluster).warnings.join("\n");
    assert!(
        warnings.contains("peerkeeper.io/paused")
            && warnings.contains("cluster-udn-blue (10.1.0.0/16)"),
        "{warnings}"
    );
    assert_eq!(
        doctor(&cluster, "resources", |_| true).result,
        Outcome::Warn
    );
}

#[test]
fn doctor_does_not_fail_a_read_only_user_for_lacking_the_operators_rights() {
    let cluster = ready_cluster();
    let read_only = doctor(&cluster, "RBAC", |verb| {
        ["get", "list", "watch"].contains(&verb)
    });
    assert_eq!(
        (read_only.result, read_only.essential),
        (Outcome::Unknown, false)
    );
    let broken = doctor(&cluster, "RBAC", |verb| verb != "delete");
    assert!(
        broken.result == Outcome::Fail && !broken.remedy.contains("rbac.yaml"),
        "{broken:?}"
    );
}
