//! Keeps the tree of DIR that goes with a save, from its capture until it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::Key;
use ckptsync_store::{CheckpointId, SentTree};
use ckptsync_tree::{LeftOut, Tree, path_and_parents};
use ckptsync_watch::{Event, HeldCheckpoint, Serial};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

/// The reason that is given for a checkpoint whose tree is from a later moment.
pub(crate) const TOO_LATE: &str =
    "the trainer had gone on to another save before the other files were read";

/// The time from one finished save to the start of the next. Any tree of that time may be stored with
/// that save, and a later one replaces an earlier one.
#[derive(Debug)]
pub(crate) struct Moment {
    pub began: Instant,
    tree: watch::Sender<Option<Arc<Tree>>>,
    state: Mutex<State>,
}

/// Where the trees of a [`Moment`] are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Destination {
    /// The store has no checkpoint yet.
    Record,
    Revision(CheckpointId),
}

#[derive(Debug, Default)]
struct State {
    /// There is none until the save is committed.
    destination: Option<Destination>,
    stored: Option<Arc<Tree>>,
    /// Whether large files of the stored tree are still to be uploaded.
    is_incomplete: bool,
    not_before: Option<Instant>,
    name: Option<Key>,
    /// One of the save's own files.
    file: Option<Key>,
    /// The trial of the save, if it is in one.
    trial: Option<Key>,
    is_inferred: bool,
    /// What a later save has replaced or superseded before the first capture.
    rewritten: Vec<Key>,
}

impl Moment {
    fn new(state: State) -> Arc<Self> {
        Arc::new(Self {
            began: Instant::now(),
            tree: watch::Sender::new(None),
            state: Mutex::new(state),
        })
    }

    pub fn tree(&self) -> Option<Arc<Tree>> {
        self.tree.borrow().clone()
    }

    /// Waits for the first capture, and returns the latest.
    pub async fn wait_for_tree(&self) -> Arc<Tree> {
        // This cannot fail, because `self` is the sender.
        let _ = self.tree.subscribe().wait_for(Option::is_some).await;
        self.tree().unwrap_or_default()
    }

    /// The name of its save.
    pub fn name(&self) -> Option<Key> {
        self.state.lock().name.clone()
    }

    pub fn destination(&self) -> Option<Destination> {
        self.state.lock().destination
    }

    /// Records that the save is committed, whether or not its tree went with it.
    pub fn set_checkpoint(&self, id: CheckpointId) {
        self.state.lock().destination = Some(Destination::Revision(id));
    }

    pub fn set_stored(&self, sent: &SentTree) {
        let mut state = self.state.lock();
        (state.stored, state.is_incomplete) = (Some(sent.captured.clone()), !sent.is_complete);
        state.not_before = None;
    }

    /// Keeps its tree from being due for that long, unless it is stored meanwhile.
    pub fn postpone(&self, pause: Duration) {
        self.state.lock().not_before = Some(Instant::now() + pause);
    }

    /// Whether its save is committed, and the store lacks any of its latest tree.
    pub fn has_unsent_tree(&self) -> bool {
        let state = self.state.lock();
        let is_unsent = |tree: Arc<Tree>| {
            state.is_incomplete
                || !state
                    .stored
                    .as_ref()
                    .is_some_and(|it| Arc::ptr_eq(it, &tree))
        };
        state.destination.is_some() && self.tree().is_some_and(is_unsent)
    }

    /// Whether all that the store lacks of its latest tree is large files.
    pub fn lacks_only_large_files(&self) -> bool {
        let state = self.state.lock();
        state.is_incomplete
            && state
                .stored
                .as_ref()
                .zip(self.tree())
                .is_some_and(|(it, tree)| Arc::ptr_eq(it, &tree))
    }

    /// Replaces its tree, unless `tree` would add nothing.
    pub fn update(&self, tree: Arc<Tree>) {
        let mut state = self.state.lock();
        match self.tree() {
            Some(old) if old.is_same(&tree) => return,
            // The first tree of a run is usually the one that was restored.
            None if state.stored.as_ref().is_some_and(|it| it.is_same(&tree)) => {
                state.stored = Some(tree.clone())
            }
            _ => {}
        }
        self.tree.send_replace(Some(tree));
    }

    /// The paths of its save that were no longer as it had left them when `tree` was captured.
    fn outdated_in(&self, tree: &Tree, rewritten: &[Key]) -> Outdated {
        let state = self.state.lock();
        let is_in_dir = |file: &Key| {
            let mut paths = path_and_parents(file.as_str()).chain([""]);
            tree.entry(file).is_some()
                || paths.any(|path| tree.left_out.iter().any(|it| it.path == path))
        };
        let is_deleted = state.file.as_ref().is_some_and(|it| !is_in_dir(it));
        let deleted = state.name.iter().filter(|_| is_deleted);
        let paths = state.rewritten.iter().chain(rewritten).chain(deleted);
        Outdated {
            trial: state.trial.clone().unwrap_or_default(),
            paths: paths.cloned().collect(),
            is_inferred: state.is_inferred,
        }
    }
}

