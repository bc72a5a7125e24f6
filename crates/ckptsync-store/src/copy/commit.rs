//! Copies one commit with all that it refers to.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::{CopiedObject, Hash, Meter};
use futures::future::BoxFuture;

use crate::catalog::View;
use crate::id::Version;
use crate::manifest::{Author, Content, Manifest, TreeRef};
use crate::packed::{Name, PackCopier};
use crate::paths::{self, Record};
use crate::records::Contents;
use crate::share::MultipartLog;
use crate::{Checkpoint, Store};

/// A copy on the server is not hashed, so it would pass for intact.
pub(crate) fn refuse_if_damaged(original: &Checkpoint) -> Result<()> {
    let error = Error::new(ErrorKind::Damaged, "it has been found damaged");
    match original.damaged {
        true => Err(error.with_hint("if it has been repaired, `ckptsync verify` clears the mark")),
        false => Ok(()),
    }
}

/// One attempt to commit a copy.
pub(crate) struct CommitCopy<'a> {
    pub(crate) from: &'a Store,
    pub(crate) to: &'a Store,
    /// The manifest to write, except that its files and trees are still those in `from`.
    pub(crate) manifest: Manifest,
    /// For a revision, the version in `to` whose files need not be copied again.
    pub(crate) earlier: Option<Manifest>,
    pub(crate) version: Version,
    /// The indexes in `to` whose chunks need not be copied.
    pub(crate) bases: Vec<Name>,
}

