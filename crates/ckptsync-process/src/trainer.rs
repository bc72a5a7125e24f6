use ckptsync_core::Result;
use tokio::process::Command;
use tokio::time::Instant;

use crate::child::ClaimedChild;
use crate::{Received, Signal, group, table};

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
    /// [`find_program`](crate::find_program) finds the usual reasons for a failure beforehand.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let name = format!("{:?}", command.as_std().get_program());
        let child = ClaimedChild::spawn_named(command, &name)?;
        let started = Instant::now();
        Ok(Self { child, started })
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
        self.child.signal(signal);
    }

    /// Kills the trainer and, on Linux, the processes that are now below it.
    pub fn kill_tree(&self) {
        let Some(pid) = self.child.unreaped() else {
            return;
        };
        let workers = table::descendants_of(pid, table::all(), |_| false);
        self.signal(Signal::Kill);
        workers
            .iter()
            .for_each(|worker| worker.signal(Signal::Kill));
    }

    /// Waits for its exit status, which is 128 plus the signal if it was killed. The call may be
    /// cancelled and repeated.
    pub async fn wait(&mut self) -> Result<u8> {
        self.child.shell_status().await
    }
}
