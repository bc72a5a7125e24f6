//! Turns what the tracker finds into checkpoints to commit, and revisions of them.

mod deletions;
mod event;
mod fixed_names;
mod holding;
mod in_progress;
mod inference;
mod inferring;
mod loose_changes;
#[cfg(test)]
mod low_space_tests;
mod reported;
mod reporting;
mod rest_of_save;
mod resume;
mod scan;
mod scoring;
mod unwatched;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ckptsync_core::{Error, ErrorKind, Key, Result};

use ckptsync_tree::{Tree, nanos};

use crate::hold::{CompanionEntry, HeldCompanions};
use crate::recognise::{Pointer, Rules, Unit, UnitId, mask_numbers, series_of};
use crate::track::{LocalCheckpoint, Phase, Serial, Stored, Tracked, Tracker};
use crate::verdict::{Evidence, TrainerState, Verdict, WaitReason};
pub use event::Event;
use inference::Inference;
use reported::{Reported, Reports};
pub use scan::{Scan, other_files, repair_pointers, scan};
pub use scoring::{describe, step_in_name};
pub use unwatched::{MissedCheckpoint, UnwatchedPaths};

/// An unfinished checkpoint that stays unchanged this long is worth a warning.
const STUCK_AFTER: Duration = Duration::from_secs(60);

/// So is one that keeps changing for this long without finishing.
const STILL_CHANGING_AFTER: Duration = Duration::from_secs(1800);

/// Reports each checkpoint in a folder once it is finished.
pub struct Watcher {
    tracker: Tracker,
    holds: PathBuf,
    /// Tests replace this to simulate a full disk.
    free_space: fn(&Path) -> Result<u64>,
    companions: HeldCompanions,
    deletions: deletions::Deletions,
    /// Companions that are in the store, but that we do not hold yet.
    unheld: Vec<UnitId>,
    /// Checkpoints of an earlier run that have had files added.
    extended_since_stored: HashSet<UnitId>,
    reported: Reports,
    inference: Inference,
    /// The last tree that reached the store.
    stored_tree: Arc<Tree>,
    wants_tree: bool,
    /// The trials in which a shared file of metrics has changed, and when.
    trials_to_rescore: BTreeMap<Key, Instant>,
    /// The time and the trainer's state at the last poll.
    last_poll: (Instant, TrainerState),
    last_serial: i64,
    are_companions_outdated: bool,
    should_promote_companions: bool,
    /// When it began to watch, in nanoseconds since 1970.
    since_ns: i64,
    /// The topics that we have already warned about.
    warned: HashSet<String>,
    events: Vec<Event>,
}

impl Watcher {
    /// Starts to watch `dir`. Finished checkpoints are held in `holds`, which must be on the same
    /// file system.
    pub fn new(dir: &Path, holds: &Path, rules: Rules, stored: &Stored, now: Instant) -> Self {
        let since_ns = unwatched::now_ns();
        let mut tracker = Tracker::new(dir.to_owned(), rules, stored, now);
        let mut reported = Reports::default();
        for save in stored.saves() {
            if let Some(report) = Reported::of_stored(save, &mut tracker) {
                reported.push(report);
            }
        }
        let inference = Inference::of_stored(stored, &mut tracker, now);
        (tracker.is_watching, tracker.has_learnt_trials) = (true, false);
        let unheld = tracker.units.iter().filter(|(_, tracked)| {
            tracked.unit.is_companion && tracked.phase() == Phase::Settled && !tracked.is_empty()
        });
        let mut watcher = Self {
            unheld: unheld.map(|(id, _)| id.clone()).collect(),
            extended_since_stored: HashSet::new(),
            deletions: deletions::Deletions::default(),
            tracker,
            holds: holds.to_owned(),
            free_space: ckptsync_tree::free_space,
            companions: HeldCompanions::default(),
            reported,
            inference,
            stored_tree: Arc::default(),
            wants_tree: false,
            trials_to_rescore: BTreeMap::new(),
            last_poll: (now, TrainerState::Unwatched),
            last_serial: 0,
            are_companions_outdated: false,
            should_promote_companions: false,
            since_ns,
            warned: HashSet::new(),
            events: Vec::new(),
        };
        for index in watcher.reported.newest_of_each_trial() {
            let unit = watcher.reported.0[index].unit.clone();
            watcher.reported.0[index].scores = watcher.read_scores(&unit, dir, false).scores;
        }
        watcher
    }

