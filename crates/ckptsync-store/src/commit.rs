//! The steps of a commit: record what will be uploaded, upload it, and write the manifest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::{Source, blocking};
use tokio::time::timeout;

use crate::catalog::Summary;
use crate::deletion::DeletionPass;
use crate::early::EarlyUpload;
use crate::id::Version;
use crate::manifest::{Author, Content, Manifest, TreeRef};
use crate::merge::{Merged, Offers, Senders};
use crate::packed::Name;
use crate::paths::{self, Record};
use crate::records::Contents;
use crate::share::{Sent, Share};
use crate::tree::TreeShare;
use crate::{Draft, MetricsJson, Store, display};

/// One attempt to commit one version.
pub(crate) struct Commit {
    store: Store,
    manifest: Manifest,
    pub(crate) share: Arc<Share>,
    /// What is on its way already, and is therefore not in `share`, with the held copies of those files.
    early: Option<(EarlyUpload, BTreeMap<Key, Source>)>,
    pub(crate) tree: Option<Arc<TreeShare>>,
    /// The indexes that the other nodes' trees build on.
    tree_bases: Vec<Name>,
    /// Which node sends each shared path. `sending` holds the other nodes that have files to send.
    pub(crate) senders: Senders,
    pub(crate) sending: BTreeSet<u32>,
}

impl Commit {
    /// `offers` must include `draft` as node 0's offer. A manifest that a reader would refuse is
    /// refused here, before anything is uploaded.
    pub(crate) fn new(
        store: &Store,
        version: Version,
        by: Author,
        draft: &Draft,
        mut offers: Offers,
    ) -> Result<Self> {
        let refuse = |error: Error| error.context(format!("cannot save {}", draft.name));
        let (nodes, offered_trees) = (offers.nodes, std::mem::take(&mut offers.trees));
        let has_trees = draft.tree.is_some() || !offered_trees.is_empty();
        let trees = offers
            .earlier_trees
            .take()
            .or_else(|| has_trees.then(Vec::new));
        let Merged {
            entries,
            senders,
            mut sending,
        } = offers.merge(version).map_err(refuse)?;
        sending.extend(offered_trees.keys());
        sending.remove(&0);
        let manifest = Manifest {
            version,
            by,
            created: store.now(),
            name: draft.name.clone(),
            step: draft.step,
            metrics: MetricsJson(draft.metrics.clone()),
            best: draft.best.clone(),
            score: store.score.as_ref().map(ToString::to_string),
            origin: draft.origin.clone(),
            lineage: draft.lineage.clone().unwrap_or_default(),
            nodes,
            trees,
            copy_of: None,
            entries,
        };
        let readable = manifest.check().and_then(|()| manifest.encode());
        readable.map_err(refuse)?;
        Ok(Self {
            store: store.clone(),
            manifest,
            share: Arc::new(Share::new(store, version, 0, draft.outgoing(&senders, 0))),
            early: None,
            tree: draft
                .tree
                .as_ref()
                .map(|it| Arc::new(TreeShare::new(it, version))),
            tree_bases: offered_trees.into_values().flatten().collect(),
            senders,
            sending,
        })
    }

    /// Takes over an early upload of the same version.
    pub(crate) fn continuing(mut self, early: EarlyUpload) -> Self {
        let files = self.share.files.iter().cloned();
        let (begun, rest): (Vec<_>, _) = files.partition(|it| early.has(&it.path));
        self.share = Arc::new(early.share.with_files(rest));
        let held = begun.into_iter().map(|it| (it.path, it.source));
        self.early = Some((early, held.collect()));
        self
    }

    /// Writes the upload or save record. It lists the files, so that they can be collected if we
    /// are killed, and the bases of a packed upload, so that they are not collected while we run.
    pub(crate) async fn announce(&self) -> Result<()> {
        let own = self.tree.iter().flat_map(|it| it.bases());
        let bases = self
            .share
            .bases()
            .iter()
            .chain(&self.tree_bases)
            .copied()
            .chain(own);
        let write = self.write_announcement(bases.collect());
        match &self.early {
            Some((early, _)) => early.announce_with(write).await,
            None => write.await,
        }
    }

    async fn write_announcement(&self, bases: Vec<Name>) -> Result<()> {
        // Without deletes the record would stay for ever, and would make a damaged manifest look
        // like an unfinished commit.
        if !self.store.can_remove() {
            return Ok(());
        }
        let contents = Contents {
            time: self.store.now(),
            files: self.manifest.own_files(),
            bases,
        };
        self.store
            .write_record(self.announcement(), &contents)
            .await
    }