impl CommitCopy<'_> {
    /// Returns the new checkpoint, and how many bytes were written for it. `view` is a listing of
    /// `to`. `more_trees` is awaited once the save record is written.
    ///
    /// If the original is wrong or has been pruned, this fails with [`ErrorKind::Damaged`] or
    /// [`ErrorKind::NotFound`].
    pub(crate) async fn commit(
        mut self,
        view: &View,
        more_trees: BoxFuture<'_, Result<Vec<TreeRef>>>,
    ) -> Result<(Checkpoint, u64)> {
        let (to, version, name) = (self.to, self.version, self.manifest.name.clone());
        let (log, bases) = (MultipartLog::new(to, version, 0), self.bases.clone());
        let files = self.manifest.files().filter(|(_, it)| it.index.is_none());
        let trees = self.manifest.trees.iter().flatten();
        let files: Vec<Key> = files
            .map(|(path, _)| path.clone())
            .chain(trees.filter_map(TreeRef::archive))
            .collect();
        let announce = || async {
            let (time, files, bases) = (to.now(), files.clone(), bases.clone());
            to.write_record(Record::Save(version), &Contents { time, files, bases })
                .await
        };
        let upload = async {
            let more_trees = more_trees.await?;
            let bytes = self.copy_data(log.clone()).await?;
            if !more_trees.is_empty() {
                self.manifest.trees = Some(more_trees);
            }
            to.refuse_new_writer(view).await.map(|()| bytes)
        };
        let bytes = match to.while_announced(&name, announce, Box::pin(upload)).await {
            Ok(bytes) => bytes,
            Err(error) => {
                // Without the record, a new store that kept any file would look foreign.
                if !error.is_retryable() && !view.manifests.is_empty() {
                    to.discard(version).await;
                }
                return Err(error);
            }
        };
        (self.manifest.version, self.manifest.by) = (version, Author::Save);
        self.manifest.check()?;
        let summary = to.write_manifest(self.manifest).await?;
        let mut records = log.records();
        records.push(Record::Save(version));
        to.try_delete_records(records).await;
        Ok((Checkpoint::new(to.location(), &summary), bytes))
    }

    /// Copies the trees and the files, and makes the manifest refer to the copies.
    async fn copy_data(&mut self, log: Arc<MultipartLog>) -> Result<u64> {
        let mut packs = PackCopier::new(
            self.from,
            self.to,
            self.version,
            self.bases.clone(),
            log.clone(),
        );
        // The trees go first, because a run that is alive soon replaces them.
        let mut bytes = self.copy_trees(&mut packs, &log).await?;
        let (mut plain, mut packed) = (Vec::new(), BTreeMap::<Name, HashSet<Hash>>::new());
        let mut total = 0u64;
        for entry in &mut self.manifest.entries {
            let Content::File(file) = &mut entry.content else {
                continue;
            };
            let earlier = self
                .earlier
                .as_ref()
                .and_then(|it| it.entry(entry.path.as_str())?.file());
            if let Some(same) = earlier.filter(|it| (it.size, it.hash) == (file.size, file.hash)) {
                *file = same.clone();
                continue;
            }
            total = total.saturating_add(file.size);
            match file.index_name() {
                Some(index) => {
                    packed.entry(index).or_default().insert(file.hash);
                    file.index = Some(packs.name_for(index).item);
                }
                None => plain.push(CopiedObject {
                    from: paths::data(file.data).join(&entry.path),
                    to: paths::data(self.version).join(&entry.path),
                    size: file.size,
                    hash: Some(file.hash),
                }),
            }
            file.data = self.version;
        }
        let meter = self.to.meter(&self.manifest.name, total);
        for (index, files) in packed {
            packs.copy_index(index, Some(files), &meter).await?;
        }
        bytes += self.copy_objects(plain, &log, &meter).await?;
        Ok(bytes + packs.bytes)
    }

    /// A damaged tree is left out, since a checkpoint can be restored without it.
    async fn copy_trees(
        &mut self,
        packs: &mut PackCopier<'_>,
        log: &Arc<MultipartLog>,
    ) -> Result<u64> {
        let (mut copies, mut bytes, meter) = (Vec::new(), 0, Meter::default());
        for tree in self.manifest.trees.clone().unwrap_or_default() {
            let mut earlier = self.earlier.iter().flat_map(|it| it.trees.iter().flatten());
            if let Some(same) = earlier.find(|it| (it.rank, it.blake3) == (tree.rank, tree.blake3))
            {
                let (data, index) = (same.data, same.index);
                copies.push(TreeRef {
                    data,
                    index,
                    ..tree
                });
                continue;
            }
            let copied = match tree.index_name() {
                Some(index) => packs.copy_index(index, None, &meter).await.map(|()| 0),
                None => {
                    let archive = CopiedObject {
                        from: paths::data(tree.data).join(&paths::tree_archive()),
                        to: paths::data(self.version).join(&paths::tree_archive()),
                        size: tree.size,
                        hash: Some(tree.blake3),
                    };
                    self.copy_objects(vec![archive], log, &meter).await
                }
            };
            match copied {
                Ok(copied) => {
                    let index = tree.index_name().map(|it| packs.name_for(it).item);
                    let data = self.version;
                    copies.push(TreeRef {
                        data,
                        index,
                        ..tree
                    });
                    bytes += copied;
                }
                Err(fault) if fault.kind() == ErrorKind::Damaged => {
                    self.from.check_committed(self.manifest.version).await?;
                    tracing::warn!("{} is copied without its tree: {fault}", self.manifest.name);
                }
                Err(error) => return Err(error),
            }
        }
        self.manifest.trees = self.manifest.trees.as_ref().map(|_| copies);
        Ok(bytes)
    }

    async fn copy_objects(
        &self,
        objects: Vec<CopiedObject>,
        log: &Arc<MultipartLog>,
        meter: &Meter,
    ) -> Result<u64> {
        let (source, target) = (
            self.from.engine_to("copy from")?,
            self.to.engine_to("copy to")?,
        );
        let bytes = objects
            .iter()
            .fold(0, |sum, it| it.size.saturating_add(sum));
        target.copy_all(source, objects, log.clone(), meter).await?;
        Ok(bytes)
    }
}

impl Store {
    /// A writer that began before our record was written may have an epoch below that of the copy, and
    /// the copy would then be newer than all that it commits.
    async fn refuse_new_writer(&self, view: &View) -> Result<()> {
        let records = self.list_records().await?;
        match records
            .iter()
            .any(|it| it.claimed_epoch().is_some() && !view.has(*it))
        {
            true => Err(Error::new(
                ErrorKind::Replaced,
                format!("a run has started on {}", self.location()),
            )),
            false => Ok(()),
        }
    }

    /// Deletes what was written for a version that will never be committed. What is left is collected
    /// once its record has expired.
    async fn discard(&self, version: Version) {
        let collect = async {
            let catalog = self.catalog().await?;
            self.check_may_remove(&catalog)?;
            self.collect(&catalog.view, &BTreeSet::new(), &[version].into())
                .await
        };
        if let Err(error) = collect.await {
            tracing::debug!("{error}");
        }
    }
}
