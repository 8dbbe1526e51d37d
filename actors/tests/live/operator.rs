use std::{
    cell::Cell,
    collections::BTreeMap,
    rc::Rc,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use peerkeeper_actors::{
    Fence, Journal, Runtime, now,
    operator::{Cloud, Operator, describe_metrics},
};
use peerkeeper_protocol::{
    ApiVersion,
    api::ORPHAN,
    cloud::{
        CloudError, CredentialSource, Interface, Provider, Written,
        aws::{Page, Query, Region, Row, Write},
        rest,
    },
    cluster::NODES,
    object::ObjectKey,
    operator::Settings,
};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::support::{FakeCluster, drain_mailboxes, until};

/// Answers from the model. Each read takes a permit, so a test can make it hang.
#[derive(Clone)]
struct FakeCloud {
    cluster: FakeCluster,
    permits: Rc<Semaphore>,
    reads: Rc<Cell<usize>>,
    /// Closed as the first write begins.
    fence_to_close: Rc<Cell<Option<Fence>>>,
    writes: Rc<Cell<usize>>,
}

impl FakeCloud {
    fn new(cluster: &FakeCluster, permits: usize) -> Self {
        Self {
            cluster: cluster.clone(),
            permits: Rc::new(Semaphore::new(permits)),
            reads: Rc::default(),
            fence_to_close: Rc::default(),
            writes: Rc::default(),
        }
    }
}

impl Cloud for FakeCloud {
    async fn read_ec2(
        &self,
        _: &Region,
        query: &Query,
        token: Option<&str>,
    ) -> Result<Page, CloudError> {
        self.reads.update(|reads| reads + 1);
        let _permit = self.permits.acquire().await;
        self.cluster.world.borrow().ec2.read(query, token, now())
    }

    async fn write_ec2(&self, _: &Region, write: &Write) -> Written {
        self.writes.update(|writes| writes + 1);
        if let Some(fence) = self.fence_to_close.take() {
            fence.close();
            tokio::task::yield_now().await;
        }
        self.cluster.world.borrow_mut().ec2.write(write, now())
    }

    async fn send(&self, request: &rest::Request) -> Result<rest::Response, CloudError> {
        self.cluster.world.borrow_mut().rest.send(request, now())
    }

    fn credentials(&self, _: Provider) -> CredentialSource {
        CredentialSource::Ambient
    }
}

/// Keeps every counter and gauge, by its name and labels.
#[derive(Default)]
struct Metrics(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Metrics {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let labels: String = key
            .labels()
            .map(|label| format!(" {}={}", label.key(), label.value()))
            .collect();
        self.0
            .lock()
            .unwrap()
            .entry(format!("{}{labels}", key.name()))
            .or_default()
            .clone()
    }

    fn gauge(&self, series: &str) -> f64 {
        f64::from_bits(self.0.lock().unwrap()[series].load(Ordering::Relaxed))
    }
}

impl Recorder for Metrics {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

fn config() -> ObjectKey {
    ApiVersion::V1alpha1.names().configs().key("cluster")
}

fn start(cluster: &FakeCluster, cloud: &FakeCloud, fence: &Fence) -> Operator<FakeCloud> {
    let aws = json!({"region": "here-1", "routeServerIDs": ["rs-1"]});
    cluster.put(
        &config(),
        &json!({"spec": {"routerNodeSelector": {}, "bgp": {"localASN": 65001}, "aws": aws}}),
    );
    let settings = Settings {
        cluster_id: Some("test".into()),
        ..Settings::new(ApiVersion::V1alpha1, now())
    };
    let runtime = Runtime::new(cluster.clone(), &Journal::disabled(), fence.clone());
    Operator::start(runtime, Journal::disabled(), cloud.clone(), settings)
}

#[test]
fn a_cloud_write_that_the_fence_cuts_short_is_tried_again_once_it_opens() {
    actix::System::new().block_on(async {
        let (cluster, fence) = (FakeCluster::default(), Fence::open());
        cluster.put(
            &NODES.key("router"),
            &json!({"spec": {"providerID": "aws:///a/i-1"}}),
        );
        let interface = Interface {
            id: "eni-1".into(),
            address: None,
            blocks_forwarding: true,
            details: Default::default(),
        };
        cluster
            .world
            .borrow_mut()
            .ec2
            .import(Row::Instance("i-1".into(), interface));
        let cloud = FakeCloud::new(&cluster, 1);
        cloud.fence_to_close.set(Some(fence.clone()));
        let _operator = start(&cluster, &cloud, &fence);
        until("the write begins", || cloud.writes.get() == 1).await;
        drain_mailboxes().await;

        fence.extend(Instant::now() + Duration::from_secs(3600));
        until("it is sent again", || cloud.writes.get() == 2).await;
    });
}

#[test]
fn a_survey_that_outlives_the_configuration_leaves_no_listing_age() {
    let metrics = Metrics::default();
    let _recording = metrics::set_default_local_recorder(&metrics);
    actix::System::new().block_on(async {
        let (cluster, fence) = (FakeCluster::default(), Fence::closed());
        let cloud = FakeCloud::new(&cluster, 0);
        let operator = start(&cluster, &cloud, &fence);
        until("a survey hangs", || cloud.reads.get() == 1).await;

        // The reply to the operator's first write shows it the deletion.
        cluster.put(
            &config(),
            &json!({"metadata": {"annotations": {ORPHAN: "true"}}}),
        );
        cluster.world.borrow_mut().api.delete(&config());
        fence.extend(Instant::now() + Duration::from_secs(3600));
        let phases = ["Configuring", "Pending", "Degraded"];
        let count =
            |phase| metrics.gauge(&format!("peerkeeper_resources kind=config phase={phase}"));
        until("it has seen the configuration go", || {
            phases.map(count) == [0.0; 3]
        })
        .await;

        cloud.permits.add_permits(1);
        until("the survey ends", || cloud.reads.get() == 3).await;
        drain_mailboxes().await;
        operator.measure();
        assert_eq!(metrics.gauge("peerkeeper_listing_age_seconds"), 0.0);
    });
}

#[test]
fn the_platform_label_is_spelt_as_bgp_cloud_connector_spells_it() {
    let metrics = Metrics::default();
    metrics::with_local_recorder(&metrics, || describe_metrics("Routing"));
    let series = metrics.0.into_inner().unwrap();
    assert!(
        series.contains_key("cloud_peers_managed platform=AWS"),
        "{series:?}"
    );
    assert!(
        series.contains_key("cloud_api_errors_total platform=AWS operation=peer"),
        "{series:?}"
    );
}
