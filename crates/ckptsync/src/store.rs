//! The short path: a store by its URI.

mod pending;
mod restore;
mod save;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use ckptsync_core::{Backend, Location, Registry, Result};
use ckptsync_store::retention::Score;
use ckptsync_store::{Catalog, Checkpoint, Layout, Progress, PruneDecision};
use ckptsync_sync::TransferContext;

use crate::cancellation::Cancellation;
use crate::limits::{refuse_zero, transfer_context};
use crate::registry::default_registry;
use crate::retention::Retention;
pub use restore::Restore;
pub use save::Save;

/// The checkpoints at one URI. Clones are cheap, and share connections and the memory budget.
///
/// Every method may run beside `ckptsync run` and beside other handles. Dropping or cancelling any
/// of them leaves the store whole: a checkpoint is listed only when all its bytes are stored. What
/// a stopped save has sent is collected by a [`prune`](Self::prune) a day later.
#[derive(Clone, Debug)]
pub struct Store {
    inner: ckptsync_store::Store,
    cancellation: Cancellation,
}

impl Store {
    /// Opens a URI or a path with the built-in backends. Nothing is read or written yet.
    pub async fn open(uri: &str) -> Result<Self> {
        Self::builder().open(&uri.parse()?).await
    }

    /// For another registry or layout, a time-out or a bandwidth limit.
    pub fn builder() -> StoreBuilder {
        StoreBuilder::default()
    }

    /// A handle that reports its saves, restores and checks to `listener`, which is called from any
    /// thread and should return quickly.
    ///
    /// ```
    /// # async fn example(store: ckptsync::Store) -> ckptsync::Result<()> {
    /// let store = store.with_progress(|now| println!("{}: {} of {}", now.name, now.done, now.total));
    /// store.save("out/checkpoint-500").await?;
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn with_progress(mut self, listener: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.inner = self.inner.with_progress(listener);
        self
    }

    /// A handle whose work `cancellation` stops. A save that is stopped in its last moment may
    /// have been committed.
    #[must_use]
    pub fn with_cancellation(mut self, cancellation: Cancellation) -> Self {
        self.cancellation = cancellation;
        self
    }

    /// Where the store is.
    pub fn location(&self) -> &Location {
        self.inner.location()
    }

    /// Commits the file or folder at `path` as the newest checkpoint. It fails with
    /// [`SourceChanged`](crate::ErrorKind::SourceChanged) if `path` changes meanwhile.
    pub fn save(&self, path: impl Into<PathBuf>) -> Save {
        Save::new(self.inner.clone(), self.cancellation.clone(), path.into())
    }

    /// Restores the newest whole checkpoint as `dir/<its name>`, with every byte checked. Whatever
    /// differs under that name is set aside. `None` means that the store is certainly empty.
    pub fn restore(&self, dir: impl Into<PathBuf>) -> Restore {
        Restore::new(self.inner.clone(), self.cancellation.clone(), dir.into())
    }

    /// The checkpoints, oldest first. It fails if any manifest is damaged or too new.
    pub async fn list(&self) -> Result<Vec<Checkpoint>> {
        let mut catalog = self.catalog().await?;
        catalog
            .unreadable
            .pop()
            .map_or(Ok(catalog.checkpoints), Err)
    }

    /// The checkpoints that can be listed, and an error for each that cannot.
    pub async fn catalog(&self) -> Result<Catalog> {
        self.cancellation.guard(self.inner.catalog()).await
    }

    /// Reads every byte of `checkpoint`. It fails with [`Damaged`](crate::ErrorKind::Damaged) if one
    /// is wrong, and with [`NotFound`](crate::ErrorKind::NotFound) if it has been pruned.
    pub async fn verify(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.cancellation.guard(self.inner.verify(checkpoint)).await
    }

    /// Removes what `retention` does not keep, and says for each checkpoint what became of it. Also
    /// kept are the one that the newest names as its best, and the one with the highest step.
    pub async fn prune(&self, retention: &Retention) -> Result<Vec<PruneDecision>> {
        self.cancellation
            .guard(self.inner.prune(&retention.0))
            .await
    }

    /// What [`Self::prune`] would do.
    pub async fn plan_prune(&self, retention: &Retention) -> Result<Vec<PruneDecision>> {
        self.cancellation
            .guard(self.inner.plan_prune(&retention.0))
            .await
    }

    /// For the command line, whose `run` steers the link. No part of the stable API.
    #[doc(hidden)]
    pub fn from_backend(location: Location, backend: Backend, context: TransferContext) -> Self {
        Self {
            inner: ckptsync_store::Store::new(location, backend, context),
            cancellation: Cancellation::new(),
        }
    }

    /// For the command line, which has no builder. No part of the stable API.
    #[doc(hidden)]
    pub fn packing(mut self, layout: Layout, threads: Option<NonZeroUsize>) -> Result<Self> {
        let inner = self.inner.with_layout(layout)?;
        self.inner = threads
            .into_iter()
            .fold(inner, ckptsync_store::Store::with_threads);
        Ok(self)
    }

    /// For the command line's `--best`. No part of the stable API.
    #[doc(hidden)]
    #[must_use]
    pub fn ranked_by(mut self, score: Option<Score>) -> Self {
        self.inner = self.inner.ranked_by(score);
        self
    }

    /// For the command line's `run`. No part of the stable API.
    #[doc(hidden)]
    pub fn inner(&self) -> &ckptsync_store::Store {
        &self.inner
    }
}

/// How to reach a [`Store`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct StoreBuilder {
    registry: Option<Registry>,
    timeout: Option<Duration>,
    bwlimit: Option<u64>,
    memory: Option<u64>,
    layout: Layout,
    threads: Option<usize>,
}

impl StoreBuilder {
    /// The backends to choose from, in place of [`default_registry`].
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = Some(registry);
        self
    }

    /// How long a request may go without progress; 30 s by default. Passing faults are retried for
    /// twice as long.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The most bytes a second, over all transfers of the store and its clones.
    pub fn bwlimit(mut self, bytes_per_second: u64) -> Self {
        self.bwlimit = Some(bytes_per_second);
        self
    }

    /// The most memory for bytes in flight, over all transfers of the store and its clones.
    /// By default 1/256 of the machine's, from 128 MiB to 2 GiB. Less than 8 MiB counts as that.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory = Some(bytes);
        self
    }

    /// How saves keep their bytes; [`Layout::Plain`] by default. A backend that moves only folders
    /// refuses [`Layout::Packed`].
    ///
    /// ```
    /// # async fn example() -> ckptsync::Result<()> {
    /// use ckptsync::{Layout, Store};
    ///
    /// let builder = Store::builder().layout(Layout::Packed).threads(4);
    /// let store = builder.open(&"s3://bucket/run-7".parse()?).await?;
    /// store.save("out/checkpoint-500").await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = layout;
        self
    }

    /// The most threads that pack and unpack, over the store and its clones. By default one for
    /// each core, and for each 16 MiB of the memory budget.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Opens the store at `location`. Nothing is read or written yet.
    pub async fn open(self, location: &Location) -> Result<Store> {
        let backend = self
            .registry
            .unwrap_or_else(default_registry)
            .open(location)
            .await?;
        let context = transfer_context(self.timeout, self.bwlimit, self.memory)?;
        refuse_zero("threads", self.threads == Some(0))?;
        let threads = self.threads.and_then(NonZeroUsize::new);
        Store::from_backend(location.clone(), backend, context).packing(self.layout, threads)
    }
}