/// What a tree has come too late for, in one trial.
struct Outdated {
    trial: Key,
    paths: BTreeSet<Key>,
    is_inferred: bool,
}

impl Outdated {
    fn list_in(&self, mut tree: Arc<Tree>) -> Arc<Tree> {
        if !self.paths.is_empty() {
            let (tree, mut paths) = (Arc::make_mut(&mut tree), self.paths.clone());
            if self.is_inferred {
                paths.extend(take_hollow_folders(tree, &self.trial));
            }
            let late = paths.into_iter().map(|it| LeftOut::new(it, TOO_LATE));
            tree.left_out.extend(late);
        }
        tree
    }
}

/// Gives `moments` their first tree. Each comes with the files of its save that are being rewritten.
///
/// A restore takes all trials from one tree, so each tree also says for which saves of the other trials
/// it is too late. The tree that is returned says so for all of them.
pub(crate) fn fill_moments(moments: &[(Arc<Moment>, Vec<Key>)], tree: &Arc<Tree>) -> Arc<Tree> {
    let outdated = moments
        .iter()
        .map(|(it, paths)| it.outdated_in(tree, paths));
    let outdated = Vec::from_iter(outdated);
    let latest = BTreeMap::from_iter(outdated.iter().map(|it| (&it.trial, it)));
    for ((moment, _), own) in moments.iter().zip(&outdated) {
        let others = latest.values().filter(|it| it.trial != own.trial);
        moment.update(others.fold(own.list_in(tree.clone()), |tree, it| it.list_in(tree)));
    }
    let in_trials = latest.values().filter(|it| !it.trial.is_root());
    in_trials.fold(tree.clone(), |tree, it| it.list_in(tree))
}

/// Takes out the folders in `trial` whose files are all left out. One may be that of a later save, and
/// would come back empty. The others come back with their files.
fn take_hollow_folders(tree: &mut Tree, trial: &Key) -> Vec<Key> {
    let left_out = tree
        .left_out
        .iter()
        .filter(|it| it.reason == LeftOut::CHECKPOINT || !it.is_routine);
    let mut hollow =
        BTreeSet::from_iter(left_out.flat_map(|it| path_and_parents(&it.path).skip(1)));
    for entry in &tree.entries {
        if !hollow.contains(entry.path.as_str()) {
            path_and_parents(entry.path.as_str()).for_each(|it| _ = hollow.remove(it));
        }
    }
    let is_taken = |path: &Key| {
        hollow.contains(path.as_str()) && path != trial && path.strip_prefix(trial).is_some()
    };
    let taken = tree.entries.extract_if(.., |it| is_taken(&it.path));
    taken.map(|it| it.path).collect()
}

fn trial_of(held: &HeldCheckpoint) -> Option<Key> {
    held.lineage.as_ref()?.trial.clone()
}

fn is_inferred(held: &HeldCheckpoint) -> bool {
    held.lineage.as_ref().is_some_and(|it| it.is_inferred())
}

/// The moments of one run.
#[derive(Debug)]
pub(crate) struct Moments {
    current: Mutex<Arc<Moment>>,
    unfilled: Mutex<Vec<Arc<Moment>>>,
    /// Tells the recorder that a moment needs its first tree.
    pub begun: Notify,
}

impl Moments {
    /// The run begins in the moment of the store's newest checkpoint, of which the store has `stored`.
    pub fn new(destination: Option<Destination>, stored: Option<Arc<Tree>>) -> Arc<Self> {
        Arc::new(Self {
            current: Mutex::new(Moment::new(State {
                destination,
                stored,
                ..State::default()
            })),
            unfilled: Mutex::default(),
            begun: Notify::new(),
        })
    }

    pub fn current(&self) -> Arc<Moment> {
        self.current.lock().clone()
    }

    /// Begins the moment of a save that has just finished. `held` is this node's part of it.
    pub fn begin(&self, held: Option<&HeldCheckpoint>) -> Arc<Moment> {
        let file = held.and_then(|held| {
            let files = held.entries.iter().filter(|it| it.is_file());
            files.max_by_key(|it| (it.path.strip_prefix(&held.name).is_some(), it.stamp.size))
        });
        let name = held.map(|it| it.name.clone());
        // A revision may have only companions, but it goes with the same files as the moment before.
        let before = Some(self.current()).filter(|it| it.name() == name);
        let file = file.map(|it| it.path.clone());
        let moment = Moment::new(State {
            file: file.or_else(|| before?.state.lock().file.clone()),
            name,
            trial: held.and_then(trial_of),
            is_inferred: held.is_some_and(is_inferred),
            ..State::default()
        });
        held.inspect(|held| self.note_superseded_by(held));
        self.unfilled.lock().push(moment.clone());
        *self.current.lock() = moment.clone();
        self.begun.notify_one();
        moment
    }

