//! When the operator lists and creates peers.

use std::{net::Ipv4Addr, time::Duration};

use peerkeeper_protocol::{
    api::PAUSED,
    cloud::{CloudError, State, aws::Action},
};
use serde_json::json;

use crate::support::*;

#[test]
fn at_rest_the_peers_are_listed_once_a_tick_however_many_endpoints_there_are() {
    for endpoints in [1, 30] {
        let mut cluster = cluster(endpoints, &aws_spec());
        assert_eq!(status_after(&mut cluster, MINUTE), READY);
        let (version, peer_listings) = (cluster.world.api.version, cluster.faults.peer_listings);
        cluster.run_for(MINUTE * 10);
        assert!(
            (9..=10).contains(&(cluster.faults.peer_listings - peer_listings)),
            "{}",
            cluster.faults.peer_listings - peer_listings
        );
        assert_eq!(cluster.world.api.version, version);
    }
}

#[test]
fn a_lost_peer_is_not_replaced_while_its_check_is_on_again() {
    let mut cluster = cluster(1, &aws_spec());
    assert_eq!(status_after(&mut cluster, MINUTE), READY);
    let ec2 = &mut cluster.world.ec2;
    let modify = Action::ModifyNetworkInterfaceAttribute;
    ec2.failing
        .insert(modify, CloudError::new(modify, "UnauthorizedOperation"));
    for interface in ec2.instances.values_mut() {
        interface.blocks_forwarding = true;
    }
    for peer in ec2.peers.values_mut() {
        peer.row.state = State::Absent;
    }
    assert_eq!(
        status_after(&mut cluster, MINUTE * 3),
        "Degraded AWSReconcileFailed"
    );
    assert_eq!(cluster.world.ec2.live_peers().count(), 0);
}

#[test]
fn a_spec_that_is_unreadable_for_a_moment_does_not_blind_the_operator_to_its_peers() {
    for seed in 0..30 {
        let mut cluster = cluster(1, &aws_spec());
        assert_eq!(status_after(&mut cluster, MINUTE), READY);
        let pause = |paused| json!({"metadata": {"annotations": {PAUSED: paused}}});
        cluster
            .world
            .api
            .put(&config_key(), &pause("true"), cluster.world.now);
        status_after(&mut cluster, MINUTE);

        // Peer-sync may hear only the second of the two changes of scope.
        cluster.faults.jitter = Some(fastrand::Rng::with_seed(seed));
        edit_config(&mut cluster, &json!({"routerNodeSelector": {"router": 7}}));
        status_after(&mut cluster, Duration::from_millis(50));
        edit_config(
            &mut cluster,
            &json!({"routerNodeSelector": {"router": null}}),
        );
        cluster
            .world
            .api
            .put(&config_key(), &pause("false"), cluster.world.now);
        add_router(&mut cluster, "a", Ipv4Addr::new(10, 0, 0, 201));
        assert_eq!(status_after(&mut cluster, MINUTE * 3), READY, "seed {seed}");
        assert_eq!(cluster.world.ec2.live_peers().count(), 2, "seed {seed}");
    }
}
