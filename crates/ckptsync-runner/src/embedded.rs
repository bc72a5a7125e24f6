//! A job inside another program, whose signals, terminal and orphans are not ours.

use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_process::{Session, Signal};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::job::{Prepared, RESTART_PAUSE};
use crate::lines::{Lines, Listener, StdStream};

/// How long to read on after the command has ended. A daemon that it started may hold its pipes.
const LAST_OUTPUT: Duration = Duration::from_secs(1);
/// No pipe holds more, so the rest is such a daemon's.
const PIPE_BYTES: usize = 1 << 20;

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

/// Runs `job` to its end. Once `stop` is cancelled the command gets SIGTERM, and the result is
/// [`ErrorKind::Cancelled`]. Without a `listener`, it has our stdout and stderr.
pub async fn run_embedded(
    job: &Prepared<'_>,
    listener: Option<&Listener>,
    stop: &CancellationToken,
) -> Result<JobEnd> {
    let mut restarts = 0;
    loop {
        let status = run_once(job, listener, stop).await?;
        if !job.restarts_after(status, &mut restarts) {
            return Ok(JobEnd { status, restarts });
        }
        let paused = stop.run_until_cancelled(sleep(RESTART_PAUSE)).await;
        paused.ok_or_else(stopped)?;
    }
}

async fn run_once(
    job: &Prepared<'_>,
    listener: Option<&Listener>,
    stop: &CancellationToken,
) -> Result<u8> {
    let mut command = job.command();
    if listener.is_some() {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    let mut session = Session::start(&mut command, "the command")?;
    let (stdout, stderr) = session.take_output();
    let enough = CancellationToken::new();
    let attending = async {
        let status = attend(session, job.grace(), stop).await;
        let _ = timeout(LAST_OUTPUT, enough.cancelled()).await;
        enough.cancel();
        status
    };
    let reading = async {
        if let (Some(listener), Some(stdout), Some(stderr)) = (listener, stdout, stderr) {
            tokio::join!(
                read(stdout, Lines::new(StdStream::Stdout, listener), &enough),
                read(stderr, Lines::new(StdStream::Stderr, listener), &enough),
            );
        }
        enough.cancel();
    };
    tokio::join!(attending, reading).0
}

/// The session ends with this call, and with it whatever the command has left running.
async fn attend(mut session: Session, grace: Duration, stop: &CancellationToken) -> Result<u8> {
    if let Some(status) = stop.run_until_cancelled(session.wait()).await {
        return status;
    }
    session.signal(Signal::Term);
    if timeout(grace, session.wait()).await.is_err() {
        tracing::warn!("the command has not ended in time: killing it");
    }
    Err(stopped())
}

async fn read(pipe: impl AsyncRead, mut lines: Lines<'_>, enough: &CancellationToken) {
    let (mut pipe, mut buffer) = (pin!(pipe), vec![0; 64 << 10]);
    let mut late_bytes = 0;
    while late_bytes <= PIPE_BYTES {
        // What is in the pipe comes first, however long a slow listener has taken.
        let read = tokio::select! {
            biased;
            read = pipe.read(&mut buffer) => read,
            () = enough.cancelled() => break,
        };
        let Ok(length @ 1..) = read else { break };
        lines.push(&buffer[..length]);
        if enough.is_cancelled() {
            late_bytes += length;
        }
        // A pipe that is never empty must not hold up a stop, or the caller's other tasks.
        tokio::task::yield_now().await;
    }
    lines.finish();
}

fn stopped() -> Error {
    Error::new(ErrorKind::Cancelled, "the job was stopped")
}
