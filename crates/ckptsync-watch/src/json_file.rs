//! Small JSON files that people and other programs write.

use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Result, text_file};
use serde::de::DeserializeOwned;

/// Reads a file of at most `limit` bytes: UTF-8, or UTF-16 with a byte order mark.
pub fn read_json<T: DeserializeOwned>(path: &Path, limit: u64) -> Result<T> {
    let refusal = |reason: String| {
        Error::new(ErrorKind::Invalid, reason).context(format!("cannot use {}", path.display()))
    };
    match text_file::read(path, limit)? {
        text if text.trim().is_empty() => Err(refusal("it is empty".to_owned())),
        text => serde_json::from_str(&text).map_err(|cause| refusal(cause.to_string())),
    }
}
