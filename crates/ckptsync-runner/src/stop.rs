//! Requests to stop: the first starts the clock of `--grace`, and the second ends all waiting.

use std::future::pending;
use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_process::{Received, Signal, Signals};
use tokio::time::{Instant, sleep_until};

/// What is left for the trainer, and then for the last upload, after a second request.
const LAST_MOMENT: Duration = Duration::from_secs(1);
/// The trainer gets all of `--grace` but a tenth, or this if it is less.
const LONGEST_RESERVE: Duration = Duration::from_secs(5);

/// Who is being waited for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Processes,
    Uploads,
}

pub(crate) struct Stop {
    signals: Signals,
    grace: Option<Duration>,
    /// The first signal that asked us to stop.
    pub request: Option<Signal>,
    last_signal: Option<Signal>,
    /// When to stop waiting for processes, and for uploads.
    deadlines: Option<(Instant, Instant)>,
    on_request: Box<dyn Fn() + Send>,
}

impl Stop {
    pub async fn listen(grace: Option<Duration>) -> Result<Self> {
        Ok(Self {
            signals: Signals::listen().await?,
            grace,
            request: None,
            last_signal: None,
            deadlines: None,
            on_request: Box::new(|| ()),
        })
    }

    pub fn on_request(&mut self, action: impl Fn() + Send + 'static) {
        self.on_request = Box::new(action);
    }

    /// The next signal, or `None` when the time to wait for `awaited` is up. May be cancelled.
    pub async fn next(&mut self, awaited: Awaited) -> Option<Received> {
        let deadline = self.deadlines.map(|(processes, uploads)| match awaited {
            Awaited::Processes => processes,
            Awaited::Uploads => uploads,
        });
        let time_up = async {
            match deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => pending().await,
            }
        };
        let received = tokio::select! {
            received = self.signals.next() => received,
            () = time_up => return None,
        };
        self.last_signal = Some(received.signal);
        if matches!(received.signal, Signal::Term | Signal::Int) {
            self.note_request(received.signal);
        }
        Some(received)
    }

    /// A trainer that dies of a signal that we passed on was asked to stop, whichever it was.
    pub fn note_exit(&mut self, status: u8) {
        let cause = self
            .last_signal
            .filter(|signal| signal.exit_status() == status);
        if let Some(signal) = cause.filter(|_| self.request.is_none()) {
            self.note_request(signal);
        }
    }

    fn note_request(&mut self, signal: Signal) {
        let now = Instant::now();
        let limits = match self.request {
            None => self
                .grace
                .map(|grace| (grace - (grace / 10).min(LONGEST_RESERVE), grace)),
            Some(_) => Some((LAST_MOMENT, LAST_MOMENT * 2)),
        };
        match self.request.replace(self.request.unwrap_or(signal)) {
            None => tracing::info!(
                "got {signal}: stopping after the last checkpoint; a second one stops at once"
            ),
            Some(_) => tracing::info!("got {signal} again: stopping now"),
        }
        let deadlines = limits.map(|(processes, uploads)| (now + processes, now + uploads));
        self.deadlines = self
            .deadlines
            .into_iter()
            .chain(deadlines)
            .min_by_key(|(_, uploads)| *uploads);
        (self.on_request)();
    }

    /// Waits for `work`, unless the time for `awaited` runs out first.
    pub async fn within<T>(
        &mut self,
        awaited: Awaited,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                received = self.next(awaited) => { received?; }
            }
        }
    }

    /// Waits for `work`, unless we are asked to stop first. No trainer runs meanwhile, so a hang-up
    /// is such a request too, and USR1 and USR2 have nobody to go to.
    pub async fn unless_requested<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Signal> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Some(signal) = self.request {
                return Err(signal);
            }
            tokio::select! {
                biased;
                received = self.next(Awaited::Uploads) => {
                    if received.is_some_and(|received| received.signal == Signal::Hup) {
                        self.note_request(Signal::Hup);
                    }
                }
                done = &mut work => return Ok(done),
            }
        }
    }
}
