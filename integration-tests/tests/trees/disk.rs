//! A machine whose DIR is `out`, and shorthands for what a trainer does there.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use integration_tests::{Finished, Job, Machine, Run, digests};

use crate::state::{State, differences, state_of};
use crate::store::Store;

/// Records trees so often that a test need not wait for one.
pub const OFTEN: &str = "--every=0.2";

/// It exits with the status that the test puts into the file `exit`.
const IDLE_TRAINER: &str = r#"
    echo "started from '${CKPTSYNC_RESUME##*/}'"
    until [ -s exit ]; do sleep 0.02; done
    read status <exit; rm exit; exit "$status""#;

/// Only a change that is never stored takes this long, even on a busy machine.
const NEVER_STORED: Duration = Duration::from_secs(60);

pub struct Disk<'a> {
    pub store: &'a Store,
    pub machine: Machine,
}

/// A `ckptsync run` whose command only waits.
pub struct Running<'a> {
    disk: &'a Disk<'a>,
    pub job: Job,
}

impl<'a> Disk<'a> {
    pub fn new(store: &'a Store, machine: Machine) -> Self {
        Self { store, machine }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.machine.path("out").join(path)
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        self.machine.write(self.path(path), contents);
    }

    pub fn append(&self, path: &str, contents: impl AsRef<[u8]>) {
        let mut file = File::options().append(true).open(self.path(path)).unwrap();
        file.write_all(contents.as_ref()).unwrap();
    }

    pub fn create_folder(&self, path: &str) {
        fs::create_dir_all(self.path(path)).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        symlink(target, self.path(path)).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        ckptsync_tree::remove_tree(&self.path(path)).unwrap();
    }

    /// Writes a safetensors file.
    pub fn write_weights(&self, path: &str, value: u64) {
        let header = br#"{"w":{"dtype":"U8","shape":[8],"data_offsets":[0,8]}}"#;
        let length = (header.len() as u64).to_le_bytes();
        self.write(path, [&length, &header[..], &value.to_le_bytes()].concat());
    }

    /// Saves as Hugging Face Trainer does. The loss is lowest at step 2.
    pub fn save(&self, step: u64) {
        self.write_weights(&format!("checkpoint-{step}/model.safetensors"), step);
        let scores = serde_json::json!({ "step": step, "eval_loss": step.abs_diff(2) });
        let state = serde_json::json!({ "log_history": [scores] }).to_string();
        self.write(&format!("checkpoint-{step}/trainer_state.json"), state);
    }

    pub fn state(&self) -> State {
        state_of(&self.path(""))
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &State) {
        let differences = differences(&self.state(), expected);
        assert!(differences.is_empty(), "{differences}");
    }

    /// Whether a file with these contents is anywhere on the disk, which includes the work folder.
    pub fn still_holds(&self, contents: &str) -> bool {
        let hash = blake3::hash(contents.as_bytes()).to_string();
        digests(&self.machine.path(""))
            .values()
            .any(|it| *it == hash)
    }

    /// `ckptsync run` or `ckptsync watch` on this disk.
    pub fn command(&self, verb: &str, options: &[&str]) -> Command {
        let mut command = self.machine.ckptsync([verb, "out", &self.store.uri()]);
        command.args(["--verbose", "--layout", self.store.layout]);
        command.args(options);
        command
    }

    /// Starts `ckptsync run`, and does not wait for its restore.
    pub fn launch(&self, options: &[&str]) -> Running<'_> {
        let mut run = self.command("run", options);
        let job = run.args(["--", "sh", "-c", IDLE_TRAINER]).start();
        Running { disk: self, job }
    }

    /// Starts `ckptsync run`, and returns once it has restored DIR and started its command.
    #[track_caller]
    pub fn start(&self, options: &[&str]) -> Running<'_> {
        let running = self.launch(options);
        running.resumed_from();
        running
    }

    /// One whole run, in which `train` stands for the trainer.
    #[track_caller]
    pub fn run(&self, train: impl FnOnce(&Running)) -> Finished {
        let running = self.start(&[]);
        train(&running);
        running.finish()
    }

    /// One whole run of a trainer that changes nothing.
    #[track_caller]
    pub fn restart(&self) -> Finished {
        self.run(|_| ())
    }
}

impl Running<'_> {
    /// The name in `CKPTSYNC_RESUME`. This waits for the command to start.
    #[track_caller]
    pub fn resumed_from(&self) -> String {
        self.job.wait_for_output("started from");
        self.job.stdout().split('\'').nth(1).unwrap().to_owned()
    }

    /// Saves a checkpoint, and returns once it is reported as saved.
    #[track_caller]
    pub fn commit(&self, step: u64) {
        self.disk.save(step);
        self.job
            .wait_for_output(&format!("saved checkpoint-{step} "));
    }

    /// Returns once a restore gives DIR as it is now.
    #[track_caller]
    pub fn wait_until_stored(&self) {
        let (expected, start) = (self.disk.state(), Instant::now());
        self.job.wait_until("DIR is stored", |job| {
            let restored = self.disk.store.try_restore_all(&[]);
            let found = restored.map(|disk| disk.state()).unwrap_or_default();
            let differences = differences(&found, &expected);
            assert!(
                start.elapsed() < NEVER_STORED,
                "{differences}{}",
                job.kill()
            );
            differences.is_empty()
        });
    }

    /// Makes the command exit with `status`, and does not wait for ckptsync.
    pub fn tell_to_exit(&self, status: u8) {
        self.disk.machine.write("exit", format!("{status}\n"));
    }

    #[track_caller]
    pub fn exit_with(self, status: u8) -> Finished {
        self.tell_to_exit(status);
        let finished = self.job.wait();
        println!("{finished}");
        finished
    }

    #[track_caller]
    pub fn finish(self) -> Finished {
        self.exit_with(0).assert_success()
    }

    /// Kills ckptsync and its command, as the loss of the machine would.
    pub fn kill(self) {
        println!("{}", self.job.kill());
    }
}

/// Whether ckptsync printed a warning that contains `text`.
pub fn has_warned(finished: &Finished, text: &str) -> bool {
    let mut lines = finished.stderr.lines();
    lines.any(|line| line.contains("warning") && line.contains(text))
}
