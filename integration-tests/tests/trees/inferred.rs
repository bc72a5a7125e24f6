//! Saves that no name identifies, and the small files that change with them.

use std::thread::sleep;
use std::time::Duration;

use crate::disk::{Disk, OFTEN, Running};
use crate::store::Store;

const QUICK: &[&str] = &["--settle=1", OFTEN];
/// Nothing that is written in such a run can have finished.
const PATIENT: &[&str] = &["--settle=600", OFTEN];

fn write_model(disk: &Disk, path: &str, step: u8) {
    disk.write(path, [[0, step]; 200].concat());
}

/// Returns the first disk, after a run in which `save` was called once.
fn saved_once<'a>(store: &'a Store, save: impl FnOnce(&Disk)) -> Disk<'a> {
    let disk = store.disk();
    disk.run(|_| save(&disk));
    disk
}

fn wait_for_commits(running: &Running, count: usize) {
    let has_them =
        |job: &integration_tests::Job| job.stderr().matches("ckptsync: saved ").count() >= count;
    running.job.wait_until("the save is committed", has_them);
}

#[test]
fn a_note_that_changed_with_a_save_stays_deleted_and_never_takes_its_place() {
    let store = Store::in_a_folder();
    let disk = store.disk();
    let running = disk.start(QUICK);
    write_model(&disk, "brain.q", 1);
    disk.write("STOP", "soon");
    disk.write("notes", "a".repeat(9_000));
    wait_for_commits(&running, 1);
    disk.remove("STOP");
    disk.write("notes", "b".repeat(9_000));
    running.finish();

    let next = store.disk();
    assert_eq!(next.start(&[]).resumed_from(), "brain.q");
    next.assert_is(&disk.state());
}

#[test]
fn a_note_that_changed_after_its_save_is_left_alone_on_the_same_disk() {
    let store = Store::in_a_folder();
    let disk = saved_once(&store, |disk| {
        write_model(disk, "brain.q", 1);
        disk.write("notes", "first");
    });
    disk.write("notes", "later");
    let expected = disk.state();
    disk.restart();
    disk.assert_is(&expected);
}

#[test]
fn the_logs_in_the_folder_that_a_save_is_named_after_come_back() {
    let store = Store::in_a_folder();
    let disk = saved_once(&store, |disk| {
        write_model(disk, "net/left.q", 1);
        write_model(disk, "net/right.q", 1);
        disk.write("net/train.log", "a line\n");
    });
    let next = store.disk();
    assert_eq!(next.start(&[]).resumed_from(), "net");
    next.assert_is(&disk.state());
}

#[test]
fn a_trainer_that_fails_as_it_begins_a_save_keeps_the_last_one_on_any_disk() {
    let beginnings: [fn(&Disk); 4] = [
        |disk| disk.write("snap_x/left.q", ""),
        |disk| disk.remove("snap_x/right.q"),
        |disk| disk.create_folder("sweep@2"),
        |disk| {
            disk.write("cursor", "2");
            write_model(disk, "sweep@2/core.q", 2);
        },
    ];
    for begin in beginnings {
        let store = Store::in_a_folder();
        let disk = saved_once(&store, |disk| {
            for path in ["sweep@1/core.q", "snap_x/left.q", "snap_x/right.q"] {
                write_model(disk, path, 1);
            }
            disk.write("cursor", "1");
        });
        let (expected, running) = (disk.state(), disk.start(PATIENT));
        begin(&disk);
        assert_eq!(running.exit_with(1).status.code(), Some(1));

        store.restore_all(&[]).assert_is(&expected);
        disk.restart();
        disk.assert_is(&expected);
    }
}

#[test]
fn an_old_disk_loses_the_saves_that_are_further_on_than_the_store() {
    let store = Store::in_a_folder();
    let old = saved_once(&store, |disk| write_model(disk, "gen_1.q", 1));
    write_model(&old, "gen_3.q", 3);
    let new = saved_once(&store, |disk| write_model(disk, "gen_2.q", 2));
    assert_eq!(old.start(&[]).resumed_from(), "gen_2.q");
    old.assert_is(&new.state());
}

#[test]
fn an_old_disk_loses_the_checkpoints_of_a_trial_that_the_store_has_none_of() {
    let store = Store::in_a_folder();
    let save = |disk: &Disk, path: &str| {
        disk.write_weights(&format!("{path}/model.safetensors"), 1);
        disk.write(&format!("{path}/trainer_state.json"), "{}");
    };
    let old = saved_once(&store, |disk| save(disk, "trial_0/checkpoint-1"));
    save(&old, "trial_1/checkpoint-1");
    saved_once(&store, |disk| save(disk, "trial_0/checkpoint-2"));
    old.restart();
    assert!(old.has("trial_0/checkpoint-2") && !old.has("trial_1/checkpoint-1"));
}

#[test]
fn folders_that_never_pause_at_the_same_time_are_trials() {
    let (store, folders) = (Store::in_a_folder(), ["ant", "bee", "cat", "dog"]);
    let disk = store.disk();
    let running = disk.start(QUICK);
    let is_saved = |folder: &&str| running.job.stderr().contains(&format!("saved {folder}/"));
    for (step, folder) in (0..200).zip(folders.iter().cycle()) {
        if folders.iter().all(is_saved) {
            break;
        }
        write_model(&disk, &format!("{folder}/brain.q"), step);
        sleep(Duration::from_millis(400));
    }
    running.finish();
    let listed = store.ls(&[]);
    for folder in folders {
        assert!(
            listed
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["trial"] == folder),
            "{listed}"
        );
    }
    store.restore_all(&[]).assert_is(&disk.state());
}
