use std::time::{Duration, Instant};

use peerkeeper_actors::{Fence, Journal, Runtime};
use peerkeeper_protocol::{
    object::{Ledger, ObjectKey, Shape, Wish},
    runtime::Source,
};
use serde_json::json;

use crate::support::{FakeCluster, drain_mailboxes, until};

const THINGS: Source = Source::new("v1", "Thing", "things");

fn wish_for(runtime: &Runtime, key: &ObjectKey) {
    let mut ledger = Ledger::new("test".into());
    ledger.wish(
        key,
        Wish::default().shaped(Shape::create(&json!({"spec": {}}))),
    );
    for (key, contribution) in ledger.drain() {
        runtime.wish(&"test".into(), &key, contribution);
    }
}

#[test]
fn a_wish_made_while_the_fence_is_closed_is_fulfilled_once_it_opens() {
    actix::System::new().block_on(async {
        let (cluster, fence, key) = (FakeCluster::default(), Fence::closed(), THINGS.key("a"));
        let runtime = Runtime::new(cluster.clone(), &Journal::disabled(), fence.clone());
        runtime.own(THINGS, |_| {});
        wish_for(&runtime, &key);
        drain_mailboxes().await;
        assert!(!cluster.has(&key));

        fence.extend(Instant::now() + Duration::from_secs(3600));
        until("the object exists", || cluster.has(&key)).await;
    });
}

#[test]
fn a_wish_made_before_its_kind_is_owned_is_fulfilled_once_it_is() {
    actix::System::new().block_on(async {
        let (cluster, key) = (FakeCluster::default(), THINGS.key("a"));
        let runtime = Runtime::new(cluster.clone(), &Journal::disabled(), Fence::open());
        wish_for(&runtime, &key);
        drain_mailboxes().await;

        runtime.own(THINGS, |_| {});
        until("the object exists", || cluster.has(&key)).await;
    });
}

#[test]
fn stop_ends_both_feeds_of_a_kind_that_is_observed_twice() {
    actix::System::new().block_on(async {
        let cluster = FakeCluster::default();
        let runtime = Runtime::new(cluster.clone(), &Journal::disabled(), Fence::open());
        for _ in 0..2 {
            runtime.observe(THINGS, |_| Ok(Some(())), |_| {});
        }
        until("both watch", || cluster.open_watches() == 2).await;

        runtime.stop().await;
        until("neither watches", || cluster.open_watches() == 0).await;
    });
}
