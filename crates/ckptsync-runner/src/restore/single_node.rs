//! The start of `run` on a disk that holds whole checkpoints. DIR may be ahead of the store.

use std::collections::HashSet;
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_store::{Checkpoint, Current, DiskAge};
use ckptsync_tree::{Entry, TreeLog};
use ckptsync_watch::LocalCheckpoint;

use super::fetch::fetch_newest;
use super::plan::{self, History, Position};
use super::set_aside::set_aside_with_pointers;
use super::start_state::{StartState, newest, restored_names};
use crate::session::{Session, StoreAccess};

pub(super) async fn restore(session: &Arc<Session<impl StoreAccess>>) -> Result<StartState> {
    let (origin, unfinished_after_ns) = (&session.disk.origin, session.disk.unfinished_after_ns());
    let mut state = StartState::of(session, session.store().catalog().await?.checkpoints).await?;
    let is_ours = match newest(&state.checkpoints) {
        Some(newest) => {
            newest.origin.as_ref() == Some(origin) || has_had_tree_of(session, newest).await?
        }
        None => false,
    };
    let mut resumed = state.newest_position().filter(|_| is_ours);
    let mut history = match state.newest_position() {
        None => History::Empty,
        Some(newest) if is_ours => History::ThisDisk(newest),
        Some(_) => History::OtherDisk,
    };
    let mut found = state.scan(session).await?;

    let (mut restored_here, mut to_send_again) = (HashSet::new(), None);
    let is_ahead = plan::is_dir_ahead(
        &found.checkpoints,
        &history,
        |it| state.history_of(it, &history),
        unfinished_after_ns,
    );
    let has_newest = |newest: &Position| found.checkpoints.iter().any(|it| it.name == newest.name);
    let is_up_to_date = is_ahead || resumed.as_ref().is_some_and(has_newest);
    let mut spared = Vec::new();
    if is_ours {
        spared = later_than_the_store(session, &state, &found.checkpoints, &history);
        roll_back_inferred(session, &state.checkpoints, &found.checkpoints).await?;
    }
    if !is_ahead && let Some(restored) = fetch_newest(session, &spared).await? {
        let checkpoint = &restored.checkpoint;
        restored_here = restored_names(&restored);
        state = StartState::after_restore(session, state.checkpoints, &restored).await?;
        // A damaged checkpoint is restored only if DIR had the bytes that the store has lost.
        to_send_again = checkpoint.damaged.then(|| checkpoint.name.clone());
        found = state.scan(session).await?;
        let local = found
            .checkpoints
            .iter()
            .find(|it| it.name == checkpoint.name);
        let position = Position::of(checkpoint, local.map_or(i64::MIN, |it| it.mtime_ns));
        if let History::ThisDisk(newest) = &mut history {
            *newest = position.clone();
        }
        resumed = Some(position);
    }

    let mut kept = Vec::new();
    // A restore has put back every model, so a stored path that is still empty is a note that was emptied.
    let stored = state.stored.current.iter().flat_map(|it| &it.files);
    let stored: HashSet<&Key> = stored.map(|it| &it.path).collect();
    found.checkpoints.retain(|it| {
        !(plan::is_inferred(it) && it.bytes == 0 && it.members.iter().all(|it| stored.contains(it)))
    });
    for local in found.checkpoints {
        let resumed = resumed
            .as_ref()
            .filter(|_| !restored_here.contains(&local.name))
            .map(|it| state.position_in(&local.trial, it));
        let history = state.history_of(&local, &history);
        match plan::reason_to_set_aside(&local, resumed.as_ref(), &history, unfinished_after_ns) {
            Some(reason) => {
                let (work, pointers) = (&session.work, &found.pointers);
                set_aside_with_pointers(work, &local, &reason, pointers, &restored_here)?;
            }
            None => kept.push(local),
        }
    }
    state.skip_older(origin, &kept, &history, &restored_here);
    // On a new disk, the user has put such a checkpoint there, and it has no files of its own.
    let is_later = |local| {
        plan::is_ahead(local, &state.history_of(local, &history)) && plan::is_resumable(local)
    };
    let disk = match is_ahead || (!session.disk.is_new && kept.iter().any(is_later)) {
        true => DiskAge::Ahead,
        false => DiskAge::Unknown,
    };
    // Without a tree, what is missing on the disk that wrote the store has been deleted there.
    if !state
        .restore_tree(session, &Vec::from_iter(restored_here), disk)
        .await?
        && !is_up_to_date
    {
        state.restore_mirrored_files(session).await?;
    }
    if let Some(name) = to_send_again {
        tracing::warn!("the store's {name} is damaged, so the one here is sent again");
        state.stored.names.remove(&name);
        state.committed_here.retain(|other| *other != name);
    }
    Ok(state)
}

