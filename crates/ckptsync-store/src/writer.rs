//! The one process that commits a training run's checkpoints, for as long as it holds the epoch.

mod claim;
mod cleanup;
mod early;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use parking_lot::Mutex;

use crate::catalog::{CatalogCache, Summary, View};
use crate::commit::Commit;
use crate::early::EarlyUpload;
use crate::id::{Revision, Version};
use crate::manifest::Author;
use crate::merge::Offers;
use crate::nodes::{CommitRound, Coordinator};
use crate::paths::{self, Record};
use crate::share::Share;
use crate::store::each;
use crate::{Catalog, Checkpoint, CheckpointId, Draft, Lineage, Store};

/// A writer's sequences are multiples of this, which leaves room between them for `save`.
const STRIDE: u64 = 1000;
/// With more records than this, a listing of `writers/` is slow, so the optional ones are skipped.
const MANY_RECORDS: usize = 100;

/// Holds an epoch of a store. Once a later one is claimed, every method fails with
/// [`ErrorKind::Replaced`]. Calls may run at the same time, and dropping any of them leaves the
/// store consistent. Only [`Self::prune`] and [`Self::collect`] delete, and no other call waits for
/// them.
#[derive(Debug)]
pub struct Writer {
    pub(crate) store: Store,
    pub(crate) epoch: u64,
    pub(crate) scratch: PathBuf,
    pub(crate) coordinator: Option<Coordinator>,
    claim: Record,
    state: Mutex<State>,
    cache: Mutex<CatalogCache>,
}

#[derive(Debug, Default)]
struct State {
    last_sequence: u64,
    revisions: u64,
    /// Our own attempts that ended before a manifest was sent. Each has its files until a
    /// collection has seen that the epoch is still ours.
    abandoned: BTreeMap<Version, Option<Arc<Share>>>,
    /// The versions whose manifests are being written.
    publishing: BTreeSet<Version>,
    /// How many records the last listing of `writers/` showed.
    records: usize,
    replaced: bool,
    has_guarded_series: bool,
    early: Option<EarlyUpload>,
    /// The sequence of the last early upload that was given up.
    not_early: Option<u64>,
}

impl State {
    fn next_sequence(&self) -> u64 {
        (self.last_sequence / STRIDE + 1) * STRIDE
    }
}

/// A checkpoint's place in the order. Use it for one draft, however many attempts that takes.
#[derive(Debug)]
pub struct Slot {
    sequence: u64,
    /// Attempts that failed after their manifest was sent, and so may have worked.
    maybe_committed: Vec<CheckpointId>,
}

impl Writer {
    /// The store that this writes to.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The other nodes, after [`Self::wait_for_nodes`].
    pub fn coordinator(&self) -> Option<&Coordinator> {
        self.coordinator.as_ref()
    }

    /// How many nodes have a DIR of their own.
    pub fn nodes(&self) -> u32 {
        self.coordinator().map_or(1, Coordinator::count)
    }

    /// Takes the next place in the order. Slots may be committed in any order, or never.
    pub fn reserve(&self) -> Slot {
        let mut state = self.state.lock();
        state.last_sequence = state.next_sequence();
        Slot {
            sequence: state.last_sequence,
            maybe_committed: Vec::new(),
        }
    }

    /// Commits `draft`. When this returns, the checkpoint is safe and the next writer will find it.
    pub async fn commit(&self, slot: &mut Slot, draft: &Draft) -> Result<Checkpoint> {
        self.commit_while(slot, draft, async { true }).await
    }

