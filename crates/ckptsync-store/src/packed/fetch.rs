//! Rebuilds files from packs, and from what the local disk has of them.

mod batch;
mod earlier;
mod file;
mod packs;
mod plan;
mod targets;

use std::collections::BTreeMap;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_pack::{Place, Unpacker};
use ckptsync_sync::{Incoming, Meter, blocking};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::local_chunks::ChunksOfFiles;
use super::names::Name;
use super::pool::Pool;
use crate::Store;
use crate::id::Version;
use batch::{Batch, runs};
pub(crate) use earlier::Earlier;
pub(crate) use file::PackedFile;
use packs::{PackReader, Take};
use plan::{Plan, Use};

const INDEXES_AT_ONCE: usize = 8;
/// The limit for each batch. The engine decides how many requests are really in flight.
const PACKS_AT_ONCE: usize = 256;
/// The deltas of the next batches are fetched while one is applied.
const BATCHES_AT_ONCE: usize = 3;
/// The deltas of a batch may take the memory budget divided by this. They are not counted in the budget.
const BATCHES_IN_THE_BUDGET: u64 = 8;
const MISSING: &str = "is missing";

impl Store {
    /// Fetches files of the checkpoint `version`, grouped by their indexes. If the files are only
    /// checked, it goes on after a damaged pack, so that it finds all damaged packs.
    pub(crate) async fn fetch_packed(
        &self,
        version: Version,
        files: &BTreeMap<Name, Vec<Incoming>>,
        earlier: &Arc<Earlier>,
        meter: &Meter,
    ) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let engine = self.engine()?;
        let only_checks = files.values().flatten().all(|file| file.target.is_none());
        let fetch = Fetch::new(self, meter, only_checks, Arc::default());
        let indexes = stream::iter(files.keys().copied()).map(Ok);
        let index = |name| fetch.index(name, &files[&name], earlier);
        let fetched = indexes
            .try_for_each_concurrent(INDEXES_AT_ONCE, index)
            .await;
        engine.release_buffers();
        let written = std::mem::take(&mut *fetch.written.lock());
        if !written.is_empty() {
            *self.packing.restored.lock() = written;
        }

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

struct Fetch<'a> {
    store: &'a Store,
    meter: &'a Meter,
    only_checks: bool,
    unpackers: Arc<Pool<Unpacker>>,
    reader: PackReader<'a>,
    batches_with_deltas: Semaphore,
    faults: Mutex<BTreeMap<Name, String>>,
    written: Arc<Mutex<ChunksOfFiles>>,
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
            reader: PackReader::new(store),
            batches_with_deltas: Semaphore::new(BATCHES_AT_ONCE),
            faults: Mutex::default(),
            written: Arc::default(),
        }
    }

    async fn index(&self, name: Name, files: &[Incoming], earlier: &Arc<Earlier>) -> Result<()> {
        let store = self.store;
        let index = match store.read_index(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(store.damaged(&name.index(), MISSING));
            }
            index => index?,
        };
        let earlier = earlier.clone();
        let (files, handle, meter) = (files.to_vec(), store.clone(), self.meter.clone());
        let prepare = move || {
            let lacks = |path| handle.damaged(&name.index(), format!("does not list {path}"));
            let plan = Plan::of_files(index, files, &earlier).map_err(lacks)?;
            let uses = plan.uses(&meter);
            plan.targets.create()?;
            Ok((Arc::new(plan), uses))
        };
        let (plan, mut uses) = store.compute(prepare).await?;
        store.find_local_bases(&plan, &mut uses).await?;
        let mut failed = self.chunks(&plan, &uses).await?;
        failed.iter_mut().for_each(|it| it.local = None);
        self.chunks(&plan, &failed).await?;
        let written = self.written.clone();
        blocking(move || {
            plan.note_written(&mut written.lock());
            Ok(())
        })
        .await
    }

    /// Writes the chunks, and returns those whose local base was of no use.
    async fn chunks(&self, plan: &Arc<Plan>, uses: &[Use]) -> Result<Vec<Use>> {
        plan.allow_reads_for(uses);
        let limit = self.store.context().memory() / BATCHES_IN_THE_BUDGET;
        let batches = stream::iter(runs(uses, limit.max(1), |it| plan.delta_bytes_of(it)));
        let batches = batches.map(|run| self.batch(plan, &uses[run]));
        let batches = batches.buffer_unordered(BATCHES_AT_ONCE);
        batches.boxed().try_concat().await
    }

    async fn batch(&self, plan: &Arc<Plan>, uses: &[Use]) -> Result<Vec<Use>> {
        let batch = Arc::new(Batch::new(plan, uses));
        let deltas = batch.delta_places();
        let _room = match deltas.is_empty() {
            true => None,
            false => self.batches_with_deltas.acquire().await.ok(),
        };
        let shared = batch.clone();
        let keep: Take = Arc::new(move |span, bytes| Ok(shared.keep_deltas(span, bytes)));
        let reads = deltas.chunk_by(|a, b| a.pack == b.pack);
        self.read_packs(plan, reads.map(|it| (it.to_vec(), 0)).collect(), keep)
            .await?;
        let ((), failed) = futures::try_join!(self.unpack(plan, &batch), self.apply(plan, &batch))?;
        Ok(failed)
    }

    async fn unpack(&self, plan: &Plan, batch: &Arc<Batch>) -> Result<()> {
        let (shared, unpackers) = (batch.clone(), self.unpackers.clone());
        let unpack: Take = Arc::new(move |span, bytes| {
            unpackers.with(|unpacker| shared.unpack(span, &bytes, unpacker))
        });
        let root = |wanted: &Use| plan.chunk(wanted).root();
        let reads = batch.stored.chunk_by(|a, b| root(a).pack == root(b).pack);
        let reads = reads.map(|uses| {
            let mut roots = Vec::from_iter(uses.iter().map(root));
            roots.dedup();
            let bytes = uses.iter().map(|it| plan.bytes_of(it));
            (roots, bytes.fold(0, u64::saturating_add))
        });
        self.read_packs(plan, reads.collect(), unpack).await
    }

    async fn apply(&self, plan: &Plan, batch: &Arc<Batch>) -> Result<Vec<Use>> {
        let packing = &self.store.packing;
        let length = |wanted: &Use| u64::from(plan.chunk(wanted).length);
        let apply = |run| {
            let (batch, unpackers) = (batch.clone(), self.unpackers.clone());
            let meter = self.meter.clone();
            self.store
                .compute(move || unpackers.with(|unpacker| batch.apply(run, unpacker, &meter)))
        };
        let runs = stream::iter(runs(&batch.local, packing.geometry.segment, length));
        let applied = runs.map(apply).buffer_unordered(packing.threads);
        applied.boxed().try_concat().await
    }

    /// Each read has some places in one pack, and the number of bytes to report once they are taken.
    async fn read_packs(
        &self,
        plan: &Plan,
        reads: Vec<(Vec<Place>, u64)>,
        take: Take,
    ) -> Result<()> {
        let read = |(places, bytes): (Vec<Place>, u64)| {
            let (pack, take) = (plan.packs[places[0].pack as usize], take.clone());
            async move {
                match self.reader.read(plan, pack, &places, take).await {
                    Err(fault) if fault.kind() == ErrorKind::Damaged => {
                        self.faults.lock().insert(pack, fault.to_string());
                        if self.only_checks { Ok(()) } else { Err(fault) }
                    }
                    read => read.map(|()| self.meter.add(bytes)),
                }
            }
        };
        let reads = stream::iter(reads).map(Ok);
        reads.try_for_each_concurrent(PACKS_AT_ONCE, read).await
    }
}
