//! Plays each prefix of a script, kills the trainer, and checks what the store then holds.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use ckptsync_core::Key;
use ckptsync_tree::{Entry, remove_tree, set_mtime};
use ckptsync_watch::TrainerState;

use super::script::{Operation, Script};
use super::store::{Store, rules};
use crate::watched_dir::WatchedDir;

const BETWEEN_WRITES: Duration = Duration::from_millis(100);
/// A file of at most this many bytes is not cut short.
const ONE_WORD: usize = 10;
/// The times between the polls of one `train`.
const TRAINING: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(57)];

/// Checks a kill after each operation of the script, and in the middle of each write. It also plays
/// the script with each save on a new machine. Returns the store as the whole script leaves it.
pub fn replay(script: &str) -> Store {
    let script = Script::parse(script);
    Replay::new(&script).move_after_each_save();
    let stores = (1..=script.operations.len()).map(|count| Replay::new(&script).kill_after(count));
    stores.reduce(|_, last| last).unwrap()
}

pub struct Replay<'a> {
    pub script: &'a Script,
    pub dir: WatchedDir,
    pub store: Store,
    pub trainer: TrainerState,
    pub played: usize,
    /// How many operations had been played when the trainer last trained or exited.
    pub settled: usize,
    clock_ns: i64,
}

impl<'a> Replay<'a> {
    fn new(script: &'a Script) -> Self {
        Self {
            script,
            dir: WatchedDir::with(rules()),
            store: Store::default(),
            trainer: TrainerState::Running,
            played: 0,
            settled: 0,
            clock_ns: 1_700_000_000_000_000_000,
        }
    }

    fn kill_after(mut self, count: usize) -> Store {
        let operations = &self.script.operations;
        operations[..count].iter().for_each(|it| self.play(it));
        if self.settled == count {
            self.check_settled_saves();
            self.check_series();
        }
        if self.trainer == TrainerState::Running {
            self.trainer = TrainerState::Stopped;
            self.poll_after(BETWEEN_WRITES);
        }
        // Otherwise `run` would restore DIR before it starts the trainer again.
        if self.dir.watcher.can_resume() {
            self.check_resume_point(self.dir.watcher.resume_point(), "on this machine");
        }
        self.check_restore();
        if let Some(Operation::Write(path, bytes)) = operations.get(count)
            && bytes.len() > ONE_WORD
        {
            self.write(path, &bytes[..bytes.len() / 2]);
            self.poll_after(BETWEEN_WRITES);
        }
        self.store
    }

    fn move_after_each_save(mut self) {
        for operation in &self.script.operations {
            self.play(operation);
            if let Operation::Train {
                is_between_saves: true,
            } = operation
            {
                self.check_settled_saves();
                self.check_series();
                let tree = self.script.others.iter().filter_map(|path| {
                    let entry = Entry::read(&self.dir.path(""), &Key::new(path).ok()?).ok()??;
                    Some((entry, fs::read(self.dir.path(path)).ok()?))
                });
                self.dir = self.store.resume(&Vec::from_iter(tree));
                self.check_resume_point(self.dir.watcher.resume_point(), "after a move");
            }
        }
    }

    fn play(&mut self, operation: &Operation) {
        let dir = &self.dir;
        match operation {
            Operation::Write(path, bytes) => self.write(path, bytes),
            Operation::Log(path, line) => {
                let before = fs::read_to_string(dir.path(path)).unwrap_or_default();
                self.write(path, format!("{before}{line}\n").as_bytes());
            }
            Operation::Point(path, text) => {
                let text = text.replace("$DIR/", dir.path("").to_str().unwrap());
                self.write(path, text.as_bytes());
            }
            Operation::Link(path, target) => {
                symlink(target, dir.path(path)).unwrap();
                set_mtime(&dir.path(path), self.clock_ns).unwrap();
            }
            Operation::HardLink(from, to) => fs::hard_link(dir.path(from), dir.path(to)).unwrap(),
            Operation::Rename(from, to) => dir.rename(from, to),
            Operation::Delete(path) => remove_tree(&dir.path(path)).unwrap(),
            Operation::Train { .. } => self.poll_after(TRAINING[0]),
            Operation::Exit => self.trainer = TrainerState::Succeeded,
        }
        self.played += 1;
        if matches!(operation, Operation::Train { .. } | Operation::Exit) {
            self.settled = self.played;
        }
        self.poll_after(match operation {
            Operation::Train { .. } => TRAINING[1],
            _ => BETWEEN_WRITES,
        });
    }

    fn write(&self, path: &str, bytes: &[u8]) {
        self.dir.write(path, bytes);
        set_mtime(&self.dir.path(path), self.clock_ns).unwrap();
    }

    fn poll_after(&mut self, time: Duration) {
        self.dir.now += time;
        self.clock_ns += time.as_nanos() as i64;
        let events = self.dir.watcher.poll_all(self.trainer, self.dir.now);
        if self.store.apply(events, self.trainer, self.dir.now) {
            for commit in self.store.commits.values() {
                self.check_files(commit);
                self.check_pointers(commit);
            }
        }
    }
}
