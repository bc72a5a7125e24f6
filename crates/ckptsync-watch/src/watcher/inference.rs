//! What is remembered about the saves that were found among the loose files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use ckptsync_core::Key;
use ckptsync_tree::Entry;

use crate::loose::{
    ChangeGroup, LooseFile, Observation, SaveSummary, masked, number_in, number_of,
};
use crate::recognise::names;
use crate::track::{Lineage, LocalCheckpoint, Serial, Stored, Tracker};
use crate::verdict::{TrainerState, Verdict, WaitReason};

#[derive(Default)]
pub(super) struct Inference {
    /// By trial, like the next.
    pub groups: BTreeMap<Key, ChangeGroup>,
    /// The last save that can be resumed from.
    pub resumable: HashMap<Key, SaveSummary>,
    /// The files that are in a commit and not in the tree. Those of an inferred save have its serial,
    /// because later saves need that commit for as long as they are unchanged.
    saved: BTreeMap<Key, Option<Serial>>,
    saved_paths: Arc<HashSet<Key>>,
    /// The series of each inferred save. It stays when the save's folder turns out to be a trial.
    pub series: HashMap<Serial, String>,
    /// The masked names of the models in the saves that can be resumed from.
    pub models: HashSet<String>,
    /// By trial, the models of the last such save, and since when DIR has lacked any of them.
    pub newest: HashMap<Key, (Vec<Key>, Option<Instant>)>,
}

impl Inference {
    /// Continues from the store's saves. Files like theirs that have been written since count as changed.
    pub fn of_stored(stored: &Stored, tracker: &mut Tracker, now: Instant) -> Self {
        let (mut inference, mut masks) = (Self::default(), HashSet::new());
        let (mut grown, mut newest_ns, mut last_steps) =
            (HashSet::new(), HashMap::new(), HashMap::new());
        for save in &stored.current {
            let files = || save.files.iter().filter(|it| it.is_file());
            let bytes = files().map(|it| it.stamp.size).sum();
            let serial = save.lineage.is_inferred().then_some(save.serial);
            for entry in files() {
                let trial = tracker.trial_of(&entry.path);
                let (place, step) = place_of(&entry.path, &trial);
                let last_step = last_steps.entry(place).or_insert(step);
                *last_step = step.max(*last_step);
                let newest = newest_ns.entry(trial).or_insert(i64::MIN);
                *newest = entry.stamp.mtime_ns.max(*newest);
                let file = tracker.loose.get(&entry.path);
                masks.extend((file.is_some() || serial.is_some()).then(|| masked(&entry.path)));
                match file {
                    Some(file) if !is_as_stored(file, entry) => {
                        // It may be a log whose first lines were written with that save.
                        let has_grown = file.is_text && file.size() > entry.stamp.size;
                        grown.extend(has_grown.then(|| entry.path.clone()));
                    }
                    Some(file) if serial.is_none() || !file.is_minor(bytes) => {
                        inference.set_saved(file.path(), serial);
                    }
                    _ => {}
                }
            }
            inference
                .series
                .extend(serial.zip(save.lineage.series.first().cloned()));
            if serial.is_some() && save.lineage.resume.is_none() {
                let trial = tracker.trial_of(&save.name);
                let mut summary =
                    SaveSummary::of_stored(&save.name, &save.files, &trial, &tracker.loose);
                summary.is_tentative = save.lineage.is_tentative();
                let models = files().filter(|it| tracker.loose.was_model(it));
                inference.set_resumable(
                    &trial,
                    summary,
                    models.map(|it| it.path.clone()).collect(),
                );
            }
        }
        masks
            .iter()
            .for_each(|it| tracker.loose.remember(it.clone()));
        let is_inferring = stored.newest.is_none() || !inference.resumable.is_empty();
        for file in tracker.loose.all().filter(|it| it.role.may_be_in_a_save()) {
            let (path, trial) = (file.path(), tracker.trial_of(file.path()));
            let is_alike = masks.contains(&masked(path));
            // On an old disk, a save may be further on than the store's and yet older.
            let (place, step) = place_of(path, &trial);
            let is_further =
                inference.is_known(path) && last_steps.get(&place).is_none_or(|it| step > *it);
            let is_new = is_inferring
                && (is_alike || names::is_weights(path.name()))
                && (is_further || newest_ns.get(&trial).is_none_or(|it| file.mtime_ns() > *it))
                && !grown.contains(path)
                && !stored.names.contains(path);
            if is_new && !inference.saved.contains_key(path) {
                let group = inference.groups.entry(tracker.trial_of(path));
                group.or_insert_with(|| ChangeGroup::new(now)).add(
                    path.clone(),
                    tracker.rules.settle,
                    now,
                );
            } else if is_alike && !is_inferring {
                inference.set_saved(path, None);
            }
        }
        inference
    }

    /// Records the save that `trial` now resumes from, which has these `models`.
    pub fn set_resumable(&mut self, trial: &Key, mut summary: SaveSummary, models: Vec<Key>) {
        if let Some(earlier) = self.resumable.get(trial) {
            summary.passing.retain(|it| !earlier.shape.contains_key(it));
        }
        self.models.extend(models.iter().map(masked));
        self.newest.insert(trial.clone(), (models, None));
        self.resumable.insert(trial.clone(), summary);
    }

