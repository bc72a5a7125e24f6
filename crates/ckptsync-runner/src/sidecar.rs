//! `ckptsync watch`: the uploading half of `run`, beside a trainer that is not ours.

use std::future::pending;
use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_store::Store;
use ckptsync_sync::Link;
use tokio::time::sleep;

use crate::ending::{Outcome, finish, until_no_save_moves};
use crate::keeper::Keeper;
use crate::session::Session;
use crate::stop::{Awaited, Stop};
use crate::{NOT_STORED, Options, startup};

/// Uploads checkpoints until `linger` after SIGTERM, and returns the exit status. It restores
/// nothing, and moves nothing in the folder.
///
/// This takes over the process's signals. `link` is the one that `store` uses.
pub async fn watch(options: Options, linger: Duration, store: &Store, link: &Link) -> Result<u8> {
    let mut stop = Stop::listen(None).await?;
    let start = async {
        let session = Session::open(options, store, link.clone()).await?;
        let keeper = Keeper::start(&session, startup::join(&session).await?).await?;
        Result::<_>::Ok((keeper, session))
    };
    // A first signal does not end the start: there may be checkpoints to store already.
    let Some(started) = stop.within(Awaited::Uploads, start).await else {
        return Ok(NOT_STORED);
    };
    let (mut keeper, session) = started?;
    link.persist();
    tracing::info!("watching {}", session.work.dir().display());

    let _ = stop.unless_requested(pending::<()>()).await;
    keeper.hurry()();
    let last_save = async {
        sleep(linger).await;
        // A trainer that is not stopping may never be between saves for long.
        let patience = session.options.rules.settle() * 2;
        let _ = tokio::time::timeout(patience, until_no_save_moves(&session, &keeper)).await;
    };
    stop.within(Awaited::Processes, last_save).await;
    Ok(match finish(&mut keeper, &session, &mut stop).await {
        // We cannot know how the trainer ended, or whether it has.
        Outcome::Stored | Outcome::Unfinished => 0,
        Outcome::Lost => NOT_STORED,
    })
}
