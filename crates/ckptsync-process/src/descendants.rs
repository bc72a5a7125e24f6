//! Adopts, lists and reaps the processes that a trainer leaves behind.

use std::collections::HashSet;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use rustix::process::{Pid, WaitOptions, getpid, waitpid};
use tokio::signal::unix::{self, SignalKind};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;

use crate::Signal;
use crate::child::claimed;
use crate::session::STARTED_BY;
use crate::table::{self, Process};

const POLL: Duration = Duration::from_millis(100);

/// A library may start a child of its own, such as a credential helper. It gets this long to
/// collect the child's exit status, before we reap the child as an orphan.
const UNCLAIMED_FOR: Duration = Duration::from_secs(2);

/// The processes that a trainer has left behind, including those that called `setsid`.
///
/// While this value exists, orphans become our children and are reaped in the background, which
/// also covers the duties of PID 1. That affects the whole process, so only a program's `main`
/// should create one. Outside Linux the list is always empty.
#[derive(Debug)]
pub struct Descendants {
    /// Children that this process already had before it ran `exec` to start us, such as the `tee`
    /// in `2> >(tee log)`.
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
        let child_exits = unix::signal(SignalKind::child()).map_err(|cause| {
            Error::new(ErrorKind::Other, "cannot handle SIGCHLD").with_cause(cause)
        })?;
        set_subreaper(true);
        let inherited = table::descendants_of(getpid(), table::all(), |_| false);
        Ok(Self {
            inherited: inherited.iter().map(Process::identity).collect(),
            reaper: tokio::spawn(reap(child_exits)),
        })
    }

    /// The descendants that are alive. A running trainer and the processes below it are not
    /// included.
    pub fn list(&self) -> Vec<Descendant> {
        let describe = |process: Process| Descendant {
            id: process.pid.as_raw_pid().cast_unsigned(),
            name: process.name,
        };
        self.alive().into_iter().map(describe).collect()
    }

    /// Sends `signal` to each descendant that is alive.
    pub fn signal(&self, signal: Signal) {
        self.alive()
            .iter()
            .for_each(|process| process.signal(signal));
    }

    /// Waits until none is alive. The call may be cancelled.
    pub async fn wait(&self) {
        // Check twice: one scan can miss a process that forks and exits while the table is being
        // read.
        while !(self.alive().is_empty() && self.alive().is_empty()) {
            sleep(POLL).await;
        }
    }

    /// Kills all descendants, and any that they start meanwhile. A process that is stuck in the
    /// kernel or belongs to another user makes this wait for ever, so call it with a time limit.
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

/// The SFTP backend's library keeps its connections in `ssh` daemons, and does not let us set their
/// environment. They can be recognised only by the folder of their control socket.
fn is_sftp_connection(process: &Process) -> bool {
    process.name == "ssh" && process.has_argument_with("/.ssh-connection")
}

async fn reap(mut child_exits: unix::Signal) {
    loop {
        let ended = spawn_blocking(ended_children).await.unwrap_or_default();
        sleep(UNCLAIMED_FOR).await;
        if !ended.is_empty() {
            let _ = spawn_blocking(move || reap_unclaimed(&ended)).await;
        }
        child_exits.recv().await;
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

/// Reaps each child by its id. Waiting for any child at all would steal the exit statuses of tools.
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
