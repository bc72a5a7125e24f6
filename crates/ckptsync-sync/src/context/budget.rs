//! How much memory the bytes in flight may take.

use std::path::Path;
use std::sync::LazyLock;

use crate::limits::{address_space_limit, usable_memory};

/// Sixteen parts, which fill about 7 Gbit/s to a distant S3.
const SMALLEST_DEFAULT: u64 = 128 << 20;
/// 256 parts, enough for 100 Gbit/s.
const LARGEST_DEFAULT: u64 = 2 << 30;
/// The default is the machine's memory divided by this. Machines with fast networks have a lot of
/// memory, and the trainer needs nearly all of it.
const MEMORY_DIVISOR: u64 = 256;
/// The budget is at most the address space divided by this. Packing takes as much again, and the
/// rest is needed for code, thread stacks and the gaps that the allocator leaves.
const ADDRESS_SPACE_DIVISOR: u64 = 8;

/// The budget that the user has `requested`, or else the default, reduced to fit the address space.
pub(super) fn memory_budget(requested: Option<u64>) -> u64 {
    static DEFAULT: LazyLock<u64> = LazyLock::new(|| default_budget(Path::new("/")));
    let budget = requested.unwrap_or_else(|| *DEFAULT);
    address_space_limit().map_or(budget, |limit| budget.min(limit / ADDRESS_SPACE_DIVISOR))
}

fn default_budget(root: &Path) -> u64 {
    (usable_memory(root).unwrap_or(0) / MEMORY_DIVISOR).clamp(SMALLEST_DEFAULT, LARGEST_DEFAULT)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_budget_follows_the_memory_that_this_process_may_use() {
        let root = tempfile::tempdir().unwrap();
        let after = |path: &str, text: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            default_budget(root.path()) >> 20
        };
        assert_eq!(after("proc/meminfo", "MemTotal: lots"), 128);
        assert_eq!(after("proc/meminfo", "MemTotal:  16777216 kB\n"), 128);
        assert_eq!(after("proc/meminfo", "MemTotal: 2147483648 kB\n"), 2048);
        assert_eq!(after("proc/self/cgroup", "4:memory:/a\n0::/a/b\n"), 2048);
        assert_eq!(after("sys/fs/cgroup/a/b/memory.max", "max\n"), 2048);
        assert_eq!(after("sys/fs/cgroup/a/memory.max", "137438953472\n"), 512);
        let older = "sys/fs/cgroup/memory/memory.limit_in_bytes";
        assert_eq!(after(older, "68719476736\n"), 256);
    }
}
