//! The local side of a mirror or a syncer.

use std::path::Path;

use ckptsync_core::{BackendConfig, Location, Result};
use ckptsync_fs::FsConfig;
use ckptsync_sync::Endpoint;

/// A folder of this machine, whatever a registry does with `file://`.
pub(crate) async fn local_endpoint(folder: &Path) -> Result<Endpoint> {
    let location = Location::local(folder)?;
    let backend = FsConfig::default().open(&location).await?;
    Ok(Endpoint::new(backend, location))
}
