//! Rebuilds files from packs. Each pack is read once for each index, and nearby ranges are read
//! together.

mod plan;
mod targets;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_pack::{ChunkRef, Index, Recipe, Unpacker};
use ckptsync_sync::{Buffer, Incoming, Meter};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::inventory::{Inventory, Pack};
use super::names::{Name, PackCopy};
use super::pool::Pool;
use crate::Store;
use crate::id::Version;
use crate::manifest::StoredFile;
use plan::PackRead;
use targets::Targets;

const INDEXES_AT_ONCE: usize = 8;
/// The limit for each index. The engine decides how many requests are really in flight.
const PACKS_AT_ONCE: usize = 256;
/// How many times a reader tries a pack that keeps being replaced by a thinned copy.
const MOST_MOVES: usize = 10;
const MISSING: &str = "is missing";

impl Store {
    /// Fetches files of the checkpoint `version`, grouped by their indexes. If the files are only
    /// checked, it goes on after a damaged pack, so that it finds all damaged packs.
    pub(crate) async fn fetch_packed(
        &self,
        version: Version,
        files: &BTreeMap<Name, Vec<Incoming>>,
        meter: &Meter,
    ) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let engine = self.engine()?;
        let only_checks = files.values().flatten().all(|file| file.target.is_none());
        let fetch = Fetch::new(self, meter, only_checks, Arc::default());
        let indexes = stream::iter(files.keys().copied()).map(Ok);
        let fetched = indexes
            .try_for_each_concurrent(INDEXES_AT_ONCE, |name| fetch.index(name, &files[&name]))
            .await;
        engine.release_buffers();

        let mut faults = fetch.faults.into_inner();
        // If the checkpoint was pruned meanwhile, a thinned pack may lack its chunks without being
        // damaged.
        if !faults.is_empty() && self.catalog().await?.view.summary(version).is_some() {
            for &pack in faults.keys() {
                // A reader may not have permission to write.
                if let Err(error) = self.mark_damaged(pack).await {
                    tracing::warn!("later saves may build on a damaged pack: {error}");
                    break;
                }
            }
        }
        let Some((_, first)) = faults.pop_first() else {
            return fetched;
        };
        let message = match faults.len() {
            0 => first,
            1 => format!("{first}, and one more pack is damaged"),
            more => format!("{first}, and {more} more packs are damaged"),
        };
        Err(Error::new(ErrorKind::Damaged, message))
    }
}

/// A packed file, of which any run of chunks can be read.
pub(crate) struct PackedFile {
    packs: Vec<Name>,
    pub(crate) chunks: Vec<ChunkRef>,
    unpackers: Arc<Pool<Unpacker>>,
}

impl PackedFile {
    pub(crate) async fn open(store: &Store, name: Name, file: &StoredFile) -> Result<Self> {
        let (index, packs) = store.read_index(name).await?;
        let mut recipes = index.recipes.into_iter();
        let recipe = recipes.find(|it| it.file == file.hash && it.size() == file.size);
        let recipe =
            recipe.ok_or_else(|| store.damaged(&name.index(), "does not list the file"))?;
        Ok(Self {
            packs,
            chunks: recipe.chunks,
            unpackers: Arc::default(),
        })
    }

    /// The bytes of the chunks with these numbers, each checked.
    pub(crate) async fn read(&self, store: &Store, numbers: Range<usize>) -> Result<Vec<u8>> {
        let (mut chunks, mut packs) = (self.chunks[numbers].to_vec(), Vec::new());
        for chunk in &mut chunks {
            let pack = self.packs[chunk.place.pack as usize];
            let known = packs.iter().position(|it| *it == pack);
            chunk.place.pack = known.unwrap_or(packs.len()) as u32;
            packs.extend(known.is_none().then_some(pack));
        }
        // The chunks are read as if they were a file of their own.
        let (hash, meter) = (blake3::hash(&[]), Meter::default());
        let recipe = Recipe { file: hash, chunks };
        let file = Incoming {
            path: Key::root(),
            size: recipe.size(),
            hash,
            target: None,
            is_begun: false,
        };
        let memory = Mutex::new(vec![0; file.size as usize]);
        let index = Index {
            packs: Vec::new(),
            recipes: vec![recipe],
        };
        let plan = plan::of(&index, &packs, vec![file], &meter);
        let (mut targets, reads) = plan.map_err(|path| store.damaged(&path, MISSING))?;
        targets.memory = Some(memory);
        let (fetch, targets) = (
            Fetch::new(store, &meter, false, self.unpackers.clone()),
            Arc::new(targets),
        );
        let reads = reads
            .into_iter()
            .map(|it| fetch.read_pack(Arc::new(it), &targets));
        futures::future::try_join_all(Vec::from_iter(reads)).await?;
        Ok(targets
            .memory
            .as_ref()
            .map(|it| std::mem::take(&mut *it.lock()))
            .unwrap_or_default())
    }
}

