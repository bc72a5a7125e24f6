//! Deletes what no longer counts. Only objects that a manifest or a record names are touched.
//!
//! Manifests are deleted first, then data, and records last. A kill or a failure therefore leaves
//! no listed checkpoint with missing files, and nothing that the next collection cannot find.

mod garbage;
mod unlist;

use std::collections::BTreeSet;

use ckptsync_core::{ErrorKind, Key, Result};
use jiff::Timestamp;

use crate::catalog::View;
use crate::deletion::DeletionPass;
use crate::id::{CheckpointId, Version};
use crate::paths::{self, Record};
use crate::records::{Contents, RECORD_LIFETIME};
use crate::store::REQUESTS_AT_ONCE;
use garbage::Garbage;
pub(crate) use unlist::Unlister;

/// A collection whose manifests are gone, and whose data is still to be deleted.
pub(crate) struct Collection<'a> {
    pass: &'a DeletionPass,
    view: &'a View,
    /// The versions whose manifests are gone, and the paths of their files if we have read them.
    unlisted: Vec<(Version, Option<Vec<Key>>)>,
    garbage: Garbage,
}

impl<'a> Collection<'a> {
    /// Deletes the manifests of the `removed` checkpoints, and of everything else that no longer
    /// counts. `abandoned` are uploads that will never be committed.
    pub(crate) async fn begin(
        unlister: &Unlister<'a>,
        removed: &BTreeSet<CheckpointId>,
        abandoned: &BTreeSet<Version>,
    ) -> Self {
        let (pass, view) = (unlister.pass, unlister.view);
        let dead = &expired_saves(pass, view).await | abandoned;
        let garbage = Garbage::find(view, removed, &dead);
        Self {
            pass,
            view,
            unlisted: unlister.unlist(&garbage.versions).await,
            garbage,
        }
    }

    /// Whether any version's data is to be deleted.
    pub(crate) fn has_data(&self) -> bool {
        !self.unlisted.is_empty()
    }

    /// Deletes the data and the records. Returns the obsolete records, including any that could not
    /// be deleted, so that a sweep of the packs can ignore them.
    pub(crate) async fn finish(mut self) -> BTreeSet<Record> {
        let unlisted = std::mem::take(&mut self.unlisted);
        let versions: BTreeSet<Version> = unlisted.iter().map(|(version, _)| *version).collect();
        let Garbage { records, .. } = &self.garbage;
        let is_independent = |record: &Record| {
            let version = record.version();
            version.is_none_or(|version| !self.garbage.versions.contains(&version))
        };
        let independent: Vec<Record> = records.iter().copied().filter(is_independent).collect();

        let jobs = unlisted.into_iter().map(|job| (paths::data(job.0), job));
        let delete = |(version, files)| self.delete_version(version, files);
        let pass = self.pass;
        pass.try_each(jobs.collect(), REQUESTS_AT_ONCE, delete)
            .await;
        pass.delete_records(independent.clone()).await;
        self.delete_scores(&versions).await;

        let of_unlisted =
            |record: &Record| record.version().is_some_and(|it| versions.contains(&it));
        let obsolete = records.iter().copied().filter(of_unlisted);
        obsolete.chain(independent).collect()
    }

    async fn delete_version(&self, version: Version, files: Option<Vec<Key>>) -> Result<()> {
        let (pass, removal) = (self.pass, Record::Removal(version));
        // A tree record stands for a manifest, so it goes before the data.
        if self.view.has(Record::Tree(version)) {
            pass.store()
                .delete_with_folder(Record::Tree(version).key())
                .await?;
        }
        let has_removal = files.is_some() || self.view.has(removal);
        let all_multiparts = Record::Multipart(version, 0)..=Record::Multipart(version, u64::MAX);
        let multiparts: Vec<_> = self.view.records.range(all_multiparts).copied().collect();
        let is_aborted = multiparts.len() == pass.delete_records(multiparts).await.len();
        let files = match files {
            Some(files) if !files.is_empty() => files,
            _ if version.early_tree_rank().is_some() => vec![paths::tree_archive()],
            _ => self.recorded_files(version).await?,
        };
        pass.delete_files(&paths::data(version), &files).await?;
        pass.check(is_aborted)?;
        let others = [Record::Upload, Record::Save, Record::Damaged].map(|record| record(version));
        let others = others.into_iter().filter(|&record| self.view.has(record));
        // The removal record is deleted last, because it tells a later pass to finish the job.
        for record in others.chain(has_removal.then_some(removal)) {
            pass.store().delete_with_folder(record.key()).await?;
        }
        Ok(())
    }

