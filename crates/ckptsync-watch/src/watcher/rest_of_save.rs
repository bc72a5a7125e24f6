//! What belongs to a recognised checkpoint although no row says so: the files that follow it, those
//! that carry its step, its metrics, and the final model.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ckptsync_core::{Key, Result};

use super::Watcher;
use super::event::Event;
use super::fixed_names::Rank;
use crate::loose::{LooseFile, Role, is_named_like_input};
use crate::recognise::{Unit, names};
use crate::track::{Lineage, Serial, Tracked};
use crate::verdict::TrainerState;

/// The slowest save that we allow for, in bytes a second. Lightning writes to another place and
/// then renames, so we cannot see its progress.
pub(super) const SLOWEST_SAVE: u64 = 50_000_000;
/// A loose file that has changed within this time is still being written.
const BEING_WRITTEN: Duration = Duration::from_millis(90);
/// A checkpoint that is this much older than a trainer's index is certainly known to it.
const INDEX_LAG_NS: i64 = 2_000_000_000;

impl Watcher {
    /// How long the upload of the report at `index` should wait, if files that followed the save before
    /// it have not been written again yet.
    pub(super) fn time_until_rest(&self, index: usize, now: Instant) -> Option<Duration> {
        let (newest, settle) = (&self.reported.0[index], self.tracker.rules.settle);
        let trial = &newest.unit.trial;
        if newest.lineage.is_inferred() || self.reported.newest(trial)?.serial != newest.serial {
            return None;
        }
        let before = self.reported.0[..index].iter().rfind(|it| {
            it.unit.trial == *trial && it.unit.step.is_some() == newest.unit.step.is_some()
        });
        let companions = self.companions.of_trial(trial).map(|(_, it)| it);
        let companions =
            companions.filter(|it| newest.unit.step.is_some() && Rank::of(&it.unit) != Rank::Best);
        let loose = || {
            self.tracker.loose.touched().filter(|it| {
                !it.is_restless(settle, now) && self.tracker.trial_of(it.path()) == *trial
            })
        };
        let others: Vec<_> = companions
            .map(|it| (&it.unit.name, it.mtime_ns(), it.bytes()))
            .chain(loose().map(|it| (it.path(), it.mtime_ns(), it.size())))
            .collect();
        let patience =
            |bytes: u64| settle + Duration::from_secs(bytes.max(newest.bytes) / SLOWEST_SAVE);
        let masked = |path: &Key| names::mask_numbers(path.as_str());
        let written: BTreeSet<_> = others
            .iter()
            .filter(|it| it.1 >= newest.began_ns)
            .map(|it| masked(it.0))
            .collect();
        let expected = others.iter().filter(|(path, mtime_ns, bytes)| {
            // It was written just after the previous checkpoint, and not just before this one.
            before.is_some_and(|before| {
                let delay = mtime_ns.abs_diff(before.mtime_ns);
                (before.mtime_ns..newest.began_ns).contains(mtime_ns)
                    && delay <= mtime_ns.abs_diff(newest.mtime_ns)
                    && (Duration::from_nanos(delay) <= patience(*bytes)
                        || names::says_latest(path.name()))
            }) && !written.contains(&masked(path))
        });
        let is_under_way = |it: &&LooseFile| !it.is_text && now - it.changed < BEING_WRITTEN;
        let may_add_last = before.is_none()
            && newest.unit.step.is_some()
            && self.tracker.pointers.is_empty()
            && !others
                .iter()
                .any(|(path, ..)| names::says_latest(path.name()))
            && self
                .tracker
                .units
                .get(&newest.unit.id)
                .and_then(Tracked::row)
                .is_some_and(|row| row.may_add_last);
        let sizes = expected
            .map(|it| it.2)
            .chain(loose().filter(is_under_way).map(LooseFile::size));
        sizes.chain(may_add_last.then_some(0)).max().map(patience)
    }

    /// Releases each upload that waits for loose files, once they are there. The tree has them, so the
    /// revision is empty.
    pub(super) fn report_arrivals(&mut self, now: Instant) -> Result<()> {
        for index in 0..self.reported.0.len() {
            let reported = &self.reported.0[index];
            let is_newest = || {
                self.reported
                    .newest(&reported.unit.trial)
                    .is_some_and(|it| it.serial == reported.serial)
            };
            let is_waiting = reported.awaits_until.is_some_and(|until| now < until) && is_newest();
            let is_its =
                |it: &Event| matches!(it, Event::Revised(serial, _) if *serial == reported.serial);
            if is_waiting
                && !self.events.iter().any(is_its)
                && self.time_until_rest(index, now).is_none()
            {
                self.events
                    .push(Event::Revised(reported.serial, self.empty_revision(index)?));
            }
        }
        Ok(())
    }

    /// Adds the loose files that carry the step of a trial's newest checkpoint to it.
    pub(super) fn add_files_with_step(
        &mut self,
        trainer: TrainerState,
        now: Instant,
    ) -> Result<()> {
        if !self.tracker.rules.is_alone() || self.tracker.loose.touched().next().is_none() {
            return Ok(());
        }
        for index in self.reported.newest_of_each_trial() {
            let reported = &self.reported.0[index];
            if Rank::of_report(reported) != Rank::Numbered {
                continue;
            }
            let (serial, unit) = (reported.serial, reported.unit.clone());
            let mut paths = self
                .tracker
                .finished_files_of(&unit, reported.mtime_ns, trainer, now);
            paths.retain(|it| !reported.loose.contains(it));
            if paths.is_empty() {
                continue;
            }
            let mut revision = self.empty_revision(index)?;
            revision.entries = self.take_loose(&paths, &revision.hold)?;
            self.events.push(Event::Revised(serial, revision));
            for path in paths {
                self.note_file_with_step(index, &unit, path);
            }
        }
        Ok(())
    }

