//! The part of a checkpoint that one node of a job restores.

use std::collections::HashSet;

use ckptsync_core::{Error, ErrorKind, Key, Result};

use crate::envelope::damaged;
use crate::manifest::{Content, Manifest, StoredEntry};

/// Which node restores, and how much.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// This node's rank, counted from 0.
    pub rank: u32,
    /// How many nodes the job has now.
    pub count: u32,
    /// If set, only this node's own files are restored, and the files of node 0 for which this
    /// function, given the path and size, returns true.
    pub only_own_and: Option<fn(&Key, u64) -> bool>,
}

impl Node {
    /// The only node of its job.
    pub const ALONE: Self = Self {
        rank: 0,
        count: 1,
        only_own_and: None,
    };

    /// Keeps in `manifest` only what this node restores, under the paths that those entries had on
    /// this node.
    pub(crate) fn narrow(&self, mut manifest: Manifest) -> Result<Manifest> {
        if manifest.nodes == self.count {
            self.take_own_copies(&mut manifest)?;
        } else if self.only_own_and.is_some() && self.count > 1 {
            let message = format!(
                "it was saved by {} nodes and there are now {}, so no node has files of its own",
                manifest.nodes, self.count
            );
            return Err(Error::new(ErrorKind::Invalid, message).with_hint("use --restore all"));
        } else if let Some(renamed) = manifest.entries.iter().find(|it| it.instead_of.is_some()) {
            tracing::warn!(
                "the nodes had different files at {}: the others are restored under names such as {}",
                renamed.path_in_dir(),
                renamed.path
            );
        }
        if let Some(is_shared) = self.only_own_and.filter(|_| self.count > 1) {
            manifest.entries.retain(|entry| match &entry.content {
                _ if entry.ranks.contains(self.rank) => true,
                Content::File(file) => entry.ranks.contains(0) && is_shared(&entry.path, file.size),
                Content::Symlink(_) => entry.ranks.contains(0),
                Content::Folder => true,
            });
        }
        Ok(manifest)
    }

    /// Where the nodes had different bytes under one path, each gets its own back.
    fn take_own_copies(&self, manifest: &mut Manifest) -> Result<()> {
        let entries = &mut manifest.entries;
        entries.retain(|entry| entry.instead_of.is_none() || entry.ranks.contains(self.rank));
        let own: HashSet<Key> = entries
            .iter()
            .filter_map(|it| it.instead_of.clone())
            .collect();
        if own.is_empty() {
            return Ok(());
        }
        entries.retain(|entry| !own.contains(&entry.path));
        for entry in entries.iter_mut() {
            if let Some(path) = entry.instead_of.take() {
                entry.stored_as = Some(std::mem::replace(&mut entry.path, path));
            }
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        manifest
            .check()
            .map_err(|error| damaged(&error.to_string()))
    }

    /// Whether this node's trainer is the one that writes entries like `entry`. Node 0 takes over
    /// the companions of ranks that the job no longer has, because later commits would otherwise
    /// lack them.
    pub(crate) fn owns(&self, entry: &StoredEntry) -> bool {
        let is_orphan = entry.companion && entry.ranks.iter().all(|rank| rank >= self.count);
        match entry.instead_of {
            Some(_) => false,
            None => entry.ranks.contains(self.rank) || (is_orphan && self.rank == 0),
        }
    }
}