    /// Like [`Self::commit`], for a job whose other nodes may overwrite the same files at each
    /// save. `is_still_current` is awaited once they hold their files, and must return whether this
    /// node's trainer has still not begun another save.
    pub async fn commit_while(
        &self,
        slot: &mut Slot,
        draft: &Draft,
        is_still_current: impl Future<Output = bool>,
    ) -> Result<Checkpoint> {
        if !slot.maybe_committed.is_empty() {
            let mut listed = self.list(&self.store).await?.checkpoints.into_iter();
            if let Some(checkpoint) =
                listed.find(|listed| slot.maybe_committed.contains(&listed.id))
            {
                CommitRound::new(self.coordinator(), Version::first(checkpoint.id), draft)
                    .committed();
                return Ok(checkpoint);
            }
        }
        let early = self.take_early(slot, draft);
        let new_version = || Version::first(self.store.new_id(self.epoch, slot.sequence));
        let version = early.as_ref().map_or_else(new_version, |it| it.version);
        let mut round = CommitRound::new(self.coordinator(), version, draft);
        let mut offers = Offers::of(draft, self.nodes(), None);
        round
            .collect_offers(&mut offers, draft, is_still_current)
            .await?;
        let commit = Commit::new(&self.store, version, Author::Writer, draft, offers)?;
        let commit = early.into_iter().fold(commit, Commit::continuing);
        let tree = commit.tree.clone();
        let summary = self
            .upload_and_publish(commit, version, &mut round, || {
                slot.maybe_committed.push(version.id)
            })
            .await?;
        let checkpoint = Checkpoint::new(self.store.location(), &summary);
        let catalog = self.cached_catalog(&self.store).await?;
        // Only now is it certain that the commit counts, so that other nodes may delete their parts.
        round.committed();
        catalog.warn_if_behind(&checkpoint);
        tree.inspect(|tree| tree.committed());
        Ok(checkpoint)
    }

    /// Revises a checkpoint, which keeps its place in the order. The `dropped` paths are removed
    /// with everything below them, and the draft's entries and metrics are merged into the rest.
    /// The draft's name and step are not used. Late files that other nodes have reported are added
    /// too. Fails with [`ErrorKind::NotFound`] if the checkpoint has been removed or is damaged.
    pub async fn revise(
        &self,
        id: CheckpointId,
        draft: &Draft,
        dropped: &[Key],
    ) -> Result<Checkpoint> {
        Ok(self.commit_revision(id, draft, dropped).await?.0)
    }

    /// Revises a checkpoint with what the other nodes have reported. Returns `None` if they had no
    /// late files of the checkpoint itself, but at most new trees.
    pub async fn add_late_files(&self, id: CheckpointId) -> Result<Option<Checkpoint>> {
        let (checkpoint, has_files) = self.commit_revision(id, &Draft::default(), &[]).await?;
        Ok(has_files.then_some(checkpoint))
    }

