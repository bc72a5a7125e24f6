//! Fetches a checkpoint's files from either layout, with every byte checked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_sync::Incoming;

use crate::id::Version;
use crate::manifest::StoredFile;
use crate::packed::{Earlier, Name};
use crate::{Checkpoint, Store, paths};

/// Files to fetch.
#[derive(Debug, Default)]
pub(crate) struct Fetches {
    /// Grouped by the version whose data folder holds them.
    plain: BTreeMap<Version, Vec<Incoming>>,
    /// Grouped by the index that lists their chunks.
    packed: BTreeMap<Name, Vec<Incoming>>,
    pub(crate) earlier: Arc<Earlier>,
}

impl Fetches {
    /// Adds the file `path`, which is to be created at `target`. Without a target it is only
    /// checked.
    pub(crate) fn add(&mut self, path: &Key, file: &StoredFile, target: Option<PathBuf>) {
        self.push(path, file, target, false);
    }

    /// Adds a file of which an interrupted fetch has left a part at `target`.
    pub(crate) fn add_begun(&mut self, path: &Key, file: &StoredFile, target: PathBuf) {
        self.push(path, file, Some(target), true);
    }

    fn push(&mut self, path: &Key, file: &StoredFile, target: Option<PathBuf>, is_begun: bool) {
        let files = match file.index_name() {
            Some(index) => self.packed.entry(index).or_default(),
            None => self.plain.entry(file.data).or_default(),
        };
        files.push(Incoming {
            path: path.clone(),
            size: file.size,
            hash: file.hash,
            target,
            is_begun,
        });
    }

    pub(crate) fn bytes(&self) -> u64 {
        let files = self.plain.values().chain(self.packed.values()).flatten();
        files.fold(0, |sum, file| file.size.saturating_add(sum))
    }
}

impl Store {
    /// Returns how many bytes of the files had to be fetched.
    pub(crate) async fn fetch(
        &self,
        checkpoint: &Checkpoint,
        fetches: &Fetches,
        scratch: &Path,
    ) -> Result<u64> {
        let meter = self.meter(&checkpoint.name, fetches.bytes());
        self.fetch_packed(
            checkpoint.version,
            &fetches.packed,
            &fetches.earlier,
            &meter,
        )
        .await?;
        for (&version, files) in &fetches.plain {
            self.remote()
                .fetch(&paths::data(version), files, scratch, &meter)
                .await?;
        }
        Ok(fetches.bytes().saturating_sub(meter.reused()))
    }
}
