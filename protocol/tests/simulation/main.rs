//! Runs the real state machines in virtual time against a model of the cluster and a cloud, with
//! faults chosen by a random seed.
//!
//! `SEED=7` reruns one seed and prints its trace, and `SEEDS=100000` runs that many, from
//! `FIRST_SEED` on. The default is 1,000 seeds, or 100 in a debug build.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_macros,
    reason = "the test runner reads its settings and reports"
)]
#![allow(clippy::unwrap_used)]

mod chaos;
mod end_state;
mod expected;
mod instances;
mod invariants;
mod populate;
mod router;
mod scenario;
mod trials;

use std::{
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use scenario::Scenario;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| {
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}

/// Injects faults, lets the operator recover and checks the result. Some seeds then do the same
/// during a disruptive edit or the deletion of everything, and some go through one of the [`trials`].
fn run_scenario(scenario: &mut Scenario) -> Result<(), String> {
    // Short runs exercise start-up more often, and long ones combine more faults.
    let longest = [20, 20, 20, 20, 60, 60, 60, 240][scenario.rng().usize(0..8)];
    let length = scenario.rng().u64(2..=longest);
    scenario.run_with_faults(Duration::from_secs(length), Scenario::inject_any_fault)?;
    scenario.recover_and_check()?;
    match scenario.rng().u8(0..11) {
        0 | 5 if scenario.begin_disruptive_edit() => {
            scenario.run_with_faults(Duration::from_secs(20), Scenario::inject_outage)?
        }
        1 => {
            scenario.delete_everything();
            scenario.run_with_faults(Duration::from_secs(12), Scenario::inject_outage)?;
        }
        2 => scenario.try_going_blind()?,
        3 => scenario.try_a_silent_asn()?,
        4 => return scenario.try_orphaning_everything(),
        6 | 7 => scenario.try_maintenance()?,
        _ => return Ok(()),
    }
    scenario.recover_and_check()
}

fn run(seed: u64, tracing: bool) -> Result<(), String> {
    let mut scenario = Scenario::new(seed, tracing);
    let result = catch_unwind(AssertUnwindSafe(|| run_scenario(&mut scenario)))
        .unwrap_or_else(|_| Err("a machine panicked".into()));
    if tracing {
        println!("{}", scenario.harness.faults.trace.join("\n"));
    }
    result
}

/// The first few seeds that violate an invariant, in order.
fn failures(seeds: Range<u64>) -> Vec<(u64, String)> {
    let (next, failures) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || {
        let next_seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for seed in
            next_seeds.take_while(|seed| *seed < seeds.end && failures.lock().unwrap().len() < 20)
        {
            if let Err(violation) = run(seed, false) {
                println!("seed {seed}: {violation}");
                failures.lock().unwrap().push((seed, violation));
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
    });
    let mut failures = failures.into_inner().unwrap();
    failures.sort();
    failures
}

#[test]
fn every_state_survives_a_snapshot() {
    for seed in 0..8 {
        let mut scenario = Scenario::new(seed, false);
        scenario.harness.faults.checks_snapshots = true;
        run_scenario(&mut scenario).unwrap();
    }
}

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = setting("SEEDS").unwrap_or(if cfg!(debug_assertions) { 100 } else { 1000 });
    let first = setting("FIRST_SEED").unwrap_or(0);
    let seed = setting("SEED").or_else(|| {
        failures(first..first + seeds)
            .first()
            .map(|(seed, _)| *seed)
    });
    if let Some((seed, Err(violation))) = seed.map(|seed| (seed, run(seed, true))) {
        panic!(
            "seed {seed}: {violation}\n\
             rerun it: SEED={seed} cargo test --workspace --test simulation -- --nocapture"
        );
    }
}