    /// Tells the moments of the same trial that have no tree yet what `held` has replaced.
    fn note_superseded_by(&self, held: &HeldCheckpoint) {
        let has_fixed_names = held.step.is_none() && !is_inferred(held);
        let rewritten = held.entries.iter().filter(|_| has_fixed_names);
        let rewritten = rewritten.chain(&held.companions).filter(|it| it.is_file());
        let (trial, unfilled) = (trial_of(held), self.unfilled.lock());
        for earlier in unfilled.iter() {
            let state = &mut *earlier.state.lock();
            // A trial's first save may have finished before its folder was known to be one.
            let both = state.name.as_ref().zip(trial.as_ref());
            if state.trial.is_none()
                && both.is_some_and(|(it, trial)| it.strip_prefix(trial).is_some())
            {
                state.trial = trial.clone();
            }
            if state.trial != trial {
                continue;
            }
            let name = state.name.iter();
            let name = name.filter(|it| **it != held.name || is_inferred(held));
            let paths = name.chain(rewritten.clone().map(|it| &it.path));
            state.rewritten.extend(paths.cloned());
        }
    }

    /// Begins a moment for each new checkpoint in `events`, and for each revision of the `last` one.
    pub fn begin_for(
        &self,
        events: &[Event],
        mut last: Option<Serial>,
    ) -> Vec<(Serial, Arc<Moment>)> {
        let mut begun: Vec<(Serial, Arc<Moment>)> = Vec::new();
        for event in events {
            let (serial, held) = match event {
                Event::Finished(serial, held) => (*serial, held),
                Event::Revised(serial, held) if last == Some(*serial) => (*serial, held),
                Event::Revised(_, held) => {
                    // Its trial's newest save gets no new moment, but may still lack its first tree.
                    if !held.companions.is_empty() {
                        self.note_superseded_by(held);
                    }
                    continue;
                }
                Event::Gone(_) => continue,
            };
            last = Some(serial);
            if begun.last().is_none_or(|(it, _)| *it != serial) {
                begun.push((serial, self.begin(Some(held))));
            }
        }
        begun
    }

    /// Makes `moment` the current one, unless the current one's save is still to be committed.
    pub fn resume(&self, moment: &Arc<Moment>) {
        let mut current = self.current.lock();
        if current.destination().is_some() {
            *current = moment.clone();
        }
    }

    /// The moments that have no tree yet. A capture that starts after this call can serve them.
    pub fn unfilled(&self) -> Vec<Arc<Moment>> {
        let mut unfilled = self.unfilled.lock();
        unfilled.retain(|it| it.tree().is_none());
        unfilled.clone()
    }

    /// The current moment, if it is time to store its tree by itself.
    pub fn due(&self) -> Option<(Arc<Moment>, Destination)> {
        let moment = self.current();
        let is_time = moment
            .state
            .lock()
            .not_before
            .is_none_or(|it| it <= Instant::now());
        let destination = moment
            .destination()
            .filter(|_| is_time && moment.has_unsent_tree())?;
        Some((moment, destination))
    }
}

#[cfg(test)]
mod tests {
    use ckptsync_tree::{TreeEntry, TreeKind};

    use super::*;

    #[test]
    fn a_late_tree_does_not_have_the_empty_folder_of_a_later_save() {
        let folder = |path: &str| TreeEntry {
            path: Key::new(path).unwrap(),
            kind: TreeKind::Folder,
            mode: 0o755,
            mtime_ns: 0,
        };
        let tree = Tree {
            entries: ["a", "a/empty", "a/snap_2"].map(folder).into(),
            left_out: vec![LeftOut::routine("a/snap_2/w", LeftOut::CHECKPOINT)],
            ..Tree::default()
        };
        let moment = Moment::new(State {
            is_inferred: true,
            ..State::default()
        });
        let rewritten = vec![Key::new("a/snap_1").unwrap()];
        fill_moments(&[(moment.clone(), rewritten)], &Arc::new(tree));
        let tree = moment.tree().unwrap();
        assert_eq!(
            Vec::from_iter(tree.entries.iter().map(|it| it.path.as_str())),
            ["a", "a/empty"]
        );
    }

    #[test]
    fn every_tree_of_a_capture_says_for_which_save_of_another_trial_it_is_too_late() {
        let key = |text: &str| Key::new(text).unwrap();
        let moment_in = |trial| {
            Moment::new(State {
                trial: Some(key(trial)),
                ..State::default()
            })
        };
        let moments = [
            (moment_in("a"), vec![key("a/last.pt")]),
            (moment_in("b"), Vec::new()),
        ];
        let for_later_captures = fill_moments(&moments, &Arc::default());
        for tree in [moments[1].0.tree().unwrap(), for_later_captures] {
            assert_eq!(tree.left_out, [LeftOut::new("a/last.pt", TOO_LATE)]);
        }
    }
}
