//! The suite for [`SyncClient`].

mod optional;
mod transfers;
mod tree;

use std::io;
use std::sync::Arc;

use ckptsync_core::{Key, Result, SyncClient, SyncOptions};
use futures::FutureExt;

use self::tree::{Files, Tree};
use crate::case::{self, Failure, Reader};

/// Checks a [`SyncClient`] against its contract.
pub struct SyncClientSuite {
    client: Arc<dyn SyncClient>,
    reader: Option<Box<Reader>>,
}

impl SyncClientSuite {
    /// A suite for `client`, which must be open at an empty location.
    pub fn new(client: Arc<dyn SyncClient>) -> Self {
        Self {
            client,
            reader: None,
        }
    }

    /// Also checks names and places with `read`, which fetches a key by another way than the
    /// backend. Only that shows a backend that makes the same mistake in both directions.
    #[must_use]
    pub fn with_independent_reader<F>(
        mut self,
        read: impl Fn(Key) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<Vec<u8>>> + Send + 'static,
    {
        self.reader = Some(Box::new(move |key| read(key).boxed()));
        self
    }

    /// Runs every case that applies, and panics with those that failed.
    pub async fn run(self) {
        case::assert_passed(&self.check().await);
    }

    /// Runs every case that applies, and returns those that failed.
    pub async fn check(self) -> Vec<Failure> {
        let declared = self.client.capabilities();
        let groups = [
            (true, transfers::CASES),
            (declared.delete, optional::DELETE),
            (declared.delete_extra, optional::DELETE_EXTRA),
            (declared.incremental, optional::INCREMENTAL),
            (declared.bwlimit, optional::BWLIMIT),
        ];
        case::check(&self, &groups).await
    }

    async fn up(&self, local: &Tree, remote: &Key) -> Result<()> {
        let options = SyncOptions::default();
        self.client.sync_up(local.path(), remote, &options).await
    }

    async fn down(&self, remote: &Key, local: &Tree) -> Result<()> {
        let options = SyncOptions::default();
        self.client.sync_down(remote, local.path(), &options).await
    }

    async fn send(&self, remote: &Key, files: &Files<'_>) -> Result<()> {
        self.up(&Tree::new(files)?, remote).await
    }

    async fn expect_remote(&self, remote: &Key, files: &Files<'_>) -> Result<()> {
        let local = Tree::new(&[])?;
        self.down(remote, &local).await?;
        local.expect(&format!("a fetch of {remote}/"), files)?;
        for (path, bytes) in files {
            let key = case::at(remote, path);
            case::check_independently(self.reader.as_deref(), &key, bytes).await?;
        }
        Ok(())
    }

    /// Fetching a missing folder may fail, but must bring nothing.
    async fn expect_missing(&self, remote: &Key) -> Result<()> {
        let local = Tree::new(&[])?;
        let _ = self.down(remote, &local).await;
        local.expect(&format!("a fetch of the missing {remote}/"), &[])
    }
}
