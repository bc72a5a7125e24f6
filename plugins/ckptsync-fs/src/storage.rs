use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use ckptsync_core::{
    ByteStream, Capabilities, Error, ErrorKind, Key, Location, MultipartLimits, ObjectInfo,
    ObjectStream, Payload, Result, Storage, UploadPart, batch,
};
use futures::stream::{self, StreamExt};

use crate::failure::{blocking, failure, is_absent};
use crate::publish::publish;
use crate::reader::RangeReader;
use crate::staging::{self, StagedFile, StagingFolder};
use crate::{folders, list, multipart};

/// How many chunks of a body each call on a blocking thread writes.
const CHUNKS_PER_WRITE: usize = 8;
const KEYS_PER_DELETE: usize = 64;
const PARALLEL_DELETES: usize = 8;

/// A [`Storage`] whose objects are the files below a folder.
#[derive(Clone, Debug)]
pub struct FsStorage(Arc<Root>);

#[derive(Debug)]
struct Root {
    path: PathBuf,
    leftovers_removed: AtomicBool,
}

impl FsStorage {
    /// Stores objects below `root`, which is created by the first write.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self(Arc::new(Root {
            path: std::path::absolute(&root).unwrap_or(root),
            leftovers_removed: AtomicBool::new(false),
        }))
    }

    async fn with_key<T: Send + 'static>(
        &self,
        key: &Key,
        work: impl FnOnce(&Root, &Key) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (root, key) = (Arc::clone(&self.0), key.clone());
        blocking(move || work(&root, &key)).await
    }

    /// Writes `body` at `offset`. `owner`, which owns the file, is moved into each blocking write,
    /// so that if the call is dropped, the file is cleaned up only after the running write has
    /// ended.
    async fn write_body<T: Send + 'static>(
        &self,
        key: &Key,
        mut owner: T,
        file: fn(&T) -> &File,
        mut offset: u64,
        body: &Payload,
    ) -> Result<T> {
        let mut batches = body.chunks().ready_chunks(CHUNKS_PER_WRITE);
        while let Some(batch) = batches.next().await {
            let write = move |root: &Root, key: &Key| {
                for chunk in batch {
                    file(&owner)
                        .write_all_at(&chunk, offset)
                        .map_err(|cause| root.failure("write", key, cause))?;
                    offset += chunk.len() as u64;
                }
                Ok((owner, offset))
            };
            (owner, offset) = self.with_key(key, write).await?;
        }
        Ok(owner)
    }
}

impl Root {
    fn failure(&self, action: &str, key: &Key, cause: io::Error) -> Error {
        failure(action, &self.path.join(key), cause)
    }

    fn stage(&self, key: &Key) -> Result<(StagedFile, String)> {
        if !is_object_name(key) {
            let path = self.path.join(key);
            let message = format!("cannot write {}: the name is reserved", path.display());
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        folders::create_root(&self.path)?;
        let staging = StagingFolder::of(&self.path);
        if !self.leftovers_removed.swap(true, Ordering::Relaxed) {
            staging.remove_leftovers(&[]);
        }
        let staged = staging.create(key);
        staged.map_err(|cause| self.failure("write", key, cause))
    }

    fn metadata(&self, key: &Key) -> Result<Metadata> {
        match fs::metadata(self.path.join(key)) {
            Ok(file) if file.is_file() && is_object_name(key) => Ok(file),
            Err(cause) if !is_absent(&cause) => Err(self.failure("read", key, cause)),
            _ => Err(self.missing(key)),
        }
    }

    fn open(&self, key: &Key) -> Result<File> {
        // Check that it is a regular file first, since opening a named pipe would block forever.
        self.metadata(key)?;
        File::open(self.path.join(key)).map_err(|cause| match is_absent(&cause) {
            true => self.missing(key),
            false => self.failure("read", key, cause),
        })
    }

    /// No object is ever changed in place, so a hard link serves as a copy.
    fn link(&self, key: &Key, from: &Location) -> Result<()> {
        let source = from.as_local().filter(|it| it.starts_with(&self.path));
        let source = source.ok_or_else(|| {
            let message = format!("cannot link {from}: it is outside {}", self.path.display());
            Error::new(ErrorKind::Unsupported, message)
        })?;
        let (StagedFile { path, .. }, _) = self.stage(key)?;
        let staged = path.as_path();
        let folder = staged.parent().unwrap_or(staged);
        let file = fs::remove_file(staged)
            .and_then(|()| fs::metadata(source))
            .and_then(|_| folders::create_in(folder, || fs::hard_link(source, staged)))
            .and_then(|()| File::open(staged))
            .map_err(|cause| Error::io("link", source, cause))?;
        publish(&self.path, key, file, staged)
    }

    fn missing(&self, key: &Key) -> Error {
        folders::check_root(&self.path).err().unwrap_or_else(|| {
            let path = self.path.join(key);
            let message = format!("cannot read {}: no such file", path.display());
            Error::new(ErrorKind::NotFound, message)
        })
    }

    fn delete(&self, keys: &[Key]) -> Result<()> {
        let (mut parents, mut results) = (BTreeSet::new(), Vec::new());
        for key in keys.iter().filter(|key| is_object_name(key)) {
            let path = self.path.join(key);
            match fs::remove_file(&path) {
                Err(cause) if !is_absent(&cause) && !path.is_dir() => {
                    results.push(Err(failure("delete", &path, cause)));
                }
                _ => parents.extend(path.parent().map(Path::to_owned)),
            }
        }
        StagingFolder::of(&self.path).remove_leftovers(keys);
        for folder in parents.iter().rev() {
            // Callers order their deletes so that a crash between two of them does no harm. That
            // works only if each delete is durable.
            results.push(folders::sync(folder).map_err(|cause| failure("sync", folder, cause)));
            // A folder on another mount has a staging folder of its own.
            StagingFolder::of(folder).remove_leftovers(keys);
            folders::remove_empty(folder, &self.path);
        }
        batch::combine(results)
    }
}

fn is_object_name(key: &Key) -> bool {
    let mut names = key.as_str().split('/');
    !key.is_root() && names.all(|name| name != staging::FOLDER_NAME)
}

#[async_trait]
impl Storage for FsStorage {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_multipart(MultipartLimits::default())
    }

