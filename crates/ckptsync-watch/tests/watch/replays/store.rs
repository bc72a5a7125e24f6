//! Folds a watcher's events into commits as the upload queue does, and restores them as `run` does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Instant;

use ckptsync_core::Key;
use ckptsync_tree::{Entry, EntryKind, set_mtime};
use ckptsync_watch::{
    Event, HeldCheckpoint, Lineage, Rules, Serial, Stored, StoredSave, TrainerState,
    repair_pointers,
};

use super::script::Files;
use crate::watched_dir::WatchedDir;

/// No script leaves a file open.
pub fn rules() -> Rules {
    Rules::default().without_open_files()
}

#[derive(Clone, Default)]
pub struct Commit {
    pub name: Key,
    pub step: Option<u64>,
    pub lineage: Lineage,
    pub metrics: BTreeMap<String, f64>,
    pub files: Files,
    entries: BTreeMap<Key, Entry>,
    companions: BTreeSet<Key>,
    needs: Vec<Serial>,
}

impl Commit {
    pub fn has_all(&self, files: &Files) -> bool {
        (files.iter()).all(|(path, bytes)| self.files.get(path) == Some(bytes))
    }

    fn apply(&mut self, held: &HeldCheckpoint) {
        for path in &held.dropped {
            self.entries.remove(path);
            self.files.remove(path.as_str());
        }
        for entry in held.entries.iter().chain(&held.companions) {
            let bytes = match &entry.kind {
                EntryKind::Folder => continue,
                EntryKind::Symlink(target) => target.clone().into_bytes(),
                _ => fs::read(held.root().join(&entry.path)).unwrap(),
            };
            self.files.insert(entry.path.to_string(), bytes);
            self.entries.insert(entry.path.clone(), entry.clone());
        }
        let companions = held.companions.iter().map(|it| it.path.clone());
        self.companions.extend(companions);
        self.needs.extend(&held.needs);
        self.metrics.extend(held.scores.metrics.clone());
        self.lineage = held.lineage.clone().unwrap_or(self.lineage.clone());
    }
}

#[derive(Default)]
pub struct Store {
    pub commits: BTreeMap<Serial, Commit>,
    /// The commits as they will be once their uploads are due, and when that is.
    waiting: BTreeMap<Serial, (Commit, Option<Instant>)>,
}

impl Store {
    /// Returns whether anything was uploaded.
    pub fn apply(&mut self, events: Vec<Event>, trainer: TrainerState, now: Instant) -> bool {
        for event in events {
            let (serial, held, (mut commit, due)) = match event {
                Event::Finished(serial, held) => {
                    let commit = Commit {
                        name: held.name.clone(),
                        step: held.step,
                        ..Commit::default()
                    };
                    let due = held.revision_within.map(|time| now + time);
                    (serial, held, (commit, due))
                }
                Event::Revised(serial, held) => {
                    let waiting = self.waiting.remove(&serial);
                    let before = waiting.unwrap_or_else(|| (self.commits[&serial].clone(), None));
                    (serial, held, before)
                }
                Event::Gone(_) => continue,
            };
            commit.apply(&held);
            let due = held.revision_within.and(due);
            self.waiting.insert(serial, (commit, due));
        }
        let uploads = self.waiting.extract_if(.., |_, (_, due)| {
            trainer != TrainerState::Running || due.is_none_or(|due| due <= now)
        });
        let uploads = Vec::from_iter(uploads.map(|(serial, (commit, _))| (serial, commit)));
        let is_any = !uploads.is_empty();
        self.commits.extend(uploads);
        is_any
    }

    /// The newest commit of each series and those that it needs, oldest first, each with the number of
    /// later ones. A fixed name has no series, so the next commit of its trial supersedes it.
    fn current(&self) -> Vec<(usize, &Commit)> {
        let (mut series, mut trials) = (BTreeSet::new(), BTreeSet::new());
        let (mut current, mut needed) = (Vec::new(), BTreeSet::<Serial>::new());
        for (later, (serial, commit)) in self.commits.iter().rev().enumerate() {
            let is_newest_of_trial = trials.insert(&commit.lineage.trial);
            let own = &commit.lineage.series;
            let is_newest = own.first().is_some_and(|it| !series.contains(it));
            series.extend(own);
            if is_newest || is_newest_of_trial || needed.contains(serial) {
                needed.extend(&commit.needs);
                current.insert(0, (later, commit));
            }
        }
        current
    }

    /// Restores DIR with the other files of its `tree`, and gives the commits the serials by which the
    /// new watcher refers to them.
    pub fn resume(&mut self, tree: &[(Entry, Vec<u8>)]) -> WatchedDir {
        let stored = (0..).map(Serial::of_stored);
        let serials = BTreeMap::from_iter(self.commits.keys().rev().copied().zip(stored));
        for (old, mut commit) in std::mem::take(&mut self.commits) {
            commit.needs.iter_mut().for_each(|it| *it = serials[it]);
            self.commits.insert(serials[&old], commit);
        }
        self.waiting.clear();
        let dir = WatchedDir::new();
        tree.iter()
            .for_each(|(entry, bytes)| put(&dir, entry, bytes));
        self.restore_into(dir)
    }

    /// DIR on the next machine, with a watcher that has just started.
    pub fn restore(&self) -> WatchedDir {
        self.restore_into(WatchedDir::new())
    }

    fn restore_into(&self, mut dir: WatchedDir) -> WatchedDir {
        let mut stored = Stored::default();
        for (later, commit) in self.current() {
            for (path, entry) in &commit.entries {
                put(&dir, entry, &commit.files[path.as_str()]);
                let paths = std::iter::successors(Some(path.clone()), Key::parent);
                stored.names.extend(paths);
            }
            let paths = Vec::from_iter(commit.entries.keys().cloned());
            repair_pointers(&dir.path(""), &rules(), &paths).unwrap();
            let entries = commit.entries.values().cloned();
            let own = entries.filter(|it| !commit.companions.contains(&it.path));
            stored.names.insert(commit.name.clone());
            stored.newest = Some(commit.name.clone());
            stored.current.push(StoredSave {
                serial: Serial::of_stored(later),
                name: commit.name.clone(),
                lineage: commit.lineage.clone(),
                files: own.collect(),
            });
        }
        dir.restart(rules(), &stored);
        dir.poll_as(TrainerState::Unwatched);
        dir
    }
}

fn put(dir: &WatchedDir, entry: &Entry, bytes: &[u8]) {
    let path = entry.path.as_str();
    match &entry.kind {
        EntryKind::Symlink(target) => dir.link(path, target),
        _ => dir.write(path, bytes),
    }
    set_mtime(&dir.path(path), entry.stamp.mtime_ns).unwrap();
}
