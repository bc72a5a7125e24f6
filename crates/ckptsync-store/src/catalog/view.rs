//! Decides which manifests count. The rules are pure functions, and `docs/store-format.md`
//! specifies them.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ckptsync_core::Location;
use jiff::Timestamp;

use super::{Checkpoint, Summary};
use crate::Metrics;
use crate::id::{CheckpointId, Version};
use crate::manifest::Author;
use crate::paths::{Record, ScoreName};
use crate::records::Seen;

/// Whether a manifest counts, and if not, why.
#[derive(Clone, Debug)]
pub(crate) enum ManifestState {
    Valid(Arc<Summary>),
    /// It came from a replaced writer, is being removed, or builds on one that does not count.
    Void,
    /// Its upload never finished, and it cannot be read.
    Torn,
    /// It is damaged or too new.
    Unreadable,
}

/// A listing of `commits/`, and a listing of `writers/` that was made after it.
#[derive(Clone, Debug, Default)]
pub(crate) struct View {
    pub(crate) manifests: BTreeMap<Version, ManifestState>,
    pub(crate) records: BTreeSet<Record>,
    /// The highest epoch that has a readable found record, and the versions in that record.
    pub(crate) found: Option<(u64, Seen)>,
    /// The claims of later epochs, each with the versions that its writer had seen beforehand.
    pub(crate) starting: Vec<(u64, Seen)>,
    /// When the listing of `commits/` began. Others may have committed since.
    pub(crate) listed_at: Timestamp,
    /// The records in `scores/`, with their metrics.
    pub(crate) scores: Arc<BTreeMap<ScoreName, Metrics>>,
    /// The followers whose records have not expired.
    pub(crate) followers: Vec<u32>,
}

impl View {
    /// Adds a manifest and decides its state. `summary` is `None` if it cannot be read. Versions
    /// must be added in ascending order.
    pub(crate) fn add(
        &mut self,
        version: Version,
        summary: Option<Arc<Summary>>,
    ) -> &ManifestState {
        let counts = |needed| {
            matches!(
                self.manifests.get(needed),
                Some(ManifestState::Valid(_) | ManifestState::Unreadable)
            )
        };
        let state = match summary {
            _ if self.is_being_removed(version) => ManifestState::Void,
            None if self.is_announced(version) && !self.was_found(version) => ManifestState::Torn,
            None => ManifestState::Unreadable,
            Some(summary) if summary.by() == Author::Writer && self.came_too_late(version) => {
                ManifestState::Void
            }
            Some(summary) if summary.needs.iter().all(counts) => ManifestState::Valid(summary),
            Some(_) => ManifestState::Void,
        };
        self.manifests.entry(version).or_insert(state)
    }

    pub(crate) fn has(&self, record: Record) -> bool {
        self.records.contains(&record)
    }

    /// A pin overrides the removal record of a checkpoint's first version.
    fn is_being_removed(&self, version: Version) -> bool {
        self.has(Record::Removal(version))
            && (version.revision.is_some() || self.pin_holders(version.id).next().is_none())
    }

    /// Whether `version` has a removal record, and counts nevertheless.
    pub(crate) fn is_spared(&self, version: Version) -> bool {
        let state = self.manifests.get(&version);
        self.has(Record::Removal(version)) && state.is_some() && !self.is_being_removed(version)
    }

    /// The pinned checkpoints that keep `id`: itself, and those that need it.
    pub(crate) fn pin_holders(&self, id: CheckpointId) -> impl Iterator<Item = CheckpointId> {
        let holder = CheckpointId::LOWEST;
        let pins = self.records.range(Record::Pin { id, holder }..);
        pins.map_while(move |record| match *record {
            Record::Pin { id: pinned, holder } if pinned == id => Some(holder),
            _ => None,
        })
    }

    /// The score records of one checkpoint, in order.
    pub(crate) fn scores_of(
        &self,
        id: CheckpointId,
    ) -> impl Iterator<Item = (&ScoreName, &Metrics)> {
        let (number, by) = (0, 0);
        let later = self.scores.range(ScoreName { id, number, by }..);
        later.take_while(move |(name, _)| name.id == id)
    }

    /// Whether a follower has yet to see the checkpoint `id`.
    pub(crate) fn is_awaited(&self, id: CheckpointId) -> bool {
        let has_seen = |follower: &u32| self.scores_of(id).any(|(name, _)| name.by == *follower);
        !self.followers.iter().all(has_seen)
    }

    fn is_announced(&self, version: Version) -> bool {
        self.has(Record::Upload(version)) || self.has(Record::Save(version))
    }

