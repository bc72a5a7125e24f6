//! Adds the files that another node finished only after their checkpoint was committed.

use std::future::pending;
use std::time::Duration;

use ckptsync_core::ErrorKind;
use ckptsync_store::display::with_hint;
use ckptsync_store::nodes::Coordinator;
use tokio::time::{Instant, sleep_until};

use super::state::UploadState;
use crate::events;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(15);

/// Keeps late files that cannot be stored from taking every turn of the uploader.
pub(super) struct RetryTimer(Instant);

impl RetryTimer {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    /// Whether a node has late files, and it is time to try them.
    pub fn is_due(&self, state: &UploadState) -> bool {
        let late = coordinator(state).and_then(Coordinator::newest_with_late_files);
        late.is_some() && self.0 <= Instant::now()
    }

    pub async fn until_due(&self, state: &UploadState) {
        let Some(coordinator) = coordinator(state) else {
            return pending().await;
        };
        sleep_until(self.0).await;
        while coordinator.newest_with_late_files().is_none() {
            coordinator.late_files_reported().await;
        }
    }

    pub async fn send(&mut self, state: &UploadState) {
        if !send_reported(state).await {
            self.0 = Instant::now() + PAUSE_AFTER_FAILURE;
        }
    }
}

/// Asks every node for its last late files, stores them, and returns whether all are stored.
pub(crate) async fn send_last(state: &UploadState) -> bool {
    if let Some(coordinator) = coordinator(state)
        && let Err(error) = coordinator.close().await
    {
        tracing::warn!("cannot tell whether another node has late files: {error}");
    }
    send_reported(state).await
}

/// Revises each checkpoint for which late files have been reported, and returns whether none is left.
async fn send_reported(state: &UploadState) -> bool {
    let writer = &state.session.access;
    while let Some(id) = writer
        .coordinator()
        .and_then(Coordinator::newest_with_late_files)
    {
        match writer.add_late_files(id).await {
            Ok(None) => {}
            Ok(Some(checkpoint)) => {
                let message = format_args!("saved late files with {}", checkpoint.name);
                events::revision(writer.store().location(), &checkpoint, message);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => tracing::debug!("{error}"),
            Err(error) if state.stop_if_replaced(&error) => return false,
            Err(error) => {
                events::failure(format_args!(
                    "cannot save late files: {}",
                    with_hint(&error)
                ));
                return false;
            }
        }
    }
    true
}

/// The coordinator, for as long as there is any point in asking the other nodes.
fn coordinator(state: &UploadState) -> Option<&Coordinator> {
    let is_useful = state.can_write() && !state.flags().has_lost_a_node;
    state.session.access.coordinator().filter(|_| is_useful)
}
