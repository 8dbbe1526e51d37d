//! Deletions that are interrupted, or that no finalizer holds back.

use std::time::Duration;

use peerkeeper_protocol::{
    ApiVersion,
    cluster::{ADVERTISEMENTS, CUDNS, FRR_CONFIGURATIONS},
    object::ObjectKey,
    runtime::Source,
};
use serde_json::json;

use crate::support::*;

#[test]
fn a_crash_at_any_step_of_a_deletion_makes_nothing_again_and_leaves_nothing() {
    for steps in 0.. {
        let mut cluster = cluster(2, &aws_spec());
        assert_eq!(status_after(&mut cluster, MINUTE), READY);
        cluster.world.api.delete(&config_key());
        cluster.notify_controllers();
        let limit = cluster.world.now + MINUTE;
        for _ in 0..steps {
            assert!(cluster.advance(limit), "the deletion stalled");
        }
        if !cluster.world.api.objects.contains_key(&config_key()) {
            break;
        }

        cluster.faults.created.clear();
        cluster.crash();
        cluster.start(false);
        // Delay the list of routings, so that the operator sees the configuration long before it
        // knows that no routing blocks the deletion.
        cluster.break_watches(
            |kind| kind == ApiVersion::V1alpha1.names().routing_kind,
            Duration::from_secs(5),
        );
        cluster.run_for(MINUTE);

        assert_eq!(cluster.faults.created, [], "after {steps} steps");
        assert!(
            !cluster.world.api.objects.contains_key(&config_key()),
            "after {steps} steps"
        );
        assert_eq!(
            cluster
                .world
                .api
                .objects_of(FRR_CONFIGURATIONS.kind)
                .count(),
            0,
            "after {steps} steps"
        );
        assert_eq!(
            cluster.world.ec2.live_peers().count(),
            0,
            "after {steps} steps"
        );
    }
}

/// Deletes an object as the API server does when the DELETE read it just before its finalizer was
/// added.
fn delete_ignoring_finalizer(cluster: &mut Cluster, key: &ObjectKey) {
    cluster.world.api.edit(key, |object| {
        (object.deleting, object.finalizers) = (true, Vec::new())
    });
    cluster.notify_controllers();
}

fn count(cluster: &Cluster, source: Source) -> usize {
    cluster.world.api.objects_of(source.kind).count()
}

/// Runs `steps` jobs, and returns whether an object of this kind then exists.
fn exists_after_steps(cluster: &mut Cluster, steps: usize, source: Source) -> bool {
    cluster.notify_controllers();
    let limit = cluster.world.now + MINUTE;
    for _ in 0..steps {
        cluster.advance(limit);
    }
    count(cluster, source) > 0
}

#[test]
fn a_routing_whose_deletion_outran_its_finalizer_leaves_no_network_in_its_successors_way() {
    for steps in 0.. {
        let mut created = false;
        for successor in [false, true] {
            let mut cluster = cluster(1, &aws_spec());
            assert_eq!(status_after(&mut cluster, MINUTE), READY);
            let routing = add_routing(&mut cluster);
            created = exists_after_steps(&mut cluster, steps, CUDNS);
            delete_ignoring_finalizer(&mut cluster, &routing);
            if successor {
                let spec =
                    json!({"spec": {"network": {"name": "blue", "subnets": ["10.2.0.0/16"]}}});
                cluster.world.api.put(&routing, &spec, cluster.world.now);
            }
            status_after(&mut cluster, MINUTE);
            assert_eq!(
                [count(&cluster, CUDNS), count(&cluster, ADVERTISEMENTS)],
                [usize::from(successor); 2],
                "{steps}"
            );
            assert!(
                !successor || reason(&cluster, &routing, "Ready") == "AsExpected",
                "after {steps} steps"
            );
        }
        if created {
            break;
        }
    }
}

#[test]
fn a_network_that_worked_outlasts_a_routing_that_vanishes_and_one_that_had_only_just_adopted_it() {
    let mut cluster = cluster(1, &aws_spec());
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    let routing = add_routing(&mut cluster);
    status_after(&mut cluster, Duration::from_secs(5));
    let network = |cluster: &Cluster| {
        cluster
            .world
            .api
            .objects_of(CUDNS.kind)
            .next()
            .map(|(_, it)| it.uid.clone())
    };
    let first = network(&cluster).unwrap();
    for steps in 0..60 {
        delete_ignoring_finalizer(&mut cluster, &routing);
        status_after(&mut cluster, MINUTE);
        assert_eq!(
            network(&cluster).as_ref(),
            Some(&first),
            "after {steps} steps"
        );
        add_routing(&mut cluster);
        exists_after_steps(&mut cluster, steps, CUDNS);
    }
}

#[test]
fn a_configuration_whose_deletion_outran_its_finalizer_leaves_no_frr_configuration() {
    for steps in 0.. {
        let mut cluster = cluster(0, &manual_spec(&json!({}), "192.0.2.1"));
        let created = exists_after_steps(&mut cluster, steps, FRR_CONFIGURATIONS);
        delete_ignoring_finalizer(&mut cluster, &config_key());
        cluster.run_for(MINUTE);
        assert_eq!(
            count(&cluster, FRR_CONFIGURATIONS),
            0,
            "after {steps} steps"
        );
        if created {
            break;
        }
    }
}

#[test]
fn frr_configurations_that_worked_outlast_a_configuration_that_vanishes() {
    let platform = manual_spec(&json!({}), "192.0.2.1");
    let mut cluster = cluster(0, &platform);
    assert_eq!(status_after(&mut cluster, Duration::from_secs(5)), READY);
    for steps in 0..40 {
        delete_ignoring_finalizer(&mut cluster, &config_key());
        cluster.run_for(MINUTE);
        assert_eq!(
            count(&cluster, FRR_CONFIGURATIONS),
            1,
            "after {steps} steps"
        );
        edit_config(
            &mut cluster,
            &json!({"routerNodeSelector": {}, "bgp": {"localASN": 65001}}),
        );
        edit_config(&mut cluster, &platform);
        exists_after_steps(&mut cluster, steps, FRR_CONFIGURATIONS);
    }
}

#[test]
fn a_routing_that_comes_as_the_configuration_is_released_brings_nothing_back() {
    let mut cluster = cluster(0, &manual_spec(&json!({}), "192.0.2.1"));
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    cluster.faults.times_out_writes_to = Some(config_key());
    cluster.world.api.delete(&config_key());
    cluster.notify_controllers();
    while cluster.world.api.objects.contains_key(&config_key()) {
        assert!(cluster.advance(cluster.world.now + MINUTE));
    }
    // The operator sees the routing before any watch event or reply shows that the finalizer was
    // removed.
    cluster.break_watches(|kind| kind == config_key().kind(), Duration::from_secs(20));
    add_routing(&mut cluster);
    cluster.notify_controllers();
    cluster.run_for(MINUTE);
    assert_eq!(count(&cluster, FRR_CONFIGURATIONS), 0);
}
