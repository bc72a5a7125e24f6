//! The BLAKE3 hash of a file whose parts are read in any order.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use blake3::Hasher;
use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use ckptsync_core::{Error, Result};

/// Files are read and hashed in steps of this size, so that the bytes are still in the CPU's cache
/// when they are hashed.
pub(crate) const STEP: usize = 256 << 10;

/// The ordinary BLAKE3 hash of a file, as `b3sum` prints it.
pub type Hash = blake3::Hash;

/// The size and hash of a local file. This call blocks.
pub fn hash_file(path: &Path) -> Result<(u64, Hash)> {
    let mut hasher = Hasher::new();
    File::open(path)
        .and_then(|file| hasher.update_reader(file).map(drop))
        .map_err(|cause| Error::io("read", path, cause))?;
    Ok((hasher.count(), hasher.finalize()))
}

/// The hasher for the part at `offset`. All parts but the last must have the same size, which is a
/// power of two and at least 1 KiB. Only then is each part a subtree of the file's hash tree.
pub(crate) fn part_hasher(offset: u64) -> Hasher {
    let mut hasher = Hasher::new();
    hasher.set_input_offset(offset);
    hasher
}

/// The hasher for the part that starts where `range` does, fed with that range of `file`. This call blocks.
pub(crate) fn hash_range(file: &File, range: Range<u64>) -> io::Result<Hasher> {
    let (mut hasher, mut buffer) = (part_hasher(range.start), vec![0; STEP]);
    for offset in range.clone().step_by(STEP) {
        let step = &mut buffer[..(range.end - offset).min(STEP as u64) as usize];
        file.read_exact_at(step, offset)?;
        hasher.update(step);
    }
    Ok(hasher)
}

/// One part's contribution to the hash of its file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PartHash {
    /// The part was the whole file.
    Whole(Hash),
    /// The part was one of several.
    Subtree(ChainingValue),
}

impl PartHash {
    /// Hashes the part at `offset`. All parts but the last must have the same size, which is a
    /// power of two and at least 1 KiB.
    pub fn of_bytes(offset: u64, bytes: &[u8], file_size: u64) -> Self {
        Self::of(part_hasher(offset).update(bytes), file_size)
    }

    /// The file's hash, from those of all its parts in order.
    pub fn join(parts: Vec<Self>) -> Hash {
        join(parts)
    }

    pub(crate) fn to_bytes(self) -> [u8; blake3::OUT_LEN] {
        match self {
            Self::Whole(hash) => *hash.as_bytes(),
            Self::Subtree(value) => value,
        }
    }

    pub(crate) fn to_hex(self) -> String {
        Hash::from_bytes(self.to_bytes()).to_string()
    }

    pub(crate) fn of(hasher: &Hasher, file_size: u64) -> Self {
        if hasher.count() == file_size {
            Self::Whole(hasher.finalize())
        } else {
            Self::Subtree(hasher.finalize_non_root())
        }
    }
}

/// The file's hash, from those of all its parts in order.
pub(crate) fn join(parts: impl IntoIterator<Item = PartHash>) -> Hash {
    let mut subtrees = Vec::new();
    for part in parts {
        match part {
            PartHash::Whole(hash) => return hash,
            PartHash::Subtree(value) => subtrees.push(value),
        }
    }
    let (left, right) = children(&subtrees);
    hazmat::merge_subtrees_root(&left, &right, Mode::Hash)
}

/// The left child takes the largest power of two that leaves something for the right.
fn children(subtrees: &[ChainingValue]) -> (ChainingValue, ChainingValue) {
    let node = |subtrees: &[ChainingValue]| match subtrees {
        [only] => *only,
        _ => {
            let (left, right) = children(subtrees);
            hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash)
        }
    };
    let (left, right) = subtrees.split_at(subtrees.len().next_power_of_two() / 2);
    (node(left), node(right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_join_to_the_ordinary_hash() {
        let bytes: Vec<u8> = (0..20_000u32).map(|n| (n % 251) as u8).collect();
        for size in [1, 2047, 2048, 2049, 4096, 6144, 8193, 14_336, 20_000] {
            let parts = bytes[..size].chunks(2048).zip(0..).map(|(part, index)| {
                PartHash::of(part_hasher(index * 2048).update(part), size as u64)
            });
            assert_eq!(join(parts), blake3::hash(&bytes[..size]), "{size} bytes");
        }
    }
}
