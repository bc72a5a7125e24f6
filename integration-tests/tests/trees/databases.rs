//! SQLite databases in DIR, in both journal modes.

use std::fs;
use std::path::PathBuf;

use integration_tests::{Job, Run, tools};

use crate::disk::{Disk, OFTEN};
use crate::store::Store;

macro_rules! test_in_both_modes {
    ($scenario:ident) => {
        mod $scenario {
            #[test]
            fn with_a_rollback_journal() {
                super::$scenario("delete");
            }

            #[test]
            fn with_a_write_ahead_log() {
                super::$scenario("wal");
            }
        }
    };
}

fn script(name: &str) -> PathBuf {
    tools::in_checkout("integration-tests/tests/trees/scripts").join(name)
}

fn start_writer(disk: &Disk, options: &[&str], arguments: [&str; 2]) -> Job {
    let mut run = disk.command("run", options);
    run.args(["--", "python3"]).arg(script("database.py"));
    run.args(arguments).start()
}

/// How many rows `table` has. Panics if the database is corrupt or holds half a transaction.
#[track_caller]
fn count(disk: &Disk, table: &str) -> u64 {
    let mut python = disk.machine.command("python3");
    let counted = python.arg(script("database.py")).args(["count", table]);
    counted.succeeds().stdout.trim().parse().unwrap()
}

/// Waits until a restore gives more than `rows` rows, and checks each restore on the way.
#[track_caller]
fn wait_for_more_than(rows: u64, table: &str, store: &Store, job: &Job) -> u64 {
    let mut stored = 0;
    job.wait_until("more rows are stored", |_| {
        let restored = store.try_restore_all(&[]).filter(|it| it.has("study.db"));
        stored = restored.map_or(0, |disk| count(&disk, table));
        stored > rows
    });
    stored
}

test_in_both_modes!(a_journal_that_was_open_during_a_capture_never_comes_back);
fn a_journal_that_was_open_during_a_capture_never_comes_back(mode: &str) {
    let store = Store::in_a_folder();
    let disk = store.disk();
    let job = start_writer(&disk, &[OFTEN], ["grow", mode]);
    job.wait_for_output("the journal is open");
    // The open transaction locks the database, which must not hold up a checkpoint.
    disk.save(1);
    job.wait_for_output("saved checkpoint-1 ");
    disk.write("train.log", "1\n");
    job.wait_until("a pass has run", |_| store.path("files/train.log").exists());
    disk.machine.write("go", "");
    println!("{}", job.wait().assert_success());

    let mut mirrored = store.backend.objects();
    mirrored.retain(|key| key.starts_with("files/study.db"));
    assert_eq!(Vec::from_iter(mirrored), ["files/study.db"]);
    let browser = store.disk();
    browser.write("study.db", fs::read(store.path("files/study.db")).unwrap());
    assert_eq!(count(&browser, "rows"), 12_000);

    let before = disk.state();
    disk.restart();
    disk.assert_is(&before);
    assert_eq!(count(&disk, "rows"), 12_000);
    let next = store.disk();
    next.restart();
    assert_eq!(count(&next, "rows"), 12_000);
}

test_in_both_modes!(a_database_under_steady_writes_comes_back_whole);
fn a_database_under_steady_writes_comes_back_whole(mode: &str) {
    let store = Store::in_a_folder();
    let disk = store.disk();
    let options = [OFTEN, "--bwlimit=8M", "--memory=8MiB"];
    let job = start_writer(&disk, &options, ["churn", mode]);
    let mut rows = wait_for_more_than(0, "rows", &store, &job);
    for step in 1..=3 {
        disk.save(step);
        // With a checkpoint that the store lacks, this disk would not be restored below.
        job.wait_for_output(&format!("saved checkpoint-{step} "));
        rows = wait_for_more_than(rows, "rows", &store, &job);
    }
    println!("{}", job.kill());

    let next = store.disk();
    next.run(|_| {
        assert!(count(&next, "rows") >= rows);
        let mut python = next.machine.command("python3");
        let empty =
            "import sqlite3; sqlite3.connect('out/study.db').executescript('drop table rows')";
        python.args(["-c", empty]).succeeds();
    });
    // The journal that the kill left on the first disk must not be applied to the newer database.
    disk.restart();
    assert_eq!(count(&disk, "rows"), 0);
}

test_in_both_modes!(an_optuna_study_goes_on_after_a_loss);
fn an_optuna_study_goes_on_after_a_loss(mode: &str) {
    let store = Store::in_a_folder();
    let search = |disk: &Disk, trials: &str| {
        let mut run = disk.command("run", &[OFTEN]);
        run.arg("--").arg(tools::framework_program("python"));
        run.arg(script("with_optuna.py"))
            .args([mode, trials])
            .start()
    };
    let (first, second) = (store.disk(), store.disk());
    let job = search(&first, "100000");
    let stored = wait_for_more_than(5, "trials", &store, &job);
    println!("{}", job.kill());

    let resumed = search(&second, "5").wait().assert_success();
    let found: u64 = resumed.stdout.split(' ').nth(1).unwrap().parse().unwrap();
    assert!(found >= stored, "{stored} trials were stored: {resumed}");
    first.restart();
    assert_eq!(count(&first, "trials"), found + 5);
}
