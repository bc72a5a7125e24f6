//! Removes one checkpoint, or a whole store, because the user has asked for that.

use std::collections::BTreeSet;

use ckptsync_core::{Error, ErrorKind, Key, Result};

use crate::catalog::series_among;
use crate::deletion::DeletionPass;
use crate::paths::{self, Record, ScoreName};
use crate::{Catalog, Checkpoint, Current, Store, display, nodes};

/// The warning about the objects that are left counts up to this many.
const SAMPLE: usize = 1000;

impl Store {
    /// Fails as [`Self::remove`] would, and removes nothing.
    pub async fn plan_remove(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.check_removable(&self.catalog().await?, checkpoint)
    }

    /// Removes `checkpoint`, unless it is pinned, is needed by another, or is the one to resume from.
    pub async fn remove(&self, checkpoint: &Checkpoint) -> Result<()> {
        let catalog = self.catalog().await?;
        self.check_removable(&catalog, checkpoint)?;
        let (removed, dead) = ([checkpoint.id].into(), BTreeSet::new());
        let spared = self.collect(&catalog.view, &removed, &dead).await?;
        match spared.contains(&checkpoint.id) {
            true => Err(refuse(checkpoint, "it has just been pinned", UNPIN)),
            false => Ok(()),
        }
    }

    fn check_removable(&self, catalog: &Catalog, checkpoint: &Checkpoint) -> Result<()> {
        self.check_can_delete("remove a checkpoint from")?;
        self.check_may_remove(catalog)?;
        let (checkpoint, all) = (catalog.find(checkpoint)?, &catalog.checkpoints);
        if checkpoint.pinned {
            return Err(refuse(checkpoint, "it is pinned", UNPIN));
        }
        let needs_it = |it: &&Checkpoint| it.lineage.refers_to(checkpoint.id, &checkpoint.lineage);
        if let Some(later) = all.iter().rfind(needs_it) {
            let reason = format!("{} ({}) needs its files", later.name, later.id);
            return Err(refuse(checkpoint, &reason, "remove that one first"));
        }
        let mut current = Current::among(all).into_iter().map(|it| it.checkpoint);
        let names_it = |it: &&Checkpoint| {
            catalog
                .named_by(it)
                .is_some_and(|it| it.id == checkpoint.id)
        };
        if let Some(later) =
            current.find(|it| names_it(it) && length_of_series_ending_in(all, it).is_some())
        {
            let reason = format!(
                "{} names it as its best, and needs it to resume",
                later.name
            );
            return Err(refuse(
                checkpoint,
                &reason,
                "wait until training has found a better one",
            ));
        }
        // A prune that is under way may be removing the earlier ones because this one is there.
        let is_certain = |it: &&Checkpoint| !it.damaged && catalog.view.is_certain(it.version);
        let is_newest = all
            .iter()
            .filter(is_certain)
            .all(|it| it.id <= checkpoint.id);
        let has_earlier =
            length_of_series_ending_in(all, checkpoint).is_some_and(|count| count > 1);
        let has_intact_one = all.iter().any(|it| is_certain(&it));
        if all.len() == 1 {
            let hint = "`ckptsync rm --all` removes the whole store";
            Err(refuse(checkpoint, "it is the only checkpoint", hint))
        } else if (!checkpoint.damaged || !has_intact_one) && (is_newest || has_earlier) {
            let hint = "first make an earlier one the newest with `ckptsync rollback`";
            Err(refuse(
                checkpoint,
                "it is the newest, which the next run resumes from",
                hint,
            ))
        } else {
            Ok(())
        }
    }

    /// Fails as [`Self::remove_all`] would, and otherwise returns the checkpoints that it would remove.
    pub async fn plan_remove_all(&self) -> Result<Vec<Checkpoint>> {
        Ok(self.removable_store().await?.checkpoints)
    }

    async fn removable_store(&self) -> Result<Catalog> {
        self.engine_to("remove all of")?;
        let catalog = self.catalog().await?.unless_too_new()?;
        self.refuse_if_guarded(&catalog.view)?;
        self.refuse_if_live("remove all of").await?;
        match catalog.checkpoints.iter().find(|it| it.pinned) {
            Some(pinned) => Err(refuse(pinned, "it is pinned", UNPIN)),
            None => Ok(catalog),
        }
    }

