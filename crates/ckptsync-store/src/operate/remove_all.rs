//! Removes a whole store.

use std::collections::BTreeSet;

use ckptsync_core::{Error, ErrorKind, Key, Result};

use super::remove::{UNPIN, refuse};
use crate::catalog::View;
use crate::collect::{Collection, Unlister};
use crate::deletion::DeletionPass;
use crate::paths::{self, Record, ScoreName};
use crate::{Catalog, Checkpoint, Store, display, nodes};

/// The warning about the objects that are left counts up to this many.
const SAMPLE: usize = 1000;

impl Store {
    /// Fails as [`Self::remove_all`] would, and otherwise returns the checkpoints that it would remove.
    pub async fn plan_remove_all(&self) -> Result<Vec<Checkpoint>> {
        Ok(self.removable_store().await?.checkpoints)
    }

    async fn removable_store(&self) -> Result<Catalog> {
        self.engine_to("remove all of")?;
        let catalog = self.catalog().await?.unless_too_new()?;
        if !catalog.is_store() {
            let message = format!("there is no store at {}", self.location());
            return Err(Error::new(ErrorKind::NotFound, message));
        }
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
        let unlister = Unlister::new(&pass, view, None);
        let collection = Collection::begin(&unlister, &removed, &dead).await;
        collection.finish().await;
        pass.check(!pass.has_failed())?;

        // While a found record is there, the store counts as damaged, and no pack is freed.
        let records = self.records_once_emptied(view).await?.into_iter();
        let found = records.filter(|it| matches!(it, Record::Found { .. }));
        delete_all(&pass, found.collect()).await?;
        let emptied = self.catalog().await?.view;
        self.collect(&emptied, &BTreeSet::new(), &dead).await?;
        let records = self.records_once_emptied(view).await?;
        self.delete_bookkeeping(&pass, records).await?;
        self.warn_of_rest().await
    }

    /// Fails if there is a manifest, or a claim that was not in `before`.
    async fn records_once_emptied(&self, before: &View) -> Result<BTreeSet<Record>> {
        let commits = self.remote().list_records(&paths::commits()).await?;
        let is_emptied = commits
            .iter()
            .all(|it| paths::parse_manifest(&it.key).is_none());
        let records = self.list_records().await?;
        let is_new_claim = |it: &Record| it.claimed_epoch().is_some() && !before.has(*it);
        if !is_emptied || records.iter().any(is_new_claim) {
            let message = format!(
                "cannot remove all of {}: it has been used meanwhile",
                self.location()
            );
            return Err(Error::new(ErrorKind::Other, message)
                .with_hint("see what is left with `ckptsync status`"));
        }
        Ok(records)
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
        delete_all(pass, others).await?;
        delete_all(pass, claims).await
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

async fn delete_all(pass: &DeletionPass, records: Vec<Record>) -> Result<()> {
    let count = records.len();
    pass.check(pass.delete_records(records).await.len() == count)
}
