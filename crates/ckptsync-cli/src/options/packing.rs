//! The flags that choose the storage layout, and limit the threads that pack and unpack.

use std::num::NonZeroUsize;

use anyhow::Result;
use ckptsync::{Layout, Store};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::values;

/// For the commands that save.
#[derive(Debug, Args)]
pub(crate) struct PackingOptions {
    /// Store files as they are (plain), as compressed chunks that are shared between checkpoints
    /// (packed), or also as differences from the checkpoint before (delta)
    #[arg(long, default_value = "plain", value_parser = layouts())]
    layout: Layout,

    #[command(flatten)]
    threads: ThreadOptions,
}

/// For the commands that only read packs.
#[derive(Debug, Args)]
pub(crate) struct ThreadOptions {
    /// Limit the threads that pack and unpack [default: one per core, but at most one per 16 MiB of
    /// --memory]
    #[arg(long, value_name = "N", value_parser = values::count::<NonZeroUsize>, allow_negative_numbers = true)]
    threads: Option<NonZeroUsize>,
}

impl PackingOptions {
    pub(crate) fn apply(&self, store: Store) -> Result<Store> {
        Ok(store.packing(self.layout, self.threads.threads)?)
    }
}

impl ThreadOptions {
    pub(crate) fn apply(&self, store: Store) -> Result<Store> {
        Ok(store.packing(Layout::default(), self.threads)?)
    }
}

fn layouts() -> impl TypedValueParser<Value = Layout> {
    PossibleValuesParser::new(["plain", "packed", "delta"]).try_map(|name| name.parse())
}
