//! Decides when a companion or a pointer has been deleted for good, and takes it out of the commit.
//!
//! Trainers often delete `last.ckpt` just before they write it again. A commit that lacked it in
//! between could not be resumed from, so a deletion is not believed at once.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::Path;
use std::time::{Duration, Instant};

use ckptsync_core::Key;

use super::Watcher;
use super::rest_of_save::SLOWEST_SAVE;
use crate::hold::CompanionEntry;
use crate::track::{Phase, Tracked};
use crate::verdict::TrainerState;

/// A deleted path is kept this long, and for as long again as the slowest save of its bytes takes.
const KEPT_WHEN_GONE: Duration = Duration::from_secs(10);

/// When each missing path was first missed.
#[derive(Default)]
pub(super) struct Deletions(BTreeMap<Key, Instant>);

impl Watcher {
    /// Forgets the companions and pointers that have been deleted for good, so that the next
    /// revision drops them.
    pub(super) fn forget_deleted(&mut self, trainer: TrainerState, now: Instant) {
        self.companions.forget_regrouped(&self.tracker);
        let missing = self.missing_paths();
        let bytes = missing.values().copied().fold(0, u64::saturating_add);
        let patience = KEPT_WHEN_GONE + Duration::from_secs(bytes / SLOWEST_SAVE);
        // A save that is under way may end by writing the missing path again.
        let is_saving = |it: &Tracked| it.phase() == Phase::Saving && now - it.changed < patience;
        let since = &mut self.deletions.0;
        since.retain(|path, _| missing.contains_key(path));
        for path in missing.into_keys() {
            since.entry(path).or_insert(now);
        }
        let is_believed = |_: &Key, since: &mut Instant| match trainer {
            TrainerState::Succeeded => true,
            TrainerState::Running => {
                now - *since >= patience && !self.tracker.units.values().any(is_saving)
            }
            // A trainer that was stopped may have been about to write it again.
            _ => false,
        };
        let deleted = since.extract_if(.., is_believed).map(|(path, _)| path);
        let deleted: BTreeSet<Key> = deleted.collect();
        if deleted.is_empty() {
            return;
        }
        self.companions.forget(&deleted);
        self.tracker
            .pointers
            .retain(|path, _| !deleted.contains(path));
        for reported in &mut self.reported.0 {
            for path in &deleted {
                let was_held = reported.companions.remove(path).is_some();
                if reported.unheld.remove(path).is_some() || was_held {
                    reported.deleted.insert(path.clone());
                }
            }
        }
        self.are_companions_outdated = true;
    }

    /// The companions' files and the pointers that are no longer in DIR, with their sizes.
    fn missing_paths(&mut self) -> BTreeMap<Key, u64> {
        let (tracker, held) = (&self.tracker, &self.companions.0);
        // The disk is asked only about paths that the tracker has missed or does not know.
        let mut suspects = Vec::new();
        for (id, companion) in held {
            let tracked = tracker.units.get(id);
            if tracked.is_none_or(|it| it.is_empty() || it.phase() == Phase::Shrinking) {
                suspects.extend(companion.entries.iter().map(|it| (&it.path, it.stamp.size)));
            }
        }
        let pointers = tracker.pointers.keys();
        let pointers = pointers.filter(|path| !tracker.index.pointers.contains(*path));
        suspects.extend(pointers.map(|path| (path, 0)));
        let newest = self.reported.newest_of_each_trial();
        let reports = self.reported.0.iter_mut().enumerate();
        for (_, reported) in reports.filter(|(index, _)| newest.binary_search(index).is_ok()) {
            let companions = &reported.companions;
            reported
                .unheld
                .retain(|path, _| !companions.contains_key(path));
            suspects.extend(reported.unheld.iter().map(|(path, size)| (path, *size)));
            suspects.extend(companions.iter().filter_map(|(path, entry)| match entry {
                CompanionEntry::Held(id, entry) if !held.contains_key(id) => {
                    Some((path, entry.stamp.size))
                }
                _ => None,
            }));
        }
        suspects.retain(|(path, _)| is_absent(&tracker.dir.join(path)));
        let missing = suspects.into_iter();
        missing.map(|(path, size)| (path.clone(), size)).collect()
    }
}

/// Any other error, such as that of a network disk that is away, is no sign of a deletion.
fn is_absent(path: &Path) -> bool {
    let found = path.symlink_metadata();
    found.is_err_and(|cause| matches!(cause.kind(), NotFound | NotADirectory))
}
