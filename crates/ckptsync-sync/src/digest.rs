//! A file's hash, with the hashes of its blocks, by which a part of it can be checked alone.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::hash::{self, Hash, PartHash};

/// A reader holds a whole block in memory.
const LARGEST_BLOCK: u64 = 1 << 30;

/// What hashing a file in parts has given.
#[derive(Clone, Debug, PartialEq)]
pub struct Digest {
    /// The ordinary hash of the whole file.
    pub hash: Hash,
    /// A file that was hashed in one piece has none.
    pub blocks: Option<BlockHashes>,
}

/// One level of a file's BLAKE3 tree. It joins to the file's hash, so it need not be trusted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockHashes {
    size: u64,
    /// The chaining values, one after another, in base64.
    blake3: String,
}

impl From<Hash> for Digest {
    fn from(hash: Hash) -> Self {
        Self { hash, blocks: None }
    }
}

impl Digest {
    /// `parts` are in order, and all but the last have `part_size` bytes.
    pub(crate) fn of(parts: Vec<PartHash>, part_size: u64) -> Self {
        let blocks = (parts.len() > 1).then(|| BlockHashes {
            size: part_size,
            blake3: STANDARD.encode(Vec::from_iter(parts.iter().flat_map(|it| it.to_bytes()))),
        });
        let hash = hash::join(parts);
        Self { hash, blocks }
    }
}

impl BlockHashes {
    /// The size of a block and the hash of each, if they are those of a file with this size and hash.
    pub fn checked(&self, file_size: u64, file_hash: Hash) -> Option<(u64, Vec<PartHash>)> {
        let bytes = STANDARD.decode(&self.blake3).ok()?;
        let (values, rest) = bytes.as_chunks();
        let parts = Vec::from_iter(values.iter().copied().map(PartHash::Subtree));
        let fits = self.size.is_power_of_two()
            && (blake3::CHUNK_LEN as u64..=LARGEST_BLOCK).contains(&self.size)
            && rest.is_empty()
            && parts.len() > 1
            && parts.len() as u64 == file_size.div_ceil(self.size);
        (fits && hash::join(parts.clone()) == file_hash).then_some((self.size, parts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_hashes_count_only_for_their_own_file() {
        let bytes = vec![7; 5000];
        let part = |(part, index): (&[u8], u64)| PartHash::of_bytes(index * 2048, part, 5000);
        let digest = Digest::of(bytes.chunks(2048).zip(0..).map(part).collect(), 2048);
        let (hash, blocks) = (blake3::hash(&bytes), digest.blocks.unwrap());
        assert_eq!(blocks.checked(5000, hash).unwrap().1.len(), 3);
        assert!(blocks.checked(9000, hash).is_none());
        assert!(blocks.checked(5000, blake3::hash(b"other")).is_none());
        for (size, blake3) in [(0, blocks.blake3.as_str()), (2048, ""), (2048, "?")] {
            let blake3 = blake3.to_owned();
            assert!(BlockHashes { size, blake3 }.checked(5000, hash).is_none());
        }
    }
}