    /// One such file may be a coincidence, as `shard_1.bin` at epoch 1 is, so it stays in the tree too.
    /// From the second on they are only in their checkpoints, and are pruned with those.
    fn note_file_with_step(&mut self, index: usize, unit: &Unit, path: Key) {
        let masked = names::mask_numbers(path.as_str());
        let earlier = self.reported.0[..index].iter().flat_map(|it| &it.loose);
        let alike: Vec<Key> = earlier
            .filter(|it| names::mask_numbers(it.as_str()) == masked)
            .cloned()
            .collect();
        if !alike.is_empty() {
            self.tracker.expect_file(&unit.trial, masked);
            for path in alike.iter().chain([&path]) {
                self.inference.set_saved(path, None);
            }
        }
        self.reported.0[index].loose.insert(path);
    }

    /// Adds what the trainer saved after its last checkpoint to that, so that `restore` fetches it.
    pub(super) fn add_final_save(&mut self) -> Result<()> {
        let Some(last) = self.reported.0.len().checked_sub(1) else {
            return Ok(());
        };
        let mut finals: std::collections::BTreeMap<usize, Vec<&LooseFile>> = Default::default();
        for file in self.tracker.loose.touched() {
            let newest = self.reported.newest(&self.tracker.trial_of(file.path()));
            let index = newest
                .and_then(|it| self.reported.index_of(it.serial))
                .unwrap_or(last);
            let reported = &self.reported.0[index];
            let is_committed =
                reported.lineage.is_inferred() || reported.loose.contains(file.path());
            // A note may change in the next run, and a restore of the commit would then undo that.
            let is_note = !file.is_model() && file.role == Role::Neutral;
            if file.mtime_ns() >= reported.mtime_ns && !is_committed && !is_note {
                finals.entry(index).or_default().push(file);
            }
        }
        let is_model =
            |it: &&LooseFile| it.is_leading() && (it.role == Role::Save || !it.is_repeated);
        finals.retain(|_, files| files.iter().any(is_model));
        let paths =
            |files: Vec<&LooseFile>| Vec::from_iter(files.iter().map(|it| it.path().clone()));
        let finals: Vec<_> = finals
            .into_iter()
            .map(|(index, files)| (index, paths(files)))
            .collect();
        for (index, paths) in finals {
            let mut revision = self.empty_revision(index)?;
            revision.companions = self.take_loose(&paths, &revision.hold)?;
            let reported = &mut self.reported.0[index];
            reported.loose.extend(paths);
            self.events.push(Event::Revised(reported.serial, revision));
        }
        Ok(())
    }

    /// What a trainer wrote last before it exited with 0 is its result, and not an input.
    pub(super) fn confirm_final_saves(&mut self) -> Result<()> {
        for index in self.reported.newest_of_each_trial() {
            let reported = &self.reported.0[index];
            let is_last = index + 1 == self.reported.0.len() || !reported.unit.trial.is_root();
            let summary = self.inference.resumable.get(&reported.unit.trial);
            if reported.lineage.is_tentative()
                && is_last
                && summary.is_none_or(|it| !it.is_stored)
                && !is_named_like_input(&reported.unit.name)
            {
                let revision = self.empty_revision(index)?;
                let reported = &mut self.reported.0[index];
                reported.lineage.evidence = Some(Lineage::INFERRED.to_owned());
                self.events.push(Event::Revised(reported.serial, revision));
            }
        }
        Ok(())
    }

    /// The earlier checkpoints of the series that the trainer's stored index may name.
    pub(super) fn needed_by_index(&self, unit: &Unit, own: Serial) -> Vec<Serial> {
        let row = self.tracker.units.get(&unit.id).and_then(Tracked::row);
        let Some(row) = row.filter(|row| !row.index.is_empty() && self.tracker.rules.is_alone())
        else {
            return Vec::new();
        };
        let is_above = |path: &Key| {
            path.parent()
                .is_some_and(|it| unit.name.strip_prefix(&it).is_some())
        };
        let indexes = self
            .indexes()
            .filter(|it| row.index.matches(it.path().name()) && is_above(it.path()));
        let stored = indexes.map(|it| {
            self.stored_tree
                .entry(it.path())
                .map_or(i64::MIN, |it| it.mtime_ns)
        });
        let Some(known_until) = stored.max().map(|it| it.saturating_sub(INDEX_LAG_NS)) else {
            return Vec::new();
        };
        let series = self
            .tracker
            .units
            .values()
            .filter(|it| it.unit.trial == unit.trial && it.unit.sequence() == unit.sequence());
        let earlier: Vec<_> = series
            .filter_map(|it| Some((it.mtime_ns(), it.serial().filter(|it| *it < own)?)))
            .collect();
        let oldest = earlier
            .iter()
            .map(|it| it.0)
            .filter(|it| *it <= known_until)
            .max();
        let needed = earlier.into_iter().filter(|it| Some(it.0) >= oldest);
        needed.map(|(_, serial)| serial).collect()
    }

    pub(super) fn indexes(&self) -> impl Iterator<Item = &LooseFile> {
        self.tracker.loose.all().filter(|it| it.role == Role::Index)
    }
}
