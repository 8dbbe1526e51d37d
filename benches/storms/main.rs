//! The real actors in storms, against a model in the same thread, whose work is part of each time.
//! Each bench checks its end state, and prints what its last storm cost.
#![allow(clippy::unwrap_used)]

mod cluster;
#[path = "../../actors/examples/namespace_policies.rs"]
#[expect(dead_code, reason = "the example's main")]
mod example;
mod stage;
mod vms;

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use peerkeeper_actors::{Fence, Journal, Reader, Runtime, operator::Operator};
use peerkeeper_protocol::{Time, cloud::State, cluster::NODES, runtime::Machine};
use serde_json::json;
use stage::{Cost, Stage};

/// A debug build only shows that each storm still works, and would take minutes over more.
const MOST_ROUTINGS: usize = if cfg!(debug_assertions) { 1500 } else { 10_000 };
const AT_REST: Duration = Duration::from_secs(3600);

/// `storms` runs that many storms of `size` events each, and returns their time and the last one's cost.
fn measure(
    criterion: &mut Criterion,
    name: &str,
    size: usize,
    storms: impl AsyncFn(u64) -> (Duration, Cost),
) {
    let mut cost = None;
    let mut group = criterion.benchmark_group("storms");
    group
        .sample_size(10)
        .sampling_mode(SamplingMode::Flat)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2));
    group
        .throughput(Throughput::Elements(size as u64))
        .bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let (time, spent) = actix::System::new().block_on(storms(count));
                cost = Some(spent);
                time
            });
        });
    if let Some(cost) = cost {
        println!("storms/{name} cost {cost}\n");
    }
}

/// Times `storm` on a fresh stage each time.
async fn afresh(count: u64, storm: impl AsyncFn() -> (Duration, Cost)) -> (Duration, Cost) {
    let mut total = (Duration::ZERO, Cost::default());
    for _ in 0..count {
        let (time, cost) = storm().await;
        total = (total.0 + time, cost);
    }
    total
}

async fn timed(stage: &Stage, storm: impl AsyncFnOnce()) -> (Duration, Cost) {
    stage.take_cost();
    let began = Instant::now();
    storm().await;
    (began.elapsed(), stage.take_cost())
}

fn current_conditions(stage: &Stage, generation: usize) -> usize {
    let status = stage.status(&example::POLICIES.key("it"));
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|condition| condition["observedGeneration"] == generation)
        .count()
}

/// The example operator with one policy, which `poke` disturbs a thousand times. Returns the cost.
async fn poked_policy(
    chatty: bool,
    generation: usize,
    poke: impl Fn(&Stage, usize),
) -> (Duration, Cost) {
    let stage = Stage::default();
    let runtime = Runtime::new(stage.clone(), &Journal::disabled(), Fence::open());
    example::start(&runtime, &Journal::disabled(), 9);
    stage.put(
        &example::POLICIES.key("it"),
        &json!({"spec": {"chatty": chatty}}),
    );
    stage
        .until("ten conditions", || current_conditions(&stage, 1) == 10)
        .await;
    let spent = timed(&stage, async || {
        for round in 0..1000 {
            poke(&stage, round);
            tokio::task::yield_now().await;
        }
        stage
            .until("ten current conditions", || {
                current_conditions(&stage, generation) == 10
            })
            .await;
    });
    let spent = spent.await;
    runtime.stop().await;
    spent
}

fn statuses(criterion: &mut Criterion) {
    let edit = |stage: &Stage, round: usize| {
        stage.put(
            &example::POLICIES.key("it"),
            &json!({"spec": {"data": {"round": round.to_string()}}}),
        )
    };
    measure(
        criterion,
        "ten contributors to one status",
        1000,
        async |count| afresh(count, async || poked_policy(false, 1001, edit).await).await,
    );

    // Every change of the status wakes all its contributors, as each of their own writes does.
    let touch = |stage: &Stage, round: usize| {
        stage.put_status(&example::POLICIES.key("it"), |status| {
            status["seen"] = round.into()
        })
    };
    for (name, chatty, most_writes) in [
        ("a self-triggering status", false, 0),
        ("a volatile message", true, 5),
    ] {
        measure(criterion, name, 1000, async |count| {
            let (time, cost) = afresh(count, async || poked_policy(chatty, 1, touch).await).await;
            assert!(
                cost.writes as u64 <= most_writes * (1 + time.as_secs()),
                "{cost}"
            );
            (time, cost)
        });
    }
}

async fn ready(stage: &Stage, resync: Duration) -> Operator<Stage> {
    let operator = cluster::start(stage, resync);
    stage
        .until("Ready", || {
            stage.status(&cluster::config())["phase"] == "Ready"
        })
        .await;
    operator
}

