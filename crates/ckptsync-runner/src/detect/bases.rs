//! Keeps the held files of the last stored checkpoints, so that the next can be deltas of them even if
//! the trainer has deleted or overwritten its own.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use ckptsync_core::Key;
use ckptsync_tree::{Entry, create_parents};
use ckptsync_watch::{HeldCheckpoint, Serial, mask_numbers};

/// It bounds what the finished trials of a long sweep leave on the disk.
const MOST_SERIES: usize = 64;

pub(super) struct Bases {
    /// The paths of the files that were stored before this run. `links` has a hard link to each.
    restored: Vec<Key>,
    links: PathBuf,
    /// The one that was stored last comes last.
    series: Vec<Series>,
}

/// The newest stored checkpoint of a series.
struct Series {
    /// Its trial, and its name without the numbers.
    key: (Option<Key>, String),
    serial: Serial,
    /// Its first commit and its revisions.
    held: Vec<HeldCheckpoint>,
}

impl Bases {
    /// Starts with the `stored` files that `dir` has. They are only linked, since a copy would cost more
    /// than one save without deltas. This blocks.
    pub fn new(dir: &Path, holds: &Path, stored: &[Entry]) -> Self {
        let folder = holds.join("restored");
        let is_linked = |path: &&Key| {
            fs::create_dir_all(&folder).is_ok()
                && create_parents(&folder, path).is_ok()
                && fs::hard_link(dir.join(path), folder.join(path)).is_ok()
        };
        let files = stored.iter().filter(|it| it.is_file()).map(|it| &it.path);
        let paths = files.filter(is_linked).cloned().collect();
        Self {
            restored: paths,
            links: folder,
            series: Vec::new(),
        }
    }

    /// Takes over files that are in the store, and deletes those that they supersede. This blocks.
    pub fn keep(&mut self, serial: Serial, held: HeldCheckpoint) {
        let trial = held.lineage.as_ref().and_then(|it| it.trial.clone());
        let successors: HashSet<_> = files_of(&held)
            .map(|it| mask_numbers(it.as_str()))
            .collect();
        self.release_restored(|path| {
            trial
                .as_ref()
                .is_none_or(|it| path.strip_prefix(it).is_some())
                && successors.contains(&mask_numbers(path.as_str()))
        });
        let key = (trial, mask_numbers(held.name.as_str()));
        let is_newer = |it: &Series| it.key == key && it.serial > serial;
        if self.series.iter().any(is_newer) {
            return;
        }
        let before = self.series.extract_if(.., |it| it.key == key).next();
        let revised = before.filter(|it| it.serial == serial);
        let mut kept = revised.map_or_else(Vec::new, |it| it.held);
        let paths: HashSet<&Key> = files_of(&held).collect();
        kept.retain(|earlier| !files_of(earlier).all(|path| paths.contains(path)));
        kept.push(held);
        self.series.push(Series {
            key,
            serial,
            held: kept,
        });
        if self.series.len() > MOST_SERIES {
            self.series.remove(0);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.series.is_empty() && self.restored.is_empty()
    }

    /// This blocks.
    pub fn release_oldest(&mut self) {
        if !self.restored.is_empty() {
            self.release_restored(|_| true);
        } else if !self.series.is_empty() {
            self.series.remove(0);
        }
    }

    fn release_restored(&mut self, is_superseded: impl Fn(&Key) -> bool) {
        for path in self.restored.extract_if(.., |path| is_superseded(path)) {
            let _ = fs::remove_file(self.links.join(path));
        }
    }
}

fn files_of(held: &HeldCheckpoint) -> impl Iterator<Item = &Key> {
    let entries = held.entries.iter().chain(&held.companions);
    entries.filter(|it| it.is_file()).map(|it| &it.path)
}
