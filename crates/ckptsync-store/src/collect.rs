//! Deletes what no longer counts. Only objects that a manifest or a record names are touched.

mod garbage;

use std::collections::BTreeSet;
use std::time::Duration;

use ckptsync_core::{ErrorKind, Key, Result};
use jiff::SignedDuration;

use crate::catalog::{Standing, View};
use crate::id::Version;
use crate::paths::{self, Record};
use crate::prune::Decisions;
use crate::records::{Contents, Multipart};
use crate::store::each;
use crate::{Store, Writer};
use garbage::Garbage;

/// `save` holds no epoch, so only time can say that one is dead.
pub(crate) const SAVE_SPARED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// A writer has checkpoints to send, so it leaves any further thinning of packs to its next prune.
const WRITER_THINS_FOR: Duration = Duration::from_secs(5);

impl Store {
    /// Carries out `decisions`, and collects leftovers and the `abandoned` attempts of `writer`.
    ///
    /// Manifests go before bytes, and records last: a kill leaves no listed hole, and nothing that
    /// the next collection cannot find.
    pub(crate) async fn collect(
        &self,
        decisions: &Decisions,
        abandoned: &BTreeSet<Version>,
        writer: Option<&Writer>,
    ) -> Result<()> {
        let view = &decisions.view;
        let removed = decisions
            .list
            .iter()
            .filter(|decision| decision.kept.is_none());
        let removed = removed.map(|decision| decision.checkpoint.id).collect();
        let dead = &self.expired_saves(view).await? | abandoned;
        let Garbage {
            versions,
            multiparts,
            mut records,
        } = Garbage::find(view, &removed, &dead);

        // A checkpoint is gone with its first version, so its revisions never show one by one.
        let (firsts, revisions) = versions
            .into_iter()
            .partition(|version| version.revision.is_none());
        let mut folders = each(firsts, |version| self.unlist(view, version)).await?;
        folders.extend(each(revisions, |version| self.unlist(view, version)).await?);
        if let Some(writer) = writer.filter(|_| !folders.is_empty()) {
            writer.check_epoch().await?;
        }
        if !folders.is_empty() {
            self.memory().sweeps.is_done = false;
        }

        each(multiparts, |record| self.abort(record)).await?;
        records.extend(folders.iter().filter_map(|folder| folder.removal));
        let remove = |folder: Unlisted| async move {
            self.remote()
                .remove(&paths::data(folder.version), &folder.files)
                .await
        };
        each(folders, remove).await?;
        self.delete_records(records.into_iter().collect()).await?;
        let is_swept = self.memory().sweeps.is_done;
        match writer {
            Some(_) if is_swept => Ok(()),
            Some(_) => self.sweep(view, Some(WRITER_THINS_FOR)).await,
            None => self.sweep(view, None).await,
        }
    }

    async fn expired_saves(&self, view: &View) -> Result<BTreeSet<Version>> {
        let mut expired = BTreeSet::new();
        for &record in &view.records {
            if let Record::Save(version) = record
                && let Some(contents) = self.read_record_if_there::<Contents>(record).await?
                && self.now().duration_since(contents.time) > SAVE_SPARED_FOR
            {
                expired.insert(version);
            }
        }
        Ok(expired)
    }

    /// Deletes a version's manifest, after moving its list of files into a removal record.
    async fn unlist(&self, view: &View, version: Version) -> Result<Unlisted> {
        let removal = Record::Removal(version);
        let standing = view.manifests.get(&version);
        let mut unlisted = Unlisted {
            version,
            files: Vec::new(),
            removal: None,
        };
        if matches!(standing, Some(Standing::Valid(_) | Standing::Void)) {
            match self.read_manifest(version).await {
                Ok(manifest) => {
                    let contents = Contents {
                        time: self.now(),
                        files: manifest.own_files(),
                        bases: Vec::new(),
                    };
                    self.write_record(removal, &contents).await?;
                    (unlisted.files, unlisted.removal) = (contents.files, Some(removal));
                }
                // Another process is ahead of us, or a removal record names the files.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Damaged) => {}
                Err(error) => return Err(error),
            }
        }
        for record in [removal, Record::Upload(version), Record::Save(version)] {
            if unlisted.files.is_empty() && view.has(record) {
                let contents = self.read_record_if_there::<Contents>(record).await?;
                unlisted.files = contents.map(|contents| contents.files).unwrap_or_default();
            }
        }
        // With a removal record, the manifest may have been written after we listed.
        if standing.is_some() || view.has(removal) {
            self.delete_with_folder(paths::manifest(version)).await?;
        }
        Ok(unlisted)
    }

    pub(crate) async fn abort(&self, record: Record) -> Result<()> {
        match self.read_record_if_there::<Multipart>(record).await? {
            Some(Multipart { key, upload }) => self.remote().abort(&key, &upload).await,
            None => Ok(()),
        }
    }
}

/// A data folder whose manifest is gone.
struct Unlisted {
    version: Version,
    files: Vec<Key>,
    /// The record that we wrote for it.
    removal: Option<Record>,
}
