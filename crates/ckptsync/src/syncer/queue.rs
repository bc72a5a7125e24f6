//! Runs one syncer's syncs in order, and keeps their failures until a caller has received them.

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::route::{Direction, Route};
use super::status::SyncStatus;
use crate::cancellation::Cancellation;
use crate::panics::catch_panic;

/// The caller may never call `wait`, so the list of failures is bounded. Further ones are only
/// logged.
const FAILURES_KEPT: usize = 100;

#[derive(Clone, Debug)]
pub(super) struct Queue {
    runtime: Handle,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    last_number: u64,
    /// The syncs that have not ended, in order. Only the first is running.
    pending: Vec<Request>,
    /// The failures that no caller has received yet, each with the number of its sync.
    failures: Vec<(u64, Error)>,
    cancellation: Cancellation,
}

#[derive(Debug)]
struct Request {
    route: Arc<Route>,
    direction: Direction,
    handle: SyncHandle,
    is_cancelled: bool,
}

/// Lets a caller wait for the result of one sync.
#[derive(Clone, Debug)]
pub(super) struct SyncHandle {
    number: u64,
    result: watch::Receiver<Option<Result<()>>>,
}

impl Queue {
    pub(super) fn new() -> Self {
        Self {
            runtime: Handle::current(),
            state: Arc::default(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state.lock().pending.is_empty()
    }

    pub(super) fn push(&self, route: Arc<Route>, direction: Direction) -> (SyncStatus, SyncHandle) {
        let mut state = self.state.lock();
        // An equal sync that is still waiting will copy everything that this one would. Reusing it
        // keeps the queue short.
        let is_duplicate = |other: &&Request| {
            other.direction == direction && Arc::ptr_eq(&other.route, &route) && !other.is_cancelled
        };
        if let Some(duplicate) = state.pending.iter().skip(1).find(is_duplicate) {
            return (SyncStatus::Queued, duplicate.handle.clone());
        }
        let previous = state.pending.last().map(|last| last.handle.clone());
        let status = match previous {
            Some(_) => SyncStatus::Queued,
            None => SyncStatus::Started,
        };
        state.last_number += 1;
        let (number, (sender, result)) = (state.last_number, watch::channel(None));
        let handle = SyncHandle { number, result };
        state.pending.push(Request {
            route: Arc::clone(&route),
            direction,
            handle: handle.clone(),
            is_cancelled: false,
        });
        let (queue, cancellation) = (self.clone(), state.cancellation.clone());
        drop(state);
        self.runtime.spawn(async move {
            if let Some(previous) = previous {
                let _ = previous.result().await;
            }
            // A panic in a user's closure or backend must be recorded like any other failure.
            let result = catch_panic(cancellation.guard(route.sync(direction))).await;
            let is_cancelled = cancellation.token().is_cancelled();
            sender.send_replace(Some(queue.record_result(number, result, is_cancelled)));
        });
        (status, handle)
    }

    fn record_result(&self, number: u64, result: Result<()>, is_cancelled: bool) -> Result<()> {
        let for_handle = result.clone();
        // A user's closure can return `Cancelled` for its own reasons. That counts as a failure
        // unless we cancelled the sync.
        let is_from_cancel = |error: &Error| is_cancelled && error.kind() == ErrorKind::Cancelled;
        let failure = result.err().filter(|error| !is_from_cancel(error));
        if let Some(error) = &failure {
            tracing::warn!("{error}");
        }
        let mut state = self.state.lock();
        state.pending.retain(|other| other.handle.number != number);
        if state.failures.len() < FAILURES_KEPT {
            state.failures.extend(failure.map(|error| (number, error)));
        }
        for_handle
    }

    pub(super) async fn wait(&self) -> Result<()> {
        // A concurrent caller may take the stored failures first, so also use the results seen
        // here.
        let outcome = self.wait_for_pending().await;
        combine_failures(self.take_failures()).and(outcome)
    }

    /// Waits for the syncs that are pending at the call, and returns the first failure among them.
    pub(super) async fn wait_for_pending(&self) -> Result<()> {
        let mut outcome = Ok(());
        for handle in self.handles() {
            let result = handle.result().await;
            outcome = outcome.and(result);
        }
        outcome
    }

    pub(super) fn take_failures(&self) -> Vec<Error> {
        let failures = std::mem::take(&mut self.state.lock().failures);
        failures.into_iter().map(|(_, error)| error).collect()
    }

    /// Waits for one sync, and leaves the failures of the others for [`Self::wait`].
    pub(super) async fn wait_for(&self, handle: SyncHandle) -> Result<()> {
        let number = handle.number;
        let result = handle.result().await;
        let mut state = self.state.lock();
        let own = state.failures.iter().position(|other| other.0 == number);
        own.map_or(result, |index| Err(state.failures.remove(index).1))
    }

    pub(super) fn cancel(&self) {
        let mut state = self.state.lock();
        std::mem::take(&mut state.cancellation).cancel();
        for request in &mut state.pending {
            request.is_cancelled = true;
        }
    }

    fn handles(&self) -> Vec<SyncHandle> {
        let state = self.state.lock();
        let wanted = state.pending.iter().filter(|other| !other.is_cancelled);
        wanted.map(|request| request.handle.clone()).collect()
    }
}

impl SyncHandle {
    async fn result(mut self) -> Result<()> {
        let _ = self.result.wait_for(Option::is_some).await;
        let result = self.result.borrow();
        result.clone().unwrap_or_else(|| {
            let message = "a sync ended early, because its runtime was shut down";
            Err(Error::new(ErrorKind::Other, message))
        })
    }
}

/// Returns the first of `failures`, with their number if there are several.
pub(super) fn combine_failures(failures: Vec<Error>) -> Result<()> {
    let count = failures.len();
    match failures.into_iter().next() {
        None => Ok(()),
        Some(only) if count == 1 => Err(only),
        Some(first) => Err(first.context(format!("{count} syncs failed, the first"))),
    }
}
