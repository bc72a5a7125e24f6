//! The start of `run` on a disk that holds only one node's part of each checkpoint.
//!
//! A part that is later than the store may lack the other nodes' parts, or come from a different
//! attempt of the job than theirs. So the nodes resume only from the store.

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::DiskAge;
use ckptsync_tree::TreeLog;
use ckptsync_watch::{LocalCheckpoint, Verdict};

use super::fetch::fetch_newest;
use super::plan::{self, Position};
use super::set_aside::set_aside_with_pointers;
use super::start_state::{StartState, restored_names};
use crate::session::{Session, StoreAccess};

/// Restores what all nodes resume from, and sets aside anything later.
pub(super) async fn restore(session: &Arc<Session<impl StoreAccess>>) -> Result<StartState> {
    let since_ns = session.disk.multi_node_since_ns();
    if session.node().rank == 0 && since_ns.is_none() {
        refuse_to_discard_local_work(session).await?;
    }
    let mut restored = fetch_newest(session, &[]).await?;
    let restored_here = restored.as_ref().map(restored_names).unwrap_or_default();
    let mut state = match &mut restored {
        None => StartState::of(session, Vec::new()).await?,
        Some(restored) => {
            // It cannot be uploaded again as on one node, since the other nodes do not hold it.
            restored.checkpoint.damaged = false;
            let checkpoints = session.access.checkpoints(restored).await?;
            StartState::after_restore(session, checkpoints, restored).await?
        }
    };

    let found = state.scan(session).await?;
    let is_restored =
        |local: &LocalCheckpoint| local.members.iter().any(|it| restored_here.contains(it));
    let is_committed = |local: &LocalCheckpoint| is_restored(local) && !local.is_companion;
    let committed = found.checkpoints.iter().filter(|it| is_committed(it));
    let mtime_ns = committed.map(|it| it.mtime_ns).max().unwrap_or(i64::MAX);
    let resumed = restored
        .as_ref()
        .map(|it| Position::of(&it.checkpoint, mtime_ns));
    for local in found.checkpoints {
        let reason = plan::reason_to_set_aside_part(&local, resumed.as_ref(), since_ns);
        if let Some(reason) = reason.filter(|_| !is_restored(&local)) {
            let (work, pointers) = (&session.work, &found.pointers);
            // The other files may have been written with this save, so they go back too.
            if matches!(local.verdict, Verdict::Finished(_)) {
                TreeLog::open(work)?.clear()?;
            }
            set_aside_with_pointers(work, &local, &reason, pointers, &restored_here)?;
            continue;
        }
        if is_committed(&local) {
            state.committed_here.push(local.name.clone());
        }
        state.stored.names.insert(local.name);
    }
    if !state
        .restore_tree(session, &Vec::from_iter(restored_here), DiskAge::Unknown)
        .await?
    {
        state.restore_mirrored_files(session).await?;
    }
    session.disk.set_multi_node(session.access.nodes() > 1)?;
    Ok(state)
}

/// A job that has trained without ckptsync so far must not start afresh because the store is empty.
async fn refuse_to_discard_local_work(session: &Arc<Session<impl StoreAccess>>) -> Result<()> {
    if !session.store().catalog().await?.checkpoints.is_empty() {
        return Ok(());
    }
    let empty = StartState::of(session, Vec::new()).await?;
    let mut found = empty.scan(session).await?.checkpoints.into_iter();
    let is_work =
        |it: &LocalCheckpoint| matches!(it.verdict, Verdict::Finished(_)) && plan::is_resumable(it);
    let Some(LocalCheckpoint { name, .. }) = found.rfind(is_work) else {
        return Ok(());
    };
    let (store, path) = (session.store().location(), session.work.dir().join(&name));
    let message =
        format!("node 0 has {name}, and {store} is empty: nodes resume only from the store");
    Err(Error::new(ErrorKind::Invalid, message).with_hint(format!(
        "gather every node's part of it in one place and run `ckptsync save {} {store}`, or move it away",
        path.display()
    )))
}
