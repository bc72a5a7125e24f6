//! A zip with a job's code, in memory, on the local disk or on a backend.

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Cursor};
use std::path::PathBuf;
use std::sync::Arc;

use ckptsync_core::{Backend, Error, ErrorKind, Key, Location, Result};
use ckptsync_sync::{TransferContext, blocking, fetch_file};
use ckptsync_tree::remove_tree;
use tokio_util::sync::CancellationToken;

use super::folder::JobFolder;
use super::unzip::{Limits, unzip};

/// A zip that holds a job's code. Its entries must be stored or deflated, and not encrypted.
///
/// It is refused if an entry or a link leads out of its folder, or if it unpacks to more than
/// 4 GiB or 100,000 entries. Executable bits survive.
#[derive(Clone, Debug)]
pub struct Archive {
    source: Source,
    limits: Limits,
}

#[derive(Clone)]
enum Source {
    Bytes(Arc<[u8]>),
    Path(PathBuf),
    Remote(Location),
}

impl Archive {
    /// A zip in memory.
    pub fn from_bytes(bytes: impl Into<Arc<[u8]>>) -> Self {
        Self::of(Source::Bytes(bytes.into()))
    }

    /// A local file.
    pub fn from_path(path: impl Into<PathBuf>) -> Self {
        Self::of(Source::Path(path.into()))
    }

    /// A file on any backend. One that moves only folders, such as rsync, fetches the whole folder
    /// around it, so give the file a folder of its own there.
    pub fn from_location(location: Location) -> Self {
        match location.as_local() {
            Some(path) => Self::from_path(path),
            None => Self::of(Source::Remote(location)),
        }
    }

    /// Sets how many bytes it may unpack to.
    #[must_use]
    pub fn with_max_bytes(mut self, bytes: u64) -> Self {
        self.limits.bytes = bytes;
        self
    }

    /// Sets how many files, folders and links it may unpack to.
    #[must_use]
    pub fn with_max_entries(mut self, entries: u64) -> Self {
        self.limits.entries = entries;
        self
    }

    fn of(source: Source) -> Self {
        let limits = Limits {
            bytes: 4 << 30,
            entries: 100_000,
        };
        Self { source, limits }
    }

    /// Unpacks it into a new temporary folder. `open` opens the backend of a remote one.
    pub(crate) async fn unpack<Opening: Future<Output = Result<Backend>>>(
        &self,
        open: impl FnOnce(Location) -> Opening,
        transfers: &TransferContext,
    ) -> Result<Arc<JobFolder>> {
        let (folder, limits) = (Arc::new(JobFolder::create()?), self.limits);
        let mut fetched = PathBuf::new();
        if let Source::Remote(location) = &self.source {
            let (parent, name) = split(location)?;
            let (backend, into) = (open(parent.clone()).await?, folder.downloads());
            fetch_file(
                backend,
                &parent,
                &name,
                limits.packed_bytes(),
                transfers,
                &into,
            )
            .await?;
            fetched = into.join(&name);
        }

        // If this call is dropped, the thread lives on. The token stops it, and it deletes the folder.
        let dropped = CancellationToken::new();
        let _on_drop = dropped.clone().drop_guard();
        let source = self.source.clone();
        blocking(move || {
            let root = folder.path();
            let from_file = |path: &PathBuf| {
                let file = File::open(path).map_err(|cause| Error::io("open", path, cause))?;
                unzip(BufReader::new(file), &root, limits, &dropped)
            };
            let unpacked = match &source {
                Source::Bytes(bytes) => unzip(Cursor::new(bytes), &root, limits, &dropped),
                Source::Path(path) => from_file(path),
                Source::Remote(_) => from_file(&fetched),
            };
            unpacked.map_err(|error| error.context(format!("cannot unpack {source:?}")))?;
            remove_tree(&folder.downloads())?;
            Ok(folder)
        })
        .await
    }
}

/// A backend is opened at a folder, so this splits a file's location into its folder and its name.
fn split(location: &Location) -> Result<(Location, Key)> {
    let name = location.path().rsplit('/').next().unwrap_or_default();
    let text = location.to_string();
    let parent = match text.strip_suffix(name).unwrap_or_default() {
        login if login.ends_with(':') => Location::parse(&format!("{login}.")),
        parent => Location::parse(parent),
    };
    parent.ok().zip(Key::new(name).ok()).ok_or_else(|| {
        let message = format!("cannot fetch {location}: it does not name a file in a folder");
        Error::new(ErrorKind::Invalid, message).with_hint("write it as in s3://bucket/code/job.zip")
    })
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(formatter, "an archive of {} bytes", bytes.len()),
            Self::Path(path) => write!(formatter, "{}", path.display()),
            Self::Remote(location) => write!(formatter, "{location}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_location_splits_into_its_folder_and_its_name() {
        for (text, folder) in [
            ("s3://bucket/job.zip", "s3://bucket"),
            ("hdfs:///code/job.zip", "hdfs:///code"),
            ("me@host:job.zip", "me@host:."),
            ("me@host:/job.zip", "me@host:/"),
            ("ssh://me@host:2222/code/job.zip", "ssh://me@host:2222/code"),
        ] {
            let (parent, name) = split(&text.parse().unwrap()).unwrap();
            assert_eq!(
                (parent.to_string().as_str(), name.as_str()),
                (folder, "job.zip")
            );
        }
        assert!(split(&"s3://bucket".parse().unwrap()).is_err());
    }
}
