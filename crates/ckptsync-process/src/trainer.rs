//! The user's command, which shares our terminal and process group.

use ckptsync_core::Result;
use tokio::process::Command;
use tokio::time::Instant;

use crate::command::RunningCommand;
use crate::{Received, Signal, group, table};

/// The user's command.
///
/// It stays in our process group, so the terminal, a shell's job control and a `kill` of the group
/// treat it as they would without us. Dropping this value leaves it running.
pub type Trainer = RunningCommand<InOurGroup>;

/// The scope of a [`Trainer`].
#[derive(Debug)]
pub struct InOurGroup {
    since: Instant,
}

impl Trainer {
    /// Starts `command`, which inherits our stdin, stdout and stderr unless it says otherwise. Call
    /// [`find_program`](crate::find_program) first to detect the usual causes of a failure early.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let name = format!("{:?}", command.as_std().get_program());
        Self::spawn_in(command, &name, |_| InOurGroup {
            since: Instant::now(),
        })
    }

    /// Passes on a signal that we received, unless the trainer has received it too.
    pub fn forward(&self, received: Received) {
        let in_our_group = group::has_member(self.pid());
        if !(received.shared && in_our_group && self.scope.since <= received.time) {
            self.signal(received.signal);
        }
    }

    /// Kills the trainer and, on Linux, all processes below it.
    pub fn kill_tree(&self) {
        let Some(pid) = self.unreaped() else {
            return;
        };
        let workers = table::descendants_of(pid, table::all(), |_| false);
        self.signal(Signal::Kill);
        workers
            .iter()
            .for_each(|worker| worker.signal(Signal::Kill));
    }
}
