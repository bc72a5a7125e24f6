//! The client under test, and the checks that many cases share.

use std::sync::Arc;

use ckptsync_core::{Key, Result, SyncClient, SyncOptions};

use super::tree::{Files, Tree};
use crate::case::{self, Reader};

pub(super) struct Harness {
    pub(super) client: Arc<dyn SyncClient>,
    pub(super) reader: Option<Box<Reader>>,
}

impl Harness {
    pub(super) async fn up(&self, local: &Tree, remote: &Key) -> Result<()> {
        let options = SyncOptions::default();
        self.client.sync_up(local.path(), remote, &options).await
    }

    pub(super) async fn down(&self, remote: &Key, local: &Tree) -> Result<()> {
        let options = SyncOptions::default();
        self.client.sync_down(remote, local.path(), &options).await
    }

    pub(super) async fn send(&self, remote: &Key, files: &Files<'_>) -> Result<()> {
        self.up(&Tree::new(files)?, remote).await
    }

    pub(super) async fn expect_remote(&self, remote: &Key, files: &Files<'_>) -> Result<()> {
        let local = Tree::new(&[])?;
        self.down(remote, &local).await?;
        local.expect(&format!("a fetch of {remote}/"), files)?;
        for (path, bytes) in files {
            let key = case::at(remote, path);
            case::check_independently(self.reader.as_deref(), &key, bytes).await?;
        }
        Ok(())
    }

    /// Fetching a missing folder may fail, but it must not create any files.
    pub(super) async fn expect_missing(&self, remote: &Key) -> Result<()> {
        let local = Tree::new(&[])?;
        let _ = self.down(remote, &local).await;
        local.expect(&format!("a fetch of the missing {remote}/"), &[])
    }
}
