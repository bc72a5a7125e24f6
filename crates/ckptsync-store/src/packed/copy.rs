//! Copies an index to another version, with those of its packs whose chunks the target lacks. A pack is
//! copied whole and under a new name, so that a server can do it without us.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ckptsync_core::{ErrorKind, Result};
use ckptsync_pack::{Chain, ChunkRef, Fault, Index, MAX_PACK, Unpacker, frames};
use ckptsync_sync::{Buffer, CopiedObject, Hash, Meter};

use super::bases::KnownChunks;
use super::inventory::Inventory;
use super::names::{Name, PackCopy, ShareItem};
use crate::Store;
use crate::damage::again_if_damaged;
use crate::id::Version;
use crate::share::MultipartLog;
use crate::store::each;

/// Copies the packed data of one version.
pub(crate) struct PackCopier<'a> {
    from: &'a Store,
    to: &'a Store,
    version: Version,
    nonce: u32,
    /// The indexes that the version's record names.
    bases: Vec<Name>,
    log: Arc<MultipartLog>,
    /// What each node's bases have.
    known: HashMap<u32, KnownChunks>,
    /// The numbers that the source's indexes and packs have in the target.
    indexes: HashMap<Name, u32>,
    packs: HashMap<Name, u32>,
    copied_packs: HashSet<Name>,
    /// The size of what has been written.
    pub(crate) bytes: u64,
}

impl<'a> PackCopier<'a> {
    pub(crate) fn new(
        from: &'a Store,
        to: &'a Store,
        version: Version,
        bases: Vec<Name>,
        log: Arc<MultipartLog>,
    ) -> Self {
        Self {
            from,
            to,
            version,
            nonce: to.random(),
            bases,
            log,
            known: HashMap::new(),
            indexes: HashMap::new(),
            packs: HashMap::new(),
            copied_packs: HashSet::new(),
            bytes: 0,
        }
    }

    /// The name that the source's `index` has in the target.
    pub(crate) fn name_for(&mut self, index: Name) -> Name {
        let next = self.indexes.len() as u32;
        let number = *self.indexes.entry(index).or_insert(next);
        self.renamed(index, number)
    }

    fn name_for_pack(&mut self, pack: Name) -> Name {
        let next = self.packs.len() as u32;
        let number = *self.packs.entry(pack).or_insert(next);
        self.renamed(pack, number)
    }

    fn renamed(&self, original: Name, number: u32) -> Name {
        let (version, nonce, rank) = (self.version, self.nonce, original.item.rank);
        let item = ShareItem {
            rank,
            nonce,
            number,
        };
        Name { version, item }
    }

    /// Copies the recipes of the `files` with these hashes, or all recipes.
    pub(crate) async fn copy_index(
        &mut self,
        name: Name,
        files: Option<HashSet<Hash>>,
        meter: &Meter,
    ) -> Result<()> {
        let (Index { mut recipes, .. }, packs) = match self.from.read_index(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(self.from.damaged(&name.index(), "is missing"));
            }
            index => index?,
        };
        if let Some(mut lacking) = files {
            recipes.retain(|it| lacking.remove(&it.file));
            if !lacking.is_empty() {
                return Err(self
                    .from
                    .damaged(&name.index(), "does not list all of its files"));
            }
        }
        let rank = name.item.rank;
        let known = match self.known.remove(&rank) {
            Some(known) => known,
            None => {
                self.to
                    .known_chunks(&self.bases, rank, HashSet::new())
                    .await?
            }
        };
        let (mut numbers, mut wanted) = (BTreeMap::new(), BTreeMap::<Name, BTreeSet<u32>>::new());
        for chunk in recipes.iter_mut().flat_map(|it| &mut it.chunks) {
            let own_frames = reuse(chunk, &known);
            for (number, place) in chunk.places_mut().enumerate() {
                let pack = if number < own_frames {
                    let pack = packs[place.pack as usize];
                    wanted.entry(pack).or_default().insert(place.offset);
                    self.name_for_pack(pack)
                } else {
                    known.packs[place.pack as usize]
                };
                let next = numbers.len() as u32;
                place.pack = *numbers.entry(pack).or_insert(next);
            }
        }
        self.known.insert(rank, known);
        wanted.retain(|pack, _| !self.copied_packs.contains(pack));
        self.copy_packs(wanted).await?;
        // The packs of a version that is gone may have been thinned of its chunks.
        self.from.check_committed(name.version).await?;

