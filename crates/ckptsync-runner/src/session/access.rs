//! Node 0 reaches the store as its [`Writer`], and every other node as a [`Member`].

use std::path::Path;

use ckptsync_core::{Error, Key, Result};
use ckptsync_store::nodes::Member;
use ckptsync_store::{Checkpoint, Node, Restored, Store, Writer};
use ckptsync_sync::Outgoing;
use ckptsync_tree::WorkDir;

/// What restoring and mirroring need from the store, on any node.
pub(crate) trait StoreAccess: Send + Sync + 'static {
    fn store(&self) -> &Store;

    /// How many nodes have a DIR of their own.
    fn nodes(&self) -> u32;

    /// Restores the checkpoint that all nodes resume from. Only a single node has `spared` paths, which
    /// stay as they are.
    fn resume(
        &self,
        work: &WorkDir,
        node: &Node,
        spared: &[Key],
    ) -> impl Future<Output = Result<Option<Restored>>> + Send;

    /// The store's checkpoints, as far as this node needs to know them after `restored`.
    fn checkpoints(
        &self,
        restored: &Restored,
    ) -> impl Future<Output = Result<Vec<Checkpoint>>> + Send;

    /// Copies `files` to the store's `files/`, and returns those that failed.
    fn send_files(
        &self,
        files: &[Outgoing],
        scratch: &Path,
    ) -> impl Future<Output = Result<Vec<(Key, Error)>>> + Send;

    /// Deletes `paths` from the store's `files/`, and returns whether they are all gone.
    fn delete_files(&self, paths: &[Key]) -> impl Future<Output = Result<bool>> + Send;
}

impl StoreAccess for Writer {
    fn store(&self) -> &Store {
        self.store()
    }

    fn nodes(&self) -> u32 {
        self.nodes()
    }

    async fn resume(
        &self,
        work: &WorkDir,
        node: &Node,
        spared: &[Key],
    ) -> Result<Option<Restored>> {
        self.resume(work, node, spared).await
    }

    async fn checkpoints(&self, _: &Restored) -> Result<Vec<Checkpoint>> {
        Ok(self.store().catalog().await?.checkpoints)
    }

    async fn send_files(&self, files: &[Outgoing], _: &Path) -> Result<Vec<(Key, Error)>> {
        self.send_files(files).await
    }

    async fn delete_files(&self, paths: &[Key]) -> Result<bool> {
        self.delete_files(paths).await
    }
}

impl StoreAccess for Member {
    fn store(&self) -> &Store {
        self.store()
    }

    fn nodes(&self) -> u32 {
        self.config().count
    }

    async fn resume(&self, work: &WorkDir, node: &Node, _: &[Key]) -> Result<Option<Restored>> {
        self.resume(Some(work), node).await
    }

    /// Only the restored one, because thousands of nodes must not each read every manifest.
    async fn checkpoints(&self, restored: &Restored) -> Result<Vec<Checkpoint>> {
        Ok(vec![restored.checkpoint.clone()])
    }

    async fn send_files(&self, files: &[Outgoing], scratch: &Path) -> Result<Vec<(Key, Error)>> {
        self.send_files(files, scratch).await
    }

    async fn delete_files(&self, paths: &[Key]) -> Result<bool> {
        self.delete_files(paths).await
    }
}
