//! Commits the saves that are found among the loose files.

use std::collections::BTreeSet;
use std::time::Instant;

use ckptsync_core::{Key, Result};
use ckptsync_tree::{Entry, walk};

use super::Watcher;
use super::fixed_names::Rank;
use crate::hold::{HeldCheckpoint, HoldDir, Method};
use crate::loose::{ChangeGroup, Role, SaveSummary};
use crate::recognise::Unit;
use crate::track::{Lineage, Serial};
use crate::verdict::{TrainerState, Verdict};

impl Watcher {
    /// Once names have identified the checkpoints, other files are left to the tree.
    pub(super) fn is_inferring(&self) -> bool {
        let mut reports = self.reported.0.iter();
        self.tracker.rules.is_alone() && !reports.any(|it| Rank::of_report(it) <= Rank::Last)
    }

    pub(super) fn infer_saves(&mut self, trainer: TrainerState, now: Instant) {
        if !self.is_inferring() {
            let groups = std::mem::take(&mut self.inference.groups).into_values();
            return self.release(groups.flat_map(|it| it.paths));
        }
        let (mut trials, settle) = (
            BTreeSet::from_iter(self.inference.groups.keys().cloned()),
            self.tracker.rules.settle,
        );
        let mut is_refreshed = false;
        while let Some(trial) = trials.pop_first() {
            self.leave_out_logs(&trial, false, now);
            let mut judged = self.inference.judge(&trial, &self.tracker, trainer, now);
            // An ordinary poll looks at only some of the files.
            if matches!(judged, Some((_, Verdict::Finished(_)))) {
                if !std::mem::replace(&mut is_refreshed, true) {
                    self.tracker.refresh_loose(now);
                    self.note_loose_changes(now);
                }
                if self.leave_out_logs(&trial, true, now) {
                    continue;
                }
                trials.extend(self.learn_trials_from_steps(&trial, now));
                judged = self.inference.judge(&trial, &self.tracker, trainer, now);
            }
            let is_over = match judged {
                // A file that has been emptied is the start of a save, however long the rest takes.
                _ if trainer != TrainerState::Succeeded && self.has_only_begun(&trial) => false,
                Some((_, Verdict::Waiting(_))) => false,
                Some((summary, _)) if self.is_worth_a_commit(&trial, &summary) => {
                    if let Err(error) = self.commit_group(&trial, summary) {
                        self.warn_of_companions(&error);
                    }
                    false
                }
                Some(_) => true,
                None => (self.inference.groups.get(&trial))
                    .is_none_or(|it| it.idle(now) >= settle || trainer != TrainerState::Running),
            };
            if is_over && let Some(group) = self.inference.groups.remove(&trial) {
                self.wants_tree |= !group.paths.is_empty() && self.reported.0.is_empty();
                self.release(group.paths);
            }
        }
    }

    fn has_only_begun(&self, trial: &Key) -> bool {
        let paths = self
            .inference
            .groups
            .get(trial)
            .into_iter()
            .flat_map(|it| &it.paths);
        let files = paths.filter_map(|it| self.tracker.loose.get(it));
        let known = Vec::from_iter(files.filter(|it| self.inference.is_known(it.path())));
        !known.is_empty() && known.iter().all(|it| it.size() == 0)
    }

    /// What is not worth a commit of its own is stored in the tree.
    fn is_worth_a_commit(&self, trial: &Key, summary: &SaveSummary) -> bool {
        let paths = self.inference.groups[trial].paths.iter();
        let files: Vec<_> = paths.filter_map(|it| self.tracker.loose.get(it)).collect();
        let settle_ns = u64::try_from(self.tracker.rules.settle.as_nanos()).unwrap_or(u64::MAX);
        let is_with = |mtime_ns: i64| {
            files
                .iter()
                .any(|it| it.mtime_ns().abs_diff(mtime_ns) <= settle_ns)
        };
        let newest = self.reported.newest(trial);
        if let Some(fixed) =
            newest.filter(|it| !it.lineage.is_inferred() && Rank::of_report(it) == Rank::Plain)
        {
            return summary.is_repeated && summary.bytes >= fixed.bytes && !is_with(fixed.mtime_ns);
        }
        // They came with the first numbered checkpoint, which has not finished yet.
        let mut units = self.tracker.units.values();
        if units.any(|it| {
            it.unit.step.is_some()
                && it.unit.trial == *trial
                && it.is_recognised(&self.tracker.rules)
        }) {
            return false;
        }
        summary.has_model || self.is_resumable(trial, summary)
    }

    fn is_resumable(&self, trial: &Key, summary: &SaveSummary) -> bool {
        let all = &self.inference.resumable;
        // The notes of a sweep's driver are no save, if its trials have real ones.
        (summary.has_model || self.inference.models.is_empty())
            && all.get(trial).is_none_or(|it| summary.displaces(it))
    }

