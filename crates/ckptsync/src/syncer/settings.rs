//! The config and the registry that all syncers of a set share.

use std::path::PathBuf;
use std::time::Duration;

use ckptsync_core::{Location, Registry, Result};

use super::config::SyncConfig;
use super::method::SyncMethod;
use super::route::Route;

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) config: SyncConfig,
    pub(super) registry: Registry,
}

impl Settings {
    /// Opens the route between `local` and `remote`, or returns `None` if `method` is off.
    pub(super) async fn route(
        &self,
        method: &SyncMethod,
        local: PathBuf,
        remote: Location,
        default_timeout: Duration,
    ) -> Result<Option<Route>> {
        let Some(backend) = method.open(&self.registry, &remote).await? else {
            return Ok(None);
        };
        let timeout = self.config.timeout.unwrap_or(default_timeout);
        Route::new(local, remote, backend, timeout).await.map(Some)
    }
}
