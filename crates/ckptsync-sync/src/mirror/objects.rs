//! A folder in a `Storage` as one side of a mirror.

use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Key, Location, ObjectInfo, Result};

use super::cache::Cache;
use super::listing::{FileInfo, Filter, Item, Listing, ancestors};
use crate::{Engine, Hash, Meter, Source};

#[derive(Clone, Debug)]
pub(super) struct Objects {
    pub(super) engine: Engine,
    pub(super) folder: Key,
}

impl Objects {
    pub(super) fn location(&self) -> Location {
        self.engine.location().join(&self.folder)
    }

    pub(super) async fn list(&self, filter: &Filter) -> Result<Listing> {
        let mut listing = Listing::default();
        for object in self.engine.list(&self.folder, None).await? {
            let path = object.key.strip_prefix(&self.folder);
            let Some(path) = path.filter(|path| !path.is_root() && !filter.hides(path)) else {
                continue;
            };
            for folder in ancestors(&path).skip(1) {
                listing.items.entry(folder).or_insert(Item::Folder(None));
            }
            listing.items.insert(path, Item::File(describe(object)));
        }
        Ok(listing)
    }

    pub(super) async fn stat(&self, path: &Key) -> Result<Option<FileInfo>> {
        match self.engine.stat(&self.folder.join(path)).await {
            Ok(object) => Ok(Some(describe(object))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Hashes an object, and with `copy` writes it to that new file.
    pub(super) async fn read(
        &self,
        path: &Key,
        file: &FileInfo,
        copy: Option<(&Path, &Meter)>,
    ) -> Result<Hash> {
        let (copy, meter) = copy.unzip();
        let read = match self
            .engine
            .metered(meter.unwrap_or(&Meter::default()))
            .download(&self.folder.join(path), file.size, copy)
            .await
        {
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Damaged) => {
                return Err(error);
            }
            read => read,
        };
        // If the object was replaced meanwhile, the ranges may have come from two versions.
        if self.stat(path).await?.as_ref() != Some(file) {
            let message = format!(
                "{} changed while it was being read",
                self.location().join(path)
            );
            return Err(Error::new(ErrorKind::SourceChanged, message));
        }
        read
    }

    pub(super) async fn write(
        &self,
        path: &Key,
        source: &Source,
        cache: &Cache,
        meter: &Meter,
    ) -> Result<Hash> {
        let key = self.folder.join(path);
        let engine = self.engine.metered(meter);
        let hash = engine.upload(source, &key, Some(cache)).await?;
        cache.forget_uploads_of(&key);
        // The file is stored even if this fails. Without its version, the next pass has to read it
        // back.
        if let Ok(Some(written)) = self.stat(path).await
            && written.size == source.stamp.size
        {
            cache.target.note(path, written.version, hash);
        }
        Ok(hash)
    }

    /// Aborts the multipart uploads that a failed or killed pass has left. No listing shows them.
    pub(super) async fn abort_unfinished(&self, cache: &Cache) {
        for (key, upload) in cache.unfinished_uploads() {
            match self.engine.abort(&key, &upload).await {
                Err(error) if error.is_retryable() => return,
                Err(error) => cache.warn_once(error.to_string()),
                Ok(()) => {}
            }
            cache.forget_uploads_of(&key);
        }
    }
}

fn describe(object: ObjectInfo) -> FileInfo {
    FileInfo {
        size: object.size,
        version: object.version,
        ..FileInfo::default()
    }
}
