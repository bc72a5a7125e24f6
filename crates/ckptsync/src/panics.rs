//! Turns a panic in background work into an error that the caller is sure to receive.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_sync::{Mirror, Report, Schedule};
use futures::FutureExt;
use tokio::task::JoinError;

/// Runs `work`. If it panics, the result is an error with the panic's message.
pub(crate) async fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = AssertUnwindSafe(work).catch_unwind().await;
    result.unwrap_or_else(|payload| {
        let message = format!("a sync panicked: {}", panic_message(&*payload));
        Err(Error::new(ErrorKind::Other, message))
    })
}

/// [`Mirror::repeat`], except that it fails if anything panicked in any pass. The command line
/// uses it too. Not part of the stable API.
///
/// A panic in the task for one file only fails that pass, and the mirror continues. But it is a
/// bug, not an outage, so a later pass that succeeds must not hide it.
#[doc(hidden)]
pub async fn repeat_reporting_panics(
    mirror: &mut Mirror,
    schedule: Schedule,
    stop: impl Future<Output = ()>,
    mut on_pass: impl FnMut(Result<Report>),
) -> Result<Report> {
    let mut first_panic = None;
    let on_pass = |pass: Result<Report>| {
        if first_panic.is_none() {
            first_panic = find_panic(&pass).cloned();
        }
        on_pass(pass);
    };
    let last_pass = catch_panic(mirror.repeat(schedule, stop, on_pass)).await;
    first_panic.map_or(last_pass, |error| {
        Err(error.context("an earlier pass failed"))
    })
}

/// The first failure of `pass` that was caused by a task that panicked.
fn find_panic(pass: &Result<Report>) -> Option<&Error> {
    let failures = match pass {
        Ok(report) => report.failures.as_slice(),
        Err(error) => std::slice::from_ref(error),
    };
    failures.iter().find(|error| {
        let cause = error.underlying().and_then(|cause| cause.downcast_ref());
        cause.is_some_and(JoinError::is_panic)
    })
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let literal = payload.downcast_ref::<&str>().copied();
    formatted.or(literal).unwrap_or("no message")
}
