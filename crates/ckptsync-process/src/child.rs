use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use ckptsync_core::{Error, ErrorKind, Result};
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, kill_process};
use tokio::process::{Child, Command};

use crate::{Signal, find_program};

static CLAIMED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// The children whose exit status someone is waiting for. None is started while this is held.
pub(crate) fn claimed() -> MutexGuard<'static, Vec<Pid>> {
    CLAIMED.lock()
}

/// A child that is neither reaped nor listed as an orphan.
#[derive(Debug)]
pub(crate) struct ClaimedChild {
    child: Child,
    pid: Pid,
}

impl ClaimedChild {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut claimed = claimed();
        let child = command.spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let pid = pid.ok_or_else(|| io::Error::other("the new process has no id"))?;
        claimed.push(pid);
        Ok(Self { child, pid })
    }

    /// [`Self::spawn`], with an error for the user that calls the command `name`.
    pub(crate) fn spawn_named(command: &mut Command, name: &str) -> Result<Self> {
        Self::spawn(command).map_err(|cause| {
            let kind = match cause.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => ErrorKind::Unavailable,
                _ => ErrorKind::Invalid,
            };
            let other = || Error::new(kind, format!("cannot run {name}")).with_cause(cause);
            let missing = find_program(command.as_std().get_program()).err();
            missing.unwrap_or_else(other)
        })
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    /// Once it is reaped, its id may be another process's.
    pub(crate) fn unreaped(&self) -> Option<Pid> {
        self.child.id().map(|_| self.pid)
    }

    /// Signals it and none of its workers. After its end this does nothing.
    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(Err(cause)) = self.unreaped().map(|pid| kill_process(pid, signal.raw())) {
            tracing::warn!("cannot send {signal} to the command: {cause}");
        }
    }

    /// Waits for its status as a shell reports it: 128 plus the signal if it was killed.
    pub(crate) async fn shell_status(&mut self) -> Result<u8> {
        let status = self.child.wait().await;
        let status =
            status.map_err(|cause| Error::io("wait for", Path::new("the command"), cause))?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(1))
    }
}

impl Deref for ClaimedChild {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.child
    }
}

impl DerefMut for ClaimedChild {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.child
    }
}

impl Drop for ClaimedChild {
    fn drop(&mut self) {
        let mut claimed = claimed();
        if let Some(index) = claimed.iter().position(|&pid| pid == self.pid) {
            claimed.swap_remove(index);
        }
    }
}

/// A shell script of ours that reads a pipe, and so learns when we end, however we do.
pub(crate) fn helper_shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).env_clear().current_dir("/");
    command.stdin(Stdio::piped()).kill_on_drop(true);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}