    fn local_folder(&self) -> Option<&Path> {
        Some(&self.0.path)
    }

    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        let (staged, _) = self.with_key(key, Root::stage).await?;
        let StagedFile { file, path } = self
            .write_body(key, staged, |it| &it.file, 0, &body)
            .await?;
        self.with_key(key, move |root, key| {
            publish(&root.path, key, file, path.as_path())
        })
        .await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        let open = |root: &Root, key: &Key| {
            RangeReader::new(root.open(key)?, range)
                .map_err(|cause| root.failure("read", key, cause))
        };
        let rest = self.with_key(key, open).await?;
        let path = self.0.path.join(key);
        let pieces = stream::try_unfold((rest, path), |(mut rest, path)| async move {
            if rest.is_finished() {
                return Ok(None);
            }
            blocking(move || {
                let piece = rest
                    .next_piece()
                    .map_err(|cause| failure("read", &path, cause))?;
                Ok((!piece.is_empty()).then_some((piece, (rest, path))))
            })
            .await
        });
        Ok(pieces.boxed())
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        let file = self.with_key(key, Root::metadata).await?;
        Ok(list::describe(key.clone(), &file))
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        list::list(self.0.path.clone(), folder)
    }

    async fn list_folders(&self, folder: &Key) -> Result<Vec<Key>> {
        self.with_key(folder, |root, folder| list::folders_in(&root.path, folder))
            .await
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.delete_many(std::slice::from_ref(key)).await
    }

    async fn delete_many(&self, keys: &[Key]) -> Result<()> {
        let batches: Vec<Vec<Key>> = keys.chunks(KEYS_PER_DELETE).map(<[_]>::to_vec).collect();
        let deletions = stream::iter(batches).map(|keys| {
            let root = Arc::clone(&self.0);
            blocking(move || root.delete(&keys))
        });
        let results = deletions.buffer_unordered(PARALLEL_DELETES);
        batch::combine(results.collect::<Vec<_>>().await)
    }

    async fn copy(&self, key: &Key, from: &Location) -> Result<()> {
        let from = from.clone();
        self.with_key(key, move |root, key| root.link(key, &from))
            .await
    }

    async fn start_multipart(&self, key: &Key) -> Result<String> {
        let (staged, id) = self.with_key(key, Root::stage).await?;
        staged.path.keep();
        Ok(id)
    }

    async fn put_part(
        &self,
        key: &Key,
        upload: &str,
        part: UploadPart,
        body: Payload,
    ) -> Result<String> {
        let upload = upload.to_owned();
        let open = move |root: &Root, key: &Key| multipart::open(&root.path, key, &upload);
        let (file, _) = self.with_key(key, open).await?;
        let file = self
            .write_body(key, file, |it| it, part.offset, &body)
            .await?;
        // Sync each part, because one sync of a huge file at the end would look like a stall.
        let sync = move |root: &Root, key: &Key| {
            file.sync_data()
                .map_err(|cause| root.failure("write", key, cause))
        };
        self.with_key(key, sync).await?;
        Ok(multipart::receipt(part.offset, body.bytes().len()))
    }

    async fn complete_multipart(&self, key: &Key, upload: &str, receipts: &[String]) -> Result<()> {
        let (upload, receipts) = (upload.to_owned(), receipts.to_vec());
        self.with_key(key, move |root, key| {
            multipart::complete(&root.path, key, &upload, &receipts)
        })
        .await
    }

    async fn abort_multipart(&self, key: &Key, upload: &str) -> Result<()> {
        let upload = upload.to_owned();
        self.with_key(key, move |root, key| {
            multipart::abort(&root.path, key, &upload)
        })
        .await
    }
}