    /// Returns what has happened since the last call. This is cheap enough to call ten times a
    /// second, but it may take several calls to notice a change to an old checkpoint.
    pub fn poll(&mut self, trainer: TrainerState, now: Instant) -> Vec<Event> {
        self.look(trainer, false, now)
    }

    /// Like [`Self::poll`], but checks every file.
    pub fn poll_all(&mut self, trainer: TrainerState, now: Instant) -> Vec<Event> {
        self.look(trainer, true, now)
    }

    /// Records that the checkpoint `serial` will not be stored, so that companions are attached to
    /// the one before it.
    pub fn mark_not_stored(&mut self, serial: Serial) {
        self.forget_inferred(serial, self.last_poll.0);
        let Some(index) = self.reported.index_of(serial) else {
            return;
        };
        let lost = self.reported.0.remove(index);
        let newest = self.reported.newest(&lost.unit.trial);
        self.are_companions_outdated |= newest.is_none_or(|it| it.serial < serial);
        self.should_promote_companions |= newest.is_none();
    }

    /// Records the last tree that has reached the store.
    pub fn set_stored_tree(&mut self, tree: Arc<Tree>) {
        self.stored_tree = tree;
    }

    /// Whether files have changed that make no checkpoint, so that a tree should be stored soon. Asking
    /// clears it.
    pub fn take_wish_for_tree(&mut self) -> bool {
        std::mem::take(&mut self.wants_tree)
    }

    /// The files that belong to a commit although no row knows them. A tree leaves them out.
    pub fn saved_paths(&self) -> Arc<HashSet<Key>> {
        self.inference.saved_paths()
    }

    /// Records which `steps` have finished on node 0. Node 0's marker then counts for this node's
    /// parts of those steps.
    pub fn set_finished_on_node_0(&mut self, steps: Vec<u64>) {
        self.tracker.finished_on_node_0 = steps;
    }

    /// The name of the checkpoint that finished last.
    pub fn newest(&self) -> Option<&Key> {
        self.reported.0.last().map(|reported| &reported.unit.name)
    }

    /// Whether the trainer had exited with 0 at the last poll, so that no save is under way.
    pub fn has_succeeded(&self) -> bool {
        self.last_poll.1 == TrainerState::Succeeded
    }

    /// The series of the checkpoint `name`, as the store calls it.
    pub fn series_of(&self, name: &Key) -> String {
        let unit = Unit::single(name, Some(0), false);
        let reported = self.reported.0.iter().rfind(|it| it.unit.name == *name);
        let stored = reported.map_or_else(
            || self.tracker.series_of(&unit),
            |it| it.lineage.series.clone(),
        );
        let stored = stored.into_iter().next();
        stored.unwrap_or_else(|| mask_numbers(&series_of(name)))
    }

    /// Whether a trainer that starts now would find the newest checkpoint of each trial, and all of its
    /// companions, intact.
    pub fn can_resume(&self) -> bool {
        let is_whole = |id: &UnitId| {
            let tracked = self.tracker.units.get(id);
            tracked
                .is_some_and(|tracked| matches!(tracked.phase(), Phase::Settled | Phase::Growing))
        };
        let is_in_place = |(path, entry): (&Key, &CompanionEntry)| match entry {
            CompanionEntry::Held(id, _) => is_whole(id),
            CompanionEntry::Pointer(text) => {
                Pointer::read(&self.tracker.dir, path).is_some_and(|now| now.text == *text)
            }
        };
        let is_intact = |reported: &Reported| {
            let has_parts = match reported.lineage.is_inferred() {
                true => self.tracker.dir.join(&reported.unit.name).exists(),
                false => reported.parts().all(|part| is_whole(&part.id)),
            };
            has_parts && reported.companions.iter().all(is_in_place)
        };
        let mut newest = self.reported.newest_of_each_trial().into_iter();
        newest.all(|index| is_intact(&self.reported.0[index]))
            && self.unfinished_inferred().is_empty()
    }

