//! Commits the saves that are found among the loose files.

use std::collections::BTreeSet;
use std::time::Instant;

use ckptsync_core::{Key, Result};
use ckptsync_tree::{Entry, walk};

use super::Watcher;
use super::event::Event;
use super::fixed_names::Rank;
use crate::hold::{HeldCheckpoint, HoldDir, Method};
use crate::loose::{Burst, LooseFile, Outline, PATIENCE, Role, masked};
use crate::recognise::Unit;
use crate::track::{Lineage, Serial, sibling_folders};
use crate::verdict::{TrainerState, Verdict};

/// So many of the changes in one poll are compared with their burst, to find trials.
const MOST_COMPARED: usize = 16;

impl Watcher {
    /// Once names have identified the checkpoints, other files are left to the tree.
    pub(super) fn is_inferring(&self) -> bool {
        let mut reports = self.reported.0.iter();
        self.tracker.rules.is_alone() && !reports.any(|it| Rank::of_report(it) <= Rank::Last)
    }

    /// Sorts the loose files that have changed or gone into the bursts of their trials.
    pub(super) fn note_loose_changes(&mut self, now: Instant) {
        let (changes, is_inferring) = (self.tracker.loose.take_changes(), self.is_inferring());
        if is_inferring {
            changes
                .iter()
                .take(MOST_COMPARED)
                .for_each(|it| self.learn_trials_from_pace(it, &changes, now));
        }
        let mut released = Vec::new();
        for path in &changes {
            let (trial, file) = (self.tracker.trial_of(path), self.tracker.loose.get(path));
            if file.is_some_and(|it| it.role == Role::Metrics)
                && self.tracker.rules.metric.is_some()
            {
                self.trials_to_rescore.entry(trial.clone()).or_insert(now);
            }
            // Until its new index is stored, a trainer would resume from older checkpoints.
            self.wants_tree |= file.is_some_and(|it| it.role == Role::Index);
            let bursts = &mut self.inference.bursts;
            if is_inferring && file.is_some_and(|it| it.role.may_be_in_a_save()) {
                let burst = bursts.entry(trial).or_insert_with(|| Burst::new(now));
                burst.add(path.clone(), self.tracker.rules.settle, now);
                continue;
            }
            match (bursts.get_mut(&trial), file) {
                (Some(burst), Some(_)) => burst.leave_out(path, &self.tracker.loose),
                (Some(burst), None) => burst.remove(path),
                (None, _) => {}
            }
            released.push(path.clone());
        }
        self.release(released);
        for (models, since) in self.inference.newest.values_mut() {
            let is_lost = |it| self.tracker.loose.get(it).is_none_or(|it| it.size() == 0);
            *since = models.iter().any(is_lost).then(|| since.unwrap_or(now));
        }
    }

    /// If the folder of `path` has paused between two saves while one beside it has kept DIR from
    /// pausing, they are trials. DIR as a whole may then never be between saves.
    fn learn_trials_from_pace(&mut self, path: &Key, changes: &BTreeSet<Key>, now: Instant) {
        let (trial, settle) = (self.tracker.trial_of(path), self.tracker.rules.settle);
        let burst = self.inference.bursts.get(&trial);
        let Some((burst, file)) = burst.zip(self.tracker.loose.get(path)) else {
            return;
        };
        if burst.has_paused(settle, now)
            || burst.age(now) < settle
            || file.busy_since != file.changed
        {
            return;
        }
        let files = || {
            burst
                .paths
                .iter()
                .filter_map(|it| self.tracker.loose.get(it))
        };
        let siblings = files()
            .filter(|it| it.is_model())
            .filter_map(|it| sibling_folders(path, it.path()));
        let siblings = BTreeSet::from_iter(siblings.flat_map(|(ours, theirs)| [ours, theirs]));
        let Some(ours) = siblings.iter().find(|it| path.strip_prefix(it).is_some()) else {
            return;
        };
        let (own, mask) = (
            || files().filter(|it| it.path().strip_prefix(ours).is_some()),
            masked(path),
        );
        let has_paused = |it: &LooseFile| {
            !it.is_model() || changes.contains(it.path()) || now - it.changed >= settle
        };
        if !own().any(|it| masked(it.path()) == mask) || !own().all(has_paused) {
            return;
        }
        siblings.iter().for_each(|it| self.tracker.learn_trial(it));
        // What earlier commits have of a trial is sent again, so that its own series needs no other.
        self.inference.resumable.remove(&trial);
        self.inference.newest.remove(&trial);
        let changed = self
            .inference
            .bursts
            .remove(&trial)
            .into_iter()
            .flat_map(|it| it.paths);
        let saved = self.inference.saved().map(|(path, _)| path.clone());
        let saved = saved.filter(|path| siblings.iter().any(|it| path.strip_prefix(it).is_some()));
        for path in Vec::from_iter(changed.chain(saved)) {
            let burst = self.inference.bursts.entry(self.tracker.trial_of(&path));
            burst
                .or_insert_with(|| Burst::new(now))
                .add(path, settle, now);
        }
    }

