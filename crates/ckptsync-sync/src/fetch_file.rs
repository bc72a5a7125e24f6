//! Fetches a single file that is not part of a store, from either kind of backend.

use std::path::Path;

use ckptsync_core::{Backend, Error, ErrorKind, Key, Location, Result};

use crate::{Engine, TransferContext};

/// Fetches the file `name`, of at most `limit` bytes, to `into/name`. `backend` was opened at
/// `folder`, and nothing is written there. A `SyncClient` fetches everything in `folder`, whatever
/// its size.
pub async fn fetch_file(
    backend: Backend,
    folder: &Location,
    name: &Key,
    limit: u64,
    context: &TransferContext,
    into: &Path,
) -> Result<()> {
    let (source, target) = (folder.join(name), into.join(name));
    match backend {
        Backend::Storage(storage) => {
            let engine = Engine::new(storage, folder.clone(), context.clone());
            let size = engine.stat(name).await?.size;
            if size > limit {
                let message = format!("cannot fetch {source}: it has more than {limit} bytes");
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            engine.download(name, size, Some(&target)).await.map(drop)
        }
        Backend::SyncClient(client) => {
            let (client, root) = (&client, &Key::root());
            let attempt = |options| async move { client.sync_down(root, into, &options).await };
            context.call_client(attempt).await?;
            // A symbolic link is refused, because it would point to a file on this machine.
            if target.symlink_metadata().is_ok_and(|found| found.is_file()) {
                return Ok(());
            }
            let message = format!("cannot fetch {source}: there is no such file");
            Err(Error::new(ErrorKind::NotFound, message))
        }
    }
}
