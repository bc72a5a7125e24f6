//! The names of staged files, which are files that are still being written.
//!
//! A staged file is named `<hash of its key>-<upload id>-<attempt>`. All the staged files of a
//! location are in one hidden folder, so the leftovers of a killed process can be found without
//! walking the whole tree.

use ckptsync_core::{Error, ErrorKind, Key, Result};

pub(crate) const FOLDER_NAME: &str = ".ckptsync-partial";

pub(crate) fn is_reserved(key: &Key) -> bool {
    key.as_str().split('/').any(|name| name == FOLDER_NAME)
}

pub(crate) fn new_id() -> Result<String> {
    let number = getrandom::u64()
        .map_err(std::io::Error::other)
        .map_err(|cause| {
            Error::new(ErrorKind::Other, "cannot generate a random number").with_cause(cause)
        })?;
    Ok(format!("{number:016x}"))
}

/// The prefix that the names of all staged files of `key` share.
pub(crate) fn key_prefix(key: &Key) -> String {
    format!("{}-", &blake3::hash(key.as_str().as_bytes()).to_hex()[..24])
}

/// The prefix that the names of all staged files of one upload share.
pub(crate) fn upload_prefix(key: &Key, upload: &str) -> String {
    format!("{}{upload}-", key_prefix(key))
}

/// Returns a new name in the hidden folder. Each attempt has its own, so that cleaning up after one
/// attempt cannot remove the file of the next.
pub(crate) fn new_name(key: &Key, upload: &str) -> Result<Key> {
    Key::new(format!(
        "{FOLDER_NAME}/{}{}",
        upload_prefix(key, upload),
        new_id()?
    ))
}
