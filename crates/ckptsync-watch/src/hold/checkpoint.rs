//! A checkpoint whose files are held for upload.

use std::path::Path;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::{Entry, EntryKind, remove_tree};

use super::folder::HoldDir;
use crate::metrics::Scores;
use crate::recognise::{Unit, names};
use crate::track::{Lineage, Serial};

/// The files of a finished checkpoint, or the changed files of a revision. They are in a folder of
/// their own, which is deleted when this value is dropped.
#[derive(Debug)]
pub struct HeldCheckpoint {
    /// The checkpoint's path in DIR.
    pub name: Key,
    /// The number in its name.
    pub step: Option<u64>,
    /// Its metrics, and the checkpoint that it names as the best.
    pub scores: Scores,
    /// Its place among the other checkpoints, unless it is too old to be remembered.
    pub lineage: Option<Lineage>,
    /// The earlier checkpoints of its series that a resume needs too.
    pub needs: Vec<Serial>,
    /// The `--pattern` that would let it supersede those, if they are needed only for lack of one.
    pub missing_pattern: Option<String>,
    /// Its own files. The paths are the same as in DIR, and the stamps are those of the files under
    /// [`Self::root`].
    pub entries: Vec<Entry>,
    /// The fixed-name files and pointers that are committed with it, in the same form.
    pub companions: Vec<Entry>,
    /// The paths that a revision removes.
    pub dropped: Vec<Key>,
    /// How long to wait for a file such as `last.ckpt`, if the trainer is expected to rewrite one
    /// for this checkpoint. Without that revision, the commit would resume from the previous
    /// step, or from the start.
    pub revision_within: Option<Duration>,
    pub(crate) hold: HoldDir,
}

impl HeldCheckpoint {
    /// Merges `parts` into a new folder within `holds`, with later parts replacing the files of
    /// earlier ones. The result has the name and the step of the first part, and the scores of the
    /// last.
    pub fn join(holds: &Path, parts: &[&Self]) -> Result<Self> {
        let first = parts.first();
        let first = first
            .ok_or_else(|| Error::new(ErrorKind::Other, "there are no checkpoints to join"))?;
        let mut joined = Self::new(first.name.clone(), first.step, HoldDir::new(holds)?);
        parts
            .iter()
            .try_for_each(|part| joined.apply_revision(part))?;
        Ok(joined)
    }

    /// The held `entries` of `unit`, without any companions yet.
    pub(crate) fn of_unit(unit: &Unit, scores: Scores, hold: HoldDir, entries: Vec<Entry>) -> Self {
        Self {
            scores,
            entries,
            ..Self::new(unit.name.clone(), unit.step, hold)
        }
    }

    fn new(name: Key, step: Option<u64>, hold: HoldDir) -> Self {
        Self {
            name,
            step,
            scores: Scores::default(),
            lineage: None,
            needs: Vec::new(),
            missing_pattern: None,
            entries: Vec::new(),
            companions: Vec::new(),
            dropped: Vec::new(),
            revision_within: None,
            hold,
        }
    }

    /// Whether any of its own files holds a model's or an optimizer's state.
    pub fn has_weights(&self) -> bool {
        let mut entries = self.entries.iter();
        entries.any(|entry| names::is_weights(entry.path.name()))
    }

    /// The folder that holds its files.
    pub fn root(&self) -> &Path {
        self.hold.root()
    }

    /// Removes from its lists the files that were overwritten through another hard link, and
    /// returns whether there were any.
    pub fn drop_overwritten(&mut self) -> bool {
        let count = self.entries.len() + self.companions.len();
        for list in [&mut self.entries, &mut self.companions] {
            list.retain(|entry| self.hold.is_intact(entry));
        }
        self.entries.len() + self.companions.len() < count
    }

    /// When the last of its files was written, in nanoseconds since 1970.
    pub fn mtime_ns(&self) -> Option<i64> {
        let entries = self.entries.iter().chain(&self.companions);
        entries.map(|entry| entry.stamp.mtime_ns).max()
    }

    /// Adds, replaces and removes files as a later revision says.
    pub fn apply_revision(&mut self, later: &Self) -> Result<()> {
        for path in &later.dropped {
            self.remove(path)?;
            self.dropped.push(path.clone());
        }
        for (entries, are_own) in [(&later.entries, true), (&later.companions, false)] {
            for entry in entries {
                if entry.kind != EntryKind::Folder {
                    self.remove(&entry.path)?;
                }
                self.dropped.retain(|path| *path != entry.path);
                let entry = self.hold.share(&later.hold, entry)?;
                let list = if are_own {
                    &mut self.entries
                } else {
                    &mut self.companions
                };
                list.retain(|old| old.path != entry.path);
                list.push(entry);
            }
        }
        self.entries.sort_by(|a, b| a.path.cmp(&b.path));
        self.companions.sort_by(|a, b| a.path.cmp(&b.path));
        self.scores = later.scores.clone();
        self.lineage = later.lineage.clone().or(self.lineage.take());
        Ok(())
    }

    fn remove(&mut self, path: &Key) -> Result<()> {
        for list in [&mut self.entries, &mut self.companions] {
            list.retain(|entry| entry.path.strip_prefix(path).is_none());
        }
        remove_tree(&self.hold.root().join(path))
    }
}
