//! One run of the trainer inside another program, whose signals, terminal and orphans we leave alone.

use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_process::{Session, Signal};
use ckptsync_watch::TrainerState;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::requests::Requests;
use super::shutdown::{Awaited, trainer_state};
use crate::job::{Lines, Listener, StdStream};
use crate::pipeline::Pipeline;

/// How long to go on reading after the command has ended. A daemon that it started may hold its pipes.
const LAST_OUTPUT: Duration = Duration::from_secs(1);
/// A pipe holds no more than this. Whatever comes beyond it after the end is from such a daemon.
const PIPE_BYTES: usize = 1 << 20;

/// Runs `command` in a session of its own, and returns its exit status. Without a `listener`, it
/// has our stdout and stderr.
pub(crate) async fn run_in_session(
    command: &mut Command,
    listener: Option<&Listener>,
    pipeline: Option<&Pipeline>,
    requests: &mut Requests,
) -> Result<u8> {
    if listener.is_some() {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    let mut session = Session::start(command, "the command")?;
    let (stdout, stderr) = session.take_output();
    let stop_reading = CancellationToken::new();
    let waiting = async {
        let status = wait(session, pipeline, requests).await;
        let _ = timeout(LAST_OUTPUT, stop_reading.cancelled()).await;
        stop_reading.cancel();
        status
    };
    let reading = async {
        if let (Some(listener), Some(stdout), Some(stderr)) = (listener, stdout, stderr) {
            tokio::join!(
                read(
                    stdout,
                    Lines::new(StdStream::Stdout, listener),
                    &stop_reading
                ),
                read(
                    stderr,
                    Lines::new(StdStream::Stderr, listener),
                    &stop_reading
                ),
            );
        }
        stop_reading.cancel();
    };
    tokio::join!(waiting, reading).0
}

/// The session ends with this call, which kills whatever the command has left running.
async fn wait(
    mut session: Session,
    pipeline: Option<&Pipeline>,
    requests: &mut Requests,
) -> Result<u8> {
    let set_trainer = |state| pipeline.iter().for_each(|it| it.set_trainer(state));
    set_trainer(TrainerState::Running);
    let status = match requests.unless_stopping(session.wait()).await {
        Ok(status) => status,
        Err(cause) => {
            session.signal(cause.signal());
            let status = requests.within(Awaited::Processes, session.wait()).await;
            status.unwrap_or_else(|| {
                tracing::warn!("the command has not ended in time: killing it");
                Ok(Signal::Kill.exit_status())
            })
        }
    };
    set_trainer(TrainerState::Stopped);
    let status = status?;
    let state = trainer_state(status, requests.cause());
    // A worker may still be writing the last save, and must not be killed in the middle of it.
    if let Some(pipeline) = pipeline.filter(|_| state != TrainerState::Stopped)
        && let Some(waited) = requests
            .within(Awaited::Processes, pipeline.wait_for_saves())
            .await
    {
        waited?;
        set_trainer(state);
    }
    Ok(status)
}

async fn read(pipe: impl AsyncRead, mut lines: Lines<'_>, stop: &CancellationToken) {
    let (mut pipe, mut buffer) = (pin!(pipe), vec![0; 64 << 10]);
    let mut late_bytes = 0;
    while late_bytes <= PIPE_BYTES {
        // What is in the pipe is read even after `stop`, however long a slow listener has taken.
        let read = tokio::select! {
            biased;
            read = pipe.read(&mut buffer) => read,
            () = stop.cancelled() => break,
        };
        let Ok(length @ 1..) = read else { break };
        lines.push(&buffer[..length]);
        if stop.is_cancelled() {
            late_bytes += length;
        }
        // A pipe that is never empty must not hold up a shutdown, or the caller's other tasks.
        tokio::task::yield_now().await;
    }
    lines.finish();
}
