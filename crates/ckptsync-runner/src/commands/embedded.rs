//! The library's `Job`: the same steps as `run`, inside another program and without signals.

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::Store;
use ckptsync_sync::TransferContext;
use tokio_util::sync::CancellationToken;

use super::training::{prepare_restart, resume_command};
use crate::job::{Listener, Prepared};
use crate::options::Options;
use crate::outcome::{FAILURE, Outcome};
use crate::pipeline::Pipeline;
use crate::restore::StartMode;
use crate::supervise::{Cause, Grace, Requests, run_in_session};

/// Where an embedded job's checkpoints go.
#[derive(Clone, Debug)]
pub struct Checkpointing {
    /// What to watch, and what to keep.
    pub options: Options,
    /// The store.
    pub store: Store,
    /// The context that `store` uses. The job changes its retries and its bandwidth limit.
    pub transfers: TransferContext,
}

/// How a job ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use = "the job may have failed"]
pub struct JobEnd {
    /// The last exit status, or 128 plus the signal that killed the command.
    pub status: u8,
    /// How often it was started again.
    pub restarts: u32,
}

impl JobEnd {
    /// Whether the status is 0.
    pub fn success(&self) -> bool {
        self.status == 0
    }
}

/// Runs `job` to its end. Once `cancel` is cancelled the command gets SIGTERM, and the result is
/// [`ErrorKind::Cancelled`]. Without a `listener`, it has our stdout and stderr.
pub async fn run_embedded(
    job: &Prepared<'_>,
    checkpointing: Option<Checkpointing>,
    listener: Option<&Listener>,
    cancel: &CancellationToken,
) -> Result<JobEnd> {
    let mut requests = Requests::from_cancellation(cancel.clone(), Grace::for_each(job.grace()));
    let mut pipeline = None;
    if let Some(Checkpointing {
        options,
        store,
        transfers,
    }) = checkpointing
    {
        let typed_dir = options.dir.clone();
        let start = Pipeline::start(options, StartMode::Restore, &store, &transfers);
        let started = requests
            .unless_stopping(start)
            .await
            .map_err(|_| cancelled())??;
        requests.attach(&started);
        job.link_dir(&typed_dir, started.dir());
        pipeline = Some(started);
    }

    let mut restarts = 0;
    let status = loop {
        let trained = async {
            let mut command = match &pipeline {
                Some(pipeline) => resume_command(job, pipeline).await?,
                None => job.command(),
            };
            run_in_session(&mut command, listener, pipeline.as_ref(), &mut requests).await
        };
        let status = trained.await;
        let should_restart = requests.cause().is_none()
            && matches!(status, Ok(status) if job.restarts_after(status, &mut restarts));
        if !should_restart
            || requests
                .unless_stopping(prepare_restart(pipeline.as_mut()))
                .await
                != Ok(true)
        {
            break status;
        }
    };
    let was_cancelled = requests.cause() == Some(Cause::Cancelled);

    let state = requests.state_after(*status.as_ref().unwrap_or(&FAILURE));
    let outcome = match &pipeline {
        Some(pipeline) => requests.flush(pipeline, state).await,
        None => Outcome::Stored,
    };
    let status = status?;
    let fault = match outcome {
        Outcome::TaskFailed => "a task that stores its checkpoints has died",
        Outcome::Lost => "not every checkpoint reached the store",
        _ if was_cancelled => return Err(cancelled()),
        Outcome::Unfinished if status == 0 => {
            "its last checkpoint is not finished, and so is not stored"
        }
        Outcome::Unfinished | Outcome::Stored => return Ok(JobEnd { status, restarts }),
    };
    let message = format!("the job ended with status {status}, and {fault}");
    Err(Error::new(ErrorKind::Other, message)
        .with_hint("the `tracing` events of ckptsync give the cause"))
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the job was stopped")
}
