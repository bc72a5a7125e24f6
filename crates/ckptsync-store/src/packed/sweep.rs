//! Frees the chunks that no index lists any more. A sweep claims no epoch, and may run at the same
//! time as any other operation.

mod plan;
mod thin;
mod usage;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::inventory::Inventory;
use super::names::Name;
use crate::Store;
use crate::amortized::Amortized;
use crate::catalog::{ManifestState, View};
use crate::deletion::DeletionPass;
use crate::id::Version;
use crate::paths::{self, Record};
use crate::records::{Contents, Dated, RECORD_LIFETIME};
use crate::store::each;
use plan::Plan;
use usage::Usage;

/// How many times to try when other sweeps keep invalidating ours.
const ATTEMPTS: u32 = 3;
const REMOVALS_BETWEEN_SWEEPS: usize = 16;
const INDEXES_AT_ONCE: usize = 4;
/// Each takes two buffers, of which only one is in the memory budget.
const THINNED_AT_ONCE: usize = 4;

/// What a handle remembers of its sweeps.
#[derive(Default)]
pub(crate) struct SweepState {
    /// Whether the last sweep left nothing to do, and this handle has removed no version since.
    is_done: bool,
    /// How many collections have removed a version since the last sweep.
    removals: usize,
    /// Whether sweeps wait for [`REMOVALS_BETWEEN_SWEEPS`].
    is_deferring: bool,
    /// `None` until a sweep has begun.
    next: Option<Amortized>,
    /// Our own record, if it could not be deleted. Using it again keeps such records from piling up.
    leftover_record: Option<Record>,
    /// An index never changes, so each is read once.
    usages: HashMap<Name, Arc<Usage>>,
}

impl SweepState {
    /// Notes that a version has been removed, whose packs may no longer be needed.
    pub(crate) fn note_removal(&mut self) {
        self.is_done = false;
        self.removals += 1;
    }

    /// In the plain layout only trees are in packs. They are small, and not worth a dozen requests
    /// after every commit.
    pub(crate) fn sweep_less_often(&mut self) {
        self.is_deferring = true;
    }

    pub(crate) fn stop_deferring(&mut self) {
        self.is_deferring = false;
    }

    /// Counts a collection, and returns whether it should sweep. A sweep lists every pack and
    /// manifest, so in a large store most collections leave it to a later one.
    pub(crate) fn is_due(&mut self, budget: usize, manifests: usize) -> bool {
        let is_within_budget = self
            .next
            .as_mut()
            .is_none_or(|next| next.is_due(budget, manifests));
        let is_deferred = self.is_deferring && self.removals < REMOVALS_BETWEEN_SWEEPS;
        let is_due = is_within_budget && !self.is_done && !is_deferred;
        self.removals = if is_due { 0 } else { self.removals };
        is_due
    }
}

/// The result of working out which packs are needed.
enum Scan {
    Planned(Plan),
    /// Another sweep may have deleted an index while we listed them.
    Invalidated,
}

impl DeletionPass {
    /// Deletes the packs that nothing needs, and thins those of which little is needed. No thinning
    /// begins once `limit` has been spent on it; the next sweep goes on with it.
    ///
    /// `obsolete` are records that we were entitled to delete. They are ignored even if deleting
    /// them failed.
    pub(crate) async fn sweep(
        &self,
        view: &View,
        obsolete: &BTreeSet<Record>,
        limit: Option<Duration>,
    ) {
        let store = self.store();
        if store.moves_only_folders() || self.has_given_up() {
            return;
        }
        store.state().sweeps.next = Some(Amortized::default());
        // Most of these records were left by sweeps that were killed. A sweep that is still running
        // only has to start again.
        self.delete_records(sweeps_in(&view.records)).await;
        for attempt in 1..=ATTEMPTS {
            match store.scan(self, obsolete).await {
                Ok(Scan::Planned(plan)) => return self.execute(plan, limit).await,
                Ok(Scan::Invalidated) => {
                    let pause = u64::from(store.random() % (500 * attempt));
                    sleep(Duration::from_millis(pause)).await;
                }
                // Only warn, so that pruning goes on. It may soon remove the damaged checkpoint.
                Err(fault) if fault.kind() == ErrorKind::Damaged => {
                    if store.is_first_warning(fault.to_string()) {
                        tracing::warn!(
                            "no pack is freed until this is repaired or removed: {fault}"
                        );
                    }
                    return;
                }
                Err(error) => return self.note_failure(error),
            }
        }
    }

