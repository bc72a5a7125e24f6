//! What the store already holds when watching begins.

use std::collections::HashSet;

use ckptsync_core::Key;
use ckptsync_tree::Entry;

use super::lineage::Lineage;
use super::serial::Serial;
use super::tracked::Version;

/// What the store already holds of DIR, so that it is not reported again.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    /// Checkpoints and companions that are accepted as they are, without being read.
    pub names: HashSet<Key>,
    /// The newest commit, which later changes revise.
    pub newest: Option<Key>,
    /// The files and companions of the newest commit of each trial, with only their sizes and mtimes.
    pub files: Vec<Entry>,
    /// The files of other nodes, in the same form. They are ignored until they are rewritten.
    pub other_nodes: Vec<Entry>,
    /// The commits that no later one supersedes, and those that they need, oldest first. It need not
    /// include `newest`.
    pub current: Vec<StoredSave>,
}

/// A commit of an earlier run whose files belong in DIR.
#[derive(Clone, Debug)]
pub struct StoredSave {
    /// By which events will refer to it.
    pub serial: Serial,
    /// Its path in DIR.
    pub name: Key,
    /// What its commit records.
    pub lineage: Lineage,
    /// Its files without its companions, with only their sizes and mtimes.
    pub files: Vec<Entry>,
}

impl Stored {
    /// [`Self::current`], with [`Self::newest`] as the last.
    pub(crate) fn saves(&self) -> Vec<StoredSave> {
        let mut saves = self.current.clone();
        if saves.last().is_none_or(|it| it.serial != Serial::STORED) {
            saves.extend(self.newest.iter().map(|name| StoredSave {
                serial: Serial::STORED,
                name: name.clone(),
                lineage: Lineage::default(),
                files: Vec::new(),
            }));
        }
        saves
    }

    pub(super) fn version_of(&self, members: &[Key]) -> Option<Version> {
        let is_member = |entry: &&Entry| {
            members
                .iter()
                .any(|member| entry.path.strip_prefix(member).is_some())
        };
        let other_nodes = self.other_nodes.iter().filter(is_member);
        let other_nodes: HashSet<_> = other_nodes.map(|entry| &entry.path).collect();
        let own = self
            .files
            .iter()
            .filter(is_member)
            .filter(|entry| !other_nodes.contains(&entry.path));
        let entries: Vec<Entry> = own.cloned().collect();
        (!entries.is_empty()).then(|| Version {
            entries: entries.into(),
            ..Version::default()
        })
    }
}
