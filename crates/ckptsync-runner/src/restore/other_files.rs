//! Restores what DIR held besides its checkpoints.

use ckptsync_core::{Key, Result};
use ckptsync_store::{DiskAge, TreeRestore, display};
use ckptsync_tree::Entry;
use tokio::time::Instant;

use super::start_state::{StartState, newest};
use crate::session::{Session, StoreAccess};

impl StartState {
    /// Restores the tree of the newest checkpoint, around the paths that were `restored` with that.
    /// Returns whether the store has a tree.
    pub(super) async fn restore_tree(
        &mut self,
        session: &Session<impl StoreAccess>,
        restored: &[Key],
        disk: DiskAge,
    ) -> Result<bool> {
        let (started, checkpoint, rank) = (
            Instant::now(),
            newest(&self.checkpoints),
            session.node().rank,
        );
        let request = TreeRestore {
            checkpoint,
            restored,
            rank,
            disk,
        };
        self.tree = session.store().restore_tree(request, &session.work).await?;
        if let Some(tree) = self.tree.as_ref().filter(|it| it.files > 0) {
            let (count, transfer) = (
                tree.files,
                display::transfer(tree.fetched, started.elapsed()),
            );
            tracing::info!(
                "brought back {count} other {} ({transfer})",
                if count == 1 { "file" } else { "files" }
            );
        }
        Ok(self.tree.is_some())
    }

    /// Restores the files that DIR lacks from `files/`, for a store that has no tree.
    pub(super) async fn restore_mirrored_files(
        &mut self,
        session: &Session<impl StoreAccess>,
    ) -> Result<()> {
        let (store, work, node) = (session.store(), &session.work, session.node());
        let had_nodes = newest(&self.checkpoints).is_some_and(|newest| newest.nodes > 1);
        let paths = match node.count > 1 || had_nodes {
            true => store.restore_files_of(node.rank, work).await?,
            false => store.restore_files(work).await?,
        };
        let entries = paths
            .iter()
            .filter_map(|path| Entry::read(work.dir(), path).ok()?);
        self.restored_files = entries.map(|entry| (entry.path, entry.stamp)).collect();
        Ok(())
    }
}
