use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Context;
use async_trait::async_trait;
use ckptsync::{
    ByteStream, Error, ErrorKind, Key, ObjectInfo, ObjectStream, Payload, Result, Storage,
};
use futures::stream::{self, StreamExt, TryStreamExt};
use tempfile::NamedTempFile;

/// Distinguishes objects from temporary files, which a listing must not show.
const PREFIX: &str = "key=";

#[derive(Debug)]
pub(crate) struct FlatStorage {
    folder: PathBuf,
}

impl FlatStorage {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn path(&self, key: &Key) -> PathBuf {
        let name = key.as_str().replace('%', "%25").replace('/', "%2F");
        self.folder.join(format!("{PREFIX}{name}"))
    }
}

#[async_trait]
impl Storage for FlatStorage {
    /// Readers must never see half an object, so it is written to a temporary file and then
    /// renamed.
    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        let folder = self.folder.clone();
        blocking("write", self.path(key), move |path| {
            fs::create_dir_all(&folder).context("cannot create its folder")?;
            let mut file =
                NamedTempFile::new_in(&folder).context("cannot create a temporary file")?;
            file.write_all(body.bytes())?;
            file.as_file().sync_all()?;
            let renamed = file.into_temp_path().persist(path).map_err(io::Error::from);
            renamed.context("cannot rename the temporary file")?;
            Ok(File::open(&folder)?.sync_all()?)
        })
        .await
    }

    /// The range may extend past the end of the object, as far as `u64::MAX`.
    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        let bytes = blocking("read", self.path(key), move |path| {
            let (mut file, mut bytes) = (File::open(path)?, Vec::new());
            file.seek(SeekFrom::Start(range.start))?;
            file.take(range.end - range.start).read_to_end(&mut bytes)?;
            Ok(bytes.into())
        });
        Ok(stream::once(bytes).boxed())
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        let file = blocking("read", self.path(key), |path| Ok(path.metadata()?)).await?;
        Ok(ObjectInfo::new(key.clone(), file.len(), None))
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        let folder = folder.clone();
        let listing = blocking("list", self.folder.clone(), move |path| {
            let mut objects = default_if_missing(all_objects(path))?;
            objects.retain(|it| it.key != folder && it.key.strip_prefix(&folder).is_some());
            Ok(stream::iter(objects).map(Ok))
        });
        stream::once(listing).try_flatten().boxed()
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        blocking("delete", self.path(key), |path| {
            Ok(default_if_missing(fs::remove_file(path))?)
        })
        .await
    }
}

fn all_objects(folder: &Path) -> io::Result<Vec<ObjectInfo>> {
    let mut objects = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let Some(name) = name.to_str().and_then(|name| name.strip_prefix(PREFIX)) else {
            continue;
        };
        let key =
            Key::new(name.replace("%2F", "/").replace("%25", "%")).map_err(io::Error::other)?;
        // It may have been deleted since the folder was read.
        if let Some(file) = default_if_missing(entry.metadata().map(Some))? {
            objects.push(ObjectInfo::new(key, file.len(), None));
        }
    }
    Ok(objects)
}

/// Treats a missing file as an empty result. Every other failure must remain an error, or a broken
/// store would look empty.
fn default_if_missing<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        outcome => outcome,
    }
}

/// Runs `work` on a blocking thread. If it fails, its `anyhow::Error` becomes the cause of an
/// [`Error`], whose kind tells ckptsync what to do next.
async fn blocking<T: Send + 'static>(
    action: &str,
    path: PathBuf,
    work: impl FnOnce(&Path) -> anyhow::Result<T> + Send + 'static,
) -> Result<T> {
    let message = format!("cannot {action} {}", path.display());
    let outcome = tokio::task::spawn_blocking(move || work(&path)).await;
    outcome
        .map_err(anyhow::Error::from)
        .flatten()
        .map_err(|cause| {
            let kind = match cause.downcast_ref().map(io::Error::kind) {
                Some(io::ErrorKind::NotFound) => ErrorKind::NotFound,
                Some(io::ErrorKind::PermissionDenied) => ErrorKind::Denied,
                Some(io::ErrorKind::TimedOut) => ErrorKind::Unavailable,
                _ => ErrorKind::Io,
            };
            Error::new(kind, message).with_cause(cause)
        })
}
