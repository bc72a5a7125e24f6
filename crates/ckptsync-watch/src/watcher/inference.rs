//! What is remembered about the saves that were found among the loose files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use ckptsync_core::Key;
use ckptsync_tree::Entry;

use crate::loose::{Burst, LooseFile, Observation, Outline, is_minor};
use crate::recognise::names;
use crate::track::{LocalCheckpoint, Serial, Stored, Tracker};
use crate::verdict::{TrainerState, Verdict};

#[derive(Default)]
pub(super) struct Inference {
    /// By trial, like the next.
    pub bursts: BTreeMap<Key, Burst>,
    /// The last save that can be resumed from.
    pub resumable: HashMap<Key, Outline>,
    /// The files that are in a commit and not in the tree. Those of an inferred save have its serial,
    /// because later saves need that commit for as long as they are unchanged.
    saved: BTreeMap<Key, Option<Serial>>,
    saved_paths: Arc<HashSet<Key>>,
}

impl Inference {
    /// Continues from the store's saves. Files like theirs that have been written since count as changed.
    pub fn of_stored(stored: &Stored, tracker: &mut Tracker, now: Instant) -> Self {
        let (mut inference, mut masks, mut newest_ns) = (Self::default(), HashSet::new(), i64::MIN);
        let mut grown = HashSet::new();
        for save in &stored.current {
            let files = || save.files.iter().filter(|it| it.is_file());
            let bytes = files().map(|it| it.stamp.size).sum();
            newest_ns = files()
                .map(|it| it.stamp.mtime_ns)
                .fold(newest_ns, i64::max);
            let mut unchanged = Vec::new();
            for (entry, file) in files().filter_map(|it| Some((it, tracker.loose.get(&it.path)?))) {
                masks.insert(names::mask_numbers(entry.path.as_str()));
                if is_as_stored(file, entry) {
                    unchanged.push(file);
                } else if file.is_text && file.size() > entry.stamp.size {
                    // It may be a log whose first lines were written with that save.
                    grown.insert(entry.path.clone());
                }
            }
            let serial = save.lineage.is_inferred().then_some(save.serial);
            for file in unchanged
                .iter()
                .filter(|it| serial.is_none() || !is_minor(it.size(), bytes))
            {
                inference.set_saved(file.path(), serial);
            }
            if serial.is_some() && save.lineage.resume.is_none() {
                let trial = tracker.trial_of(&save.name);
                let outline = Outline::of_stored(&save.name, &save.files, &trial);
                inference.resumable.insert(trial, outline);
            }
        }
        masks
            .iter()
            .for_each(|it| tracker.loose.remember(it.clone()));
        let is_inferring = stored.newest.is_none() || !inference.resumable.is_empty();
        for file in tracker.loose.all().filter(|it| it.role.may_be_in_a_save()) {
            let path = file.path();
            let is_alike = masks.contains(&names::mask_numbers(path.as_str()));
            let is_new = is_inferring
                && (is_alike || names::is_weights(path.name()))
                && file.mtime_ns() > newest_ns
                && !grown.contains(path)
                && !stored.names.contains(path);
            if is_new && !inference.saved.contains_key(path) {
                let burst = inference.bursts.entry(tracker.trial_of(path));
                burst.or_insert_with(|| Burst::new(now)).add(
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
    ) -> Option<(Outline, Verdict)> {
        let burst = self.bursts.get(trial)?;
        let files: Vec<&LooseFile> = burst
            .paths
            .iter()
            .filter_map(|it| tracker.loose.get(it))
            .collect();
        let outline = Outline::of(&files, trial, &tracker.loose, &tracker.dir)?;
        let previous = self.resumable.get(trial).filter(|it| outline.resembles(it));
        let rewritten = burst
            .paths
            .iter()
            .filter_map(|it| Some((names::mask_numbers(it.as_str()), (*self.saved.get(it)?)?)));
        let rewritten: BTreeSet<_> = rewritten.collect();
        let is_stale = |(path, serial): &(&Key, Serial)| {
            !burst.paths.contains(*path)
                && rewritten.contains(&(names::mask_numbers(path.as_str()), *serial))
        };
        let stale = self
            .saved()
            .take_while(|_| !rewritten.is_empty())
            .find(is_stale);
        let verdict = burst.judge(&Observation {
            files: &files,
            outline: &outline,
            previous,
            stale: stale.map(|(path, _)| path),
            trainer,
            settle: tracker.rules.settle,
            now,
        });
        Some((outline, verdict))
    }

    /// The saves that are under way, or have finished and have not been taken.
    pub fn describe(
        &self,
        tracker: &Tracker,
        trainer: TrainerState,
        now: Instant,
    ) -> Vec<LocalCheckpoint> {
        let describe = |(trial, burst): (&Key, &Burst)| {
            let (outline, verdict) = self.judge(trial, tracker, trainer, now)?;
            let files = || burst.paths.iter().filter_map(|it| tracker.loose.get(it));
            // A first save is not waited for or set aside, because it may just as well be an input.
            let is_known = self
                .resumable
                .get(trial)
                .is_some_and(|it| outline.resembles(it));
            let is_own = |it: &&LooseFile| {
                outline
                    .shape
                    .contains_key(&names::mask_numbers(it.path().as_str()))
            };
            (is_known || files().any(|it| names::is_weights(it.path().name()))).then(|| {
                LocalCheckpoint {
                    members: files().filter(is_own).map(|it| it.path().clone()).collect(),
                    trial: trial.clone(),
                    step: outline.step,
                    framework: "inferred",
                    is_companion: false,
                    says_latest: false,
                    bytes: outline.bytes,
                    mtime_ns: files().map(LooseFile::mtime_ns).max().unwrap_or(i64::MIN),
                    name: outline.name.clone(),
                    verdict,
                }
            })
        };
        self.bursts.iter().filter_map(describe).collect()
    }
}

/// A restore may have moved the mtime back.
fn is_as_stored(file: &LooseFile, stored: &Entry) -> bool {
    file.size() == stored.stamp.size && file.mtime_ns() <= stored.stamp.mtime_ns
}