    /// Deletes all that ckptsync has written here, and warns if other objects are left. If it is
    /// interrupted, the checkpoints that are still listed are whole, and it can be repeated.
    pub async fn remove_all(&self) -> Result<()> {
        let catalog = self.removable_store().await?;
        if !catalog.is_store() {
            return Ok(());
        }
        // This stops a writer that is alive although it is silent, as version 0.1.0 always is.
        if catalog.unreadable.is_empty() {
            self.claim(std::env::temp_dir()).await?;
        }
        let catalog = self.removable_store().await?;
        let (view, pass) = (&catalog.view, DeletionPass::new(self));
        pass.delete_objects(self.own_mirrored_files(&catalog).await?)
            .await?;

        let removed = view.manifests.keys().map(|it| it.id).collect();
        let is_of_a_writer = |it: &&Record| matches!(it, Record::Upload(_) | Record::Tree(_));
        let uploads = view.records.iter().filter(is_of_a_writer);
        let dead = uploads.filter_map(|it| it.version()).collect();
        self.collect(view, &removed, &dead).await?;

        let (is_emptied, records) = (
            self.remote()
                .list_records(&paths::commits())
                .await?
                .iter()
                .all(|it| paths::parse_manifest(&it.key).is_none()),
            self.list_records().await?,
        );
        let is_new_claim = |it: &Record| it.claimed_epoch().is_some() && !view.has(*it);
        if !is_emptied || records.iter().any(is_new_claim) {
            let message = format!(
                "cannot remove all of {}: it has been used meanwhile",
                self.location()
            );
            return Err(Error::new(ErrorKind::Other, message)
                .with_hint("see what is left with `ckptsync status`"));
        }
        self.delete_bookkeeping(&pass, records).await?;
        self.warn_of_rest().await
    }

    /// The records in `writers/` go last, because they show that the prefix is a store.
    async fn delete_bookkeeping(
        &self,
        pass: &DeletionPass,
        records: BTreeSet<Record>,
    ) -> Result<()> {
        let is_ours = |key: &Key| {
            paths::parse_heartbeat(key).is_some()
                || ScoreName::parse(key).is_some()
                || nodes::is_message(key)
        };
        for folder in [paths::scores(), paths::heartbeats(), paths::writers()] {
            let objects = self.remote().list_records(&folder).await?;
            let keys = objects.into_iter().map(|it| it.key).filter(is_ours);
            pass.delete_objects(keys.collect()).await?;
        }
        // A `save` may be under way, and only the age of its record can show that it is not.
        let saves: BTreeSet<_> = records
            .iter()
            .filter(|it| matches!(it, Record::Save(_)))
            .map(|it| it.version())
            .collect();
        let obsolete = records
            .into_iter()
            .filter(|it| !saves.contains(&it.version()));
        let (claims, others): (Vec<_>, Vec<_>) =
            obsolete.partition(|it| it.claimed_epoch().is_some());
        for records in [others, claims] {
            let count = records.len();
            pass.check(pass.delete_records(records).await.len() == count)?;
        }
        Ok(())
    }

    async fn warn_of_rest(&self) -> Result<()> {
        let rest = self.remote().sample(SAMPLE).await?;
        let is_save = |key: &Key| matches!(Record::parse(key), Some(Record::Save(_)));
        let reason = match rest.iter().any(is_save) {
            true => "a save or a copy may still be under way; run this again in a day",
            false => "ckptsync has no record of having written that",
        };
        if let Some(objects) = display::first_and_more(rest.iter()) {
            tracing::warn!("{} still holds {objects}: {reason}", self.location());
        }
        Ok(())
    }
}

const UNPIN: &str = "take the pin off with `ckptsync unpin`";

fn refuse(checkpoint: &Checkpoint, reason: &str, hint: &str) -> Error {
    let Checkpoint { name, id, .. } = checkpoint;
    let message = format!("cannot remove {name} ({id}): {reason}");
    Error::new(ErrorKind::Invalid, message).with_hint(hint)
}

/// The number of checkpoints in the series that `checkpoint` is the last intact one of, if there is one.
fn length_of_series_ending_in(all: &[Checkpoint], checkpoint: &Checkpoint) -> Option<usize> {
    let mut series = series_among(all.iter()).into_iter().filter(|it| it.is_main);
    series.find_map(|series| {
        let mut members = series.members.iter().map(|&index| &all[index]);
        let last = members.rfind(|it| !it.damaged)?;
        (last.id == checkpoint.id).then_some(series.members.len())
    })
}
