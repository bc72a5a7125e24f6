//! Files that another node has finished only after their checkpoint was committed.

use std::future::pending;

use ckptsync_core::ErrorKind;
use ckptsync_store::Draft;
use ckptsync_store::display::with_hint;
use tokio::time::{Instant, sleep_until};

use crate::events;
use crate::keeper::Shared;
use crate::queue::LONGEST_PAUSE;

/// When to try next: a failure puts it off.
pub(crate) struct Turn(Instant);

impl Turn {
    pub fn now() -> Self {
        Self(Instant::now())
    }

    pub async fn send_if_due(&mut self, shared: &Shared) {
        if self.0 <= Instant::now() && !send(shared).await {
            self.0 = Instant::now() + LONGEST_PAUSE / 4;
        }
    }

    /// Returns when there are late files, and it is time to try.
    pub async fn until_due(&self, shared: &Shared) {
        let crew = shared.session.role.coordinator();
        let Some(crew) = crew.filter(|_| !shared.pace().is_replaced) else {
            return pending().await;
        };
        sleep_until(self.0).await;
        while crew.newest_with_late_files().is_none() {
            crew.late_files_reported().await;
        }
    }
}

/// Revises each checkpoint that has any, and returns whether none is left.
async fn send(shared: &Shared) -> bool {
    let session = &shared.session;
    let draft = Draft {
        origin: Some(session.notes.origin.clone()),
        ..Draft::default()
    };
    while let Some(id) = session
        .role
        .coordinator()
        .and_then(|crew| crew.newest_with_late_files())
    {
        match session.role.revise(id, &draft, &[]).await {
            Ok(checkpoint) => {
                let message = format_args!("saved late files with {}", checkpoint.name);
                events::revision(session.store().location(), &checkpoint, message);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => tracing::debug!("{error}"),
            Err(error) => {
                if !shared.note_if_replaced(&error) {
                    events::setback(format_args!(
                        "cannot save late files: {}",
                        with_hint(&error)
                    ));
                }
                return false;
            }
        }
    }
    true
}

/// As [`send`], once every node has said that no more will come.
pub(crate) async fn send_last(shared: &Shared) -> bool {
    if let Some(crew) = shared.session.role.coordinator()
        && let Err(error) = crew.close().await
    {
        tracing::warn!("cannot tell whether another node has late files: {error}");
    }
    send(shared).await
}
