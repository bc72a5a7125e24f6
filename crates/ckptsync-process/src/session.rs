use std::process::Stdio;

use ckptsync_core::Result;
use rustix::process::{Pid, kill_process_group, setsid};
use tokio::process::{ChildStderr, ChildStdout, Command};

use crate::child::{ClaimedChild, helper_shell};
use crate::tool::STARTED_BY;
use crate::{Signal, table};

/// A command and the processes that it starts, cut off from the terminal and without stdin.
///
/// They are killed when this is dropped, and when we are killed. It leaves our own signals and
/// orphans alone.
#[derive(Debug)]
pub struct Session {
    leader: ClaimedChild,
    /// Kills them if we are killed first. There is none on a system without a shell.
    _guard: Option<ClaimedChild>,
}

impl Session {
    /// Starts `command`, which errors call `name`.
    #[allow(unsafe_code)]
    pub fn start(command: &mut Command, name: &str) -> Result<Self> {
        command.env(STARTED_BY, std::process::id().to_string());
        command.stdin(Stdio::null());
        // SAFETY: `setsid` is one system call, which neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
        let leader = ClaimedChild::spawn_named(command, name)?;
        let script = format!("read _; kill -s KILL -- -{}", leader.pid().as_raw_pid());
        let _guard = ClaimedChild::spawn(helper_shell(&script).process_group(0)).ok();
        Ok(Self { leader, _guard })
    }

    /// Takes the command's stdout and stderr, where it asked for pipes.
    pub fn take_output(&mut self) -> (Option<ChildStdout>, Option<ChildStderr>) {
        (self.leader.stdout.take(), self.leader.stderr.take())
    }

    /// Signals the command and none of its workers, which it may need for a last save.
    pub fn signal(&self, signal: Signal) {
        self.leader.signal(signal);
    }

    /// Waits for the command's status, which is 128 plus the signal if it was killed. The call may
    /// be cancelled and repeated.
    pub async fn wait(&mut self) -> Result<u8> {
        self.leader.shell_status().await
    }

    pub(crate) fn id(&self) -> Pid {
        self.leader.pid()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = kill_process_group(self.id(), Signal::Kill.raw());
        // Programs such as `timeout` move to a process group of their own.
        table::in_session(self.id()).for_each(|process| process.signal(Signal::Kill));
    }
}
