//! Merges the nodes' offers into a checkpoint's earlier entries, and decides which node sends each
//! file. These are pure functions.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::Hash;
use ckptsync_tree::EntryKind;
use serde::{Deserialize, Serialize};

use crate::Draft;
use crate::id::Version;
use crate::manifest::{Content, Manifest, Ranks, StoredEntry, StoredFile, TreeRef};
use crate::packed::Name;

/// An entry that a node has, and has not sent yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Offered {
    pub(crate) path: Key,
    kind: Kind,
    mode: u32,
    mtime_ns: i64,
    companion: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    File(u64),
    Folder,
    Symlink(String),
}

impl Offered {
    pub(crate) fn all_of(draft: &Draft) -> Vec<Self> {
        let offered = draft.all_entries().map(|(entry, companion)| Self {
            path: entry.path.clone(),
            kind: match &entry.kind {
                EntryKind::File => Kind::File(entry.stamp.size),
                EntryKind::Folder => Kind::Folder,
                EntryKind::Symlink(target) => Kind::Symlink(target.clone()),
            },
            mode: entry.mode,
            mtime_ns: entry.stamp.mtime_ns,
            companion,
        });
        offered.collect()
    }
}

/// What goes into one version.
#[derive(Debug)]
pub(crate) struct Offers {
    /// How many nodes saved the checkpoint.
    pub(crate) nodes: u32,
    /// For a revision, the entries of the previous version.
    base: Vec<StoredEntry>,
    /// Whether the ranks in `base` refer to the same nodes as the offers do.
    is_same_job: bool,
    pub(crate) by_rank: BTreeMap<u32, Vec<Offered>>,
    /// The hashes of the files that [`Self::to_compare`] names. A file without a hash is treated as
    /// different from all others.
    pub(crate) hashes: HashMap<(u32, Key), Hash>,
    /// The other nodes that will send a tree, each with the indexes that it builds on.
    pub(crate) trees: BTreeMap<u32, Vec<Name>>,
    /// The trees of the version before, for a revision.
    pub(crate) earlier_trees: Option<Vec<TreeRef>>,
}

/// Who sends the paths that more than one node has: each sender's rank, and how many times
/// [`conflict_name`] applies. Any other path is sent by the node that has it, under its own name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Senders(BTreeMap<Key, Vec<(u32, u8)>>);

impl Senders {
    /// The path under which `rank` sends its file `path`, if it does.
    pub(crate) fn name_for(&self, rank: u32, path: &Key) -> Option<Key> {
        let Some(senders) = self.0.get(path) else {
            return Some(path.clone());
        };
        let (_, times) = senders.iter().find(|(sender, _)| *sender == rank)?;
        Some((0..*times).fold(path.clone(), |path, _| conflict_name(&path, rank)))
    }
}

pub(crate) struct Merged {
    /// In the order of their paths. The files that are to be sent have no hash yet.
    pub(crate) entries: Vec<StoredEntry>,
    pub(crate) senders: Senders,
    /// The nodes that have anything to send.
    pub(crate) sending: BTreeSet<u32>,
}

/// Where a node's file goes if another node has different bytes under its path.
fn conflict_name(path: &Key, rank: u32) -> Key {
    Key::new(format!("{path}.node-{rank}")).unwrap_or_else(|_| path.clone())
}

impl Offers {
    /// Starts with node 0's offer in a job of `nodes` nodes, for a new checkpoint or a revision of
    /// `base`.
    pub(crate) fn of(draft: &Draft, nodes: u32, base: Option<Manifest>) -> Self {
        Self {
            nodes: base.as_ref().map_or(nodes, |base| base.nodes),
            is_same_job: base.as_ref().is_none_or(|base| base.nodes == nodes),
            trees: BTreeMap::new(),
            earlier_trees: base.as_ref().and_then(|base| base.trees.clone()),
            base: base.map(|base| base.entries).unwrap_or_default(),
            by_rank: BTreeMap::from([(0, Offered::all_of(draft))]),
            hashes: HashMap::new(),
        }
    }

    /// The files that may equal another node's, and the ranks that have to hash them.
    pub(crate) fn to_compare(&self) -> (BTreeSet<Key>, BTreeSet<u32>) {
        let mut holders: HashMap<(&Key, u64), BTreeSet<u32>> = HashMap::new();
        for entry in &self.base {
            if let Some(file) = entry.file() {
                let place = holders.entry((entry.path_in_dir(), file.size));
                place.or_default().extend(entry.ranks.iter());
            }
        }
        let files = self.all().filter_map(|(rank, offered)| match offered.kind {
            Kind::File(size) => Some((rank, &offered.path, size)),
            _ => None,
        });
        let files: Vec<_> = files.collect();
        for &(rank, path, size) in &files {
            holders.entry((path, size)).or_default().insert(rank);
        }
        let shared = files
            .into_iter()
            .filter(|&(_, path, size)| holders[&(path, size)].len() > 1);
        shared.map(|(rank, path, _)| (path.clone(), rank)).unzip()
    }

