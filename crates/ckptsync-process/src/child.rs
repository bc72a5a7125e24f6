use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::Pid;
use tokio::process::{Child, Command};

static CLAIMED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// The children whose exit status someone is waiting for. None is started while this is held.
pub(crate) fn claimed() -> MutexGuard<'static, Vec<Pid>> {
    CLAIMED.lock().unwrap_or_else(PoisonError::into_inner)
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

    pub(crate) fn pid(&self) -> Pid {
        self.pid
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
pub(crate) fn companion(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).env_clear().current_dir("/");
    command.stdin(Stdio::piped()).kill_on_drop(true);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// The status as a shell reports it: 128 plus the signal for a process that was killed.
pub(crate) fn shell_status(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}
