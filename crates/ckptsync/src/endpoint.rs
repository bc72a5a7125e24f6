//! The local side of a mirror or a syncer.

use std::path::Path;

use ckptsync_core::{BackendConfig, Location, Result};
use ckptsync_fs::FsConfig;
use ckptsync_sync::Endpoint;

/// The endpoint for a folder on this machine. It always uses the built-in file system backend, even
/// if the caller's registry maps `file://` to something else.
pub(crate) async fn local_endpoint(folder: &Path) -> Result<Endpoint> {
    let location = Location::local(folder)?;
    let backend = FsConfig::default().open(&location).await?;
    Ok(Endpoint::new(backend, location))
}
