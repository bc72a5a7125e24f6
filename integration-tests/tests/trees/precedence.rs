//! A tree never costs a checkpoint, and never undoes what is on a disk that is ahead of it.

use std::fs;

use integration_tests::{Run, random_bytes};
use rustix::process::Signal;

use crate::disk::has_warned;
use crate::store::Store;

#[test]
fn small_files_that_are_slow_to_send_go_after_the_checkpoint_and_keep_their_progress() {
    let store = Store::in_a_folder();
    let disk = store.disk();
    let running = disk.start(&["--bwlimit=2M"]);
    for index in 0..12 {
        disk.write(
            &format!("samples/{index}.raw"),
            random_bytes(index, 900_000),
        );
    }
    disk.write("cursor", "1");
    running.commit(1);
    let first = store.restore_all(&[]);
    assert_eq!(first.read("cursor"), "1");
    let is_missing = |index| !first.has(&format!("samples/{index}.raw"));
    assert!((0..12).any(is_missing), "the commit waited for every file");

    running.job.signal(Signal::TERM);
    running.job.wait();
    store.restore_all(&[]).assert_is(&disk.state());
}

#[test]
fn a_script_that_ends_by_moving_dir_away_erases_nothing() {
    let store = Store::in_a_folder();
    let disk = store.disk();
    disk.write("results.csv", "1\n");
    let running = disk.start(&[]);
    running.commit(1);
    fs::rename(disk.path(""), disk.machine.path("done")).unwrap();
    running.finish();
    assert_eq!(store.restore_all(&[]).read("results.csv"), "1\n");
}

#[test]
fn a_later_checkpoint_outweighs_the_tree_of_a_machine_that_saved_none() {
    let store = Store::in_a_folder();
    let (a, b) = (store.disk(), store.disk());
    let running = a.start(&[]);
    a.write("cursor", "1");
    running.commit(1);
    running.kill();
    a.save(2);
    a.write("cursor", "2");
    b.run(|_| b.write("crash.log", "only on B"));

    let ahead = a.state();
    let finished = a.run(|running| assert_eq!(running.resumed_from(), "checkpoint-2"));
    a.assert_is(&ahead);
    assert!(
        has_warned(&finished, "left as it is") && a.still_holds("only on B"),
        "{finished}"
    );
}

#[test]
fn a_save_that_was_abandoned_does_not_stop_the_last_tree() {
    let store = Store::in_a_folder();
    let disk = store.disk();
    let running = disk.start(&[]);
    running.commit(1);
    disk.write_weights("checkpoint-2/model.safetensors", 2);
    disk.write("results.csv", "after the trial failed\n");
    running.exit_with(0);
    assert_eq!(
        store.restore_all(&[]).read("results.csv"),
        "after the trial failed\n"
    );
}

#[test]
fn a_disk_that_has_lost_its_checkpoint_gets_missing_files_back_and_keeps_its_edits() {
    let store = Store::in_a_folder();
    let disk = store.disk();
    disk.write("config.yaml", "lr: 1");
    disk.write("cursor", "1");
    disk.run(|running| running.commit(1));
    disk.remove("checkpoint-1");
    disk.remove("cursor");
    disk.write("config.yaml", "lr: 2");
    disk.restart();
    assert_eq!(
        [disk.read("config.yaml"), disk.read("cursor")],
        ["lr: 2", "1"]
    );
}

#[test]
fn watch_warns_before_an_old_disk_replaces_what_another_machine_stored() {
    let store = Store::in_a_folder();
    let (a, b) = (store.disk(), store.disk());
    a.write("results.csv", "1\n");
    a.run(|running| running.commit(1));
    b.run(|_| b.append("results.csv", "2\n"));
    let watch = a.command("watch", &[]).start();
    watch.wait_for_output("its versions of results.csv will replace the stored ones");
    watch.kill();
}