struct Fetch<'a> {
    store: &'a Store,
    meter: &'a Meter,
    only_checks: bool,
    unpackers: Arc<Pool<Unpacker>>,
    /// The folders that have been listed, because a pack was not where it was first written.
    folders: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Inventory>>>>,
    faults: Mutex<BTreeMap<Name, String>>,
}

impl<'a> Fetch<'a> {
    fn new(
        store: &'a Store,
        meter: &'a Meter,
        only_checks: bool,
        unpackers: Arc<Pool<Unpacker>>,
    ) -> Self {
        Self {
            store,
            meter,
            only_checks,
            unpackers,
            folders: Mutex::default(),
            faults: Mutex::default(),
        }
    }

    async fn index(&self, name: Name, files: &[Incoming]) -> Result<()> {
        let store = self.store;
        let (index, packs) = match store.read_index(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(store.damaged(&name.index(), MISSING));
            }
            index => index?,
        };
        let (files, handle, meter) = (files.to_vec(), store.clone(), self.meter.clone());
        let prepare = move || {
            let lacks = |path| handle.damaged(&name.index(), format!("does not list {path}"));
            let (targets, pack_reads) = plan::of(&index, &packs, files, &meter).map_err(lacks)?;
            targets.create()?;
            Ok((Arc::new(targets), pack_reads))
        };
        let (targets, pack_reads) = store.compute(prepare).await?;
        let read = |pack_read: PackRead| async {
            let pack = pack_read.pack;
            match self.read_pack(Arc::new(pack_read), &targets).await {
                Err(fault) if fault.kind() == ErrorKind::Damaged => {
                    let mut faults = self.faults.lock();
                    faults.insert(pack, fault.to_string());
                    if self.only_checks { Ok(()) } else { Err(fault) }
                }
                visited => visited,
            }
        };
        let pack_reads = stream::iter(pack_reads).map(Ok);
        pack_reads
            .try_for_each_concurrent(PACKS_AT_ONCE, read)
            .await
    }

    /// Reads the wanted chunks from whichever copy of the pack exists.
    async fn read_pack(&self, pack_read: Arc<PackRead>, targets: &Arc<Targets>) -> Result<()> {
        let (mut gone, mut is_second_try) = (None, false);
        for _ in 0..MOST_MOVES {
            let copy = self.find(pack_read.pack, gone.take()).await?;
            match self.read(&pack_read, copy, targets).await {
                Ok(()) => {
                    self.meter.add(pack_read.bytes);
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::NotFound => gone = Some(copy),
                // Read it once more, because the bytes may have been corrupted in transit.
                Err(error) if error.kind() == ErrorKind::Damaged && !is_second_try => {
                    is_second_try = true;
                }
                Err(error) => return Err(error),
            }
        }
        let pack = self
            .store
            .location()
            .join(&pack_read.pack.pack(PackCopy::Original));
        let message = format!("cannot read {pack}: it keeps being replaced by a thinned copy");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Chooses the copy to read. `gone` is a copy that has just turned out to be missing.
    async fn find(&self, pack: Name, gone: Option<PackCopy>) -> Result<PackCopy> {
        let listed = {
            let mut folders = self.folders.lock();
            folders.entry(pack.folder()).or_default().clone()
        };
        let mut listed = listed.lock().await;
        let smallest = |listed: &Inventory| {
            let (copy, _) = listed.packs.get(&pack).and_then(Pack::smallest)?;
            Some(copy)
        };
        let likely = smallest(&listed).unwrap_or(PackCopy::Original);
        if gone != Some(likely) {
            return Ok(likely);
        }
        // During a thinning, one listing can miss both the old copy and the new one.
        for _ in 0..2 {
            *listed = self.store.inventory(&pack.folder()).await?;
            if let Some(copy) = smallest(&listed) {
                return Ok(copy);
            }
        }
        Err(self.store.damaged(&pack.pack(likely), MISSING))
    }

    async fn read(
        &self,
        pack_read: &Arc<PackRead>,
        copy: PackCopy,
        targets: &Arc<Targets>,
    ) -> Result<()> {
        let key = pack_read.pack.pack(copy);
        for span in pack_read.spans(copy) {
            let range = u64::from(span.bytes.start)..u64::from(span.bytes.end);
            let (pack_read, targets) = (pack_read.clone(), targets.clone());
            let unpackers = self.unpackers.clone();
            let unpack = move |bytes: Buffer| {
                let (mut unpacker, mut output) = (unpackers.take(), targets.output());
                let write = |file, at, chunk: &[u8]| output.write(file, at, chunk);
                let outcome = pack_read.unpack(&span, &bytes, &mut unpacker, write);
                unpackers.give_back(unpacker);
                outcome
            };
            let take = |bytes| self.store.compute(move || unpack(bytes));
            if let Err(fault) = self.store.engine()?.read_range(&key, range, take).await? {
                return Err(self.store.damaged(&key, fault));
            }
        }
        Ok(())
    }
}
