//! Pins keep a checkpoint from every prune. A pin needs no epoch: it is written, and then looks for a
//! removal record, while a removal does the reverse.

use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};

use crate::id::Version;
use crate::lineage::RolledBackTo;
use crate::paths::{self, Record};
use crate::store::each;
use crate::{Checkpoint, CheckpointId, Store};

/// How long to wait for a removal that began before the pin, in order to report how it has ended.
const REMOVAL_WAIT: Duration = Duration::from_secs(2);

impl Store {
    /// Pins `checkpoint`, and the earlier ones that it needs or names as its best. Once this has succeeded, no prune
    /// removes them.
    pub async fn pin(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.check_can_delete("pin a checkpoint in")?;
        let catalog = self.catalog().await?.unless_too_new()?;
        let (checkpoint, holder) = (catalog.find(checkpoint)?, checkpoint.id);
        if !catalog.view.is_certain(Version::first(holder)) {
            let message = format!(
                "cannot pin {}: a run is starting, and may not find it",
                checkpoint.name
            );
            return Err(
                Error::new(ErrorKind::Unavailable, message).with_hint("try again in a moment")
            );
        }
        if !catalog.view.has(Record::PINS_GUARD) {
            self.write_guard(Record::PINS_GUARD).await?;
        }
        let mut ids: Vec<CheckpointId> = catalog
            .needed_by(checkpoint)
            .chain(catalog.named_by(checkpoint))
            .map(|it| it.id)
            .collect();
        ids.sort_unstable();
        ids.dedup();
        // Writing a record again could tear it, on a backend that moves only folders.
        let write = |id| {
            let (record, view) = (Record::Pin { id, holder }, &catalog.view);
            async move {
                match view.has(record) {
                    true => Ok(()),
                    false => self.write_dated(record).await,
                }
            }
        };
        each(ids.clone(), write).await?;
        write(holder).await?;
        ids.push(holder);

        let records = self.list_records().await?;
        let has_removal =
            |id: &CheckpointId| records.contains(&Record::Removal(Version::first(*id)));
        let is_being_removed = ids.iter().any(has_removal);
        if is_being_removed {
            tokio::time::sleep(REMOVAL_WAIT).await;
        }
        let look = |id| async move {
            let key = paths::manifest(Version::first(id));
            self.remote().has_record(&key).await
        };
        if each(ids, look).await?.contains(&false) {
            self.unpin(checkpoint).await?;
            return Err(checkpoint.pruned());
        }
        if is_being_removed {
            let message = format!(
                "a prune had begun to remove {} ({holder}), and may still do so",
                checkpoint.name
            );
            return Err(Error::new(ErrorKind::Unavailable, message).with_hint(
                "the pin stays, and holds against every later prune; `ckptsync ls` shows whether it was in time",
            ));
        }
        Ok(())
    }

    /// Takes the pin off `checkpoint`, and returns whether it had one. The next prune may remove it.
    pub async fn unpin(&self, checkpoint: &Checkpoint) -> Result<bool> {
        self.check_can_delete("unpin a checkpoint in")?;
        let records = self.list_records().await?.into_iter();
        // A rollback stands for the checkpoint that it repeats.
        let holders = [
            Some(checkpoint.id),
            checkpoint.lineage.rollback.map(RolledBackTo::id),
        ];
        let is_its_own = |it: &Record| matches!(it, Record::Pin { holder, .. } if holders.contains(&Some(*holder)));
        let pins = Vec::from_iter(records.filter(is_its_own));
        // The checkpoint has the highest id, and what it needs must stay pinned for as long as it is.
        for pin in pins.iter().rev() {
            self.delete_with_folder(pin.key()).await?;
        }
        Ok(!pins.is_empty())
    }
}
