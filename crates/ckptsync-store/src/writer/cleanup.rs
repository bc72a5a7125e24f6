//! The only two methods of a writer that delete. They may run during its commits, and each has its
//! own transfer context, so that it cannot delay them.

use std::collections::BTreeSet;
use std::time::Duration;

use ckptsync_core::{ErrorKind, Result};

use super::{State, Writer};
use crate::catalog::{Checkpoint, View, series_among};
use crate::collect::{Collection, Unlister};
use crate::deletion::DeletionPass;
use crate::id::Version;
use crate::paths::Record;
use crate::prune::{Decisions, Pruned};
use crate::retention::{KeepReason, Policy};
use crate::store::Store;

/// Thinning packs takes bandwidth from the uploads, so the rest of it is left to the next sweep.
const LONGEST_THINNING: Duration = Duration::from_secs(5);
/// Before other checkpoints are removed, we confirm that this many of those that `--keep` counts
/// still exist.
const RANKED_TO_CONFIRM: usize = 4;

impl Writer {
    /// Unlists the checkpoints that `policy` does not keep, except the best by an earlier run's
    /// score. Their data stays until [`Self::collect`].
    ///
    /// `is_pending` is called after the store has been listed. A checkpoint for which it holds is
    /// kept, and does not count towards what is kept.
    pub async fn prune(
        &self,
        policy: &Policy,
        is_pending: impl Fn(&Checkpoint) -> bool + Send + Sync,
    ) -> Result<Pruned> {
        if !self.store.can_remove() {
            return Ok(Pruned::default());
        }
        let pass = DeletionPass::brief(&self.store);
        let decisions = self.decide(pass.store(), policy, is_pending).await?;
        let (view, ids) = (&decisions.view, decisions.removed_ids());
        // On a backend that deletes nothing, each removal record would stay and free nothing, and
        // every commit would have to list it.
        let is_stuck =
            |&version: &Version| view.has(Record::Removal(version)) && !view.is_spared(version);
        if !ids.is_empty()
            && view.manifests.keys().any(is_stuck)
            && let Err(error) = pass.store().remote().test_delete().await
        {
            return Ok(Pruned {
                removed: Vec::new(),
                failure: Some(error),
            });
        }
        let versions = view.manifests.keys().filter(|it| ids.contains(&it.id));
        let unlister = Unlister::new(&pass, view, Some(&self.cache));
        unlister.unlist(&versions.copied().collect()).await;
        let is_unlisted = |it: &&Checkpoint| unlister.is_unlisted(Version::first(it.id));
        let removed = decisions.removed().filter(is_unlisted).cloned().collect();
        let failure = pass.finish().err();
        Ok(Pruned { removed, failure })
    }

    async fn decide(
        &self,
        store: &Store,
        policy: &Policy,
        is_pending: impl Fn(&Checkpoint) -> bool,
    ) -> Result<Decisions> {
        // A retried write could put back a manifest that we have deleted.
        let is_pending = |checkpoint: &Checkpoint| {
            let first = Version::first(checkpoint.id);
            let is_publishing = self.state.lock().publishing.contains(&first);
            is_publishing || is_pending(checkpoint)
        };
        let decide = |catalog| -> Result<Decisions> {
            let mut decisions = store.decide(catalog, policy, is_pending)?;
            store.keep_former_bests(&mut decisions.list, policy);
            Ok(decisions)
        };
        if !self.cache.lock().is_listing_due(store.listing_budget) {
            let cached = self.cached_catalog(store).await?;
            // The cache does not know of the scores that were given since the last listing.
            let needs_scores = policy.keep.is_some() && cached.view.has(Record::SCORES_GUARD);
            if !needs_scores && !self.needs_listing(&cached.view) {
                let decisions = decide(cached)?;
                if self
                    .confirm_manifests(store, to_confirm(&decisions))
                    .await?
                {
                    return Ok(decisions);
                }
            }
        }
        decide(self.list(store).await?)
    }

