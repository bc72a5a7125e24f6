//! Receives the signals that are sent to this process.

use std::future::{pending, poll_fn};
use std::task::Poll;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::signal_probe::SignalProbe;
use crate::{Signal, group};

/// How long we allow for a sender to signal the other processes of the job after us.
const DELIVERY_TIME: Duration = Duration::from_millis(50);

/// The TERM, INT, HUP, USR1 and USR2 that this process receives.
///
/// Once one of these values has been created, those signals no longer end the process. A signal
/// that was ignored when we started is never reported, and stays ignored for our children.
#[derive(Debug)]
pub struct Signals(mpsc::UnboundedReceiver<Received>);

/// A signal that came to us. [`Trainer::forward`](crate::Trainer::forward) passes it on.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// Which signal it was.
    pub signal: Signal,
    /// Whether it was sent to the other processes of our group too.
    pub(crate) shared: bool,
    pub(crate) time: Instant,
}

impl Signals {
    /// Starts to listen. Call it before the trainer is started.
    pub async fn listen() -> Result<Self> {
        let handlers = Handlers::install()?;
        let (sender, receiver) = mpsc::unbounded_channel();
        let probe = SignalProbe::start().await;
        tokio::spawn(async move {
            tokio::select! {
                () = report(handlers, probe, &sender) => {}
                () = sender.closed() => {}
            }
        });
        Ok(Self(receiver))
    }

    /// Waits for the next signal. Cancelling the call loses none.
    pub async fn next(&mut self) -> Received {
        match self.0.recv().await {
            Some(received) => received,
            None => pending().await,
        }
    }
}

async fn report(
    mut handlers: Handlers,
    mut probe: Option<SignalProbe>,
    sender: &mpsc::UnboundedSender<Received>,
) {
    loop {
        let signal = match &mut probe {
            Some(probe) => tokio::select! {
                signal = handlers.next() => signal,
                never = probe.listen() => never,
            },
            None => handlers.next().await,
        };
        let time = Instant::now();
        sleep(DELIVERY_TIME).await;
        let seen = match &mut probe {
            Some(probe) => probe.saw(signal, time).await,
            None => None,
        };
        let shared = seen.unwrap_or_else(|| signal == Signal::Int && group::has_terminal());
        if shared {
            // `timeout` signals its child and then the whole group. That is one request, not two.
            handlers.forget(signal).await;
        }
        let _ = sender.send(Received {
            signal,
            shared,
            time,
        });
        if seen.is_none() {
            probe = SignalProbe::start().await;
        }
    }
}

struct Handlers(Vec<(Signal, unix::Signal)>);

impl Handlers {
    fn install() -> Result<Self> {
        let install =
            |signal: Signal| match unix::signal(SignalKind::from_raw(signal.raw().as_raw())) {
                Ok(handler) => Ok((signal, handler)),
                Err(cause) => Err(
                    Error::new(ErrorKind::Other, format!("cannot handle {signal}"))
                        .with_cause(cause),
                ),
            };
        let wanted = Signal::FORWARDED
            .into_iter()
            .filter(|signal| !signal.is_ignored());
        wanted.map(install).collect::<Result<_>>().map(Self)
    }

    async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let arrived = self.0.iter_mut().find_map(|(signal, handler)| {
                handler.poll_recv(context).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    async fn forget(&mut self, repeated: Signal) {
        if let Some((_, handler)) = self.0.iter_mut().find(|(signal, _)| *signal == repeated) {
            let _ = poll_fn(|context| Poll::Ready(handler.poll_recv(context))).await;
        }
    }
}
