//! The indexes that an upload builds on, and the chunks that it need not send because of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ckptsync_core::{ErrorKind, Key, Result};
use ckptsync_pack::{Index, Place};
use ckptsync_sync::Hash;
use futures::{StreamExt, TryStreamExt, stream};

use super::Packing;
use super::inventory::Inventory;
use super::names::Name;
use crate::id::Version;
use crate::store::each;
use crate::{Catalog, Store, paths};

/// How many of the newest packed checkpoints an upload builds on. Each costs a few requests.
const CHECKPOINTS: usize = 8;
/// A node skips an index that would take its bases past about this many chunks, unless the index
/// belongs to the newest checkpoint. That bounds the memory for known chunks.
const CHUNKS_A_NODE: u64 = 1 << 20;
const INDEXES_AT_ONCE: usize = 4;

/// The indexes to build on, newest first. They must be in the upload's record before any is used.
pub(crate) fn choose_bases(catalog: &Catalog, packing: &Packing) -> Vec<Name> {
    let room = CHUNKS_A_NODE * packing.geometry.chunk as u64;
    let view = &catalog.view;
    let whole = catalog.checkpoints.iter().rev().filter(|it| !it.damaged);
    let summaries = whole.filter_map(|checkpoint| view.summary(checkpoint.version));
    let packed = summaries.filter(|summary| !summary.indexes.is_empty());
    let (mut bases, mut covered) = (Vec::new(), HashMap::<u32, u64>::new());
    for (age, summary) in packed.take(CHECKPOINTS).enumerate() {
        for (&name, &bytes) in &summary.indexes {
            let covered = covered.entry(name.item.rank).or_default();
            let with_it = covered.saturating_add(bytes);
            if (age == 0 || with_it <= room) && !view.is_damaged(name.version) {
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
    /// The packs that the numbers in `places` refer to.
    pub(super) packs: Vec<Name>,
    pub(super) places: HashMap<Hash, Place>,
}

impl Store {
    /// The chunks in the `bases` that the node `rank` wrote. If each node read every node's
    /// indexes, the number of requests would grow with the square of the number of nodes.
    pub(super) async fn known_chunks(&self, bases: &[Name], rank: u32) -> Result<KnownChunks> {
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
        self.compute(move || Ok(KnownChunks::of(indexes, &present)))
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
    pub(super) fn of(indexes: Vec<(Index, Vec<Name>)>, present: &Inventory) -> Self {
        let numbers: BTreeMap<&Name, _> = present
            .packs
            .iter()
            .zip(0..)
            .map(|((name, pack), number)| (name, (pack, number)))
            .collect();
        let mut places = HashMap::new();
        for (index, packs) in indexes {
            let packs: Vec<_> = packs.iter().map(|name| numbers.get(name)).collect();
            for chunk in index.chunks() {
                if let Some(&(listed, pack)) = packs[chunk.place.pack as usize]
                    && listed.seems_to_hold(chunk.place.range().end)
                {
                    let place = Place {
                        pack,
                        ..chunk.place
                    };
                    places.entry(chunk.hash).or_insert(place);
                }
            }
        }
        Self {
            packs: present.packs.keys().copied().collect(),
            places,
        }
    }
}
