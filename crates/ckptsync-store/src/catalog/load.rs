//! Reads a catalog from the backend.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_sync::blocking;

use super::{Catalog, ManifestState, Summary, View};
use crate::damage::again_if_damaged;
use crate::id::Version;
use crate::manifest::Manifest;
use crate::paths::{self, Record};
use crate::store::each;
use crate::{Store, envelope};

/// How many times to list the store while other processes keep changing it.
const PASSES: usize = 20;
/// Larger manifests are read one at a time, to bound memory.
const SMALL_MANIFEST: u64 = 4 << 20;
/// Files that file managers and people leave in a folder that is otherwise empty.
const IGNORED_FILES: [&str; 4] = [".DS_Store", "Thumbs.db", ".keep", ".gitkeep"];

impl Store {
    /// Lists the store. A prefix that holds other objects and no store is refused.
    pub async fn catalog(&self) -> Result<Catalog> {
        let catalog = self.catalog_unless_foreign().await?;
        catalog.map_err(|object| self.foreign_prefix(&object))
    }

    /// If the prefix holds other objects and no store, the inner error is one of them.
    pub(crate) async fn catalog_unless_foreign(&self) -> Result<Result<Catalog, Key>> {
        let mut previous = None;
        let mut foreign = None;
        for _ in 0..PASSES {
            let catalog = match self.list_once().await {
                // An object was removed between the listing and our read of it.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                catalog => catalog?,
            };
            let View {
                manifests, records, ..
            } = &catalog.view;
            if manifests.is_empty() && records.is_empty() {
                // The object may belong to a store that was created after our listing, so list once
                // more before refusing.
                if let Some(object) = foreign {
                    return Ok(Err(object));
                }
                foreign = self.any_object().await?;
                if foreign.is_some() {
                    continue;
                }
                return Ok(Ok(catalog));
            }
            // The store can change between the listings of `commits/` and `writers/`, so we report
            // an empty or unreadable store only if two passes agree.
            let versions: Vec<Version> = manifests.keys().copied().collect();
            let names = Some((versions, catalog.view.last_epoch()));
            if (!catalog.checkpoints.is_empty() && catalog.unreadable.is_empty())
                || names == previous
            {
                return Ok(Ok(catalog));
            }
            previous = names;
        }
        let message = format!("cannot list {}: it keeps changing", self.location());
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Lists `commits/` first and `writers/` second. If `writers/` then shows no later claim,
    /// whoever makes that claim will find every manifest that we listed.
    async fn list_once(&self) -> Result<Catalog> {
        let listed_at = self.now();
        let objects = self.remote().list_records(&paths::commits()).await?;
        let sizes = objects
            .iter()
            .filter_map(|object| Some((paths::parse_manifest(&object.key)?, object.size)));
        let (summaries, mut view) =
            futures::try_join!(self.summaries(sizes.collect()), self.epochs())?;

        view.listed_at = listed_at;
        let mut unreadable = Vec::new();
        for (version, summary) in summaries {
            let state = view.add(version, summary.as_ref().ok().cloned());
            if let Err(error) = summary
                && (matches!(state, ManifestState::Unreadable) || error.kind() == ErrorKind::TooNew)
            {
                unreadable.push(error);
            }
        }
        let checkpoints = view.checkpoints(self.location());
        if checkpoints.is_empty() && unreadable.is_empty() {
            unreadable.extend(self.explain_missing_checkpoints(&view));
        }
        Ok(Catalog {
            checkpoints,
            unreadable,
            view,
        })
    }

    /// Returns an error if the store shows no checkpoint but has had one. The newest checkpoint is
    /// never removed, so such a store was changed by hand or merged with another, and must not be
    /// mistaken for a new one.
    fn explain_missing_checkpoints(&self, view: &View) -> Option<Error> {
        let (location, writers) = (self.location(), self.location().join(&paths::writers()));
        let is_late =
            |version: Version| view.came_too_late(version) && !view.has(Record::Removal(version));
        let mut void = view
            .manifests
            .iter()
            .filter(|(_, state)| matches!(state, ManifestState::Void));
        let (fault, remedy) = if void.any(|(&version, _)| is_late(version)) {
            (
                "its only commits are void, because a later writer started without finding them",
                format!("delete {writers} to use them"),
            )
        } else if view
            .found
            .as_ref()
            .is_some_and(|(_, found)| !found.versions.is_empty())
        {
            (
                "it has had checkpoints, but their manifests are gone",
                "put commits/ back".to_owned(),
            )
        } else {
            return None;
        };
        let error = Error::new(
            ErrorKind::Damaged,
            format!("cannot use {location}: {fault}"),
        );
        Some(error.with_hint(format!(
            "{remedy}; to start afresh, empty the whole prefix or use another URI"
        )))
    }

    pub(crate) async fn list_records(&self) -> Result<BTreeSet<Record>> {
        let objects = self.remote().list_records(&paths::writers()).await?;
        Ok(objects
            .iter()
            .filter_map(|object| Record::parse(&object.key))
            .collect())
    }

    /// Returns a view with the records and epochs filled in, but no manifests yet.
    async fn epochs(&self) -> Result<View> {
        let mut records = self.list_records().await?;
        // One listing can show a removal record, and miss the pin that was written just before it.
        let is_removal = |it: &Record| matches!(it, Record::Removal(it) if it.revision.is_none());
        if records.iter().any(is_removal) {
            let again = self.list_records().await?.into_iter();
            records.extend(again.filter(|it| it.pinned().is_some()));
        }
        let mut view = View::default();
        if records.contains(&Record::SCORES_GUARD) {
            (view.scores, view.followers) =
                futures::try_join!(self.read_scores(), self.live_followers(&records))?;
        }
        for &record in records.iter().rev() {
            if let Record::Found { epoch } = record
                && let Some(found) = self.read_record(record).await?
            {
                view.found = Some((epoch, found));
                break;
            }
        }
        let settled = view.found.as_ref().map_or(0, |(epoch, _)| *epoch);
        for &record in &records {
            if let Some(epoch) = record.claimed_epoch().filter(|&epoch| epoch > settled) {
                view.starting
                    .push((epoch, self.read_record(record).await?.unwrap_or_default()));
            }
        }
        Ok(View { records, ..view })
    }

    /// Each manifest's summary, or why it is unreadable. Any other error fails the whole call.
    async fn summaries(
        &self,
        sizes: BTreeMap<Version, u64>,
    ) -> Result<BTreeMap<Version, Result<Arc<Summary>>>> {
        let known = self.state().summaries.clone();
        let one_large = tokio::sync::Mutex::new(());
        let read = |(version, size): (Version, u64)| {
            let (known, one_large) = (known.get(&version).cloned(), &one_large);
            async move {
                if let Some(summary) = known {
                    return Ok((version, Ok(summary)));
                }
                if size > envelope::MAX_BYTES {
                    let error = Error::new(ErrorKind::Damaged, envelope::too_large());
                    return Ok((version, Err(self.unreadable(version, error))));
                }
                let _guard = if size > SMALL_MANIFEST {
                    Some(one_large.lock().await)
                } else {
                    None
                };
                match self.read_manifest(version).await {
                    Ok(manifest) => Ok((version, Ok(Arc::new(Summary::of(&manifest))))),
                    Err(error)
                        if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::TooNew) =>
                    {
                        Ok((version, Err(error)))
                    }
                    Err(error) => Err(error),
                }
            }
        };
        let summaries = each(sizes.into_iter().collect(), read).await?;
        let readable = summaries
            .iter()
            .filter_map(|(version, summary)| Some((*version, summary.as_ref().ok()?.clone())));
        self.state().summaries = readable.collect();
        Ok(summaries.into_iter().collect())
    }

