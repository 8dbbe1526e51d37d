//! Deleting the configuration.

use std::time::Duration;

use peerkeeper_protocol::{Api, cluster::FRR_CONFIGURATIONS};

use crate::support::*;

#[test]
fn a_crash_at_any_step_of_a_deletion_makes_nothing_again_and_leaves_nothing() {
    for steps in 0.. {
        let mut cluster = cluster(2, &aws());
        assert_eq!(after(&mut cluster, MINUTE), READY);
        cluster.world.api.delete(&config());
        cluster.stir();
        let limit = cluster.world.now + MINUTE;
        for _ in 0..steps {
            assert!(cluster.advance(limit), "the deletion stalled");
        }
        if !cluster.world.api.objects.contains_key(&config()) {
            break;
        }

        cluster.weather.created.clear();
        cluster.crash();
        cluster.start(false);
        // The configuration is known well before it is known that no routing keeps it.
        cluster.break_watches(|kind| kind == Api::V1alpha1.names().routing_kind, Duration::from_secs(5));
        cluster.run_for(MINUTE);

        assert_eq!(cluster.weather.created, [], "after {steps} steps");
        assert!(!cluster.world.api.objects.contains_key(&config()), "after {steps} steps");
        assert_eq!(cluster.world.api.objects_of(FRR_CONFIGURATIONS.kind).count(), 0, "after {steps} steps");
        assert_eq!(cluster.world.ec2.live_peers().count(), 0, "after {steps} steps");
    }
}
