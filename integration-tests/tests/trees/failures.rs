//! Restores that are killed, trees that are damaged, and stores that fail at the end.

use std::collections::BTreeSet;
use std::fs;

use integration_tests::{Machine, Run, random_bytes};
use rustix::process::Signal;

use crate::disk::{Disk, has_warned};
use crate::state::State;
use crate::store::Store;

/// Stores a DIR that takes a while to restore, and returns its state.
fn fill(store: &Store, small_files: usize, large_bytes: usize) -> State {
    let disk = store.disk();
    for index in 0..small_files {
        disk.write(&format!("results/{index}.txt"), index.to_string());
    }
    disk.write("tokens.raw", random_bytes(1, large_bytes));
    disk.run(|running| running.commit(1));
    disk.state()
}

#[test]
fn a_restore_that_is_stopped_while_it_downloads_is_not_recorded_as_deletions() {
    let store = Store::on_s3();
    let stored = fill(&store, 5, 6 << 20);
    let (disk, proxy) = store.disk_behind_a_proxy();
    for signal in [Signal::TERM, Signal::KILL] {
        let before = proxy.downloaded();
        let running = disk.launch(&["--bwlimit=1M"]);
        let is_under_way = |_: &_| proxy.downloaded() > before + (1 << 20);
        running
            .job
            .wait_until("it downloads the tree", is_under_way);
        running.job.signal(signal);
        let stopped = running.job.wait();
        assert!(!stopped.stdout.contains("started"), "{stopped}");
        store.restore_all(&[]).assert_is(&stored);
    }
    disk.restart();
    disk.assert_is(&stored);
    store.restore_all(&[]).assert_is(&stored);
}

#[test]
fn a_restore_that_is_killed_while_it_fills_dir_is_not_recorded_as_deletions() {
    let store = Store::through_a_template();
    let stored = fill(&store, 1000, 10);
    let half_restored = || {
        let disk = store.disk();
        let running = disk.launch(&[]);
        let has_begun = |_: &_| fs::read_dir(disk.path("results")).is_ok();
        running
            .job
            .wait_until("the first file is in DIR", has_begun);
        running.kill();
        println!(
            "{} of {} paths are in DIR",
            disk.state().len(),
            stored.len()
        );
        disk
    };
    let disk = half_restored();
    disk.restart();
    disk.assert_is(&stored);

    let disk = half_restored();
    let watch = disk.command("watch", &[]).start();
    disk.save(2);
    watch.wait_for_output("saved checkpoint-2 ");
    watch.signal(Signal::TERM);
    watch.wait().assert_success();
    store.restore_all(&[]).assert_is(&stored);
}

/// Flips a bit in every 16 bytes of these objects, if they hold trees. The store must be plain.
fn damage_trees(store: &Store, keys: &BTreeSet<String>) {
    let packs: Vec<_> = keys
        .iter()
        .filter(|key| key.starts_with("packs/"))
        .collect();
    assert!(!packs.is_empty(), "no tree is among {keys:#?}");
    for key in packs {
        let mut bytes = fs::read(store.path(key)).unwrap();
        bytes.iter_mut().step_by(16).for_each(|byte| *byte ^= 1);
        fs::write(store.path(key), bytes).unwrap();
    }
}

#[test]
fn a_damaged_tree_falls_back_to_an_earlier_one_and_then_to_files_with_a_warning() {
    for (is_earlier_damaged, expected) in [(false, "1"), (true, "2")] {
        let store = Store::in_a_folder();
        let disk = store.disk();
        let [earlier, all] = [1, 2].map(|step| {
            disk.run(|running| {
                disk.write("cursor", step.to_string());
                running.commit(step);
            });
            store.backend.objects()
        });
        match is_earlier_damaged {
            true => damage_trees(&store, &all),
            false => damage_trees(&store, &(&all - &earlier)),
        }

        let next = store.disk();
        let finished = next.run(|running| {
            assert_eq!(running.resumed_from(), "checkpoint-2");
            assert_eq!(next.read("cursor"), expected);
            running.commit(3);
        });
        assert!(has_warned(&finished, "tree"), "{finished}");
        store.restore_all(&[]).assert_is(&next.state());
    }
}

/// A disk whose uploads to targets that match `pattern` fail once it has the file `broken`.
fn disk_whose_uploads_fail<'a>(store: &'a Store, pattern: &str) -> Disk<'a> {
    let (machine, root) = (Machine::new(), store.path(""));
    let copy = "mkdir -p {target} && cp -a {source}/. {target}";
    let flag = machine.path("broken");
    let fail = format!(
        "case {{target}} in {pattern}) test ! -e {};; esac",
        flag.display()
    );
    let config = format!(
        "[backends.vault]\ntype = 'command'\nroot = '{}'\nup = '{fail} && {copy}'\n\
         down = '{copy}'\ndelete = 'rm -rf {{target}}'",
        root.parent().unwrap().display()
    );
    Disk::new(store, machine.with_config(&config))
}

fn exits_with_74_if_the_last_upload_fails(pattern: &str) {
    let store = Store::through_a_template();
    let disk = disk_whose_uploads_fail(&store, pattern);
    let running = disk.start(&["--timeout=2"]);
    running.commit(1);
    disk.machine.write("broken", "");
    disk.write("results.csv", "the work of a week");
    let finished = running.exit_with(0);
    assert_eq!(finished.status.code(), Some(74), "{finished}");
}

#[test]
fn run_exits_with_74_if_the_last_tree_cannot_be_stored() {
    exits_with_74_if_the_last_upload_fails("*/job/data/*");
}

#[test]
fn run_exits_with_74_if_the_last_mirror_pass_fails() {
    exits_with_74_if_the_last_upload_fails("*/job/files*");
}
