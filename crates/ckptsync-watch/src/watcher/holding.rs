//! Holds the files of a unit that has finished.

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::{Change, Entry, EntryKind};

use super::Watcher;
use super::event::Event;
use super::reported::Reported;
use crate::hold::{CompanionEntry, HeldCheckpoint, HeldCompanion, HoldDir, Method, changed};
use crate::metrics::Reading;
use crate::recognise::{Unit, UnitId, names, position};
use crate::track::{Phase, Serial, Tracked};
use crate::verdict::{Verdict, WaitReason};

impl Watcher {
    /// A unit that could not be held stays unfinished, so the next poll tries again.
    pub(super) fn ok_or_retry<T>(&mut self, id: &UnitId, result: Result<T>) -> Option<T> {
        let tracked = self.tracker.units.get_mut(id)?;
        let note = |error: Error| {
            if error.kind() != ErrorKind::SourceChanged
                && !std::mem::replace(&mut tracked.has_warned, true)
            {
                tracing::warn!("{error}");
            }
            tracked.verdict = Verdict::Waiting(WaitReason::Unreadable(error.to_string()));
        };
        result.map_err(note).ok()
    }

    /// Holds the unit's entries that are `wanted`, and checks that none of its files was written
    /// meanwhile.
    fn take(
        &mut self,
        id: &UnitId,
        wanted: fn(&Tracked, &Entry) -> bool,
    ) -> Result<(HoldDir, Vec<Entry>)> {
        let (tracked, hold) = (&self.tracker.units[id], HoldDir::new(&self.holds)?);
        let entries = || {
            tracked
                .entries
                .iter()
                .filter(|entry| wanted(tracked, entry))
        };
        // A companion's files that have not changed are shared with its previous version.
        let already_held = |entry: &Entry| {
            let is_unchanged = entry.is_file() && !tracked.change.is_written(&entry.path);
            let earlier = self.companions.0.get(id).filter(|_| is_unchanged)?;
            let held = earlier
                .entries
                .iter()
                .find(|held| held.path == entry.path)?;
            Some((&earlier.hold, held))
        };
        let was_rewritten = tracked.finished.is_some() && !tracked.change.rewritten.is_empty();
        let method = if tracked.is_rewritable() || was_rewritten {
            let new_files =
                entries().filter(|entry| entry.is_file() && already_held(entry).is_none());
            let bytes_to_copy = new_files
                .map(|file| file.stamp.size)
                .fold(0, u64::saturating_add);
            let free_bytes = (self.free_space)(hold.root()).unwrap_or(u64::MAX);
            Method::for_rewritable(free_bytes, bytes_to_copy, tracked.bytes())
        } else {
            Method::Link
        };
        let take = |entry: &Entry| match already_held(entry) {
            Some((earlier, held)) => hold.share(earlier, held),
            None => hold.take(&self.tracker.dir, entry, method),
        };
        let held: Vec<Entry> = entries().map(take).collect::<Result<_>>()?;
        let is_link = |entry: &Entry| entry.is_file() && entry.stamp.links > 0;
        if method != Method::Link && held.iter().any(is_link) {
            self.note_linked_instead_of_copied(id);
        }

        let tracked = &self.tracker.units[id];
        let now = tracked.list(&self.tracker.dir)?;
        match Change::between(&tracked.entries, &now, tracked.is_ctime_a_write()).has_writes() {
            true => Err(changed(&tracked.unit.name)),
            false => Ok((hold, held)),
        }
    }

    fn note_linked_instead_of_copied(&mut self, id: &UnitId) {
        let Some(tracked) = self.tracker.units.get_mut(id) else {
            return;
        };
        tracked.was_linked_instead_of_copied = true;
        if self.warned.insert("linked".to_owned()) {
            tracing::warn!(
                "there is too little free disk space to copy {}, so it is held by hard links; a \
                 version that is overwritten before its upload ends will not be stored",
                tracked.unit.name
            );
        }
    }

