//! A command in a session of its own, which never outlives us.

use std::process::Stdio;

use ckptsync_core::Result;
use rustix::process::{Pid, kill_process_group, setsid};
use tokio::process::Command;

use crate::child::{ClaimedChild, helper_shell};
use crate::command::RunningCommand;
use crate::{Signal, table};

/// The variable that holds our process id in a session's environment. It distinguishes a daemon
/// that a tool has left behind from one of the trainer's.
pub(crate) const STARTED_BY: &str = "CKPTSYNC_TOOL_OF";

/// A command and the processes that it starts, detached from the terminal and without stdin.
///
/// They are all killed when this is dropped, and when we are killed. It installs no signal handler
/// and adopts no orphans, so a library can use it.
pub type Session = RunningCommand<InOwnSession>;

/// The scope of a [`Session`]. Dropping it kills every process in the session.
#[derive(Debug)]
pub struct InOwnSession {
    leader: Pid,
    /// A shell that kills the processes if we are killed first. `None` on a system without a shell.
    _watchdog: Option<ClaimedChild>,
}

impl Session {
    /// Starts `command`, which errors call `name`.
    #[allow(unsafe_code)]
    pub fn start(command: &mut Command, name: &str) -> Result<Self> {
        command.env(STARTED_BY, std::process::id().to_string());
        command.stdin(Stdio::null());
        // SAFETY: `setsid` is one system call, which neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        Self::spawn_in(command, name, |leader| {
            let script = format!("read _; kill -s KILL -- -{}", leader.as_raw_pid());
            let _watchdog = ClaimedChild::spawn(helper_shell(&script).process_group(0)).ok();
            InOwnSession { leader, _watchdog }
        })
    }
}

impl Drop for InOwnSession {
    fn drop(&mut self) {
        let _ = kill_process_group(self.leader, Signal::Kill.raw());
        // Programs such as `timeout` move to a process group of their own.
        table::in_session(self.leader).for_each(|process| process.signal(Signal::Kill));
    }
}
