//! What the store and DIR hold when watching begins.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_store::{Checkpoint, Current, Entries, Restored, RestoredTree};
use ckptsync_sync::blocking;
use ckptsync_tree::{Entry, Stamp, nanos};
use ckptsync_watch::{
    Evidence, Lineage, LocalCheckpoint, Scan, Serial, Stored, StoredSave, TrainerState, Verdict,
    mask_numbers, scan,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::plan::{self, History, Position};
use crate::session::{Session, StoreAccess};

const MANIFESTS_AT_ONCE: usize = 16;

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
            let is_numbered = |it: &&Checkpoint| {
                !it.lineage.is_inferred()
                    && it
                        .step
                        .is_some_and(|_| mask_numbers(it.name.name()) != it.name.name())
            };
            let whole = checkpoints.iter().filter(|it| !it.damaged);
            let numbered = whole
                .filter(is_numbered)
                .filter(|it| it.name != newest.name);
            stored.names = numbered.map(|checkpoint| checkpoint.name.clone()).collect();
            stored.newest = Some(newest.name.clone());
            let entries = session.store().entries(newest, &session.node()).await?;
            (stored.files, stored.other_nodes, has_part) =
                (entries.own, entries.others, entries.has_part);
            companions = entries.companions;
            if session.node().count == 1 {
                add_current(session, &checkpoints, &mut stored, &mut companions).await?;
            }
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

    /// The paths that the newest commits have, and that a tree therefore leaves out even if no rule knows
    /// them. The files of an inferred save and a final model are the watcher's to decide.
    pub fn committed_paths(&self) -> Vec<Key> {
        let inferred = self
            .stored
            .current
            .iter()
            .filter(|it| it.lineage.is_inferred());
        let inferred = inferred.flat_map(|it| &it.files).map(|it| &it.path);
        let loose: HashSet<&Key> = inferred.chain(&self.companions).collect();
        let own = self
            .stored
            .files
            .iter()
            .filter(|it| !loose.contains(&it.path));
        own.chain(&self.stored.other_nodes)
            .map(|it| it.path.clone())
            .collect()
    }

    /// What a checkpoint in `trial` is compared with, if that is not `newest`: the newest of that
    /// trial. The steps of two trials say nothing about each other.
    pub(super) fn position_in(&self, trial: &Key, newest: &Position) -> Position {
        let is_in_trial = |name: &Key, own: &Option<Key>| match trial.is_root() {
            true => own.is_none(),
            false => name.strip_prefix(trial).is_some(),
        };
        let saves = &self.stored.current;
        let Some(save) = saves
            .iter()
            .rfind(|it| is_in_trial(&it.name, &it.lineage.trial))
        else {
            let is_comparable = saves.is_empty();
            return Position {
                step: newest.step.filter(|_| is_comparable),
                // Whatever this disk has of a trial that the store has no save of is later than the store.
                mtime_ns: if trial.is_root() || is_comparable {
                    newest.mtime_ns
                } else {
                    i64::MIN
                },
                ..newest.clone()
            };
        };
        if save.serial == Serial::STORED {
            return newest.clone();
        }
        // Whatever a scan finds beside an inferred save is no earlier save, since those have no names.
        let files = save
            .files
            .iter()
            .filter(|it| it.is_file() && !save.lineage.is_inferred());
        Position {
            name: save.name.clone(),
            step: self
                .checkpoints
                .iter()
                .rfind(|it| it.name == save.name)
                .and_then(|it| it.step),
            mtime_ns: files.map(|it| it.stamp.mtime_ns).min().unwrap_or(i64::MIN),
        }
    }

    /// `history`, as it applies to `local`.
    pub(super) fn history_of(&self, local: &LocalCheckpoint, history: &History) -> History {
        match history {
            History::ThisDisk(newest) => History::ThisDisk(self.position_in(&local.trial, newest)),
            other => other.clone(),
        }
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
            matches!(local.verdict, Verdict::Finished(_))
                && !plan::is_ahead(local, &self.history_of(local, history))
        };
        for local in Vec::from_iter(locals.iter().filter(is_older)) {
            self.stored.names.insert(local.name.clone());
            self.stored.names.extend(local.members.iter().cloned());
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

/// Adds the commits besides the newest whose files belong in DIR.
async fn add_current(
    session: &Session<impl StoreAccess>,
    checkpoints: &[Checkpoint],
    stored: &mut Stored,
    companions: &mut Vec<Key>,
) -> Result<()> {
    let serials: HashMap<_, _> = with_serials(checkpoints)
        .map(|(serial, it)| (it.id, serial))
        .collect();
    let current = Current::among(checkpoints).into_iter();
    let current: Vec<_> = current
        .filter_map(|it| {
            Some((
                *serials.get(&it.checkpoint.id)?,
                it.checkpoint.clone(),
                it.is_newest,
            ))
        })
        .collect();
    let (store, node) = (session.store(), session.node());
    let read = |(serial, checkpoint, is_newest): (Serial, Checkpoint, bool)| async move {
        // The files of other commits are not compared, so their manifests need not be read.
        let is_compared =
            serial != Serial::STORED && (is_newest || checkpoint.lineage.is_inferred());
        let entries = match is_compared {
            true => store.entries(&checkpoint, &node).await?,
            false => Entries::default(),
        };
        Result::<_>::Ok((serial, checkpoint, is_newest, entries))
    };
    let all: Vec<_> = stream::iter(current)
        .map(read)
        .buffered(MANIFESTS_AT_ONCE)
        .try_collect()
        .await?;
    let newest = (stored.files.clone(), companions.clone());
    for (serial, Checkpoint { name, lineage, .. }, is_newest, entries) in all {
        let (mut files, theirs) = match serial {
            Serial::STORED => newest.clone(),
            _ => (entries.own, entries.companions),
        };
        if is_newest && serial != Serial::STORED {
            stored.files.extend(files.iter().cloned());
            companions.extend(theirs.iter().cloned());
        }
        let theirs: HashSet<Key> = theirs.into_iter().collect();
        files.retain(|it| !theirs.contains(&it.path));
        let lineage = Lineage {
            series: lineage.series,
            trial: lineage.trial,
            resume: lineage.resume,
            evidence: lineage.evidence,
        };
        stored.current.push(StoredSave {
            serial,
            name,
            lineage,
            files,
        });
    }
    Ok(())
}

/// The undamaged checkpoints, each with the serial by which the watcher's events refer to it.
pub(crate) fn with_serials(
    checkpoints: &[Checkpoint],
) -> impl Iterator<Item = (Serial, &Checkpoint)> {
    let whole = checkpoints.iter().filter(|it| !it.damaged);
    let later = (0..whole.clone().count()).rev();
    later.map(Serial::of_stored).zip(whole)
}

/// The newest checkpoint that is not known to be damaged.
pub(crate) fn newest(checkpoints: &[Checkpoint]) -> Option<&Checkpoint> {
    checkpoints.iter().rfind(|checkpoint| !checkpoint.damaged)
}

/// The paths in DIR that are exactly as the restore left them.
pub(super) fn restored_names(restored: &Restored) -> HashSet<Key> {
    let checkpoints = [&restored.checkpoint]
        .into_iter()
        .chain(&restored.best)
        .chain(&restored.others);
    // An inferred save may be named after a folder of which it has only some files.
    let names = checkpoints
        .filter(|it| !it.lineage.is_inferred())
        .map(|checkpoint| &checkpoint.name);
    names.chain(&restored.paths).cloned().collect()
}

/// Whether something was put into `local` after its commit.
fn has_grown(local: &LocalCheckpoint, committed: &Checkpoint) -> bool {
    local.bytes > committed.bytes || local.mtime_ns > nanos(committed.created)
}