    /// Holds a finished checkpoint. A new one is returned, without its companions so far. A change
    /// to an earlier one is reported as a revision instead.
    pub(super) fn take_checkpoint(
        &mut self,
        id: &UnitId,
    ) -> Result<Option<(Serial, Unit, HeldCheckpoint)>> {
        let tracked = &self.tracker.units[id];
        let (unit, change, former) = (tracked.unit.clone(), &tracked.change, tracked.serial());
        let is_weights = |path: &Key| names::is_weights(path.name());
        let only_metadata_changed = tracked.finished.is_some()
            && tracked.has_weights()
            && !change.rewritten.iter().chain(&change.added).any(is_weights);
        if let Some(step) = unit
            .step
            .filter(|_| unit.members.len() > 1 && !self.tracker.rules.is_part)
            && position::are_ranks_guessed(&unit.members, step)
            && self.warned.insert("ranks".to_owned())
        {
            tracing::warn!(
                "assuming that {} and similar files are the ranks of one checkpoint; this is a \
                 guess, so put `rank` or `step` before their last number to be certain",
                unit.name
            );
        }
        if tracked.phase() == Phase::Growing || only_metadata_changed {
            if let Some(serial) = former {
                let is_new = |tracked: &Tracked, entry: &Entry| {
                    entry.kind == EntryKind::Folder || tracked.change.is_written(&entry.path)
                };
                let (hold, entries) = self.take(id, is_new)?;
                let mut scores = self
                    .read_scores(&unit, &self.tracker.dir.clone(), false)
                    .scores;
                if let Some(reported) = self
                    .reported
                    .0
                    .iter_mut()
                    .find(|reported| reported.serial == serial)
                {
                    scores.best = scores.best.or(reported.scores.best.take());
                    reported.scores.metrics.extend(scores.metrics);
                    reported.scores.best = scores.best;
                    scores = reported.scores.clone();
                }
                self.events.push(Event::Revised(
                    serial,
                    HeldCheckpoint::of_unit(&unit, scores, hold, entries),
                ));
            } else {
                if change.added.iter().any(is_weights) {
                    tracing::warn!(
                        "weights were added to {}, which this run has not committed: they are not stored",
                        unit.name
                    );
                }
                self.extended_since_stored.insert(id.clone());
            }
            self.tracker.accept(id, former);
            return Ok(None);
        }
        if let Some(reason) = self.reason_to_leave_out(tracked) {
            if self.warned.insert(format!("{} {reason}", unit.sequence())) {
                tracing::warn!("left out {}: {reason}", unit.name);
            }
            self.tracker.accept(id, None);
            return Ok(None);
        }
        let (hold, entries) = self.take(id, |_, _| true)?;
        let scores = self.read_scores(&unit, hold.root(), true).scores;
        let mut held = HeldCheckpoint::of_unit(&unit, scores, hold, entries);
        if self.tracker.is_export(&self.tracker.units[id]) {
            let lineage = held.lineage.insert(self.lineage_of(&unit));
            lineage.set_apart_as_export();
        }
        let serial = self
            .serial_of_save(&self.tracker.units[id])
            .unwrap_or_else(|| self.next_serial());
        for absent in self.tracker.accept(id, Some(serial)) {
            tracing::warn!(
                "{} has no matching {absent} at its step, and is stored and restored without one",
                unit.name
            );
        }
        self.events.extend(former.map(Event::Gone));
        Ok(Some((serial, unit, held)))
    }

    /// The serial of its trial's last save, if `tracked` is a further part of that.
    fn serial_of_save(&self, tracked: &Tracked) -> Option<Serial> {
        let first = self.tracker.last_save(&tracked.unit.trial).first()?;
        let serial = self.tracker.units.get(&first.id)?.serial()?;
        let is_last = self
            .reported
            .newest(&tracked.unit.trial)
            .is_none_or(|it| it.serial <= serial);
        (is_last && self.tracker.joins_last_save(tracked)).then_some(serial)
    }

    /// Why a finished unit should not be committed, if there is a reason. Whatever is committed
    /// becomes the newest checkpoint, so the run would resume from it and it would push others out
    /// of the store.
    fn reason_to_leave_out(&self, tracked: &Tracked) -> Option<&'static str> {
        let (unit, rules) = (&tracked.unit, &self.tracker.rules);
        if self.tracker.is_superseded(tracked) {
            return Some("it finished only after a later checkpoint");
        }
        if tracked.is_recognised(rules) {
            return None;
        }
        if tracked
            .files()
            .all(|file| names::is_media(file.path.name()))
        {
            return Some("it holds only pictures or sounds; use --pattern to include it");
        }
        let newest = self
            .reported
            .0
            .last()
            .filter(|reported| reported.has_weights && !reported.unit.is_companion);
        let is_other_kind = newest.is_some_and(|reported| {
            names::mask_numbers(reported.unit.name.name()) != names::mask_numbers(unit.name.name())
                && reported.unit.sequence() != unit.sequence()
        });
        is_other_kind.then_some(
            "it holds no weights, unlike the checkpoints here; use --pattern to include it",
        )
    }

    pub(super) fn take_companion(&mut self, id: &UnitId) -> Result<()> {
        let (hold, entries) = self.take(id, |_, _| true)?;
        let tracked = &self.tracker.units[id];
        let unit = tracked.unit.clone();
        let serial = tracked.serial();
        let Reading { scores, step, .. } = self.read_scores(&unit, hold.root(), true);
        // It may have been reported as a checkpoint itself, before a numbered one appeared.
        let reported = self
            .reported
            .0
            .iter_mut()
            .filter(|reported| reported.unit.id == *id);
        reported.for_each(|reported| reported.unit.is_companion = true);
        self.companions.insert(HeldCompanion {
            step,
            unit,
            hold,
            entries,
            scores,
        });
        self.tracker.accept(id, serial);
        self.are_companions_outdated = true;
        Ok(())
    }

    pub(super) fn hold_stored_companion(&mut self, id: &UnitId) {
        let is_settled = self
            .tracker
            .units
            .get(id)
            .is_some_and(|tracked| tracked.phase() == Phase::Settled);
        // If it is already being rewritten, we will hold its next version instead.
        if !is_settled {
            return;
        }
        if let Err(error) = self.take_companion(id) {
            self.warn_of_companions(&error);
            self.unheld.push(id.clone());
        } else if let Some(held) = self.companions.0.get(id) {
            let is_beside =
                |it: &&mut Reported| it.unit.id != *id && it.unit.trial == held.unit.trial;
            for reported in self.reported.0.iter_mut().filter(is_beside) {
                let entry = |it: &Entry| {
                    (
                        it.path.clone(),
                        CompanionEntry::Held(id.clone(), it.clone()),
                    )
                };
                reported.companions.extend(held.entries.iter().map(entry));
            }
        }
    }
}
