//! What a store holds.

mod cache;
mod current;
mod load;
mod scores;
mod view;
#[cfg(test)]
pub(crate) mod view_builder;

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use ckptsync_core::{Error, ErrorKind, Key, Location, Result};

use crate::id::{CheckpointId, Version};
use crate::manifest::{Author, Manifest, Original, TreeRef};
use crate::packed::Name;
use crate::retention::{Candidate, Score};
use crate::{Layout, Lineage, Metrics, paths};
pub(crate) use cache::CatalogCache;
pub use current::Current;
pub(crate) use current::series_among;
pub(crate) use scores::ScoreRecord;
pub(crate) use view::{ManifestState, View};

/// One listing of a store.
#[derive(Debug)]
pub struct Catalog {
    /// Oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// One error for each manifest that is damaged or too new, or a single error if the store has
    /// lost all its checkpoints.
    pub unreadable: Vec<Error>,
    pub(crate) view: View,
}

/// A committed checkpoint, as of its last revision.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// Its id, which also gives its position in the store's order.
    pub id: CheckpointId,
    /// Its path in DIR.
    pub name: Key,
    /// The training step, if it is known.
    pub step: Option<u64>,
    /// The metrics of that step.
    pub metrics: Metrics,
    /// The name of the checkpoint that the trainer had marked as the best so far.
    pub best: Option<Key>,
    /// The score that checkpoints were ranked by when it was committed.
    #[doc(hidden)]
    pub score: Option<Score>,
    /// A token that identifies the disk that it came from.
    #[doc(hidden)]
    pub origin: Option<String>,
    /// Its place among the other checkpoints.
    #[doc(hidden)]
    pub lineage: Lineage,
    /// The size of its files, companions included.
    pub bytes: u64,
    /// How many nodes saved it.
    pub nodes: u32,
    /// When it was committed, by the clock of the machine that did so.
    pub created: SystemTime,
    /// [`Layout::Plain`] only if all of its files are.
    pub layout: Layout,
    /// Where another tool can find its file or folder. For a packed checkpoint, this is the
    /// location of its manifest.
    pub uri: Location,
    /// Whether a restore or `verify` has found it damaged.
    pub damaged: bool,
    /// Whether it is pinned, so that no prune removes it.
    pub pinned: bool,
    pub(crate) version: Version,
}

/// A manifest without its entries, of which there may be millions.
#[derive(Clone, Debug)]
pub(crate) struct Summary {
    head: Manifest,
    bytes: u64,
    /// The version whose data folder holds the checkpoint under its name.
    data_version: Version,
    /// The other versions that this one depends on. It counts only if they do.
    pub(crate) needs: BTreeSet<Version>,
    /// The indexes of its packed files, with the total size of the files in each.
    pub(crate) indexes: BTreeMap<Name, u64>,
    pub(crate) has_deltas: bool,
}

impl Summary {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        let first = Version::first(manifest.version.id);
        let named_file = manifest
            .entry(manifest.name.as_str())
            .and_then(|entry| entry.file());
        let shared = manifest.files().map(|(_, file)| file.data).chain([first]);
        let mut indexes = BTreeMap::<Name, u64>::new();
        for (_, file) in manifest.files() {
            if let Some(name) = file.index_name() {
                let bytes = indexes.entry(name).or_default();
                *bytes = bytes.saturating_add(file.size);
            }
        }
        Self {
            indexes,
            has_deltas: manifest.has_deltas(),
            head: Manifest {
                entries: Vec::new(),
                name: manifest.name.clone(),
                metrics: manifest.metrics.clone(),
                best: manifest.best.clone(),
                score: manifest.score.clone(),
                origin: manifest.origin.clone(),
                lineage: manifest.lineage.clone(),
                trees: manifest.trees.clone(),
                copy_of: manifest.copy_of.clone(),
                ..*manifest
            },
            bytes: manifest
                .files()
                .fold(0, |sum, (_, file)| file.size.saturating_add(sum)),
            data_version: named_file.map_or(first, |file| file.data),
            needs: shared
                .filter(|&version| version != manifest.version)
                .collect(),
        }
    }

    pub(crate) fn trees(&self) -> Option<&[TreeRef]> {
        self.head.trees.as_deref()
    }

    pub(crate) fn copy_of(&self) -> Option<&Original> {
        self.head.copy_of.as_ref()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.head.metrics.0
    }

    pub(crate) fn by(&self) -> Author {
        self.head.by
    }
}

impl Checkpoint {
    pub(crate) fn new(store: &Location, summary: &Summary) -> Self {
        let head = &summary.head;
        let (layout, place) = if summary.indexes.is_empty() {
            (
                Layout::Plain,
                paths::data(summary.data_version).join(&head.name),
            )
        } else if summary.has_deltas {
            (Layout::Delta, paths::manifest(head.version))
        } else {
            (Layout::Packed, paths::manifest(head.version))
        };
        Self {
            id: head.version.id,
            layout,
            uri: store.join(&place),
            name: head.name.clone(),
            step: head.step,
            metrics: head.metrics.0.clone(),
            best: head.best.clone(),
            score: head.score.as_ref().and_then(|score| score.parse().ok()),
            origin: head.origin.clone(),
            lineage: head.lineage.clone(),
            bytes: summary.bytes,
            nodes: head.nodes,
            created: head.created.into(),
            damaged: false,
            pinned: false,
            version: head.version,
        }
    }

