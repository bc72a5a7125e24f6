//! `ckptsync run`: restore, start the trainer, forward signals, wait, flush.

use ckptsync_core::{Backend, Error, ErrorKind, Location, Result};
use ckptsync_store::Store;
use ckptsync_sync::TransferContext;

use super::training::{prepare_restart, resume_command};
use crate::job::Job;
use crate::nodes::refuse_several_nodes;
use crate::options::Options;
use crate::outcome::{Ended, FAILURE};
use crate::pipeline::Pipeline;
use crate::restore::StartMode;
use crate::supervise::{Grace, Requests, Saver, Supervisor};

/// Runs `job` to its end. An error means that it was not started.
///
/// This takes over the process's signals and orphans. `transfers` is the context that `store` uses,
/// and `open` opens the backend of an archive that is not local.
pub async fn run<Opening: Future<Output = Result<Backend>>>(
    job: &Job,
    options: Options,
    store: &Store,
    transfers: &TransferContext,
    open: impl FnOnce(Location) -> Opening,
) -> Result<Ended> {
    check_nodes(job, &options)?;
    let mut requests = Requests::from_signals(Grace::in_total(job.grace)).await?;
    let supervisor = Supervisor::new()?;
    let (typed_dir, is_leader) = (options.dir.clone(), options.nodes.rank == 0);
    let mut saver = Saver::new(job.saving, is_leader, job.grace)?;

    // The job is prepared first, so that one that cannot start does not take the store from one
    // that is running.
    let start = async {
        let job = job.prepare(open, transfers).await?;
        let pipeline = Pipeline::start(options, StartMode::Restore, store, transfers).await;
        Result::<_>::Ok((job, pipeline.map_err(not_started)?))
    };
    let (job, mut pipeline) = match requests.unless_stopping(start).await {
        Ok(started) => started?,
        Err(cause) => {
            return Ok(Ended {
                status: cause.signal().exit_status(),
                last_stored: None,
                knows_store: false,
            });
        }
    };
    requests.attach(&pipeline);
    job.link_dir(&typed_dir, pipeline.dir());

    let mut restarts = 0;
    let status = loop {
        let trained = async {
            let mut command = resume_command(&job, &pipeline).await?;
            supervisor
                .run(&mut command, &pipeline, &mut requests, &mut saver)
                .await
        };
        let Ok(status) = trained
            .await
            .inspect_err(|error| tracing::error!("{error}"))
        else {
            break FAILURE;
        };
        if requests.cause().is_some() || !job.restarts_after(status, &mut restarts) {
            break status;
        }
        let restart = async {
            supervisor.end_workers().await;
            prepare_restart(Some(&mut pipeline)).await
        };
        if requests.unless_stopping(restart).await != Ok(true) {
            break status;
        }
    };
    pipeline
        .role
        .trainer_ended(status == 0 || requests.cause().is_some());

    let outcome = requests
        .flush(&pipeline, requests.state_after(status))
        .await;
    Ok(Ended {
        status: outcome.run_status(status),
        last_stored: pipeline.role.last_stored(),
        knows_store: is_leader,
    })
}

fn check_nodes(job: &Job, options: &Options) -> Result<()> {
    if job.restarts > 0 && options.nodes.count > 1 {
        let message = "cannot use --restarts on several nodes: one node cannot restart the others";
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_hint("let the scheduler start every node again"));
    }
    if options.nodes.count == 1 && !options.nodes.is_count_typed {
        refuse_several_nodes(&job.words)?;
    }
    Ok(())
}

fn not_started(error: Error) -> Error {
    match error.hint() {
        Some(_) => error,
        None => error
            .with_hint("the command was not started, because it might have trained from step 0"),
    }
}
