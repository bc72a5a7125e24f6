use std::num::NonZeroUsize;
use std::time::Duration;

use ckptsync_core::{Location, Registry, Result};

use crate::link::{link, refuse_zero};
use crate::{Layout, Store, default_registry};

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
        let link = link(self.timeout, self.bwlimit, self.memory)?;
        refuse_zero("threads", self.threads == Some(0))?;
        let threads = self.threads.and_then(NonZeroUsize::new);
        Store::on_link(location.clone(), backend, link).packing(self.layout, threads)
    }
}
