//! One life of the trainer, and of the processes that outlive it.

use std::path::Path;
use std::time::Duration;

use ckptsync_core::{Key, Location, Result};
use ckptsync_process::{Descendants, Signal, Trainer};
use ckptsync_watch::TrainerState;
use tokio::time::{sleep, timeout};

use crate::events;
use crate::job::Prepared;
use crate::lookout::Lookout;
use crate::stop::{Awaited, Stop};

/// How long a failed trainer's workers have to end before a restart. They may hold the GPUs.
const WORKERS_END_WITHIN: Duration = Duration::from_secs(10);
const SIGNAL_ARRIVES_WITHIN: Duration = Duration::from_millis(200);
const HELPERS_END_WITHIN: Duration = Duration::from_millis(250);
/// The statuses from here up stand for signals.
const KILLED: u8 = 128;
/// A process that is stuck in the kernel does not die.
const KILL_WITHIN: Duration = Duration::from_secs(1);

pub(crate) struct Supervisor<'a> {
    pub job: Prepared<'a>,
    pub stop: Stop,
    pub descendants: Descendants,
}

impl Supervisor<'_> {
    /// Runs the trainer of `dir` from the checkpoint `resume` of `store`, and returns its status.
    pub async fn attend(
        &mut self,
        lookout: &impl Lookout,
        dir: &Path,
        resume: Option<&Key>,
        store: &Location,
    ) -> Result<u8> {
        let Self {
            job,
            stop,
            descendants,
        } = self;
        let message = match resume {
            Some(name) => format!("resuming from {name}"),
            None => format!("no checkpoint in {store} yet: starting afresh"),
        };
        let resume = resume.map(|name| dir.join(name));
        events::start(store, resume.as_deref(), message);
        let mut trainer = Trainer::spawn(&mut job.trainer(dir, resume.as_deref()))?;
        lookout.set_trainer(TrainerState::Running);
        let status = supervise(&mut trainer, stop).await;
        lookout.set_trainer(TrainerState::Stopped);
        let status = status?;
        if status != 0 {
            // A signal to the whole job may end the trainer before we hear of it.
            let _ = stop.unless_requested(sleep(SIGNAL_ARRIVES_WITHIN)).await;
        }
        stop.note_exit(status);
        let state = match stop.request {
            None if status == 0 => TrainerState::Succeeded,
            // Any other signal, such as KILL, gave it no chance to save.
            Some(signal) if status < KILLED || status == signal.exit_status() => {
                TrainerState::Terminated {
                    is_clean: status == 0,
                }
            }
            _ => TrainerState::Stopped,
        };
        let were_interrupted = see_off(descendants, lookout, stop).await?;
        let others = lookout.until_other_trainers_end();
        if state != TrainerState::Stopped
            && stop.within(Awaited::Processes, others).await == Some(true)
            && !were_interrupted
        {
            lookout.set_trainer(state);
        }
        Ok(status)
    }
}

/// Ends the workers of a trainer that has failed.
pub(crate) async fn end_workers(workers: &Descendants) {
    workers.signal(Signal::Term);
    if timeout(WORKERS_END_WITHIN, workers.wait()).await.is_err() {
        let _ = timeout(KILL_WITHIN, workers.kill()).await;
    }
}

/// Passes signals on until the trainer ends, and returns its status.
async fn supervise(trainer: &mut Trainer, stop: &mut Stop) -> Result<u8> {
    loop {
        tokio::select! {
            status = trainer.wait() => return status,
            received = stop.next(Awaited::Processes) => match received {
                Some(received) => trainer.forward(received),
                None => break,
            },
        }
    }
    tracing::warn!("the command has not ended in time: killing it");
    trainer.kill_tree();
    let status = timeout(KILL_WITHIN, trainer.wait()).await;
    status.unwrap_or(Ok(Signal::Kill.exit_status()))
}

/// Waits for the processes that outlive the trainer, which may be the ones that save. Returns
/// whether any was signalled, and so may have left a save half done.
async fn see_off(
    descendants: &Descendants,
    lookout: &impl Lookout,
    stop: &mut Stop,
) -> Result<bool> {
    if descendants.list().is_empty() {
        return Ok(false);
    }
    // Unasked, we leave them be. They may be a server that is meant to stay.
    let saving = async {
        tokio::select! {
            () = descendants.wait() => Ok(()),
            done = lookout.until_no_save_moves() => done,
        }
    };
    let signal = match stop.unless_requested(saving).await {
        Ok(done) => return done.map(|()| false),
        Err(signal) => signal,
    };
    // Helpers such as Python's resource tracker end by themselves a moment after their parent.
    if timeout(HELPERS_END_WITHIN, descendants.wait())
        .await
        .is_ok()
    {
        return Ok(false);
    }
    let left = descendants
        .list()
        .into_iter()
        .map(|left| format!("{} ({})", left.name, left.id));
    tracing::info!(
        "sending {signal} to {}, and waiting",
        left.collect::<Vec<_>>().join(", ")
    );
    descendants.signal(signal);
    if stop
        .within(Awaited::Processes, descendants.wait())
        .await
        .is_none()
    {
        descendants.signal(Signal::Kill);
    }
    Ok(true)
}
