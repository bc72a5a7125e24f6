//! Runs one syncer's syncs in turn, and keeps their failures until someone has been told.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Result};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::route::{Direction, Route};
use super::status::SyncStatus;
use crate::cancellation::Cancellation;

/// A caller may never wait. Failures beyond these are only logged.
const FAILURES_KEPT: usize = 100;

#[derive(Clone, Debug)]
pub(super) struct Queue {
    runtime: Handle,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    issued: u64,
    /// Only the first has begun.
    pending: Vec<Request>,
    /// With the numbers of their tickets.
    failures: Vec<(u64, Error)>,
    cancellation: Cancellation,
}

#[derive(Debug)]
struct Request {
    route: Arc<Route>,
    direction: Direction,
    ticket: Ticket,
    is_cancelled: bool,
}

/// A claim on the result of one sync.
#[derive(Clone, Debug)]
pub(super) struct Ticket {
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

    pub(super) fn push(&self, route: Arc<Route>, direction: Direction) -> (SyncStatus, Ticket) {
        let mut state = self.state.lock();
        // One that has not begun will see all that this one would, so the queue stays short.
        let is_alike = |other: &&Request| {
            other.direction == direction && Arc::ptr_eq(&other.route, &route) && !other.is_cancelled
        };
        if let Some(alike) = state.pending.iter().skip(1).find(is_alike) {
            return (SyncStatus::Queued, alike.ticket.clone());
        }
        let before = state.pending.last().map(|last| last.ticket.clone());
        let status = match before {
            Some(_) => SyncStatus::Queued,
            None => SyncStatus::Started,
        };
        state.issued += 1;
        let (number, (announce, result)) = (state.issued, watch::channel(None));
        let ticket = Ticket { number, result };
        state.pending.push(Request {
            route: Arc::clone(&route),
            direction,
            ticket: ticket.clone(),
            is_cancelled: false,
        });
        let (queue, cancellation) = (self.clone(), state.cancellation.clone());
        drop(state);
        self.runtime.spawn(async move {
            if let Some(before) = before {
                let _ = before.ended().await;
            }
            // A closure's panic must not leave the syncs behind it waiting for ever.
            let sync = AssertUnwindSafe(cancellation.guard(route.sync(direction))).catch_unwind();
            let result = sync.await.unwrap_or_else(|_| Err(ended_early()));
            let is_cancelled = cancellation.token().is_cancelled();
            announce.send_replace(Some(queue.retire(number, result, is_cancelled)));
        });
        (status, ticket)
    }

    fn retire(&self, number: u64, result: Result<()>, is_cancelled: bool) -> Result<()> {
        let for_ticket = result.clone();
        // A closure may give this kind for reasons of its own, and then it has failed.
        let is_obeying = |error: &Error| is_cancelled && error.kind() == ErrorKind::Cancelled;
        let failure = result.err().filter(|error| !is_obeying(error));
        if let Some(error) = &failure {
            tracing::warn!("{error}");
        }
        let mut state = self.state.lock();
        state.pending.retain(|other| other.ticket.number != number);
        if state.failures.len() < FAILURES_KEPT {
            state.failures.extend(failure.map(|error| (number, error)));
        }
        for_ticket
    }

    pub(super) async fn wait(&self) -> Result<()> {
        // Another caller may take the failures first, and this one must still learn of them.
        let seen = self.drained().await;
        first_of(self.take_failures()).and(seen)
    }

    /// Waits for the syncs that are pending now, and gives the first failure among them.
    pub(super) async fn drained(&self) -> Result<()> {
        let mut seen = Ok(());
        for ticket in self.tickets() {
            let result = ticket.ended().await;
            seen = seen.and(result);
        }
        seen
    }

    pub(super) fn take_failures(&self) -> Vec<Error> {
        let failures = std::mem::take(&mut self.state.lock().failures);
        failures.into_iter().map(|(_, error)| error).collect()
    }

    /// Waits for one sync, and leaves the failures of the others for [`Self::wait`].
    pub(super) async fn wait_for(&self, ticket: Ticket) -> Result<()> {
        let number = ticket.number;
        let result = ticket.ended().await;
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

    fn tickets(&self) -> Vec<Ticket> {
        let state = self.state.lock();
        let wanted = state.pending.iter().filter(|other| !other.is_cancelled);
        wanted.map(|request| request.ticket.clone()).collect()
    }
}

impl Ticket {
    async fn ended(mut self) -> Result<()> {
        let _ = self.result.wait_for(Option::is_some).await;
        let result = self.result.borrow();
        result.clone().unwrap_or_else(|| Err(ended_early()))
    }
}

/// One error that stands for all of `failures`.
pub(super) fn first_of(failures: Vec<Error>) -> Result<()> {
    let count = failures.len();
    match failures.into_iter().next() {
        None => Ok(()),
        Some(only) if count == 1 => Err(only),
        Some(first) => Err(first.context(format!("{count} syncs failed, the first"))),
    }
}

fn ended_early() -> Error {
    let message = "a sync panicked, or its runtime was shut down";
    Error::new(ErrorKind::Other, message)
}
