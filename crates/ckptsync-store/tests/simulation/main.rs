//! Writers, a paused and replaced writer, jobs of several nodes, saves, prunes, restores and the
//! chores of a user share one store whose requests fail, hang, or succeed and report failure.
//! Time is simulated, and a seed fixes everything.
//!
//! `CKPTSYNC_SEED=N` runs one seed alone and prints each request.

mod actors;
mod backend;
mod bucket;
mod chores;
mod nodes;
mod pack_reader;
mod participants;
mod reader;
mod schedule;
mod sharded;
mod world;

use std::sync::atomic::{AtomicUsize, Ordering};

use bucket::InjectedBug;
use chores::Chore;
use nodes::Quirk;
use schedule::{Outcome, Schedule, Transport};

/// Without optimisation, all seeds take minutes. `scripts/test` runs them with it.
const STRIDE: usize = if cfg!(debug_assertions) { 19 } else { 1 };

/// Runs the seeds on every core, and fails with the first violated invariant.
fn check(seeds: std::ops::Range<u64>, run: impl Fn(u64) -> Result<(), String> + Sync) {
    let only = std::env::var("CKPTSYNC_SEED")
        .ok()
        .map(|seed| seed.parse::<u64>().unwrap());
    let seeds: Vec<u64> = only.map_or_else(|| seeds.step_by(STRIDE).collect(), |seed| vec![seed]);
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for share in seeds.chunks(seeds.len().div_ceil(threads)) {
            scope.spawn(|| {
                for &seed in share.iter() {
                    if let Err(broken) = run(seed) {
                        panic!("CKPTSYNC_SEED={seed}: {broken}");
                    }
                }
            });
        }
    });
}

fn one_writer(transport: Transport) -> Schedule {
    Schedule::of(participants::of_one_writer(3, 3), transport)
}

fn two_nodes(transport: Transport, quirk: Option<Quirk>) -> Schedule {
    Schedule::of(participants::of_one_launch(0, 2, quirk), transport)
}

#[test]
fn random_schedules_keep_every_invariant() {
    check(0..2000, |seed| {
        Schedule::random(seed, Transport::Objects).run().map(drop)
    });
}

/// Checks random schedules. Returns how many were run, and in how many the `event` happened.
fn check_and_count(
    seeds: u64,
    transport: Transport,
    event: fn(&Outcome) -> bool,
) -> (usize, usize) {
    let (schedules, with_event) = (AtomicUsize::new(0), AtomicUsize::new(0));
    check(0..seeds, |seed| {
        let outcome = Schedule::random(seed, transport).run()?;
        schedules.fetch_add(1, Ordering::Relaxed);
        with_event.fetch_add(event(&outcome).into(), Ordering::Relaxed);
        Ok(())
    });
    (schedules.into_inner(), with_event.into_inner())
}

#[test]
fn random_schedules_keep_every_invariant_when_packs_are_shared_thinned_and_collected() {
    let (schedules, with_thinning) = check_and_count(1000, Transport::Packs, |it| it.thinned > 0);
    assert!(with_thinning >= schedules / 5);
}

#[test]
fn random_schedules_keep_every_invariant_when_checkpoints_are_deltas_of_pruned_ones() {
    let (schedules, with_chains) = check_and_count(500, Transport::Deltas, |it| it.with_chains > 0);
    assert!(with_chains >= schedules / 2);
}

#[test]
fn random_schedules_keep_every_invariant_on_a_folder_backend_with_torn_writes() {
    check(0..100, |seed| {
        Schedule::random(seed, Transport::Folders).run().map(drop)
    });
}

#[test]
fn a_crash_at_every_request_in_turn_loses_nothing_and_leaves_nothing() {
    for transport in [
        Transport::Objects,
        Transport::Packs,
        Transport::Deltas,
        Transport::Folders,
    ] {
        let requests = one_writer(transport).run().unwrap().requests[0];
        assert!(requests > 50, "only {requests} requests");
        // Each request twice: before it takes effect, and after.
        check(0..2 * requests, |seed| {
            one_writer(transport).with_crash(0, seed).run().map(drop)
        });
    }
}

#[test]
fn each_chore_keeps_every_invariant_in_a_race_with_writers_and_a_prune() {
    check(0..960, |seed| {
        let chore = Chore::ALL[seed as usize / 4 % 8];
        let transport = match (seed / 32 % 5, chore) {
            (0, Chore::Rollback | Chore::Copy | Chore::RemoveAll) => Transport::Objects,
            (0, _) => Transport::Folders,
            (1, _) => Transport::Packs,
            (2, _) => Transport::Deltas,
            _ => Transport::Objects,
        };
        Schedule::random_chore(seed, transport, chore)
            .run()
            .map(drop)
    });
}

