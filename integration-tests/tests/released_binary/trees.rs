//! Stores with trees in the hands of a release that knows none, and the reverse.

use std::fs;

use integration_tests::{Machine, Run, digests, random_bytes, tools};

use crate::checkpoint;
use crate::store::{Kind, Store};
use crate::version::Version;

/// The last release that recorded no trees.
const WITHOUT_TREES: Version = Version::Released("0.1.0");
const MARKERS: [&str; 3] = ["STOP", "train.lock", "run-unfinished"];

fn run(store: &Store, machine: &Machine, version: Version) -> std::process::Command {
    let mut run = machine.command(version.binary());
    run.args(["run", "out", &store.uri(), "--every=0.2"]);
    run.args(["--marker", checkpoint::MARKER, "--"]);
    run
}

/// Commits `step` with this checkout, beside a file that every step has and one of its own.
fn train_with_tree(store: &mut Store, step: u64) {
    let machine = store.machine(Version::Current);
    if step == 1 {
        machine.write("out/tokens.raw", random_bytes(77, 400_000));
    }
    machine.write(
        format!("out/results/{step}.raw"),
        random_bytes(step + 100, 400_000),
    );
    store.train_on(&machine, step..=step, &[]);
}

#[track_caller]
fn assert_has_tree(store: &Store, step: u64) {
    let machine = store.machine(Version::Current);
    let mut restore = machine.ckptsync(["restore", &store.uri(), "out", "--all"]);
    let restored = restore.arg(format!("--step={step}")).succeeds();
    assert!(!restored.stderr.contains("warning"), "{restored}");
    let read = |path: &str| fs::read(machine.path(path)).unwrap_or_default();
    assert!(
        read("out/tokens.raw") == random_bytes(77, 400_000),
        "{restored}"
    );
    for earlier in 1..=step {
        let found = read(&format!("out/results/{earlier}.raw"));
        assert!(found == random_bytes(earlier + 100, 400_000), "{earlier}");
    }
    let log: String = (1..=step).map(|it| format!("step {it}\n")).collect();
    assert_eq!(read("out/logs/train.log"), log.as_bytes());
}

fn the_trees_of_the_checkpoints_that_a_release_keeps_stay_whole(kind: Kind) {
    let (mut store, versions) = (Store::new(kind), [Version::Current, WITHOUT_TREES]);
    for step in 1..=3 {
        train_with_tree(&mut store, step);
    }
    // The later trees need bytes that were stored with step 1, which this removes and sweeps.
    store.prune(WITHOUT_TREES, &["--keep", "2"]);
    store.assert_both_read(versions, &[2, 3]);
    assert_has_tree(&store, 2);
    assert_has_tree(&store, 3);

    store.train(WITHOUT_TREES, 4..=4, crate::KEEP_BEST);
    store.assert_both_read(versions, &[2, 4]);
    assert_has_tree(&store, 2);

    // Step 4 has no tree, so its log must come from `files/` and not from the tree of step 2.
    store.train(Version::Current, 5..=5, &["--keep", "1"]);
    store.assert_has_no_leftovers();
}

mod the_trees_of_the_checkpoints_that_a_release_keeps_stay_whole {
    use super::{Kind, the_trees_of_the_checkpoints_that_a_release_keeps_stay_whole as scenario};

    #[test]
    fn in_a_folder() {
        scenario(Kind::Folder);
    }

    #[test]
    fn on_packed_s3() {
        scenario(Kind::PackedS3);
    }

    #[test]
    fn through_a_template() {
        scenario(Kind::Template);
    }
}

#[test]
fn a_release_can_use_a_store_that_has_a_tree_and_no_checkpoint() {
    let mut store = Store::new(Kind::Folder);
    let machine = store.machine(Version::Current);
    machine.write("out/results.csv", "a,b\n");
    run(&store, &machine, Version::Current)
        .arg("true")
        .succeeds();

    assert!(
        store
            .machine(WITHOUT_TREES)
            .checkpoints(&store.uri())
            .is_empty()
    );
    store.prune(WITHOUT_TREES, &["--keep", "1"]);
    store.train(WITHOUT_TREES, 1..=1, &[]);
    let machine = store.machine(Version::Current);
    store.train_on(&machine, 2..=2, &[]);
    assert_eq!(fs::read(machine.path("out/results.csv")).unwrap(), b"a,b\n");
}

#[test]
fn stale_journals_and_markers_in_the_files_of_a_release_do_no_harm() {
    let script = tools::in_checkout("integration-tests/tests/trees/scripts/database.py");
    for (mode, journal) in [("wal", "study.db-wal"), ("delete", "study.db-journal")] {
        let store = Store::new(Kind::Folder);
        let (same, new) = (Machine::new(), Machine::new());
        for marker in MARKERS {
            same.write(format!("out/{marker}"), "");
        }
        same.write("out/train.log", "1\n");
        checkpoint::write(&same, 1);
        let mut writer = run(&store, &same, WITHOUT_TREES);
        let job = writer
            .arg("python3")
            .arg(&script)
            .args(["grow", mode])
            .start();
        job.wait_for_output("the journal is open");
        let stale = fs::read(same.path("out").join(journal)).unwrap();
        let mirrored = |name: &str| format!("{}/files/{name}", store.uri());
        job.wait_until("the journal and the markers are mirrored", |_| {
            fs::read(mirrored(journal)).is_ok_and(|found| found == stale)
                && MARKERS.iter().all(|it| fs::exists(mirrored(it)).unwrap())
        });
        for marker in MARKERS {
            fs::remove_file(same.path("out").join(marker)).unwrap();
        }
        same.write("go", "");
        job.wait().assert_success();
        // A pass may have sent a later state of the journal, which would do no harm.
        assert!(fs::exists(mirrored(journal)).unwrap());
        fs::write(mirrored(journal), stale).unwrap();

        // Each disk gets the store as the release left it, since a run adds a tree to it.
        let pristine = same.path("pristine");
        same.command("cp")
            .arg("-a")
            .arg(store.uri())
            .arg(&pristine)
            .succeeds();
        let before = digests(&same.path("out"));
        for machine in [&same, &new] {
            let mut check = run(&store, machine, Version::Current);
            let checked = check
                .arg("python3")
                .arg(&script)
                .args(["count", "rows"])
                .succeeds();
            assert_eq!(checked.stdout.trim(), "12000", "{mode}: {checked}");
            // These stay, without data, if ckptsync was reading the database when the script closed it.
            let mut after = digests(&machine.path("out"));
            if fs::read(machine.path("out/study.db-wal")).is_ok_and(|it| it.is_empty()) {
                after.retain(|path, _| !path.starts_with("study.db-"));
            }
            assert_eq!(after, before, "{mode}: {checked}");
            fs::remove_dir_all(store.uri()).unwrap();
            same.command("cp")
                .arg("-a")
                .arg(&pristine)
                .arg(store.uri())
                .succeeds();
        }
    }
}

#[test]
fn a_name_that_xml_cannot_hold_in_the_files_of_a_release_does_not_stop_a_restart() {
    let mut store = Store::new(Kind::S3);
    let (odd, machine) = ("out/odd\u{fffe}.log", store.machine(WITHOUT_TREES));
    machine.write(odd, "1\n");
    store.train_on(&machine, 1..=1, &[]);

    let machine = store.machine(Version::Current);
    store.train_on(&machine, 2..=2, &[]);
    assert_eq!(fs::read(machine.path(odd)).unwrap(), b"1\n");
}