    /// Deletes the scores of the checkpoints that are gone, including any that were written after their
    /// checkpoint's removal had listed the store.
    async fn delete_scores(&self, unlisted: &BTreeSet<Version>) {
        let (store, view) = (self.pass.store(), self.view);
        let scores = view
            .scores
            .keys()
            .map(|it| (it.key(), Version::first(it.id)));
        let scores =
            scores.filter(|(_, it)| unlisted.contains(it) || !view.manifests.contains_key(it));
        let delete = |(key, version)| async move {
            // The checkpoint may have been committed and scored after we listed the commits.
            let manifest = paths::manifest(version);
            if unlisted.contains(&version) || !store.remote().has_record(&manifest).await? {
                store.delete_with_folder(key).await?;
            }
            Ok(())
        };
        let jobs = scores.map(|job| (job.0.clone(), job));
        self.pass
            .try_each(jobs.collect(), REQUESTS_AT_ONCE, delete)
            .await;
    }

    /// The paths that the records of `version` say its data folder may hold.
    async fn recorded_files(&self, version: Version) -> Result<Vec<Key>> {
        let records = [Record::Removal, Record::Upload, Record::Save].map(|record| record(version));
        for record in records.into_iter().filter(|&it| self.view.has(it)) {
            let contents = self.pass.store().read_record_if_there(record).await?;
            if let Some(Contents { files, .. }) = contents
                && !files.is_empty()
            {
                return Ok(files);
            }
        }
        Ok(Vec::new())
    }
}

/// The saves whose records had expired when `commits/` was listed. A save whose record expired
/// later may have committed without our seeing it.
async fn expired_saves(pass: &DeletionPass, view: &View) -> BTreeSet<Version> {
    let saves = view.records.iter().filter_map(|record| match *record {
        Record::Save(version) if view.summary(version).is_none() => Some(version),
        _ => None,
    });
    let mut expired = BTreeSet::new();
    for version in saves.collect::<Vec<_>>() {
        match save_record_time(pass, version).await {
            Ok(Some(time)) if view.listed_at.duration_since(time) > RECORD_LIFETIME => {
                expired.insert(version);
            }
            Ok(_) => {}
            Err(error) => pass.note_failure(error),
        }
    }
    expired
}

/// When a save last wrote its record, if that is known.
///
/// A damaged record has no time, so it would never expire, and no pack is freed while it is there.
/// We replace it with one that makes the safest assumption: that the save is alive now, and builds
/// on every index. A save that is alive puts its own record back within the hour.
async fn save_record_time(pass: &DeletionPass, version: Version) -> Result<Option<Timestamp>> {
    let (store, record) = (pass.store(), Record::Save(version));
    match store.read_intact::<Contents>(record).await {
        Ok(contents) => Ok(Some(contents.time)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        // A backend that moves only folders cannot list the indexes. It frees no packs either.
        Err(error) if error.kind() == ErrorKind::Damaged && store.moves_only_folders() => Ok(None),
        Err(error) if error.kind() == ErrorKind::Damaged => {
            let contents = Contents {
                bases: store.all_indexes().await?,
                files: Vec::new(),
                time: store.now(),
            };
            store.write_record(record, &contents).await?;
            Ok(Some(contents.time))
        }
        Err(error) => Err(error),
    }
}
