//! Which folders are trials, and which continue a run that was restarted.
//!
//! A folder is a trial if `--trials` or a row says so, or if it holds the same kind of save as a
//! folder beside it and saves at its own pace.

use std::collections::{HashMap, HashSet};

use ckptsync_core::Key;

use super::stored::StoredSave;
use crate::recognise::{Rules, Unit, series_of};

#[derive(Default)]
pub(crate) struct Trials {
    learnt: HashSet<Key>,
    /// The series that go on under another name, because their folder is that of a restart.
    continued: HashMap<String, String>,
}

impl Trials {
    /// The innermost trial above `path`, or else the root.
    pub fn of(&self, path: &Key, rules: &Rules) -> Key {
        let mut folders = std::iter::successors(path.parent(), Key::parent);
        let is_trial = |it: &Key| it.is_root() || self.learnt.contains(it) || rules.is_trial(it);
        folders.find(is_trial).unwrap_or_default()
    }

    /// Returns whether that is news.
    pub fn learn(&mut self, folder: &Key) -> bool {
        self.learnt.insert(folder.clone())
    }

    /// A trial's first save records no trial, because no other had appeared beside it yet.
    pub fn learn_from_siblings(&mut self, saves: &[StoredSave]) {
        let (known, unknown): (Vec<_>, Vec<_>) =
            saves.iter().partition(|it| it.lineage.trial.is_some());
        for save in unknown.into_iter().filter(|it| !it.lineage.is_inferred()) {
            let own_folder = |other: &&StoredSave| {
                let (ours, theirs) = sibling_folders(&save.name, &other.name)?;
                (other.lineage.trial.as_ref() == Some(&theirs)).then_some(ours)
            };
            self.learnt.extend(known.iter().find_map(own_folder));
        }
    }

    /// The series that `unit` has in the store.
    pub fn series_of(&self, unit: &Unit) -> Vec<String> {
        let stored = |own: String| self.continued.get(&own).cloned().unwrap_or(own);
        unit.series().into_iter().map(stored).collect()
    }

    /// Records that the series of the checkpoint `name` is called `series` in the store.
    pub fn continue_as(&mut self, name: &Key, series: String) {
        self.continued.insert(series_of(name), series);
    }
}

/// The sibling folders in which two paths part, if what is below them is the same kind of save.
pub(crate) fn sibling_folders(one: &Key, other: &Key) -> Option<(Key, Key)> {
    let (ours, theirs) = (one.as_str().split('/'), other.as_str().split('/'));
    let depth = ours.zip(theirs).position(|(a, b)| a != b)?;
    let split = |path: &Key| {
        let (end, _) = path.as_str().match_indices('/').nth(depth)?;
        let folder = Key::new(&path.as_str()[..end]).ok()?;
        let kind = crate::recognise::mask_numbers(&series_of(&path.strip_prefix(&folder)?));
        Some((folder, kind))
    };
    let ((ours, our_kind), (theirs, their_kind)) = (split(one)?, split(other)?);
    (our_kind == their_kind).then_some((ours, theirs))
}
