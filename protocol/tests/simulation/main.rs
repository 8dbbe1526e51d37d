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
mod oracle;
mod referee;
mod scene;
mod verdict;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use scene::Scene;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// A storm, then calm; then perhaps an edit that must be carried out gently, or the deletion of everything.
fn play(scene: &mut Scene) -> Result<(), String> {
    scene.storm(Duration::from_secs(60), Scene::upset)?;
    scene.calm()?;
    match scene.rng().u8(0..3) {
        0 if scene.begin_careful_edit() => scene.storm(Duration::from_secs(40), Scene::hinder)?,
        1 => {
            scene.delete_everything();
            scene.storm(Duration::from_secs(25), Scene::hinder)?;
        }
        _ => return Ok(()),
    }
    scene.calm()
}

fn run(seed: u64, traced: bool) -> Result<(), String> {
    let mut scene = Scene::new(seed, traced);
    let result =
        catch_unwind(AssertUnwindSafe(|| play(&mut scene))).unwrap_or_else(|_| Err("a machine panicked".into()));
    if traced {
        scene.harness.weather.trace.iter().for_each(|line| println!("{line}"));
    }
    result
}

#[test]
fn every_seed_keeps_the_promises() {
    let (next, first_failure) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
    let seeds = setting("SEEDS").unwrap_or(if cfg!(debug_assertions) { 100 } else { 1000 });
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|seed| *seed < seeds.min(first_failure.load(Relaxed)));
        mine.filter(|seed| run(*seed, false).is_err()).for_each(|seed| _ = first_failure.fetch_min(seed, Relaxed));
    };
    let seed = setting("SEED").or_else(|| {
        thread::scope(|scope| {
            (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
        });
        Some(first_failure.load(Relaxed)).filter(|seed| *seed != u64::MAX)
    });
    if let Some((seed, Err(broken))) = seed.map(|seed| (seed, run(seed, true))) {
        panic!("seed {seed}: {broken}\nrerun it: SEED={seed} cargo test --workspace --test simulation -- --nocapture");
    }
}
