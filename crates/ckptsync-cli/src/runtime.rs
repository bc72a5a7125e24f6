//! Builds the tokio runtime, with no more threads than the limits of the process allow.
//!
//! Schedulers such as Grid Engine enforce a memory request with `ulimit -v`, which counts address
//! space and not the memory in use. Every thread takes address space for its stack, and glibc
//! reserves much more for each of its malloc arenas. Under `ulimit -u` or a `pids.max`, every
//! thread that we start is one that the trainer cannot have.
//!
//! Nothing here sets a variable or a limit, so the trainer inherits none of it.

use std::io;
use std::thread;
use std::time::Duration;

use ckptsync_sync::{address_space_limit, thread_limit};
use tokio::runtime::{Builder, Runtime};

/// Enough to encrypt 100 Gbit/s, and no more: a training node may have hundreds of cores.
const MOST_WORKERS: usize = 32;
/// Tokio's default.
const MOST_BLOCKING_THREADS: usize = 512;
/// One worker, and enough blocking threads that one or two slow calls do not hold up the others.
const FEWEST_THREADS: usize = 5;
/// Rust's default. It is set here so that `RUST_MIN_STACK` cannot upset the calculation.
const STACK_SIZE: usize = 2 << 20;
/// Our threads take at most this fraction of the address space, and of the limit on threads.
const LIMIT_DIVISOR: u64 = 8;

#[derive(Debug, PartialEq)]
struct ThreadCounts {
    workers: usize,
    blocking: usize,
}

impl ThreadCounts {
    fn new(cores: usize, address_space: Option<u64>, threads: Option<u64>) -> Self {
        let stacks = address_space.map(|bytes| bytes / STACK_SIZE as u64);
        let limit = stacks.into_iter().chain(threads).min().unwrap_or(u64::MAX);
        let total = usize::try_from(limit / LIMIT_DIVISOR).unwrap_or(usize::MAX);
        let total = total.max(FEWEST_THREADS);
        // Most threads are needed for files and packing, which block.
        let workers = cores.min(MOST_WORKERS).min(total / 4);
        Self {
            workers,
            blocking: (total - workers).min(MOST_BLOCKING_THREADS),
        }
    }
}

/// Builds the runtime. Call it before any other thread has been started.
pub(crate) fn build() -> io::Result<Runtime> {
    let address_space = address_space_limit();
    if let Some(bytes) = address_space {
        limit_malloc_arenas(bytes);
    }
    // Tokio panics if it cannot start a worker, so find that out here, where it is an error.
    let _ = thread::Builder::new()
        .stack_size(STACK_SIZE)
        .spawn(|| ())?
        .join();

    let cores = thread::available_parallelism().map_or(1, usize::from);
    let counts = ThreadCounts::new(cores, address_space, thread_limit());
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(counts.workers)
        .max_blocking_threads(counts.blocking)
        .thread_stack_size(STACK_SIZE);
    if counts.blocking < MOST_BLOCKING_THREADS {
        // The trainer may use up the limit on threads later. If our idle threads had all exited by
        // then, blocking work would wait for ever for a new one.
        builder.thread_keep_alive(Duration::from_hours(24 * 365));
    }
    builder.enable_all().build()
}

/// glibc creates up to eight arenas for each core, and reserves 64 MiB of address space for each.
/// This allows one for each GiB. The setting ends at `exec`, unlike `MALLOC_ARENA_MAX`.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn limit_malloc_arenas(address_space: u64) {
    let arenas = (address_space >> 30).clamp(1, MOST_WORKERS as u64);
    // SAFETY: the call takes two plain numbers, and locks what it changes.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas as libc::c_int) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn limit_malloc_arenas(_address_space: u64) {}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_128_cores(address_space: Option<u64>, threads: Option<u64>) -> (usize, usize) {
        let counts = ThreadCounts::new(128, address_space, threads);
        (counts.workers, counts.blocking)
    }

    #[test]
    fn generous_limits_change_nothing() {
        assert_eq!(on_128_cores(None, None), (32, 512));
        assert_eq!(on_128_cores(Some(64 << 30), Some(100_000)), (32, 512));
    }

    #[test]
    fn threads_take_an_eighth_of_the_tighter_limit() {
        assert_eq!(on_128_cores(Some(1 << 30), Some(4096)), (16, 48));
        assert_eq!(on_128_cores(Some(1 << 30), Some(128)), (4, 12));
    }

    #[test]
    fn a_tiny_limit_still_leaves_threads_of_both_kinds() {
        assert_eq!(on_128_cores(Some(0), Some(0)), (1, 4));
    }
}
