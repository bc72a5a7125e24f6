//! One run of the trainer as our own child, and the processes that outlive it.

use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_process::{Descendants, Signal, Trainer};
use ckptsync_watch::TrainerState;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::requests::{Request, Requests};
use super::saver::Saver;
use super::shutdown::{Awaited, trainer_state};
use crate::pipeline::Pipeline;

/// How long a failed trainer's workers have to end before a restart. They may hold the GPUs.
const WORKERS_END_WITHIN: Duration = Duration::from_secs(10);
const SIGNAL_ARRIVES_WITHIN: Duration = Duration::from_millis(200);
const HELPERS_END_WITHIN: Duration = Duration::from_millis(250);
/// A process that is stuck in the kernel does not die, so even a kill is not waited for without end.
const KILL_WITHIN: Duration = Duration::from_secs(1);

/// Runs the trainer, and adopts the processes that it leaves behind.
pub(crate) struct Supervisor {
    descendants: Descendants,
}

impl Supervisor {
    /// This makes the whole process the parent of orphans.
    pub fn new() -> Result<Self> {
        Descendants::adopt().map(|descendants| Self { descendants })
    }

    /// Runs `command` until it and any process that may still be saving have ended. It tells
    /// `pipeline` how the trainer ended, and returns the exit status.
    pub async fn run(
        &self,
        command: &mut Command,
        pipeline: &Pipeline,
        requests: &mut Requests,
        saver: &mut Saver,
    ) -> Result<u8> {
        saver.prepare(command, pipeline);
        let mut trainer = Trainer::spawn(command)?;
        pipeline.set_trainer(TrainerState::Running);
        let status = forward_signals(&mut trainer, pipeline, requests, saver).await;
        pipeline.set_trainer(TrainerState::Stopped);
        let status = status?;
        if status != 0 {
            // A signal to the whole job may end the trainer before it reaches us.
            let _ = requests.unless_stopping(sleep(SIGNAL_ARRIVES_WITHIN)).await;
        }
        requests.note_exit(status);
        let state = trainer_state(status, requests.cause());

        // The trainer's exit is evidence that its last save is finished only if nothing else was still writing it.
        let were_interrupted = self.wait_for_descendants(pipeline, requests).await?;
        let others = pipeline.role.wait_for_other_trainers();
        if state != TrainerState::Stopped
            && requests.within(Awaited::Processes, others).await == Some(true)
            && !were_interrupted
        {
            pipeline.set_trainer(state);
        }
        Ok(status)
    }

    /// Ends the workers of a trainer that has failed.
    pub async fn end_workers(&self) {
        self.descendants.signal(Signal::Term);
        if timeout(WORKERS_END_WITHIN, self.descendants.wait())
            .await
            .is_err()
        {
            let _ = timeout(KILL_WITHIN, self.descendants.kill()).await;
        }
    }

    /// Waits for the processes that outlive the trainer, which may be the ones that save. Returns
    /// whether they had to be signalled, and so may have left a save half done.
    async fn wait_for_descendants(
        &self,
        pipeline: &Pipeline,
        requests: &mut Requests,
    ) -> Result<bool> {
        let descendants = &self.descendants;
        if descendants.list().is_empty() {
            return Ok(false);
        }
        // Without a shutdown they are not signalled, since one may be a server that is meant to stay.
        let saving = async {
            tokio::select! {
                () = descendants.wait() => Ok(()),
                done = pipeline.wait_for_saves() => done,
            }
        };
        let signal = match requests.unless_stopping(saving).await {
            Ok(done) => return done.map(|()| false),
            Err(cause) => cause.signal(),
        };
        // Helpers such as Python's resource tracker end by themselves a moment after their parent.
        if timeout(HELPERS_END_WITHIN, descendants.wait())
            .await
            .is_ok()
        {
            return Ok(false);
        }
        let names = descendants
            .list()
            .into_iter()
            .map(|it| format!("{} ({})", it.name, it.id));
        tracing::info!(
            "sending {signal} to {}, and waiting",
            names.collect::<Vec<_>>().join(", ")
        );
        descendants.signal(signal);
        if requests
            .within(Awaited::Processes, descendants.wait())
            .await
            .is_none()
        {
            descendants.signal(Signal::Kill);
        }
        Ok(true)
    }
}

/// Passes signals on until the trainer ends or its deadline comes, and returns its status.
async fn forward_signals(
    trainer: &mut Trainer,
    pipeline: &Pipeline,
    requests: &mut Requests,
    saver: &mut Saver,
) -> Result<u8> {
    loop {
        tokio::select! {
            status = trainer.wait() => return status,
            request = requests.next(Awaited::Processes) => match request {
                Some(Request::Forward(received)) => saver.forward(received, trainer, pipeline),
                Some(Request::Terminate) => {
                    saver.release(trainer);
                    trainer.signal(Signal::Term);
                }
                None => break,
            },
            () = saver.tick() => saver.act(trainer, pipeline, requests),
        }
    }
    tracing::warn!("the command has not ended in time: killing it");
    trainer.kill_tree();
    let status = timeout(KILL_WITHIN, trainer.wait()).await;
    status.unwrap_or(Ok(Signal::Kill.exit_status()))
}
