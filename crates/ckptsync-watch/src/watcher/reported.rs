//! What the watcher remembers of a checkpoint that it may have to revise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use ckptsync_core::Key;

use crate::hold::{CompanionEntry, HeldCompanions};
use crate::metrics::Scores;
use crate::recognise::Unit;
use crate::track::{Lineage, Phase, Serial, StoredSave, Tracked, Tracker};

/// How many checkpoints of a series are remembered, so that one can be revised if a later one is not
/// stored.
const REPORTS_KEPT: usize = 64;

/// A checkpoint that was reported, and the companions that were reported with it.
pub(super) struct Reported {
    pub serial: Serial,
    pub unit: Unit,
    /// The other units of the same save.
    pub other_parts: Vec<Unit>,
    /// Only an inferred save keeps its `resume` here. That of any other follows from DIR.
    pub lineage: Lineage,
    pub has_weights: bool,
    /// The size of its own files, and when the first and the last of them were written.
    pub bytes: u64,
    pub began_ns: i64,
    pub mtime_ns: i64,
    pub scores: Scores,
    pub companions: BTreeMap<Key, CompanionEntry>,
    /// The loose files that were added to it because they carry its step.
    pub loose: BTreeSet<Key>,
    /// Until when its upload waits for files that followed the save before it.
    pub awaits_until: Option<Instant>,
    /// The paths and sizes of the companions that an earlier run stored with it, until we hold them.
    pub unheld: BTreeMap<Key, u64>,
    /// Companions and pointers that the trainer has deleted, and that its commit still has.
    pub deleted: BTreeSet<Key>,
}

impl Reported {
    pub fn new(serial: Serial, unit: Unit, lineage: Lineage) -> Self {
        Self {
            serial,
            unit,
            other_parts: Vec::new(),
            lineage,
            has_weights: false,
            bytes: 0,
            began_ns: i64::MAX,
            mtime_ns: i64::MIN,
            scores: Scores::default(),
            companions: BTreeMap::new(),
            loose: BTreeSet::new(),
            awaits_until: None,
            unheld: BTreeMap::new(),
            deleted: BTreeSet::new(),
        }
    }

    /// Counts `entries` among its own files.
    pub fn add_files(&mut self, entries: &[ckptsync_tree::Entry]) {
        for file in entries.iter().filter(|it| it.is_file()) {
            self.has_weights |= crate::recognise::names::is_weights(file.path.name());
            self.bytes = self.bytes.saturating_add(file.stamp.size);
            self.began_ns = self.began_ns.min(file.stamp.mtime_ns);
            self.mtime_ns = self.mtime_ns.max(file.stamp.mtime_ns);
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Unit> {
        [&self.unit].into_iter().chain(&self.other_parts)
    }

    /// The record for a commit of an earlier run. Returns `None` if that is not in DIR.
    pub fn of_stored(save: StoredSave, tracker: &mut Tracker) -> Option<Self> {
        let StoredSave {
            serial,
            name,
            lineage,
            files,
        } = save;
        let is_it = |it: &&mut Tracked| it.unit.name == name || it.unit.members.contains(&name);
        let known = tracker
            .units
            .values_mut()
            .find(is_it)
            .filter(|_| !lineage.is_inferred());
        let mut reported = match known {
            Some(tracked) => {
                tracked.finished.as_mut()?.serial = Some(serial);
                let mut reported = Self::new(
                    serial,
                    Unit {
                        name,
                        ..tracked.unit.clone()
                    },
                    lineage,
                );
                reported.add_files(&tracked.entries);
                reported
            }
            // `ckptsync save` can commit a name that we do not recognise. The run resumes from it,
            // and it counts as a companion so that the next save of any kind supersedes it.
            None => {
                let is_folder = tracker.dir.join(&name).metadata().ok()?.is_dir();
                let unit = Unit {
                    is_companion: true,
                    trial: tracker.trial_of(&name),
                    ..Unit::single(&name, None, is_folder)
                };
                let mut reported = Self::new(serial, unit, lineage);
                if reported.lineage.is_inferred() {
                    reported.add_files(&files);
                }
                reported
            }
        };
        let (unit, parts) = (&reported.unit, tracker.last_save(&reported.unit.trial));
        if parts.iter().any(|part| part.id == unit.id) {
            reported.other_parts = parts
                .iter()
                .filter(|it| it.id != unit.id)
                .cloned()
                .collect();
        }
        for part in &reported.other_parts {
            tracker.units.get_mut(&part.id)?.finished.as_mut()?.serial = Some(serial);
        }
        let unheld = tracker.units.values().filter(|it| {
            it.unit.is_companion
                && it.unit.trial == unit.trial
                && it.phase() == Phase::Settled
                && it.serial().is_none()
        });
        let unheld = unheld.flat_map(|tracked| tracked.entries.iter());
        reported.unheld = unheld.map(|it| (it.path.clone(), it.stamp.size)).collect();
        reported.companions = HeldCompanions::default()
            .set_for(unit, &reported.other_parts, tracker)
            .entries;
        Some(reported)
    }
}

/// The recent reports, oldest first.
#[derive(Default)]
pub(super) struct Reports(pub Vec<Reported>);

impl Reports {
    pub fn push(&mut self, new: Reported) {
        let is_alike = |it: &Reported| {
            (&it.unit.trial, it.lineage.series.first())
                == (&new.unit.trial, new.lineage.series.first())
        };
        if self.0.iter().filter(|it| is_alike(it)).count() >= REPORTS_KEPT {
            let oldest = self.0.iter().position(is_alike);
            oldest.map(|index| self.0.remove(index));
        }
        self.0.push(new);
    }

    pub fn of_trial(&self, trial: &Key) -> impl DoubleEndedIterator<Item = &Reported> {
        self.0.iter().filter(move |it| it.unit.trial == *trial)
    }

    pub fn newest(&self, trial: &Key) -> Option<&Reported> {
        self.0.iter().rfind(|it| it.unit.trial == *trial)
    }

    /// The index of the newest report of each trial, oldest first.
    pub fn newest_of_each_trial(&self) -> Vec<usize> {
        let indices = self.0.iter().enumerate();
        let newest: BTreeMap<_, _> = indices.map(|(index, it)| (&it.unit.trial, index)).collect();
        BTreeSet::from_iter(newest.into_values())
            .into_iter()
            .collect()
    }

    pub fn index_of(&self, serial: Serial) -> Option<usize> {
        self.0.iter().rposition(|it| it.serial == serial)
    }
}
