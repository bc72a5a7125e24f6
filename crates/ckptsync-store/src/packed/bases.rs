//! The indexes that an upload builds on, and the chunks that it need not send because of them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use ckptsync_core::{ErrorKind, Key, Result};
use ckptsync_pack::{Chain, ChunkRef, Index, Place};
use ckptsync_sync::Hash;
use futures::{StreamExt, TryStreamExt, stream};

use super::Packing;
use super::inventory::Inventory;
use super::names::Name;
use super::similar::longest_common_start;
use crate::id::Version;
use crate::store::each;
use crate::{Catalog, Store, paths};

/// How many of the newest packed checkpoints an upload builds on. Each costs a few requests.
const CHECKPOINTS: usize = 8;
/// A node skips an index that would take its bases past about this many chunks, unless the index
/// belongs to the newest checkpoint or to the last of the same series. That bounds the memory for known chunks.
const CHUNKS_A_NODE: u64 = 1 << 20;
/// A chunk with a long chain takes about this many times the memory of one without.
const CHAIN_WEIGHT: u64 = 8;
const INDEXES_AT_ONCE: usize = 4;

/// The indexes to build on, newest first. They must be in the upload's record before any is used.
/// `path` is in the new checkpoint, and shows which earlier one is of the same trial and series.
pub(crate) fn choose_bases(catalog: &Catalog, packing: &Packing, path: Option<&Key>) -> Vec<Name> {
    let room = CHUNKS_A_NODE * packing.geometry.chunk as u64;
    let view = &catalog.view;
    let whole = catalog.checkpoints.iter().rev().filter(|it| !it.damaged);
    let summaries = whole.filter_map(|it| Some((&it.name, view.summary(it.version)?)));
    let packed = summaries.filter(|(_, summary)| !summary.indexes.is_empty());
    let names = packed.clone().map(|(name, _)| name);
    let predecessor = path.and_then(|path| longest_common_start(path, names));
    let (mut bases, mut covered) = (Vec::new(), HashMap::<u32, u64>::new());
    for (age, (_, summary)) in packed.enumerate() {
        let is_required = age == 0 || Some(age) == predecessor;
        if age >= CHECKPOINTS && !is_required {
            continue;
        }
        for (&name, &bytes) in &summary.indexes {
            let covered = covered.entry(name.item.rank).or_default();
            let weight = if summary.has_deltas { CHAIN_WEIGHT } else { 1 };
            let with_it = covered.saturating_add(bytes.saturating_mul(weight));
            if (is_required || with_it <= room) && !view.is_damaged(name.version) {
                *covered = with_it;
                bases.push(name);
            }
        }
    }
    bases
}

/// Chunks that are in the store.
#[derive(Debug, Default)]
pub(super) struct KnownChunks {
    /// The packs that the numbers in the places refer to.
    pub(super) packs: Vec<Name>,
    chunks: HashMap<Hash, (Place, Option<Box<Chain>>)>,
    /// The hash and the range of each chunk, for the files that were asked for.
    files: HashMap<Hash, Vec<(Hash, Range<u64>)>>,
}

impl Store {
    /// The chunks in the `bases` that the node `rank` wrote. If each node read every node's
    /// indexes, the number of requests would grow with the square of the number of nodes. It also notes
    /// how the `files` with these hashes were cut.
    pub(super) async fn known_chunks(
        &self,
        bases: &[Name],
        rank: u32,
        files: HashSet<Hash>,
    ) -> Result<KnownChunks> {
        let mut bases = bases.to_vec();
        bases.retain(|name| name.item.rank == rank);
        let committed = self.still_committed(&bases).await?;
        bases.retain(|name| committed.contains(&name.version));

        let read = |name| async move {
            match self.read_index(name).await {
                Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound) => {
                    tracing::warn!("{error}; what it lists is sent again");
                    Ok(Default::default())
                }
                index => index,
            }
        };
        // All indexes are read before any is used, because a request that is not polled would time
        // out.
        let indexes = stream::iter(bases).map(read).buffered(INDEXES_AT_ONCE);
        let indexes: Vec<(Index, Vec<Name>)> = indexes.boxed().try_collect().await?;

        // Check that the packs exist. A missing or truncated one would otherwise damage every later
        // checkpoint.
        let packs = indexes.iter().flat_map(|(_, packs)| packs);
        let folders: BTreeSet<Key> = packs.map(|pack| pack.folder()).collect();
        let list = |folder: Key| async move { self.inventory(&folder).await };
        let mut present = Inventory::default();
        for listed in each(folders.into_iter().collect(), list).await? {
            present.packs.extend(listed.packs);
        }
        self.compute(move || Ok(KnownChunks::of(indexes, &present, &files)))
            .await
    }

    /// The versions of `bases` whose manifests still exist. Whoever removes one of these from now
    /// on will see our record, and will keep its indexes.
    async fn still_committed(&self, bases: &[Name]) -> Result<BTreeSet<Version>> {
        let versions: BTreeSet<Version> = bases.iter().map(|name| name.version).collect();
        let look = |version| async move {
            match self.engine()?.stat(&paths::manifest(version)).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                found => found.map(|_| Some(version)),
            }
        };
        let found = each(versions.into_iter().collect(), look).await?;
        Ok(found.into_iter().flatten().collect())
    }
}

impl KnownChunks {
    /// Where a chunk was stored twice, the first index wins.
    fn of(indexes: Vec<(Index, Vec<Name>)>, present: &Inventory, wanted: &HashSet<Hash>) -> Self {
        let numbers: BTreeMap<&Name, _> = present
            .packs
            .iter()
            .zip(0..)
            .map(|((name, pack), number)| (name, (pack, number)))
            .collect();
        let (mut chunks, mut files) = (HashMap::new(), HashMap::new());
        for (index, packs) in indexes {
            let packs: Vec<_> = packs.iter().map(|name| numbers.get(name)).collect();
            let renumber = |place: &mut Place| match packs[place.pack as usize] {
                Some(&(listed, number)) => {
                    place.pack = number;
                    listed.seems_to_hold(place.range().end)
                }
                None => false,
            };
            for recipe in index.recipes {
                if wanted.contains(&recipe.file) {
                    let cuts = || recipe.cuts().collect();
                    files.entry(recipe.file).or_insert_with(cuts);
                }
                for mut chunk in recipe.chunks {
                    if chunk.places_mut().all(renumber) {
                        let stored = (chunk.place, chunk.chain);
                        chunks.entry(chunk.hash).or_insert(stored);
                    }
                }
            }
        }
        Self {
            packs: present.packs.keys().copied().collect(),
            chunks,
            files,
        }
    }

    pub(super) fn get(&self, hash: Hash, length: u32) -> Option<ChunkRef> {
        let (place, chain) = self.chunks.get(&hash)?.clone();
        Some(ChunkRef {
            hash,
            length,
            place,
            chain,
        })
    }

    pub(super) fn cuts_of(&self, file: &Hash) -> Option<&[(Hash, Range<u64>)]> {
        self.files.get(file).map(Vec::as_slice)
    }
}