fn labels(criterion: &mut Criterion) {
    measure(
        criterion,
        "a label storm on 500 nodes",
        5000,
        async |count| {
            let stage = cluster::with_peers(10, 0);
            for number in 50..500 {
                cluster::node(&stage, number, false);
            }
            let operator = ready(&stage, AT_REST).await;
            // The listing that follows the last FRRConfiguration is not the storm's.
            stage
                .until("rest", || {
                    stage.status(&cluster::config())["phase"] == "Ready"
                })
                .await;
            tokio::time::sleep(Duration::from_millis(1100)).await;
            let storm = async || {
                for round in 0..5000 {
                    stage.put(
                        &NODES.key(&format!("node-{}", round % 500)),
                        &json!({"metadata": {"labels": {"n": fastrand::u64(..).to_string()}}}),
                    );
                    tokio::task::yield_now().await;
                }
                stage.settle().await;
            };
            let (time, cost) = afresh(count, async || timed(&stage, storm).await).await;
            assert_eq!((cost.writes, cost.aws_calls), (0, 0));
            operator.stop().await;
            (time, cost)
        },
    );
}

async fn cold_start(routings: usize) -> (Stage, Operator<Stage>, (Duration, Cost)) {
    let stage = cluster::with_routings(routings);
    let (mut operator, mut done) = (None, 0);
    let spent = timed(&stage, async || {
        operator = Some(cluster::start(&stage, AT_REST));
        let all_ready = || {
            done += (done..routings)
                .take_while(|number| stage.status(&cluster::routing(*number))["phase"] == "Ready")
                .count();
            done == routings
        };
        stage.until("every routing is Ready", all_ready).await;
    });
    let spent = spent.await;
    (stage, operator.unwrap(), spent)
}

fn routings(criterion: &mut Criterion) {
    for size in [100, 1000, MOST_ROUTINGS] {
        let storm = async || {
            let (_, operator, spent) = cold_start(size).await;
            operator.stop().await;
            spent
        };
        measure(
            criterion,
            &format!("a cold start with {size} routings"),
            size,
            async |count| afresh(count, storm).await,
        );
    }
    measure(
        criterion,
        &format!("one edit among {MOST_ROUTINGS} routings"),
        1,
        async |count| {
            let (stage, operator, _) = cold_start(MOST_ROUTINGS).await;
            let edit = async || {
                let number = fastrand::usize(0..MOST_ROUTINGS);
                let (subnet, phase) =
                    match stage.status(&cluster::routing(number))["phase"] == "Ready" {
                        true => ("10.15.0.0/24".to_owned(), "Degraded"),
                        false => (cluster::subnet(number), "Ready"),
                    };
                cluster::put_routing(&stage, number, &subnet);
                stage
                    .until("the edit is answered", || {
                        stage.status(&cluster::routing(number))["phase"] == phase
                    })
                    .await;
            };
            let spent = afresh(count, async || timed(&stage, edit).await).await;
            operator.stop().await;
            spent
        },
    );
}

fn listings(criterion: &mut Criterion) {
    for endpoints in [10, 100] {
        measure(
            criterion,
            &format!("10000 peers fanned out to {endpoints} endpoints"),
            10_000,
            async |count| {
                let stage = cluster::with_peers(endpoints, 10_000);
                let operator = ready(&stage, Duration::from_millis(1)).await;
                // Every session flips, so that each endpoint's slice changes.
                let flip = async || {
                    let up = stage.status(&cluster::config())["phase"] != "Ready";
                    stage
                        .world()
                        .ec2
                        .peers
                        .values_mut()
                        .filter(|peer| peer.row.state == State::Available)
                        .for_each(|peer| peer.row.bgp_up = up);
                    stage
                        .until("the status follows", || {
                            (stage.status(&cluster::config())["phase"] == "Ready") == up
                        })
                        .await;
                };
                let spent = afresh(count, async || timed(&stage, flip).await).await;
                operator.stop().await;
                spent
            },
        );
    }
}

/// Hears and says nothing more, so that only the driver and the journal are timed.
#[derive(serde::Serialize, serde::Deserialize)]
struct Listener;

impl Machine for Listener {
    const NAME: &'static str = "listener";
    type Key = u8;
    type Event = String;
    type Command = ();

    fn slot(_: &String) -> Option<peerkeeper_protocol::runtime::Slot> {
        None
    }

    fn fold(&mut self, _: Time, _: String) {}

    fn decide(&mut self, _: Time) -> Vec<()> {
        Vec::new()
    }
}

fn journal(criterion: &mut Criterion) {
    let appends = async || {
        let directory = tempfile::tempdir().unwrap();
        let journal = Journal::open(directory.path(), 64 << 20).unwrap();
        let listeners = peerkeeper_actors::Registry::new(&journal, |_| Listener, |_, _, ()| {});
        let (began, mut steps) = (Instant::now(), 0);
        for _ in 0..5000 {
            listeners.post(&0, "x".repeat(1000));
            tokio::task::yield_now().await;
        }
        journal.flush().await;
        let time = began.elapsed();
        Reader::open(directory.path())
            .unwrap()
            .visit(|record| {
                steps += record.events.len() / 1000;
                Ok(true)
            })
            .unwrap();
        assert!(steps >= 4999, "{steps} of 5000 events are in the journal");
        (time, Cost::default())
    };
    measure(criterion, "journal appends of 1 kB", 5000, async |count| {
        afresh(count, appends).await
    });
}

criterion_group!(
    storms,
    statuses,
    labels,
    routings,
    listings,
    vms::storms,
    journal
);
criterion_main!(storms);
