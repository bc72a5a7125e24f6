//! Examines a whole folder once, without watching it.

use std::path::Path;
use std::time::Instant;

use ckptsync_core::Key;
use ckptsync_tree::{Entry, Walk, walk};

use crate::recognise::layout::Layout;
use crate::recognise::{Rules, names};
use crate::track::{FolderIndex, LocalCheckpoint, Phase, Stored, Tracker, sort_oldest_first};
use crate::verdict::{TrainerState, Verdict};

/// What is in a folder.
#[derive(Debug, Default)]
pub struct Scan {
    /// The checkpoints and companions, oldest first.
    pub checkpoints: Vec<LocalCheckpoint>,
    /// Each pointer, and the checkpoint that it names if that is there.
    pub pointers: Vec<(Key, Option<Key>)>,
    /// Paths with temporary names, which are never stored.
    pub staging: Vec<Key>,
    /// Paths that `--exclude` matches.
    pub excluded: Vec<Key>,
    /// Everything else, which is mirrored.
    pub others: Vec<Key>,
}

/// Judges everything in `dir`, and changes nothing.
pub fn scan(dir: &Path, rules: &Rules, trainer: TrainerState, stored: &Stored) -> Scan {
    let now = Instant::now();
    let mut tracker = Tracker::new(dir.to_owned(), rules.clone(), stored, now);
    let mut ids: Vec<_> = tracker.units.keys().cloned().collect();
    sort_oldest_first(&tracker.units, &mut ids);
    for id in &ids {
        let is_settled = tracker.units[id].phase() == Phase::Settled;
        if !is_settled && matches!(tracker.judge(id, trainer, now), Some(Verdict::Finished(_))) {
            tracker.accept(id, None);
        }
    }
    let gather = |column: fn(&Layout) -> &Vec<Key>| {
        tracker.index.layouts().flat_map(column).cloned().collect()
    };
    let target = |path: &Key| {
        let pointer = tracker.pointers.get(path)?;
        let mut units = tracker.units.values().map(|tracked| &tracked.unit);
        units
            .find(|unit| pointer.points_to(unit))
            .map(|unit| unit.name.clone())
    };
    Scan {
        checkpoints: ids.iter().map(|id| tracker.units[id].describe()).collect(),
        pointers: tracker
            .index
            .pointers
            .iter()
            .map(|path| (path.clone(), target(path)))
            .collect(),
        staging: gather(|layout| &layout.staging),
        excluded: gather(|layout| &layout.excluded),
        others: gather(|layout| &layout.others),
    }
}

/// Lists the files in `dir` that are not checkpoints, companions, pointers or temporary names,
/// sorted by path.
pub fn other_files(dir: &Path, rules: &Rules) -> Walk {
    let mut index = FolderIndex::default();
    index.refresh(dir, rules, Instant::now(), true);
    let mut found = Walk::default();
    for path in index.layouts().flat_map(|layout| &layout.others) {
        let below = walk(dir, path, |path| {
            rules.excludes.matches(path) || names::is_staging(path.name())
        });
        found.entries.extend(below.entries);
        found.failures.extend(below.failures);
    }
    // An empty folder may be a checkpoint that has just begun.
    found
        .entries
        .retain(|entry: &Entry| entry.kind != ckptsync_tree::EntryKind::Folder);
    found.entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    found
}
