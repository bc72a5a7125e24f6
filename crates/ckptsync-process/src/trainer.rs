use std::path::Path;

use ckptsync_core::{Error, ErrorKind, Result};
use rustix::process::{Pid, kill_process};
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio::time::Instant;

use crate::child::{ClaimedChild, shell_status};
use crate::{Received, Signal, find_program, group, table};

/// The user's command.
///
/// It stays in our process group, so the terminal, a shell's job control and a `kill` of the group
/// treat it as they would without us. Dropping this value leaves it running.
#[derive(Debug)]
pub struct Trainer {
    child: ClaimedChild,
    started: Instant,
}

impl Trainer {
    /// Starts `command`, which has our stdin, stdout and stderr unless it says otherwise.
    /// [`find_program`] finds the usual reasons for a failure beforehand.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = ClaimedChild::spawn(command).map_err(|cause| {
            let program = command.as_std().get_program();
            find_program(program).err().unwrap_or_else(|| {
                Error::new(ErrorKind::Invalid, format!("cannot run {program:?}")).with_cause(cause)
            })
        })?;
        let started = Instant::now();
        Ok(Self { child, started })
    }

    /// Takes its stdout and stderr, where the command asked for pipes.
    pub fn take_output(&mut self) -> (Option<ChildStdout>, Option<ChildStderr>) {
        (self.child.stdout.take(), self.child.stderr.take())
    }

    /// Passes on a signal of ours, unless its sender has already reached the trainer.
    pub fn forward(&self, received: Received) {
        let in_our_group = group::has_member(self.child.pid());
        if !(received.shared && in_our_group && self.started <= received.time) {
            self.signal(received.signal);
        }
    }

    /// Signals the trainer and none of its workers. After its end this does nothing.
    pub fn signal(&self, signal: Signal) {
        if let Some(Err(cause)) = self.unreaped().map(|pid| kill_process(pid, signal.raw())) {
            tracing::warn!("cannot send {signal} to the command: {cause}");
        }
    }

    /// Kills the trainer and, on Linux, the processes that are now below it.
    pub fn kill_tree(&self) {
        let Some(pid) = self.unreaped() else { return };
        let workers = table::below(pid, table::all(), |_| false);
        self.signal(Signal::Kill);
        workers
            .iter()
            .for_each(|worker| worker.signal(Signal::Kill));
    }

    /// Waits for its exit status, which is 128 plus the signal if it was killed. The call may be
    /// cancelled and repeated.
    pub async fn wait(&mut self) -> Result<u8> {
        let status = self.child.wait().await.map(shell_status);
        status.map_err(|cause| Error::io("wait for", Path::new("the command"), cause))
    }

    /// Once it is reaped, its id may be another process's.
    fn unreaped(&self) -> Option<Pid> {
        self.child.id().map(|_| self.child.pid())
    }
}
