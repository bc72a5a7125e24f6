//! Examines a whole folder once, without watching it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::{Entry, Walk, set_mtime, walk};

use super::inference::Inference;
use crate::loose::{Outline, Role};
use crate::recognise::layout::Layout;
use crate::recognise::{Pointer, Rules};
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
    /// Everything else, which is in the tree unless it is part of an inferred save, each with the reason.
    pub others: Vec<(Key, &'static str)>,
    /// Values of `--pattern` that would make checkpoints of numbered paths among the others.
    pub patterns: Vec<String>,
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
    let inference = Inference::of_stored(stored, &mut tracker, now);
    let inferred = inference.describe(&tracker, trainer, now + rules.settle);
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
    let role = |path: &Key| tracker.loose.get(path).map_or(Role::Report, |it| it.role);
    let others: Vec<Key> = gather(|layout| &layout.others);
    Scan {
        checkpoints: ids
            .iter()
            .map(|id| tracker.units[id].describe())
            .chain(inferred)
            .collect(),
        patterns: likely_patterns(&tracker),
        pointers: tracker
            .index
            .pointers
            .iter()
            .map(|path| (path.clone(), target(path)))
            .collect(),
        staging: gather(|layout| &layout.staging),
        excluded: gather(|layout| &layout.excluded),
        others: others
            .into_iter()
            .map(|it| (role(&it).explanation(), it))
            .map(|(why, it)| (it, why))
            .collect(),
    }
}

/// The patterns that fit more than one file or folder that might be a save.
fn likely_patterns(tracker: &Tracker) -> Vec<String> {
    let mut names: BTreeMap<String, BTreeSet<Key>> = BTreeMap::new();
    for file in tracker.loose.all().filter(|it| it.is_leading()) {
        let outline = Outline::around(file, &tracker.trial_of(file.path()));
        if let Some(pattern) = outline.pattern() {
            names.entry(pattern).or_default().insert(outline.name);
        }
    }
    names.retain(|_, names| names.len() > 1);
    names.into_keys().collect()
}

/// Points the absolute paths in pointers at `dir`, after a restore to another place than they name.
pub fn repair_pointers(dir: &Path, rules: &Rules, restored: &[Key]) -> Result<()> {
    let is_pointer = |it: &&Key| rules.table.lists(|row| &row.pointers, it.name());
    let pointers = restored.iter().filter(is_pointer);
    for pointer in pointers.filter_map(|it| Pointer::read(dir, it)) {
        if let Some(text) = pointer.moved_to(dir) {
            let path = dir.join(&pointer.entry.path);
            std::fs::write(&path, text).map_err(|cause| Error::io("write", &path, cause))?;
            set_mtime(&path, pointer.entry.stamp.mtime_ns)?;
        }
    }
    Ok(())
}

/// Lists the files in `dir` that are not checkpoints, companions, pointers or temporary names,
/// sorted by path.
pub fn other_files(dir: &Path, rules: &Rules) -> Walk {
    let mut index = FolderIndex::default();
    index.refresh(dir, rules, Instant::now(), true);
    let mut found = Walk::default();
    for path in index.layouts().flat_map(|layout| &layout.others) {
        let below = walk(dir, path, |path| {
            rules.excludes.matches(path) || rules.table.is_temporary(path.name())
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
