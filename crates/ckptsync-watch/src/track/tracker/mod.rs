//! Checks the units in DIR for changes: recent ones in every poll, and old ones a few at a time.

mod first_save;
mod judging;
mod sweeps;
mod whole_saves;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ckptsync_core::Key;
use ckptsync_tree::{Entry, Stamp};

use super::folder_index::{FolderIndex, UnitChange};
use super::last_save::LastSave;
use super::order::sort_oldest_first;
use super::other_nodes::OtherNodesFiles;
use super::series_history::Series;
use super::stored::{Stored, StoredSave};
use super::tracked::{Phase, Tracked};
use super::trials::Trials;
use crate::loose::LooseFiles;
use crate::recognise::{Pointer, Rules, UnitId, position};
use crate::verdict::{Evidence, Verdict, WaitReason};
use ckptsync_tree::OpenFiles;

/// How many entries of old checkpoints are checked in one poll. They take turns.
const OLD_ENTRIES_PER_POLL: i64 = 100;
/// After an unfinished unit changes, it is checked in every poll for this long.
const BUSY_FOR: Duration = Duration::from_secs(10);
/// After this long without a change, an unfinished unit counts as old.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// The time between two checks of a recent unit, for each entry in it.
const INTERVAL_PER_ENTRY: Duration = Duration::from_micros(500);

pub(crate) struct Tracker {
    pub dir: PathBuf,
    /// The steps of the checkpoints that node 0 has seen finish.
    pub finished_on_node_0: Vec<u64>,
    pub rules: Rules,
    pub index: FolderIndex,
    pub units: BTreeMap<UnitId, Tracked>,
    pub pointers: BTreeMap<Key, Pointer>,
    pub loose: LooseFiles,
    /// Set whenever the trial of some units changes, for whoever has copies of them.
    pub has_learnt_trials: bool,
    trials: Trials,
    /// Whether the units that finish now are new, and were not in DIR at the start.
    pub is_watching: bool,
    series: HashMap<String, Series>,
    /// The units that are checked more often than old checkpoints are.
    recent: BTreeSet<UnitId>,
    newest: Option<UnitId>,
    other_nodes: Arc<OtherNodesFiles>,
    last_saves: HashMap<Key, LastSave>,
    /// The trials that have, or have had, a numbered unit.
    numbered_trials: HashSet<Key>,
    /// Whether anything has finished outside folders such as `tmp_run`.
    has_permanent_save: bool,
    /// The units that have appeared or changed, and those that have gone, since the last refresh.
    deferred: (BTreeSet<UnitId>, Vec<Tracked>),
    last_old: Option<UnitId>,
    old_budget: i64,
    open_files: Option<OpenFiles>,
}

/// What one [`Tracker::refresh`] found.
#[derive(Default)]
pub(crate) struct Refresh {
    /// The units that were checked and have changed since they last finished, oldest first.
    pub unsettled: Vec<UnitId>,
    pub gone: Vec<Tracked>,
    pub have_pointers_moved: bool,
}

impl Tracker {
    pub fn new(dir: PathBuf, rules: Rules, stored: &Stored, now: Instant) -> Self {
        let mut tracker = Self {
            other_nodes: Arc::new(OtherNodesFiles::in_dir(&dir, &stored.other_nodes)),
            dir,
            finished_on_node_0: Vec::new(),
            rules,
            index: FolderIndex::default(),
            units: BTreeMap::new(),
            pointers: BTreeMap::new(),
            series: HashMap::new(),
            recent: BTreeSet::new(),
            newest: None,
            loose: LooseFiles::default(),
            has_learnt_trials: false,
            trials: Trials::default(),
            is_watching: false,
            last_saves: HashMap::new(),
            numbered_trials: HashSet::new(),
            has_permanent_save: false,
            deferred: Default::default(),
            last_old: None,
            old_budget: 0,
            open_files: None,
        };
        let saves = stored.saves();
        for trial in saves.iter().filter_map(|it| it.lineage.trial.as_ref()) {
            tracker.trials.learn(trial);
        }
        tracker.trials.learn_from_siblings(&saves);
        let settled_before = SystemTime::now().checked_sub(tracker.rules.settle);
        let settled_before = settled_before.map_or(0, ckptsync_tree::nanos);
        for id in tracker.refresh(now, true).unsettled {
            let Some(tracked) = tracker.units.get_mut(&id) else {
                continue;
            };
            tracked.was_quiet = tracked
                .entries
                .iter()
                .all(|entry| entry.stamp.ctime_ns <= settled_before);
            if !stored.names.contains(&tracked.unit.name) {
                tracked.finished = stored.version_of(&tracked.unit.members);
                tracked.compare();
            }
            if stored.names.contains(&tracked.unit.name)
                || tracked.phase() == Phase::Settled
                || (tracked.is_empty() && tracker.other_nodes.is_among(&tracked.unit.members))
            {
                tracked.verdict = Verdict::Finished(Evidence::Stored);
                tracker.accept(&id, None);
            }
        }
        let is_regular = |it: &StoredSave| !it.lineage.is_inferred() && !it.lineage.is_export();
        for save in saves.into_iter().filter(is_regular) {
            if let Some(series) = save.lineage.series.into_iter().next() {
                tracker.trials.continue_as(&save.name, series);
            }
        }
        tracker.loose.forget_changes();
        tracker
    }

