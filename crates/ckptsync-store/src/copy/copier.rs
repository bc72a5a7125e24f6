//! Decides which commits a target lacks, and copies them one after another, oldest first.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ckptsync_core::{Error, ErrorKind, Key, ObjectInfo, Result};

use super::commit::{CommitCopy, refuse_if_damaged};
use super::originals::{copy_in, copy_of_id, is_up_to_date, original_of, own_checkpoint};
use crate::catalog::Summary;
use crate::heartbeat::HeartbeatRecord;
use crate::id::{Revision, Version};
use crate::lineage::RolledBackTo;
use crate::manifest::{Original, TreeRef};
use crate::packed::choose_bases;
use crate::paths::{self, Record};
use crate::subscription::until_available;
use crate::{
    Catalog, Checkpoint, CheckpointId, Current, MetricsJson, RunState, Store, Subscription, display,
};

/// How often to list the source again because a checkpoint was pruned or revised during its copy.
const PASSES: usize = 10;

/// Which checkpoints to copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyScope {
    /// The whole run, with its pins and the copies in `files/`.
    All,
    /// This one, and those that it needs or names as its best.
    One(CheckpointId),
    /// All that a run would restore.
    Resume,
}

/// What a copy has done.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Copied {
    /// The checkpoints that were added to the target, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// The checkpoints that were removed from it, because the source has pruned them.
    pub removed: Vec<Checkpoint>,
    /// The bytes that were written, whether they passed through this process or not.
    pub bytes: u64,
}

/// Copies from one store to another, once or for as long as the run lasts.
#[derive(Debug)]
pub struct Copier {
    from: Store,
    to: Store,
    scope: CopyScope,
    /// The source's versions that have turned out to be damaged.
    damaged: BTreeMap<Version, Error>,
    /// The objects of `files/` as they were when we copied them.
    mirrored: HashMap<Key, ObjectInfo>,
}

impl Copier {
    /// Refuses backends that cannot do it. Nothing is read yet.
    pub fn new(from: &Store, to: &Store, scope: CopyScope) -> Result<Self> {
        from.engine_to("copy from")?;
        to.engine_to("copy to")?;
        to.check_apart_from(from, "copy")?;
        Ok(Self {
            from: from.clone(),
            to: to.clone(),
            scope,
            damaged: BTreeMap::new(),
            mirrored: HashMap::new(),
        })
    }

    /// The source's checkpoints that would be added, and the target's that following would remove.
    pub async fn plan(&self, follows: bool) -> Result<Copied> {
        let (source, target) = (
            self.source().await?,
            self.to.catalog().await?.unless_too_new()?,
        );
        self.check_fork(&target)?;
        let mut checkpoints = self.wanted(&source)?;
        checkpoints.retain(|it| copy_in(&target, it).is_none());
        if !checkpoints.is_empty() {
            self.check_target(&source, &target).await?;
        }
        let removed = self.pruned_at_source(&source, &target).filter(|_| follows);
        Ok(Copied {
            bytes: checkpoints.iter().map(|it| it.bytes).sum(),
            checkpoints: checkpoints.into_iter().cloned().collect(),
            removed: removed.cloned().collect(),
        })
    }

    /// Copies what the target lacks. If a checkpoint is damaged, it copies the others and then fails.
    pub async fn copy(&mut self) -> Result<Copied> {
        let mut copied = Copied::default();
        for _ in 0..PASSES {
            let source = self.source().await?;
            if source.checkpoints.is_empty() {
                let message = format!(
                    "cannot copy {}: it has no checkpoints",
                    self.from.location()
                );
                return Err(Error::new(ErrorKind::NotFound, message));
            }
            if self.pass(&source, &mut copied).await? {
                return self
                    .damaged
                    .pop_last()
                    .map_or(Ok(copied), |(_, fault)| Err(fault));
            }
        }
        let message = format!(
            "cannot copy {}: each checkpoint was pruned before its copy finished",
            self.from.location()
        );
        Err(Error::new(ErrorKind::Unavailable, message)
            .with_hint("pin a checkpoint and copy that, or raise the writer's --keep"))
    }

