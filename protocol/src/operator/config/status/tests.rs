use super::*;
use crate::{
    cloud::State,
    object::Wish,
    operator::{
        config::{
            lifecycle, plan,
            router_node::{RouterNode, Routers},
            samples::{
                Cluster, cloud_spec, declared_group, declared_spec, resource, router, routers,
            },
            scope,
        },
        messages::RemainingRoutings,
        samples::refuse,
    },
    status::Ineligible,
};

/// Each condition's topic, with the reason of its first cause.
fn outline(cluster: &Cluster, resource: &Resource) -> Vec<(Topic, Reason)> {
    let observed = cluster.observed();
    let stage = lifecycle::stage(resource, observed.routings, Some(&Deletion::Asked), false);
    let scope = scope::plan(&observed, resource, &stage);
    let plan = plan::plan(&observed, resource, &stage, &scope);
    let conditions = conditions(&observed, resource, &stage, &scope, &plan);
    conditions
        .into_iter()
        .map(|(topic, finding)| (topic, causes(finding)[0].reason()))
        .collect()
}

fn causes(finding: Finding) -> Vec<Cause> {
    match finding {
        Finding::Seen(causes) => causes,
        Finding::Unknown(cause) => vec![cause],
    }
}

#[test]
fn before_anything_is_read_every_condition_is_only_observing() {
    let outline = outline(&Cluster::with_nodes(&[(1, "a")]), &resource());
    assert_eq!(outline.len(), 7);
    assert!(
        outline
            .iter()
            .all(|(_, reason)| *reason == Reason::Observing),
        "{outline:?}"
    );
}

#[test]
fn without_a_cloud_there_is_no_condition_about_one() {
    let resource = Resource {
        spec: Ok(declared_spec(vec![declared_group("a", 64512)])),
        ..resource()
    };
    let topics = outline(&Cluster::with_nodes(&[(1, "a")]), &resource)
        .into_iter()
        .map(|(topic, _)| topic);
    assert_eq!(
        Vec::from_iter(topics),
        [
            Topic::Patched,
            Topic::FrrRunning,
            Topic::Applied,
            Topic::Sessions
        ]
    );
}

#[test]
fn a_finalizer_that_cannot_be_written_is_the_first_thing_said() {
    let (mut cluster, resource) = (Cluster::new(), resource());
    refuse(
        &mut cluster.ledger,
        &resource.key,
        Wish::default().finalizer("ours", true),
        "no",
    );
    assert_eq!(
        outline(&cluster, &resource)[0],
        (Topic::Patched, Reason::PatchFailed)
    );
}

#[test]
fn a_deletion_says_what_it_waits_for() {
    let (mut cluster, mut resource) = (Cluster::new(), resource());
    resource.lifecycle.deleting = true;
    for (count, reason) in [
        (None, Reason::Observing),
        (Some(1), Reason::RoutingCRsExist),
        (Some(0), Reason::Deleting),
    ] {
        cluster.routings.remaining = count.map(|count| RemainingRoutings {
            asked_by: "uid".into(),
            count,
            names: Vec::new(),
        });
        assert_eq!(
            outline(&cluster, &resource).pop(),
            Some((Topic::DeletionBlocked, reason))
        );
    }
}

#[test]
fn a_session_is_down_only_if_its_peer_is_available_and_is_otherwise_awaited() {
    let mut router = router(1, "a", &[false, false, true]);
    router.sessions[1].peer.as_mut().unwrap().state = State::Pending;
    let peering = Peering {
        routers: routers(vec![router]),
        ..Peering::default()
    };
    let finding = nodes::sessions(&Cluster::new().observed(), &cloud_spec(), &peering);
    let causes = causes(finding.unwrap());
    assert!(
        matches!(&causes[..], [Cause::SessionsDown { down, .. }, Cause::SessionsAwaited(awaited)]
            if down.len() == 1 && awaited.len() == 1),
        "{causes:?}"
    );
}

#[test]
fn an_ineligible_node_is_reported_before_the_cloud_is_read() {
    let inventory = |routers: &Routers| {
        causes(nodes::inventory(&Cluster::new().observed(), &cloud_spec(), routers).unwrap())
    };
    let zoneless = RouterNode {
        ineligible: Some(Ineligible::NoZone),
        ..router(1, "a", &[])
    };
    assert_eq!(
        inventory(&routers(vec![zoneless])),
        [Cause::Ineligible(vec![(
            "node-1".into(),
            Ineligible::NoZone
        )])]
    );
    assert_eq!(
        inventory(&routers(Vec::new())),
        [Cause::NoRouterNodes(cloud_spec().routers)]
    );
}
