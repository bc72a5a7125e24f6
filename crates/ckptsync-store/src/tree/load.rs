//! Finds the tree that belongs to a checkpoint, and reads its listing.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::{Incoming, Meter, blocking};
use ckptsync_tree::{Tree, TreeId};
use serde::{Deserialize, Serialize};

use super::archive;
use super::listing::Listing;
use crate::catalog::View;
use crate::id::Version;
use crate::manifest::{Author, TreeRef};
use crate::paths::{self, Record};
use crate::{Checkpoint, Store, envelope};

/// How many earlier trees are tried. They share most of their blocks, so more would seldom help.
const EARLIER_TREES: usize = 3;

/// The body of a tree record.
#[derive(Serialize, Deserialize)]
pub(super) struct TreeRecord {
    pub(super) tree: TreeRef,
}

impl Store {
    /// The id of the tree that the node `rank` recorded with `checkpoint`, if it recorded one.
    pub async fn tree_id(&self, checkpoint: &Checkpoint, rank: u32) -> Result<Option<TreeId>> {
        Ok(self
            .own_tree(checkpoint.version, rank)
            .await?
            .map(|it| it.id()))
    }

    /// The tree that node 0 recorded with `checkpoint`, without the bytes of its files.
    pub(crate) async fn read_own_tree(
        &self,
        checkpoint: &Checkpoint,
        scratch: &Path,
    ) -> Result<Option<Arc<Tree>>> {
        Ok(match self.own_tree(checkpoint.version, 0).await? {
            Some(tree) => Some(self.read_listing(&tree, scratch).await?.tree),
            None => None,
        })
    }

    /// Whether the writer of `version` records trees, even if it has none.
    pub(super) async fn has_tree_field(&self, version: Version) -> Result<bool> {
        Ok(self.tree_field(version).await?.is_some())
    }

    pub(super) async fn trees_of(&self, version: Version) -> Result<Vec<TreeRef>> {
        Ok(self.tree_field(version).await?.unwrap_or_default())
    }

    async fn tree_field(&self, version: Version) -> Result<Option<Vec<TreeRef>>> {
        let known = self.state().summaries.get(&version).cloned();
        Ok(match known {
            Some(summary) => summary.trees().map(<[_]>::to_vec),
            None => self.read_manifest(version).await?.trees,
        })
    }

    pub(super) async fn own_tree(&self, version: Version, rank: u32) -> Result<Option<TreeRef>> {
        Ok(self
            .trees_of(version)
            .await?
            .into_iter()
            .find(|it| it.rank == rank))
    }

    /// The trees of the node `rank` from before `version`, newest first. Without a version, they are
    /// those from before the first checkpoint.
    pub(super) async fn earlier_trees(
        &self,
        version: Option<Version>,
        rank: u32,
    ) -> Result<Vec<TreeRef>> {
        let Some(version) = version else {
            return self
                .early_trees(self.list_records().await?.iter(), Some(rank))
                .await;
        };
        let view = self.catalog().await?.view;
        let (mut trees, is_cut_off) = trees_before(&view, version, rank);
        if !is_cut_off {
            trees.extend(self.early_trees(view.records.iter(), Some(rank)).await?);
        }
        trees.truncate(EARLIER_TREES);
        Ok(trees)
    }

    /// The trees in the tree records of one node, or of all, newest first.
    pub(super) async fn early_trees(
        &self,
        records: impl DoubleEndedIterator<Item = &Record>,
        rank: Option<u32>,
    ) -> Result<Vec<TreeRef>> {
        let is_wanted = |record: &&Record| matches!(record, Record::Tree(version) if rank.is_none_or(|it| version.early_tree_rank() == Some(it)));
        let (records, mut trees): (Vec<Record>, _) = (
            records.rev().filter(is_wanted).copied().collect(),
            Vec::new(),
        );
        for record in records {
            let body = self.read_record_if_there::<TreeRecord>(record).await?;
            trees.extend(
                body.map(|it| it.tree)
                    .filter(|it| record == Record::Tree(it.data)),
            );
        }
        Ok(trees)
    }

    /// Fails with [`ErrorKind::Damaged`] if the listing is missing or wrong. `scratch` must stay for as
    /// long as the result does.
    pub(super) async fn read_listing(&self, tree: &TreeRef, scratch: &Path) -> Result<Listing> {
        let folder = tempfile::tempdir_in(scratch)
            .map_err(|cause| Error::io("create a folder in", scratch, cause))?;
        let (target, archive) = (folder.path().join("listing"), tree.archive());
        let place = tree.index_name().map_or_else(
            || paths::data(tree.data).join(&paths::tree_archive()),
            |it| it.index(),
        );
        if tree.size > envelope::MAX_BYTES {
            return Err(self.damaged(&place, envelope::too_large()));
        }
        let file = Incoming {
            path: Key::new(archive.as_ref().map_or("the listing", Key::name))?,
            size: tree.size,
            hash: tree.blake3,
            target: Some(target.clone()),
            is_begun: false,
        };
        match tree.index_name() {
            Some(index) if self.moves_only_folders() => {
                return Err(self.damaged(
                    &index.index(),
                    "is in packs, which this backend cannot read",
                ));
            }
            Some(index) => {
                self.fetch_packed(
                    tree.data,
                    &[(index, vec![file])].into(),
                    &Default::default(),
                    &Meter::default(),
                )
                .await?
            }
            None => {
                self.remote()
                    .fetch(
                        &place.parent().unwrap_or_default(),
                        &[file],
                        scratch,
                        &Meter::default(),
                    )
                    .await?
            }
        }
        let (id, scratch) = (tree.id(), scratch.to_owned());
        let listing = blocking(move || match archive {
            Some(_) => archive::unpack(&target, id, &scratch),
            None => Listing::decode(
                &fs::read(&target).map_err(|cause| Error::io("read", &target, cause))?,
                id,
            ),
        });
        listing.await.map_err(|error| match error.kind() {
            ErrorKind::Damaged => {
                error.context(format!("cannot read {}", self.location().join(&place)))
            }
            _ => error,
        })
    }
}

/// Also returns whether the search ended at a commit of a version of ckptsync that records no trees.
/// `files/` is then newer than any tree before it.
fn trees_before(view: &View, version: Version, rank: u32) -> (Vec<TreeRef>, bool) {
    let mut trees: Vec<TreeRef> = Vec::new();
    let own = view
        .summary(version)
        .and_then(|it| it.trees())
        .unwrap_or_default();
    for summary in view
        .manifests
        .range(..=version)
        .rev()
        .filter_map(|(version, _)| view.summary(*version))
    {
        if summary.trees().is_none() && summary.by() == Author::Writer {
            return (trees, true);
        }
        let tree = summary
            .trees()
            .unwrap_or_default()
            .iter()
            .find(|it| it.rank == rank);
        let is_new = |tree: &&TreeRef| !own.contains(tree) && trees.last() != Some(tree);
        trees.extend(tree.filter(is_new).copied());
    }
    (trees, false)
}
