//! What the store and DIR hold when watching begins.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_store::{Checkpoint, Restored, RestoredTree};
use ckptsync_sync::blocking;
use ckptsync_tree::{Entry, Stamp, nanos};
use ckptsync_watch::{Evidence, LocalCheckpoint, Scan, Stored, TrainerState, Verdict, scan};

use super::plan::{self, History, Position};
use crate::session::{Session, StoreAccess};

pub(crate) struct StartState {
    /// What the store holds, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// What in DIR is not to be uploaded.
    pub stored: Stored,
    /// The local checkpoints that are certainly the same as those in the store, oldest first.
    pub committed_here: Vec<Key>,
    /// This node's companions of the newest checkpoint.
    pub companions: Vec<Key>,
    /// The store's tree, if it has one.
    pub tree: Option<RestoredTree>,
    /// The files that were just restored from `files/`, and so need not be sent back there.
    pub restored_files: Vec<(Key, Stamp)>,
    /// What is known about the process that wrote the rest of DIR.
    pub trainer: TrainerState,
    /// Whether this node wrote any file of the newest checkpoint.
    pub has_part: bool,
    /// This node's parts of checkpoints that are later than the store's newest. They are not
    /// uploaded, because the other nodes' parts may be from a different attempt of the job.
    pub withheld: Vec<Key>,
}

impl StartState {
    /// The state that follows from the store's `checkpoints` alone.
    pub(super) async fn of(
        session: &Session<impl StoreAccess>,
        checkpoints: Vec<Checkpoint>,
    ) -> Result<Self> {
        let (mut stored, mut has_part, mut companions) = (Stored::default(), false, Vec::new());
        if let Some(newest) = newest(&checkpoints) {
            // A numbered name is not reused, so the older manifests' files need not be compared.
            let numbered = checkpoints
                .iter()
                .filter(|it| !it.damaged && it.step.is_some() && it.name != newest.name);
            stored.names = numbered.map(|checkpoint| checkpoint.name.clone()).collect();
            stored.newest = Some(newest.name.clone());
            let entries = session.store().entries(newest, &session.node()).await?;
            (stored.files, stored.other_nodes, has_part) =
                (entries.own, entries.others, entries.has_part);
            companions = entries.companions;
        }
        Ok(Self {
            checkpoints,
            stored,
            committed_here: Vec::new(),
            companions,
            tree: None,
            restored_files: Vec::new(),
            trainer: TrainerState::Unwatched,
            has_part,
            withheld: Vec::new(),
        })
    }

    /// The state that follows from the store's `checkpoints` and from what a restore has found.
    pub(super) async fn after_restore(
        session: &Session<impl StoreAccess>,
        mut checkpoints: Vec<Checkpoint>,
        restored: &Restored,
    ) -> Result<Self> {
        let resumed = &restored.checkpoint;
        // If the restore fell back, the later checkpoints and this one's later revisions are damaged.
        for listed in checkpoints.iter_mut().filter(|it| it.id >= resumed.id) {
            match listed.id == resumed.id {
                true => *listed = resumed.clone(),
                false => listed.damaged = true,
            }
        }
        let mut state = Self::of(session, checkpoints).await?;
        state.stored.names.extend(restored_names(restored));
        Ok(state)
    }

    /// The position of the store's newest checkpoint, with the time at which its save began.
    pub(super) fn newest_position(&self) -> Option<Position> {
        let newest = newest(&self.checkpoints)?;
        // Companions and late files are left out, since they may be newer than the next checkpoint.
        let is_own = |entry: &&Entry| {
            entry.is_file() && entry.path.as_str().starts_with(newest.name.as_str())
        };
        let own = self.stored.files.iter().filter(is_own);
        let mtime_ns = own.map(|entry| entry.stamp.mtime_ns).min();
        Some(Position::of(newest, mtime_ns.unwrap_or(i64::MIN)))
    }

    /// Finds the checkpoints that are in DIR now.
    pub(super) async fn scan(&self, session: &Arc<Session<impl StoreAccess>>) -> Result<Scan> {
        let (session, stored, trainer) = (session.clone(), self.stored.clone(), self.trainer);
        let rules = session.options.rules.clone();
        blocking(move || Ok(scan(session.work.dir(), &rules, trainer, &stored))).await
    }

    /// Marks the finished `locals` that are not ahead of the store, so that they are not uploaded.
    pub(super) fn skip_older(
        &mut self,
        origin: &str,
        locals: &[LocalCheckpoint],
        history: &History,
        restored: &HashSet<Key>,
    ) {
        let is_ours = |it: &&Checkpoint| !it.damaged && it.origin.as_deref() == Some(origin);
        let ours = self.checkpoints.iter().filter(is_ours);
        let ours: HashMap<_, _> = ours.map(|it| (&it.name, it)).collect();
        let is_older = |local: &&LocalCheckpoint| {
            matches!(local.verdict, Verdict::Finished(_)) && !plan::is_ahead(local, history)
        };
        for local in locals.iter().filter(is_older) {
            self.stored.names.insert(local.name.clone());
            let is_unchanged = ours
                .get(&local.name)
                .is_some_and(|it| !has_grown(local, it));
            if local.verdict == Verdict::Finished(Evidence::Stored)
                && (is_unchanged || restored.contains(&local.name))
            {
                self.committed_here.push(local.name.clone());
            }
        }
    }
}

/// The newest checkpoint that is not known to be damaged.
pub(crate) fn newest(checkpoints: &[Checkpoint]) -> Option<&Checkpoint> {
    checkpoints.iter().rfind(|checkpoint| !checkpoint.damaged)
}

/// The paths in DIR that are exactly as the restore left them.
pub(super) fn restored_names(restored: &Restored) -> HashSet<Key> {
    let checkpoints = [&restored.checkpoint].into_iter().chain(&restored.best);
    let names = checkpoints.map(|checkpoint| &checkpoint.name);
    names.chain(&restored.paths).cloned().collect()
}

/// Whether something was put into `local` after its commit.
fn has_grown(local: &LocalCheckpoint, committed: &Checkpoint) -> bool {
    local.bytes > committed.bytes || local.mtime_ns > nanos(committed.created)
}
