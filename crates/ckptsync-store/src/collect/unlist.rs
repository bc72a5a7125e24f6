//! Removes versions from the store's list by writing their removal records and deleting their
//! manifests. Their data is left for a collection.

use std::collections::BTreeSet;

use ckptsync_core::{ErrorKind, Key, Result};
use parking_lot::Mutex;

use crate::catalog::{CatalogCache, ManifestState, View};
use crate::deletion::DeletionPass;
use crate::id::{CheckpointId, Version};
use crate::paths::{self, Record};
use crate::records::Contents;
use crate::store::REQUESTS_AT_ONCE;

/// A version, and the paths in its removal record if that has been read or written.
type Unlisted = (Version, Option<Vec<Key>>);

pub(crate) struct Unlister<'a> {
    pub(super) pass: &'a DeletionPass,
    pub(super) view: &'a View,
    /// A writer's cache, which is told about each manifest that is deleted.
    cache: Option<&'a Mutex<CatalogCache>>,
    unlisted: Mutex<BTreeSet<Version>>,
    /// The checkpoints that were pinned by the time that their removal records were written.
    spared: Mutex<BTreeSet<CheckpointId>>,
}

impl<'a> Unlister<'a> {
    pub(crate) fn new(
        pass: &'a DeletionPass,
        view: &'a View,
        cache: Option<&'a Mutex<CatalogCache>>,
    ) -> Self {
        Self {
            pass,
            view,
            cache,
            unlisted: Mutex::default(),
            spared: Mutex::default(),
        }
    }

    /// Whether `version` has stopped counting, even if its manifest could not be deleted.
    pub(crate) fn is_unlisted(&self, version: Version) -> bool {
        let has_record = self.view.has(Record::Removal(version));
        (has_record || self.unlisted.lock().contains(&version))
            && !self.spared.lock().contains(&version.id)
    }

    pub(crate) fn into_spared(self) -> BTreeSet<CheckpointId> {
        self.spared.into_inner()
    }

    /// Returns the versions whose manifests are gone.
    pub(crate) async fn unlist(&self, versions: &BTreeSet<Version>) -> Vec<Unlisted> {
        let (with_manifest, without): (Vec<Version>, Vec<Version>) = versions
            .iter()
            .partition(|&&version| self.may_have_manifest(version));
        let mut gone: Vec<_> = without.into_iter().map(|version| (version, None)).collect();
        // Unlisting the first version hides the whole checkpoint at once. In the other order,
        // readers would see it fall back to earlier revisions.
        let (firsts, mut revisions): (Vec<_>, Vec<_>) = with_manifest
            .into_iter()
            .partition(|version| version.revision.is_none());
        let firsts = self.write_removal_records(firsts).await;
        let firsts = self.without_pinned(firsts).await.unwrap_or_else(|error| {
            self.pass.note_failure(error);
            Vec::new()
        });
        let cleared: BTreeSet<Version> = firsts.iter().map(|(version, _)| *version).collect();
        gone.extend(self.delete_manifests(firsts).await);
        revisions.retain(|revision| {
            let first = Version::first(revision.id);
            let is_to_go = versions.contains(&first) && self.view.manifests.contains_key(&first);
            !is_to_go || (cleared.contains(&first) && self.is_unlisted(first))
        });
        let revisions = self.write_removal_records(revisions).await;
        gone.extend(self.delete_manifests(revisions).await);
        gone
    }

    /// A pin is written and then looks for a removal record, and a removal does the reverse, so at
    /// least one of the two sees the other.
    async fn without_pinned(&self, mut firsts: Vec<Unlisted>) -> Result<Vec<Unlisted>> {
        if firsts.is_empty() {
            return Ok(firsts);
        }
        let store = self.pass.store();
        let records = store.list_records().await?;
        let pinned: BTreeSet<_> = records.iter().filter_map(|it| it.pinned()).collect();
        for first in pinned.into_iter().map(Version::first) {
            // A pin that came too late must not keep the data of a checkpoint that is gone.
            if let Some(index) = firsts.iter().position(|it| it.0 == first)
                && store.remote().has_record(&paths::manifest(first)).await?
            {
                firsts.remove(index);
                self.spared.lock().insert(first.id);
            }
        }
        Ok(firsts)
    }

    fn may_have_manifest(&self, version: Version) -> bool {
        let was_deleted = || self.cache.is_some_and(|it| it.lock().was_deleted(version));
        // With a removal record, the manifest may have been written after we listed.
        self.view.manifests.contains_key(&version)
            || (self.view.has(Record::Removal(version)) && !was_deleted())
    }

    async fn write_removal_records(&self, versions: Vec<Version>) -> Vec<Unlisted> {
        let versions = versions
            .into_iter()
            .map(|it| (Record::Removal(it).key(), it));
        let write = |version| async move {
            let files = self.write_removal_record(version).await?;
            let unlisted = files.is_some().then_some(version);
            self.unlisted.lock().extend(unlisted);
            Ok((version, files))
        };
        self.pass
            .try_each(versions.collect(), REQUESTS_AT_ONCE, write)
            .await
    }

    async fn delete_manifests(&self, versions: Vec<Unlisted>) -> Vec<Unlisted> {
        let versions = versions.into_iter().map(|it| (paths::manifest(it.0), it));
        let delete = |(version, files)| async move {
            let store = self.pass.store();
            store.delete_with_folder(paths::manifest(version)).await?;
            self.unlisted.lock().insert(version);
            if let Some(cache) = self.cache {
                cache.lock().note_deleted(version);
            }
            Ok((version, files))
        };
        self.pass
            .try_each(versions.collect(), REQUESTS_AT_ONCE, delete)
            .await
    }

    /// Copies the manifest's list of files into a removal record, unless that record exists
    /// already.
    async fn write_removal_record(&self, version: Version) -> Result<Option<Vec<Key>>> {
        let (store, removal) = (self.pass.store(), Record::Removal(version));
        let state = self.view.manifests.get(&version);
        if !matches!(state, Some(ManifestState::Valid(_) | ManifestState::Void)) {
            return Ok(None);
        }
        if self.view.has(removal)
            && let Some(Contents { files, .. }) = store.read_record_if_there(removal).await?
        {
            return Ok(Some(files));
        }
        let manifest = match store.read_manifest(version).await {
            // Another process has deleted the manifest, or it is damaged. Either way, there is no
            // list of files to copy.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Damaged) => {
                return Ok(None);
            }
            manifest => manifest?,
        };
        let contents = Contents {
            time: store.now(),
            files: manifest.own_files(),
            bases: Vec::new(),
        };
        store.write_record(removal, &contents).await?;
        Ok(Some(contents.files))
    }
}
