//! Checks that DIR comes back as it really was at one moment.
//!
//! Seeded random trainers change DIR under `ckptsync run`, and log every state that it has. The
//! machine is lost at a random moment, and the job goes on: on a new disk, an old one or the same
//! one. DIR, or each trial and the rest of DIR, must then equal one of the logged states.
//! docs/testing.md has the exact rules.
//!
//! `CKPTSYNC_ORACLE_LOSSES=N` sets how many machines are lost, and `CKPTSYNC_SEED=N` runs one job.

#![cfg(target_os = "linux")]

mod history;
mod job;
mod judge;
mod layout;
mod logged_dir;
mod plan;
mod saves;
mod state;
mod store;
mod tally;
mod trainer;

use std::env;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use store::Binary;
use tally::{Count, Tally};

/// Each restore checks one loss and starts the next run, so a job with many losses is cheap.
const LOSSES_PER_JOB: usize = 20;
const SAMPLE_LOSSES: u64 = 200;
/// A job mostly sleeps, so there can be many more of them than cores.
const JOBS_PER_CORE: usize = 7;

#[test]
fn dir_comes_back_as_it_was_at_one_moment() {
    let losses = number_from("CKPTSYNC_ORACLE_LOSSES").unwrap_or(SAMPLE_LOSSES);
    let seeds = match number_from("CKPTSYNC_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..losses.div_ceil(LOSSES_PER_JOB as u64),
    };
    let is_one_job = seeds.end - seeds.start == 1;
    // Faults that depend on rare timing are for the long run to find. They must not fail CI by chance.
    let is_sample = !is_one_job && number_from("CKPTSYNC_ORACLE_LOSSES").is_none();
    let tally = run_jobs(Binary::Current, seeds, if is_sample { 2 } else { 1 });
    assert!(tally.faults.is_empty(), "the oracle found faults");
    if is_one_job {
        return;
    }

    // Otherwise ckptsync could pass by storing nothing, or by listing most files as left out.
    for count in [Count::Checkpoints, Count::Trees] {
        let is_common = tally.get(count) * 10 > tally.get(Count::Losses);
        assert!(is_common, "too few {count:?} were reported");
    }
    for count in [Count::UnknownSaves, Count::TrialSaves] {
        assert!(tally.get(count) > 0, "no {count:?} were reported");
    }
    for count in [
        Count::LacksChangingFile,
        Count::LacksLaterCheckpoint,
        Count::ExcusedTornSave,
    ] {
        let is_rare = tally.get(count) * 5 < tally.get(Count::Restores);
        assert!(is_rare, "too many restores count as {count:?}");
    }
}

/// 0.1.0 restored the newest checkpoint together with a mirror that never forgot a file.
#[cfg(feature = "servers")]
#[test]
fn the_oracle_finds_the_faults_of_the_first_release() {
    let tally = run_jobs(Binary::Released, 0..10, 1);
    for symptom in ["is missing, and should be", "should not exist, but is"] {
        let is_found = tally.faults.iter().any(|fault| fault.contains(symptom));
        assert!(is_found, "no fault says that a path {symptom} something");
    }
}

/// Runs one job for each seed, and prints the faults as they are found and the counts at the end. A job
/// with a fault is tried up to `tries` times in all, and only its last try counts.
fn run_jobs(binary: Binary, seeds: Range<u64>, tries: usize) -> Tally {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (seeds, total) = (Mutex::new(seeds), Mutex::new(Tally::default()));
    let next_seed = || seeds.lock().expect("no panic").next();
    let work = || {
        while let Some(seed) = next_seed() {
            let mut tally = Tally::default();
            for _ in 0..tries {
                tally = job::run(binary, seed, LOSSES_PER_JOB);
                tally.faults.iter().for_each(|fault| println!("{fault}"));
                if tally.faults.is_empty() {
                    break;
                }
            }
            let mut total = total.lock().expect("no panic");
            let thousands = total.get(Count::Losses) / 1_000;
            total.merge(tally);
            let (losses, faults) = (total.get(Count::Losses), total.faults.len());
            if losses / 1_000 > thousands {
                println!("{losses} machines lost so far, with {faults} faults");
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..(cores * JOBS_PER_CORE).min(32) {
            scope.spawn(work);
        }
    });
    let total = total.into_inner().expect("no panic");
    println!("{total}");
    total
}

fn number_from(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}