    /// Records that no commit has these files as they are now.
    fn release(&mut self, paths: impl IntoIterator<Item = Key>) {
        let released = paths
            .into_iter()
            .filter_map(|it| self.inference.unset_saved(&it));
        let mut gone: BTreeSet<Serial> = released.collect();
        if !gone.is_empty() {
            self.inference
                .saved()
                .for_each(|(_, serial)| _ = gone.remove(&serial));
        }
        self.events.extend(gone.into_iter().map(Event::Gone));
    }

    pub(super) fn infer_saves(&mut self, trainer: TrainerState, now: Instant) {
        if !self.is_inferring() {
            let bursts = std::mem::take(&mut self.inference.bursts).into_values();
            return self.release(bursts.flat_map(|it| it.paths));
        }
        let (trials, settle) = (
            Vec::from_iter(self.inference.bursts.keys().cloned()),
            self.tracker.rules.settle,
        );
        let mut is_refreshed = false;
        for trial in trials {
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
                judged = self.inference.judge(&trial, &self.tracker, trainer, now);
            }
            let is_over = match judged {
                // A file that has been emptied is the start of a save, however long the rest takes.
                _ if trainer != TrainerState::Succeeded && self.has_only_begun(&trial) => false,
                Some((_, Verdict::Waiting(_))) => false,
                Some((outline, _)) if self.is_worth_a_commit(&trial, &outline) => {
                    if let Err(error) = self.commit_burst(&trial, outline) {
                        self.warn_of_companions(&error);
                    }
                    false
                }
                Some(_) => true,
                None => (self.inference.bursts.get(&trial))
                    .is_none_or(|it| it.idle(now) >= settle || trainer != TrainerState::Running),
            };
            if is_over && let Some(burst) = self.inference.bursts.remove(&trial) {
                self.wants_tree |= !burst.paths.is_empty() && self.reported.0.is_empty();
                self.release(burst.paths);
            }
        }
    }

    fn has_only_begun(&self, trial: &Key) -> bool {
        let paths = self
            .inference
            .bursts
            .get(trial)
            .into_iter()
            .flat_map(|it| &it.paths);
        let files = paths.filter_map(|it| self.tracker.loose.get(it));
        let known = Vec::from_iter(files.filter(|it| self.inference.is_known(it.path())));
        !known.is_empty() && known.iter().all(|it| it.size() == 0)
    }

    /// Leaves to the tree each file that stays open, or keeps changing, while other files are saved.
    /// With `checks_open`, it returns whether a file that does belong to the save is open.
    fn leave_out_logs(&mut self, trial: &Key, checks_open: bool, now: Instant) -> bool {
        let (Some(burst), settle) = (
            self.inference.bursts.get_mut(trial),
            self.tracker.rules.settle,
        ) else {
            return false;
        };
        let entries: Vec<Entry> = burst
            .paths
            .iter()
            .filter_map(|it| Some(self.tracker.loose.get(it)?.entry.clone()))
            .collect();
        let open = entries
            .iter()
            .filter(|it| checks_open && it.is_file() && self.tracker.is_open(it));
        let open: BTreeSet<&Key> = open.map(|it| &it.path).collect();
        let files = entries
            .iter()
            .filter_map(|it| self.tracker.loose.get(&it.path));
        let (busy, others): (Vec<_>, Vec<_>) =
            files.partition(|it| open.contains(it.path()) || it.is_restless(settle, now));
        let others: Vec<_> = others
            .into_iter()
            .filter(|it| it.is_leading() && now - it.changed >= settle)
            .collect();
        let expected = self.inference.resumable.get(trial);
        let is_log = |file: &&LooseFile| {
            let has_outlasted = |other: &&LooseFile| {
                (file.is_text && file.role != Role::Save)
                    || other.is_repeated
                    || now - other.changed >= settle * PATIENCE
            };
            let masked = masked(file.path());
            others.iter().any(has_outlasted)
                && !expected.is_some_and(|it| it.shape.contains_key(&masked))
        };
        let logs: Vec<Key> = busy
            .into_iter()
            .filter(is_log)
            .map(|it| it.path().clone())
            .collect();
        for path in &logs {
            self.tracker.loose.treat_as_log(path);
            burst.leave_out(path, &self.tracker.loose);
        }
        open.iter().any(|it| !logs.contains(it))
    }

    /// What is not worth a commit of its own is stored in the tree.
    fn is_worth_a_commit(&self, trial: &Key, outline: &Outline) -> bool {
        let paths = self.inference.bursts[trial].paths.iter();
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
            return outline.is_repeated && outline.bytes >= fixed.bytes && !is_with(fixed.mtime_ns);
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
        outline.has_model || self.is_resumable(trial, outline)
    }

    fn is_resumable(&self, trial: &Key, outline: &Outline) -> bool {
        let all = &self.inference.resumable;
        // The notes of a sweep's driver are no save, if its trials have real ones.
        (outline.has_model || !all.values().any(|it| it.has_model))
            && all.get(trial).is_none_or(|it| outline.displaces(it))
    }

    fn commit_burst(&mut self, trial: &Key, mut outline: Outline) -> Result<()> {
        let (dir, changed) = (&self.tracker.dir, &self.inference.bursts[trial].paths);
        // Whatever else is in the save's own folder is fetched with it.
        let inside = walk(dir, &outline.name, |it| {
            self.tracker.rules.table.is_temporary(it.name())
        })
        .complete()?;
        let is_free = |it: &Entry| {
            self.tracker.loose.get(&it.path).is_some()
                || Role::of(&it.path, self.tracker.rules.table) == Role::Report
        };
        let inside = inside.into_iter().filter(|it| {
            it.is_file() && is_free(it) && (outline.step.is_some() || changed.contains(&it.path))
        });
        let paths = Vec::from_iter(BTreeSet::from_iter(
            changed.iter().cloned().chain(inside.map(|it| it.path)),
        ));
        let hold = HoldDir::new(&self.holds)?;
        let entries = self.take_loose(&paths, &hold)?;

        let (serial, is_resumable) = (self.next_serial(), self.is_resumable(trial, &outline));
        let changed = self
            .inference
            .bursts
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
            ..Unit::single(&outline.name, outline.step.filter(|_| is_resumable), false)
        };
        let scores = self.read_scores(&unit, hold.root(), true).scores;
        let mut held = HeldCheckpoint::of_unit(&unit, scores, hold, entries);
        let earlier = self.inference.resumable.get(trial);
        outline.is_tentative = match is_resumable {
            // The user has said what the checkpoints are, and this is none of them.
            _ if self.tracker.rules.names_checkpoints() => true,
            true => !outline.is_confirmed_after(earlier),
            false => earlier.is_none_or(|it| it.is_tentative),
        };
        let evidence = match outline.is_tentative {
            true => Lineage::TENTATIVE,
            false => Lineage::INFERRED,
        };
        let is_continued = earlier
            .is_some_and(|it| outline.resembles(it) && self.tracker.dir.join(&it.name).exists());
        held.missing_pattern = outline
            .pattern()
            .filter(|_| is_continued && needs.len() > 1);
        held.needs = needs;
        held.lineage = Some(Lineage {
            series: vec![series],
            resume: earlier.filter(|_| !is_resumable).map(|it| it.name.clone()),
            evidence: Some(evidence.to_owned()),
            trial: None,
        });
        if !outline.is_tentative && self.warned.insert("inferred".to_owned()) {
            tracing::info!(
                "no layout knows {}, so the files that change together are taken for a save; \
                 `ckptsync scan` shows how to describe it",
                outline.name
            );
        }
        if is_resumable {
            self.inference.set_resumable(trial, outline, major);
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
            let burst = self.inference.bursts.entry(self.tracker.trial_of(&path));
            burst
                .or_insert_with(|| Burst::new(now))
                .add(path, self.tracker.rules.settle, now);
        }
    }
}
