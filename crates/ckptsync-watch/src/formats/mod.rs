//! Checks whether a file is structurally whole, from its headers alone. Nothing in the file is
//! executed, and every reader uses bounded time and memory, whatever sizes the file claims.

mod file_name;
mod hdf5;
mod integrity;
pub(crate) mod json;
mod safetensors;
mod source;
mod zip;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(crate) use file_name::{extension, stem};
pub(crate) use integrity::{EMPTY, Integrity};
use source::Source;

/// How much of a file decides whether it is text.
const TEXT_SAMPLE: u64 = 1024;

enum Format {
    Json,
    Safetensors,
    Hdf5,
    /// `torch` is set if the archive must be one that `torch.save` wrote.
    Zip {
        torch: bool,
    },
}

fn format_of(name: &str) -> Option<Format> {
    Some(match extension(name) {
        "json" => Format::Json,
        "safetensors" => Format::Safetensors,
        "h5" | "hdf5" => Format::Hdf5,
        "pt" | "pth" | "ckpt" => Format::Zip { torch: true },
        "bin" | "pkl" | "tar" | "keras" | "npz" | "zip" => Format::Zip { torch: false },
        _ => return None,
    })
}

/// Checks the file at `path`, if its name suggests a format. `is_weights` says whether the file
/// should hold weights, in which case it may not be empty.
pub(crate) fn check_file(path: &Path, is_weights: bool) -> io::Result<Integrity> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match format_of(&name) {
        Some(_) => check(&name, is_weights, &mut File::open(path)?),
        None => Ok(Integrity::Unknown),
    }
}

/// Whether the file at `path` has a known format, and is cut short.
pub fn is_torn(path: &Path) -> bool {
    matches!(check_file(path, false), Ok(Integrity::Torn(_)))
}

/// Whether the first bytes of `file`, which has `size` bytes, are text.
pub(crate) fn starts_with_text(file: &File, size: u64) -> bool {
    let mut start = vec![0; size.min(TEXT_SAMPLE) as usize];
    // The sample may end in the middle of a character.
    let is_text = |bytes: &[u8]| {
        let fault = str::from_utf8(bytes).err();
        !bytes.contains(&0) && fault.is_none_or(|it| it.error_len().is_none())
    };
    file.read_exact_at(&mut start, 0).is_ok() && is_text(&start)
}

pub(crate) fn check(
    name: &str,
    is_weights: bool,
    file: &mut (impl Read + Seek),
) -> io::Result<Integrity> {
    let Some(format) = format_of(name) else {
        return Ok(Integrity::Unknown);
    };
    let size = file.seek(SeekFrom::End(0))?;
    if size == 0 {
        // A `.bin` file that does not hold weights may well be empty.
        let may_be_empty = extension(name) == "bin" && !is_weights;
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

#[cfg(test)]
pub(crate) mod tests;
