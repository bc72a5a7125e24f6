//! Opens a `SyncClient` in this process.

use std::sync::Arc;

use ckptsync_core::{Backend, Config, Location, Registry, Result, SyncClient};

pub async fn open(config: &str, uri: &str) -> Result<Arc<dyn SyncClient>> {
    let mut registry = Registry::new();
    ckptsync_command::register(&mut registry);
    ckptsync_rsync::register(&mut registry);
    registry.configure(&Config::parse(config)?)?;
    match registry.open(&Location::parse(uri)?).await? {
        Backend::SyncClient(client) => Ok(client),
        Backend::Storage(_) => panic!("{uri} should move folders"),
    }
}
