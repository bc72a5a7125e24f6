//! Sorts the loose files that change into one group for each trial, and takes the logs out again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use ckptsync_core::Key;
use ckptsync_tree::Entry;

use super::Watcher;
use super::event::Event;
use crate::loose::{ChangeGroup, LooseFile, PATIENCE, Role, masked, number_in, number_of};
use crate::track::{Serial, sibling_folders};

/// So many of the changes in one poll are compared with their group, to find trials.
const MOST_COMPARED: usize = 16;

impl Watcher {
    /// Sorts the loose files that have changed or gone into the groups of their trials.
    pub(super) fn note_loose_changes(&mut self, now: Instant) {
        let (changes, is_inferring) = (self.tracker.loose.take_changes(), self.is_inferring());
        if is_inferring {
            for path in changes.iter().take(MOST_COMPARED) {
                self.learn_trial_from_siblings(path, now);
                self.learn_trials_from_pace(path, &changes, now);
            }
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
            let groups = &mut self.inference.groups;
            if is_inferring && file.is_some_and(|it| it.role.may_be_in_a_save()) {
                let group = groups.entry(trial).or_insert_with(|| ChangeGroup::new(now));
                group.add(path.clone(), self.tracker.rules.settle, now);
                continue;
            }
            match (groups.get_mut(&trial), file) {
                (Some(group), Some(_)) => group.leave_out(path, &self.tracker.loose),
                (Some(group), None) => group.remove(path),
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

    /// A folder that saves the same files as a trial beside it is a trial too.
    fn learn_trial_from_siblings(&mut self, path: &Key, now: Instant) {
        if !self.tracker.trial_of(path).is_root() || self.tracker.loose.get(path).is_none() {
            return;
        }
        let own_folder = self
            .inference
            .newest
            .iter()
            .find_map(|(trial, (models, _))| {
                let mut folders = models.iter().filter_map(|it| sibling_folders(path, it));
                folders.find(|(_, theirs)| theirs == trial)
            });
        if let Some((ours, _)) = own_folder {
            self.split_off_trials(&Key::root(), &[ours].into(), now);
        }
    }

    /// If the folder of `path` has paused between two saves while one beside it has kept DIR from
    /// pausing, they are trials. DIR as a whole may then never be between saves.
    fn learn_trials_from_pace(&mut self, path: &Key, changes: &BTreeSet<Key>, now: Instant) {
        let (trial, settle) = (self.tracker.trial_of(path), self.tracker.rules.settle);
        let group = self.inference.groups.get(&trial);
        let Some((group, file)) = group.zip(self.tracker.loose.get(path)) else {
            return;
        };
        if group.has_paused(settle, now)
            || group.age(now) < settle
            || file.busy_since != file.changed
        {
            return;
        }
        let files = || {
            group
                .paths
                .iter()
                .filter_map(|it| self.tracker.loose.get(it))
        };
        let siblings = outermost_siblings(path, files().filter(|it| it.is_model()));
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
        self.split_off_trials(&trial, &siblings, now);
    }

    /// Call it when the files of `trial` have come to rest. Folders whose saves are at different steps
    /// then are no parts of one save, but trials. Returns those.
    pub(super) fn learn_trials_from_steps(&mut self, trial: &Key, now: Instant) -> BTreeSet<Key> {
        let changed = self
            .inference
            .groups
            .get(trial)
            .into_iter()
            .flat_map(|it| &it.paths);
        let saved = self.inference.saved().map(|(path, _)| path);
        let paths = changed.chain(saved.filter(|it| self.tracker.trial_of(it) == *trial));
        let files = paths.filter_map(|it| self.tracker.loose.get(it));
        let models = Vec::from_iter(files.filter(|it| it.is_model()));
        let latest = models.iter().max_by_key(|it| it.mtime_ns());
        let siblings = latest.map(|it| outermost_siblings(it.path(), models.iter().copied()));
        let siblings = siblings.unwrap_or_default();

        let mut by_folder: BTreeMap<_, (Option<u64>, i64, i64)> = BTreeMap::new();
        for model in &models {
            let mut folders = std::iter::successors(model.path().parent(), Key::parent);
            if let Some(folder) = folders.find(|it| siblings.contains(it)) {
                let (step, mtime_ns) = (number_in(model.path(), &folder), model.mtime_ns());
                let seen = by_folder.entry((number_of(folder.name()), folder));
                let (highest, first_ns, last_ns) = seen.or_insert((step, mtime_ns, mtime_ns));
                (*highest, *first_ns, *last_ns) = (
                    step.max(*highest),
                    mtime_ns.min(*first_ns),
                    mtime_ns.max(*last_ns),
                );
            }
        }
        let mut neighbours = by_folder.iter().zip(by_folder.iter().skip(1));
        let are_trials = neighbours.any(
            |(((number, _), (step, _, last_ns)), (_, (next_step, first_ns, _)))| {
                // Numbered folders that were written one after another may be saves with numbered shards.
                step.is_some()
                    && next_step.is_some()
                    && step != next_step
                    && (number.is_none() || last_ns > first_ns)
            },
        );
        if !are_trials {
            return BTreeSet::new();
        }
        self.split_off_trials(trial, &siblings, now);
        siblings
    }

    /// Makes trials of `siblings`, which have been part of `trial` so far.
    fn split_off_trials(&mut self, trial: &Key, siblings: &BTreeSet<Key>, now: Instant) {
        let settle = self.tracker.rules.settle;
        siblings.iter().for_each(|it| self.tracker.learn_trial(it));
        // What earlier commits have of a trial is sent again, so that its own series needs no other.
        self.inference.resumable.remove(trial);
        self.inference.newest.remove(trial);
        let changed = self
            .inference
            .groups
            .remove(trial)
            .into_iter()
            .flat_map(|it| it.paths);
        let saved = self.inference.saved().map(|(path, _)| path.clone());
        let saved = saved.filter(|path| siblings.iter().any(|it| path.strip_prefix(it).is_some()));
        for path in Vec::from_iter(changed.chain(saved)) {
            let group = self.inference.groups.entry(self.tracker.trial_of(&path));
            group
                .or_insert_with(|| ChangeGroup::new(now))
                .add(path, settle, now);
        }
    }

    /// Records that no commit has these files as they are now.
    pub(super) fn release(&mut self, paths: impl IntoIterator<Item = Key>) {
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

    /// Leaves to the tree each file that stays open, or keeps changing, while other files are saved.
    /// With `checks_open`, it returns whether a file that does belong to the save is open.
    pub(super) fn leave_out_logs(&mut self, trial: &Key, checks_open: bool, now: Instant) -> bool {
        let (Some(group), settle) = (
            self.inference.groups.get_mut(trial),
            self.tracker.rules.settle,
        ) else {
            return false;
        };
        let entries: Vec<Entry> = group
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
                && !self.inference.models.contains(&masked)
                && !expected.is_some_and(|it| it.shape.contains_key(&masked))
        };
        let logs: Vec<Key> = busy
            .into_iter()
            .filter(is_log)
            .map(|it| it.path().clone())
            .collect();
        for path in &logs {
            self.tracker.loose.treat_as_log(path);
            group.leave_out(path, &self.tracker.loose);
        }
        open.iter().any(|it| !logs.contains(it))
    }
}

/// The outermost folders in which `path` parts from like `models`. Those further in may be the numbered
/// saves of one trial.
fn outermost_siblings<'a>(
    path: &Key,
    models: impl Iterator<Item = &'a LooseFile>,
) -> BTreeSet<Key> {
    let pairs = models.filter_map(|it| sibling_folders(path, it.path()));
    let mut folders = BTreeSet::from_iter(pairs.flat_map(|(ours, theirs)| [ours, theirs]));
    let depth = |folder: &Key| folder.as_str().matches('/').count();
    let outermost = folders.iter().map(depth).min();
    folders.retain(|it| Some(depth(it)) == outermost);
    folders
}
