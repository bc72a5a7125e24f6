//! `ckptsync run`: restore, start, forward signals, wait, flush.

use std::sync::Arc;

use ckptsync_core::{Backend, Error, ErrorKind, Key, Location, Result};
use ckptsync_process::Descendants;
use ckptsync_store::Store;
use ckptsync_sync::TransferContext;
use tokio::time::sleep;

use crate::ending::{failure, finish};
use crate::job::RESTART_PAUSE;
use crate::keeper::Keeper;
use crate::session::Session;
use crate::stop::Stop;
use crate::supervisor::{Supervisor, end_workers};
use crate::{Job, Options, follower, launcher, startup};

/// How a [`run`] has ended.
#[derive(Debug)]
pub struct Ended {
    /// The exit status.
    pub status: u8,
    /// The newest checkpoint that is in the store, if [`Self::knows_store`].
    pub last_safe: Option<Safe>,
    /// It does not on a node other than node 0, or after a signal during the start.
    pub knows_store: bool,
}

/// A checkpoint that is in the store.
#[derive(Debug)]
pub struct Safe {
    /// Its path in DIR.
    pub name: Key,
    /// Its step, if that is known.
    pub step: Option<u64>,
}

impl Ended {
    fn blind(status: u8) -> Self {
        Self {
            status,
            last_safe: None,
            knows_store: false,
        }
    }
}

/// Runs `job` to its end. An error means that it was not started.
///
/// This takes over the process's signals and orphans. `link` is the one that `store` uses, and
/// `open` opens the backend of an archive that is not local.
pub async fn run<Opening: Future<Output = Result<Backend>>>(
    job: &Job,
    options: Options,
    store: &Store,
    link: &TransferContext,
    open: impl FnOnce(Location) -> Opening,
) -> Result<Ended> {
    if job.restarts > 0 && options.nodes.count > 1 {
        let message = "cannot use --restarts on several nodes: one node cannot restart the others";
        return Err(Error::new(ErrorKind::Invalid, message)
            .with_hint("let the scheduler start every node again"));
    }
    if options.nodes.count == 1 && !options.nodes.is_count_typed {
        launcher::refuse_several_nodes(&job.words)?;
    }
    let mut stop = Stop::listen(job.grace).await?;
    let descendants = Descendants::adopt()?;
    // First, so that a job that cannot start does not take the store from one that is running.
    let job = match stop.unless_requested(job.prepare(open, link)).await {
        Ok(prepared) => prepared?,
        Err(signal) => return Ok(Ended::blind(signal.exit_status())),
    };
    let supervisor = Supervisor {
        job,
        stop,
        descendants,
    };
    let ended = match options.nodes.rank {
        0 => lead(supervisor, options, store, link).await,
        _ => follower::run(supervisor, options, store, link)
            .await
            .map(Ended::blind),
    };
    ended.map_err(not_started)
}

/// On the only node, or node 0.
async fn lead(
    mut supervisor: Supervisor<'_>,
    options: Options,
    store: &Store,
    link: &TransferContext,
) -> Result<Ended> {
    let start = async {
        let session = Session::open(options, store, link.clone()).await?;
        Result::<_>::Ok((
            session.unless_called_off(resume(&session).await).await?,
            session,
        ))
    };
    let (mut keeper, session) = match supervisor.stop.unless_requested(start).await {
        Ok(started) => started?,
        Err(signal) => return Ok(Ended::blind(signal.exit_status())),
    };

    supervisor
        .job
        .lead_to(&session.options.dir, session.work.dir());
    link.retry_forever();
    let mut restarts = 0;
    let status = loop {
        supervisor.stop.on_request(keeper.hurry());
        let status = match attend(&mut supervisor, &session, &keeper).await {
            Ok(status) => status,
            Err(error) => break failure(&error),
        };
        let Supervisor {
            job,
            stop,
            descendants,
        } = &mut supervisor;
        if stop.request.is_some() || !job.restarts_after(status, &mut restarts) {
            break status;
        }
        match stop
            .unless_requested(rewind(&session, &mut keeper, descendants))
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
    let outcome = finish(&mut keeper, &session, &mut supervisor.stop).await;
    Ok(Ended {
        status: outcome.after(status),
        last_safe: keeper.last_safe(),
        knows_store: true,
    })
}

async fn attend(supervisor: &mut Supervisor<'_>, session: &Session, keeper: &Keeper) -> Result<u8> {
    let newest = keeper.newest().await?;
    if let Some(crew) = session.role.coordinator() {
        crew.start(newest.clone());
    }
    let (dir, store) = (session.work.dir(), session.store().location());
    supervisor.attend(keeper, dir, newest.as_ref(), store).await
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

/// Takes DIR back to the last whole checkpoint, through the store only if DIR no longer has it.
async fn rewind(session: &Arc<Session>, keeper: &mut Keeper, workers: &Descendants) -> Result<()> {
    end_workers(workers).await;
    sleep(RESTART_PAUSE).await;
    if !keeper.clear_for_restart().await? {
        keeper.flush().await?;
        *keeper = resume(session).await?;
    }
    Ok(())
}