    /// Checks the units that are due. Unless `thorough` is set, a change to an old checkpoint may
    /// be found only by a later call.
    pub fn refresh(&mut self, now: Instant, thorough: bool) -> Refresh {
        let (mut due, gone) = std::mem::take(&mut self.deferred);
        let mut refresh = Refresh {
            gone,
            ..Refresh::default()
        };
        self.open_files = None;
        self.update_index(now, thorough, &mut due, &mut refresh.gone);
        // Files are listed after the pointers are read, so that we see every file that was written
        // before a pointer moved.
        refresh.have_pointers_moved = self.read_pointers();
        if refresh.have_pointers_moved {
            self.update_index(now, true, &mut due, &mut refresh.gone);
        }
        self.loose
            .refresh(&self.dir, self.rules.settle, now, thorough);
        if thorough {
            due.extend(self.units.keys().cloned());
        } else {
            due.extend(self.due_recent(now, refresh.have_pointers_moved));
            due.extend(self.due_old());
        }
        for id in due {
            let Some(tracked) = self.units.get_mut(&id) else {
                continue;
            };
            tracked.look(&self.dir, now);
            if tracked.phase() != Phase::Settled {
                // Beside numbered checkpoints, a folder such as `export/` must not become the newest.
                tracked.unit.is_companion |= tracked.unit.step.is_none()
                    && self.numbered_trials.contains(&tracked.unit.trial);
                self.recent.insert(id.clone());
                refresh.unsettled.push(id);
            }
        }
        for id in &refresh.unsettled {
            if self.is_best_copy(&self.units[id]) {
                self.units
                    .entry(id.clone())
                    .and_modify(|tracked| tracked.unit.is_companion = true);
            }
        }
        sort_oldest_first(&self.units, &mut refresh.unsettled);
        refresh
    }

    /// Whether it is a copy such as `best-checkpoint-10`, of a step that a regular checkpoint has
    /// reached. As a checkpoint it would be resumed from, or be pruned with that step.
    fn is_best_copy(&self, tracked: &Tracked) -> bool {
        let ours = &tracked.unit;
        let has_reached_it = |other: &Tracked| {
            let theirs = &other.unit;
            let is_further =
                position::is_further((&ours.name, ours.step?), (&theirs.name, theirs.step?));
            Some(
                is_further == Some(false)
                    && theirs.trial == ours.trial
                    && !theirs.is_best()
                    && other.has_weights(),
            )
        };
        tracked.finished.is_none()
            && ours.is_best()
            && self
                .units
                .values()
                .any(|other| has_reached_it(other) == Some(true))
    }

    /// Lists every folder and looks at every loose file, so that none of a save is missed. A change to
    /// a unit is left for the next call of [`Self::refresh`].
    pub fn refresh_loose(&mut self, now: Instant) {
        let (mut due, mut gone) = std::mem::take(&mut self.deferred);
        self.update_index(now, true, &mut due, &mut gone);
        self.deferred = (due, gone);
        self.loose.refresh(&self.dir, self.rules.settle, now, true);
    }

    /// Whether a process had `file` open for writing during this poll.
    pub fn is_open(&mut self, file: &Entry) -> bool {
        self.rules.checks_open_files
            && (self.open_files.get_or_insert_with(OpenFiles::now)).contains(file)
    }