    pub(crate) async fn read_manifest(&self, version: Version) -> Result<Manifest> {
        let read = || async {
            let key = paths::manifest(version);
            let bytes = self.remote().read_record(&key, envelope::MAX_BYTES).await?;
            let manifest = blocking(move || Manifest::decode(&bytes, version)).await;
            manifest.map_err(|error| self.unreadable(version, error))
        };
        again_if_damaged(read).await
    }

    /// Fails with [`ErrorKind::NotFound`] if the manifest of `version` is gone.
    pub(crate) async fn check_committed(&self, version: Version) -> Result<()> {
        match self.remote().has_record(&paths::manifest(version)).await? {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::NotFound,
                format!("{version} has been pruned"),
            )),
        }
    }

    fn unreadable(&self, version: Version, error: Error) -> Error {
        let manifest = self.location().join(&paths::manifest(version));
        let error = error.context(format!("cannot read {manifest}"));
        if error.kind() == ErrorKind::TooNew {
            return error;
        }
        let data = self.location().join(&paths::data(version));
        error.with_hint(format!(
            "put back a good copy of the manifest, or delete it to give up that checkpoint; files in the plain layout are in {data}"
        ))
    }

    async fn any_object(&self) -> Result<Option<Key>> {
        let sample = self.remote().sample(IGNORED_FILES.len() + 1).await?;
        Ok(sample
            .into_iter()
            .find(|key| !IGNORED_FILES.contains(&key.as_str())))
    }

    fn foreign_prefix(&self, object: &Key) -> Error {
        let location = self.location();
        let message = format!(
            "cannot use {location}: it is not a ckptsync store, and it holds other files, such as {object}"
        );
        Error::new(ErrorKind::Invalid, message).with_hint(format!(
            "give the whole URI of a store, or an empty prefix for a new one; `ckptsync status \
             {location}` lists the stores below this prefix, and `ckptsync import` makes a store of \
             the checkpoints in it"
        ))
    }
}
