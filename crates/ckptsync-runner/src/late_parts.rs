//! Files that another node has finished only after their checkpoint was committed.

use std::future::pending;

use ckptsync_core::ErrorKind;
use ckptsync_store::Draft;
use ckptsync_store::words::with_hint;
use tokio::time::{Instant, sleep_until};

use crate::events;
use crate::keeper::Shared;

/// Revises each checkpoint that has any, and returns whether none is left.
pub(crate) async fn send(shared: &Shared) -> bool {
    let session = &shared.session;
    let draft = Draft {
        origin: Some(session.notes.origin.clone()),
        ..Draft::default()
    };
    while let Some(id) = session.role.crew().and_then(|crew| crew.late()) {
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
    if let Some(crew) = shared.session.role.crew()
        && let Err(error) = crew.close().await
    {
        tracing::warn!("cannot tell whether another node has late files: {error}");
    }
    send(shared).await
}

/// Returns when there are any, and it is time to try.
pub(crate) async fn until_due(shared: &Shared, not_before: Instant) {
    let Some(crew) = shared
        .session
        .role
        .crew()
        .filter(|_| !shared.pace().is_replaced)
    else {
        return pending().await;
    };
    sleep_until(not_before).await;
    while crew.late().is_none() {
        crew.late_came().await;
    }
}
