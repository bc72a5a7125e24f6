//! A temporary folder with a watcher on it, and shorthands for what a trainer does there.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ckptsync_tree::{EntryKind, set_mtime};
use ckptsync_watch::{Event, HeldCheckpoint, Rules, Stored, TrainerState, Watcher};
use tempfile::TempDir;

use crate::samples;

pub const NOTHING: [&str; 0] = [];

/// A watched folder. Each write gets a later mtime than the last, and time passes only when told to.
pub struct WatchedDir {
    pub watcher: Watcher,
    pub now: Instant,
    /// The held checkpoint of every event so far.
    pub checkpoints: Vec<HeldCheckpoint>,
    mtime_ns: Cell<i64>,
    home: TempDir,
}

impl WatchedDir {
    pub fn new() -> Self {
        Self::with(Rules::default())
    }

    pub fn with(rules: Rules) -> Self {
        let (home, now) = (tempfile::tempdir().unwrap(), Instant::now());
        let (dir, holds) = (home.path().join("out"), home.path().join("holds"));
        fs::create_dir(&dir).unwrap();
        Self {
            watcher: Watcher::new(&dir, &holds, rules, &Stored::default(), now),
            now,
            checkpoints: Vec::new(),
            mtime_ns: Cell::new(1_700_000_000_000_000_000),
            home,
        }
    }

    /// Starts a new watcher, as after a restore.
    pub fn restart(&mut self, rules: Rules, stored: &Stored) {
        self.watcher = Watcher::new(
            &self.path(""),
            &self.path("../holds"),
            rules,
            stored,
            self.now,
        );
    }

    pub fn path(&self, below: &str) -> PathBuf {
        self.home.path().join("out").join(below)
    }

    /// Overwrites in place, as `torch.save` does.
    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), bytes).unwrap();
        self.touch(path);
    }

    /// Writes a whole file of the format that its name suggests.
    pub fn save(&self, path: &str) {
        let bytes = match path.rsplit('.').next().unwrap() {
            "pt" | "pth" | "ckpt" | "bin" | "pkl" | "keras" => samples::torch(path),
            "safetensors" => samples::safetensors(),
            "h5" => samples::hdf5(),
            "json" => b"{}".to_vec(),
            _ => b"bytes of no known format".to_vec(),
        };
        self.write(path, bytes);
    }

    pub fn save_hf(&self, step: u32) {
        for name in ["model.safetensors", "optimizer.pt", "trainer_state.json"] {
            self.save(&format!("checkpoint-{step}/{name}"));
        }
    }

    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        let _ = fs::remove_file(self.path(path));
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
        self.touch(path);
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        ckptsync_tree::remove_tree(&self.path(path)).unwrap();
    }

    fn touch(&self, path: &str) {
        self.mtime_ns.update(|mtime| mtime + 1_000_000_000);
        set_mtime(&self.path(path), self.mtime_ns.get()).unwrap();
    }

    /// Polls once, and returns what is reported.
    pub fn poll(&mut self) -> Vec<String> {
        self.poll_as(TrainerState::Running)
    }

    /// Polls now and again well after `--settle` has passed, and returns what is reported.
    pub fn wait(&mut self) -> Vec<String> {
        let mut lines = self.poll();
        self.now += Duration::from_secs(5);
        lines.extend(self.poll());
        lines
    }

    /// A line for each checkpoint, `NAME + COMPANIONS`, and for each revision, `NAME gets FILES`.
    pub fn poll_as(&mut self, trainer: TrainerState) -> Vec<String> {
        self.now += Duration::from_millis(100);
        let events = self.watcher.poll_all(trainer, self.now);
        events
            .into_iter()
            .filter_map(|event| self.record(event))
            .collect()
    }

    /// The name of each commit that the next poll starts, with all the files that it gets at once.
    pub fn commits_as(&mut self, trainer: TrainerState) -> Vec<String> {
        let mut commits: Vec<String> = Vec::new();
        for line in self.poll_as(trainer) {
            match (line.split_once(" gets "), commits.last_mut()) {
                (Some((name, files)), Some(commit)) if commit.starts_with(name) => {
                    commit.extend([" ", files]);
                }
                _ => commits.push(line),
            }
        }
        commits
    }

    pub fn record(&mut self, event: Event) -> Option<String> {
        let (held, is_new) = match event {
            Event::Finished(_, held) => (held, true),
            Event::Revised(_, held) => (held, false),
            Event::Gone(_) => return None,
        };
        let entries = held
            .entries
            .iter()
            .filter(|_| !is_new)
            .chain(&held.companions);
        let files = entries.filter(|entry| entry.kind != EntryKind::Folder);
        let files = files
            .map(|entry| entry.path.as_str())
            .collect::<Vec<_>>()
            .join(" ");
        let line = match (is_new, files.is_empty()) {
            (true, true) => held.name.to_string(),
            (true, false) => format!("{} + {files}", held.name),
            (false, _) => format!("{} gets {files}", held.name),
        };
        self.checkpoints.push(held);
        Some(line)
    }

    pub fn last(&self) -> &HeldCheckpoint {
        self.checkpoints.last().unwrap()
    }

    /// The bytes of `path` in the checkpoint that was held last.
    pub fn held(&self, path: &str) -> Vec<u8> {
        fs::read(self.last().root().join(path)).unwrap()
    }

    pub fn held_files(&self) -> Vec<&str> {
        let files = self.last().entries.iter().filter(|entry| entry.is_file());
        files.map(|entry| entry.path.as_str()).collect()
    }

    /// Saves `names` one after another, and checks after each that nothing is reported even when
    /// `--settle` has passed.
    pub fn save_unreported(&mut self, folder: &str, names: &[&str]) {
        for name in names {
            self.save(&format!("{folder}{name}"));
            assert_eq!(self.wait(), NOTHING, "after {name}");
        }
    }
}
