//! The memory budget of a user who has set none.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::LazyLock;

/// Sixteen parts, which fill about 7 Gbit/s to a distant S3.
const LEAST: u64 = 128 << 20;
/// 256 parts, enough for 100 Gbit/s.
const MOST: u64 = 2 << 30;
/// Machines with fast links have much memory, and the trainer wants nearly all of it.
const SHARE: u64 = 256;

pub(super) fn default_budget() -> u64 {
    static BUDGET: LazyLock<u64> = LazyLock::new(|| budget_under(Path::new("/")));
    *BUDGET
}

/// Where Linux's files are missing, the least.
fn budget_under(root: &Path) -> u64 {
    let installed = installed(root).unwrap_or(0);
    let allowed = group_limits(root).into_iter().fold(installed, u64::min);
    (allowed / SHARE).clamp(LEAST, MOST)
}

fn installed(root: &Path) -> Option<u64> {
    let text = read_to_string(root.join("proc/meminfo")).ok()?;
    let mut words = text.split_once("MemTotal:")?.1.split_whitespace();
    Some(words.next()?.parse::<u64>().ok()?.saturating_mul(1024))
}

/// What a container or a scheduler allows, on our control group or any above it.
fn group_limits(root: &Path) -> Vec<u64> {
    let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut limits = Vec::new();
    for line in groups.lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = read_to_string(root.join(mount).join(group).join(file));
            limits.extend(limit.ok().and_then(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits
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
            budget_under(root.path()) >> 20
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
