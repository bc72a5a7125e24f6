//! Frees what no index lists any more. It claims no epoch, and may run beside anything.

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
use crate::catalog::{Standing, View};
use crate::id::Version;
use crate::paths::{self, Record};
use crate::records::{Contents, Sweep};
use crate::store::each;
use plan::Plan;
use usage::Usage;

/// How often to start when other sweeps keep cutting in.
const ATTEMPTS: u32 = 3;
const INDEXES_AT_ONCE: usize = 4;
/// Each takes two buffers, of which only one is in the memory budget.
const THINNED_AT_ONCE: usize = 4;

/// What a handle remembers of its sweeps.
#[derive(Default)]
pub(crate) struct SweepMemory {
    /// The last one left nothing to do, and this handle has removed no version since.
    pub(crate) is_done: bool,
    /// An index never changes, so each is read once.
    usages: HashMap<Name, Arc<Usage>>,
}

/// The outcome of a look at what is needed.
enum Survey {
    Planned(Plan),
    /// Another sweep may have deleted an index while we listed them.
    Disturbed,
}

impl Store {
    /// Deletes the packs that nothing needs, and thins those of which little is needed. No
    /// thinning begins after the first `limit` of it; the next sweep goes on with it.
    pub(crate) async fn sweep(&self, view: &View, limit: Option<Duration>) -> Result<()> {
        if self.moves_only_folders() {
            return Ok(());
        }
        // Those of sweeps that were killed. One that lives only has to start again.
        self.tidy(sweeps_in(&view.records)).await;
        for attempt in 1..=ATTEMPTS {
            match self.survey().await {
                Ok(Survey::Planned(plan)) => return self.carry_out(plan, limit).await,
                Ok(Survey::Disturbed) => {
                    let pause = u64::from(self.random() % (500 * attempt));
                    sleep(Duration::from_millis(pause)).await;
                }
                // The checkpoints are removed all the same, and this may be among the next.
                Err(fault) if fault.kind() == ErrorKind::Damaged => {
                    if self.first_mention(fault.to_string()) {
                        tracing::warn!(
                            "no pack is freed until this is repaired or removed: {fault}"
                        );
                    }
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The order of these listings is what makes a sweep safe.
    async fn survey(&self) -> Result<Survey> {
        let listed = self.inventory(&paths::packs()).await?;
        let names = listed.packs.keys().chain(&listed.indexes);
        let mut gone: BTreeSet<Version> = names.map(|name| name.version).collect();
        if gone.is_empty() {
            return Ok(Survey::Planned(Plan::default()));
        }
        // A version is announced before its first pack, and until after its manifest. So one that
        // has no record, and then no manifest, will never count.
        for record in self.list_records().await? {
            gone.retain(|&version| record.announces() != Some(version));
        }
        let mut catalog = self.catalog().await?;
        if let Some(error) = catalog.unreadable.pop() {
            return Err(error);
        }
        let view = catalog.view;
        self.refuse_if_guarded(&view)?;
        gone.retain(|version| !view.manifests.contains_key(version));
        if gone.is_empty() {
            return Ok(Survey::Planned(Plan::default()));
        }
        // An upload that builds on one of them had said so before its manifest went.
        let bases = self.bases_of_uploads(&view).await?;
        let is_spent = |name: &&Name| gone.contains(&name.version) && !bases.contains(name);
        let spent = listed.indexes.iter().filter(is_spent);

        let own = Record::Sweep(self.random());
        self.write_record(own, &Sweep { time: self.now() }).await?;
        let needed = self
            .needed(own, spent.map(|name| name.index()).collect(), &view)
            .await;
        let is_undisturbed = match self.engine()?.stat(&own.key()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            found => found.map(|_| true)?,
        };
        self.tidy(vec![own]).await;
        match needed {
            Ok(Some(needed)) if is_undisturbed => {
                Ok(Survey::Planned(Plan::of(&listed, &gone, needed)))
            }
            Err(error) if is_undisturbed => Err(error),
            _ => Ok(Survey::Disturbed),
        }
    }

    async fn bases_of_uploads(&self, view: &View) -> Result<BTreeSet<Name>> {
        let uploads = view.records.iter().filter(|it| it.announces().is_some());
        let read = |record: Record| async move {
            match self.read_record::<Contents>(record).await {
                Ok(Some(contents)) => Ok(contents.bases),
                // Its upload may be alive, and build on anything.
                Ok(None) => Err(self.damaged(&record.key(), "cannot be read")),
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                Err(error) => Err(error),
            }
        };
        let bases = each(uploads.copied().collect(), read).await?;
        Ok(bases.into_iter().flatten().collect())
    }

    /// Deletes the `spent` indexes, and adds up what the others list. `None` if one of them went.
    ///
    /// A listing is no snapshot: it could miss both a base that goes and the index that has taken
    /// over its chunks. So whoever deletes an index first deletes the records of all other sweeps,
    /// and a sweep trusts its listing only if its own record has outlived it.
    async fn needed(&self, own: Record, spent: Vec<Key>, view: &View) -> Result<Option<Usage>> {
        if !spent.is_empty() {
            let mut others = sweeps_in(&self.list_records().await?);
            others.retain(|&record| record != own);
            self.delete_records(others).await?;
            self.engine()?.delete(&spent).await?;
        }
        let Inventory { indexes, .. } = self.inventory(&paths::packs()).await?;
        if let Some(lost) = self.lost_index(view, &indexes).await? {
            return Err(lost);
        }
        let known = std::mem::take(&mut self.memory().sweeps.usages);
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
        self.memory().sweeps.usages = usages;
        self.compute(move || Ok(Some(Usage::sum(&all)))).await
    }

    /// Nobody can tell what a checkpoint needs whose index is lost, and it may yet be put back.
    async fn lost_index(&self, view: &View, listed: &BTreeSet<Name>) -> Result<Option<Error>> {
        for (&version, standing) in &view.manifests {
            if let Standing::Valid(summary) = standing
                && let Some(name) = summary.indexes.keys().find(|name| !listed.contains(name))
                && self.catalog().await?.view.summary(version).is_some()
            {
                return Ok(Some(self.damaged(&name.index(), "is missing")));
            }
        }
        Ok(None)
    }

    async fn carry_out(&self, plan: Plan, limit: Option<Duration>) -> Result<()> {
        self.engine()?.delete(&plan.delete).await?;
        let started = Instant::now();
        let is_late = || limit.is_some_and(|limit| started.elapsed() >= limit);
        let thin = |thinning| async move {
            if is_late() {
                return Ok(());
            }
            self.thin(thinning).await
        };
        let thinnings = stream::iter(plan.thin).map(Ok);
        thinnings
            .try_for_each_concurrent(THINNED_AT_ONCE, thin)
            .await?;
        self.engine()?.release_buffers();
        self.memory().sweeps.is_done = !is_late();
        Ok(())
    }
}

fn sweeps_in(records: &BTreeSet<Record>) -> Vec<Record> {
    let sweeps = records.iter().filter(|it| matches!(it, Record::Sweep(_)));
    sweeps.copied().collect()
}
