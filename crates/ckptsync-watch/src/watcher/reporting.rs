//! Joins checkpoints and their companions into events.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ckptsync_core::Result;

use super::Watcher;
use super::event::Event;
use super::reported::Reported;
use crate::hold::{HeldCheckpoint, HoldDir};
use crate::recognise::{Unit, UnitId, frameworks, names};
use crate::track::{Phase, Serial, is_occasional};

/// How many recent checkpoints are remembered, so that one can be revised if a later one is not
/// stored.
const REPORTS_KEPT: usize = 64;
/// The slowest save that we allow for, in bytes a second. Lightning writes to another place and
/// then renames, so we cannot see its progress.
pub(super) const SLOWEST_SAVE: u64 = 50_000_000;

impl Watcher {
    /// If DIR has only fixed names, reports a rewrite of the main one as a new checkpoint. A `last`
    /// file ranks highest, and a `best` file lowest.
    pub(super) fn promote(
        &mut self,
        rewritten: &[UnitId],
    ) -> Option<(Serial, Unit, HeldCheckpoint)> {
        let rank = |unit: &Unit| match names::fixed_word(unit.name.name()) {
            _ if !unit.is_companion => 0,
            Some("last" | "latest") => 1,
            Some("best") => 3,
            _ => 2,
        };
        let companions = rewritten.iter().rev().map(|id| &self.companions.0[id]);
        let main = companions
            .filter(|companion| !is_pointer(&companion.unit))
            .min_by_key(|companion| rank(&companion.unit))?;
        if self
            .reported
            .back()
            .is_some_and(|reported| rank(&reported.unit) < rank(&main.unit))
        {
            return None;
        }
        let shared = HoldDir::new(&self.holds).and_then(|hold| {
            let entries = main
                .entries
                .iter()
                .map(|entry| hold.share(&main.hold, entry));
            let entries = entries.collect::<Result<_>>()?;
            Ok(HeldCheckpoint::of_unit(
                &main.unit,
                main.scores.clone(),
                hold,
                entries,
            ))
        });
        let unit = main.unit.clone();
        let Some(held) = self.ok_or_retry(&unit.id, shared) else {
            self.tracker.units.get_mut(&unit.id)?.start_over();
            return None;
        };
        let serial = self.next_serial();
        let version = self.tracker.units.get_mut(&unit.id)?.finished.as_mut()?;
        self.events
            .extend(version.serial.replace(serial).map(Event::Gone));
        Some((serial, unit, held))
    }

    pub(super) fn report(&mut self, serial: Serial, unit: Unit, mut held: HeldCheckpoint) {
        let mut set = self.companions.set_for(&unit, &[], &self.tracker);
        self.are_companions_outdated |= self.companions.remove_overwritten(&mut set);
        match self.companions.place(&set, &BTreeMap::new(), &held.hold) {
            Ok(companions) => held.companions = companions,
            Err(error) => {
                tracing::warn!(
                    "cannot add the companion files to {} yet: {error}",
                    unit.name
                );
                set.entries.clear();
                self.are_companions_outdated = true;
            }
        }
        held.scores.best = held.scores.best.take().or(set.best);
        if self.reported.len() == REPORTS_KEPT {
            self.reported.pop_front();
        }
        let (scores, companions) = (held.scores.clone(), set.entries);
        let has_weights = held.has_weights();
        self.warn_if_series_alternate(&unit);
        let files = held.entries.iter().filter(|entry| entry.is_file());
        let mtime_ns = files
            .map(|file| file.stamp.mtime_ns)
            .max()
            .unwrap_or(i64::MIN);
        self.reported.push_back(Reported {
            serial,
            unit,
            group_members: Vec::new(),
            has_weights,
            mtime_ns,
            scores,
            companions,
            unheld: BTreeMap::new(),
            deleted: BTreeSet::new(),
        });
        held.revision_within = self.time_until_last_file();
        self.events.push(Event::Finished(serial, held));
    }

    /// Adds another member of its save group to the newest checkpoint.
    pub(super) fn report_group_member(&mut self, member: Unit, mut held: HeldCheckpoint) {
        let Some(reported) = self.reported.back_mut() else {
            return;
        };
        reported.group_members.push(member);
        reported.has_weights |= held.has_weights();
        for (name, value) in std::mem::take(&mut held.scores.metrics) {
            reported.scores.metrics.entry(name).or_insert(value);
        }
        (held.name, held.scores) = (reported.unit.name.clone(), reported.scores.clone());
        let serial = reported.serial;
        held.revision_within = self.time_until_last_file();
        // It may have a pointer of its own.
        self.are_companions_outdated = true;
        self.events.push(Event::Revised(serial, held));
    }