    fn all(&self) -> impl Iterator<Item = (u32, &Offered)> {
        let by_rank = self.by_rank.iter();
        by_rank.flat_map(|(&rank, entries)| entries.iter().map(move |offered| (rank, offered)))
    }

    pub(crate) fn merge(mut self, version: Version) -> Result<Merged> {
        let mut copies: BTreeMap<Key, Vec<Copy>> = BTreeMap::new();
        for entry in std::mem::take(&mut self.base) {
            let hash = entry.file().map(|file| file.hash);
            let place = copies.entry(entry.path_in_dir().clone());
            place.or_default().push(Copy { entry, hash });
        }
        let mut offers: BTreeMap<&Key, BTreeMap<u32, &Offered>> = BTreeMap::new();
        for (rank, offered) in self.all() {
            offers
                .entry(&offered.path)
                .or_default()
                .insert(rank, offered);
        }
        let (mut senders, mut sending) = (Senders::default(), BTreeSet::new());
        for (path, offers) in offers {
            let copies = copies.entry(path.clone()).or_default();
            // Node 0's copy is the default for every node, so its new copy replaces its old one
            // entirely.
            copies.retain_mut(|copy| {
                let ranks = &mut copy.entry.ranks;
                self.is_same_job
                    && !(offers.contains_key(&0) && ranks.contains(0))
                    && ranks.retain(|rank| !offers.contains_key(&rank))
            });
            let is_alone = copies.is_empty() && offers.len() == 1;
            let mut chosen = Vec::new();
            for (rank, offered) in offers {
                let hash = self.hashes.get(&(rank, path.clone())).copied();
                let times = place(copies, Copy::of(offered, rank, hash, version), rank)?;
                chosen.extend(times.map(|times| (rank, times)));
            }
            sending.extend(chosen.iter().map(|(rank, _)| *rank));
            if !is_alone && copies.iter().any(|copy| copy.entry.file().is_some()) {
                senders.0.insert(path.clone(), chosen);
            }
        }
        let entries = copies.into_values().flatten().map(|copy| copy.entry);
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Merged {
            entries,
            senders,
            sending,
        })
    }
}

/// One of the distinct files, folders or links that the nodes have at one path.
struct Copy {
    entry: StoredEntry,
    hash: Option<Hash>,
}

impl Copy {
    fn of(offered: &Offered, rank: u32, hash: Option<Hash>, version: Version) -> Self {
        let (content, ranks) = match &offered.kind {
            Kind::File(size) => (Content::File(StoredFile::unsent(*size, version)), rank),
            Kind::Symlink(target) => (Content::Symlink(target.clone()), rank),
            Kind::Folder => (Content::Folder, 0),
        };
        let entry = StoredEntry {
            path: offered.path.clone(),
            content,
            mode: offered.mode & 0o777,
            mtime_ns: offered.mtime_ns,
            companion: offered.companion,
            ranks: Ranks::only(ranks),
            instead_of: None,
            stored_as: None,
        };
        Self { entry, hash }
    }

    fn equals(&self, other: &Self) -> bool {
        match (&self.entry.content, &other.entry.content) {
            (Content::File(_), Content::File(_)) => self.hash.is_some() && self.hash == other.hash,
            (own, theirs) => own == theirs,
        }
    }
}

/// Adds `new` to the copies of its path. If it is a file to send, returns how many times
/// [`conflict_name`] was applied to its path.
fn place(copies: &mut Vec<Copy>, mut new: Copy, rank: u32) -> Result<Option<u8>> {
    let is_folder = |copy: &Copy| copy.entry.content == Content::Folder;
    if copies.iter().any(|copy| is_folder(copy) != is_folder(&new)) {
        let message = format!(
            "{} is a folder on one node but not on another; one of them is node {rank}",
            new.entry.path
        );
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    let is_taken = |path: &Key| copies.iter().any(|copy| copy.entry.path == *path);
    let (path, mut times) = (new.entry.path.clone(), 0);
    while is_taken(&new.entry.path) && times < u8::MAX {
        (new.entry.path, times) = (conflict_name(&new.entry.path, rank), times + 1);
    }
    let same = copies.iter_mut().find(|copy| copy.equals(&new));
    if let Some(same) = same.filter(|_| times > 0) {
        if !is_folder(same) {
            same.entry.ranks.insert(rank);
        }
        return Ok(None);
    }
    new.entry.instead_of = (times > 0).then_some(path);
    let is_file = new.entry.file().is_some();
    copies.push(new);
    Ok(is_file.then_some(times))
}
