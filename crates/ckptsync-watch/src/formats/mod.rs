//! Whether a file is structurally whole, told from its headers alone. Nothing in it is executed,
//! and every reader is bounded in time and memory whatever the file claims.

mod hdf5;
pub(crate) mod json;
mod safetensors;
mod zip;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use crate::names;

/// What a file's structure says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Integrity {
    Whole,
    /// It begins as its format does, and then has this fault.
    Torn(&'static str),
    /// It is of no format that we can check.
    Unknown,
}

pub(crate) const EMPTY: Integrity = Integrity::Torn("is empty");
const CUT_SHORT: Integrity = Integrity::Torn("is cut short");

enum Format {
    Json,
    Safetensors,
    Hdf5,
    /// `torch` if it must be what `torch.save` writes.
    Zip {
        torch: bool,
    },
}

fn format_of(name: &str) -> Option<Format> {
    Some(match names::extension(name) {
        "json" => Format::Json,
        "safetensors" => Format::Safetensors,
        "h5" | "hdf5" => Format::Hdf5,
        "pt" | "pth" | "ckpt" => Format::Zip { torch: true },
        "bin" | "pkl" | "tar" | "keras" | "npz" | "zip" => Format::Zip { torch: false },
        _ => return None,
    })
}

/// Checks the file at `path`, if its name suggests a format.
pub(crate) fn check_file(path: &Path) -> io::Result<Integrity> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match format_of(&name) {
        Some(_) => check(&name, &mut File::open(path)?),
        None => Ok(Integrity::Unknown),
    }
}

pub(crate) fn check(name: &str, file: &mut (impl Read + Seek)) -> io::Result<Integrity> {
    let Some(format) = format_of(name) else {
        return Ok(Integrity::Unknown);
    };
    let size = file.seek(SeekFrom::End(0))?;
    if size == 0 {
        // Nothing says that an empty `.bin` is wrong.
        let may_be_empty = names::extension(name) == "bin" && !names::is_weights(name);
        return Ok(match may_be_empty {
            true => Integrity::Unknown,
            false => EMPTY,
        });
    }
    let mut source = Source { file, size };
    match format {
        Format::Json => json::check(&mut source),
        Format::Safetensors => safetensors::check(&mut source),
        Format::Hdf5 => hdf5::check(&mut source),
        Format::Zip { torch } => zip::check(&mut source, torch),
    }
}

struct Source<'a, R> {
    file: &'a mut R,
    size: u64,
}

impl<R: Read + Seek> Source<'_, R> {
    /// Up to `length` bytes from `start`: fewer where the file ends.
    fn read(&mut self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(start.min(self.size)))?;
        self.file.by_ref().take(length).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// The little-endian number of `width` bytes, at most 8, at `at`.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let field = bytes.get(at..at.checked_add(width)?)?;
    let mut padded = [0; 8];
    padded.get_mut(..width)?.copy_from_slice(field);
    Some(u64::from_le_bytes(padded))
}

#[cfg(test)]
mod tests;
