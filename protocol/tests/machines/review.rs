//! What `plan` concludes of a change.

use peerkeeper_protocol::{
    ApiVersion::V1alpha1,
    Time,
    api::Resource,
    cluster::{CUDNS, Fact, NAMESPACES, NODES, PRIMARY_NAMESPACES, WORKLOADS},
    diagnosis::{self, Change, Namespace, OperatorState, Review, Verdict},
    model::{Inspection, Reader},
    object::ObjectKey,
    operator::Settings,
};
use serde_json::{Value, json};

use crate::support::*;

fn resource(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": V1alpha1.names().api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn routing(name: &str, network: &str, subnet: &str) -> Value {
    resource(
        "CUDNBgpRouting",
        name,
        &json!({"network": {"name": network, "subnets": [subnet]}}),
    )
}

fn config(name: &str, region: &str) -> Value {
    let spec = json!({"routerNodeSelector": {}, "bgp": {"localASN": 65001}, "aws": {"region": region, "routeServerIDs": ["rs-1"]}});
    resource("CUDNBgpConfig", name, &spec)
}

fn namespace(name: &str, is_primary: bool) -> Value {
    let label = if is_primary {
        "k8s.ovn.org/primary-user-defined-network"
    } else {
        "other"
    };
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"cluster-udn": name, label: null}}})
}

fn change(manifests: &[Value]) -> Change {
    Change {
        resources: manifests
            .iter()
            .filter_map(|manifest| Resource::read(manifest).unwrap())
            .collect(),
        namespaces: manifests
            .iter()
            .filter_map(|manifest| Namespace::read(manifest).unwrap())
            .collect(),
        is_deletion: false,
        has_files: true,
    }
}

fn deletion(manifests: &[Value]) -> Change {
    Change {
        is_deletion: true,
        ..change(manifests)
    }
}

fn review(cluster: &Cluster, change: &Change) -> Review {
    let (world, current) = (&cluster.world, inspect(cluster, V1alpha1));
    let changed = current.of_cluster(
        change.applied_to(&world.api, world.now),
        &mut Reader::of_model(world),
    );
    diagnosis::review(change, &current, Some(&changed), &OperatorState::NoLease)
}

fn caused(review: &Review) -> Vec<&str> {
    review
        .caused
        .iter()
        .map(|found| found.problem.reason.as_str())
        .collect()
}

fn apply(cluster: &mut Cluster, manifests: &[Value]) {
    let api = change(manifests).applied_to(&cluster.world.api, cluster.world.now);
    cluster.world.api = api;
    status_after(cluster, MINUTE);
}

fn pay(subnet: &str) -> [Value; 2] {
    [namespace("pay", true), routing("pay", "pay", subnet)]
}

#[test]
fn the_gate_fails_for_the_changes_own_problem_and_not_for_another_teams() {
    let mut cluster = ready_cluster();
    let broken = routing("broken", "broken", "10.1.0.0/24");
    apply(&mut cluster, std::slice::from_ref(&broken));

    let good = review(
        &cluster,
        &change(&[&pay("10.2.0.0/16")[..], &[broken]].concat()),
    );
    assert_eq!(
        (good.gate(), good.verdict(), good.remaining.len()),
        (Verdict::Well, Verdict::Amiss, 1)
    );
    let other_kinds = diagnosis::review(
        &change(&[]),
        &inspect(&cluster, V1alpha1),
        None,
        &OperatorState::NoLease,
    );
    assert_eq!(other_kinds.gate(), Verdict::Well);

    cluster.world.api.namespaces.insert("plain".into());
    let mut with_bad_annotation = config("cluster", "here-1");
    with_bad_annotation["metadata"]["annotations"] = json!({"peerkeeper.io/hold-time": "banana"});
    for (manifests, reason) in [
        (pay("10.1.128.0/17").to_vec(), "SubnetOverlap"),
        (pay("224.0.0.0/24").to_vec(), "InvalidNetwork"),
        (
            vec![
                namespace("pay", false),
                routing("pay", "pay", "10.2.0.0/16"),
            ],
            "NamespaceNotReady",
        ),
        (
            vec![routing("broken", "broken", "10.1.1.0/24")],
            "SubnetOverlap",
        ),
        (
            vec![routing("blue", "blue", "10.9.0.0/16")],
            "NetworkImmutable",
        ),
        (
            vec![routing("blue", "renamed", "10.1.0.0/16")],
            "FieldImmutable",
        ),
        (vec![config("cluster", "elsewhere-1")], "FieldImmutable"),
        (vec![config("main", "here-1")], "InvalidName"),
        (
            vec![
                namespace("plain", true),
                routing("plain", "plain", "10.3.0.0/16"),
            ],
            "FieldImmutable",
        ),
        (vec![with_bad_annotation], "InvalidAnnotation"),
    ] {
        let bad = review(&cluster, &change(&manifests));
        assert_eq!((bad.gate(), caused(&bad)), (Verdict::Amiss, vec![reason]));
    }
}

#[test]
fn an_outage_that_is_there_already_is_not_blamed_on_a_new_routing() {
    let mut cluster = ready_cluster();
    cluster
        .world
        .api
        .set_fact(&NODES.key(&format!("router-{ROUTER}")), None);
    status_after(&mut cluster, 2 * MINUTE);

    let review = review(&cluster, &change(&pay("10.2.0.0/16")));
    assert_eq!(
        (review.gate(), caused(&review)),
        (Verdict::Well, Vec::new())
    );
    assert!(!review.remaining.is_empty());
}

