//! `ckptsync run`: restore, start, forward signals, wait, flush.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Backend, Error, Location, Result};
use ckptsync_process::{Descendants, Signal, Trainer};
use ckptsync_store::Store;
use ckptsync_sync::Link;
use ckptsync_watch::Trainer as State;
use tokio::time::{sleep, timeout};

use crate::ending::{Outcome, finish, until_no_save_moves};
use crate::job::{Prepared, RESTART_PAUSE};
use crate::keeper::Keeper;
use crate::session::Session;
use crate::stop::{Awaited, Stop};
use crate::{Job, NOT_STORED, Options, startup};

/// How long a failed trainer's workers have to end before a restart. They may hold the GPUs.
const WORKERS_END_WITHIN: Duration = Duration::from_secs(10);
const SIGNAL_ARRIVES_WITHIN: Duration = Duration::from_millis(200);
const HELPERS_END_WITHIN: Duration = Duration::from_millis(250);
const FAILURE: u8 = 1;
/// The statuses from here up stand for signals.
const KILLED: u8 = 128;
/// A process that is stuck in the kernel does not die.
const KILL_WITHIN: Duration = Duration::from_secs(1);

/// Runs `job` to its end, and returns the exit status. An error means that it was not started.
///
/// This takes over the process's signals and orphans. `link` is the one that `store` uses, and
/// `open` opens the backend of an archive that is not local.
pub async fn run<Opening: Future<Output = Result<Backend>>>(
    job: &Job,
    options: Options,
    store: &Store,
    link: &Link,
    open: impl FnOnce(Location) -> Opening,
) -> Result<u8> {
    let mut stop = Stop::listen(job.grace).await?;
    let descendants = Descendants::adopt()?;
    // First, so that a job that cannot start does not take the store from one that is running.
    let job = &match stop.unless_requested(job.prepare(open, link)).await {
        Ok(prepared) => prepared?,
        Err(signal) => return Ok(signal.exit_status()),
    };
    let start = async {
        let session = Session::open(options, store, link.clone()).await?;
        Ok((resume(&session).await?, session))
    };
    let (mut keeper, session) = match stop.unless_requested(start).await {
        Ok(started) => started.map_err(not_started)?,
        Err(signal) => return Ok(signal.exit_status()),
    };

    job.lead_to(&session.options.dir, session.work.dir());
    link.persist();
    let mut restarts = 0;
    let status = loop {
        stop.on_request(keeper.hurry());
        let status = match attend(job, &session, &keeper, &descendants, &mut stop).await {
            Ok(status) => status,
            Err(error) => {
                tracing::error!("{error}");
                break FAILURE;
            }
        };
        if stop.request.is_some() || !job.restarts_after(status, &mut restarts) {
            break status;
        }
        match stop
            .unless_requested(rewind(&session, &mut keeper, &descendants))
            .await
        {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                tracing::error!("cannot restart: {error}");
                break status;
            }
            Err(_) => break status,
        }
    };

    Ok(
        match (status, finish(&mut keeper, &session, &mut stop).await) {
            (0, Outcome::Lost | Outcome::Unfinished) => NOT_STORED,
            _ => status,
        },
    )
}

/// One life of the trainer and of the processes that outlive it. Returns its status.
async fn attend(
    job: &Prepared<'_>,
    session: &Session,
    keeper: &Keeper,
    descendants: &Descendants,
    stop: &mut Stop,
) -> Result<u8> {
    let mut trainer = start_trainer(job, session, keeper).await?;
    keeper.set_trainer(State::Running);
    let status = supervise(&mut trainer, stop).await;
    keeper.set_trainer(State::Stopped);
    let status = status?;
    if status != 0 {
        // A signal to the whole job may end the trainer before we hear of it.
        let _ = stop.unless_requested(sleep(SIGNAL_ARRIVES_WITHIN)).await;
    }
    stop.note_exit(status);
    let state = match stop.request {
        None if status == 0 => State::Succeeded,
        // Any other signal, such as KILL, gave it no chance to save.
        Some(signal) if status < KILLED || status == signal.exit_status() => State::Dismissed {
            is_clean: status == 0,
        },
        _ => State::Stopped,
    };
    let were_interrupted = see_off(descendants, session, keeper, stop).await?;
    if !were_interrupted {
        keeper.set_trainer(state);
    }
    Ok(status)
}

fn not_started(error: Error) -> Error {
    match error.hint() {
        Some(_) => error,
        None => error
            .with_hint("the command was not started, because it might have trained from step 0"),
    }
}

async fn resume(session: &Arc<Session>) -> Result<Keeper> {
    Keeper::start(session, startup::prepare(session).await?).await
}

async fn start_trainer(job: &Prepared<'_>, session: &Session, keeper: &Keeper) -> Result<Trainer> {
    let dir = session.work.dir();
    let newest = keeper.newest().await?;
    match &newest {
        Some(name) => tracing::info!("resuming from {name}"),
        None => tracing::info!(
            "no checkpoint in {} yet: starting afresh",
            session.store().location()
        ),
    }
    Trainer::spawn(&mut job.trainer(dir, newest.map(|name| dir.join(name)).as_deref()))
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
    session: &Session,
    keeper: &Keeper,
    stop: &mut Stop,
) -> Result<bool> {
    if descendants.list().is_empty() {
        return Ok(false);
    }
    // Unasked, we leave them be. They may be a server that is meant to stay.
    let saving = async {
        tokio::select! {
            () = descendants.wait() => Ok(()),
            done = until_no_save_moves(session, keeper) => done,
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

/// Takes DIR back to the last whole checkpoint, through the store only if DIR no longer has it.
async fn rewind(session: &Arc<Session>, keeper: &mut Keeper, workers: &Descendants) -> Result<()> {
    workers.signal(Signal::Term);
    if timeout(WORKERS_END_WITHIN, workers.wait()).await.is_err() {
        let _ = timeout(KILL_WITHIN, workers.kill()).await;
    }
    sleep(RESTART_PAUSE).await;
    if !keeper.clear_for_restart().await? {
        keeper.flush().await?;
        *keeper = resume(session).await?;
    }
    Ok(())
}
