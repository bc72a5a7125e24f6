//! Runs a program for a backend, and stops it if it stalls.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use rustix::process::Pid;
use tokio::process::Command;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::output::Output;
use crate::{Session, table};

const CHECKS_PER_TIMEOUT: u32 = 8;

/// Fewer bytes than this do not count as progress, because keep-alives and a runtime's own wake-ups
/// move a few bytes even when no work is being done.
const IDLE_BYTES: u64 = 1024;

/// How long to keep reading output after the tool has ended. A daemon that it started may hold its
/// pipes open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// A program that is run for a backend.
///
/// It runs in a session of its own and has no stdin, so Ctrl-C does not reach it and it cannot
/// prompt. All its processes are killed when it ends, stalls or is dropped, and when we are killed.
pub struct Tool {
    command: Command,
    name: String,
    timeout: Duration,
    log: Option<PathBuf>,
}

/// How a [`Tool`] ended.
#[derive(Debug)]
pub struct Finished {
    name: String,
    status: u8,
    stderr: String,
}

impl Tool {
    /// A tool that is stopped after `timeout` without progress. Any output counts as progress, and
    /// on Linux so does reading or writing by any of its processes.
    pub fn new(program: impl AsRef<OsStr>, timeout: Duration) -> Self {
        Self {
            name: program.as_ref().to_string_lossy().into_owned(),
            command: Command::new(program),
            timeout,
            log: None,
        }
    }

    /// Appends arguments. They are never printed.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Sets an environment variable. It is never printed.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sets the name that errors use for the tool, instead of the program's name.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Appends stdout and stderr to a file.
    #[must_use]
    pub fn log(mut self, path: Option<&Path>) -> Self {
        self.log = path.map(Path::to_owned);
        self
    }

    /// Runs the tool until it exits, with any status. The error is [`ErrorKind::Invalid`] if the
    /// program is missing, and [`ErrorKind::Unavailable`] if it stalls.
    pub async fn run(mut self) -> Result<Finished> {
        let output = Arc::new(Output::new(self.log.as_deref().map(open_log).transpose()?));
        self.command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut session = Session::start(&mut self.command, &self.name)?;
        let (stdout, stderr) = session.take_output();
        let mut draining = JoinSet::new();
        draining.spawn({
            let output = Arc::clone(&output);
            async move { output.drain(stdout, stderr).await }
        });

        let id = session.pid();
        let status = tokio::select! {
            status = session.wait() => Some(status),
            () = until_stalled(id, &output, self.timeout) => None,
        };
        drop(session);
        let _ = timeout(DRAIN_TIMEOUT, draining.join_next()).await;

        let (name, stderr) = (self.name, output.stderr());
        let Some(status) = status else {
            let seconds = self.timeout.as_secs_f64();
            let message = format!("{name} made no progress for {seconds} s");
            return Err(failure(ErrorKind::Unavailable, message, &stderr));
        };
        Ok(Finished {
            name,
            status: status?,
            stderr,
        })
    }
}

impl Finished {
    /// The exit status, or 128 plus the signal that killed it.
    pub fn status(&self) -> u8 {
        self.status
    }

    /// The last 2 KiB of stderr, on one line.
    pub fn stderr(&self) -> &str {
        &self.stderr
    }

    /// An error that gives the tool, its status and the end of its stderr.
    pub fn error(&self, kind: ErrorKind) -> Error {
        let message = format!("{} ended with status {}", self.name, self.status);
        failure(kind, message, &self.stderr)
    }
}

fn failure(kind: ErrorKind, message: String, stderr: &str) -> Error {
    match stderr {
        "" => Error::new(kind, message),
        _ => Error::new(kind, stderr).context(message),
    }
}

fn open_log(path: &Path) -> Result<File> {
    let log = OpenOptions::new()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path);
    log.map_err(|cause| Error::io("open the log", path, cause))
}

/// Returns once the session has made no progress for `limit`. It counts checks instead of reading a
/// clock, so that time during which we were suspended does not count.
async fn until_stalled(session: Pid, output: &Output, limit: Duration) {
    let bytes_moved = move || {
        table::in_session(session).fold(0, |sum, next| next.bytes_moved().wrapping_add(sum))
    };
    let (mut printed, mut moved) = (0, 0_u64);
    let mut idle_checks = 0;
    while idle_checks < CHECKS_PER_TIMEOUT {
        sleep(limit / CHECKS_PER_TIMEOUT).await;
        let moved_now = spawn_blocking(bytes_moved).await.unwrap_or(moved);
        if output.bytes() == printed && moved_now.abs_diff(moved) < IDLE_BYTES {
            idle_checks += 1;
        } else {
            (printed, moved, idle_checks) = (output.bytes(), moved_now, 0);
        }
    }
}
