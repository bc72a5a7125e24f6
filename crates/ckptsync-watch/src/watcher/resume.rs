//! Which path a trainer should resume from: one of the last save that can be resumed from.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use ckptsync_core::Key;
use ckptsync_tree::path_and_parents;

use super::Watcher;
use super::fixed_names::Rank;
use super::reported::Reported;
use super::reporting::is_pointer;
use crate::recognise::{Unit, names, words};
use crate::track::Tracked;

impl Watcher {
    /// The path that a trainer should resume from. With several trials, it is in the one that saved last.
    pub fn resume_point(&self) -> Option<Key> {
        let reported = self
            .latest_resumable()
            .filter(|it| !it.lineage.is_tentative())?;
        let (name, path) = (
            &self.resumable(reported).unit.name,
            self.resume_path(reported),
        );
        // A `last.ckpt` is often only a copy of the numbered file, whose name says more.
        let dir = &self.tracker.dir;
        Some(
            match path != *name && have_same_bytes(&dir.join(name), &dir.join(&path)) {
                true => name.clone(),
                false => path,
            },
        )
    }

    /// Of each trial's newest checkpoint, the one that a trainer most likely resumes from.
    fn latest_resumable(&self) -> Option<&Reported> {
        let newest = self.reported.newest_of_each_trial().into_iter();
        newest
            .map(|index| &self.reported.0[index])
            .max_by_key(|it| {
                let may_be_input = it.lineage.is_tentative() && it.unit.trial.is_root();
                (Rank::of_report(it) <= Rank::Last, !may_be_input, it.serial)
            })
    }

    /// The path to resume from if `reported` is the newest checkpoint of its trial.
    pub(super) fn resume_path(&self, reported: &Reported) -> Key {
        if reported.lineage.is_inferred() {
            return reported
                .lineage
                .resume
                .clone()
                .unwrap_or_else(|| reported.unit.name.clone());
        }
        let is_above_trials =
            reported.unit.trial.is_root() && Rank::of_report(reported) > Rank::Last;
        let in_trial = is_above_trials.then(|| self.latest_resumable()).flatten();
        let in_trial =
            in_trial.filter(|it| Rank::of_report(it) <= Rank::Last && !it.unit.trial.is_root());
        let reported = self.resumable(in_trial.unwrap_or(reported));
        let later = self
            .later_fixed_name(reported)
            .map(|it| it.unit.name.clone());
        later
            .or_else(|| self.named_by_row(reported))
            .unwrap_or_else(|| reported.unit.name.clone())
    }

    /// `newest`, unless it is an export or less than half as large as the last save of another series
    /// in its trial. Then it holds only weights.
    fn resumable<'a>(&'a self, newest: &'a Reported) -> &'a Reported {
        let mut seen = HashSet::new();
        let earlier = self.reported.of_trial(&newest.unit.trial).rev();
        let latest = earlier.filter(|it| {
            it.serial <= newest.serial
                && it.unit.step.is_some()
                && seen.insert(it.lineage.series.first())
        });
        let is_there = |it: &&Reported| {
            it.serial == newest.serial || self.tracker.units.contains_key(&it.unit.id)
        };
        let is_export = |part: &Unit| {
            self.tracker
                .units
                .get(&part.id)
                .and_then(Tracked::row)
                .is_some_and(|row| row.is_export)
        };
        let latest: Vec<_> = latest
            .filter(is_there)
            .filter(|it| !it.lineage.is_export() && !it.parts().all(is_export))
            .collect();
        let largest = latest.iter().map(|it| it.bytes).max().unwrap_or(0);
        let found = latest.into_iter().find(|it| it.bytes >= largest / 2);
        found
            .filter(|_| newest.unit.step.is_some())
            .unwrap_or(newest)
    }

    /// A file such as `last.ckpt` that was saved after `reported`, and is not much smaller.
    fn later_fixed_name(&self, reported: &Reported) -> Option<&Tracked> {
        let units = self.tracker.units.values();
        let fixed = units.filter(|it| it.unit.is_companion && it.unit.trial == reported.unit.trial);
        let later = fixed.filter_map(|tracked| {
            let (unit, name) = (&tracked.unit, tracked.unit.name.name());
            let files = || {
                tracked
                    .finished
                    .iter()
                    .flat_map(|it| it.entries.iter())
                    .filter(|it| it.is_file())
            };
            let mtime_ns = files().map(|it| it.stamp.mtime_ns).max()?;
            let is_resumable = names::has_word(name, words::RESUME)
                && !names::has_word(unit.name.as_str(), words::EXPORT)
                && !is_pointer(unit, self.tracker.rules.table)
                && files().map(|it| it.stamp.size).sum::<u64>() >= reported.bytes / 2;
            (is_resumable && mtime_ns >= reported.mtime_ns).then_some((mtime_ns, tracked))
        });
        let (_, latest) = later.max_by_key(|(mtime_ns, _)| *mtime_ns)?;
        (Rank::of_report(reported) == Rank::Numbered).then_some(latest)
    }

    /// The outermost path of the save that a row's `resume` matches, or else its first part that is
    /// neither an export nor secondary.
    fn named_by_row(&self, reported: &Reported) -> Option<Key> {
        let parts = || {
            reported
                .parts()
                .filter_map(|it| self.tracker.units.get(&it.id))
        };
        let named = parts().filter_map(Tracked::row).find_map(|row| {
            let paths = parts().flat_map(|it| it.entries.iter()).map(|it| &it.path);
            let named = paths.filter(|it| row.resume.matches(it.name()));
            named.min_by_key(|it| path_and_parents(it.as_str()).count())
        });
        // Parts that are written at the same time finish in any order.
        let resumable = parts().filter(|it| it.row().is_none_or(|row| !row.is_export));
        let first =
            resumable.min_by_key(|it| names::has_word(it.unit.name.as_str(), words::SECONDARY));
        let first = first.filter(|it| it.unit.id != reported.unit.id);
        named.or(first.map(|it| &it.unit.name)).cloned()
    }
}

fn have_same_bytes(one: &Path, other: &Path) -> bool {
    let size = |path: &Path| {
        path.metadata()
            .ok()
            .filter(|it| it.is_file())
            .map(|it| it.len())
    };
    let hash = |path: &Path| {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(File::open(path).ok()?).ok()?;
        Some(hasher.finalize())
    };
    size(one).is_some()
        && size(one) == size(other)
        && hash(one).is_some_and(|it| Some(it) == hash(other))
}
