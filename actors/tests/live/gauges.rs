use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use peerkeeper_actors::{Fence, Journal, Runtime};
use peerkeeper_protocol::runtime::Source;

use crate::support::{FakeCluster, until};

/// Records `peerkeeper_feeds_failing`, and nothing else.
#[derive(Default)]
struct FeedsFailing(Arc<AtomicU64>);

impl FeedsFailing {
    fn value(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }
}

impl Recorder for FeedsFailing {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, key: &Key, _: &Metadata) -> Gauge {
        match key.name() {
            "peerkeeper_feeds_failing" => Gauge::from_arc(self.0.clone()),
            _ => Gauge::noop(),
        }
    }

    fn register_histogram(&self, _: &Key, _: &Metadata) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn a_healthy_runtime_does_not_hide_the_failing_feed_of_another() {
    let gauge = FeedsFailing::default();
    let _recording = metrics::set_default_local_recorder(&gauge);
    actix::System::new().block_on(async {
        let follow = |cluster: &FakeCluster| {
            let runtime = Runtime::new(cluster.clone(), &Journal::disabled(), Fence::open());
            runtime.own(Source::new("v1", "Thing", "things"), |_| {});
            runtime
        };
        let (mut broken, healthy) = (FakeCluster::default(), FakeCluster::default());
        broken.fails_lists = true;
        let _first = follow(&broken);
        until("the failure is counted", || gauge.value() == 1.0).await;

        let _second = follow(&healthy);
        until("the other has listed", || healthy.open_watches() == 1).await;
        assert_eq!(gauge.value(), 1.0);
    });
}
