//! How a tree travels with a version: where it comes from, what it builds on, and how long it may take.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_tree::Tree;
use parking_lot::Mutex;

use super::listing::Listing;
use crate::id::Version;
use crate::manifest::TreeRef;
use crate::packed::{Name, PartialFile, Recipes};
use crate::paths::{self, Record};
use crate::{CheckpointId, Store};

/// Supplies the tree for one commit or revision. Any of these calls may be dropped.
#[async_trait]
pub trait TreeSource: Debug + Send + Sync {
    /// The tree to store. It is asked for once the checkpoint's own files are stored.
    async fn tree(&self) -> Result<Arc<Tree>>;

    /// Returns when the bulk of new files should not be waited for any longer. They are then listed as left out.
    async fn time_is_up(&self);

    /// Returns when a checkpoint should not wait for its tree any longer, and is committed without it.
    async fn give_up(&self);

    /// Brings `files/` up to date, and returns whether it is. Only a backend without packs needs this.
    async fn mirror(&self) -> bool;

    /// Tells what became of the tree, once its version counts. There is no checkpoint before the first.
    fn committed(&self, checkpoint: Option<CheckpointId>, sent: Result<SentTree>);
}

/// A tree that is in the store.
#[derive(Clone, Debug)]
pub struct SentTree {
    /// The tree as it was captured.
    pub captured: Arc<Tree>,
    /// The tree as it is stored, which may leave out more.
    pub stored: Arc<Tree>,
    /// This is false if time was up before every large file was stored.
    pub is_complete: bool,
}

/// A tree to send with a draft.
#[derive(Clone, Debug)]
pub struct TreeUpload {
    /// Knows what is stored already.
    pub sender: Arc<TreeSender>,
    /// Supplies the tree.
    pub source: Arc<dyn TreeSource>,
    /// Whether the version has no purpose without the tree. Otherwise a tree that fails or takes too
    /// long is left out, so that it cannot cost a checkpoint.
    pub is_required: bool,
}

/// Remembers one node's last trees, so that the next sends only what they lack.
#[derive(Debug)]
pub struct TreeSender {
    rank: u32,
    /// The last that was sent, and the last that was seen to be committed.
    bases: Mutex<[Option<Arc<Base>>; 2]>,
}

/// A stored tree that later ones can build on.
#[derive(Debug)]
pub(super) struct Base {
    pub(super) reference: TreeRef,
    pub(super) listing: Listing,
    pub(super) recipes: Recipes,
    pub(super) partial: Option<PartialFile>,
}

impl TreeSender {
    pub(super) fn new(rank: u32, base: Option<Base>) -> Arc<Self> {
        Arc::new(Self {
            rank,
            bases: Mutex::new([None, base.map(Arc::new)]),
        })
    }

    pub(super) fn rank(&self) -> u32 {
        self.rank
    }
}

/// One attempt to send one node's tree.
#[derive(Debug)]
pub(crate) struct TreeShare {
    upload: TreeUpload,
    version: Version,
    bases: Vec<Arc<Base>>,
    sent: Mutex<Option<Result<SentTree>>>,
}

impl TreeShare {
    pub(crate) fn new(upload: &TreeUpload, version: Version) -> Self {
        Self {
            bases: upload
                .sender
                .bases
                .lock()
                .iter()
                .flatten()
                .cloned()
                .collect(),
            upload: upload.clone(),
            version,
            sent: Mutex::default(),
        }
    }

    /// The indexes that the version's record must name before [`Self::send`] is called.
    pub(crate) fn bases(&self) -> Vec<Name> {
        self.bases
            .iter()
            .filter_map(|it| it.reference.index_name())
            .collect()
    }

    /// Returns `None` if the version has to do without the tree.
    pub(crate) async fn send(&self, store: &Store) -> Result<Option<TreeRef>> {
        let TreeUpload {
            sender,
            source,
            is_required,
        } = &self.upload;
        let time_is_up = source.time_is_up();
        let send = async {
            let (base, captured) = futures::try_join!(self.committed_base(store), source.tree())?;
            let job = (self.version, sender.rank, &captured);
            let (sent, is_complete) = store
                .send_tree(job, base.as_deref(), &**source, time_is_up)
                .await?;
            let (reference, stored) = (sent.reference, sent.listing.tree.clone());
            // An older checkpoint may be committed after a newer one, and be pruned before it.
            if !base.as_ref().is_some_and(|it| {
                it.reference.run == reference.run && it.reference.number > reference.number
            }) {
                *sender.bases.lock() = [Some(Arc::new(sent)), base];
            }
            Ok((
                reference,
                SentTree {
                    captured,
                    stored,
                    is_complete,
                },
            ))
        };
        let sent: Result<_> = tokio::select! {
            biased;
            sent = send => sent,
            () = source.give_up(), if !is_required => Err(Error::new(ErrorKind::Unavailable, "it would have held up the checkpoint")),
        };
        *self.sent.lock() = Some(sent.clone().map(|(_, sent)| sent));
        match sent {
            Err(_) if !is_required => Ok(None),
            sent => sent.map(|(reference, _)| Some(reference)),
        }
    }

    /// Call this once the version counts.
    pub(crate) fn committed(&self) {
        let checkpoint = Some(self.version.id).filter(|_| self.version.early_tree_rank().is_none());
        if let Some(sent) = self.sent.lock().take() {
            self.upload.source.committed(checkpoint, sent);
        }
    }

    /// The newest base that is still there. Whoever removes it from now on sees our record, and keeps
    /// its index. An archive needs no such care, since nothing refers to it.
    async fn committed_base(&self, store: &Store) -> Result<Option<Arc<Base>>> {
        for base in &self.bases {
            let version = base.reference.data;
            let key = match version.early_tree_rank() {
                Some(_) => Record::Tree(version).key(),
                None => paths::manifest(version),
            };
            if base.reference.index.is_none() || store.remote().has_record(&key).await? {
                return Ok(Some(base.clone()));
            }
        }
        Ok(None)
    }
}
