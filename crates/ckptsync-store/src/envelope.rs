//! What manifests and records have in common: a checksum, a format version and required features.

use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The newest format that this version reads, and the one that it writes.
const FORMAT: u64 = 1;
/// The feature that a manifest requires if any of its files is packed.
pub(crate) const PACKED: &str = "packed";
/// The feature that a manifest requires if the chunks of any of its files may be deltas.
pub(crate) const DELTA: &str = "delta";
/// The feature that a manifest requires if it cannot be restored without earlier checkpoints.
pub(crate) const NEEDS: &str = "needs";
/// The features that this version knows.
const FEATURES: [&str; 3] = [PACKED, DELTA, NEEDS];
const LINE_START: &str = "{\"checksum\":\"";
/// The largest manifest or record.
pub(crate) const MAX_BYTES: u64 = 512 << 20;

/// The fields that every later format keeps, so that this version refuses such a format rather than
/// misreading it.
#[derive(Deserialize)]
struct Header {
    format: u64,
    #[serde(default)]
    requires: Vec<String>,
}

#[derive(Serialize)]
struct Stamped<'a, T> {
    format: u64,
    requires: &'a [&'a str],
    #[serde(flatten)]
    body: &'a T,
}

fn first_line(rest: &[u8]) -> String {
    format!("{LINE_START}{}\",\n", blake3::hash(rest))
}

/// Encodes `body` as one JSON object, whose first line holds the hash of everything after that
/// line.
pub(crate) fn seal(body: &impl Serialize, requires: &[&str]) -> Result<Bytes> {
    let stamped = Stamped {
        format: FORMAT,
        requires,
        body,
    };
    let mut json = serde_json::to_vec(&stamped)
        .map_err(|cause| Error::new(ErrorKind::Other, "cannot write JSON").with_cause(cause))?;
    json.push(b'\n');
    // The checksum line includes the opening brace.
    let line = first_line(&json[1..]);
    json.splice(..1, line.into_bytes());
    if json.len() as u64 > MAX_BYTES {
        return Err(Error::new(ErrorKind::Invalid, too_large()));
    }
    Ok(json.into())
}

/// Fails with [`ErrorKind::TooNew`] or [`ErrorKind::Damaged`] unless `bytes` are intact and in a
/// format that this version understands.
pub(crate) fn check(bytes: &[u8]) -> Result<()> {
    let header: Header = parse(bytes)?;
    let lines = bytes.split_at_checked(first_line(b"").len());
    let is_intact = lines.is_some_and(|(line, rest)| line == first_line(rest).as_bytes());
    let mismatch = || damaged("its checksum does not match");
    // One flipped bit must not be mistaken for a later format, which would stop every command.
    if !is_intact && bytes.starts_with(LINE_START.as_bytes()) {
        return Err(mismatch());
    }
    let mut features = header.requires.iter();
    let needed = match features.find(|feature| !FEATURES.contains(&feature.as_str())) {
        _ if header.format > FORMAT => Some(format!("format {}", header.format)),
        Some(feature) => Some(format!("the feature {feature:.40?}")),
        None => None,
    };
    if let Some(needed) = needed {
        let message = format!("it is too new: it needs {needed}, which this version does not know");
        return Err(Error::new(ErrorKind::TooNew, message).with_hint("upgrade ckptsync"));
    }
    (is_intact && header.format > 0)
        .then_some(())
        .ok_or_else(mismatch)
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| damaged(&format!("{:.300}", cause.to_string())))
}

pub(crate) fn damaged(fault: &str) -> Error {
    Error::new(ErrorKind::Damaged, format!("it is damaged: {fault}"))
}

pub(crate) fn too_large() -> String {
    format!(
        "its list of files is larger than the limit of {} MiB",
        MAX_BYTES >> 20
    )
}
