//! The start on a disk that holds only one node's part of each checkpoint. What it has beyond the
//! store may lack other parts, or be of another attempt than theirs, so only the store counts.

use std::sync::Arc;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_watch::{LocalCheckpoint, Scan, Stored, TrainerState, Verdict, scan};

use super::plan::{self, History};
use super::{Outset, look, mark, names_of, restore, set_aside_with_pointers};
use crate::session::{Role, Session};

/// Restores what all nodes resume from, and moves anything later out of the trainer's sight.
pub(crate) async fn together(session: &Arc<Session<impl Role>>) -> Result<Outset> {
    let since_ns = session.notes.among_nodes_since_ns();
    if session.node().rank == 0 && since_ns.is_none() {
        refuse_to_start_afresh(session).await?;
    }
    let mut restored = restore(session).await?;
    let restored_names = restored.as_ref().map(names_of).unwrap_or_default();
    let mut outset = match &mut restored {
        None => Outset::of(session, Vec::new()).await?,
        Some(restored) => {
            // The other nodes hold no parts of it, so it cannot be sent again.
            restored.checkpoint.damaged = false;
            let checkpoints = session.role.checkpoints(restored).await?;
            Outset::after(session, checkpoints, restored).await?
        }
    };

    let Scan {
        checkpoints,
        pointers,
        ..
    } = look(session, &outset).await?;
    let is_restored =
        |local: &LocalCheckpoint| local.members.iter().any(|it| restored_names.contains(it));
    let mtimes = checkpoints
        .iter()
        .filter(|it| is_restored(it) && !it.is_companion);
    let mtime_ns = mtimes.map(|local| local.mtime_ns).max().unwrap_or(i64::MAX);
    let resumed = restored.as_ref().map(|it| mark(&it.checkpoint, mtime_ns));
    let mut kept = Vec::new();
    for local in checkpoints {
        let is_of_an_attempt = since_ns.is_some_and(|since| local.mtime_ns >= since);
        let is_stray = match &resumed {
            None => is_of_an_attempt || is_resumable(&local),
            Some(resumed) => {
                (is_of_an_attempt && local.step.is_none())
                    || plan::outranks(&local, resumed, &History::Foreign)
            }
        };
        let reason = match plan::flaw(&local, i64::MAX) {
            _ if is_restored(&local) => None,
            Some(flaw) => Some(format!("is not finished ({flaw})")),
            None => is_stray.then(|| "was not committed by all nodes".to_owned()),
        };
        match reason {
            Some(reason) => {
                set_aside_with_pointers(&session.work, &local, &reason, &pointers, &restored_names)?
            }
            None => kept.push(local),
        }
    }
    outset
        .stored
        .names
        .extend(kept.iter().map(|local| local.name.clone()));
    let is_committed = |local: &LocalCheckpoint| is_restored(local) && !local.is_companion;
    outset.committed_here = kept
        .into_iter()
        .filter(is_committed)
        .map(|it| it.name)
        .collect();
    outset.restore_files(session, true).await?;
    session.notes.set_among_nodes(session.role.nodes() > 1)?;
    Ok(outset)
}

fn is_resumable(local: &LocalCheckpoint) -> bool {
    !local.is_companion || local.says_latest
}

/// A job that has trained without ckptsync so far must not lose that work to an empty store.
async fn refuse_to_start_afresh(session: &Arc<Session<impl Role>>) -> Result<()> {
    if !session.store().catalog().await?.checkpoints.is_empty() {
        return Ok(());
    }
    let (dir, rules) = (session.work.dir().to_owned(), session.options.rules.clone());
    let look = move || {
        Ok(scan(
            &dir,
            &rules,
            TrainerState::Unwatched,
            &Stored::default(),
        ))
    };
    let mut found = ckptsync_sync::blocking(look).await?.checkpoints.into_iter();
    let is_whole = |local: &LocalCheckpoint| matches!(local.verdict, Verdict::Finished(_));
    let name: Option<Key> = found
        .rfind(|it| is_whole(it) && is_resumable(it))
        .map(|it| it.name);
    let Some(name) = name else {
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
