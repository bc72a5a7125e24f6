//! Examines a whole folder once, without watching it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use ckptsync_core::{Error, Key, Result};
use ckptsync_tree::{Entry, Walk, set_mtime, walk};

use super::inference::Inference;
use crate::loose::{Role, SaveSummary, masked, number_of};
use crate::recognise::layout::Layout;
use crate::recognise::{Pointer, Rules};
use crate::track::{
    FolderIndex, Lineage, LocalCheckpoint, Phase, Stored, Tracker, sort_oldest_first,
};
use crate::verdict::{TrainerState, Verdict, WaitReason};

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
    let mut inferred = inference.describe(&tracker, trainer, now + rules.settle);
    add_later_folders(&mut inferred, &inference, &tracker);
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

/// Where each inferred save has a numbered folder, a later folder goes with its files. If it has none,
/// it is a save that has only just begun.
fn add_later_folders(
    inferred: &mut Vec<LocalCheckpoint>,
    inference: &Inference,
    tracker: &Tracker,
) {
    let mut last_steps: BTreeMap<(Key, String), u64> = BTreeMap::new();
    for model in inference.newest.values().flat_map(|(models, _)| models) {
        let trial = tracker.trial_of(model);
        let mut folders =
            std::iter::successors(model.parent(), Key::parent).take_while(|it| *it != trial);
        if let Some((step, folder)) = folders.find_map(|it| Some((number_of(it.name())?, it))) {
            let last = last_steps
                .entry((folder.parent().unwrap_or_default(), masked(&folder)))
                .or_default();
            *last = step.max(*last);
        }
    }
    for ((parent, mask), last) in last_steps {
        let items = std::fs::read_dir(tracker.dir.join(&parent))
            .into_iter()
            .flatten()
            .flatten();
        let folders = items.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        let folders =
            folders.filter_map(|it| Some(parent.join(&Key::new(it.file_name().to_str()?).ok()?)));
        for folder in folders.filter(|it| masked(it) == mask && number_of(it.name()) > Some(last)) {
            let entries = walk(&tracker.dir, &folder, |_| false).entries;
            let mut files = entries.iter().filter(|it| it.is_file()).peekable();
            let is_inside = |path: &Key| path.strip_prefix(&folder).is_some();
            if files.peek().is_none() {
                inferred.push(LocalCheckpoint {
                    name: folder.clone(),
                    trial: tracker.trial_of(&folder),
                    step: number_of(folder.name()),
                    members: vec![folder],
                    framework: Lineage::INFERRED,
                    is_companion: false,
                    says_latest: false,
                    bytes: 0,
                    mtime_ns: entries.first().map_or(i64::MIN, |it| it.stamp.mtime_ns),
                    verdict: Verdict::Waiting(WaitReason::Empty),
                });
            } else if let Some(save) = inferred
                .iter_mut()
                .find(|it| it.members.iter().any(is_inside))
                && files.all(|it| save.members.contains(&it.path))
            {
                save.members.retain(|it| !is_inside(it));
                save.members.push(folder);
            }
        }
    }
}

/// The patterns that fit more than one file or folder that might be a save.
fn likely_patterns(tracker: &Tracker) -> Vec<String> {
    let mut names: BTreeMap<String, BTreeSet<Key>> = BTreeMap::new();
    for file in tracker.loose.all().filter(|it| it.is_leading()) {
        let summary = SaveSummary::around(file, &tracker.trial_of(file.path()));
        if let Some(pattern) = summary.pattern() {
            names.entry(pattern).or_default().insert(summary.name);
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
