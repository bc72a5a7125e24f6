//! Lets a signal stop a command cleanly.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

/// Runs `command` until it ends, or until SIGINT or SIGTERM arrives. On a signal the command is
/// dropped, which stops a backend's child processes and removes temporary files.
pub(super) async fn interruptible(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (interrupt, terminate) = (SignalKind::interrupt(), SignalKind::terminate());
    let (mut interrupts, mut terminations) = (listen(interrupt)?, listen(terminate)?);
    let received = tokio::select! {
        status = command => return status,
        _ = interrupts.recv() => interrupt,
        _ = terminations.recv() => terminate,
    };
    Ok(128 + received.as_raw_value() as u8)
}
