//! Zip archives, whose directory comes last: `torch.save`, `.keras` and `.npz` files.

use std::io::{self, Read, Seek};

use super::integrity::{CUT_SHORT, Integrity};
use super::source::{Source, number};

const FIRST_FILE: &[u8] = b"PK\x03\x04";
const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";
const END: &[u8] = b"PK\x05\x06";
const END_64: &[u8] = b"PK\x06\x06";
const END_SIZE: usize = 22;
/// The zip64 end record and its locator, which come just before the end record.
const END_64_SIZE: usize = 56 + 20;
const LONGEST_TAIL: u64 = (END_64_SIZE + END_SIZE + u16::MAX as usize) as u64;
const BROKEN: Integrity = Integrity::Torn("has a broken zip directory");
/// A larger directory is not checked. This is enough for about a million tensors.
const DIRECTORY_LIMIT: u64 = 128 << 20;

pub(super) fn check(source: &mut Source<impl Read + Seek>, torch: bool) -> io::Result<Integrity> {
    let start = source.read(0, 4)?;
    if !FIRST_FILE.starts_with(&start) {
        // It is in another format, such as the one that `torch.save` used before version 1.6.
        return Ok(Integrity::Unknown);
    }
    let tail_start = source.size.saturating_sub(LONGEST_TAIL);
    let Some(directory) = find_directory(&source.read(tail_start, LONGEST_TAIL)?) else {
        return Ok(CUT_SHORT);
    };
    let archive_size = directory.start.saturating_add(directory.size);
    let Some(archive_start) = (tail_start + directory.end).checked_sub(archive_size) else {
        return Ok(BROKEN);
    };
    // The directory belongs to a second archive. If that was appended to a complete first one, we
    // cannot judge the file. Otherwise it is stored inside the first, which was cut off there.
    if archive_start > 0 {
        let before = source.read(archive_start.saturating_sub(END_SIZE as u64), 4)?;
        return Ok(if before == END {
            Integrity::Unknown
        } else {
            CUT_SHORT
        });
    }
    if directory.size > DIRECTORY_LIMIT {
        return Ok(Integrity::Unknown);
    }
    let listing = source.read(directory.start, directory.size)?;
    let Some(names) = file_names(&listing) else {
        return Ok(BROKEN);
    };
    let has = |wanted: &[u8]| {
        let mut last_parts = names
            .iter()
            .map(|name| name.rsplit(|byte| *byte == b'/').next());
        last_parts.any(|name| name == Some(wanted))
    };
    // `torch.save` closes the archive properly even when pickling raised.
    let is_torch = torch || has(b"serialization_id");
    Ok(match is_torch && !has(b"data.pkl") {
        true => Integrity::Torn("has no data.pkl, so its save failed"),
        false => Integrity::Whole,
    })
}

struct Directory {
    start: u64,
    size: u64,
    /// Where the end records begin, within the tail.
    end: u64,
}

fn find_directory(tail: &[u8]) -> Option<Directory> {
    let is_end = |at: &usize| {
        let comment = (tail.len() - at - END_SIZE) as u64;
        tail[*at..].starts_with(END) && number(tail, at + 20, 2) == Some(comment)
    };
    let end = (0..=tail.len().checked_sub(END_SIZE)?).rev().find(is_end)?;
    let end_64 = end.checked_sub(END_64_SIZE);
    Some(match end_64.filter(|at| tail[*at..].starts_with(END_64)) {
        Some(end) => Directory {
            size: number(tail, end + 40, 8)?,
            start: number(tail, end + 48, 8)?,
            end: end as u64,
        },
        None => Directory {
            size: number(tail, end + 12, 4)?,
            start: number(tail, end + 16, 4)?,
            end: end as u64,
        },
    })
}

fn file_names(mut listing: &[u8]) -> Option<Vec<&[u8]>> {
    const FIXED_PART: usize = 46;
    let mut names = Vec::new();
    while listing.starts_with(DIRECTORY_ENTRY) {
        let length = |at| number(listing, at, 2).map(|length| length as usize);
        let name_end = FIXED_PART + length(28)?;
        names.push(listing.get(FIXED_PART..name_end)?);
        listing = listing.get(name_end + length(30)? + length(32)?..)?;
    }
    listing.is_empty().then_some(names)
}
