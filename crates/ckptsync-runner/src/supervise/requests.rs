//! Listens for requests to stop, and bounds every wait by the shutdown that they lead to.

use std::future::pending;
use std::pin::pin;

use ckptsync_core::Result;
use ckptsync_process::{Received, Signal, Signals};
use ckptsync_store::RunState;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::shutdown::{Awaited, Cause, Grace, Shutdown};
use crate::outcome::Outcome;
use crate::pipeline::{Control, Pipeline};

pub(crate) struct Requests {
    source: Source,
    grace: Grace,
    shutdown: Option<Shutdown>,
    last_signal: Option<Signal>,
    pipeline: Option<Control>,
}

enum Source {
    Signals(Signals),
    Cancellation(CancellationToken),
}

/// What the trainer should be told.
pub(super) enum Request {
    /// A signal has come to us.
    Forward(Received),
    /// The run is stopping for another reason.
    Terminate,
}

impl Requests {
    /// Takes over the signals of this process.
    pub async fn from_signals(grace: Grace) -> Result<Self> {
        Ok(Self::new(Source::Signals(Signals::listen().await?), grace))
    }

    pub fn from_cancellation(token: CancellationToken, grace: Grace) -> Self {
        Self::new(Source::Cancellation(token), grace)
    }

    fn new(source: Source, grace: Grace) -> Self {
        Self {
            source,
            grace,
            shutdown: None,
            last_signal: None,
            pipeline: None,
        }
    }

    /// From now on a shutdown hurries `pipeline`, and the death of one of its tasks begins a shutdown.
    pub fn attach(&mut self, pipeline: &Pipeline) {
        if self.shutdown.is_some() {
            pipeline.control.hurry();
        }
        self.pipeline = Some(pipeline.control.clone());
    }

    /// Why the run is stopping, if it is.
    pub fn cause(&self) -> Option<Cause> {
        self.shutdown.map(|shutdown| shutdown.cause)
    }

    /// Waits for `work`, unless the deadline for `awaited` comes first.
    pub async fn within<T>(
        &mut self,
        awaited: Awaited,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                request = self.next(awaited) => { request?; }
            }
        }
    }

    /// Waits for `work`, unless a shutdown begins first. No trainer runs meanwhile, so SIGHUP begins
    /// one too, and SIGUSR1 and SIGUSR2 are dropped.
    pub async fn unless_stopping<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Cause> {
        let mut work = pin!(work);
        loop {
            if let Some(cause) = self.cause() {
                return Err(cause);
            }
            tokio::select! {
                biased;
                request = self.next(Awaited::Uploads) => {
                    if let Some(Request::Forward(Received { signal: Signal::Hup, .. })) = request {
                        self.stop(Cause::Signal(Signal::Hup));
                    }
                }
                done = &mut work => return Ok(done),
            }
        }
    }

    /// Flushes and closes `pipeline`, for as long as the shutdown allows.
    pub async fn flush(&mut self, pipeline: &Pipeline, trainer: RunState) -> Outcome {
        let flushed = self.within(Awaited::Uploads, pipeline.flush()).await;
        if flushed.is_none() {
            tracing::warn!("there is no more time to upload");
        }
        let outcome = pipeline.outcome(flushed.flatten());
        let state = match trainer {
            RunState::Finished if !outcome.is_stored() => RunState::Failed,
            _ if outcome == Outcome::TaskFailed => RunState::Failed,
            state => state,
        };
        self.within(Awaited::Uploads, pipeline.close(outcome, state))
            .await;
        pipeline.outcome(Some(outcome))
    }

    /// How the run counts, as far as it depends on a trainer that has ended with `status`.
    pub fn state_after(&self, status: u8) -> RunState {
        match (self.cause(), status) {
            (Some(_), _) => RunState::Preempted,
            (None, 0) => RunState::Finished,
            (None, _) => RunState::Failed,
        }
    }

    /// The next request, or `None` at the deadline for `awaited`. This may be cancelled.
    pub(super) async fn next(&mut self, awaited: Awaited) -> Option<Request> {
        let deadline = self.shutdown.and_then(|it| it.deadline(awaited));
        let (is_stopping, pipeline) = (self.shutdown.is_some(), self.pipeline.as_ref());
        let from_source = async {
            match &mut self.source {
                Source::Signals(signals) => Some(signals.next().await),
                Source::Cancellation(_) if is_stopping => pending().await,
                Source::Cancellation(token) => token.run_until_cancelled(pending()).await,
            }
        };
        let (cause, request) = tokio::select! {
            received = from_source => match received {
                Some(received @ Received { signal, .. }) => {
                    self.last_signal = Some(signal);
                    let is_stop = matches!(signal, Signal::Term | Signal::Int);
                    (is_stop.then_some(Cause::Signal(signal)), Request::Forward(received))
                }
                None => (Some(Cause::Cancelled), Request::Terminate),
            },
            () = or_never(pipeline.map(Control::task_failure)), if !is_stopping => {
                (Some(Cause::TaskFailed), Request::Terminate)
            }
            () = or_never(deadline.map(sleep_until)) => return None,
        };
        if let Some(cause) = cause {
            self.stop(cause);
        }
        Some(request)
    }

    /// A trainer that dies of a signal that we forwarded was asked to stop, whichever signal it was.
    pub(super) fn note_exit(&mut self, status: u8) {
        if let (None, Some(signal)) = (self.shutdown, self.last_signal)
            && signal.exit_status() == status
        {
            self.stop(Cause::Signal(signal));
        }
    }

    pub(super) fn stop_for_notice(&mut self) {
        self.stop(Cause::Notice);
    }

    fn stop(&mut self, cause: Cause) {
        match (self.cause(), cause) {
            (Some(Cause::Signal(_)), Cause::Signal(signal)) => {
                tracing::info!("got {signal} again: stopping now")
            }
            (_, Cause::Signal(signal)) => tracing::info!(
                "got {signal}: stopping after the last checkpoint; a second one stops at once"
            ),
            (_, Cause::TaskFailed) => {
                tracing::error!("stopping, because checkpoints may no longer reach the store")
            }
            (_, Cause::Cancelled | Cause::Notice) => {}
        }
        self.shutdown = Some(Shutdown::requested(
            self.shutdown,
            cause,
            self.grace,
            Instant::now(),
        ));
        self.pipeline.iter().for_each(Control::hurry);
    }
}

async fn or_never(event: Option<impl Future<Output = ()>>) {
    match event {
        Some(event) => event.await,
        None => pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    /// Whether a trainer that needs 40 s to save after the request is waited for.
    async fn is_waited_for(grace: Option<u64>) -> bool {
        let (token, grace) = (CancellationToken::new(), grace.map(Duration::from_secs));
        let mut requests = Requests::from_cancellation(token.clone(), Grace::in_total(grace));
        token.cancel();
        let saved = requests
            .within(Awaited::Processes, sleep(Duration::from_secs(40)))
            .await;
        assert_eq!(requests.cause(), Some(Cause::Cancelled));
        saved.is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_trainer_has_40_seconds_to_save_unless_grace_is_shorter() {
        assert!(is_waited_for(None).await && is_waited_for(Some(45)).await);
        assert!(!is_waited_for(Some(40)).await);
    }
}