/// What a restore must not undo on the disk that has written the store, although something else in DIR
/// needs one.
fn later_than_the_store(
    session: &Session<impl StoreAccess>,
    state: &StartState,
    locals: &[LocalCheckpoint],
    history: &History,
) -> Vec<Key> {
    let (after_ns, mut spared) = (session.disk.unfinished_after_ns(), Vec::new());
    let newest = Current::among(&state.checkpoints)
        .into_iter()
        .filter(|it| it.is_newest);
    for Current {
        checkpoint, trial, ..
    } in newest
    {
        let own = Vec::from_iter(
            locals
                .iter()
                .filter(|it| it.trial.as_str() == trial)
                .cloned(),
        );
        let history = own.first().map(|it| state.history_of(it, history));
        let history = history.unwrap_or(History::OtherDisk);
        let is_successor = |it: &LocalCheckpoint| {
            !it.is_companion
                && it.name != checkpoint.name
                && plan::is_ahead(it, &history)
                && plan::why_unfinished(it, after_ns).is_none()
        };
        if !trial.is_empty() && plan::is_dir_ahead(&own, &history, |_| history.clone(), after_ns) {
            spared.push(own[0].trial.clone());
        } else if !checkpoint.lineage.is_inferred() {
            spared.extend(
                own.iter()
                    .any(is_successor)
                    .then(|| checkpoint.name.clone()),
            );
        } else if !locals.iter().any(plan::is_inferred) {
            // No save is under way, so these were changed like any other small file.
            let saves = state
                .stored
                .current
                .iter()
                .filter(|it| it.name == checkpoint.name);
            let is_changed = |stored: &&Entry| {
                let now = Entry::read(session.work.dir(), &stored.path).ok().flatten();
                stored.is_file()
                    && now.is_some_and(|it| {
                        it.stamp.mtime_ns > stored.stamp.mtime_ns && it.stamp.size > 0
                    })
            };
            spared.extend(
                saves
                    .flat_map(|it| &it.files)
                    .filter(is_changed)
                    .map(|it| it.path.clone()),
            );
        }
    }
    spared
}

/// Puts back the last inferred save of each trial in which the next one is unfinished.
async fn roll_back_inferred(
    session: &Session<impl StoreAccess>,
    stored: &[Checkpoint],
    locals: &[LocalCheckpoint],
) -> Result<()> {
    let after_ns = session.disk.unfinished_after_ns();
    let is_unfinished = |it: &&LocalCheckpoint| {
        plan::is_inferred(it) && plan::why_unfinished(it, after_ns).is_some()
    };
    let trials: HashSet<&str> = locals
        .iter()
        .filter(is_unfinished)
        .map(|it| it.trial.as_str())
        .collect();
    let current = Current::among(stored)
        .into_iter()
        .filter(|it| it.is_newest && trials.contains(it.trial));
    let saves = Vec::from_iter(
        current
            .map(|it| it.checkpoint)
            .filter(|it| it.lineage.is_inferred()),
    );
    match newest(stored).filter(|_| !saves.is_empty()) {
        Some(newest) => {
            session
                .store()
                .roll_back(&saves, newest, &session.work)
                .await
        }
        None => Ok(()),
    }
}

/// Whether DIR has been restored to `checkpoint`, so that whatever it holds now has grown from that.
async fn has_had_tree_of(
    session: &Session<impl StoreAccess>,
    checkpoint: &Checkpoint,
) -> Result<bool> {
    let (id, log) = (
        session.store().tree_id(checkpoint, 0).await?,
        TreeLog::open(&session.work)?,
    );
    Ok(id.is_some_and(|id| log.contains(id)))
}
