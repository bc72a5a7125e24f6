//! What the machine, a container or a scheduler allows this process.
//!
//! The control groups are read here and not with `sysinfo`, which reports no limit at all when our
//! own group lacks the memory controller while a group above it has a limit, and does not read
//! `pids.max`.

use std::fs::read_to_string;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The bytes that this process may map, whether or not it uses them: the lower of `ulimit -v` and
/// `ulimit -d`. Beyond that an allocation fails, which aborts the process.
pub fn address_space_limit() -> Option<u64> {
    let limits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    limits.into_iter().flatten().min()
}

/// The threads and processes that we, the trainer and perhaps other jobs may have in all: the
/// lowest of `ulimit -u` and the `pids.max` of our control groups.
pub fn thread_limit() -> Option<u64> {
    let groups = cgroup_limits(Path::new("/"), "pids", ["pids.max"; 2]);
    let user = getrlimit(Resource::Nproc).current;
    groups.into_iter().chain(user).min()
}

/// The physical memory that this process may use, or `None` outside Linux. `root` is `/`, except in
/// tests.
pub(crate) fn usable_memory(root: &Path) -> Option<u64> {
    let groups = cgroup_limits(root, "memory", ["memory.limit_in_bytes", "memory.max"]);
    Some(groups.into_iter().fold(installed_memory(root)?, u64::min))
}

fn installed_memory(root: &Path) -> Option<u64> {
    let text = read_to_string(root.join("proc/meminfo")).ok()?;
    let mut words = text.split_once("MemTotal:")?.1.split_whitespace();
    Some(words.next()?.parse::<u64>().ok()?.saturating_mul(1024))
}

/// The limits that `controller` sets on our control group and on those above it. The name of the
/// file differs between versions 1 and 2 of control groups.
fn cgroup_limits(root: &Path, controller: &str, [v1_file, v2_file]: [&str; 2]) -> Vec<u64> {
    let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut limits = Vec::new();
    for line in groups.lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", v2_file, group),
            [_, name, group] if name == controller => (controller, v1_file, group),
            _ => continue,
        };
        let mount = root.join("sys/fs/cgroup").join(mount);
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let limit = read_to_string(mount.join(group).join(file));
            limits.extend(limit.ok().and_then(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits
}
