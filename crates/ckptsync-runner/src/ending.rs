//! The end of a `run` or a `watch`: the final flush, and what came of it.

use ckptsync_core::{Error, Result};
use ckptsync_watch::{LocalCheckpoint, Verdict};

use crate::NOT_STORED;
use crate::keeper::Keeper;
use crate::lookout::Lookout;
use crate::session::Session;
use crate::stop::{Awaited, Stop};

const FAILURE: u8 = 1;

/// How much of the trainer's work is in the store at the end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Stored,
    /// All that finished is, but something after it never finished.
    Unfinished,
    Lost,
}

impl Outcome {
    /// Also warns of each that is `unfinished`.
    pub fn of(is_stored: bool, unfinished: &[LocalCheckpoint]) -> Self {
        for LocalCheckpoint { name, verdict, .. } in unfinished {
            if let Verdict::Waiting(obstacle) = verdict {
                tracing::warn!("{name} is not finished, and so is not stored: {obstacle}");
            }
        }
        match (is_stored, unfinished) {
            (false, _) => Self::Lost,
            (true, []) => Self::Stored,
            (true, _) => Self::Unfinished,
        }
    }

    /// The exit status of `run`, whose trainer ended with `status`.
    pub fn after(self, status: u8) -> u8 {
        match (status, self) {
            (0, Self::Lost | Self::Unfinished) => NOT_STORED,
            _ => status,
        }
    }

    /// The exit status of `watch`, which cannot know how the trainer ended, or whether it has.
    pub fn of_sidecar(self) -> u8 {
        match self {
            Self::Stored | Self::Unfinished => 0,
            Self::Lost => NOT_STORED,
        }
    }
}

/// Reports `error`, and returns the exit status for it.
pub(crate) fn failure(error: &Error) -> u8 {
    tracing::error!("{error}");
    FAILURE
}

/// Waits for `flush` for as long as `stop` allows, and says why if it gives nothing.
pub(crate) async fn in_time<T>(
    stop: &mut Stop,
    flush: impl Future<Output = Result<T>>,
) -> Option<T> {
    match stop.within(Awaited::Uploads, flush).await {
        Some(Ok(done)) => return Some(done),
        Some(Err(error)) => tracing::error!("{error}"),
        None => tracing::warn!("there is no more time to upload"),
    }
    None
}

/// The final flush of the only node, or node 0, for as long as the store and `stop` allow.
pub(crate) async fn finish(keeper: &mut Keeper, session: &Session, stop: &mut Stop) -> Outcome {
    session.link.limit_retries();
    let mut unfinished = None;
    let flush = async {
        keeper.poll().await?;
        unfinished = Some(keeper.unfinished().await?);
        keeper.flush().await
    };
    in_time(stop, flush).await;
    if unfinished.as_ref().is_some_and(Vec::is_empty) {
        session.notes.end_doubt();
    }
    let outcome = match Outcome::of(unfinished.is_some(), &unfinished.unwrap_or_default()) {
        _ if !keeper.report() => Outcome::Lost,
        outcome => outcome,
    };
    if let Some(crew) = session
        .role
        .coordinator()
        .filter(|_| !keeper.is_store_down())
    {
        let last_word = crew.finish(outcome != Outcome::Lost);
        stop.within(Awaited::Uploads, last_word).await;
    }
    outcome
}
