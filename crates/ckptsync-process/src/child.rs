//! Keeps track of the children that we started, to tell them from adopted orphans.

use std::io;
use std::ops::{Deref, DerefMut};
use std::process::Stdio;

use parking_lot::{Mutex, MutexGuard};
use rustix::process::Pid;
use tokio::process::{Child, Command};

static CLAIMED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// The children whose exit status someone is waiting for. No child is started while the returned
/// lock is held.
pub(crate) fn claimed() -> MutexGuard<'static, Vec<Pid>> {
    CLAIMED.lock()
}

/// A child whose exit status its owner will collect, so it is neither reaped nor listed as an
/// orphan.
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

/// A command that runs one of our helper scripts. Its stdin is a pipe from us, so the script sees
/// the end of its input when we exit, even if we are killed.
pub(crate) fn helper_shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).env_clear().current_dir("/");
    command.stdin(Stdio::piped()).kill_on_drop(true);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}
