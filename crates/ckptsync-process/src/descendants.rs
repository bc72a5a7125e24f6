use std::collections::HashSet;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use rustix::process::{Pid, WaitOptions, getpid, waitpid};
use tokio::signal::unix::{self, SignalKind};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;

use crate::Signal;
use crate::child::claimed;
use crate::table::{self, Process};
use crate::tool::STARTED_BY;

const POLL: Duration = Duration::from_millis(100);

/// A library may start a child of its own, such as a credential helper. It gets this long to
/// collect the status, before the child is taken for an orphan.
const UNCLAIMED_FOR: Duration = Duration::from_secs(2);

/// The processes that a trainer has left behind, also those that called `setsid`.
///
/// While this value lives, orphans become our children and are reaped in the background, which is
/// all that PID 1 has to do. That affects the whole process, so it is for a program's `main` to ask
/// for. Outside Linux there never are any.
#[derive(Debug)]
pub struct Descendants {
    /// Children from before the `exec` that started us, such as the `tee` of `2> >(tee log)`.
    inherited: HashSet<(Pid, u64)>,
    reaper: JoinHandle<()>,
}

/// One of the [`Descendants`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descendant {
    /// Its process id.
    pub id: u32,
    /// Its program's name, cut to 15 bytes.
    pub name: String,
}

impl Descendants {
    /// Starts to adopt orphans. Call it before the trainer is started.
    pub fn adopt() -> Result<Self> {
        let endings = unix::signal(SignalKind::child()).map_err(|cause| {
            Error::new(ErrorKind::Other, "cannot handle SIGCHLD").with_cause(cause)
        })?;
        set_subreaper(true);
        let inherited = table::descendants_of(getpid(), table::all(), |_| false);
        Ok(Self {
            inherited: inherited.iter().map(Process::identity).collect(),
            reaper: tokio::spawn(reap(endings)),
        })
    }

    /// Those that are alive now. A running trainer and the processes below it are not among them.
    pub fn list(&self) -> Vec<Descendant> {
        let describe = |process: Process| Descendant {
            id: process.pid.as_raw_pid().cast_unsigned(),
            name: process.name,
        };
        self.alive().into_iter().map(describe).collect()
    }

    /// Signals each that is alive now.
    pub fn signal(&self, signal: Signal) {
        self.alive()
            .iter()
            .for_each(|process| process.signal(signal));
    }

    /// Waits until none is alive. The call may be cancelled.
    pub async fn wait(&self) {
        // One look can miss a process that forks and ends while the table is being read.
        while !(self.alive().is_empty() && self.alive().is_empty()) {
            sleep(POLL).await;
        }
    }

    /// Kills them all, and any that they start meanwhile. One that is stuck in the kernel, or is
    /// another user's, keeps this waiting, so give the call a time limit.
    pub async fn kill(&self) {
        let keep_killing = async {
            loop {
                self.signal(Signal::Kill);
                sleep(POLL).await;
            }
        };
        tokio::select! {
            biased;
            () = keep_killing => {}
            () = self.wait() => {}
        }
    }

    fn alive(&self) -> Vec<Process> {
        let claimed = claimed();
        let us = std::process::id().to_string();
        table::descendants_of(getpid(), table::all(), |process| {
            claimed.contains(&process.pid)
                || self.inherited.contains(&process.identity())
                || process.has_variable(STARTED_BY, &us)
                || is_sftp_connection(process)
        })
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        self.reaper.abort();
        set_subreaper(false);
    }
}

/// The SFTP backend's library keeps its connections in `ssh` daemons, and takes no environment for
/// them. Only the folder of their control socket gives them away.
fn is_sftp_connection(process: &Process) -> bool {
    process.name == "ssh" && process.command_line().contains("/.ssh-connection")
}

async fn reap(mut endings: unix::Signal) {
    loop {
        let ended = spawn_blocking(ended_children).await.unwrap_or_default();
        sleep(UNCLAIMED_FOR).await;
        if !ended.is_empty() {
            let _ = spawn_blocking(move || reap_unclaimed(&ended)).await;
        }
        endings.recv().await;
    }
}

fn ended_children() -> HashSet<(Pid, u64)> {
    let us = Some(getpid());
    let table = table::all();
    let ended = table
        .iter()
        .filter(|process| process.ended && process.parent == us);
    ended.map(Process::identity).collect()
}

/// Waits for each by its id. Waiting for any child would take the statuses of tools.
fn reap_unclaimed(ended_earlier: &HashSet<(Pid, u64)>) {
    let claimed = claimed();
    for (pid, _) in ended_children().intersection(ended_earlier) {
        if !claimed.contains(pid) {
            let _ = waitpid(Some(*pid), WaitOptions::NOHANG);
        }
    }
}

#[cfg(target_os = "linux")]
fn set_subreaper(on: bool) {
    if let Err(cause) = rustix::process::set_child_subreaper(on.then(getpid)) {
        tracing::warn!("processes that outlive the command will go unnoticed: {cause}");
    }
}

#[cfg(not(target_os = "linux"))]
fn set_subreaper(_on: bool) {}
