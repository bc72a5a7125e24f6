//! What a writer knows of `commits/`: its last listing, and what it has written and deleted since.
//!
//! Only `save` and `prune` change `commits/` while a writer runs, so the cache is nearly always
//! complete. It may lack a checkpoint that they have added, and hold one that they have removed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Catalog, ManifestState, Summary, View};
use crate::amortized::Amortized;
use crate::id::Version;
use crate::paths::Record;

/// Orders the events of one cache, because listings overlap with commits and with one another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(u64);

#[derive(Debug, Default)]
pub(crate) struct CatalogCache {
    clock: Tick,
    listing: View,
    listing_began: Tick,
    listing_had_faults: bool,
    /// The manifests that we have written since the listing began.
    written: BTreeMap<Version, (Tick, Arc<Summary>)>,
    /// The manifests that we have deleted, until a later listing shows no trace of them.
    deleted: BTreeMap<Version, Tick>,
    invalidated: Tick,
    next_listing: Amortized,
}

impl CatalogCache {
    /// Advances the clock. Call it before listing the whole store or `writers/` alone.
    pub(crate) fn tick(&mut self) -> Tick {
        self.clock.0 += 1;
        self.clock
    }

    /// Replaces the cached listing, unless that one began later than `began`. The caller must have
    /// checked that `catalog` shows no later claim.
    pub(crate) fn replace(&mut self, catalog: &Catalog, began: Tick) {
        if began > self.listing_began {
            self.listing = catalog.view.clone();
            self.listing_began = began;
            self.listing_had_faults = !catalog.unreadable.is_empty();
            self.written.retain(|_, (written, _)| *written > began);
            self.deleted.retain(|version, deleted| {
                *deleted > began
                    || catalog.view.manifests.contains_key(version)
                    || catalog.view.has(Record::Removal(*version))
            });
            self.next_listing = Amortized::default();
        }
    }

    pub(crate) fn note_written(&mut self, version: Version, summary: Arc<Summary>) {
        let now = self.tick();
        self.written.insert(version, (now, summary));
    }

    pub(crate) fn note_deleted(&mut self, version: Version) {
        let now = self.tick();
        self.deleted.insert(version, now);
    }

    pub(crate) fn was_deleted(&self, version: Version) -> bool {
        self.deleted.contains_key(&version)
    }

    /// Notes that the cache is, or may be, wrong until the next listing.
    pub(crate) fn invalidate(&mut self) {
        self.invalidated = self.tick();
    }

    /// Counts a prune, and returns whether enough have passed to justify another full listing.
    pub(crate) fn is_listing_due(&mut self, budget: usize) -> bool {
        self.next_listing
            .is_due(budget, self.listing.manifests.len())
    }

    /// Builds a view from the cached manifests and `records`, which come from a listing of
    /// `writers/` that started at `began`.
    ///
    /// Manifests that we wrote after that are left out, because the listing does not prove that the
    /// next writer will find them.
    pub(crate) fn view(&self, records: BTreeSet<Record>, began: Tick) -> View {
        let mut manifests = self.listing.manifests.clone();
        for (&version, (written, summary)) in &self.written {
            if *written < began {
                manifests.insert(version, ManifestState::Valid(summary.clone()));
            }
        }
        manifests.retain(|version, _| !self.deleted.contains_key(version));
        let mut view = View {
            manifests: BTreeMap::new(),
            records,
            found: self.listing.found.clone(),
            starting: self.listing.starting.clone(),
            listed_at: self.listing.listed_at,
            scores: self.listing.scores.clone(),
            followers: self.listing.followers.clone(),
        };
        for (version, state) in manifests {
            match state {
                ManifestState::Valid(summary) => view.add(version, Some(summary)),
                ManifestState::Torn | ManifestState::Unreadable => view.add(version, None),
                ManifestState::Void => view.manifests.entry(version).or_insert(ManifestState::Void),
            };
        }
        view
    }

    /// Whether `view` shows something that only a listing of `commits/` can confirm or explain.
    pub(crate) fn needs_listing(&self, view: &View) -> bool {
        let is_unreadable = |state: &ManifestState| matches!(state, ManifestState::Unreadable);
        let is_unexplained = |record: &Record| match record {
            Record::Damaged(version) => {
                !view.manifests.contains_key(version) && !self.listing.has(*record)
            }
            _ => false,
        };
        self.invalidated > self.listing_began
            || self.listing_had_faults
            || view.manifests.values().any(is_unreadable)
            || view.records.iter().any(is_unexplained)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::view_builder::{ViewBuilder, version};

    #[test]
    fn a_deleted_manifest_is_forgotten_once_a_later_listing_shows_no_trace_of_it() {
        let versions = [1, 2, 3, 4].map(|sequence| version(1, sequence));
        let [gone, listed, uncollected, recent] = versions;
        let mut cache = CatalogCache::default();
        for version in [gone, listed, uncollected] {
            cache.note_deleted(version);
        }
        let began = cache.tick();
        cache.note_deleted(recent);
        let view = ViewBuilder::default().committed(&[listed]);
        let catalog = Catalog {
            checkpoints: Vec::new(),
            unreadable: Vec::new(),
            view: view.records(&[Record::Removal(uncollected)]).build(),
        };
        cache.replace(&catalog, began);
        assert_eq!(
            versions.map(|it| cache.was_deleted(it)),
            [false, true, true, true]
        );
    }
}
