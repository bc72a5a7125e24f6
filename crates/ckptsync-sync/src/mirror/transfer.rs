//! Comparing and copying one file.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use ckptsync_core::{Error, ErrorKind, Key, Result};

use super::cache::Cache;
use super::listing::{FileInfo, Item};
use super::local;
use super::options::Rules;
use super::scratch::{Scratch, Temporary};
use super::side::Side;
use crate::{Hash, Meter, TransferContext, blocking};

/// How many times one pass tries a file that changes while it is being read.
const TRIES: u32 = 3;
const LARGE_FILE: u64 = 32 << 20;

pub(super) enum Outcome {
    Unchanged,
    Copied(u64),
    /// The file was removed from the source after it was listed.
    Vanished,
}

/// What the files of one pass share.
pub(super) struct Transfer {
    pub(super) source: Side,
    /// Whether the source is a folder in `scratch`, whose files can be linked instead of copied.
    pub(super) source_is_scratch: bool,
    pub(super) target: Side,
    pub(super) rules: Rules,
    pub(super) cache: Arc<Cache>,
    pub(super) scratch: Scratch,
}

/// A complete copy of a source file, in the scratch folder.
struct Fetched {
    file: Temporary,
    hash: Hash,
}

impl Transfer {
    /// Makes the target's item at `path` the same as the source's.
    pub(super) async fn sync_item(
        &self,
        path: &Key,
        source: Item,
        target: Option<Item>,
        meter: &Meter,
    ) -> Result<Outcome> {
        match source {
            Item::File(file) => {
                self.sync_file(path, file, target.as_ref().and_then(Item::as_file), meter)
                    .await
            }
            Item::Link(ref leads_to) if target.as_ref() != Some(&source) => {
                if let (Side::Local(root), false) = (&self.target, self.rules.dry_run) {
                    let link = self.scratch.name()?;
                    symlink(leads_to, &link.0)
                        .map_err(|cause| Error::io("create", &root.join(path), cause))?;
                    move_into_place(link, root, path).await?;
                }
                Ok(Outcome::Copied(0))
            }
            _ => Ok(Outcome::Unchanged),
        }
    }

    async fn sync_file(
        &self,
        path: &Key,
        mut file: FileInfo,
        existing: Option<&FileInfo>,
        meter: &Meter,
    ) -> Result<Outcome> {
        let (mut tries, mut only_grows) = (1, true);
        loop {
            let changed = match self.try_file(path, &file, existing, tries > 1, meter).await {
                Err(error) if error.kind() == ErrorKind::SourceChanged => error,
                result => return result,
            };
            let Some(newer) = self.source.stat(path).await? else {
                return Ok(Outcome::Vanished);
            };
            // A file that is shorter than the target's copy is being rewritten, and must not
            // replace that copy.
            only_grows &=
                newer.size > file.size && existing.is_none_or(|old| newer.size > old.size);
            (file, tries) = (newer, tries + 1);
            match &self.source {
                _ if tries <= TRIES => {}
                Side::Local(root) if only_grows => {
                    return self.sync_growing_file(root, path, &file).await;
                }
                _ => return Err(changed),
            }
        }
    }

    /// Copies as much as a file has so far. A log that is written to constantly would otherwise
    /// never be copied.
    async fn sync_growing_file(&self, root: &Path, path: &Key, file: &FileInfo) -> Result<Outcome> {
        let copy = self.scratch.name()?;
        let hash = local::read_so_far(root.join(path), &copy.0, &self.fetch_context()).await?;
        if !self.rules.dry_run {
            self.copy(
                path,
                file,
                Some(Fetched { file: copy, hash }),
                true,
                &Meter::default(),
            )
            .await?;
        }
        Ok(Outcome::Copied(file.size))
    }