#[test]
fn a_crash_of_each_chore_at_every_request_in_turn_loses_nothing_and_leaves_nothing() {
    for transport in [Transport::Objects, Transport::Packs] {
        for chore in Chore::ALL {
            let schedule = || Schedule::of(participants::of_one_chore(chore), transport);
            let requests = schedule().run().unwrap().requests[1];
            assert!(requests > 10, "only {requests} requests for {chore:?}");
            check(0..requests, |seed| {
                let outcome = schedule().with_crash(1, 2 * seed + 1).run();
                outcome
                    .map(drop)
                    .map_err(|it| format!("{chore:?}, {transport:?}: {it}"))
            });
        }
    }
}

#[test]
fn a_prune_that_does_not_see_a_pin_is_caught() {
    let participants = [
        participants::of_one_chore(Chore::Pin),
        participants::of_a_later_writer(),
    ];
    let schedule = Schedule::of(participants.concat(), Transport::Objects);
    schedule.run().unwrap();
    let broken = schedule
        .with_bug(InjectedBug::PinUnwritten)
        .run()
        .unwrap_err();
    assert!(broken.contains("was reported pinned"), "{broken}");
}

#[test]
fn a_seed_gives_the_same_requests_each_time() {
    for seed in 0..20 {
        let transport =
            [Transport::Objects, Transport::Packs, Transport::Deltas][seed as usize % 3];
        let trace = || Schedule::random(seed, transport).run().unwrap().trace;
        assert_eq!(trace(), trace(), "seed {seed}");
    }
}

#[test]
fn a_commit_written_before_its_data_is_caught() {
    let schedule = one_writer(Transport::Objects).with_bug(InjectedBug::ManifestBeforeData);
    let broken = schedule.run().unwrap_err();
    assert!(broken.contains("is listed, but lacks"), "{broken}");
}

#[test]
fn bytes_deleted_before_their_manifest_are_caught() {
    let schedule = one_writer(Transport::Objects).with_bug(InjectedBug::DataDeletedFirst);
    let broken = schedule.run().unwrap_err();
    assert!(broken.contains("is listed, but lacks"), "{broken}");
}

#[test]
fn a_commit_written_before_its_packs_is_caught() {
    let schedule = one_writer(Transport::Packs).with_bug(InjectedBug::ManifestBeforeData);
    let broken = schedule.run().unwrap_err();
    assert!(broken.contains("is listed, but lacks packs/"), "{broken}");
}

#[test]
fn chunks_collected_under_an_upload_that_builds_on_them_are_caught() {
    let schedule = |moment| Schedule::of(participants::of_a_paused_save(moment), Transport::Packs);
    let with_bug = |moment| {
        schedule(moment)
            .with_bug(InjectedBug::BasesUnannounced)
            .run()
    };
    let mut moments = (0..100).step_by(4);
    let caught = moments.find_map(|moment| Some((moment, with_bug(moment).err()?)));
    let (moment, broken) = caught.expect("a moment at which the flaw shows");
    assert!(broken.contains("is listed, but lacks packs/"), "{broken}");
    schedule(moment).run().unwrap();
    check(0..100, |moment| schedule(moment).run().map(drop));
}

#[test]
fn random_launches_of_several_nodes_keep_every_invariant() {
    let (schedules, with_a_resume) = (AtomicUsize::new(0), AtomicUsize::new(0));
    check(0..300, |seed| {
        let transport = [Transport::Packs, Transport::Objects, Transport::Objects];
        let outcome = Schedule::random_launches(seed, transport[seed as usize % 3]).run()?;
        let resumes = outcome.resumed.values().flatten().count();
        schedules.fetch_add(1, Ordering::Relaxed);
        with_a_resume.fetch_add(resumes.min(1), Ordering::Relaxed);
        Ok(())
    });
    assert!(with_a_resume.into_inner() >= schedules.into_inner() / 2);
}

/// In some of these schedules, one node has sent its part of a save that the next launch repeats.
#[test]
fn a_crash_of_either_node_at_every_request_in_turn_mixes_nothing_and_leaves_nothing() {
    let schedule = || two_nodes(Transport::Objects, None);
    let requests = schedule().run().unwrap().requests;
    for (node, requests) in requests.into_iter().enumerate() {
        assert!(requests > 20, "only {requests} requests");
        check(0..requests, |seed| {
            schedule().with_crash(node, 2 * seed + 1).run().map(drop)
        });
    }
}

#[test]
fn a_slow_shard_is_waited_for_and_a_lost_one_costs_only_its_checkpoint() {
    let saved = |quirk| {
        two_nodes(Transport::Objects, Some(quirk))
            .run()
            .unwrap()
            .saved
    };
    assert_eq!(saved(Quirk::WritesSlowly), 3);
    assert_eq!(saved(Quirk::Loses(0)), 2);
}

#[test]
fn a_part_left_out_or_taken_from_another_launch_is_caught() {
    let broken = |bug| {
        let schedule = two_nodes(Transport::Objects, None).with_bug(bug);
        schedule.run().unwrap_err()
    };
    assert!(broken(InjectedBug::PartLeftOut).contains("is listed, but has no sharded-0/"));
    assert!(broken(InjectedBug::PartOfAnotherLaunch).ends_with("of another save"));
}
