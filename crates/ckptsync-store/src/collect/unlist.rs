//! Removes versions from the store's list by writing their removal records and deleting their
//! manifests. Their data is left for a collection.

use std::collections::BTreeSet;

use ckptsync_core::{ErrorKind, Key, Result};
use parking_lot::Mutex;

use crate::catalog::{CatalogCache, ManifestState, View};
use crate::deletion::DeletionPass;
use crate::id::Version;
use crate::paths::{self, Record};
use crate::records::Contents;
use crate::store::REQUESTS_AT_ONCE;

pub(crate) struct Unlister<'a> {
    pub(super) pass: &'a DeletionPass,
    pub(super) view: &'a View,
    /// A writer's cache, which is told about each manifest that is deleted.
    cache: Option<&'a Mutex<CatalogCache>>,
    unlisted: Mutex<BTreeSet<Version>>,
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
        }
    }

    /// Whether `version` has stopped counting, even if its manifest could not be deleted.
    pub(crate) fn is_unlisted(&self, version: Version) -> bool {
        self.view.has(Record::Removal(version)) || self.unlisted.lock().contains(&version)
    }

    /// Returns the versions whose manifests are gone. Each comes with the paths in its removal
    /// record, if this call has read or written that.
    pub(crate) async fn unlist(
        &self,
        versions: &BTreeSet<Version>,
    ) -> Vec<(Version, Option<Vec<Key>>)> {
        let (with_manifest, without): (Vec<Version>, Vec<Version>) = versions
            .iter()
            .partition(|&&version| self.may_have_manifest(version));
        let mut gone: Vec<_> = without.into_iter().map(|version| (version, None)).collect();
        // Unlisting the first version hides the whole checkpoint at once. In the other order,
        // readers would see it fall back to earlier revisions.
        let (firsts, mut revisions): (Vec<_>, Vec<_>) = with_manifest
            .into_iter()
            .partition(|version| version.revision.is_none());
        gone.extend(self.unlist_each(firsts).await);
        revisions.retain(|revision| {
            let first = Version::first(revision.id);
            let is_to_go = versions.contains(&first) && self.view.summary(first).is_some();
            !is_to_go || self.is_unlisted(first)
        });
        gone.extend(self.unlist_each(revisions).await);
        gone
    }

    fn may_have_manifest(&self, version: Version) -> bool {
        let was_deleted = || self.cache.is_some_and(|it| it.lock().was_deleted(version));
        // With a removal record, the manifest may have been written after we listed.
        self.view.manifests.contains_key(&version)
            || (self.view.has(Record::Removal(version)) && !was_deleted())
    }

    async fn unlist_each(&self, versions: Vec<Version>) -> Vec<(Version, Option<Vec<Key>>)> {
        let versions = versions.into_iter().map(|it| (paths::manifest(it), it));
        let unlist = |version| self.unlist_one(version);
        self.pass
            .try_each(versions.collect(), REQUESTS_AT_ONCE, unlist)
            .await
    }

    async fn unlist_one(&self, version: Version) -> Result<(Version, Option<Vec<Key>>)> {
        let files = self.write_removal_record(version).await?;
        self.unlisted
            .lock()
            .extend(files.is_some().then_some(version));
        let store = self.pass.store();
        store.delete_with_folder(paths::manifest(version)).await?;
        self.unlisted.lock().insert(version);
        if let Some(cache) = self.cache {
            cache.lock().note_deleted(version);
        }
        Ok((version, files))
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