    /// Deletes the data of versions that are unlisted or abandoned, aborts their multipart uploads,
    /// deletes obsolete records, and sweeps packs. If anything cannot be deleted, it deletes the
    /// rest and then returns the first error.
    pub async fn collect(&self) -> Result<()> {
        if !self.store.can_remove() {
            return Ok(());
        }
        let pass = DeletionPass::brief(&self.store);
        let abandoned = self.state.lock().abandoned.clone();
        let versions: BTreeSet<Version> = abandoned.keys().copied().collect();
        let collected = self.collect_garbage(&pass, &versions).await;
        if let Err(error) = &collected {
            if error.kind() != ErrorKind::Replaced {
                return collected;
            }
            // The later writer may have collected these before we stopped sending their files.
            for share in abandoned.into_values().flatten() {
                if let Err(error) = share.discard(&pass).await {
                    pass.note_failure(error);
                }
            }
        }
        let deleted = pass.finish();
        if deleted.is_ok() {
            let abandoned = &mut self.state.lock().abandoned;
            abandoned.retain(|version, _| !versions.contains(version));
        }
        collected.and(deleted)
    }

    /// Makes the next [`Self::collect`] sweep the packs, if any version has been removed since the
    /// last sweep. Call it at the end of a run.
    pub fn sweep_at_next_collection(&self) {
        self.store.state().sweeps.stop_deferring();
    }

    async fn collect_garbage(
        &self,
        pass: &DeletionPass,
        abandoned: &BTreeSet<Version>,
    ) -> Result<()> {
        let store = pass.store();
        let view = self.view_to_collect_by(store).await?;
        self.state.lock().trim_abandoned(abandoned, &view);
        let unlister = Unlister::new(pass, &view, Some(&self.cache));
        let collection = Collection::begin(&unlister, &BTreeSet::new(), abandoned).await;
        if collection.has_data() {
            self.check_epoch_through(store).await?;
            store.state().sweeps.note_removal();
        }
        let obsolete = collection.finish().await;
        let (budget, manifests) = (store.listing_budget, view.manifests.len());
        if store.state().sweeps.is_due(budget, manifests) {
            pass.sweep(&view, &obsolete, Some(LONGEST_THINNING)).await;
        }
        Ok(())
    }

    /// The view always comes from the cache. A listing that overlaps our own commits could show a
    /// revision without the one that it builds on, and it would then look like garbage.
    async fn view_to_collect_by(&self, store: &Store) -> Result<View> {
        let mut catalog = self.cached_catalog(store).await?;
        if self.needs_listing(&catalog.view) {
            store.check_may_remove(&self.list(store).await?)?;
            catalog = self.cached_catalog(store).await?;
        }
        store.check_may_remove(&catalog)?;
        Ok(catalog.view)
    }
}

impl State {
    /// Forgets what is no longer needed of the uploads that were abandoned `before` the listing of
    /// `view`, so that they do not pile up while some delete keeps failing.
    ///
    /// An upload with no record has nothing left to collect. The files of the others are in their
    /// records, where any later writer will find them.
    fn trim_abandoned(&mut self, before: &BTreeSet<Version>, view: &View) {
        let recorded: BTreeSet<_> = view.records.iter().filter_map(|it| it.version()).collect();
        for &version in before {
            match recorded.contains(&version) {
                true => self.abandoned.insert(version, None),
                false => self.abandoned.remove(&version),
            };
        }
    }
}

/// The kept checkpoints that justify the removal of others. The cache does not know whether another
/// `prune` has removed them. Their number does not grow with the store's history.
fn to_confirm(decisions: &Decisions) -> Vec<Version> {
    let (list, mut needed) = (&decisions.list, Vec::new());
    for series in series_among(list.iter().map(|it| &it.checkpoint)) {
        let members = series.members.iter().map(|&index| &list[index]);
        if members.clone().all(|it| it.kept.is_some()) {
            continue;
        }
        let mut ranked = 0;
        let justifying = members.rev().filter(|it| match it.kept {
            Some(KeepReason::Newest | KeepReason::NamedBest | KeepReason::Furthest) => true,
            Some(KeepReason::Best | KeepReason::Recent) => {
                ranked += 1;
                ranked <= RANKED_TO_CONFIRM
            }
            _ => false,
        });
        needed.extend(justifying.map(|it| Version::first(it.checkpoint.id)));
    }
    needed
}
