//! Runs the whole engine in one thread and in virtual time, and checks what it does.
//!
//! The daemon, registry, pipeline, scheduler, runner, renderer and store are the real ones. The
//! catalog, Terraform and the device behind it are models. A history of steps drives them, and the
//! process can crash wherever it waits for the store or for Terraform.

mod examples;
mod expected;
mod faults;
mod history;
mod operator;
mod process;
mod several;
mod terraform;
mod world;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use self::history::Step;
use self::world::World;

const HISTORIES: u64 = 2000;

/// The seeds that the environment asks for, or else so many: a tenth of them without `slow-tests`.
fn seeds(histories: u64) -> Range<u64> {
    let histories = if cfg!(feature = "slow-tests") { histories } else { histories / 10 };
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    match number("TFSYNC_TEST_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("TFSYNC_TEST_HISTORIES").unwrap_or(histories),
    }
}

#[test]
fn every_seeded_history_keeps_the_engines_promises() {
    let seeds = seeds(HISTORIES);
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let failed = mine
            .take_while(|seed| seeds.contains(seed))
            .find(|seed| World::play(*seed, &history::generate(*seed)).is_err());
        next.store(seeds.end, Ordering::Relaxed);
        failed
    };
    let failed = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let workers = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        workers.into_iter().filter_map(|worker| worker.join().unwrap()).min()
    });
    if let Some(seed) = failed {
        panic!("{}", report(seed, history::generate(seed)));
    }
}

/// Describes the shortest failing history that leaving out single steps can reach.
fn report(seed: u64, mut steps: Vec<Step>) -> String {
    let mut fault = World::play(seed, &steps).err().unwrap_or("it failed only once".to_owned());
    let without = |steps: &[Step], index: usize| [&steps[..index], &steps[index + 1..]].concat();
    while let Some((shorter, found)) = (0..steps.len()).find_map(|index| {
        let shorter = without(&steps, index);
        World::play(seed, &shorter).err().map(|found| (shorter, found))
    }) {
        (steps, fault) = (shorter, found);
    }
    let steps = String::from_iter(steps.iter().map(|step| format!("  {step:?}\n")));
    format!("{fault}\nwith TFSYNC_TEST_SEED={seed}, shortened to:\n{steps}")
}
