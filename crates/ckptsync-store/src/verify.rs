//! Reads a checkpoint back, and records in the store whether it is damaged.

use ckptsync_core::{Error, ErrorKind, Result};

use crate::fetch::Fetches;
use crate::paths::Record;
use crate::records::Damage;
use crate::{Checkpoint, Store};

impl Store {
    /// Reads every byte of `checkpoint`. It fails with [`ErrorKind::Damaged`] if one is wrong, and
    /// with [`ErrorKind::NotFound`] if it was pruned meanwhile. Other errors do not show whether it
    /// is damaged.
    pub async fn verify(&self, checkpoint: &Checkpoint) -> Result<()> {
        let read = async {
            let mut fetches = Fetches::default();
            for (path, file) in self.read_manifest(checkpoint.version).await?.files() {
                fetches.add(path, file, None);
            }
            self.fetch(checkpoint, &fetches, &std::env::temp_dir())
                .await
        };
        self.record_health(checkpoint, read.await).await?;
        self.verify_trees(checkpoint).await
    }

    /// Records whether `checkpoint` is damaged, given the result of reading it, and returns the
    /// errors that [`Self::verify`] describes. It lists the store again to tell lost data from
    /// pruned data.
    pub(crate) async fn record_health<T>(
        &self,
        checkpoint: &Checkpoint,
        read: Result<T>,
    ) -> Result<T> {
        let note = Record::Damaged(checkpoint.version);
        let error = match read {
            Ok(value) => {
                // It has been repaired.
                if checkpoint.damaged {
                    self.try_delete_records(vec![note]).await;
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
            return Err(checkpoint.pruned());
        }
        let damage = Damage {
            time: self.now(),
            fault: error.to_string(),
        };
        // A reader may not have permission to write.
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