    /// Warns if two folders are saved alternately and do not form a save group, because only the
    /// one that was saved last would be restored.
    fn warn_if_series_alternate(&mut self, unit: &Unit) {
        let folder = |unit: &Unit| unit.name.parent();
        let mut earlier = self.reported.iter().rev().map(|reported| &reported.unit);
        let Some(last) = earlier.next() else {
            return;
        };
        let is_back = earlier
            .any(|before| before.series() == unit.series() && folder(before) != folder(last));
        let is_regular = |unit: &Unit| unit.step.is_some() && !is_occasional(unit);
        if is_back
            && last.series() != unit.series()
            && is_regular(unit)
            && is_regular(last)
            && self.warned.insert("alternating series".to_owned())
        {
            tracing::warn!(
                "{} and {} are stored as two checkpoints, and only the newest is restored; save \
                 them at the same step if they belong together, and to two stores if not",
                last.name,
                unit.name
            );
        }
    }

    /// How long to wait for a `last` file, if the trainer is expected to write one for the newest
    /// checkpoint and has not yet done so.
    fn time_until_last_file(&self) -> Option<Duration> {
        let mut numbered = self
            .reported
            .iter()
            .rev()
            .filter(|reported| reported.unit.step.is_some());
        let (newest, before) = (numbered.next()?, numbered.next());
        let companions = self.companions.0.values();
        let last_files =
            companions.filter(|companion| names::says_latest(companion.unit.name.name()));
        let last_files = last_files
            .flat_map(|companion| &companion.entries)
            .filter(|entry| entry.is_file());
        let written = last_files.map(|file| file.stamp.mtime_ns).max();
        let is_expected = match (written, before) {
            // The `last` file was written just after the previous checkpoint, and not just before
            // this one.
            (Some(written), Some(before)) => {
                (before.mtime_ns..newest.mtime_ns).contains(&written)
                    && written.abs_diff(before.mtime_ns) <= written.abs_diff(newest.mtime_ns)
            }
            (None, None) => {
                let framework = frameworks::of_file(newest.unit.name.name());
                framework.is_some_and(|row| row.may_add_last) && self.tracker.pointers.is_empty()
            }
            _ => false,
        };
        let bytes = self
            .tracker
            .units
            .get(&newest.unit.id)
            .filter(|_| is_expected)?
            .bytes();
        Some(self.tracker.rules.settle + Duration::from_secs(bytes / SLOWEST_SAVE))
    }

    /// Revises the newest checkpoint if its companions or pointers have changed or been deleted.
    pub(super) fn revise_companions(&mut self) -> Result<()> {
        let Some(reported) = self
            .reported
            .back_mut()
            .filter(|_| std::mem::take(&mut self.are_companions_outdated))
        else {
            return Ok(());
        };
        let mut set =
            self.companions
                .set_for(&reported.unit, &reported.group_members, &self.tracker);
        // We cannot edit a binary pointer, and it may already name the checkpoint that is being
        // written. Keep its previous version until that one has finished.
        for companion in self
            .companions
            .0
            .values()
            .filter(|companion| is_pointer(&companion.unit))
        {
            let mut units = self.tracker.units.values();
            if units
                .any(|next| next.unit.step > reported.unit.step && next.phase() == Phase::Saving)
            {
                let path = &companion.unit.name;
                set.entries.remove(path);
                set.entries.extend(
                    reported
                        .companions
                        .get(path)
                        .map(|old| (path.clone(), old.clone())),
                );
            }
        }
        reported
            .deleted
            .retain(|path| !set.entries.contains_key(path));
        if reported.deleted.is_empty()
            && set
                .entries
                .iter()
                .all(|(path, entry)| reported.companions.get(path) == Some(entry))
        {
            return Ok(());
        }
        if set.best.is_some() {
            reported.scores.best.clone_from(&set.best);
        }
        let mut revision = HeldCheckpoint::of_unit(
            &reported.unit,
            reported.scores.clone(),
            HoldDir::new(&self.holds)?,
            Vec::new(),
        );
        revision.companions = self
            .companions
            .place(&set, &reported.companions, &revision.hold)?;
        let dropped = reported
            .companions
            .keys()
            .filter(|path| !set.entries.contains_key(*path));
        reported.deleted.extend(dropped.cloned());
        revision.dropped = std::mem::take(&mut reported.deleted).into_iter().collect();
        reported.companions = set.entries;
        let serial = reported.serial;
        revision.revision_within = self.time_until_last_file();
        self.events.push(Event::Revised(serial, revision));
        Ok(())
    }
}

/// Whether this looks like a weights file but is really a framework's pointer, such as
/// `latest_train_state.pt`.
fn is_pointer(unit: &Unit) -> bool {
    !unit.is_folder && frameworks::lists(|row| row.pointers, unit.name.name())
}
