//! Joins checkpoints and their companions into events.

use std::collections::BTreeMap;
use std::time::Duration;

use ckptsync_core::Result;

use super::Watcher;
use super::event::Event;
use super::head::Head;
use crate::hold::{HeldCheckpoint, Hold};
use crate::recognise::{Unit, UnitId, frameworks, names};
use crate::track::{Phase, Serial, is_occasional};

/// How many recent checkpoints are remembered, to revise one if a later one is lost.
const HEADS_KEPT: usize = 64;
/// Bytes a second. Lightning writes elsewhere and renames, so nothing shows its progress.
const SLOWEST_SAVE: u64 = 50_000_000;

impl Watcher {
    /// Where there are only fixed names, a rewrite of the chief one is a new checkpoint.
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
        let chief = companions
            .filter(|companion| !is_pointer(&companion.unit))
            .min_by_key(|companion| rank(&companion.unit))?;
        if self
            .heads
            .back()
            .is_some_and(|head| rank(&head.unit) < rank(&chief.unit))
        {
            return None;
        }
        let shared = Hold::new(&self.holds).and_then(|hold| {
            let entries = chief
                .entries
                .iter()
                .map(|entry| hold.share(&chief.hold, entry));
            let entries = entries.collect::<Result<_>>()?;
            Ok(HeldCheckpoint::of_unit(
                &chief.unit,
                chief.scores.clone(),
                hold,
                entries,
            ))
        });
        let unit = chief.unit.clone();
        let Some(snapshot) = self.unless_failed(&unit.id, shared) else {
            self.tracker.units.get_mut(&unit.id)?.start_over();
            return None;
        };
        let serial = self.next_serial();
        let version = self.tracker.units.get_mut(&unit.id)?.finished.as_mut()?;
        self.events
            .extend(version.serial.replace(serial).map(Event::Gone));
        Some((serial, unit, snapshot))
    }

    pub(super) fn announce(&mut self, serial: Serial, unit: Unit, mut snapshot: HeldCheckpoint) {
        let mut escort = self.companions.escort(&unit, &[], &self.tracker);
        match self
            .companions
            .place(&escort, &BTreeMap::new(), &snapshot.hold)
        {
            Ok(companions) => snapshot.companions = companions,
            Err(error) => {
                tracing::warn!("{} goes without its companions for now: {error}", unit.name);
                escort.carried.clear();
                self.is_escort_outdated = true;
            }
        }
        snapshot.scores.best = snapshot.scores.best.take().or(escort.best);
        if self.heads.len() == HEADS_KEPT {
            self.heads.pop_front();
        }
        let (scores, carried) = (snapshot.scores.clone(), escort.carried);
        let has_weights = snapshot.has_weights();
        self.warn_if_two_lines(&unit);
        let files = snapshot.entries.iter().filter(|entry| entry.is_file());
        let mtime_ns = files
            .map(|file| file.stamp.mtime_ns)
            .max()
            .unwrap_or(i64::MIN);
        self.heads.push_back(Head {
            serial,
            unit,
            twins: Vec::new(),
            has_weights,
            mtime_ns,
            scores,
            carried,
        });
        snapshot.revision_within = self.time_to_catch_up();
        self.events.push(Event::Finished(serial, snapshot));
    }

    /// Adds a twin to the newest checkpoint.
    pub(super) fn announce_twin(&mut self, twin: Unit, mut snapshot: HeldCheckpoint) {
        let Some(head) = self.heads.back_mut() else {
            return;
        };
        head.twins.push(twin);
        head.has_weights |= snapshot.has_weights();
        for (name, value) in std::mem::take(&mut snapshot.scores.metrics) {
            head.scores.metrics.entry(name).or_insert(value);
        }
        (snapshot.name, snapshot.scores) = (head.unit.name.clone(), head.scores.clone());
        let serial = head.serial;
        snapshot.revision_within = self.time_to_catch_up();
        // It may have a pointer of its own.
        self.is_escort_outdated = true;
        self.events.push(Event::Revised(serial, snapshot));
    }

    /// Two folders that take turns, and are no twins, push each other out of the restore.
    fn warn_if_two_lines(&mut self, unit: &Unit) {
        let folder = |unit: &Unit| unit.name.parent();
        let mut earlier = self.heads.iter().rev().map(|head| &head.unit);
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
            && self.warned.insert("two lines".to_owned())
        {
            tracing::warn!(
                "{} and {} are stored as two checkpoints, and only the newest is restored; save \
                 them at the same step if they belong together, and to two stores if not",
                last.name,
                unit.name
            );
        }
    }

    /// `Some` if the trainer is expected to write a `last` file for the newest checkpoint, and has not yet.
    fn time_to_catch_up(&self) -> Option<Duration> {
        let mut heads = self
            .heads
            .iter()
            .rev()
            .filter(|head| head.unit.step.is_some());
        let (newest, before) = (heads.next()?, heads.next());
        let companions = self.companions.0.values();
        let last_files =
            companions.filter(|companion| names::says_latest(companion.unit.name.name()));
        let last_files = last_files
            .flat_map(|companion| &companion.entries)
            .filter(|entry| entry.is_file());
        let written = last_files.map(|file| file.stamp.mtime_ns).max();
        let is_expected = match (written, before) {
            // It followed the checkpoint before, as opposed to preceding this one.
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

    /// Revises the newest checkpoint if its companions or pointers have changed.
    pub(super) fn revise_escort(&mut self) -> Result<()> {
        let Some(head) = self
            .heads
            .back_mut()
            .filter(|_| std::mem::take(&mut self.is_escort_outdated))
        else {
            return Ok(());
        };
        let mut escort = self
            .companions
            .escort(&head.unit, &head.twins, &self.tracker);
        // A pointer that we cannot edit may be about the checkpoint that is being written.
        for companion in self
            .companions
            .0
            .values()
            .filter(|companion| is_pointer(&companion.unit))
        {
            let mut units = self.tracker.units.values();
            if units.any(|next| next.unit.step > head.unit.step && next.phase() == Phase::Saving) {
                let path = &companion.unit.name;
                escort.carried.remove(path);
                escort.carried.extend(
                    head.carried
                        .get(path)
                        .map(|old| (path.clone(), old.clone())),
                );
            }
        }
        if escort
            .carried
            .iter()
            .all(|(path, carried)| head.carried.get(path) == Some(carried))
        {
            return Ok(());
        }
        if escort.best.is_some() {
            head.scores.best.clone_from(&escort.best);
        }
        let mut revision = HeldCheckpoint::of_unit(
            &head.unit,
            head.scores.clone(),
            Hold::new(&self.holds)?,
            Vec::new(),
        );
        revision.companions = self
            .companions
            .place(&escort, &head.carried, &revision.hold)?;
        let dropped = head
            .carried
            .keys()
            .filter(|path| !escort.carried.contains_key(*path));
        revision.dropped = dropped.cloned().collect();
        head.carried = escort.carried;
        let serial = head.serial;
        revision.revision_within = self.time_to_catch_up();
        self.events.push(Event::Revised(serial, revision));
        Ok(())
    }
}

/// Whether these weights are in truth a framework's pointer, such as `latest_train_state.pt`.
fn is_pointer(unit: &Unit) -> bool {
    !unit.is_folder && frameworks::lists(|row| row.pointers, unit.name.name())
}
