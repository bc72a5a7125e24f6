//! Brings DIR to where the trainer should resume from.

mod plan;
mod together;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_store::{Checkpoint, Restored, display};
use ckptsync_sync::blocking;
use ckptsync_tree::{Entry, WorkDir, nanos};
use ckptsync_watch::{Evidence, LocalCheckpoint, Scan, Stored, TrainerState, Verdict, scan};
use tokio::time::Instant;

use crate::events;
use crate::session::{Role, Session};
use plan::{History, Mark};
pub(crate) use together::together;

/// How things stand when watching begins.
pub(crate) struct Outset {
    /// What the store holds, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// What in DIR is not to be uploaded.
    pub stored: Stored,
    /// The local checkpoints that are certainly those in the store, oldest first.
    pub committed_here: Vec<Key>,
    /// The other files that were just restored, and so need not be sent back.
    pub restored_files: Vec<Key>,
    /// What is known of the process that wrote the rest.
    pub trainer: TrainerState,
    /// Whether this node wrote any of the newest checkpoint.
    pub has_part: bool,
    /// Parts beyond the store that are not uploaded, since they may be of an earlier attempt.
    pub withheld: Vec<Key>,
}

/// For `run`: restores, and moves out of the trainer's sight whatever it should not resume from.
pub(crate) async fn prepare(session: &Arc<Session>) -> Result<Outset> {
    if session.role.nodes() > 1 || session.notes.among_nodes_since_ns().is_some() {
        return together(session).await;
    }
    let (mut outset, mut history) = read_store(session).await?;
    let doubt_after_ns = session.notes.doubt_after_ns();
    let mut found = look(session, &outset).await?;
    let (mut restored_names, mut to_send_again) = (HashSet::new(), None);
    let mut resumed = match &history {
        History::Ours(newest) => Some(newest.clone()),
        History::Empty | History::Foreign => None,
    };
    if !plan::leads_the_store(&found.checkpoints, &history, doubt_after_ns)
        && let Some(restored) = restore(session).await?
    {
        let checkpoint = &restored.checkpoint;
        restored_names = names_of(&restored);
        outset = Outset::after(session, outset.checkpoints, &restored).await?;
        // DIR had the bytes that the store has lost.
        to_send_again = checkpoint.damaged.then(|| checkpoint.name.clone());
        found = look(session, &outset).await?;
        let local = found
            .checkpoints
            .iter()
            .find(|local| local.name == checkpoint.name);
        let mark = mark(checkpoint, local.map_or(i64::MIN, |local| local.mtime_ns));
        if let History::Ours(newest) = &mut history {
            *newest = mark.clone();
        }
        resumed = Some(mark);
    }

    let mut kept = Vec::new();
    for local in found.checkpoints {
        let is_spared = restored_names.contains(&local.name) || plan::is_ahead(&local, &history);
        let rival = resumed
            .as_ref()
            .filter(|resumed| !is_spared && plan::outranks(&local, resumed, &history));
        let reason = match (plan::flaw(&local, doubt_after_ns), rival) {
            (Some(flaw), _) => format!("is not finished ({flaw})"),
            (None, Some(resumed)) => format!("does not follow from the store's {}", resumed.name),
            (None, None) => {
                kept.push(local);
                continue;
            }
        };
        set_aside_with_pointers(
            &session.work,
            &local,
            &reason,
            &found.pointers,
            &restored_names,
        )?;
    }
    outset.settle(session, &kept, &history, &restored_names);
    outset
        .restore_files(session, !restored_names.is_empty())
        .await?;
    if let Some(name) = to_send_again {
        tracing::warn!("the store's {name} is damaged, so the one here is sent again");
        outset.stored.names.remove(&name);
        outset.committed_here.retain(|other| *other != name);
    }
    Ok(outset)
}

