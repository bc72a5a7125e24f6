//! The two tasks that prune and collect, on node 0.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_store::display::with_hint;
use ckptsync_store::{Checkpoint, Pruned};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::events;
use crate::options::POLL_INTERVAL;
use crate::trigger::Trigger;
use crate::upload::UploadState;

/// A failed pass is repeated after this long, unless a commit asks for one sooner.
const RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(crate) enum Pass {
    Prune,
    Collect,
}

pub(crate) struct Pruner {
    state: Arc<UploadState>,
    prune: Trigger,
    collect: Trigger,
    /// Held while a pass ends, so that two failures at once give one warning.
    ending: Mutex<()>,
}

impl Pruner {
    pub fn new(state: Arc<UploadState>) -> Self {
        Self {
            state,
            prune: Trigger::default(),
            collect: Trigger::default(),
            ending: Mutex::default(),
        }
    }

    /// Asks for a pass, and returns at once. A prune is always followed by a collection.
    pub fn request(&self, pass: Pass) {
        self.trigger(pass).request();
    }

    /// The task for one kind of pass. It never returns.
    pub async fn run(self: Arc<Self>, pass: Pass) -> Result<()> {
        loop {
            self.trigger(pass).begin(RETRY_AFTER).await;
            let result = match pass {
                _ if !self.state.can_write() => Ok(()),
                Pass::Prune => self.prune().await,
                Pass::Collect => self.collect().await,
            };
            if let Pass::Prune = pass {
                self.collect.request();
            }
            self.end(pass, result);
        }
    }

    /// Returns when all that was asked for has been done or has failed.
    pub async fn until_idle(&self) {
        self.prune.until_idle().await;
        self.collect.until_idle().await;
    }

    async fn collect(&self) -> Result<()> {
        while self.state.is_resuming_upload() {
            sleep(POLL_INTERVAL).await;
        }
        self.state.session.access.collect().await
    }

    async fn prune(&self) -> Result<()> {
        let (session, queue) = (&self.state.session, &self.state.queue);
        // Until those files are stored, the checkpoint before is the last that can be resumed from.
        // Their revision asks for the next pass.
        if queue.lock().newest_awaits_late_files() {
            return Ok(());
        }
        let is_unsettled = |listed: &Checkpoint| queue.lock().is_unsettled(listed);
        let Pruned { removed, failure } = session
            .access
            .prune(&session.options.policy, is_unsettled)
            .await?;
        if let Some(heartbeat) = &session.heartbeat {
            heartbeat.note_pruned(&removed);
        }
        let mut queue = queue.lock();
        queue.removed(&removed);
        for checkpoint @ Checkpoint { name, .. } in &removed {
            let which = if queue.has_stored(name) {
                "an older "
            } else {
                ""
            };
            let message = format_args!("removed {which}{name}");
            events::prune(session.store().location(), checkpoint, message);
        }
        failure.map_or(Ok(()), Err)
    }

    /// Warns when pruning begins to fail, and then not again until it has worked in between.
    fn end(&self, pass: Pass, result: Result<()>) {
        let failure = result.err().filter(|it| !self.state.stop_if_replaced(it));
        let _ending = self.ending.lock();
        match &failure {
            Some(error) if self.prune.has_failed() || self.collect.has_failed() => {
                tracing::debug!("{error}")
            }
            Some(error) => events::failure(format_args!(
                "cannot remove old checkpoints: {}; saving goes on, and pruning is tried again later",
                with_hint(error)
            )),
            None => {}
        }
        self.trigger(pass).end(failure.is_some());
    }

    fn trigger(&self, pass: Pass) -> &Trigger {
        match pass {
            Pass::Prune => &self.prune,
            Pass::Collect => &self.collect,
        }
    }
}
