//! Tells which paths of a tree may have been read in the middle of an inferred save.

use std::collections::BTreeSet;
use std::time::Duration;

use ckptsync_core::Key;
use ckptsync_tree::{LeftOut, Tree, TreeEntry, path_and_parents};

use super::{Watcher, unwatched};
use crate::loose::{LooseFile, PATIENCE, number_of};
use crate::track::Tracked;
use crate::verdict::TrainerState;

/// What was under way at the last poll.
#[derive(Debug, Default)]
pub struct InProgress {
    /// A tree must have these as they were before.
    pub paths: Vec<Key>,
    /// The trials, the root among them, whose other files are not from between two saves either.
    pub trials: BTreeSet<Key>,
}

impl Watcher {
    /// What of `tree`, which was captured after `previous`, may belong to a save that is under way.
    pub fn in_progress(&self, tree: &Tree, previous: &Tree) -> InProgress {
        let mut in_progress = InProgress::default();
        if self.is_inferring() && !self.has_succeeded() {
            self.add_changed_files(&mut in_progress);
            self.add_lost_models(&mut in_progress);
            self.add_new_folders(&mut in_progress, tree, previous);
        }
        in_progress
    }

    /// Each index that may name a checkpoint that is still being written.
    pub fn indexes_in_progress(&self) -> Vec<Key> {
        let (now, patience) = (self.last_poll.0, self.patience());
        let units = self.tracker.units.values();
        let unfinished = units.filter(|it| self.is_unfinished(it) && !it.is_quiet(now, patience));
        let began_ns = unfinished.map(Tracked::began_ns).min();
        let later = self
            .indexes()
            .filter(|it| began_ns.is_some_and(|began| it.mtime_ns() >= began));
        later.map(|it| it.path().clone()).collect()
    }

    fn patience(&self) -> Duration {
        self.tracker.rules.settle * PATIENCE
    }

    fn add_changed_files(&self, in_progress: &mut InProgress) {
        let ((now, trainer), settle) = (self.last_poll, self.tracker.rules.settle);
        for (trial, group) in &self.inference.groups {
            // Any other file may never be part of a save, so it is not kept from the tree for long.
            let is_known = |it: &LooseFile| self.inference.is_known(it.path());
            let is_recent = |it: &LooseFile| {
                trainer == TrainerState::Running
                    && group.idle(now) < 2 * settle
                    && !it.is_restless(settle, now)
            };
            let files = group
                .paths
                .iter()
                .filter_map(|it| self.tracker.loose.get(it));
            let has_known = files.clone().any(is_known);
            let files = Vec::from_iter(files.filter(|it| has_known || is_recent(it)));
            let has_begun =
                |it: &&LooseFile| it.is_leading() || (it.entry.is_file() && it.size() == 0);
            if files.iter().any(has_begun) {
                in_progress
                    .paths
                    .extend(files.iter().map(|it| it.path().clone()));
                in_progress
                    .trials
                    .extend((group.age(now) < self.patience()).then(|| trial.clone()));
            }
        }
    }

    /// Some trainers delete a save before they write the next.
    fn add_lost_models(&self, in_progress: &mut InProgress) {
        let (now, trainer) = self.last_poll;
        for (trial, (models, since)) in &self.inference.newest {
            if since
                .is_some_and(|it| now - it < self.patience() || trainer != TrainerState::Running)
            {
                in_progress.paths.extend(models.iter().cloned());
                in_progress.trials.insert(trial.clone());
            }
        }
    }

    /// A trainer that resumes from its highest number would fail on a folder that is still empty.
    fn add_new_folders(&self, in_progress: &mut InProgress, tree: &Tree, previous: &Tree) {
        let is_new = |it: &&TreeEntry| {
            it.is_folder()
                && previous.entry(&it.path).is_none()
                && number_of(it.path.name()).is_some()
        };
        let new = Vec::from_iter(tree.entries.iter().filter(is_new));
        if new.is_empty() {
            return;
        }
        let changing = BTreeSet::from_iter(in_progress.paths.iter().map(Key::as_str));
        let files = tree
            .entries
            .iter()
            .filter(|it| !it.is_folder())
            .map(|it| it.path.as_str());
        let saved = tree
            .left_out
            .iter()
            .filter(|it| it.reason == LeftOut::CHECKPOINT);
        let steady = files
            .chain(saved.map(|it| it.path.as_str()))
            .filter(|it| !changing.contains(it));
        let filled = BTreeSet::from_iter(steady.flat_map(path_and_parents));
        let filling = BTreeSet::from_iter(changing.iter().copied().flat_map(path_and_parents));
        let (now_ns, settle) = (unwatched::now_ns(), self.tracker.rules.settle);
        let is_young =
            |it: &TreeEntry| u128::from(now_ns.abs_diff(it.mtime_ns)) < 2 * settle.as_nanos();
        let empty = new
            .into_iter()
            .filter(|it| !filled.contains(it.path.as_str()));
        let begun =
            Vec::from_iter(empty.filter(|it| is_young(it) || filling.contains(it.path.as_str())));
        for folder in begun {
            in_progress
                .trials
                .extend(is_young(folder).then(|| self.tracker.trial_of(&folder.path)));
            in_progress.paths.push(folder.path.clone());
        }
    }
}
