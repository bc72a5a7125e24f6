//! The processes in `/proc`. Where there is none, the table is empty.

use std::collections::HashMap;
use std::fs;

use rustix::process::{Pid, getpid, kill_process};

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
    fn read(pid: Pid) -> Option<Self> {
        Self::parse(pid, &String::from_utf8_lossy(&file_of(pid, "stat")?))
    }

    fn parse(pid: Pid, stat: &str) -> Option<Self> {
        // The name may hold spaces and brackets.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        Some(Self {
            pid,
            name: name.to_owned(),
            parent: Pid::from_raw(fields.get(1)?.parse::<i32>().ok()?.max(0)),
            // A process whose first thread has ended shows as a zombie while the others run.
            ended: matches!(*fields.first()?, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1"),
            started: fields.get(19)?.parse().ok()?,
        })
    }

    /// Unlike the id alone, this is never reused.
    pub(crate) fn identity(&self) -> (Pid, u64) {
        (self.pid, self.started)
    }

    /// One that has gone meanwhile, or is another user's, is passed over.
    pub(crate) fn signal(&self, signal: Signal) {
        let _ = kill_process(self.pid, signal.raw());
    }

    /// The bytes that it and its finished children have read and written. The disk's counters move
    /// during a single long call such as `copy_file_range`, which the others do not.
    pub(crate) fn bytes_moved(&self) -> u64 {
        let io = file_of(self.pid, "io").unwrap_or_default();
        String::from_utf8_lossy(&io)
            .lines()
            .filter_map(|line| line.split_once(": "))
            .filter(|(name, _)| matches!(*name, "rchar" | "wchar" | "read_bytes" | "write_bytes"))
            .filter_map(|(_, count)| count.parse().ok())
            .fold(0, u64::wrapping_add)
    }

    pub(crate) fn command_line(&self) -> String {
        String::from_utf8_lossy(&file_of(self.pid, "cmdline").unwrap_or_default()).into_owned()
    }

    pub(crate) fn has_variable(&self, name: &str, value: &str) -> bool {
        let wanted = format!("{name}={value}");
        let environment = file_of(self.pid, "environ").unwrap_or_default();
        let mut variables = environment.split(|&byte| byte == 0);
        variables.any(|variable| variable == wanted.as_bytes())
    }
}

fn file_of(pid: Pid, name: &str) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{}/{name}", pid.as_raw_pid())).ok()
}

pub(crate) fn all() -> Vec<Process> {
    ids().into_iter().filter_map(Process::read).collect()
}

/// Far cheaper than [`all`] on a busy machine.
pub(crate) fn in_session(leader: Pid) -> impl Iterator<Item = Process> {
    let members = ids()
        .into_iter()
        .filter(move |&pid| group::is_in_session(pid, leader));
    members.filter_map(Process::read)
}

fn ids() -> Vec<Pid> {
    // The `/proc` of another PID namespace would give ids that mean other processes to us.
    let us = getpid().as_raw_pid().to_string();
    if !fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == us.as_str()) {
        return Vec::new();
    }
    let names = fs::read_dir("/proc").into_iter().flatten().flatten();
    names
        .filter_map(|item| Pid::from_raw(item.file_name().to_str()?.parse().ok()?))
        .collect()
}

/// The living processes below `root`, parents first, without those that `skip` names and theirs.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_does_not_shift_the_fields() {
        let stat = "7 (a) Z (b) S 3 7 5 0 -1 4194304 80 0 0 0 0 0 0 0 20 0 1 0 4242 5 6";
        let process = Process::parse(Pid::from_raw(7).unwrap(), stat).unwrap();
        assert_eq!(process.name, "a) Z (b");
        assert_eq!(process.parent, Pid::from_raw(3));
        assert_eq!((process.ended, process.started), (false, 4242));
    }
}