    fn commit_group(&mut self, trial: &Key, mut summary: SaveSummary) -> Result<()> {
        let (dir, changed) = (&self.tracker.dir, &self.inference.groups[trial].paths);
        // Whatever else is in the save's own folder is fetched with it.
        let inside = walk(dir, &summary.name, |it| {
            self.tracker.rules.table.is_temporary(it.name())
        })
        .complete()?;
        let is_free = |it: &Entry| {
            self.tracker.loose.get(&it.path).is_some()
                || Role::of(&it.path, self.tracker.rules.table) == Role::Report
        };
        let inside = inside.into_iter().filter(|it| {
            it.is_file() && is_free(it) && (summary.step.is_some() || changed.contains(&it.path))
        });
        let paths = Vec::from_iter(BTreeSet::from_iter(
            changed.iter().cloned().chain(inside.map(|it| it.path)),
        ));
        let hold = HoldDir::new(&self.holds)?;
        let entries = self.take_loose(&paths, &hold)?;

        let (serial, is_resumable) = (self.next_serial(), self.is_resumable(trial, &summary));
        let changed = self
            .inference
            .groups
            .remove(trial)
            .map(|it| it.paths)
            .unwrap_or_default();
        self.release(changed.iter().cloned());
        let series = format!("{trial}/*");
        self.inference.series.insert(serial, series.clone());
        let mut needs: Vec<Serial> = self
            .inference
            .saved()
            .filter(|(_, serial)| self.inference.series.get(serial) == Some(&series))
            .map(|it| it.1)
            .collect();
        needs.dedup();
        let bytes = entries.iter().map(|it| it.stamp.size).sum();
        let files = changed.iter().filter_map(|it| self.tracker.loose.get(it));
        let major = Vec::from_iter(
            files
                .filter(|it| !it.is_minor(bytes))
                .map(|it| it.path().clone()),
        );
        major
            .iter()
            .for_each(|it| self.inference.set_saved(it, Some(serial)));
        changed
            .iter()
            .for_each(|it| self.tracker.loose.set_at_rest(it));
        let unit = Unit {
            is_companion: true,
            trial: trial.clone(),
            ..Unit::single(&summary.name, summary.step.filter(|_| is_resumable), false)
        };
        let scores = self.read_scores(&unit, hold.root(), true).scores;
        let mut held = HeldCheckpoint::of_unit(&unit, scores, hold, entries);
        let earlier = self.inference.resumable.get(trial);
        summary.is_tentative = match is_resumable {
            // The user has said what the checkpoints are, and this is none of them.
            _ if self.tracker.rules.names_checkpoints() => true,
            true => !summary.is_confirmed_after(earlier),
            false => earlier.is_none_or(|it| it.is_tentative),
        };
        let evidence = match summary.is_tentative {
            true => Lineage::TENTATIVE,
            false => Lineage::INFERRED,
        };
        let is_continued = earlier
            .is_some_and(|it| summary.resembles(it) && self.tracker.dir.join(&it.name).exists());
        held.missing_pattern = summary
            .pattern()
            .filter(|_| is_continued && needs.len() > 1);
        held.needs = needs;
        held.lineage = Some(Lineage {
            series: vec![series],
            resume: earlier.filter(|_| !is_resumable).map(|it| it.name.clone()),
            evidence: Some(evidence.to_owned()),
            trial: None,
        });
        if !summary.is_tentative && self.warned.insert("inferred".to_owned()) {
            tracing::info!(
                "no layout knows {}, so the files that change together are taken for a save; \
                 `ckptsync scan` shows how to describe it",
                summary.name
            );
        }
        if is_resumable {
            self.inference.set_resumable(trial, summary, major);
        }
        self.report(serial, unit, held);
        Ok(())
    }

    /// Holds loose files, which the trainer may rewrite. It fails if one has changed since the last poll.
    pub(super) fn take_loose(&self, paths: &[Key], hold: &HoldDir) -> Result<Vec<Entry>> {
        let dir = &self.tracker.dir;
        let entry = |path: &Key| match self
            .tracker
            .loose
            .get(path)
            .filter(|it| it.role.may_be_in_a_save())
        {
            Some(file) => Ok(Some(file.entry.clone())),
            None => Entry::read(dir, path),
        };
        let entries: Vec<Entry> = paths
            .iter()
            .filter_map(|it| entry(it).transpose())
            .collect::<Result<_>>()?;
        let bytes = entries.iter().map(|it| it.stamp.size).sum();
        let method = Method::for_rewritable(
            (self.free_space)(hold.root()).unwrap_or(u64::MAX),
            bytes,
            bytes,
        );
        let held: Result<Vec<Entry>> = entries
            .iter()
            .map(|it| hold.take(dir, it, method))
            .collect();
        for entry in &entries {
            if !Entry::read(dir, &entry.path)?.is_some_and(|now| now.stamp.same_write(&entry.stamp))
            {
                return Err(crate::hold::changed(&entry.path));
            }
        }
        held
    }

    /// The files of a save that will not be stored count as changed again.
    pub(super) fn forget_inferred(&mut self, serial: Serial, now: Instant) {
        let paths = self.inference.saved().filter(|it| it.1 == serial);
        for path in Vec::from_iter(paths.map(|(path, _)| path.clone())) {
            self.inference.unset_saved(&path);
            let group = self.inference.groups.entry(self.tracker.trial_of(&path));
            group.or_insert_with(|| ChangeGroup::new(now)).add(
                path,
                self.tracker.rules.settle,
                now,
            );
        }
    }
}