        meter.add(recipes.iter().map(|it| it.size()).sum());
        let mut packs = Vec::from_iter(numbers);
        packs.sort_by_key(|(_, number)| *number);
        let packs = packs.iter().map(|(pack, _)| pack.to_string()).collect();
        let encode = move || Ok(Index { packs, recipes }.encode());
        let (bytes, key) = (self.to.compute(encode).await?, self.name_for(name).index());
        self.bytes += bytes.len() as u64;
        self.to.engine()?.put(&key, &bytes.into()).await
    }

    /// `wanted` has the offsets of the frames that are needed of each pack.
    async fn copy_packs(&mut self, wanted: BTreeMap<Name, BTreeSet<u32>>) -> Result<()> {
        let from = self.from;
        let folders = BTreeSet::from_iter(wanted.keys().map(|pack| pack.folder()));
        let list = |folder| async move { from.inventory(&folder).await };
        let mut listed = Inventory::default();
        for inventory in each(Vec::from_iter(folders), list).await? {
            listed.packs.extend(inventory.packs);
        }
        let jobs = wanted
            .into_iter()
            .map(|(pack, offsets)| (pack, self.name_for_pack(pack), Arc::new(offsets)));
        let (jobs, copier, listed) = (Vec::from_iter(jobs), &*self, &listed);
        let copy = |(pack, new, offsets): (Name, Name, Arc<BTreeSet<u32>>)| async move {
            let size = match copier.copy_pack(pack, new, &offsets, listed).await {
                // It may have been thinned since the listing, or been corrupted in transit.
                Err(fault) if fault.kind() == ErrorKind::Damaged => {
                    let again = || async {
                        let listed = from.inventory(&pack.folder()).await?;
                        copier.copy_pack(pack, new, &offsets, &listed).await
                    };
                    again_if_damaged(again).await
                }
                copied => copied,
            };
            Ok((pack, size?))
        };
        for (pack, size) in each(jobs, copy).await? {
            self.copied_packs.insert(pack);
            self.bytes += size;
        }
        Ok(())
    }

    /// Returns its size.
    async fn copy_pack(
        &self,
        pack: Name,
        new: Name,
        offsets: &Arc<BTreeSet<u32>>,
        listed: &Inventory,
    ) -> Result<u64> {
        let (source, target) = (self.from.engine()?, self.to.engine()?);
        let missing = || {
            self.from
                .damaged(&pack.pack(PackCopy::Original), "is missing")
        };
        let found = listed.packs.get(&pack).ok_or_else(missing)?;
        let (copy, size) = found.smallest().ok_or_else(missing)?;
        let object = CopiedObject {
            from: pack.pack(copy),
            to: new.pack(copy),
            size,
            hash: None,
        };
        if !found.is_marked_damaged && target.copy_on_server(source, &object, &*self.log).await? {
            return Ok(size);
        }
        let offsets = offsets.clone();
        let check = |bytes: Buffer| {
            self.from
                .compute(move || Ok(check(&bytes, &offsets).map(|()| bytes)))
        };
        let bytes = match source
            .read_range(&object.from, 0..size.clamp(1, MAX_PACK.into()), check)
            .await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(missing()),
            read => read?.map_err(|fault| self.from.damaged(&object.from, fault))?,
        };
        target.put_buffer(&object.to, bytes).await.map(|()| size)
    }
}

/// Points `chunk` to what the target has of it: the chunk itself, or else the base of its delta. It
/// returns how many of its frames, from the first, are still those of the source. No chain gets longer
/// or larger, so the copy keeps within the limits that its original did.
fn reuse(chunk: &mut ChunkRef, known: &KnownChunks) -> usize {
    let on_known_base = || {
        let base = known.get(chunk.chain.as_ref()?.base, chunk.length)?;
        let chain = Some(Box::new(Chain::on(base.hash, base.place, base.links())));
        Some((ChunkRef { chain, ..*chunk }, 1))
    };
    let is_no_worse = |(new, _): &(ChunkRef, usize)| {
        new.links().len() <= chunk.links().len()
            && (new.chain.is_none() || new.stored_bytes() <= chunk.stored_bytes())
    };
    let same = known.get(chunk.hash, chunk.length).map(|it| (it, 0));
    let found = same.filter(is_no_worse);
    let Some((new, own_frames)) = found.or_else(|| on_known_base().filter(is_no_worse)) else {
        return usize::MAX;
    };
    *chunk = new;
    own_frames
}

/// Checks the frames of `pack` that are at these `offsets`.
fn check(pack: &[u8], offsets: &BTreeSet<u32>) -> Result<(), Fault> {
    let (mut unpacker, mut count) = (Unpacker::default(), 0);
    for frame in frames(pack).map_while(Result::ok) {
        if offsets.contains(&frame.offset) {
            unpacker.check(&frame)?;
            count += 1;
        }
    }
    (count == offsets.len())
        .then_some(())
        .ok_or(Fault::LACKS_CHUNK)
}