    /// Uploads node 0's files.
    pub(crate) async fn upload(&self, scratch: &Path) -> Result<Sent> {
        let held = self.early.iter().flat_map(|(_, held)| held.values());
        let bytes = self.share.bytes() + held.map(|it| it.stamp.size).sum::<u64>();
        let (name, meter) = (
            &self.manifest.name,
            self.store.meter(&self.manifest.name, bytes),
        );
        let early = async {
            match &self.early {
                Some((early, held)) => early.finish(held, &meter).await,
                None => Ok(Sent::new()),
            }
        };
        let (mut sent, early) =
            futures::try_join!(self.share.send_metered(scratch, &meter), early)?;
        sent.extend(early);
        if meter.reused() > 0 {
            let size = display::size(meter.reused());
            tracing::info!("the store already had {size} of {name} from an earlier attempt");
        }
        Ok(sent)
    }

    /// Uploads node 0's tree, if the draft has one.
    pub(crate) async fn upload_tree(&self) -> Result<Option<TreeRef>> {
        match &self.tree {
            Some(tree) => tree.send(&self.store).await,
            None => Ok(None),
        }
    }

    /// Puts `trees` into the manifest, each in place of its node's earlier one.
    pub(crate) fn add_trees(&mut self, new: Vec<TreeRef>) {
        if let Some(trees) = &mut self.manifest.trees {
            let ranks: BTreeSet<u32> = new.iter().map(|it| it.rank).collect();
            trees.retain(|it| !ranks.contains(&it.rank));
            trees.extend(new);
            trees.sort_by_key(|it| it.rank);
        }
    }

    /// Writes the manifest, which is the commit. After an error it may have been written anyway.
    /// `sent` are the files of all nodes.
    pub(crate) async fn publish(mut self, sent: Sent) -> Result<Arc<Summary>> {
        self.manifest.created = self.store.now();
        let (is_first, mut manifest) = (self.manifest.version.revision.is_none(), self.manifest);
        let manifest = blocking(move || {
            fill_in(&mut manifest, sent)?;
            resume_from_own_name_if_same(&mut manifest);
            Ok(manifest)
        });
        let summary = self.store.write_manifest(manifest.await?).await?;
        // The next save may be under way during a revision.
        if let Some(journal) = self.store.journal.as_ref().filter(|_| is_first) {
            journal.clear().await;
        }
        Ok(summary)
    }

    /// The records that are obsolete once the manifest is written.
    pub(crate) fn records(&self) -> Vec<Record> {
        let mut records = self.share.records();
        records.push(self.announcement());
        records
    }

    /// Deletes what was uploaded and releases the bases. It gives up after one time-out.
    pub(crate) async fn discard(self) {
        let pass = DeletionPass::brief(&self.store);
        let discard = async {
            let deleted = self.share.discard(&pass).await;
            if !self.share.bases().is_empty() {
                self.write_announcement(Vec::new()).await?;
            }
            deleted
        };
        let limit = self.store.context().timeout();
        if let Ok(Err(failure)) = timeout(limit, discard).await {
            tracing::debug!("{failure}");
        }
    }

    fn announcement(&self) -> Record {
        match self.manifest.by {
            Author::Writer => Record::Upload(self.manifest.version),
            Author::Save => Record::Save(self.manifest.version),
        }
    }
}

impl Store {
    /// Writing a manifest is the commit. After an error it may have been written anyway.
    pub(crate) async fn write_manifest(&self, manifest: Manifest) -> Result<Arc<Summary>> {
        let version = manifest.version;
        let encode = move || Ok((manifest.encode()?, Arc::new(Summary::of(&manifest))));
        let (bytes, summary) = blocking(encode).await?;
        let key = paths::manifest(version);
        self.remote().write_record(&key, bytes).await?;
        self.state().summaries.insert(version, summary.clone());
        Ok(summary)
    }
}

/// A `last.ckpt` is often only a copy of the numbered file, whose name says more.
fn resume_from_own_name_if_same(manifest: &mut Manifest) {
    let hash = |path: &Key| Some(manifest.entry(path.as_str())?.file()?.hash);
    let resumed = manifest.lineage.resume.as_ref().and_then(hash);
    if resumed.is_some() && resumed == hash(&manifest.name) {
        manifest.lineage.resume = None;
    }
}

/// Replaces the manifest's placeholders with the files that were `sent`.
fn fill_in(manifest: &mut Manifest, sent: Sent) -> Result<()> {
    let mut sent: HashMap<_, _> = sent.into_iter().collect();
    for entry in &mut manifest.entries {
        if let Content::File(file) = &mut entry.content
            && file.data == manifest.version
        {
            let stored = sent.remove(&entry.path);
            let is_as_offered = stored
                .as_ref()
                .is_some_and(|stored| (stored.size, stored.data) == (file.size, manifest.version));
            *file = stored.filter(|_| is_as_offered).ok_or_else(|| {
                let message = format!(
                    "{} was not uploaded, or differs from the file that was offered",
                    entry.path
                );
                Error::new(ErrorKind::Other, message)
            })?;
        }
    }
    Ok(())
}