    /// The paths of the checkpoint `name`, or else the newest, and of its companions that no longer
    /// match what was reported, because the trainer has begun to save them again.
    pub fn rewritten_since_reported(&self, name: Option<&Key>) -> Vec<Key> {
        let reports = &self.reported.0;
        let named = reports.iter().rfind(|it| Some(&it.unit.name) == name);
        let Some(newest) = named.or(reports.last()) else {
            return Vec::new();
        };
        let is_reported = |it: &&Tracked| {
            it.unit.trial == newest.unit.trial
                && (self.companions.0.contains_key(&it.unit.id) || it.unit.id == newest.unit.id)
        };
        let units = self.tracker.units.values().filter(is_reported);
        let rewritten = units.filter(|tracked| tracked.phase() == Phase::Saving);
        rewritten
            .flat_map(|tracked| tracked.unit.members.clone())
            .collect()
    }

    /// The checkpoints that were half written or half deleted at the last poll.
    pub fn partial(&self) -> Vec<LocalCheckpoint> {
        self.describe(|tracked| matches!(tracked.phase(), Phase::Saving | Phase::Shrinking))
    }

    /// The checkpoints that were written after the newest one, and had not finished at the last
    /// poll.
    pub fn unfinished(&self) -> Vec<LocalCheckpoint> {
        [
            self.describe(|it| self.is_unfinished(it)),
            self.unfinished_inferred(),
        ]
        .concat()
    }

    fn is_unfinished(&self, tracked: &Tracked) -> bool {
        matches!(tracked.phase(), Phase::Saving | Phase::Growing)
            && tracked.verdict != Verdict::Waiting(WaitReason::Empty)
            && !self.tracker.is_superseded(tracked)
    }

    fn unfinished_inferred(&self) -> Vec<LocalCheckpoint> {
        let (now, trainer) = self.last_poll;
        self.inference.describe(&self.tracker, trainer, now)
    }

    fn describe(&self, is_wanted: impl Fn(&Tracked) -> bool) -> Vec<LocalCheckpoint> {
        let units = self.tracker.units.values();
        units
            .filter(|tracked| is_wanted(tracked))
            .map(Tracked::describe)
            .collect()
    }

    /// Whether the last poll could not report companions that go with the newest checkpoint.
    pub fn has_unreported_companions(&self) -> bool {
        self.are_companions_outdated && !self.reported.0.is_empty()
    }

    /// Whether anything in DIR has ever looked like a checkpoint, or saves are found without names.
    pub fn has_recognised_any(&self) -> bool {
        self.tracker.rules.is_alone() || self.last_serial > 0 || !self.tracker.units.is_empty()
    }

    /// The paths in DIR that are not watched. The result can be searched without access to the
    /// watcher.
    pub fn unwatched_paths(&self, trainer: TrainerState) -> UnwatchedPaths {
        let newest_ns = self.reported.0.last().map(|reported| reported.mtime_ns);
        UnwatchedPaths::of(&self.tracker, trainer, self.since_ns, newest_ns)
    }

    /// The paths of the checkpoint `name` and of the rest of its save. Returns `None` if it
    /// is a companion, or has changed in any way since it finished.
    pub fn unchanged_paths(&mut self, name: &Key, now: Instant) -> Option<Vec<Key>> {
        let mut units = self.tracker.units.values_mut();
        let tracked =
            units.find(|tracked| tracked.unit.name == *name && !tracked.unit.is_companion)?;
        let (id, serial) = (tracked.unit.id.clone(), tracked.serial());
        if self.extended_since_stored.contains(&id) {
            return None;
        }
        let mut paths = Vec::new();
        for part in self.tracker.units.values_mut() {
            let is_same_save =
                serial.is_some() && part.serial() == serial && !part.unit.is_companion;
            if is_same_save || part.unit.id == id {
                part.look(&self.tracker.dir, now);
                paths.extend((part.phase() == Phase::Settled).then(|| part.unit.members.clone())?);
            }
        }
        Some(paths)
    }