    /// Copies, unless the target has been used for anything else. It is safe to call at every start of that run.
    pub async fn copy_unless_started(&mut self) -> Result<Copied> {
        let target = self.to.catalog().await?;
        let was_found = target
            .view
            .found
            .iter()
            .any(|(_, it)| !it.versions.is_empty());
        let from = self.from.location().to_string();
        // These may be all that an interrupted start has copied.
        let is_from_a_start = |it: &Checkpoint| {
            original_of(&target.view, it.id).is_some_and(|it| it.start && it.store == from)
        };
        match was_found
            || own_checkpoint(&target).is_some()
            || !target.checkpoints.iter().all(is_from_a_start)
        {
            true => Ok(Copied::default()),
            false => self.copy().await,
        }
    }

    /// Copies each commit as it comes, and removes the copies of those that the source prunes, until
    /// the run has finished. `report` is told of each change.
    pub async fn follow(&mut self, mut report: impl FnMut(&Copied) + Send) -> Result<()> {
        let mut subscription = Subscription::new(&self.from);
        self.to.catalog().await?;
        loop {
            let (source, mut copied) = (subscription.list().await?, Copied::default());
            let passed = async {
                let is_complete = self.pass(&source, &mut copied).await?;
                if is_complete && self.damaged.is_empty() {
                    self.remove_pruned(&source, &mut copied).await?;
                }
                Result::<bool>::Ok(is_complete)
            };
            let passed = passed.await;
            if !copied.checkpoints.is_empty() || !copied.removed.is_empty() {
                report(&copied);
            }
            self.damaged
                .retain(|version, _| source.view.summary(*version).is_some());
            match passed {
                Ok(true) if subscription.has_finished() => {
                    return self
                        .damaged
                        .pop_last()
                        .map_or(Ok(()), |(_, fault)| Err(fault));
                }
                Ok(true) => subscription.changed().await?,
                Ok(false) => {}
                Err(error) if error.is_retryable() => {
                    tracing::warn!(event = "failure", "{error}; trying again");
                    until_available(|| self.to.catalog()).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn source(&self) -> Result<Catalog> {
        let mut catalog = self.from.catalog().await?;
        catalog.unreadable.pop().map_or(Ok(catalog), Err)
    }

    fn wanted<'a>(&self, source: &'a Catalog) -> Result<Vec<&'a Checkpoint>> {
        let all = &source.checkpoints;
        let mut wanted: Vec<_> = match self.scope {
            CopyScope::All => all.iter().collect(),
            CopyScope::Resume => Current::among(all).iter().map(|it| it.checkpoint).collect(),
            CopyScope::One(id) => {
                let pruned = || Error::new(ErrorKind::NotFound, format!("{id} has been pruned"));
                let one = all.iter().find(|it| it.id == id).ok_or_else(pruned)?;
                source
                    .needed_by(one)
                    .chain(source.named_by(one))
                    .chain([one])
                    .collect()
            }
        };
        wanted.sort_by_key(|it| it.id);
        wanted.dedup_by_key(|it| it.id);
        Ok(wanted)
    }

    /// Returns false if the source has to be listed again.
    async fn pass(&mut self, source: &Catalog, copied: &mut Copied) -> Result<bool> {
        let (wanted, mut is_complete, mut has_changed) = (self.wanted(source)?, true, false);
        let mut target = self.to.catalog().await?.unless_too_new()?;
        self.check_fork(&target)?;
        for &original in &wanted {
            if is_up_to_date(&target, original) || self.damaged.contains_key(&original.version) {
                continue;
            }
            let run = self.check_target(source, &target).await?;
            if source.view.has(Record::SERIES_GUARD) && !target.view.has(Record::SERIES_GUARD) {
                self.to.write_guard(Record::SERIES_GUARD).await?;
            }
            match self.copy_one(original, run, &target).await {
                Ok((copy, bytes)) => {
                    (copied.bytes, has_changed) = (copied.bytes + bytes, true);
                    copied
                        .checkpoints
                        .extend(copy.version.revision.is_none().then_some(copy));
                }
                Err(fault) if matches!(fault.kind(), ErrorKind::Damaged | ErrorKind::NotFound) => {
                    if self
                        .from
                        .catalog()
                        .await?
                        .view
                        .summary(original.version)
                        .is_none()
                    {
                        // The later ones must wait, in case it was only revised and they need it.
                        is_complete = false;
                        break;
                    }
                    let fault =
                        fault.context(format!("cannot copy {} ({})", original.name, original.id));
                    tracing::warn!(
                        event = "failure",
                        "{}; going on with the rest",
                        display::with_hint(&fault)
                    );
                    self.damaged.insert(original.version, fault);
                }
                Err(error) => return Err(error),
            }
            target = self.to.catalog().await?.unless_too_new()?;
        }
        // Once a run has used the target, the rest is that run's to write.
        if is_complete && !target.checkpoints.is_empty() && own_checkpoint(&target).is_none() {
            copied.bytes += self.copy_mirrored(source, &wanted, has_changed).await?;
            if self.scope == CopyScope::All {
                self.copy_pins_and_state(source, &target).await?;
            }
        }
        Ok(is_complete)
    }

    /// A run on a fork must resume from the checkpoint that was chosen.
    fn check_fork(&self, target: &Catalog) -> Result<()> {
        let (CopyScope::One(chosen), Some(newest)) = (self.scope, target.newest()) else {
            return Ok(());
        };
        if original_of(&target.view, newest.id).is_none_or(|it| it.version.id <= chosen) {
            return Ok(());
        }
        let (to, name) = (self.to.location(), &newest.name);
        let message =
            format!("cannot copy to {to}: a run there would resume from its later {name}");
        Err(Error::new(ErrorKind::Invalid, message).with_hint("copy to an empty prefix"))
    }

    /// A copy takes its place in the order from its original, which means nothing among other commits.
    /// Returns the identity of the source's run, if it has one.
    async fn check_target(&self, source: &Catalog, target: &Catalog) -> Result<Option<u32>> {
        let (from, to) = (self.from.location().to_string(), self.to.location());
        let run = self.from.last_heartbeat().await?.map(|it| it.run);
        let mut originals = target
            .checkpoints
            .iter()
            .filter_map(|it| original_of(&target.view, it.id));
        let other = originals.rfind(|it| it.store != from || (it.run.is_some() && it.run != run));
        let newest = source.checkpoints.last().map(|it| it.id);
        let is_ahead = |it: &&Checkpoint| {
            original_of(&target.view, it.id)
                .is_some_and(|it| it.store == from && Some(it.version.id) > newest)
        };
        let fault = match (
            own_checkpoint(target),
            other,
            target.checkpoints.iter().rfind(is_ahead),
        ) {
            (Some(own), ..) => format!("it has checkpoints of its own, such as {}", own.name),
            (_, Some(other), _) if other.store != from => {
                format!("it is a copy of {}", other.store)
            }
            (_, Some(_), _) => format!("it is a copy of an earlier run in {from}"),
            (.., Some(ahead)) => {
                format!("its {} is later than all that {from} now has", ahead.name)
            }
            (None, None, None) => return self.to.refuse_if_live("copy to").await.map(|()| run),
        };
        let message = format!("cannot copy to {to}: {fault}");
        Err(Error::new(ErrorKind::Invalid, message).with_hint("copy to an empty prefix"))
    }

    async fn copy_one(
        &self,
        original: &Checkpoint,
        run: Option<u32>,
        target: &Catalog,
    ) -> Result<(Checkpoint, u64)> {
        let (from, to) = (&self.from, &self.to);
        refuse_if_damaged(original)?;
        let mut manifest = from.read_manifest(original.version).await?;
        manifest.copy_of = Some(Original {
            store: from.location().to_string(),
            version: original.version,
            run,
            start: self.scope == CopyScope::Resume,
        });
        if let Some(RolledBackTo(repeated)) = &mut manifest.lineage.rollback
            && let Some(copy) = copy_of_id(target, repeated.id)
        {
            *repeated = Version::first(copy.id);
        }
        manifest.metrics = MetricsJson(original.metrics.clone());
        manifest.created = original.created.try_into().unwrap_or(manifest.created);
        manifest
            .lineage
            .needs
            .iter_mut()
            .for_each(|it| it.cover_copies());
        if self.scope == CopyScope::One(original.id) {
            manifest.lineage.confirm();
        }
        // A fork must not take the disk of the original run to be ahead of it.
        if self.scope != CopyScope::All {
            manifest.origin = None;
            manifest
                .trees
                .iter_mut()
                .flatten()
                .for_each(|it| it.run = to.random().into());
        }
        let (version, earlier) = match copy_in(target, original) {
            Some(copy) => (
                self.next_revision(copy.version),
                Some(to.read_manifest(copy.version).await?),
            ),
            None => (
                Version::first(to.new_id(original.id.epoch, original.id.sequence)),
                None,
            ),
        };
        let mut bases = choose_bases(target, &to.packing, Some(&manifest.name));
        let newest = target
            .newest()
            .and_then(|it| target.view.summary(it.version));
        let trees = newest.and_then(Summary::trees).unwrap_or_default();
        bases.extend(trees.iter().filter_map(TreeRef::index_name));
        let copy = CommitCopy {
            from,
            to,
            manifest,
            earlier,
            version,
            bases,
        };
        let no_more_trees = Box::pin(async { Ok(Vec::new()) });
        Box::pin(copy.commit(&target.view, no_more_trees)).await
    }

    /// The number is partly random, so that no other attempt has it.
    fn next_revision(&self, last: Version) -> Version {
        let number = last.revision.map_or(0, |it| it.number) + 1 + u64::from(self.to.random() >> 8);
        let epoch = last.epoch();
        let revision = Some(Revision { epoch, number });
        Version { revision, ..last }
    }

    /// A fork needs `files/` only if it has no tree that holds all the files itself.
    async fn copy_mirrored(
        &mut self,
        source: &Catalog,
        wanted: &[&Checkpoint],
        has_changed: bool,
    ) -> Result<u64> {
        let newest = wanted.last().and_then(|it| source.view.summary(it.version));
        let trees = newest.and_then(Summary::trees).unwrap_or_default();
        if self.scope != CopyScope::All && trees.iter().any(|it| it.index.is_some()) {
            return Ok(0);
        }
        let objects = self.from.remote().list_records(&paths::files()).await?;
        let with_path =
            |it: ObjectInfo| it.key.strip_prefix(&paths::files()).map(|path| (it, path));
        let objects = Vec::from_iter(objects.into_iter().filter_map(with_path));
        let listed = objects
            .iter()
            .map(|(it, _)| (it.key.clone(), it.clone()))
            .collect();
        let may_differ = |it: &ObjectInfo| {
            self.mirrored
                .get(&it.key)
                .map_or(has_changed, |before| before != it)
        };
        let copied = self
            .to
            .copy_into_files(&self.from, objects, may_differ)
            .await?;
        self.mirrored = listed;
        Ok(copied.iter().map(|it| it.size).sum())
    }

    async fn copy_pins_and_state(&self, source: &Catalog, target: &Catalog) -> Result<()> {
        let pinned = source.checkpoints.iter().filter(|it| it.pinned);
        for copy in Vec::from_iter(
            pinned
                .filter_map(|it| copy_in(target, it))
                .filter(|it| !it.pinned),
        ) {
            self.to.pin(copy).await?;
        }
        // A run that is alive does not write to the target, so only its end is passed on.
        let (now, epoch) = (self.from.now(), target.view.last_epoch());
        let has_ended = |it: &HeartbeatRecord| {
            !matches!(
                it.state_in(&source.view, now),
                RunState::Running | RunState::Unknown
            )
        };
        if let Some(last) = self.from.last_heartbeat().await?.filter(has_ended)
            && self
                .to
                .last_heartbeat()
                .await?
                .is_none_or(|it| it.time < last.time)
        {
            self.to
                .write_heartbeat(&HeartbeatRecord { epoch, ..last })
                .await?;
        }
        Ok(())
    }

    /// The copies that are older than the source's newest checkpoint, and whose originals are gone.
    fn pruned_at_source<'a>(
        &self,
        source: &Catalog,
        target: &'a Catalog,
    ) -> impl Iterator<Item = &'a Checkpoint> {
        let ids = BTreeSet::from_iter(source.checkpoints.iter().map(|it| it.id));
        let from = self.from.location().to_string();
        target.checkpoints.iter().filter(move |copy| {
            let original = original_of(&target.view, copy.id).filter(|it| it.store == from);
            original.is_some_and(|it| {
                !ids.contains(&it.version.id) && ids.last() > Some(&it.version.id)
            }) && target.view.pin_holders(copy.id).next().is_none()
        })
    }

    async fn remove_pruned(&self, source: &Catalog, copied: &mut Copied) -> Result<()> {
        let target = self.to.catalog().await?;
        let mut removed = Vec::from_iter(self.pruned_at_source(source, &target).cloned());
        let is_used = own_checkpoint(&target).is_some() || !source.unreadable.is_empty();
        // A revision leaves an older one to collect.
        if is_used || (removed.is_empty() && copied.bytes == 0) {
            return Ok(());
        }
        self.to.check_may_remove(&target)?;
        let ids = removed.iter().map(|it| it.id).collect();
        let spared = self
            .to
            .collect(&target.view, &ids, &BTreeSet::new())
            .await?;
        removed.retain(|it| !spared.contains(&it.id));
        copied.removed = removed;
        Ok(())
    }
}
