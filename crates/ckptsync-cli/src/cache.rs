//! Where commands keep what only saves them work the next time.

use std::env;
use std::path::PathBuf;

/// The folder for one command, if the user has a place for caches.
pub(crate) fn folder_for(command: &str) -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    let caches = chosen.or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(caches.join("ckptsync").join(command))
}
