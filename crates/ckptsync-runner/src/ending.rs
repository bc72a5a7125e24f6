//! The end of a `run` or a `watch`: the last save, the final flush, and what came of it.

use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_watch::Verdict;
use tokio::time::{Instant, sleep};

use crate::keeper::Keeper;
use crate::session::Session;
use crate::stop::{Awaited, Stop};

/// Returns when nothing is unfinished, or none of it has changed for `--settle`.
pub(crate) async fn until_no_save_moves(session: &Session, keeper: &Keeper) -> Result<()> {
    let (mut seen, mut since) = (Vec::new(), Instant::now());
    keeper.poll().await?;
    loop {
        let unfinished = keeper.unfinished().await?.into_iter();
        let unfinished: Vec<_> = unfinished
            .map(|local| (local.name, local.bytes, local.mtime_ns))
            .collect();
        if unfinished.is_empty()
            || (unfinished == seen && since.elapsed() > session.options.rules.settle())
        {
            return Ok(());
        }
        if unfinished != seen {
            (seen, since) = (unfinished, Instant::now());
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// How much of the trainer's work is in the store at the end.
pub(crate) enum Outcome {
    Stored,
    /// All that finished is, but something after it never finished.
    Unfinished,
    Lost,
}

/// The final flush, for as long as the store and `stop` allow.
pub(crate) async fn finish(keeper: &mut Keeper, session: &Session, stop: &mut Stop) -> Outcome {
    session.link.wind_down();
    let mut unfinished = None;
    let flush = async {
        keeper.poll().await?;
        unfinished = Some(keeper.unfinished().await?);
        keeper.flush().await
    };
    match stop.within(Awaited::Uploads, flush).await {
        Some(Ok(())) => {}
        Some(Err(error)) => tracing::error!("{error}"),
        None => tracing::warn!("there is no more time to upload"),
    }
    for local in unfinished.iter().flatten() {
        if let Verdict::Waiting(obstacle) = &local.verdict {
            tracing::warn!(
                "{} is not finished, and so is not stored: {obstacle}",
                local.name
            );
        }
    }
    if unfinished.as_ref().is_some_and(Vec::is_empty) {
        session.notes.end_doubt();
    }
    match (keeper.report(), unfinished) {
        (false, _) | (_, None) => Outcome::Lost,
        (true, Some(unfinished)) if unfinished.is_empty() => Outcome::Stored,
        (true, Some(_)) => Outcome::Unfinished,
    }
}
