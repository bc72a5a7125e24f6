//! The steps that `run` and an embedded job both take around each start of the trainer.

use std::time::Duration;

use ckptsync_core::Result;
use tokio::process::Command;
use tokio::time::sleep;

use crate::events;
use crate::job::Prepared;
use crate::pipeline::Pipeline;
use crate::upload::own_commits;

/// The pause before a restart, so that a command that fails at once does not spin.
const RESTART_PAUSE: Duration = Duration::from_millis(500);

/// The command that resumes from the pipeline's newest checkpoint. This reports the start.
pub(super) async fn resume_command(job: &Prepared<'_>, pipeline: &Pipeline) -> Result<Command> {
    let (dir, store, resume) = (
        pipeline.dir(),
        pipeline.store(),
        pipeline.role.resume_point().await?,
    );
    let message = match &resume {
        Some(name) => format!("resuming from {name}"),
        None if pipeline.role.last_stored().is_some() => {
            format!(
                "no checkpoint in {store} is known to be one to resume from: CKPTSYNC_RESUME is not set"
            )
        }
        None => format!("no checkpoint in {store} yet: starting afresh"),
    };
    let path = resume.map(|name| dir.join(&name));
    events::start(store, path.as_deref(), message);
    let mut command = job.trainer(dir, path.as_deref());
    command.envs(
        pipeline
            .role
            .commit_marker()
            .map(|it| (own_commits::VARIABLE, it)),
    );
    Ok(command)
}

/// Returns whether the trainer can be started again, and logs why if not.
pub(super) async fn prepare_restart(pipeline: Option<&mut Pipeline>) -> bool {
    sleep(RESTART_PAUSE).await;
    let Some(pipeline) = pipeline else {
        return true;
    };
    let prepared = pipeline.role.prepare_restart().await;
    prepared
        .inspect_err(|error| tracing::error!("cannot restart: {error}"))
        .is_ok()
}
