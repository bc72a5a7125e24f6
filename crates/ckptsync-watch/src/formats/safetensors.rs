//! safetensors: the header's length, a JSON header with each tensor's offsets, and the data.

use std::collections::HashMap;
use std::io::{self, Read, Seek};

use serde::Deserialize;

use super::integrity::{CUT_SHORT, Integrity};
use super::source::{Source, number};

/// The format's own limit.
const HEADER_LIMIT: u64 = 100_000_000;

#[derive(Deserialize)]
struct Tensor {
    /// The `__metadata__` entry has no offsets.
    data_offsets: Option<(u64, u64)>,
}

pub(super) fn check(source: &mut Source<impl Read + Seek>) -> io::Result<Integrity> {
    let start = source.read(0, 9)?;
    let length = number(&start, 0, 8).filter(|length| *length <= HEADER_LIMIT);
    let (Some(length), Some(b'{')) = (length, start.get(8)) else {
        return Ok(Integrity::Unknown);
    };
    let Some(data_size) = source.size.checked_sub(8 + length) else {
        return Ok(CUT_SHORT);
    };
    let header = source.read(8, length)?;
    let Ok(tensors) = serde_json::from_slice::<HashMap<String, Option<Tensor>>>(&header) else {
        return Ok(Integrity::Unknown);
    };
    let offsets = tensors
        .values()
        .filter_map(|tensor| tensor.as_ref()?.data_offsets);
    let end = offsets.map(|(_, end)| end).max().unwrap_or(0);
    Ok(match data_size.cmp(&end) {
        std::cmp::Ordering::Less => CUT_SHORT,
        std::cmp::Ordering::Equal => Integrity::Whole,
        std::cmp::Ordering::Greater => Integrity::Unknown,
    })
}