    /// Whether `path` is named like a model that has been saved before.
    pub fn is_known(&self, path: &Key) -> bool {
        !self.models.is_empty() && self.models.contains(&masked(path))
    }

    pub fn saved_paths(&self) -> Arc<HashSet<Key>> {
        self.saved_paths.clone()
    }

    pub fn set_saved(&mut self, path: &Key, serial: Option<Serial>) {
        self.saved.insert(path.clone(), serial);
        Arc::make_mut(&mut self.saved_paths).insert(path.clone());
    }

    /// Returns the serial of the inferred save that had it.
    pub fn unset_saved(&mut self, path: &Key) -> Option<Serial> {
        let serial = self.saved.remove(path)?;
        Arc::make_mut(&mut self.saved_paths).remove(path);
        serial
    }

    /// The files that inferred saves have stored, with their serials.
    pub fn saved(&self) -> impl Iterator<Item = (&Key, Serial)> {
        self.saved
            .iter()
            .filter_map(|(path, serial)| Some((path, (*serial)?)))
    }

    /// What the changed files of `trial` amount to, if they are a save, and whether that has finished.
    pub fn judge(
        &self,
        trial: &Key,
        tracker: &Tracker,
        trainer: TrainerState,
        now: Instant,
    ) -> Option<(SaveSummary, Verdict)> {
        let group = self.groups.get(trial)?;
        let files: Vec<&LooseFile> = group
            .paths
            .iter()
            .filter_map(|it| tracker.loose.get(it))
            .collect();
        let summary = SaveSummary::of(&files, trial, &tracker.loose, &tracker.dir)?;
        let previous = self.resumable.get(trial).filter(|it| summary.resembles(it));
        let rewritten = group
            .paths
            .iter()
            .filter_map(|it| Some((masked(it), (*self.saved.get(it)?)?)));
        let rewritten: BTreeSet<_> = rewritten.collect();
        let is_stale = |(path, serial): &(&Key, Serial)| {
            !group.paths.contains(*path) && rewritten.contains(&(masked(path), *serial))
        };
        let stale = self
            .saved()
            .take_while(|_| !rewritten.is_empty())
            .find(is_stale);
        let verdict = group.judge(&Observation {
            files: &files,
            summary: &summary,
            previous,
            stale: stale.map(|(path, _)| path),
            trainer,
            settle: tracker.rules.settle,
            now,
        });
        Some((summary, verdict))
    }

    /// The saves that are under way, or have finished and have not been taken.
    pub fn describe(
        &self,
        tracker: &Tracker,
        trainer: TrainerState,
        now: Instant,
    ) -> Vec<LocalCheckpoint> {
        let describe = |(trial, group): (&Key, &ChangeGroup)| {
            let files = || group.paths.iter().filter_map(|it| tracker.loose.get(it));
            // A first save is not waited for or set aside, because it may just as well be an input.
            let is_save =
                |it: &&LooseFile| self.is_known(it.path()) || names::is_weights(it.path().name());
            let first = files().find(is_save)?;
            let judged = self
                .judge(trial, tracker, trainer, now)
                .filter(|it| it.0.has_model);
            let (summary, verdict) = judged.or_else(|| {
                let summary = SaveSummary {
                    name: first.path().clone(),
                    ..SaveSummary::default()
                };
                self.is_known(first.path())
                    .then_some((summary, Verdict::Waiting(WaitReason::Empty)))
            })?;
            // A note belongs to it only if its number does.
            let is_own = |it: &&LooseFile| {
                let is_numbered =
                    summary.step.is_some() && number_in(it.path(), trial) == summary.step;
                self.is_known(it.path())
                    || (summary.shape.contains_key(&masked(it.path()))
                        && (it.is_model() || is_numbered))
            };
            Some(LocalCheckpoint {
                members: files().filter(is_own).map(|it| it.path().clone()).collect(),
                trial: trial.clone(),
                step: summary.step,
                framework: Lineage::INFERRED,
                is_companion: false,
                says_latest: false,
                bytes: summary.bytes,
                mtime_ns: files().map(LooseFile::mtime_ns).max().unwrap_or(i64::MIN),
                name: summary.name.clone(),
                verdict,
            })
        };
        self.groups.iter().filter_map(describe).collect()
    }
}

/// Where `path` and the like files of other saves are, and its step among those.
fn place_of(path: &Key, trial: &Key) -> ((Option<Key>, String), Option<u64>) {
    let mut paths =
        std::iter::successors(Some(path.clone()), Key::parent).take_while(|it| it != trial);
    let numbered = paths
        .find_map(|it| Some((number_of(it.name())?, it)))
        .unzip();
    let folder = numbered.1.as_ref().unwrap_or(path).parent();
    ((folder, masked(path)), numbered.0)
}

/// A restore may have moved the mtime back.
fn is_as_stored(file: &LooseFile, stored: &Entry) -> bool {
    file.size() == stored.stamp.size && file.mtime_ns() <= stored.stamp.mtime_ns
}
