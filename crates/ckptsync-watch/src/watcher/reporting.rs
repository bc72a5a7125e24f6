//! Joins checkpoints and their companions into events.

use std::collections::BTreeMap;
use std::time::Instant;

use ckptsync_core::Result;

use super::Watcher;
use super::event::Event;
use super::reported::Reported;
use crate::hold::{HeldCheckpoint, HoldDir};
use crate::recognise::Unit;
use crate::track::{Lineage, Phase, Serial};
use crate::verdict::Verdict;

impl Watcher {
    /// Reports a new checkpoint, or adds a further part to the one that has this serial.
    pub(super) fn report(&mut self, serial: Serial, mut unit: Unit, mut held: HeldCheckpoint) {
        unit.trial = self.tracker.trial_of(&unit.name);
        if let Some(index) = self.reported.index_of(serial) {
            return self.report_part(index, unit, held);
        }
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
        let lineage = held
            .lineage
            .take()
            .unwrap_or_else(|| self.lineage_of(&unit));
        held.needs.extend(self.needed_by_index(&unit, serial));
        let mut reported = Reported::new(serial, unit, lineage);
        reported.add_files(&held.entries);
        (reported.scores, reported.companions) = (held.scores.clone(), set.entries);
        self.reported.push(reported);
        self.events.push(Event::Finished(serial, held));
    }

    pub(super) fn lineage_of(&self, unit: &Unit) -> Lineage {
        let evidence = match self.tracker.units.get(&unit.id).map(|it| &it.verdict) {
            Some(Verdict::Finished(evidence)) => Some(evidence.word().to_owned()),
            _ => None,
        };
        Lineage {
            series: self.tracker.series_of(unit),
            evidence,
            ..Lineage::default()
        }
    }

    fn report_part(&mut self, index: usize, part: Unit, mut held: HeldCheckpoint) {
        let reported = &mut self.reported.0[index];
        for series in self.tracker.series_of(&part) {
            if !reported.lineage.series.contains(&series) {
                reported.lineage.series.push(series);
            }
        }
        reported.other_parts.push(part);
        reported.add_files(&held.entries);
        for (name, value) in std::mem::take(&mut held.scores.metrics) {
            reported.scores.metrics.entry(name).or_insert(value);
        }
        (held.name, held.scores) = (reported.unit.name.clone(), reported.scores.clone());
        // It may have a pointer of its own.
        self.are_companions_outdated = true;
        self.events.push(Event::Revised(reported.serial, held));
    }

    /// A revision of the report at `index` that has no files yet.
    pub(super) fn empty_revision(&self, index: usize) -> Result<HeldCheckpoint> {
        let Reported { unit, scores, .. } = &self.reported.0[index];
        let hold = HoldDir::new(&self.holds)?;
        Ok(HeldCheckpoint::of_unit(
            unit,
            scores.clone(),
            hold,
            Vec::new(),
        ))
    }

    /// Revises the newest checkpoint of each trial whose companions or pointers have changed or been
    /// deleted.
    pub(super) fn revise_companions(&mut self) -> Result<()> {
        if self.reported.0.is_empty() || !std::mem::take(&mut self.are_companions_outdated) {
            return Ok(());
        }
        let mut newest = self.reported.newest_of_each_trial().into_iter();
        newest.try_for_each(|index| self.revise_companions_of(index))
    }

    fn revise_companions_of(&mut self, index: usize) -> Result<()> {
        let (reported, tracker) = (&mut self.reported.0[index], &self.tracker);
        let mut set = self
            .companions
            .set_for(&reported.unit, &reported.other_parts, tracker);
        // We cannot edit a binary pointer, and it may already name the checkpoint that is being
        // written. Keep its previous version until that one has finished.
        let companions = self
            .companions
            .of_trial(&reported.unit.trial)
            .map(|(_, it)| &it.unit);
        for pointer in companions.filter(|it| is_pointer(it, tracker.rules.table)) {
            let mut units = tracker
                .units
                .values()
                .filter(|it| it.unit.trial == pointer.trial);
            if units
                .any(|next| next.unit.step > reported.unit.step && next.phase() == Phase::Saving)
            {
                let old = reported.companions.get(&pointer.name);
                set.entries.remove(&pointer.name);
                set.entries
                    .extend(old.map(|old| (pointer.name.clone(), old.clone())));
            }
        }
        reported
            .deleted
            .retain(|path| !set.entries.contains_key(path));
        let mut entries = set.entries.iter();
        if reported.deleted.is_empty()
            && entries.all(|(path, entry)| reported.companions.get(path) == Some(entry))
        {
            return Ok(());
        }
        if set.best.is_some() {
            reported.scores.best.clone_from(&set.best);
        }
        let mut revision = self.empty_revision(index)?;
        let reported = &mut self.reported.0[index];
        revision.companions = self
            .companions
            .place(&set, &reported.companions, &revision.hold)?;
        let paths = reported.companions.keys();
        let dropped = paths.filter(|path| !set.entries.contains_key(*path));
        reported.deleted.extend(dropped.cloned());
        revision.dropped = std::mem::take(&mut reported.deleted).into_iter().collect();
        reported.companions = set.entries;
        self.events.push(Event::Revised(reported.serial, revision));
        Ok(())
    }

    /// Returns the events of this poll, with what is known only now that all of it has been seen.
    pub(super) fn take_events(&mut self, now: Instant) -> Vec<Event> {
        let mut events = std::mem::take(&mut self.events);
        for event in &mut events {
            let is_new = matches!(event, Event::Finished(..));
            if let Event::Finished(serial, held) | Event::Revised(serial, held) = event
                && let Some(index) = self.reported.index_of(*serial)
            {
                held.revision_within = self.time_until_rest(index, now);
                let reported = &self.reported.0[index];
                let (resume, trial) = (self.resume_path(reported), &reported.unit.trial);
                held.lineage = Some(Lineage {
                    resume: Some(resume).filter(|it| *it != reported.unit.name),
                    trial: Some(trial.clone()).filter(|it| !it.is_root()),
                    ..reported.lineage.clone()
                });
                let until = &mut self.reported.0[index].awaits_until;
                *until = held
                    .revision_within
                    .and_then(|time| if is_new { Some(now + time) } else { *until });
            }
        }
        events
    }
}

/// Whether this looks like a weights file but is really a framework's pointer, such as
/// `latest_train_state.pt`.
pub(super) fn is_pointer(unit: &Unit, table: crate::recognise::Table) -> bool {
    !unit.is_folder && table.lists(|row| &row.pointers, unit.name.name())
}
