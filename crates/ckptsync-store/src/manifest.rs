//! The manifest, which commits one version of a checkpoint. It is untrusted input, so it is checked
//! before it is used.

mod ranks;
mod tree_ref;

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::{BlockHashes, Digest, Hash};
use ckptsync_tree::is_work_dir_name;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::envelope::{self, damaged};
use crate::id::Version;
use crate::lineage::Lineage;
use crate::metrics::MetricsJson;
use crate::packed::{Name, ShareItem};
pub(crate) use ranks::Ranks;
pub(crate) use tree_ref::{TreeRef, hex};

/// The most files, folders and links in one checkpoint.
pub(crate) const MAX_ENTRIES: usize = 2_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) version: Version,
    pub(crate) by: Author,
    pub(crate) created: Timestamp,
    pub(crate) name: Key,
    pub(crate) step: Option<u64>,
    pub(crate) metrics: MetricsJson,
    pub(crate) best: Option<Key>,
    /// The `--best` that the checkpoint was first committed under. A revision keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) score: Option<String>,
    pub(crate) origin: Option<String>,
    #[serde(default, skip_serializing_if = "is_none")]
    pub(crate) lineage: Lineage,
    /// How many nodes the job had.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub(crate) nodes: u32,
    /// At most one for each node. It is absent if the manifest is by `save`, or by a version of
    /// ckptsync that records no trees.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trees: Option<Vec<TreeRef>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) copy_of: Option<Original>,
    /// In the byte order of their paths.
    pub(crate) entries: Vec<StoredEntry>,
}

/// The version in another store that a manifest was copied from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Original {
    pub(crate) store: String,
    pub(crate) version: Version,
    /// The identity in that store's heartbeat, which tells apart two runs that have had its prefix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<u32>,
    /// Whether `run --from` made the copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) start: bool,
}

fn is_none(lineage: &Lineage) -> bool {
    lineage == Lineage::NONE
}

fn one() -> u32 {
    1
}

fn is_one(count: &u32) -> bool {
    *count == 1
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Author {
    /// The holder of the version's epoch. A later epoch can make this void.
    Writer,
    /// `save`, `copy` or `rollback`. No later epoch makes this void.
    Save,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "EntryJson", try_from = "EntryJson")]
