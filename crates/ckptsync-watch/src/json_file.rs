//! Small JSON files that people and other programs write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Result, decode_text};
use serde::de::DeserializeOwned;

/// Reads a file of at most `limit` bytes: UTF-8, or UTF-16 with a byte order mark.
pub fn read_json<T: DeserializeOwned>(path: &Path, limit: u64) -> Result<T> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::io("read", path, cause))?;
    let refusal = |reason: String| {
        Error::new(ErrorKind::Invalid, reason).context(format!("cannot use {}", path.display()))
    };
    if bytes.len() as u64 > limit {
        return Err(refusal(format!("it has more than {limit} bytes")));
    }
    let text = decode_text(bytes).ok_or_else(|| refusal("it is not UTF-8".to_owned()))?;
    match text.trim_start_matches('\u{feff}') {
        text if text.trim().is_empty() => Err(refusal("it is empty".to_owned())),
        text => serde_json::from_str(text).map_err(|cause| refusal(cause.to_string())),
    }
}
