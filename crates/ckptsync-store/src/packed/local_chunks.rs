//! The chunks that a local file is thought to have. Whatever is taken from it is checked afterwards.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use ckptsync_pack::{ChunkRef, Link};
use ckptsync_sync::Hash;
use ckptsync_tree::Stamp;

/// The hash and the offset of each chunk, by its tag and its length.
#[derive(Debug, Default)]
pub(super) struct LocalChunks(HashMap<(u32, u32), (Hash, u64)>);

/// A state of a chunk that a local file has.
#[derive(Clone, Copy)]
pub(super) struct LocalBase {
    pub(super) offset: u64,
    /// How many deltas lead from it to the chunk.
    pub(super) deltas: u8,
}

/// By device, inode and size, which stay the same when a file is renamed.
#[derive(Debug, Default)]
pub(super) struct ChunksOfFiles(HashMap<(u64, u64, u64), LocalChunks>);

impl LocalChunks {
    pub(super) fn of(chunks: impl IntoIterator<Item = (Hash, Range<u64>)>) -> Self {
        let entry = |(hash, range): (Hash, Range<u64>)| {
            let length = (range.end - range.start) as u32;
            ((Link::tag_of(&hash), length), (hash, range.start))
        };
        Self(chunks.into_iter().map(entry).collect())
    }

    pub(super) fn latest_state_of(&self, chunk: &ChunkRef) -> Option<LocalBase> {
        let find = |tag| self.0.get(&(tag, chunk.length));
        let same = find(Link::tag_of(&chunk.hash)).filter(|(hash, _)| *hash == chunk.hash);
        let mut links = (1..).zip(chunk.links()).filter(|(_, link)| link.tag != 0);
        let earlier = || links.find_map(|(deltas, link)| Some((deltas, find(link.tag)?)));
        let (deltas, &(_, offset)) = same.map(|it| (0, it)).or_else(earlier)?;
        Some(LocalBase { offset, deltas })
    }
}

impl ChunksOfFiles {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn insert(&mut self, path: &Path, chunks: LocalChunks) {
        self.0.extend(identity(path).map(|file| (file, chunks)));
    }

    pub(super) fn take(&mut self, path: &Path) -> Option<LocalChunks> {
        self.0.remove(&identity(path)?)
    }
}

fn identity(path: &Path) -> Option<(u64, u64, u64)> {
    let stamp = Stamp::of(&path.metadata().ok()?);
    Some((stamp.device, stamp.inode, stamp.size))
}