    fn was_found(&self, version: Version) -> bool {
        self.found
            .as_ref()
            .is_some_and(|(_, found)| found.versions.contains(&version))
    }

    /// Whether a later writer has started without finding `version`.
    pub(crate) fn came_too_late(&self, version: Version) -> bool {
        let superseded = self
            .found
            .as_ref()
            .is_some_and(|(epoch, _)| version.epoch() < *epoch);
        superseded && !self.was_found(version)
    }

    /// Whether every writer that has claimed a later epoch has also written its found record. Until
    /// then, a valid version may become void, and a void one valid.
    pub(crate) fn is_settled(&self) -> bool {
        self.starting.is_empty()
    }

    /// Whether a valid version stays valid whatever the starting writers find.
    pub(crate) fn is_certain(&self, version: Version) -> bool {
        let finds = |(epoch, seen): &(u64, Seen)| {
            version.epoch() >= *epoch || seen.versions.contains(&version)
        };
        self.summary(version)
            .is_some_and(|summary| summary.by() == Author::Save)
            || self.starting.iter().all(finds)
    }

    pub(crate) fn is_damaged(&self, version: Version) -> bool {
        self.has(Record::Damaged(version))
    }

    pub(crate) fn summary(&self, version: Version) -> Option<&Summary> {
        match self.manifests.get(&version) {
            Some(ManifestState::Valid(summary)) => Some(summary),
            _ => None,
        }
    }

    /// The checkpoint as of `version`, if that is valid.
    pub(crate) fn checkpoint(&self, store: &Location, version: Version) -> Option<Checkpoint> {
        let mut checkpoint = Checkpoint::new(store, self.summary(version)?);
        checkpoint.damaged = self.is_damaged(version);
        checkpoint.pinned = self.pin_holders(version.id).any(|it| it == version.id);
        for (_, metrics) in self.scores_of(version.id) {
            checkpoint.metrics.extend(metrics.clone());
        }
        if let Some(first) = self.summary(Version::first(version.id)) {
            checkpoint.created = first.head.created.into();
        }
        Some(checkpoint)
    }

    /// Each checkpoint as of its last valid version, oldest first.
    pub(crate) fn checkpoints(&self, store: &Location) -> Vec<Checkpoint> {
        let mut checkpoints: Vec<Checkpoint> = Vec::new();
        for &version in self.manifests.keys() {
            if let Some(checkpoint) = self.checkpoint(store, version) {
                checkpoints.pop_if(|revised| revised.id == version.id);
                checkpoints.push(checkpoint);
            }
        }
        checkpoints
    }

    /// The valid versions of one checkpoint, oldest first.
    pub(crate) fn versions_of(
        &self,
        id: CheckpointId,
    ) -> impl DoubleEndedIterator<Item = Version> + use<> {
        let all = self
            .manifests
            .range(Version::first(id)..)
            .take_while(|(version, _)| version.id == id);
        let valid = all.filter(|(_, state)| matches!(state, ManifestState::Valid(_)));
        valid
            .map(|(version, _)| *version)
            .collect::<Vec<_>>()
            .into_iter()
    }

    /// The versions that a writer lists in its claim and its found record. Unreadable manifests are
    /// included, so that they count again if they are repaired.
    pub(crate) fn seen(&self) -> Seen {
        let counts = |state: &ManifestState| {
            matches!(state, ManifestState::Valid(_) | ManifestState::Unreadable)
        };
        let counting = self.manifests.iter().filter(|(_, state)| counts(state));
        Seen {
            versions: counting.map(|(version, _)| *version).collect(),
        }
    }

    /// The highest epoch in the name of any manifest or record, or 0.
    pub(crate) fn last_epoch(&self) -> u64 {
        let claimed = self
            .records
            .iter()
            .filter_map(|record| record.claimed_epoch());
        let found = self.found.iter().map(|(epoch, _)| *epoch);
        claimed
            .chain(found)
            .chain(self.named().map(|version| version.epoch()))
            .max()
            .unwrap_or(0)
    }

    /// The highest sequence of `epoch` in the name of any manifest or record, uploads under way
    /// included, or 0.
    pub(crate) fn last_sequence(&self, epoch: u64) -> u64 {
        let ids = self
            .named()
            .map(|version| version.id)
            .filter(|id| id.epoch == epoch);
        ids.map(|id| id.sequence).max().unwrap_or(0)
    }

    fn named(&self) -> impl Iterator<Item = Version> {
        let recorded = self.records.iter().filter_map(|record| record.version());
        self.manifests.keys().copied().chain(recorded)
    }
}
