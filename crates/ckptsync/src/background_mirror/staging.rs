//! Chooses a local folder to stand in for a bucket.

use std::fs;
use std::path::{self, Path, PathBuf};

use ckptsync_core::{Error, ErrorKind, Key, Location, Result};

/// Where Vertex AI mounts the buckets of Cloud Storage.
const GCS_MOUNT: &str = "/gcs";

/// A local folder for a job to write to, standing in for the bucket that the user named.
///
/// | Given | Local | Remote, for node rank 2 |
/// |---|---|---|
/// | `gs://b/x` or `/gcs/b/x` | `<root>/gcs/b/x` | `gs://b/x/node-2` |
/// | `s3://b/x`, and other schemes alike | `<root>/s3/b/x` | `s3://b/x/node-2` |
/// | any other path | that path | none |
///
/// ```
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let root = folder.path();
/// let staging = ckptsync::MirrorStaging::new(root, "/gcs/ml/run-7", Some(2))?;
/// assert_eq!(staging.local(), root.join("gcs/ml/run-7"));
/// assert_eq!(staging.remote(), Some(&"gs://ml/run-7/node-2".parse()?));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MirrorStaging {
    local: PathBuf,
    remote: Option<Location>,
}

impl MirrorStaging {
    /// Works out both folders for `uri`, and creates the local one.
    pub fn new(root: impl AsRef<Path>, uri: &str, node_rank: Option<u32>) -> Result<Self> {
        let location = gcs_mount_to_uri(Location::parse(uri)?)?;
        let staging = match location.as_local() {
            Some(path) => Self {
                local: path.to_owned(),
                remote: None,
            },
            None => {
                let node = node_rank.map(|rank| Key::new(format!("node-{rank}")));
                let root = root.as_ref();
                let root =
                    path::absolute(root).map_err(|cause| Error::io("resolve", root, cause))?;
                Self {
                    local: root.join(relative_local_path(&location)?),
                    remote: Some(location.join(&node.transpose()?.unwrap_or_default())),
                }
            }
        };
        let local = &staging.local;
        fs::create_dir_all(local).map_err(|cause| Error::io("create", local, cause))?;
        Ok(staging)
    }

    /// The folder to write to. The path is absolute, so it also works for a job that has a
    /// different working directory.
    pub fn local(&self) -> &Path {
        &self.local
    }

    /// Where to mirror the local folder. `None` for a plain path, which needs no mirror.
    pub fn remote(&self) -> Option<&Location> {
        self.remote.as_ref()
    }
}

fn gcs_mount_to_uri(location: Location) -> Result<Location> {
    let path = location.as_local();
    match path.and_then(|path| path.strip_prefix(GCS_MOUNT).ok()) {
        Some(inside) if inside.as_os_str().is_empty() => {
            let message = format!("cannot stage {location}: it names no bucket");
            Err(Error::new(ErrorKind::Invalid, message))
        }
        Some(inside) => Location::parse(&format!("gs://{}", inside.display())),
        None => Ok(location),
    }
}

/// The local folder's path below the root. A `Key` cannot contain `..`, so it stays inside the
/// root.
fn relative_local_path(remote: &Location) -> Result<Key> {
    let scheme = match remote.scheme() {
        "gs" => "gcs",
        other => other,
    };
    let mut names = vec![scheme, remote.authority()];
    names.extend(remote.path().split('/'));
    names.retain(|name| !name.is_empty());
    Key::new(names.join("/")).map_err(|error| error.context(format!("cannot stage {remote}")))
}

/// The former name of [`MirrorStaging`].
#[deprecated(note = "renamed to `MirrorStaging`")]
pub type Staging = MirrorStaging;
