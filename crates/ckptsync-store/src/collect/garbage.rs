//! Decides what may be deleted, as a pure function of one listing.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::catalog::{ManifestState, View};
use crate::id::{CheckpointId, Version};
use crate::paths::Record;

/// A checkpoint keeps this many of its last versions, so that a restore has one to fall back on.
const VERSIONS_KEPT: usize = 2;

#[derive(Debug, Default)]
pub(super) struct Garbage {
    /// Manifests and data folders to delete.
    pub(super) versions: BTreeSet<Version>,
    /// Records to delete once the rest is done.
    pub(super) records: BTreeSet<Record>,
}

impl Garbage {
    /// `removed` are the checkpoints that retention does not keep. `dead` are uploads that will
    /// certainly never be committed.
    pub(super) fn find(
        view: &View,
        removed: &BTreeSet<CheckpointId>,
        dead: &BTreeSet<Version>,
    ) -> Self {
        let is_dead = |version: Version| {
            let replaced = view.is_settled() && view.came_too_late(version);
            dead.contains(&version) || (replaced && !view.has(Record::Save(version)))
        };
        let mut garbage = Self::default();
        for (&version, state) in &view.manifests {
            let is_garbage = match state {
                _ if removed.contains(&version.id) => true,
                ManifestState::Valid(_) => view.is_settled() && is_outdated(view, version),
                ManifestState::Void => view.is_settled(),
                ManifestState::Torn => is_dead(version),
                ManifestState::Unreadable => false,
            };
            if is_garbage {
                garbage.versions.insert(version);
            }
        }
        for &record in &view.records {
            match record {
                Record::Removal(version) => garbage.versions.extend([version]),
                Record::Upload(version) | Record::Save(version)
                    if !view.manifests.contains_key(&version) && is_dead(version) =>
                {
                    garbage.versions.insert(version);
                }
                _ => {}
            }
        }
        for &record in &view.records {
            let is_garbage = record
                .version()
                .is_some_and(|version| garbage.versions.contains(&version));
            let committed = record
                .version()
                .is_some_and(|version| view.summary(version).is_some());
            let is_obsolete = match record {
                Record::Claim { epoch, .. } | Record::Found { epoch } => {
                    epoch < oldest_epoch_needed(view)
                }
                Record::Upload(_) | Record::Save(_) | Record::Removal(_) => is_garbage || committed,
                Record::Multipart(version, _) => is_garbage || committed || is_dead(version),
                Record::Damaged(version) => is_garbage || !view.manifests.contains_key(&version),
                Record::Sweep(_) | Record::Guard(_) => false,
            };
            if is_obsolete {
                garbage.records.insert(record);
            }
        }
        garbage
    }
}

/// Whether `version` is neither one of its checkpoint's last versions nor needed by a version that
/// is kept.
fn is_outdated(view: &View, version: Version) -> bool {
    let mut needed = BTreeSet::new();
    let mut whole = 0;
    for later in view.versions_of(version.id).rev() {
        if whole < VERSIONS_KEPT || needed.contains(&later) {
            if later == version {
                return false;
            }
            whole += usize::from(!view.is_damaged(later));
            needed.extend(
                view.summary(later)
                    .into_iter()
                    .flat_map(|summary| summary.needs.clone()),
            );
        }
    }
    true
}

/// The last two found records are kept, so that a listing made while the writer changes still shows
/// at least one.
fn oldest_epoch_needed(view: &View) -> u64 {
    let Some((settled, _)) = view.found else {
        return 0;
    };
    match view
        .records
        .range(..Record::Found { epoch: settled })
        .next_back()
    {
        Some(Record::Found { epoch }) => *epoch,
        _ => settled,
    }
}