    async fn execute(&self, plan: Plan, limit: Option<Duration>) {
        // The pass has noted any failure.
        let _ = self.delete_objects(plan.delete).await;
        let started = Instant::now();
        let is_late = || limit.is_some_and(|limit| started.elapsed() >= limit);
        let thin = |thinning| async move {
            match is_late() {
                true => Ok(()),
                false => self.store().thin(thinning).await,
            }
        };
        let thinnings = plan.thin.into_iter().map(|it| (it.pack.pack(it.copy), it));
        self.try_each(thinnings.collect(), THINNED_AT_ONCE, thin)
            .await;
        self.store().state().sweeps.is_done = !is_late() && !self.has_failed();
    }

    /// Deletes the records of all sweeps but `own`, and returns whether all those sweeps are now
    /// invalid, because their records are gone or have expired.
    async fn invalidate_other_sweeps(&self, own: Record) -> Result<bool> {
        let store = self.store();
        let mut others = sweeps_in(&store.list_records().await?);
        others.retain(|&record| record != own);
        let deleted = self.delete_records(others.clone()).await;
        for record in others.into_iter().filter(|it| !deleted.contains(it)) {
            let sweep = store.read_record_if_there::<Dated>(record).await?;
            if sweep.is_none_or(|it| store.now().duration_since(it.time) <= RECORD_LIFETIME) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Store {
    /// The order of these listings is what makes a sweep safe.
    async fn scan(&self, pass: &DeletionPass, obsolete: &BTreeSet<Record>) -> Result<Scan> {
        let listed = self.inventory(&paths::packs()).await?;
        let names = listed.packs.keys().chain(&listed.indexes);
        let mut gone: BTreeSet<Version> = names.map(|name| name.version).collect();
        if gone.is_empty() {
            return Ok(Scan::Planned(Plan::default()));
        }
        // A version's record exists from before its first pack until after its manifest is written.
        // So a version with no record, and after that no manifest, will never count.
        let records = self.list_records().await?;
        for record in records.difference(obsolete) {
            if let Some(version) = record.announces() {
                gone.remove(&version);
            }
        }
        let mut catalog = self.catalog().await?;
        if let Some(error) = catalog.unreadable.pop() {
            return Err(error);
        }
        let view = catalog.view;
        self.refuse_if_guarded(&view)?;
        // A tree record stands for a manifest. It is listed together with the upload records, so only
        // two listings in a row show that it came neither before nor after those.
        let has_tree =
            |version| records.contains(&Record::Tree(version)) || view.has(Record::Tree(version));
        gone.retain(|&version| !view.manifests.contains_key(&version) && !has_tree(version));
        if gone.is_empty() {
            return Ok(Scan::Planned(Plan::default()));
        }
        // Any upload that builds on one of these versions recorded that before the version's
        // manifest was deleted.
        let bases = self.bases_of_uploads(&view, obsolete).await?;
        let is_unused = |name: &&Name| gone.contains(&name.version) && !bases.contains(name);
        let unused = listed.indexes.iter().filter(is_unused);

        let leftover = self.state().sweeps.leftover_record.take();
        let (own, time) = (leftover.unwrap_or(Record::Sweep(self.random())), self.now());
        self.write_record(own, &Dated { time }).await?;
        let unused = unused.map(|name| name.index()).collect();
        let needed = self.needed(pass, own, unused, &view).await;
        let is_still_valid = self.remote().has_record(&own.key()).await?
            && self.now().duration_since(time) <= RECORD_LIFETIME / 2;
        if pass.delete_records(vec![own]).await.is_empty() {
            self.state().sweeps.leftover_record = Some(own);
        }
        match needed {
            Ok(Some(needed)) if is_still_valid => {
                Ok(Scan::Planned(Plan::of(&listed, &gone, needed)))
            }
            Err(error) if is_still_valid => Err(error),
            _ => Ok(Scan::Invalidated),
        }
    }

    async fn bases_of_uploads(
        &self,
        view: &View,
        obsolete: &BTreeSet<Record>,
    ) -> Result<BTreeSet<Name>> {
        let uploads = view.records.difference(obsolete);
        let uploads = uploads.filter(|it| it.announces().is_some());
        // A damaged record stops the sweep: its upload may be alive, and build on anything.
        let read = |record: Record| async move {
            match self.read_intact::<Contents>(record).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                contents => Ok(contents?.bases),
            }
        };
        let bases = each(uploads.copied().collect(), read).await?;
        Ok(bases.into_iter().flatten().collect())
    }

    /// Deletes the `unused` indexes, and adds up what the others list. Returns `None` if one of
    /// those was deleted meanwhile.
    ///
    /// The store can change during a listing, which could therefore miss both a base that is being
    /// deleted and the index that has taken over its chunks. So whoever deletes an index first
    /// deletes the records of all other sweeps, and a sweep trusts its listing only if its own
    /// record still exists afterwards.
    async fn needed(
        &self,
        pass: &DeletionPass,
        own: Record,
        unused: Vec<Key>,
        view: &View,
    ) -> Result<Option<Usage>> {
        if !unused.is_empty() && pass.invalidate_other_sweeps(own).await? {
            // An index that cannot be deleted is read below like any other, so its chunks are kept.
            let _ = pass.delete_objects(unused).await;
        }
        let Inventory { indexes, .. } = self.inventory(&paths::packs()).await?;
        if let Some(lost) = self.lost_index(view, &indexes).await? {
            return Err(lost);
        }
        let known = std::mem::take(&mut self.state().sweeps.usages);
        let usage = |name: Name| {
            let known = known.get(&name).cloned();
            async move {
                if let Some(usage) = known {
                    return Ok((name, usage));
                }
                let (index, packs) = self.read_index(name).await?;
                let usage = self.compute(move || Ok(Usage::of(&index, &packs))).await?;
                Ok::<_, Error>((name, Arc::new(usage)))
            }
        };
        let usages = stream::iter(indexes).map(usage).buffered(INDEXES_AT_ONCE);
        let usages: HashMap<Name, Arc<Usage>> = match usages.boxed().try_collect().await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            usages => usages?,
        };
        let all: Vec<_> = usages.values().cloned().collect();
        self.state().sweeps.usages = usages;
        self.compute(move || Ok(Some(Usage::sum(&all)))).await
    }

    /// Returns an error if a checkpoint's index is missing. We cannot tell which chunks it needs,
    /// and the index may still be put back.
    async fn lost_index(&self, view: &View, listed: &BTreeSet<Name>) -> Result<Option<Error>> {
        for (&version, state) in &view.manifests {
            if let ManifestState::Valid(summary) = state
                && let Some(name) = summary.indexes.keys().find(|name| !listed.contains(name))
                && self.catalog().await?.view.summary(version).is_some()
            {
                return Ok(Some(self.damaged(&name.index(), "is missing")));
            }
        }
        Ok(None)
    }
}

fn sweeps_in(records: &BTreeSet<Record>) -> Vec<Record> {
    let sweeps = records.iter().filter(|it| matches!(it, Record::Sweep(_)));
    sweeps.copied().collect()
}
