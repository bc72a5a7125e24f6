//! Making test data and comparing folders.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use walkdir::WalkDir;

/// Returns bytes that do not compress. The same seed gives the same bytes.
pub fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    let mut hasher = blake3::Hasher::new();
    hasher
        .update(&seed.to_le_bytes())
        .finalize_xof()
        .fill(&mut bytes);
    bytes
}

/// The hash of every regular file under `root`, by relative path.
pub fn digests(root: &Path) -> BTreeMap<String, String> {
    WalkDir::new(root)
        .into_iter()
        .map(|entry| entry.expect("a readable folder"))
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| {
            let mut hasher = blake3::Hasher::new();
            let file = File::open(entry.path()).expect("a file that opens");
            hasher.update_reader(file).expect("a readable file");
            let path = entry
                .path()
                .strip_prefix(root)
                .expect("a path under the root");
            (
                path.to_string_lossy().into_owned(),
                hasher.finalize().to_string(),
            )
        })
        .collect()
}
