//! Holds the last complete version of each companion. A checkpoint may finish while `last.ckpt` is
//! half written, and its commit still needs a complete `last.ckpt`.

use std::collections::{BTreeMap, BTreeSet};

use ckptsync_core::{Key, Result};
use ckptsync_tree::{Entry, EntryKind};

use super::folder::HoldDir;
use crate::metrics::Scores;
use crate::recognise::{Pointer, Unit, UnitId};
use crate::track::{Phase, Tracker};

pub(crate) struct HeldCompanion {
    pub unit: Unit,
    pub hold: HoldDir,
    pub entries: Vec<Entry>,
    pub scores: Scores,
    /// Its step, if a file of metrics gives one.
    pub step: Option<u64>,
}

impl HeldCompanion {
    pub fn bytes(&self) -> u64 {
        let files = self.entries.iter().filter(|it| it.is_file());
        files.map(|it| it.stamp.size).fold(0, u64::saturating_add)
    }

    pub fn mtime_ns(&self) -> i64 {
        let files = self.entries.iter().filter(|it| it.is_file());
        files.map(|it| it.stamp.mtime_ns).max().unwrap_or(i64::MIN)
    }
}

/// One path that is committed beside a checkpoint. Two values are equal only if the contents are
/// the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CompanionEntry {
    Held(UnitId, Entry),
    Pointer(String),
}

/// The companions and pointers that belong in the commit of one checkpoint.
#[derive(Default)]
pub(crate) struct CompanionSet {
    pub entries: BTreeMap<Key, CompanionEntry>,
    pointers: BTreeMap<Key, Pointer>,
    /// The other checkpoint that a `best` link names.
    pub best: Option<Key>,
}

#[derive(Default)]
pub(crate) struct HeldCompanions(pub BTreeMap<UnitId, HeldCompanion>);

impl HeldCompanions {
    /// Lets go of each companion whose files now belong to another unit.
    pub fn forget_regrouped(&mut self, tracker: &Tracker) {
        self.0.retain(|id, companion| {
            tracker.units.contains_key(id) || !tracker.dir.join(&companion.unit.name).exists()
        });
    }

    /// Removes `paths` from the companions, and lets go of each companion that has no file left.
    pub fn forget(&mut self, paths: &BTreeSet<Key>) {
        self.0.retain(|_, companion| {
            let entries = &mut companion.entries;
            entries.retain(|entry| !paths.contains(&entry.path));
            entries.iter().any(|entry| entry.kind != EntryKind::Folder)
        });
    }

    pub fn of_trial(&self, trial: &Key) -> impl Iterator<Item = (&UnitId, &HeldCompanion)> {
        self.0.iter().filter(move |(_, it)| it.unit.trial == *trial)
    }

    /// Adds a companion or replaces it. Of copies such as `best_epoch_2.pt`, only the latest is kept.
    pub fn insert(&mut self, new: HeldCompanion) {
        let is_alike =
            |it: &HeldCompanion| new.unit.step.is_some() && it.unit.series() == new.unit.series();
        if !self
            .0
            .values()
            .any(|it| is_alike(it) && it.unit.id != new.unit.id && it.mtime_ns() > new.mtime_ns())
        {
            self.0.retain(|_, it| !is_alike(it));
            self.0.insert(new.unit.id.clone(), new);
        }
    }

    /// The companions for `unit`, which is committed together with `other_parts`.
    pub fn set_for(&self, unit: &Unit, other_parts: &[Unit], tracker: &Tracker) -> CompanionSet {
        let mut set = CompanionSet::default();
        for (id, companion) in self.of_trial(&unit.trial).filter(|(id, _)| **id != unit.id) {
            let held = |entry: &Entry| {
                (
                    entry.path.clone(),
                    CompanionEntry::Held(id.clone(), entry.clone()),
                )
            };
            set.entries.extend(companion.entries.iter().map(held));
        }
        let pointers = tracker.pointers.iter();
        for (path, pointer) in
            pointers.filter(|(path, _)| unit.trial.strip_prefix(&tracker.trial_of(path)).is_some())
        {
            let is_there = tracker.index.pointers.contains(path);
            let retargeted = if self
                .of_trial(&unit.trial)
                .any(|(_, it)| pointer.points_to(&it.unit))
            {
                Some(pointer.clone())
            } else if pointer.is_best() {
                let mut units = tracker.units.values();
                let best = units
                    .find(|best| pointer.points_to(&best.unit) && best.phase() != Phase::Saving);
                let best = best
                    .map(|best| &best.unit)
                    .or(pointer.points_to(unit).then_some(unit));
                set.best = best
                    .map(|best| best.name.clone())
                    .filter(|best| *best != unit.name);
                best.filter(|_| is_there).map(|_| pointer.clone())
            } else {
                let parts = || [unit].into_iter().chain(other_parts);
                let named = parts().filter(|part| pointer.points_to(part));
                named
                    .chain(parts())
                    .find_map(|part| pointer.retargeted_to(part))
            };
            // A link may have been replaced by a file of the same name.
            let is_replaced = set.entries.contains_key(path) || unit.members.contains(path);
            if let Some(retargeted) = retargeted.filter(|_| !is_replaced) {
                set.entries.insert(
                    path.clone(),
                    CompanionEntry::Pointer(retargeted.text.clone()),
                );
                set.pointers.insert(path.clone(), retargeted);
            }
        }
        set
    }

    /// Removes from `set` each companion that is held by hard links and has been overwritten since,
    /// so that the others can still be committed. Returns whether there was any.
    pub fn remove_overwritten(&self, set: &mut CompanionSet) -> bool {
        let count = set.entries.len();
        for (id, companion) in &self.0 {
            if !companion
                .entries
                .iter()
                .all(|entry| companion.hold.is_intact(entry))
            {
                set.entries.retain(
                    |_, entry| !matches!(entry, CompanionEntry::Held(owner, _) if owner == id),
                );
            }
        }
        set.entries.len() < count
    }

    /// Puts the entries of `set` into `hold`, except those that are the same in `already`.
    pub fn place(
        &self,
        set: &CompanionSet,
        already: &BTreeMap<Key, CompanionEntry>,
        hold: &HoldDir,
    ) -> Result<Vec<Entry>> {
        let entries = set.entries.iter();
        let new = entries.filter(|(path, entry)| already.get(*path) != Some(*entry));
        new.map(|(path, entry)| match entry {
            CompanionEntry::Held(id, entry) => hold.share(&self.0[id].hold, entry),
            CompanionEntry::Pointer(_) => hold.write(&set.pointers[path]),
        })
        .collect()
    }
}