/// For `watch`: the trainer is at work in DIR already, so nothing there is touched.
pub(crate) async fn join(session: &Arc<Session<impl Role>>) -> Result<Outset> {
    let (mut outset, mut history) = read_store(session).await?;
    outset.trainer = TrainerState::Running;
    if let Some(newest) = newest(&outset.checkpoints) {
        history = History::Ours(mark(newest, own_mtime(newest, &outset.stored.files)));
    }
    let mut found = look(session, &outset).await?.checkpoints;
    found.retain(|local| matches!(local.verdict, Verdict::Finished(_)));
    // Each node's may be of another attempt.
    if session.notes.among_nodes_since_ns().is_some() {
        for local in found.iter().filter(|it| plan::is_ahead(it, &history)) {
            let name = &local.name;
            tracing::warn!("{name} is not uploaded: it was here before the nodes met");
            outset.withheld.push(name.clone());
        }
        history = History::Foreign;
    }
    session.notes.set_among_nodes(session.role.nodes() > 1)?;
    let behind = found.iter().rfind(|local| {
        local.verdict != Verdict::Finished(Evidence::Stored) && !plan::is_ahead(local, &history)
    });
    if let (Some(local), History::Ours(newest)) = (behind, &history) {
        tracing::warn!(
            "{} and earlier checkpoints are not uploaded: the store already has {}",
            local.name,
            newest.name
        );
    }
    outset.settle(session, &found, &history, &HashSet::new());
    Ok(outset)
}

impl Outset {
    /// From what the store holds alone.
    async fn of(session: &Session<impl Role>, checkpoints: Vec<Checkpoint>) -> Result<Self> {
        let (mut stored, mut has_part) = (Stored::default(), false);
        if let Some(newest) = newest(&checkpoints) {
            // A numbered name stands for one checkpoint, so the old ones need not be read again.
            let numbered = checkpoints
                .iter()
                .filter(|it| !it.damaged && it.step.is_some() && it.name != newest.name);
            stored.names = numbered.map(|checkpoint| checkpoint.name.clone()).collect();
            stored.newest = Some(newest.name.clone());
            let entries = session.store().entries(newest, &session.node()).await?;
            (stored.files, stored.other_nodes, has_part) =
                (entries.own, entries.others, entries.has_part);
        }
        Ok(Self {
            checkpoints,
            stored,
            committed_here: Vec::new(),
            restored_files: Vec::new(),
            trainer: TrainerState::Unwatched,
            has_part,
            withheld: Vec::new(),
        })
    }

    /// From what the store listed, and what the restore has shown.
    async fn after(
        session: &Session<impl Role>,
        mut checkpoints: Vec<Checkpoint>,
        restored: &Restored,
    ) -> Result<Self> {
        let resumed = &restored.checkpoint;
        // A fall-back has shown the later ones, and this one's later revisions, to be damaged.
        for listed in checkpoints.iter_mut().filter(|it| it.id >= resumed.id) {
            match listed.id == resumed.id {
                true => *listed = resumed.clone(),
                false => listed.damaged = true,
            }
        }
        let mut outset = Self::of(session, checkpoints).await?;
        outset.stored.names.extend(names_of(restored));
        Ok(outset)
    }

    async fn restore_files(
        &mut self,
        session: &Session<impl Role>,
        is_newest_restored: bool,
    ) -> Result<()> {
        let (store, work, node) = (session.store(), &session.work, session.node());
        let had_nodes = newest(&self.checkpoints).is_some_and(|newest| newest.nodes > 1);
        self.restored_files = match node.count > 1 || had_nodes {
            true => store.restore_files_of(node.rank, work).await?,
            false => store.restore_files(work).await?,
        };
        // A checkpoint from `save` may have any name, and then looks like other files.
        let of_newest = self.stored.files.iter().chain(&self.stored.other_nodes);
        let of_newest = of_newest.filter(|_| is_newest_restored);
        self.restored_files
            .extend(of_newest.map(|entry| entry.path.clone()));
        Ok(())
    }

    /// Takes each of `locals` that is not to be uploaded for stored.
    fn settle(
        &mut self,
        session: &Session<impl Role>,
        locals: &[LocalCheckpoint],
        history: &History,
        restored: &HashSet<Key>,
    ) {
        let ours = self
            .checkpoints
            .iter()
            .filter(|it| !it.damaged && it.origin.as_ref() == Some(&session.notes.origin));
        let ours: HashMap<_, _> = ours.map(|it| (&it.name, it)).collect();
        let is_whole = |local: &&LocalCheckpoint| matches!(local.verdict, Verdict::Finished(_));
        for local in locals
            .iter()
            .filter(is_whole)
            .filter(|local| !plan::is_ahead(local, history))
        {
            self.stored.names.insert(local.name.clone());
            let is_as_committed = ours
                .get(&local.name)
                .is_some_and(|it| !has_grown(local, it));
            let is_committed = local.verdict == Verdict::Finished(Evidence::Stored)
                && (is_as_committed || restored.contains(&local.name));
            self.committed_here
                .extend(is_committed.then(|| local.name.clone()));
        }
    }
}

