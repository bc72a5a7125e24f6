//! Stores a tree by itself, when only the files beside the newest checkpoint have changed.

use std::sync::Arc;
use std::time::Duration;

use ckptsync_store::{Draft, TreeUpload};
use tokio::time::sleep;

use super::state::UploadState;
use crate::hold::{Destination, Moment};
use crate::options::POLL_INTERVAL;
use crate::record::Patience;

/// When a checkpoint begins to wait, a revision has this long to commit what it has sent.
const GIVE_WAY_WITHIN: Duration = Duration::from_secs(1);

/// Stores the tree of `moment` while the trainer runs. It gives way to any checkpoint, and to the end.
pub(super) async fn send_between_checkpoints(
    state: &Arc<UploadState>,
    moment: Arc<Moment>,
    destination: Destination,
) {
    let gives_way = {
        let (state, was_hurried) = (state.clone(), state.is_hurried());
        move || {
            state.queue.lock().has_pending()
                || state.flags().is_ending
                || state.is_hurried() != was_hurried
        }
    };
    let upload = state.trees.upload(
        moment.clone(),
        Patience::for_revision_of(&moment),
        gives_way,
    );
    let is_in_the_way = async {
        while !state.queue.lock().has_pending() {
            sleep(POLL_INTERVAL).await;
        }
        sleep(GIVE_WAY_WITHIN).await;
    };
    tokio::select! {
        _ = send(state, &moment, destination, upload) => {}
        () = is_in_the_way => {}
    }
}

/// Stores the last tree of the run, if the store lacks it. Returns `false` if that has failed.
pub(crate) async fn send_last(state: &UploadState, patience: Patience) -> bool {
    let moment = state.trees.moments.current();
    match moment
        .destination()
        .filter(|_| moment.has_unsent_tree() && state.can_write())
    {
        Some(destination) => {
            send(
                state,
                &moment,
                destination,
                state.trees.upload(moment.clone(), patience, || false),
            )
            .await
        }
        None => true,
    }
}

async fn send(
    state: &UploadState,
    moment: &Moment,
    destination: Destination,
    upload: TreeUpload,
) -> bool {
    let (session, upload) = (
        &state.session,
        TreeUpload {
            is_required: true,
            ..upload
        },
    );
    let sent = match destination {
        Destination::Record => session.access.send_early_tree(&upload).await,
        Destination::Revision(id) => {
            // The origin stays, so that the disk that wrote the checkpoint may still upload a later one.
            let draft = Draft {
                tree: Some(upload),
                ..Draft::default()
            };
            session.access.revise(id, &draft, &[]).await.map(drop)
        }
    };
    if let Err(error) = &sent
        && !state.stop_if_replaced(error)
    {
        state.trees.postpone(moment, error);
    }
    sent.is_ok()
}