    /// Also returns whether any node has offered files.
    async fn commit_revision(
        &self,
        id: CheckpointId,
        draft: &Draft,
        dropped: &[Key],
    ) -> Result<(Checkpoint, bool)> {
        let gone = || {
            if let Some(coordinator) = self.coordinator() {
                coordinator.take_late(id);
            }
            let message = format!(
                "cannot revise {id}: it is damaged or has been removed from {}",
                self.store.location()
            );
            Error::new(ErrorKind::NotFound, message)
        };
        let mut catalog = self.catalog(&self.store).await?;
        if catalog.view.versions_of(id).next().is_none() {
            catalog = self.list(&self.store).await?;
        }
        let whole = catalog
            .view
            .versions_of(id)
            .rfind(|&version| !catalog.view.is_damaged(version));
        let mut base = match self.store.read_manifest(whole.ok_or_else(gone)?).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.cache.lock().invalidate();
                return Err(gone());
            }
            base => base?,
        };
        base.entries.retain(|entry| {
            dropped
                .iter()
                .all(|path| entry.path.strip_prefix(path).is_none())
        });
        base.metrics.0.extend(draft.metrics.clone());
        let overlay = Draft {
            name: base.name.clone(),
            step: base.step,
            metrics: base.metrics.0.clone(),
            best: draft.best.clone().or(base.best.clone()),
            origin: draft.origin.clone().or(base.origin.clone()),
            lineage: Some(Lineage {
                needs: base.lineage.needs.clone(),
                rollback: base.lineage.rollback,
                ..draft.lineage.as_ref().unwrap_or(&base.lineage).clone()
            }),
            ..draft.clone()
        };
        // Keep the score that the checkpoint was committed under, even if this run has another.
        let score = base.score.as_ref().and_then(|text| text.parse().ok());
        let store = self
            .store
            .clone()
            .ranked_by(score.or(self.store.score.clone()));
        let revision = Some(self.next_revision());
        let version = Version { id, revision };
        let mut round = CommitRound::new(self.coordinator(), version, &overlay);
        let mut offers = Offers::of(&overlay, self.nodes(), Some(base));
        round
            .collect_offers(&mut offers, &overlay, async { true })
            .await?;
        let has_files = !offers.by_rank.values().all(Vec::is_empty);
        if draft.metrics.is_empty()
            && draft.best.is_none()
            && dropped.is_empty()
            && !has_files
            && draft.tree.is_none()
            && offers.trees.is_empty()
        {
            round.drop_late();
            let mut listed = catalog.checkpoints.into_iter();
            return Ok((
                listed.find(|listed| listed.id == id).ok_or_else(gone)?,
                false,
            ));
        }
        let commit = Commit::new(&store, version, Author::Writer, &overlay, offers)?;
        let tree = commit.tree.clone();
        let summary = self
            .upload_and_publish(commit, version, &mut round, || ())
            .await?;
        // A `prune` may have removed what the revision builds on. It deletes a manifest while the
        // removal record is there, so we look at the records first and at the manifests after.
        let catalog = self.cached_catalog(&self.store).await?;
        round.committed();
        let needs = summary.needs.iter().copied().collect();
        let is_whole = self.confirm_manifests(&self.store, needs).await?;
        let mut listed = catalog.checkpoints.into_iter();
        let revised = listed
            .find(|listed| is_whole && listed.version == version)
            .ok_or_else(gone)?;
        tree.inspect(|tree| tree.committed());
        Ok((revised, has_files))
    }

    /// [`Store::guard_series`], at most once.
    pub async fn guard_series(&self) -> Result<()> {
        if !self.state.lock().has_guarded_series {
            self.store.guard_series().await?;
            self.state.lock().has_guarded_series = true;
        }
        Ok(())
    }

    /// Fails with [`ErrorKind::Replaced`] if a later epoch has been claimed.
    pub async fn check_epoch(&self) -> Result<()> {
        self.check_epoch_through(&self.store).await
    }

    pub(crate) async fn check_epoch_through(&self, store: &Store) -> Result<()> {
        self.check_claims(&store.list_records().await?)
    }

    async fn upload_and_publish(
        &self,
        mut commit: Commit,
        version: Version,
        round: &mut CommitRound<'_>,
        before_manifest: impl FnOnce(),
    ) -> Result<Arc<Summary>> {
        let mut attempt = self.attempt(version, Some(commit.share.clone()));
        if self.state.lock().replaced {
            return Err(self.store.replaced());
        }
        if commit.share.is_packed() {
            commit
                .share
                .build_on(&self.cached_catalog(&self.store).await?);
        }
        commit.announce().await?;
        // The tree goes second, so that it takes no bandwidth from the checkpoint, and so that it has
        // what the trainer wrote just after that.
        let own = async {
            Ok((
                commit.upload(&self.scratch).await?,
                commit.upload_tree().await?,
            ))
        };
        let ((own, tree), (others, mut trees)) =
            futures::try_join!(own, round.request_uploads(&commit))?;
        trees.extend(tree);
        commit.add_trees(trees);
        // This check is racy and not needed for safety, but it stops nearly every replaced writer
        // from leaving a void commit.
        if self.state.lock().records <= MANY_RECORDS {
            self.check_epoch().await?;
        }
        // From now on the manifest may be stored at any time, so only a later epoch may collect the
        // bytes.
        attempt.begin_publishing();
        round.begin_publishing();
        before_manifest();
        let summary = commit
            .publish(own.into_iter().chain(others).collect())
            .await?;
        attempt.published(summary.clone());
        Ok(summary)
    }

    /// Lists the whole store through the handle `store`. The listing also shows that the epoch is
    /// still ours, so any later writer will find everything in it.
    async fn list(&self, store: &Store) -> Result<Catalog> {
        let began = self.cache.lock().tick();
        let catalog = store.catalog().await?;
        self.check_view(&catalog.view)?;
        self.cache.lock().replace(&catalog, began);
        Ok(catalog)
    }

    /// Like [`Self::list`], but it lists only `writers/`, and takes the manifests from the cache.
    async fn cached_catalog(&self, store: &Store) -> Result<Catalog> {
        let began = self.cache.lock().tick();
        let records = store.list_records().await?;
        let view = self.cache.lock().view(records, began);
        self.check_view(&view)?;
        Ok(Catalog {
            checkpoints: view.checkpoints(store.location()),
            unreadable: Vec::new(),
            view,
        })
    }

    /// The cached catalog, or a listing if there is reason to doubt the cache.
    async fn catalog(&self, store: &Store) -> Result<Catalog> {
        let cached = self.cached_catalog(store).await?;
        match self.needs_listing(&cached.view) {
            true => self.list(store).await,
            false => Ok(cached),
        }
    }

    fn needs_listing(&self, view: &View) -> bool {
        // If our claim is missing, someone has emptied the store.
        !view.has(self.claim) || self.cache.lock().needs_listing(view)
    }

    /// Whether the store still has all these manifests, which we know only from the cache.
    async fn confirm_manifests(&self, store: &Store, versions: Vec<Version>) -> Result<bool> {
        let look =
            |version| async move { store.remote().has_record(&paths::manifest(version)).await };
        let has_all = !each(versions, look).await?.contains(&false);
        if !has_all {
            self.cache.lock().invalidate();
        }
        Ok(has_all)
    }

    fn check_view(&self, view: &View) -> Result<()> {
        self.check_claims(&view.records)?;
        let mut state = self.state.lock();
        state.last_sequence = state.last_sequence.max(view.last_sequence(self.epoch));
        Ok(())
    }

    fn check_claims(&self, records: &BTreeSet<Record>) -> Result<()> {
        let last = records
            .iter()
            .filter_map(|record| record.claimed_epoch())
            .max();
        // If our claim is missing, the store was emptied, so any claim in it is later than ours.
        let replaced = last.is_some_and(|last| last > self.epoch || !records.contains(&self.claim));
        let mut state = self.state.lock();
        state.records = records.len();
        state.replaced |= replaced;
        if state.replaced {
            Err(self.store.replaced())
        } else {
            Ok(())
        }
    }

    fn next_revision(&self) -> Revision {
        let mut state = self.state.lock();
        state.revisions += 1;
        Revision {
            epoch: self.epoch,
            number: state.revisions,
        }
    }

    pub(crate) fn attempt(&self, version: Version, share: Option<Arc<Share>>) -> Attempt<'_> {
        Attempt {
            writer: self,
            version,
            stage: Stage::Uploading(share),
        }
    }
}

/// Tells the writer how far an upload got, even if it fails or is dropped.
pub(crate) struct Attempt<'a> {
    writer: &'a Writer,
    version: Version,
    stage: Stage,
}

enum Stage {
    Uploading(Option<Arc<Share>>),
    Publishing,
    Published,
}

impl Attempt<'_> {
    fn begin_publishing(&mut self) {
        self.stage = Stage::Publishing;
        self.writer.state.lock().publishing.insert(self.version);
    }

    fn published(mut self, summary: Arc<Summary>) {
        self.stage = Stage::Published;
        self.writer.cache.lock().note_written(self.version, summary);
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let Writer { state, cache, .. } = self.writer;
        match &mut self.stage {
            // Nothing is ever collected on such a backend.
            Stage::Uploading(_) if !self.writer.store.can_remove() => {}
            Stage::Uploading(share) => {
                state.lock().abandoned.insert(self.version, share.take());
            }
            // Only a listing can tell whether the manifest was stored.
            Stage::Publishing => cache.lock().invalidate(),
            Stage::Published => {}
        }
        state.lock().publishing.remove(&self.version);
    }
}
