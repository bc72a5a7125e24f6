//! Reads a checkpoint back, and remembers in the store whether it was whole.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::Incoming;

use crate::id::Version;
use crate::layout::{self, Record};
use crate::manifest::StoredFile;
use crate::packed::Name;
use crate::records::Damage;
use crate::{Checkpoint, Store};

/// Files to fetch.
#[derive(Debug, Default)]
pub(crate) struct Fetches {
    /// By the version whose data folder holds them.
    plain: BTreeMap<Version, Vec<Incoming>>,
    /// By the index that lists their chunks.
    packed: BTreeMap<Name, Vec<Incoming>>,
}

impl Fetches {
    /// Adds the file `path`, which is to be created at `target`, or only checked.
    pub(crate) fn add(&mut self, path: &Key, file: &StoredFile, target: Option<PathBuf>) {
        let files = match file.index_name() {
            Some(index) => self.packed.entry(index).or_default(),
            None => self.plain.entry(file.data).or_default(),
        };
        files.push(Incoming {
            path: path.clone(),
            size: file.size,
            hash: file.hash,
            target,
        });
    }

    pub(crate) fn bytes(&self) -> u64 {
        let files = self.plain.values().chain(self.packed.values()).flatten();
        files.fold(0, |sum, file| file.size.saturating_add(sum))
    }
}

impl Store {
    /// Reads every byte of `checkpoint`. It fails with [`ErrorKind::Damaged`] if one is wrong, and
    /// with [`ErrorKind::NotFound`] if it was pruned meanwhile. Other errors say nothing about it.
    pub async fn verify(&self, checkpoint: &Checkpoint) -> Result<()> {
        let read = async {
            let mut fetches = Fetches::default();
            for (path, file) in self.read_manifest(checkpoint.version).await?.files() {
                fetches.add(path, file, None);
            }
            self.fetch(checkpoint, &fetches, &std::env::temp_dir())
                .await
        };
        self.judge(checkpoint, read.await).await
    }

    pub(crate) async fn fetch(
        &self,
        checkpoint: &Checkpoint,
        fetches: &Fetches,
        scratch: &Path,
    ) -> Result<()> {
        let meter = self.meter(&checkpoint.name, fetches.bytes());
        self.fetch_packed(checkpoint.version, &fetches.packed, &meter)
            .await?;
        for (&version, files) in &fetches.plain {
            self.remote()
                .fetch(&layout::data(version), files, scratch, &meter)
                .await?;
        }
        Ok(())
    }

    /// Turns the result of reading `checkpoint` into that of [`Self::verify`]. Only a new listing
    /// can tell bytes that were lost from bytes that were pruned.
    pub(crate) async fn judge<T>(&self, checkpoint: &Checkpoint, read: Result<T>) -> Result<T> {
        let note = Record::Damaged(checkpoint.version);
        let error = match read {
            Ok(value) => {
                // It has been repaired.
                if checkpoint.damaged {
                    self.tidy(vec![note]).await;
                }
                return Ok(value);
            }
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound) => error,
            Err(error) => return Err(error),
        };
        if self
            .catalog()
            .await?
            .view
            .summary(checkpoint.version)
            .is_none()
        {
            let message = format!("{} ({}) has been pruned", checkpoint.name, checkpoint.id);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let damage = Damage {
            time: self.now(),
            fault: error.to_string(),
        };
        // A reader may have no right to write.
        if let Err(error) = self.write_record(note, &damage).await {
            tracing::warn!("{} still counts towards --keep: {error}", checkpoint.name);
        }
        let message = format!(
            "{} ({}) is damaged: {error}",
            checkpoint.name, checkpoint.id
        );
        Err(Error::new(ErrorKind::Damaged, message))
    }
}
