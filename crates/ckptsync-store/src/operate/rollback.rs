//! Makes an earlier checkpoint the one that the next run resumes from, by committing it again.

use ckptsync_core::{Error, Result};
use futures::FutureExt;

use crate::catalog::Summary;
use crate::copy::{CommitCopy, refuse_if_damaged};
use crate::heartbeat::HeartbeatRecord;
use crate::id::Version;
use crate::lineage::RolledBackTo;
use crate::tree::TreeRollback;
use crate::{Checkpoint, MetricsJson, RunState, Store};

impl Store {
    /// Commits `checkpoint` again as the newest, and returns that. No later checkpoint is removed.
    pub async fn roll_back_to(&self, checkpoint: &Checkpoint) -> Result<Checkpoint> {
        self.engine_to("roll back")?;
        self.refuse_if_live("roll back").await?;
        let last_run = self.last_heartbeat().await?;
        // A writer that is alive although it is silent would otherwise commit past the rollback.
        let writer = self.claim(std::env::temp_dir()).await?;
        if let Some(record) = last_run {
            // There is training to do again, so a follower must not end.
            let state = match record.state {
                RunState::Finished => RunState::Unknown,
                state => state,
            };
            let epoch = writer.epoch;
            self.write_heartbeat(&HeartbeatRecord {
                epoch,
                state,
                step: None,
                notice: None,
                ..record
            })
            .await?;
        }
        let catalog = self.catalog().await?.unless_too_new()?;
        let old = catalog.find(checkpoint)?;
        let commit = async {
            refuse_if_damaged(old)?;
            let mut manifest = self.read_manifest(old.version).await?;
            let trees = TreeRollback::new(self, &catalog, &manifest).await?;
            if manifest.trees.as_ref().is_none_or(Vec::is_empty) {
                tracing::warn!(
                    "{} has no tree, so the other files of DIR do not go back with it",
                    old.name
                );
            }
            // With an origin, the disk that has the later steps would be taken to be ahead of it.
            (manifest.origin, manifest.copy_of, manifest.trees) = (None, None, None);
            (manifest.created, manifest.metrics) = (self.now(), MetricsJson(old.metrics.clone()));
            manifest.lineage.confirm();
            let rollback = &mut manifest.lineage.rollback;
            rollback.get_or_insert(RolledBackTo(Version::first(old.id)));

            let sequence = catalog.view.last_sequence(writer.epoch) + 1;
            let version = Version::first(self.new_id(writer.epoch, sequence));
            let mut bases = Vec::from_iter(Summary::of(&manifest).indexes.into_keys());
            bases.extend(trees.bases());
            let copy = CommitCopy {
                from: self,
                to: self,
                manifest,
                earlier: None,
                version,
                bases,
            };
            copy.commit(&catalog.view, trees.send(version).boxed())
                .await
        };
        let describe = |error: Error| error.context(format!("cannot roll back to {}", old.name));
        let (new, _) = commit.boxed().await.map_err(describe)?;
        writer.check_epoch().await.map(|()| new)
    }
}
