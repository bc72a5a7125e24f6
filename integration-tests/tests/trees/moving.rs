//! A job that moves between disks, old ones included.

use integration_tests::Run;
use rustix::process::Signal;

use crate::disk::OFTEN;
use crate::state::identities_in;
use crate::store::Store;

/// One store that has packs, and one that has none.
fn stores() -> [Store; 2] {
    [Store::in_a_folder(), Store::through_a_template()]
}

#[test]
fn an_old_disk_gets_what_another_machine_added_and_loses_what_it_deleted() {
    for store in stores() {
        let (a, b) = (store.disk(), store.disk());
        a.run(|running| {
            a.write("train.log", "A\n");
            a.write("STOP", "stop on A");
            a.write("notes", "a file on A");
            a.write("cursor", "1");
            running.commit(1);
        });
        // The deletions are several trees old by the time that the first disk returns.
        for step in 2..=3 {
            let running = b.start(&["--keep=1"]);
            if step == 2 {
                b.remove("STOP");
                b.remove("notes");
            }
            b.append("train.log", "B\n");
            b.write(&format!("notes/{step}"), "a folder on B");
            b.write("cursor", step.to_string());
            running.commit(step);
            running.finish();
        }

        a.run(|running| {
            assert_eq!(running.resumed_from(), "checkpoint-3");
            a.assert_is(&b.state());
            assert!(a.still_holds("stop on A") && a.still_holds("a file on A"));
            a.append("train.log", "A\n");
        });
        b.restart();
        b.assert_is(&a.state());
        assert_eq!(b.read("train.log"), "A\nB\nB\nA\n");
    }
}

#[test]
fn what_a_lost_machine_never_stored_is_set_aside_and_its_inputs_stay() {
    let store = Store::in_a_folder();
    let (a, b) = (store.disk(), store.disk());
    a.write("train.log", "1\n");
    let running = a.start(&[]);
    running.commit(1);
    running.kill();
    a.append("train.log", "a line that was never stored\n");
    a.write("inputs/data.csv", "no tree ever had this");
    b.run(|_| b.append("train.log", "2\n"));

    a.restart();
    assert_eq!(a.read("train.log"), "1\n2\n");
    assert!(a.still_holds("1\na line that was never stored\n"));
    assert_eq!(a.read("inputs/data.csv"), "no tree ever had this");
}

#[test]
fn a_disk_that_is_up_to_date_is_not_changed_at_all() {
    for store in stores() {
        let (writer, reader) = (store.disk(), store.disk());
        writer.run(|running| {
            writer.write("logs/train.log", "1\n");
            writer.create_folder("samples");
            writer.link("current", "logs");
            running.commit(1);
            running.commit(2);
        });
        reader.restart();
        for disk in [&writer, &reader, &writer] {
            let before = identities_in(&disk.path(""));
            disk.restart();
            assert_eq!(identities_in(&disk.path("")), before);
        }
    }
}

#[test]
fn a_disk_that_is_ahead_of_the_store_is_left_alone() {
    let store = Store::in_a_folder();
    let disk = store.disk();
    disk.write("train.log", "1\n");
    disk.write("STOP", "");
    let running = disk.start(&[OFTEN]);
    running.commit(1);
    running.wait_until_stored();
    running.kill();
    disk.append("train.log", "2\n");
    disk.remove("STOP");

    let ahead = disk.state();
    disk.restart();
    disk.assert_is(&ahead);
    store.restore_all(&[]).assert_is(&ahead);
}

#[test]
fn a_dir_that_was_emptied_is_restored_although_its_work_folder_is_left() {
    let store = Store::in_a_folder();
    let disk = store.disk();
    disk.write("train.log", "1\n");
    disk.run(|running| running.commit(1));
    let stored = disk.state();
    disk.remove("");
    disk.restart();
    disk.assert_is(&stored);
    store.restore_all(&[]).assert_is(&stored);
}

#[test]
fn a_job_without_any_checkpoint_comes_back_too() {
    for store in stores() {
        let (a, b) = (store.disk(), store.disk());
        a.write("results.csv", "1\n");
        a.write("STOP", "");
        let running = a.start(&[OFTEN]);
        running.wait_until_stored();
        running.kill();
        b.run(|running| {
            assert_eq!(running.resumed_from(), "");
            b.assert_is(&a.state());
            b.append("results.csv", "2\n");
            b.remove("STOP");
        });
        a.restart();
        a.assert_is(&b.state());
    }
}

#[test]
fn watch_on_a_fresh_dir_does_not_lose_the_stored_logs() {
    for store in stores() {
        let (first, fresh) = (store.disk(), store.disk());
        first.write("logs/first.log", "1\n");
        first.run(|running| running.commit(1));

        fresh.write("logs/second.log", "2\n");
        let watch = fresh.command("watch", &["--keep=1"]).start();
        fresh.save(2);
        watch.wait_for_output("saved checkpoint-2 ");
        watch.signal(Signal::TERM);
        println!("{}", watch.wait().assert_success());

        for disk in [store.disk(), first] {
            disk.restart();
            assert_eq!(disk.read("logs/first.log"), "1\n");
            assert_eq!(disk.read("logs/second.log"), "2\n");
        }
    }
}