#[test]
fn a_routing_is_planned_without_aws_keys_and_a_configuration_is_not() {
    let cluster = ready_cluster();
    let (world, now) = (&cluster.world, cluster.world.now);
    let current = Inspection::of(world.clone(), Settings::new(V1alpha1, now), &mut no_keys());
    let review = |change: Change| {
        let changed = current.of_cluster(change.applied_to(&world.api, now), &mut no_keys());
        diagnosis::review(&change, &current, Some(&changed), &OperatorState::NoLease)
    };

    let routing = review(change(&pay("10.2.0.0/16")));
    let targets: Vec<_> = routing
        .steps
        .iter()
        .map(|step| step.target.as_str())
        .collect();
    assert_eq!(
        (routing.gate(), targets),
        (
            Verdict::Well,
            vec!["ClusterUserDefinedNetwork/cluster-udn-pay"]
        )
    );
    assert!(
        routing.unseen[0]
            .what
            .contains("not checked against the cloud")
    );
    assert_eq!(
        review(change(&[config("cluster", "here-1")])).gate(),
        Verdict::CouldNotTell
    );
}

#[test]
fn deleting_a_network_passes_the_gate_only_while_no_pod_uses_it() {
    let mut cluster = ready_cluster();
    let blue = routing("blue", "blue", "10.1.0.0/16");
    let unused = review(&cluster, &deletion(std::slice::from_ref(&blue)));
    assert_eq!(unused.gate(), Verdict::Well, "{:?}", unused.caused);
    assert_eq!(unused.unreachable[0].routing.as_deref(), Some("blue"));
    assert!(
        unused
            .steps
            .iter()
            .any(|step| step.action == "delete" && step.target.ends_with("cluster-udn-blue"))
    );

    let api = &mut cluster.world.api;
    api.set_fact(
        &ObjectKey::new(WORKLOADS.kind, Some("blue"), "payroll"),
        Some(Fact::Workload(None)),
    );
    api.set_fact(
        &PRIMARY_NAMESPACES.key("blue"),
        Some(Fact::NamespaceLabels(Default::default())),
    );
    assert_eq!(
        caused(&review(&cluster, &deletion(std::slice::from_ref(&blue)))),
        ["NetworkInUse"]
    );
    assert_eq!(
        caused(&review(
            &cluster,
            &deletion(&[blue, namespace("blue", true)])
        )),
        ["NamespaceInUse"]
    );
}

#[test]
fn offline_the_files_are_checked_against_each_other() {
    let offline = |manifests: &[Value]| {
        diagnosis::review_offline(
            &change(manifests),
            V1alpha1,
            Time::from_millis(1_800_000_000_000),
        )
    };
    let base = [&pay("10.2.0.0/16")[..], &[config("cluster", "here-1")]].concat();
    let with = |more: &[Value]| offline(&[&base, more].concat());

    assert_eq!(
        (with(&[]).verdict(), with(&[]).warnings),
        (Verdict::Well, Vec::new())
    );
    let doubtful = with(&[routing("web", "web", "8.8.8.0/24")]);
    assert_eq!(
        (doubtful.verdict(), doubtful.warnings.len()),
        (Verdict::Well, 2),
        "{:?}",
        doubtful.warnings
    );
    for (more, reason) in [
        (vec![routing("web", "web", "10.2.3.0/24")], "SubnetOverlap"),
        (
            vec![routing("web", "pay", "10.3.0.0/16")],
            "DuplicateNetwork",
        ),
        (
            vec![routing("pay", "pay", "10.3.0.0/16")],
            "DuplicateResource",
        ),
        (vec![routing("web", "web", "127.0.0.0/8")], "InvalidNetwork"),
        (
            vec![
                routing("web", "web", "10.3.0.0/16"),
                namespace("web", false),
            ],
            "NamespaceNotReady",
        ),
        (vec![config("main", "here-1")], "InvalidName"),
    ] {
        assert_eq!(caused(&with(&more)), [reason]);
    }
}

#[test]
fn only_a_routing_with_the_same_subnets_is_told_that_it_can_take_a_network_over() {
    let cluster = ready_cluster();
    for (subnet, can_take_over) in [("10.1.0.0/16", true), ("10.2.0.0/16", false)] {
        let review = review(&cluster, &change(&[routing("new", "blue", subnet)]));
        assert_eq!(
            review.caused[0].problem.message.contains("delete blue"),
            can_take_over
        );
    }
}

#[test]
fn a_network_that_exists_in_a_refused_range_goes_on_working_with_a_warning() {
    let mut cluster = ready_cluster();
    let network = json!({
        "metadata": {"labels": {"advertise": "true"}},
        "spec": {
            "namespaceSelector": {"matchLabels": {"cluster-udn": "old"}},
            "network": {"topology": "Layer2", "layer2": {"role": "Primary", "subnets": ["224.0.0.0/24"]}},
        },
    });
    cluster
        .world
        .api
        .put(&CUDNS.key("cluster-udn-old"), &network, cluster.world.now);
    cluster
        .world
        .api
        .set_fact(&NAMESPACES.key("old"), Some(Fact::Namespace("old".into())));
    apply(&mut cluster, &[routing("old", "old", "224.0.0.0/24")]);

    let status = &cluster.world.api.objects[&V1alpha1.names().routings().key("old")].status;
    assert!(
        status.value()["phase"] == "Ready" && status.as_str().contains("multicast"),
        "{status:?}"
    );
}
