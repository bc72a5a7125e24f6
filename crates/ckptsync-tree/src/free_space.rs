//! How much room is left on a file system.

use std::path::Path;

use ckptsync_core::{Error, Result};

/// The number of bytes that we may still write to the file system that holds `path`. Blocks that
/// are reserved for root do not count.
///
/// Many FUSE file systems report a total size of 0, which means that they do not know. The answer
/// for those is `u64::MAX`.
pub fn free_space(path: &Path) -> Result<u64> {
    let stat = rustix::fs::statvfs(path)
        .map_err(|cause| Error::io("find the free space of", path, cause))?;
    Ok(available_bytes(stat.f_blocks, stat.f_bavail, stat.f_frsize))
}

fn available_bytes(total_blocks: u64, available_blocks: u64, block_size: u64) -> u64 {
    if total_blocks == 0 || block_size == 0 {
        return u64::MAX;
    }
    available_blocks.saturating_mul(block_size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_of_unknown_size_is_not_mistaken_for_a_full_one() {
        assert_eq!(available_bytes(0, 0, 4096), u64::MAX);
        assert_eq!(available_bytes(100, 0, 0), u64::MAX);
        assert_eq!(available_bytes(100, 0, 4096), 0);
        assert_eq!(available_bytes(100, 3, 4096), 12_288);
    }

    #[test]
    fn a_folder_has_free_space_and_a_missing_path_is_named_in_the_error() {
        let folder = tempfile::tempdir().unwrap();
        assert!(free_space(folder.path()).unwrap() > 0);
        let error = free_space(&folder.path().join("missing")).unwrap_err();
        assert!(error.to_string().contains("missing"), "{error}");
    }
}