pub(crate) struct StoredEntry {
    pub(crate) path: Key,
    pub(crate) content: Content,
    pub(crate) mode: u32,
    pub(crate) mtime_ns: i64,
    /// Whether it is outside the checkpoint itself, as a `latest` pointer is.
    pub(crate) companion: bool,
    pub(crate) ranks: Ranks,
    /// Its original path, if it was renamed because another node had different bytes there.
    pub(crate) instead_of: Option<Key>,
    /// Its path in the store, after a restore has changed `path` back to the original. This field
    /// is never stored.
    pub(crate) stored_as: Option<Key>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Content {
    File(StoredFile),
    Folder,
    Symlink(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredFile {
    pub(crate) size: u64,
    pub(crate) hash: Hash,
    /// They let a reader check a part of a large plain file.
    pub(crate) blocks: Option<Box<BlockHashes>>,
    /// The version that stored it.
    pub(crate) data: Version,
    /// The index of that version that lists its chunks. Without an index, the file is in the data
    /// folder.
    pub(crate) index: Option<ShareItem>,
    /// Whether it was saved in the delta layout.
    pub(crate) is_delta: bool,
}

impl StoredFile {
    /// A placeholder for a file that has not been sent yet.
    pub(crate) fn unsent(size: u64, data: Version) -> Self {
        let hash = Hash::from_bytes([0; 32]);
        Self::plain(size, hash, data)
    }

    pub(crate) fn plain(size: u64, digest: impl Into<Digest>, data: Version) -> Self {
        let Digest { hash, blocks } = digest.into();
        Self {
            size,
            hash,
            blocks: blocks.map(Box::new),
            data,
            index: None,
            is_delta: false,
        }
    }

    /// The index that lists its chunks, if it is packed.
    pub(crate) fn index_name(&self) -> Option<Name> {
        let version = self.data;
        self.index.map(|item| Name { version, item })
    }
}

impl Manifest {
    pub(crate) fn encode(&self) -> Result<Bytes> {
        let is_packed = self.files().any(|(_, file)| file.index.is_some());
        let features = [
            is_packed.then_some(envelope::PACKED),
            self.has_deltas().then_some(envelope::DELTA),
            (!self.lineage.needs.is_empty()).then_some(envelope::NEEDS),
        ];
        envelope::seal(self, &Vec::from_iter(features.into_iter().flatten()))
    }

    pub(crate) fn has_deltas(&self) -> bool {
        self.files().any(|(_, file)| file.is_delta)
    }

    /// Reads the manifest that was found under the name `version`.
    pub(crate) fn decode(bytes: &[u8], version: Version) -> Result<Self> {
        /// Counts the entries without keeping them.
        #[derive(Deserialize)]
        struct Counted {
            entries: Vec<IgnoredAny>,
        }

        envelope::check(bytes)?;
        let count = envelope::parse::<Counted>(bytes)?.entries.len();
        check_count(count).map_err(|error| damaged(&error.to_string()))?;
        let manifest: Self = envelope::parse(bytes)?;
        if manifest.version != version {
            return Err(damaged(&format!("it belongs to {}", manifest.version)));
        }
        manifest
            .check()
            .map_err(|error| damaged(&error.to_string()))?;
        Ok(manifest)
    }

    /// Refuses entries that could not have come from a real folder. [`Key`] has already refused
    /// `..` and the like.
    pub(crate) fn check(&self) -> Result<()> {
        check_count(self.entries.len())?;
        let refuse = |entry: &StoredEntry, fault: &str| {
            Err(Error::new(
                ErrorKind::Invalid,
                format!("the entry {:?} {fault}", entry.path.as_str()),
            ))
        };
        if let Some(pair) = self
            .entries
            .windows(2)
            .find(|pair| pair[0].path >= pair[1].path)
        {
            return refuse(&pair[1], "is repeated or out of order");
        }
        for entry in &self.entries {
            if entry.path.as_str().split('/').any(is_work_dir_name) {
                return refuse(entry, "is in a work folder");
            }
            if let Some(path) = &entry.instead_of
                && (entry.content == Content::Folder || path.parent() != entry.path.parent())
            {
                return refuse(entry, "has an invalid `instead_of`");
            }
            let parent = entry
                .path
                .as_str()
                .rsplit_once('/')
                .and_then(|(parent, _)| self.entry(parent));
            let in_folder = parent.is_some_and(|parent| parent.content == Content::Folder);
            if !in_folder && self.top_of(entry).path != entry.path {
                return refuse(
                    entry,
                    "is below a link or a file, or its folder is not listed",
                );
            }
            match &entry.content {
                Content::File(file)
                    if file.data.id != self.version.id || file.data > self.version =>
                {
                    return refuse(entry, "has its bytes in another checkpoint");
                }
                Content::Symlink(target) if target.is_empty() || target.contains('\0') => {
                    return refuse(entry, "is a link with an empty or invalid target");
                }
                _ => {}
            }
        }
        let is_named = |entry: &StoredEntry| entry.path.as_str().starts_with(self.name.as_str());
        if !self.entries.iter().any(is_named) {
            let message = format!("it has no entries under its name, {}", self.name);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(())
    }

    pub(crate) fn entry(&self, path: &str) -> Option<&StoredEntry> {
        let index = self
            .entries
            .binary_search_by(|entry| entry.path.as_str().cmp(path));
        index.ok().map(|index| &self.entries[index])
    }

    /// The outermost entry that is `entry` or holds it. A restore renames these into place.
    pub(crate) fn top_of<'a>(&'a self, entry: &'a StoredEntry) -> &'a StoredEntry {
        let path = entry.path.as_str();
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        folders
            .find_map(|folder| self.entry(folder))
            .unwrap_or(entry)
    }

    /// Keeps only the outermost entries that are `wanted`, with everything below them.
    pub(crate) fn retain_tops(&mut self, wanted: impl Fn(&StoredEntry) -> bool) {
        let kept = self.entries.iter().map(|entry| wanted(self.top_of(entry)));
        let mut kept = kept.collect::<Vec<_>>().into_iter();
        self.entries.retain(|_| kept.next() == Some(true));
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = (&Key, &StoredFile)> {
        self.entries
            .iter()
            .filter_map(|entry| Some((&entry.path, entry.file()?)))
    }

    /// The paths in this version's own data folder.
    pub(crate) fn own_files(&self) -> Vec<Key> {
        let plain = self.files().filter(|(_, file)| file.index.is_none());
        let own = plain.filter(|(_, file)| file.data == self.version);
        let trees = self
            .trees
            .iter()
            .flatten()
            .filter(|it| it.data == self.version);
        own.map(|(path, _)| path.clone())
            .chain(trees.filter_map(TreeRef::archive))
            .collect()
    }
}

pub(crate) fn check_count(entries: usize) -> Result<()> {
    if entries > MAX_ENTRIES {
        let message = format!("it has {entries} entries, and the limit is {MAX_ENTRIES}");
        return Err(
            Error::new(ErrorKind::Invalid, message).with_hint("put small files in an archive")
        );
    }
    Ok(())
}

impl StoredEntry {
    /// A file without attributes, which a node uses to report an upload to node 0.
    pub(crate) fn bare(path: Key, file: StoredFile) -> Self {
        Self {
            path,
            content: Content::File(file),
            mode: 0,
            mtime_ns: 0,
            companion: false,
            ranks: Ranks::default(),
            instead_of: None,
            stored_as: None,
        }
    }

    /// The path that it had in DIR on the nodes that saved it.
    pub(crate) fn path_in_dir(&self) -> &Key {
        self.instead_of.as_ref().unwrap_or(&self.path)
    }

    pub(crate) fn file(&self) -> Option<&StoredFile> {
        match &self.content {
            Content::File(file) => Some(file),
            _ => None,
        }
    }
}

/// An entry as it is stored. It is flat because serde buffers tagged enums, which is slow for a
/// million entries.
#[derive(Serialize, Deserialize)]
struct EntryJson {
    path: Key,
    kind: Kind,
    mode: u32,
    mtime_ns: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blake3: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blocks: Option<Box<BlockHashes>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<ShareItem>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    delta: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    companion: bool,
    #[serde(default, skip_serializing_if = "Ranks::is_node_0_alone")]
    ranks: Ranks,
    #[serde(skip_serializing_if = "Option::is_none")]
    instead_of: Option<Key>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    File,
    Folder,
    Symlink,
}

impl From<StoredEntry> for EntryJson {
    fn from(entry: StoredEntry) -> Self {
        let (kind, file, target) = match entry.content {
            Content::File(file) => (Kind::File, Some(file), None),
            Content::Folder => (Kind::Folder, None, None),
            Content::Symlink(target) => (Kind::Symlink, None, Some(target)),
        };
        Self {
            path: entry.path,
            kind,
            mode: entry.mode,
            mtime_ns: entry.mtime_ns,
            size: file.as_ref().map(|file| file.size),
            blake3: file.as_ref().map(|file| file.hash.to_string()),
            data: file.as_ref().map(|file| file.data),
            index: file.as_ref().and_then(|file| file.index),
            delta: file.as_ref().is_some_and(|file| file.is_delta),
            blocks: file.and_then(|file| file.blocks),
            target,
            companion: entry.companion,
            ranks: entry.ranks,
            instead_of: entry.instead_of,
        }
    }
}

impl TryFrom<EntryJson> for StoredEntry {
    type Error = String;

    fn try_from(json: EntryJson) -> Result<Self, String> {
        let content = || {
            Some(match json.kind {
                Kind::File => Content::File(StoredFile {
                    size: json.size?,
                    hash: Hash::from_hex(json.blake3?).ok()?,
                    blocks: json.blocks,
                    data: json.data?,
                    index: json.index,
                    is_delta: json.delta,
                }),
                Kind::Folder => Content::Folder,
                Kind::Symlink => Content::Symlink(json.target?),
            })
        };
        Ok(Self {
            content: content().ok_or_else(|| format!("the entry {} is incomplete", json.path))?,
            path: json.path,
            mode: json.mode & 0o777,
            mtime_ns: json.mtime_ns,
            companion: json.companion,
            ranks: json.ranks,
            instead_of: json.instead_of,
            stored_as: None,
        })
    }
}

#[cfg(test)]
mod mutations;