    fn look(&mut self, trainer: TrainerState, thorough: bool, now: Instant) -> Vec<Event> {
        self.last_poll = (now, trainer);
        let began_ns = nanos(SystemTime::now());
        let refresh = self.tracker.refresh(now, thorough);
        self.are_companions_outdated |= refresh.have_pointers_moved;
        let gone = refresh.gone.iter().filter_map(Tracked::serial);
        self.events.extend(gone.map(Event::Gone));
        self.forget_deleted(trainer, now);

        // Checkpoints are linked before companions are copied, because the trainer may delete a
        // checkpoint while a copy is being made.
        let is_companion = |id: &UnitId| self.tracker.units[id].unit.is_companion;
        let (companions, checkpoints): (Vec<_>, Vec<_>) =
            refresh.unsettled.into_iter().partition(is_companion);
        let mut finished = Vec::new();
        for id in checkpoints {
            if self.is_finished(&id, trainer, now) {
                let taken = self.take_checkpoint(&id);
                finished.extend(self.ok_or_retry(&id, taken).flatten());
            }
        }
        // Do not delay the trainer's start with copies that nothing needs yet.
        if trainer != TrainerState::Unwatched || !finished.is_empty() || !companions.is_empty() {
            for id in std::mem::take(&mut self.unheld) {
                self.hold_stored_companion(&id);
            }
        }
        let mut rewritten = Vec::new();
        for id in companions {
            // It may go with a checkpoint that has appeared since this poll has listed its folder.
            let Tracked { unit, entries, .. } = &self.tracker.units[&id];
            let is_too_new = trainer == TrainerState::Running
                && entries
                    .iter()
                    .any(|it| (began_ns..=nanos(SystemTime::now())).contains(&it.stamp.mtime_ns))
                && self
                    .reported
                    .newest(&unit.trial)
                    .is_some_and(|it| !it.unit.is_companion);
            if !is_too_new && self.is_finished(&id, trainer, now) {
                let taken = self.take_companion(&id);
                rewritten.extend(self.ok_or_retry(&id, taken).map(|()| id));
            }
        }
        let trials = finished
            .iter()
            .map(|(_, unit, _)| self.tracker.trial_of(&unit.name));
        let saved_trials: BTreeSet<Key> = trials.collect();
        self.should_promote_companions |= self.update_trials();
        for (serial, unit, held) in finished {
            self.report(serial, unit, held);
        }
        for (serial, unit, held) in self.promote(&rewritten, &saved_trials) {
            self.report(serial, unit, held);
        }
        self.note_loose_changes(now);
        self.infer_saves(trainer, now);
        if let Err(error) = self.revise_companions() {
            self.are_companions_outdated = true;
            self.warn_of_companions(&error);
        }
        let results = [
            self.add_files_with_step(trainer, now),
            self.rescore(trainer, now),
            self.report_arrivals(now),
            if trainer == TrainerState::Succeeded {
                self.add_final_save()
                    .and_then(|()| self.confirm_final_saves())
            } else {
                Ok(())
            },
        ];
        for error in results.into_iter().filter_map(Result::err) {
            self.warn_of_companions(&error);
        }
        self.take_events(now)
    }

    /// Warns only once, because every poll tries again.
    fn warn_of_companions(&mut self, error: &Error) {
        if error.kind() != ErrorKind::SourceChanged && self.warned.insert("companions".to_owned()) {
            tracing::warn!("cannot link or copy the files beside the checkpoint: {error}");
        }
    }

    fn is_finished(&mut self, id: &UnitId, trainer: TrainerState, now: Instant) -> bool {
        let verdict = self.tracker.judge(id, trainer, now);
        let Rules {
            settle, is_part, ..
        } = self.tracker.rules;
        let Some(tracked) = self.tracker.units.get_mut(id) else {
            return false;
        };
        let name = &tracked.unit.name;
        match verdict {
            Some(Verdict::Finished(evidence)) => {
                let is_guess = evidence == Evidence::Quiet && tracked.phase() == Phase::Saving;
                if is_guess && !is_part && self.warned.insert("quiet".to_owned()) {
                    tracing::warn!(
                        "assuming that {name} is finished because it has stopped changing; this is a \
                         guess, so use --marker to be certain or --settle to wait longer"
                    );
                }
                true
            }
            Some(Verdict::Waiting(WaitReason::BeingDeleted | WaitReason::Empty)) | None => false,
            Some(Verdict::Waiting(reason)) => {
                let is_stuck = now - tracked.changed >= STUCK_AFTER.max(settle)
                    || now - tracked.settled >= STILL_CHANGING_AFTER;
                if is_stuck && !std::mem::replace(&mut tracked.has_warned, true) {
                    tracing::warn!("still waiting for {name} to finish: {reason}");
                }
                false
            }
        }
    }

    fn next_serial(&mut self) -> Serial {
        self.last_serial += 1;
        Serial(self.last_serial)
    }
}