    fn update_index(
        &mut self,
        now: Instant,
        thorough: bool,
        due: &mut BTreeSet<UnitId>,
        gone: &mut Vec<Tracked>,
    ) {
        for change in self.index.refresh(&self.dir, &self.rules, now, thorough) {
            match change {
                UnitChange::Seen(mut unit) => {
                    unit.trial = self.trial_of(&unit.name);
                    let series = self.series.entry(unit.sequence()).or_default();
                    series
                        .by_position
                        .extend(unit.position().map(|position| (position, unit.id.clone())));
                    self.numbered_trials
                        .extend(unit.step.map(|_| unit.trial.clone()));
                    due.insert(unit.id.clone());
                    let tracked = self.units.entry(unit.id.clone());
                    let tracked = tracked.or_insert_with(|| {
                        Tracked::new(
                            unit.clone(),
                            self.rules.table,
                            self.other_nodes.clone(),
                            now,
                        )
                    });
                    unit.is_companion |= tracked.unit.is_numbered_companion();
                    tracked.unit = unit;
                }
                UnitChange::LooseSeen(path) => self.loose.add(&self.dir, &path, &self.rules, now),
                UnitChange::LooseGone(path) => self.loose.remove(&path),
                UnitChange::Gone(id) => {
                    let Some(tracked) = self.units.remove(&id) else {
                        continue;
                    };
                    if let (Some(series), Some(position)) = (
                        self.series.get_mut(&tracked.unit.sequence()),
                        tracked.unit.position(),
                    ) && series.by_position.get(&position) == Some(&id)
                    {
                        series.by_position.remove(&position);
                    }
                    gone.push(tracked);
                }
            }
        }
    }

    /// Reads the pointers, and returns whether any has changed. A pointer that is being rewritten
    /// keeps its previous text.
    fn read_pointers(&mut self) -> bool {
        let mut have_moved = false;
        for path in &self.index.pointers {
            if let Some(pointer) = Pointer::read(&self.dir, path)
                && !self.other_nodes.hides(&pointer.entry)
            {
                have_moved |= self
                    .pointers
                    .get(path)
                    .is_none_or(|old| old.text != pointer.text);
                self.pointers.insert(path.clone(), pointer);
            }
        }
        have_moved
    }

    fn due_recent(&mut self, now: Instant, all: bool) -> Vec<UnitId> {
        let mut due = Vec::new();
        self.recent.retain(|id| {
            let Some(tracked) = self.units.get(id) else {
                return false;
            };
            let (is_settled, idle) = (tracked.phase() == Phase::Settled, now - tracked.changed);
            let entries = u32::try_from(tracked.entries.len()).unwrap_or(u32::MAX);
            let has_new_names = || {
                let top = std::fs::metadata(self.dir.join(&tracked.unit.name)).ok();
                top.map(|found| Stamp::of(&found))
                    != tracked.entries.first().map(|entry| entry.stamp)
            };
            let is_due = now - tracked.looked >= INTERVAL_PER_ENTRY * entries;
            if all
                || is_due
                || (!is_settled
                    && (idle < BUSY_FOR
                        || matches!(tracked.verdict, Verdict::Waiting(WaitReason::Lacks(_)))))
                || (tracked.unit.is_folder && has_new_names())
            {
                due.push(id.clone());
            }
            let is_in_last_save = || {
                let save = self.last_saves.get(&tracked.unit.trial);
                save.is_some_and(|save| save.parts.iter().any(|part| part.id == *id))
            };
            let is_pending = matches!(tracked.phase(), Phase::Saving | Phase::Growing);
            tracked.unit.is_companion
                || self.newest.as_ref() == Some(id)
                || (idle < BUSY_FOR && is_in_last_save())
                || (is_pending && idle < ABANDONED_AFTER)
        });
        due
    }

    fn due_old(&mut self) -> Vec<UnitId> {
        self.old_budget = OLD_ENTRIES_PER_POLL.min(self.old_budget + OLD_ENTRIES_PER_POLL);
        let after = self.last_old.clone().map_or(Unbounded, Excluded);
        let mut due = Vec::new();
        for (id, tracked) in self
            .units
            .range((after, Unbounded))
            .chain(&self.units)
            .take(self.units.len())
        {
            if self.old_budget <= 0 {
                break;
            }
            self.old_budget -= tracked.entries.len() as i64 + 1;
            self.last_old = Some(id.clone());
            due.push(id.clone());
        }
        due
    }
}
