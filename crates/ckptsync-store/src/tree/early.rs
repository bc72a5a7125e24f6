//! Stores trees before the first checkpoint, when there is no manifest to name them. A tree record
//! takes the manifest's place.

use std::sync::atomic::{AtomicU64, Ordering};

use ckptsync_core::Result;

use super::load::TreeRecord;
use super::upload::{TreeShare, TreeUpload};
use crate::id::Version;
use crate::nodes::Member;
use crate::paths::Record;
use crate::records::Contents;
use crate::{Store, Writer};

/// Numbers the attempts of this process. Only their order matters.
static ATTEMPTS: AtomicU64 = AtomicU64::new(1);

impl Writer {
    /// Stores a tree while the store has no checkpoint. [`Self::collect`] deletes the earlier ones.
    pub async fn send_early_tree(&self, upload: &TreeUpload) -> Result<()> {
        self.store
            .send_early_tree(self.epoch, upload, self.check_epoch())
            .await
    }
}

impl Member {
    /// As [`Writer::send_early_tree`].
    pub async fn send_early_tree(&self, upload: &TreeUpload) -> Result<()> {
        // Node 0's uploads are not ours to delay, and ours must not look like an outage of them.
        let store = self.store().for_background();
        store
            .send_early_tree(self.epoch(), upload, self.check_attempt(&store))
            .await
    }
}

impl Store {
    async fn send_early_tree(
        &self,
        epoch: u64,
        upload: &TreeUpload,
        check_not_replaced: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let number = ATTEMPTS.fetch_add(1, Ordering::Relaxed);
        let version = Version::for_early_tree(epoch, upload.sender.rank(), number);
        let share = TreeShare::new(upload, version);
        let contents = Contents {
            time: self.now(),
            files: Vec::new(),
            bases: share.bases(),
        };
        self.write_record(Record::Upload(version), &contents)
            .await?;
        if let Some(tree) = share.send(self).await? {
            check_not_replaced.await?;
            self.write_record(Record::Tree(version), &TreeRecord { tree })
                .await?;
        }
        share.committed();
        Ok(())
    }
}
