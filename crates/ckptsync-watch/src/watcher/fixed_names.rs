//! Makes checkpoints of fixed names such as `last.pt`, in a trial that has no numbered ones.

use std::collections::{BTreeMap, BTreeSet};

use ckptsync_core::{Key, Result};

use super::Watcher;
use super::event::Event;
use super::reported::Reported;
use super::reporting::is_pointer;
use crate::hold::{HeldCheckpoint, HeldCompanion, HoldDir};
use crate::recognise::{Unit, UnitId, names};
use crate::track::{Serial, sibling_folders};

/// With this many sibling folders that hold the same name, they are trials and not parts of a model.
const MANY_SIBLINGS: usize = 3;

/// How likely it is that a trainer resumes from a checkpoint, the likeliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Numbered,
    Last,
    Plain,
    Best,
}

impl Rank {
    pub fn of(unit: &Unit) -> Self {
        match names::fixed_word(unit.name.name()) {
            _ if !unit.is_companion => Self::Numbered,
            Some("last" | "latest") => Self::Last,
            Some("best") => Self::Best,
            _ => Self::Plain,
        }
    }

    pub fn of_report(reported: &Reported) -> Self {
        match reported.lineage.is_inferred() {
            true => Self::Plain,
            false => Self::of(&reported.unit),
        }
    }
}

impl Watcher {
    /// Reports the main one of the `rewritten` companions in each trial as a new checkpoint, unless the
    /// trial has a likelier one. The companions of a trial with no checkpoint at all count as rewritten.
    pub(super) fn promote(
        &mut self,
        rewritten: &[UnitId],
        saved_trials: &BTreeSet<Key>,
    ) -> Vec<(Serial, Unit, HeldCheckpoint)> {
        for id in rewritten {
            self.learn_trials_from(id, rewritten);
        }
        let should_look =
            self.update_trials() | std::mem::take(&mut self.should_promote_companions);
        let is_orphan =
            |it: &&HeldCompanion| should_look && self.reported.newest(&it.unit.trial).is_none();
        let orphans = self.companions.0.values().filter(is_orphan);
        let rewritten = rewritten.iter().filter_map(|id| self.companions.0.get(id));
        let mut mains: BTreeMap<&Key, (usize, &HeldCompanion)> = BTreeMap::new();
        for (order, companion) in orphans.chain(rewritten).enumerate() {
            let unit = &companion.unit;
            let is_likeliest = mains
                .get(&unit.trial)
                .is_none_or(|(_, it)| Rank::of(unit) <= Rank::of(&it.unit));
            if is_likeliest
                && !is_pointer(unit, self.tracker.rules.table)
                && !saved_trials.contains(&unit.trial)
            {
                mains.insert(&unit.trial, (order, companion));
            }
        }
        let mains = BTreeMap::from_iter(mains.into_values()).into_values();
        let mains: Vec<UnitId> = mains
            .filter(|it| self.supersedes_newest(it))
            .map(|it| it.unit.id.clone())
            .collect();
        mains
            .iter()
            .filter_map(|id| self.take_as_checkpoint(id))
            .collect()
    }

    fn supersedes_newest(&self, companion: &HeldCompanion) -> bool {
        let rank = Rank::of(&companion.unit);
        self.reported
            .newest(&companion.unit.trial)
            .is_none_or(|newest| {
                let is_smaller = newest.lineage.is_inferred()
                    && !newest.lineage.is_tentative()
                    && companion.bytes() < newest.bytes;
                rank < Rank::of_report(newest) || (rank == Rank::of_report(newest) && !is_smaller)
            })
    }

    fn take_as_checkpoint(&mut self, id: &UnitId) -> Option<(Serial, Unit, HeldCheckpoint)> {
        let main = &self.companions.0[id];
        let shared = HoldDir::new(&self.holds).and_then(|hold| {
            let entries = main.entries.iter().map(|it| hold.share(&main.hold, it));
            let entries = entries.collect::<Result<_>>()?;
            let mut held = HeldCheckpoint::of_unit(&main.unit, main.scores.clone(), hold, entries);
            held.step = held.step.or(main.step);
            Ok(held)
        });
        let unit = main.unit.clone();
        let Some(held) = self.ok_or_retry(id, shared) else {
            self.tracker.units.get_mut(id)?.start_over();
            return None;
        };
        let serial = self.next_serial();
        let version = self.tracker.units.get_mut(id)?.finished.as_mut()?;
        self.events
            .extend(version.serial.replace(serial).map(Event::Gone));
        Some((serial, unit, held))
    }

    /// Sibling folders with the same fixed name are trials, unless they may be parts of one save, as
    /// `actor/last.pt` and `critic/last.pt` are.
    fn learn_trials_from(&mut self, id: &UnitId, rewritten: &[UnitId]) {
        let Some(HeldCompanion { unit, .. }) = self.companions.0.get(id) else {
            return;
        };
        let newest = self.reported.newest(&unit.trial);
        if !self.tracker.rules.is_alone() || newest.is_some_and(|it| !it.unit.is_companion) {
            return;
        }
        let others = self
            .companions
            .0
            .values()
            .filter(|it| it.unit.name.name() == unit.name.name());
        let siblings = others
            .filter(|it| !rewritten.contains(&it.unit.id))
            .filter_map(|other| {
                let (ours, theirs) = sibling_folders(&unit.name, &other.unit.name)?;
                let is_new = ours != unit.trial && ours.strip_prefix(&unit.trial).is_some();
                is_new.then_some((ours, theirs, other))
            });
        let siblings: Vec<_> = siblings.collect();
        let is_saved_alone = newest.is_some_and(|it| {
            it.unit.id == *id
                && siblings
                    .iter()
                    .all(|(.., other)| other.mtime_ns() < it.began_ns)
        });
        let is_apart = |(ours, theirs, other): &(Key, Key, &HeldCompanion)| {
            let is_counted = names::mask_numbers(ours.name()) == names::mask_numbers(theirs.name())
                && !names::names_a_part(ours.name());
            let table = self.tracker.rules.table;
            let is_restart = |folder: &Key| table.lists(|row| &row.restarts, folder.name());
            is_counted || (is_restart(ours) && is_restart(theirs)) || other.unit.trial == *theirs
        };
        if !is_saved_alone && siblings.len() < MANY_SIBLINGS && !siblings.iter().any(is_apart) {
            return;
        }
        let folders = siblings
            .into_iter()
            .flat_map(|(ours, theirs, _)| [ours, theirs]);
        let (folders, trial): (BTreeSet<Key>, _) = (folders.collect(), unit.trial.clone());
        // Their earlier commits were one series, so only the last is sure to be in the store.
        let newest = newest.map(|it| it.serial);
        self.reported
            .0
            .retain(|it| it.unit.trial != trial || Some(it.serial) == newest);
        folders.iter().for_each(|it| self.tracker.learn_trial(it));
    }

    /// Brings our copies of units up to date, and returns whether any trial has been learnt.
    pub(super) fn update_trials(&mut self) -> bool {
        if !std::mem::take(&mut self.tracker.has_learnt_trials) {
            return false;
        }
        let reported = self.reported.0.iter_mut().map(|it| &mut it.unit);
        for unit in reported.chain(self.companions.0.values_mut().map(|it| &mut it.unit)) {
            unit.trial = self.tracker.trial_of(&unit.name);
        }
        true
    }
}