    /// Whether a follower is given it.
    pub(crate) fn is_followed(&self) -> bool {
        !self.damaged && !self.lineage.is_tentative()
    }

    /// The error for a checkpoint that is no longer in its store.
    pub(crate) fn pruned(&self) -> Error {
        let message = format!("{} ({}) has been pruned", self.name, self.id);
        Error::new(ErrorKind::NotFound, message)
    }

    /// The facts that retention decides by.
    pub(crate) fn candidate(&self) -> Candidate<'_> {
        Candidate {
            id: Some(self.id),
            lineage: &self.lineage,
            name: self.name.as_str(),
            step: self.step,
            metrics: &self.metrics,
            best: self.best.as_ref().map(Key::as_str),
            damaged: self.damaged,
        }
    }
}

impl Catalog {
    /// The newest checkpoint that is not known to be damaged.
    #[doc(hidden)]
    pub fn newest(&self) -> Option<&Checkpoint> {
        self.checkpoints.iter().rfind(|it| !it.damaged)
    }

    /// The `--best` of the last commit that had one.
    #[doc(hidden)]
    pub fn score(&self) -> Option<&Score> {
        self.checkpoints
            .iter()
            .rev()
            .find_map(|it| it.score.as_ref())
    }

    /// The undamaged checkpoint with the best score. Without a score, it is the one that the newest
    /// names as its best.
    #[doc(hidden)]
    pub fn best(&self, score: Option<&Score>) -> Option<&Checkpoint> {
        let mut intact = self.checkpoints.iter().filter(|it| !it.damaged);
        match score {
            Some(score) => score.best_of(intact, |it| &it.metrics),
            None => {
                let named = self.newest()?.best.as_ref()?;
                intact.rfind(|it| it.name == *named)
            }
        }
    }

    /// Whether the prefix is a store at all.
    pub(crate) fn is_store(&self) -> bool {
        !self.view.manifests.is_empty() || !self.view.records.is_empty()
    }

    /// `checkpoint` as it is now. It fails with [`ErrorKind::NotFound`] if it has been removed.
    pub(crate) fn find(&self, checkpoint: &Checkpoint) -> Result<&Checkpoint> {
        let found = self.checkpoints.iter().find(|it| it.id == checkpoint.id);
        found.ok_or_else(|| checkpoint.pruned())
    }

    /// The earlier checkpoints that `checkpoint` needs.
    pub(crate) fn needed_by<'a>(
        &'a self,
        checkpoint: &'a Checkpoint,
    ) -> impl Iterator<Item = &'a Checkpoint> {
        let all = self.checkpoints.iter();
        all.filter(|it| checkpoint.lineage.refers_to(it.id, &it.lineage))
    }

    /// The earlier checkpoint that `checkpoint` names as its best.
    pub(crate) fn named_by(&self, checkpoint: &Checkpoint) -> Option<&Checkpoint> {
        let best = checkpoint
            .best
            .as_ref()
            .filter(|it| **it != checkpoint.name)?;
        let mut all = self.checkpoints.iter();
        all.rfind(|it| it.id < checkpoint.id && it.name == *best)
    }

    /// Refuses a store that a later version of ckptsync has written to, because its newest
    /// checkpoint may be one that we cannot see.
    pub(crate) fn unless_too_new(mut self) -> Result<Self> {
        match self
            .unreadable
            .iter()
            .rposition(|error| error.kind() == ErrorKind::TooNew)
        {
            Some(index) => Err(self.unreadable.swap_remove(index)),
            None => Ok(self),
        }
    }

    /// Warns if the step has gone backwards, which often means that the script ignored the restored
    /// checkpoint.
    pub(crate) fn warn_if_behind(&self, new: &Checkpoint) {
        let is_same_series = |old: &Checkpoint| match (&old.lineage, &new.lineage) {
            // A trainer that resumes from an earlier checkpoint than its newest saves those steps again.
            (_, new) if new.is_inferred() || !new.needs.is_empty() => false,
            (old, new) if old.series.is_empty() => old.trial == new.trial,
            (old, new) => old.series.first() == new.series.first() || new.series.is_empty(),
        };
        let mut earlier = self.checkpoints.iter().filter(|old| old.id < new.id);
        let previous = earlier.rfind(|old| !old.damaged && is_same_series(old));
        if let Some(previous) = previous
            && let (Some(before), Some(step)) = (previous.step, new.step)
            && step < before
        {
            tracing::warn!(
                "steps went backwards, from {before} to {step}: did the trainer resume? It may \
                 need --resume-arg. {} is now the newest checkpoint, and the furthest is kept too",
                new.name
            );
        }
    }
}
