//! What the trainer and a session have in common: one process that we signal and wait for.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Result};
use rustix::process::{Pid, kill_process};
use tokio::process::{ChildStderr, ChildStdout, Command};

use crate::child::ClaimedChild;
use crate::program::find_program;
use crate::signal::Signal;

/// A command that has been started. `Scope` says how it and its workers relate to our own process
/// group: see [`Trainer`](crate::Trainer) and [`Session`](crate::Session).
#[derive(Debug)]
pub struct RunningCommand<Scope> {
    /// This field comes first, so that on drop it can still act on a process that is not reaped.
    pub(crate) scope: Scope,
    child: ClaimedChild,
}

impl<Scope> RunningCommand<Scope> {
    /// Starts `command`, which errors call `name`. `scope` is given the id of the new process.
    pub(crate) fn spawn_in(
        command: &mut Command,
        name: &str,
        scope: impl FnOnce(Pid) -> Scope,
    ) -> Result<Self> {
        let child = ClaimedChild::spawn(command).map_err(|cause| {
            let kind = match cause.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => ErrorKind::Unavailable,
                _ => ErrorKind::Invalid,
            };
            let other = || Error::new(kind, format!("cannot run {name}")).with_cause(cause);
            let missing = find_program(command.as_std().get_program()).err();
            missing.unwrap_or_else(other)
        })?;
        let scope = scope(child.pid());
        Ok(Self { scope, child })
    }

    /// Takes the command's stdout and stderr, if they were set to be pipes.
    pub fn take_output(&mut self) -> (Option<ChildStdout>, Option<ChildStderr>) {
        (self.child.stdout.take(), self.child.stderr.take())
    }

    /// Signals the command but not its workers, which it may need for a last save. This does nothing
    /// once the command has ended.
    pub fn signal(&self, signal: Signal) {
        if let Some(Err(cause)) = self.unreaped().map(|pid| kill_process(pid, signal.raw())) {
            tracing::warn!("cannot send {signal} to the command: {cause}");
        }
    }

    /// Waits for the command's exit status, which is 128 plus the signal if it was killed. The call
    /// may be cancelled and repeated.
    pub async fn wait(&mut self) -> Result<u8> {
        let status = self.child.wait().await;
        let status =
            status.map_err(|cause| Error::io("wait for", Path::new("the command"), cause))?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(1))
    }

    pub(crate) fn pid(&self) -> Pid {
        self.child.pid()
    }

    /// Its id, unless it has been reaped. After that the id may belong to another process.
    pub(crate) fn unreaped(&self) -> Option<Pid> {
        self.child.id().map(|_| self.pid())
    }
}
