//! The table of processes, read from `/proc`. Outside Linux it is empty.

use std::collections::HashMap;

use rustix::process::{Pid, kill_process};

use crate::{Signal, group};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub(crate) pid: Pid,
    pub(crate) name: String,
    pub(crate) parent: Option<Pid>,
    pub(crate) ended: bool,
    started: u64,
}

impl Process {
    /// Identifies the process. Unlike the id alone, this is never reused.
    pub(crate) fn identity(&self) -> (Pid, u64) {
        (self.pid, self.started)
    }

    /// Does nothing if the process has ended meanwhile, or belongs to another user.
    pub(crate) fn signal(&self, signal: Signal) {
        let _ = kill_process(self.pid, signal.raw());
    }
}

#[cfg(target_os = "linux")]
impl Process {
    /// Reads the processes whose ids are `wanted`.
    fn read_all(wanted: impl Fn(Pid) -> bool) -> Vec<Self> {
        // The `/proc` of another PID namespace would give ids that mean other processes to us.
        let us = rustix::process::getpid().as_raw_pid();
        if !procfs::process::Process::myself().is_ok_and(|found| found.pid == us) {
            return Vec::new();
        }
        let entries = procfs::process::all_processes()
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter(|entry| Pid::from_raw(entry.pid).is_some_and(&wanted))
            .filter_map(|entry| Self::from_stat(entry.stat().ok()?))
            .collect()
    }

    fn from_stat(stat: procfs::process::Stat) -> Option<Self> {
        Some(Self {
            pid: Pid::from_raw(stat.pid)?,
            name: stat.comm,
            parent: Pid::from_raw(stat.ppid.max(0)),
            // A process whose first thread has ended shows as a zombie while the others run.
            ended: matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
            started: stat.starttime,
        })
    }

    /// The bytes that it and its finished children have read and written. The disk counters are
    /// included because only they advance during one long call such as `copy_file_range`.
    pub(crate) fn bytes_moved(&self) -> u64 {
        let io = self.entry().and_then(|entry| entry.io());
        let counters = io.map(|io| [io.rchar, io.wchar, io.read_bytes, io.write_bytes]);
        counters.into_iter().flatten().fold(0, u64::wrapping_add)
    }

    pub(crate) fn has_argument_with(&self, text: &str) -> bool {
        let arguments = self.entry().and_then(|entry| entry.cmdline());
        arguments.is_ok_and(|arguments| arguments.iter().any(|argument| argument.contains(text)))
    }

    pub(crate) fn has_variable(&self, name: &str, value: &str) -> bool {
        let variables = self.entry().and_then(|entry| entry.environ());
        let mut variables = variables.into_iter().flatten();
        variables.any(|variable| variable.0 == name && variable.1 == value)
    }

    fn entry(&self) -> procfs::ProcResult<procfs::process::Process> {
        procfs::process::Process::new(self.pid.as_raw_pid())
    }
}

#[cfg(not(target_os = "linux"))]
impl Process {
    fn read_all(_wanted: impl Fn(Pid) -> bool) -> Vec<Self> {
        Vec::new()
    }

    pub(crate) fn bytes_moved(&self) -> u64 {
        0
    }

    pub(crate) fn has_argument_with(&self, _text: &str) -> bool {
        false
    }

    pub(crate) fn has_variable(&self, _name: &str, _value: &str) -> bool {
        false
    }
}

pub(crate) fn all() -> Vec<Process> {
    Process::read_all(|_| true)
}

/// The processes in the session of `leader`. On a busy machine this is much cheaper than [`all`].
pub(crate) fn in_session(leader: Pid) -> impl Iterator<Item = Process> {
    Process::read_all(|pid| group::is_in_session(pid, leader)).into_iter()
}

/// The processes below `root` that are alive, parents first. A process for which `skip` is true is
/// left out, together with everything below it.
pub(crate) fn descendants_of(
    root: Pid,
    table: Vec<Process>,
    skip: impl Fn(&Process) -> bool,
) -> Vec<Process> {
    let mut children: HashMap<Option<Pid>, Vec<Process>> = HashMap::new();
    for process in table {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = Vec::new();
    let mut unvisited = vec![root];
    while let Some(parent) = unvisited.pop() {
        for child in children.remove(&Some(parent)).unwrap_or_default() {
            if !child.ended && !skip(&child) {
                unvisited.push(child.pid);
                found.push(child);
            }
        }
    }
    found
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use procfs::FromRead;
    use procfs::process::Stat;

    use super::*;

    #[test]
    fn a_name_with_brackets_does_not_shift_the_fields() {
        let stat = "7 (a) Z (b) S 3 7 5 0 -1 4194304 80 0 0 0 0 0 0 0 20 0 1 0 4242 5 6";
        let stat = stat.to_owned() + &" 0".repeat(28);
        let process = Process::from_stat(Stat::from_read(stat.as_bytes()).unwrap()).unwrap();
        assert_eq!(process.name, "a) Z (b");
        assert_eq!(process.parent, Pid::from_raw(3));
        assert_eq!((process.ended, process.started), (false, 4242));
    }
}
