//! Reads small text files that people and other programs write. This is not part of the stable API.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Result};

/// Reads at most `limit` bytes of UTF-8, or of UTF-16 with a byte order mark, and drops the mark.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::io("read", path, cause))?;
    if bytes.len() as u64 > limit {
        return Err(invalid_file(
            path,
            &format!("it is larger than {} MiB", limit >> 20),
        ));
    }
    match decode_text(bytes) {
        Some(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        None => Err(invalid_file(path, "it is not UTF-8").with_hint("save it as UTF-8")),
    }
}

/// Reads a file as [`read`] does, and parses it as JSON.
pub fn read_json<T: DeserializeOwned>(path: &Path, limit: u64) -> Result<T> {
    match read(path, limit)? {
        text if text.trim().is_empty() => Err(invalid_file(path, "it is empty")),
        text => serde_json::from_str(&text).map_err(|cause| invalid_file(path, &cause.to_string())),
    }
}

/// Parses TOML that came from `origin`. An error gives the line number but never the line itself,
/// which may contain a password.
pub fn parse_toml<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T> {
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.unwrap_or("").matches('\n').count() + 1;
        let reason = error.message().trim_end();
        let message = format!("cannot use {origin}: line {line}: {reason}");
        Error::new(ErrorKind::Invalid, message)
    })
}

fn invalid_file(path: &Path, reason: &str) -> Error {
    Error::new(ErrorKind::Invalid, reason).context(format!("cannot use {}", path.display()))
}

/// Decodes UTF-8, or the UTF-16 that Windows PowerShell's `>` writes.
fn decode_text(bytes: Vec<u8>) -> Option<String> {
    let unit = match bytes.get(..2) {
        Some([0xff, 0xfe]) => u16::from_le_bytes,
        Some([0xfe, 0xff]) => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).ok(),
    };
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).ok()
}