    async fn try_file(
        &self,
        path: &Key,
        file: &FileInfo,
        existing: Option<&FileInfo>,
        is_changing: bool,
        meter: &Meter,
    ) -> Result<Outcome> {
        let (known, is_remote) = (&self.cache.source, matches!(self.source, Side::Objects(_)));
        let goes_through_disk =
            (is_remote || is_changing) && matches!(self.target, Side::Objects(_));
        let _permit = match goes_through_disk && file.size > LARGE_FILE {
            true => self.scratch.large_files.acquire().await.ok(),
            false => None,
        };
        let mut fetched = None;
        if let Some(existing) = existing.filter(|existing| existing.size == file.size) {
            if file.identity.is_some() && file.identity == existing.identity {
                return Ok(Outcome::Unchanged);
            }
            // Fetch a remote file while hashing it, so that it need not be read again if it
            // differs.
            let hash = if is_remote && !self.rules.dry_run && known.get(path, file).is_none() {
                fetched.insert(self.fetch(path, file, meter).await?).hash
            } else {
                self.source.hash(path, file, known).await?
            };
            // A file that cannot be read back is replaced.
            if self
                .target
                .hash(path, existing, &self.cache.target)
                .await
                .ok()
                == Some(hash)
            {
                self.copy_mode(path, file, existing);
                return Ok(Outcome::Unchanged);
            }
        }
        if !self.rules.dry_run {
            self.copy(path, file, fetched, is_changing, meter).await?;
        }
        Ok(Outcome::Copied(file.size))
    }

    async fn copy(
        &self,
        path: &Key,
        file: &FileInfo,
        fetched: Option<Fetched>,
        is_changing: bool,
        meter: &Meter,
    ) -> Result<()> {
        // Upload straight from the source, unless the file keeps changing. Such a file may stay the
        // same for the length of a local copy, but not of an upload.
        if let (Side::Local(root), Side::Objects(objects), false) =
            (&self.source, &self.target, is_changing)
        {
            let (now, source) = (SystemTime::now(), local::source(root.join(path))?);
            let hash = objects.write(path, &source, &self.cache, meter).await?;
            self.cache
                .source
                .note(path, local::reliable_version(source.stamp, now), hash);
            return Ok(());
        }
        let Fetched { file: copy, hash } = match fetched {
            Some(fetched) => fetched,
            None => self.fetch(path, file, meter).await?,
        };
        match &self.target {
            Side::Local(root) => {
                self.cache
                    .target
                    .note(path, move_into_place(copy, root, path).await?, hash)
            }
            Side::Objects(objects) => {
                objects
                    .write(path, &local::source(copy.0.clone())?, &self.cache, meter)
                    .await?;
            }
        }
        Ok(())
    }

    async fn fetch(&self, path: &Key, file: &FileInfo, meter: &Meter) -> Result<Fetched> {
        let (copy, known) = (self.scratch.name()?, &self.cache.source);
        let is_linked = match &self.source {
            Side::Local(root) => {
                self.source_is_scratch && fs::hard_link(root.join(path), &copy.0).is_ok()
            }
            Side::Objects(_) => false,
        };
        let context = self.fetch_context();
        // When the target is remote, only the upload counts as progress.
        let meter = match self.target {
            Side::Local(_) => meter,
            Side::Objects(_) => &Meter::default(),
        };
        let destination = (!is_linked).then_some((copy.0.as_path(), &context, meter));
        let read = self.source.read(path, file, destination, known).await;
        let hash = read.map_err(|error| match error.kind() {
            // The error may name only the scratch file.
            ErrorKind::Io => error.context(format!("cannot copy {path}")),
            _ => error,
        })?;
        Ok(Fetched { file: copy, hash })
    }

    /// The bandwidth limit applies to a local copy only if that copy is the actual transfer.
    fn fetch_context(&self) -> TransferContext {
        match self.target {
            Side::Local(_) if !self.source_is_scratch => self.rules.context.clone(),
            _ => TransferContext::default(),
        }
    }

    fn copy_mode(&self, path: &Key, file: &FileInfo, existing: &FileInfo) {
        if let (Side::Local(root), Some(mode), false) =
            (&self.target, file.mode, self.rules.dry_run)
            && existing.mode != file.mode
        {
            // Errors are ignored, because some file systems do not store modes.
            let _ = fs::set_permissions(root.join(path), Permissions::from_mode(mode));
        }
    }
}

async fn move_into_place(finished: Temporary, root: &Path, path: &Key) -> Result<Option<String>> {
    let (root, path) = (root.to_owned(), path.clone());
    blocking(move || {
        // The closure must own the whole value, whose drop deletes the file.
        let finished = finished;
        local::move_into_place(&finished.0, &root, &path)
    })
    .await
}
