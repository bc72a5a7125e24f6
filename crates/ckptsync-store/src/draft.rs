//! A checkpoint on the local disk, ready to be committed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::{Hash, Outgoing, Source, blocking, hash_file};
use ckptsync_tree::{Entry, walk};

use crate::merge::Senders;
use crate::{Lineage, Metrics, TreeUpload};

/// What to commit, and where its bytes are.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// The path, relative to DIR, that a trainer resumes from. Usually one of the entries.
    pub name: Key,
    /// The training step, if it is known.
    pub step: Option<u64>,
    /// The metrics of that step.
    pub metrics: Metrics,
    /// The name of the checkpoint that the trainer has marked as the best so far, and needs in
    /// order to resume.
    pub best: Option<Key>,
    /// A token that identifies the disk that this comes from.
    pub origin: Option<String>,
    /// Its place among the other checkpoints. A revision without one keeps what the checkpoint has,
    /// and no revision changes what it needs.
    pub lineage: Option<Lineage>,
    /// The folder that the entries' paths are relative to.
    pub root: PathBuf,
    /// The checkpoint's files, folders and links, with their stamps as they are below `root`. If
    /// any folder above an entry is listed, then its parent must be listed too.
    pub entries: Vec<Entry>,
    /// Entries outside the checkpoint that are restored with it, such as pointer files and weights
    /// with a fixed name.
    pub companions: Vec<Entry>,
    /// The rest of DIR. A revision without one keeps the tree that the checkpoint has.
    pub tree: Option<TreeUpload>,
}

impl Draft {
    /// The file or folder at `path`, under its own name. A link at `path` is followed. Blocks.
    pub fn of_path(path: &Path) -> Result<Self> {
        let path = path
            .canonicalize()
            .map_err(|cause| Error::io("read", path, cause))?;
        let refuse = |fault: &str| {
            Error::new(
                ErrorKind::Invalid,
                format!("cannot save {}: {fault}", path.display()),
            )
        };
        let name = path.file_name().and_then(|name| name.to_str());
        let (root, name) = path
            .parent()
            .zip(name)
            .ok_or_else(|| refuse("its name is missing or is not valid UTF-8"))?;
        let name = Key::new(name)?;
        let entries = walk(root, &name, |_| false).complete()?;
        // With `--keep`, an empty checkpoint would push out a real one.
        if !entries.iter().any(Entry::is_file) {
            return Err(refuse("it holds no file"));
        }
        Ok(Self {
            name,
            root: root.to_owned(),
            entries,
            ..Self::default()
        })
    }

    /// The files that the node `rank` has to send, under the paths that they get in the store.
    pub(crate) fn outgoing(&self, senders: &Senders, rank: u32) -> Vec<Outgoing> {
        let entries = self.all_entries().map(|(entry, _)| (&entry.path, entry));
        let entries: BTreeMap<_, _> = entries.collect();
        let files = outgoing(&self.root, entries.into_values());
        let rename = |file: Outgoing| {
            let path = senders.name_for(rank, &file.path)?;
            Some(Outgoing { path, ..file })
        };
        files.into_iter().filter_map(rename).collect()
    }

    /// Hashes the draft's files that are among `paths`.
    pub(crate) async fn hash(&self, paths: &BTreeSet<Key>) -> Result<Vec<(Key, Hash)>> {
        let entries = self.all_entries().map(|(entry, _)| entry);
        let files = outgoing(&self.root, entries.filter(|it| paths.contains(&it.path)));
        let hash = |file: Outgoing| {
            let (_, hash) = hash_file(&file.source.path)?;
            file.source.check().map(|()| (file.path, hash))
        };
        blocking(move || files.into_iter().map(hash).collect()).await
    }

    /// Every entry, with whether it is a companion.
    pub(crate) fn all_entries(&self) -> impl Iterator<Item = (&Entry, bool)> {
        let own = self.entries.iter().map(|entry| (entry, false));
        own.chain(self.companions.iter().map(|entry| (entry, true)))
    }
}

/// The files among `entries`, to be sent from below `root`.
pub(crate) fn outgoing<'a>(root: &Path, entries: impl Iterator<Item = &'a Entry>) -> Vec<Outgoing> {
    let outgoing = |entry: &Entry| Outgoing {
        path: entry.path.clone(),
        source: Source {
            path: root.join(&entry.path),
            stamp: entry.stamp,
            may_change: false,
        },
    };
    entries
        .filter(|entry| entry.is_file())
        .map(outgoing)
        .collect()
}