/// All in DIR that is as the restore left it.
fn names_of(restored: &Restored) -> HashSet<Key> {
    let checkpoints = [&restored.checkpoint].into_iter().chain(&restored.best);
    let names = checkpoints.map(|checkpoint| &checkpoint.name);
    names.chain(&restored.paths).cloned().collect()
}

/// Whether something was put into `local` after its commit.
fn has_grown(local: &LocalCheckpoint, committed: &Checkpoint) -> bool {
    local.bytes > committed.bytes || local.mtime_ns > nanos(committed.created)
}

async fn read_store(session: &Session<impl Role>) -> Result<(Outset, History)> {
    let outset = Outset::of(session, session.store().catalog().await?.checkpoints).await?;
    let history = match newest(&outset.checkpoints) {
        None => History::Empty,
        Some(newest) if newest.origin.as_ref() == Some(&session.notes.origin) => {
            History::Ours(mark(newest, own_mtime(newest, &outset.stored.files)))
        }
        Some(_) => History::Foreign,
    };
    Ok((outset, history))
}

pub(crate) fn newest(checkpoints: &[Checkpoint]) -> Option<&Checkpoint> {
    checkpoints.iter().rfind(|checkpoint| !checkpoint.damaged)
}

fn mark(checkpoint: &Checkpoint, mtime_ns: i64) -> Mark {
    let (name, step) = (checkpoint.name.clone(), checkpoint.step);
    Mark {
        name,
        step,
        mtime_ns,
    }
}

/// When its save began. Companions and late files may be newer than the next checkpoint.
fn own_mtime(checkpoint: &Checkpoint, entries: &[Entry]) -> i64 {
    let is_own = |entry: &&Entry| {
        entry.is_file() && entry.path.as_str().starts_with(checkpoint.name.as_str())
    };
    let mtimes = entries
        .iter()
        .filter(is_own)
        .map(|entry| entry.stamp.mtime_ns);
    mtimes.min().unwrap_or(i64::MIN)
}

async fn look(session: &Arc<Session<impl Role>>, outset: &Outset) -> Result<Scan> {
    let (session, stored, trainer) = (session.clone(), outset.stored.clone(), outset.trainer);
    blocking(move || {
        Ok(scan(
            session.work.dir(),
            &session.options.rules,
            trainer,
            &stored,
        ))
    })
    .await
}

async fn restore(session: &Session<impl Role>) -> Result<Option<Restored>> {
    let started = Instant::now();
    let restored = session.role.resume(&session.work, &session.node()).await?;
    if let Some(
        restored @ Restored {
            checkpoint,
            best,
            fetched,
            ..
        },
    ) = &restored
    {
        let best = best
            .as_ref()
            .map(|best| format!(" and its best, {}", best.name));
        let transfer = match fetched {
            0 => "already in place".to_owned(),
            _ => display::transfer(*fetched, started.elapsed()),
        };
        let (name, best) = (&checkpoint.name, best.unwrap_or_default());
        let message = format_args!("restored {name}{best} ({transfer})");
        events::restore(
            session.store().location(),
            restored,
            started.elapsed(),
            message,
        );
    }
    Ok(restored)
}

/// Moves `local`, and the `pointers` that name it and were not just `restored`.
fn set_aside_with_pointers(
    work: &WorkDir,
    local: &LocalCheckpoint,
    reason: &str,
    pointers: &[(Key, Option<Key>)],
    restored: &HashSet<Key>,
) -> Result<()> {
    set_aside(work, &local.members, &local.name, reason)?;
    for (pointer, target) in pointers {
        if target.as_ref() == Some(&local.name) && !restored.contains(pointer) {
            let reason = format!("names {}", local.name);
            set_aside(work, std::slice::from_ref(pointer), pointer, &reason)?;
        }
    }
    Ok(())
}

/// Moves `paths` to the work folder, and says that `name` was moved because it `reason`.
pub(crate) fn set_aside(work: &WorkDir, paths: &[Key], name: &Key, reason: &str) -> Result<()> {
    let mut places = Vec::new();
    for path in paths
        .iter()
        .filter(|path| work.dir().join(path).symlink_metadata().is_ok())
    {
        places.push(work.set_aside(path)?.display().to_string());
    }
    if !places.is_empty() {
        tracing::warn!("{name} {reason}: set aside as {}", places.join(", "));
    }
    Ok(())
}
