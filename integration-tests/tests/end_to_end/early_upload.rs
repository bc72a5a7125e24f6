//! A save's closed files are sent while the trainer writes the others.

use std::fs::{self, File};
use std::io::Write;

use integration_tests::{Job, Machine, Minio, Proxy, Run, digests, random_bytes};

use crate::backend::Backend;

const SHARD: usize = 12 << 20;

/// The test plays the trainer, which saves `out/step_1` and ends it with `DONE`.
struct Saving {
    minio: Minio,
    proxy: Proxy,
    machine: Machine,
    job: Job,
}

impl Saving {
    fn start(layout: &str) -> Self {
        let minio = Minio::start();
        let proxy = Proxy::start(minio.port());
        let machine = Machine::new().connected_to(&minio.through(&proxy));
        let mut run = machine.ckptsync(["run", "out", &minio.uri("job"), "--marker=DONE"]);
        let wait = "echo started; until [ -e end ]; do sleep 0.02; done";
        let job = run
            .args(["--layout", layout, "--", "sh", "-c", wait])
            .start();
        job.wait_for_output("started");
        Self {
            minio,
            proxy,
            machine,
            job,
        }
    }

    fn write(&self, name: &str, seed: u64) {
        let path = format!("out/step_1/{name}");
        self.machine.write(path, random_bytes(seed, SHARD));
    }

    fn wait_for_shards(&self, count: usize) {
        let is_sent = |_: &Job| self.proxy.uploaded() >= (count * SHARD) as u64;
        self.job.wait_until("the closed shards are sent", is_sent);
    }

    fn wait_for_object(&self, name: &str) {
        let is_stored = |_: &Job| {
            self.minio
                .keys("job/data/")
                .iter()
                .any(|it| it.ends_with(name))
        };
        self.job.wait_until("the shard is stored", is_stored);
    }

    fn end(&self) {
        self.machine.write("end", "");
        self.job.wait().assert_success();
    }

    /// Finishes the save, checks that it comes back, and returns how many shards' worth was sent.
    fn finish(&self) -> u64 {
        self.machine.write("out/step_1/DONE", "");
        self.job.wait_for_output("saved step_1 ");
        self.end();
        let next = Machine::new().connected_to(&self.minio);
        next.ckptsync(["restore", &self.minio.uri("job"), "out"])
            .succeeds();
        assert_eq!(
            digests(&next.path("out")),
            digests(&self.machine.path("out"))
        );
        self.proxy.uploaded() / SHARD as u64
    }
}

#[test]
fn closed_files_are_sent_once_and_nothing_is_listed_before_the_save_ends() {
    for layout in ["plain", "packed"] {
        let saving = Saving::start(layout);
        fs::create_dir_all(saving.machine.path("out/step_1")).unwrap();
        let mut open = File::create(saving.machine.path("out/step_1/open.dat")).unwrap();
        open.write_all(&random_bytes(1, SHARD / 2)).unwrap();
        for shard in 1..=2 {
            saving.write(&format!("{shard}.dat"), 10 + shard);
            saving.wait_for_shards(shard as usize);
        }
        assert!(
            saving
                .machine
                .checkpoints(&saving.minio.uri("job"))
                .is_empty()
        );
        open.write_all(&random_bytes(2, SHARD / 2)).unwrap();
        drop(open);
        assert_eq!(saving.finish(), 3, "{layout}");
    }
}

#[test]
fn a_file_that_changes_is_sent_again_and_the_others_are_not() {
    let saving = Saving::start("plain");
    for (name, seed) in [("a.dat", 1), ("b.dat", 2)] {
        saving.write(name, seed);
        saving.wait_for_object(name);
    }
    saving.write("b.dat", 3);
    assert_eq!(saving.finish(), 3);
    let files = ["a.dat", "b.dat", "DONE"];
    Backend::S3(saving.minio).assert_holds_exactly(&[1], &files);
}

#[test]
fn a_change_that_keeps_the_size_and_the_mtime_is_noticed_too() {
    let saving = Saving::start("plain");
    saving.write("a.dat", 1);
    saving.wait_for_object("a.dat");
    let path = saving.machine.path("out/step_1/a.dat");
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    saving.machine.write("new", random_bytes(2, SHARD));
    let new = File::options().write(true).open(saving.machine.path("new"));
    new.unwrap().set_modified(modified).unwrap();
    fs::rename(saving.machine.path("new"), path).unwrap();
    assert_eq!(saving.finish(), 2);
}

#[test]
fn the_files_of_a_save_that_never_ends_are_deleted() {
    let saving = Saving::start("plain");
    saving.write("a.dat", 1);
    saving.wait_for_object("a.dat");
    saving.machine.write("end", "");
    let ended = saving.job.wait();
    assert!(saving.minio.keys("job/data/").is_empty(), "{ended}");
}
