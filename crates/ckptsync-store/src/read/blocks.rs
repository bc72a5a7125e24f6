//! A stored file as a row of blocks, each of which can be fetched and checked by itself.

use std::ops::Range;

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::{Buffer, PartHash, blocking};

use crate::damage::again_if_damaged;
use crate::manifest::StoredFile;
use crate::packed::PackedFile;
use crate::{Checkpoint, Store, paths};

/// The size of a block where no hash decides it.
const BLOCK: u64 = 4 << 20;
/// A plain file up to this size is checked as one block.
const LARGEST_WHOLE: u64 = 8 << 20;

pub(super) struct Blocks {
    store: Store,
    checkpoint: Checkpoint,
    /// The offset at which each block ends.
    ends: Vec<u64>,
    source: Source,
}

enum Source {
    /// An object, and the hash of each block unless they are not checked.
    Plain(Key, Option<Vec<PartHash>>),
    /// The numbers of each block's chunks.
    Packed(PackedFile, Vec<Range<usize>>),
}

impl Blocks {
    pub(super) async fn of(
        store: &Store,
        checkpoint: &Checkpoint,
        path: &Key,
        file: &StoredFile,
        is_checked: bool,
    ) -> Result<Self> {
        let found = match file.index_name() {
            Some(index) => PackedFile::open(store, index, file).await.map(of_packed),
            None => of_plain(store, paths::data(file.data).join(path), file, is_checked).await,
        };
        let (ends, source) = explained(store, checkpoint, found).await?;
        Ok(Self {
            store: store.clone(),
            checkpoint: checkpoint.clone(),
            ends,
            source,
        })
    }

    pub(super) fn size(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The block that has the byte at `offset`, or else the last.
    pub(super) fn number_at(&self, offset: u64) -> usize {
        let number = self.ends.partition_point(|end| *end <= offset);
        number.min(self.ends.len().saturating_sub(1))
    }

    pub(super) fn range(&self, number: usize) -> Range<u64> {
        number.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[number]
    }

    pub(super) async fn fetch(&self, number: usize) -> Result<Bytes> {
        let fetched = match &self.source {
            Source::Packed(file, chunks) => file
                .read(&self.store, chunks[number].clone())
                .await
                .map(Bytes::from),
            Source::Plain(key, hashes) => {
                let hash = hashes.as_ref().map(|it| it[number]);
                again_if_damaged(|| self.fetch_plain(key, self.range(number), hash)).await
            }
        };
        explained(&self.store, &self.checkpoint, fetched).await
    }

    async fn fetch_plain(
        &self,
        key: &Key,
        range: Range<u64>,
        hash: Option<PartHash>,
    ) -> Result<Bytes> {
        let (start, length, size) = (range.start, range.end - range.start, self.size());
        let check = |bytes: Buffer| {
            blocking(move || {
                let is_right = bytes.len() as u64 == length
                    && hash.is_none_or(|it| it == PartHash::of_bytes(start, &bytes, size));
                Ok(is_right.then(|| Bytes::from_owner(bytes.outside_the_budget())))
            })
        };
        let bytes = self
            .store
            .engine_to("read from")?
            .read_range(key, range, check)
            .await?;
        bytes.ok_or_else(|| self.store.damaged(key, "does not match its hash"))
    }
}

fn of_packed(file: PackedFile) -> (Vec<u64>, Source) {
    let (mut ends, mut numbers, mut end) = (Vec::<u64>::new(), Vec::<Range<usize>>::new(), 0);
    for (number, chunk) in file.chunks().iter().enumerate() {
        end += u64::from(chunk.length);
        if end - ends.last().unwrap_or(&0) >= BLOCK || number + 1 == file.chunks().len() {
            numbers.push(numbers.last().map_or(0, |it| it.end)..number + 1);
            ends.push(end);
        }
    }
    (ends, Source::Packed(file, numbers))
}

async fn of_plain(
    store: &Store,
    key: Key,
    file: &StoredFile,
    is_checked: bool,
) -> Result<(Vec<u64>, Source)> {
    let (engine, size) = (store.engine_to("read from")?, file.size);
    let recorded = file
        .blocks
        .as_ref()
        .and_then(|it| it.checked(size, file.hash));
    let (block, hashes) = match recorded {
        // The size decides how many blocks there are, so it must not be taken on trust.
        _ if !is_checked && engine.stat(&key).await?.size != size => {
            return Err(store.damaged(&key, format!("does not have {size} bytes")));
        }
        _ if !is_checked => (BLOCK, None),
        Some((block, hashes)) => (block, Some(hashes)),
        None if size <= LARGEST_WHOLE => (LARGEST_WHOLE, Some(vec![PartHash::Whole(file.hash)])),
        None => {
            tracing::info!(
                "{key} has no hashes of its blocks, so all of it is read once to check it"
            );
            let hash_blocks = || async {
                let blocks = engine.digest(&key, size).await?.blocks;
                let checked = blocks.and_then(|it| it.checked(size, file.hash));
                checked.ok_or_else(|| store.damaged(&key, "does not match its hash"))
            };
            let (block, hashes) = again_if_damaged(hash_blocks).await?;
            (block, Some(hashes))
        }
    };
    let ends = (1..=size.div_ceil(block)).map(|count| size.min(count * block));
    Ok((ends.collect(), Source::Plain(key, hashes)))
}

/// Tells a checkpoint that has been pruned from one that is damaged, and records the damage.
async fn explained<T>(store: &Store, checkpoint: &Checkpoint, read: Result<T>) -> Result<T> {
    let is_lost = |error: &Error| matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound);
    match read {
        Err(error) if is_lost(&error) => {
            let fault = Err::<(), _>(error.clone().with_kind(ErrorKind::Damaged));
            Err(store
                .record_health(checkpoint, fault)
                .await
                .err()
                .unwrap_or(error))
        }
        read => read,
    }
}
