//! The real machines, in virtual time, against a model of the cluster and of EC2 that a seed makes hostile.
//!
//! `SEED=7` reruns one seed and prints its trace; `SEEDS=100000` runs that many. Otherwise it runs 1,000 seeds,
//! or 100 in a debug build.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_macros,
    reason = "the test runner reads its settings and reports"
)]
#![allow(clippy::unwrap_used)]

mod chaos;
mod hashes;
mod oracle;
mod referee;
mod scene;
mod verdict;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use scene::{KnownFaults, Scene};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| {
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}

/// A storm, then calm; then perhaps an edit that must be carried out gently, or the deletion of everything.
fn play(scene: &mut Scene) -> Result<(), String> {
    // Short storms make for many beginnings, and long ones pile fault on fault.
    let longest = [20, 20, 20, 20, 60, 60, 60, 240][scene.rng().usize(0..8)];
    let length = scene.rng().u64(2..=longest);
    scene.storm(Duration::from_secs(length), Scene::upset)?;
    scene.calm()?;
    match scene.rng().u8(0..7) {
        0 if scene.begin_careful_edit() => scene.storm(Duration::from_secs(20), Scene::hinder)?,
        1 => {
            scene.delete_everything();
            scene.storm(Duration::from_secs(12), Scene::hinder)?;
        }
        _ => return Ok(()),
    }
    scene.calm()
}

fn run(seed: u64, known_faults: KnownFaults, traced: bool) -> Result<(), String> {
    let mut scene = Scene::new(seed, known_faults, traced);
    let result = catch_unwind(AssertUnwindSafe(|| play(&mut scene)))
        .unwrap_or_else(|_| Err("a machine panicked".into()));
    if traced {
        println!("{}", scene.harness.faults.trace.join("\n"));
    }
    result
}

/// The first few seeds that break a rule, in order.
fn failures(seeds: u64, known_faults: KnownFaults) -> Vec<(u64, String)> {
    let (next, failures) = (AtomicU64::new(0), Mutex::new(Vec::new()));
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for seed in mine.take_while(|seed| *seed < seeds && failures.lock().unwrap().len() < 8) {
            if let Err(broken) = run(seed, known_faults, false) {
                println!("seed {seed}: {broken}");
                failures.lock().unwrap().push((seed, broken));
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
fn every_seed_keeps_the_promises() {
    check_seeds(KnownFaults::Avoided);
}

#[test]
#[ignore = "a change of liveness never gets past the webhook of 4.22, and a foreign FRRConfiguration stops the advertisement"]
fn every_seed_keeps_the_promises_with_the_known_faults() {
    check_seeds(KnownFaults::Included);
}

fn check_seeds(known_faults: KnownFaults) {
    let seeds = setting("SEEDS").unwrap_or(if cfg!(debug_assertions) { 100 } else { 1000 });
    let seed =
        setting("SEED").or_else(|| failures(seeds, known_faults).first().map(|(seed, _)| *seed));
    if let Some((seed, Err(broken))) = seed.map(|seed| (seed, run(seed, known_faults, true))) {
        panic!(
            "seed {seed}: {broken}\nrerun it: SEED={seed} cargo test --workspace --test simulation -- --nocapture"
        );
    }
}
