//! `ckptsync watch`: the uploading half of `run`, beside a trainer that is not ours.

use std::future::pending;
use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_store::Store;
use ckptsync_sync::TransferContext;
use tokio::time::sleep;

use crate::ending::finish;
use crate::keeper::Keeper;
use crate::lookout::Lookout;
use crate::session::Session;
use crate::stop::{Awaited, Stop};
use crate::{NOT_STORED, Options, follower, startup};

/// Uploads checkpoints until `linger` after SIGTERM, and returns the exit status. It restores
/// nothing, and sets nothing aside.
///
/// This takes over the process's signals. `link` is the one that `store` uses.
pub async fn watch(
    options: Options,
    linger: Duration,
    store: &Store,
    link: &TransferContext,
) -> Result<u8> {
    let mut stop = Stop::listen(None).await?;
    if options.nodes.rank > 0 {
        return follower::watch(stop, options, linger, store, link).await;
    }
    let start = async {
        let session = Session::open(options, store, link.clone()).await?;
        let keeper = async { Keeper::start(&session, startup::join(&session).await?).await };
        Result::<_>::Ok((session.unless_called_off(keeper.await).await?, session))
    };
    // A first signal does not end the start: there may be checkpoints to store already.
    let Some(started) = stop.within(Awaited::Uploads, start).await else {
        return Ok(NOT_STORED);
    };
    let (mut keeper, session) = started?;
    link.retry_forever();
    if let Some(crew) = session.role.coordinator() {
        crew.start(None);
    }
    tracing::info!("watching {}", session.work.dir().display());
    until_stopped(&keeper, linger, &mut stop, keeper.hurry()).await;
    Ok(finish(&mut keeper, &session, &mut stop).await.of_sidecar())
}

/// Waits for a signal, calls `hurry`, and gives the trainer the time for a last save.
pub(crate) async fn until_stopped(
    lookout: &impl Lookout,
    linger: Duration,
    stop: &mut Stop,
    hurry: impl Fn(),
) {
    let _ = stop.unless_requested(pending::<()>()).await;
    hurry();
    let last_save = async {
        sleep(linger).await;
        // A trainer that is not stopping may never be between saves for long.
        let _ = tokio::time::timeout(lookout.settle() * 2, lookout.until_no_save_moves()).await;
    };
    stop.within(Awaited::Processes, last_save).await;
}
