//! `ckptsync watch`: the pipeline alone, beside a trainer that someone else has started.

use std::future::pending;
use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_store::{RunState, Store};
use ckptsync_sync::TransferContext;
use tokio::time::{sleep, timeout};

use crate::options::Options;
use crate::outcome::NOT_STORED;
use crate::pipeline::Pipeline;
use crate::restore::StartMode;
use crate::supervise::{Awaited, Cause, Grace, Requests};

/// Uploads checkpoints until `linger` after SIGTERM, and returns the exit status. It restores
/// nothing, and sets nothing aside.
///
/// This takes over the process's signals. `transfers` is the context that `store` uses.
pub async fn watch(
    options: Options,
    linger: Duration,
    store: &Store,
    transfers: &TransferContext,
) -> Result<u8> {
    let mut requests = Requests::from_signals(Grace::in_total(None)).await?;
    let settle = options.rules.settle();

    // A first signal does not interrupt the start, because DIR may already have checkpoints to store.
    let start = Pipeline::start(options, StartMode::Sidecar, store, transfers);
    let Some(pipeline) = requests.within(Awaited::Uploads, start).await.transpose()? else {
        return Ok(NOT_STORED);
    };
    requests.attach(&pipeline);
    tracing::info!("watching {}", pipeline.dir().display());

    if requests.unless_stopping(pending::<()>()).await != Err(Cause::TaskFailed) {
        let last_save = async {
            sleep(linger).await;
            // The limit is for a trainer that is not stopping, and may always be in the middle of a save.
            let _ = timeout(settle.saturating_mul(2), pipeline.wait_for_saves()).await;
        };
        requests.within(Awaited::Processes, last_save).await;
    }
    // A signal is the only way in which it ends, whatever has become of the trainer.
    Ok(requests
        .flush(&pipeline, RunState::Finished)
        .await
        .watch_status())
}
