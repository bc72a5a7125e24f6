//! What one run of a command costs.

use std::fmt;
use std::io::{Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use wait4::Wait4;

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy)]
pub struct Sample {
    pub wall_seconds: f64,
    /// User and system time, from the kernel's account of the process.
    pub cpu_seconds: f64,
    pub user_seconds: f64,
    pub peak_mib: f64,
}

impl fmt::Display for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            wall_seconds,
            cpu_seconds,
            peak_mib,
            ..
        } = self;
        write!(
            formatter,
            "{wall_seconds:.2} s ({cpu_seconds:.2} s of CPU, {peak_mib:.0} MiB)"
        )
    }
}

/// Fills this much page cache and frees it. A virtual machine may hand idle pages back to its host,
/// and whichever tool touched them next would pay several times the cost of its own work.
pub fn warm_memory(bytes: u64) {
    let mut file = tempfile::tempfile().expect("a temporary file");
    let block = vec![1; 1 << 20];
    for _ in 0..(bytes + bytes / 4) >> 20 {
        file.write_all(&block).expect("room for a temporary file");
    }
}

/// Runs `command`, which must succeed.
pub fn sample(mut command: Command) -> Sample {
    let mut log = tempfile::tempfile().expect("a temporary file");
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command.stderr(log.try_clone().expect("a second descriptor"));
    // Flush now, so that this command does not pay for the dirty pages of the previous one.
    rustix::fs::sync();

    let start = Instant::now();
    let ended = command
        .spawn()
        .and_then(Wait4::wait4)
        .expect("the command starts");
    let wall_seconds = start.elapsed().as_secs_f64();

    let mut stderr = String::new();
    log.rewind()
        .and_then(|()| log.read_to_string(&mut stderr))
        .expect("a readable log");
    let program = command.get_program().display();
    assert!(
        ended.status.success(),
        "{program} failed, {}:\n{stderr}",
        ended.status
    );
    Sample {
        wall_seconds,
        cpu_seconds: (ended.rusage.utime + ended.rusage.stime).as_secs_f64(),
        user_seconds: ended.rusage.utime.as_secs_f64(),
        peak_mib: ended.rusage.maxrss as f64 / MIB,
    }
}

/// Repeated measurements of one thing.
pub struct Series(Vec<f64>);

impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values = Vec::from_iter(values);
        assert!(!values.is_empty(), "nothing was measured");
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Series {
    pub fn median(&self) -> f64 {
        f64::midpoint(self.0[(self.0.len() - 1) / 2], self.0[self.0.len() / 2])
    }

    pub fn max(&self) -> f64 {
        self.0[self.0.len() - 1]
    }

    /// The median, then the range in brackets if there is one.
    pub fn summary(&self) -> String {
        if let [only] = self.0[..] {
            return format!("{only:.2}");
        }
        format!("{:.2} ({:.2}–{:.2})", self.median(), self.0[0], self.max())
    }
}
