//! Decides what may be deleted, as a pure function of one listing.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use crate::catalog::{ManifestState, Summary, View};
use crate::id::{CheckpointId, Version};
use crate::manifest::Author;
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
            let is_overtaken =
                later_early_trees(view, version).any(|it| it.epoch() == version.epoch());
            dead.contains(&version)
                || is_overtaken
                || (replaced && !view.has(Record::Save(version)))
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
                Record::Removal(version) if !view.is_spared(version) => {
                    garbage.versions.extend([version])
                }
                Record::Tree(version)
                    if dead.contains(&version) || is_early_tree_outdated(view, version) =>
                {
                    garbage.versions.extend([version])
                }
                Record::Upload(version) | Record::Save(version)
                    if !view.manifests.contains_key(&version)
                        && !view.has(Record::Tree(version))
                        && is_dead(version) =>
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
            let committed = record.version().is_some_and(|version| {
                view.summary(version).is_some() || view.has(Record::Tree(version))
            });
            let is_obsolete = match record {
                Record::Claim { epoch, .. } | Record::Found { epoch } => {
                    epoch < oldest_epoch_needed(view)
                }
                Record::Upload(_) | Record::Save(_) => is_garbage || committed,
                Record::Multipart(version, _) => is_garbage || committed || is_dead(version),
                Record::Damaged(version) => is_garbage || !view.manifests.contains_key(&version),
                // The removal record of a pinned checkpoint stays, since it tells a later pin that a
                // prune may be under way.
                Record::Tree(_) | Record::Removal(_) => is_garbage,
                Record::Follower(name) => {
                    view.has(Record::SCORES_GUARD) && !view.followers.contains(&name)
                }
                Record::Sweep(_) | Record::Guard(_) | Record::Pin { .. } => false,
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
        let is_among_last = whole < VERSIONS_KEPT;
        if is_among_last || needed.contains(&later) {
            if later == version {
                return false;
            }
            whole += usize::from(!view.is_damaged(later));
            if let Some(summary) = view.summary(later) {
                needed.extend(&summary.needs);
                // A tree that is only carried over by an older revision is not worth keeping.
                let trees = summary
                    .trees()
                    .filter(|_| is_among_last)
                    .unwrap_or_default();
                needed.extend(trees.iter().map(|it| it.data));
            }
        }
    }
    true
}

/// The tree records of the same node that are newer than `version`, if that is an early tree's.
fn later_early_trees(view: &View, version: Version) -> impl Iterator<Item = Version> {
    let rank = version.early_tree_rank();
    let later = view
        .records
        .range(Record::Tree(version)..)
        .take_while(move |it| rank.is_some() && matches!(it, Record::Tree(_)));
    later
        .filter_map(|it| it.version())
        .filter(move |it| *it != version && it.early_tree_rank() == rank)
}

/// An early tree goes once it is not among its node's last, or a restore would no longer fall back on it.
fn is_early_tree_outdated(view: &View, version: Version) -> bool {
    let replaces_it = |summary: &Summary| match summary.trees() {
        Some(trees) => trees
            .iter()
            .any(|it| Some(it.rank) == version.early_tree_rank()),
        None => summary.by() == Author::Writer,
    };
    let mut summaries = view.manifests.keys().filter_map(|&it| view.summary(it));
    later_early_trees(view, version).count() >= VERSIONS_KEPT
        || (view.is_settled() && summaries.any(replaces_it))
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
