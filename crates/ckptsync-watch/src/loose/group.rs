//! The loose files of one trial that have changed since its last save, and whether they are finished.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ckptsync_core::Key;

use super::files::{LooseFile, LooseFiles};
use super::numbers::masked;
use super::summary::SaveSummary;
use crate::formats::Integrity;
use crate::recognise::names;
use crate::verdict::{Evidence, TrainerState, Verdict, WaitReason};

/// A save that lacks a file of the one before waits this many times `--settle` for it. If that file has
/// been seen only once, it may well not be part of every save.
pub(crate) const PATIENCE: u32 = 30;
const PATIENCE_AFTER_ONE_SAVE: u32 = 4;
/// A trainer that has not paused for `--settle` in this many times `--settle` saves faster than that.
const LONGEST_GROUP: u32 = 15;

#[derive(Debug)]
pub(crate) struct ChangeGroup {
    pub paths: BTreeSet<Key>,
    began: Instant,
    changed: Instant,
    longest_pause: Duration,
    /// Whether a file of it has been deleted again, as by a trainer that keeps only its last saves.
    has_rotated: bool,
    /// Whether a file like one of its own has been written after a pause of `--settle`.
    has_second_save: bool,
}

/// What is known about a group's files.
pub(crate) struct Observation<'a> {
    pub files: &'a [&'a LooseFile],
    pub summary: &'a SaveSummary,
    /// The last save of the same kind.
    pub previous: Option<&'a SaveSummary>,
    /// A file of that save that has not been rewritten, although another like it has.
    pub stale: Option<&'a Key>,
    pub trainer: TrainerState,
    pub settle: Duration,
    pub now: Instant,
}

impl ChangeGroup {
    pub fn new(now: Instant) -> Self {
        Self {
            paths: BTreeSet::new(),
            began: now,
            changed: now,
            longest_pause: Duration::ZERO,
            has_rotated: false,
            has_second_save: false,
        }
    }

    pub fn add(&mut self, path: Key, settle: Duration, now: Instant) {
        self.has_second_save |= now - self.changed >= settle && self.has_one_like(&path);
        self.longest_pause = self.longest_pause.max(now - self.changed);
        self.changed = now;
        self.paths.insert(path);
    }

    /// Takes out a file that has turned out to be a log, and forgets that it has changed.
    pub fn leave_out(&mut self, path: &Key, files: &LooseFiles) {
        self.paths.remove(path);
        let changes = self
            .paths
            .iter()
            .filter_map(|it| Some(files.get(it)?.changed));
        self.changed = changes.max().unwrap_or(self.changed);
    }

    /// Takes out a file that is gone.
    pub fn remove(&mut self, path: &Key) {
        if self.paths.remove(path) && !self.has_rotated {
            self.has_rotated = self.has_one_like(path);
        }
    }

    fn has_one_like(&self, path: &Key) -> bool {
        let mask = masked(path);
        self.paths.iter().any(|it| masked(it) == mask)
    }

    pub fn idle(&self, now: Instant) -> Duration {
        now - self.changed
    }

    pub fn age(&self, now: Instant) -> Duration {
        now - self.began
    }

    pub fn has_paused(&self, settle: Duration, now: Instant) -> bool {
        self.longest_pause.max(self.idle(now)) >= settle
    }

    /// The caller checks for open files afterwards, because that is expensive.
    pub fn judge(&self, seen: &Observation<'_>) -> Verdict {
        for file in seen.files.iter().filter(|it| it.size() > 0 || !it.is_text) {
            if let Integrity::Torn(fault) = file.integrity {
                return Verdict::Waiting(WaitReason::Torn(file.path().to_string(), fault));
            }
        }
        let mut lacking = seen
            .previous
            .into_iter()
            .flat_map(|it| seen.summary.lacking(it));
        // A note that happened to change with the last save is not waited for beyond `--settle`.
        let has_settled =
            self.idle(seen.now) >= seen.settle || seen.trainer != TrainerState::Running;
        let is_passing = |mask: &str| seen.previous.is_some_and(|it| it.passing.contains(mask));
        let lacking = lacking.find(|mask| !(has_settled && is_passing(mask)));
        let obstacle = (lacking.map(|it| WaitReason::Lacks(it.to_owned())))
            .or_else(|| seen.stale.map(|it| WaitReason::Stale(it.to_string())));
        let evidence = match &obstacle {
            _ if seen.trainer == TrainerState::Succeeded => Some(Evidence::CleanExit),
            None => self.evidence_if_complete(seen),
            Some(_) => self.evidence_if_lacking(seen),
        };
        evidence.map_or_else(
            || Verdict::Waiting(obstacle.unwrap_or(WaitReason::NoEvidence)),
            Verdict::Finished,
        )
    }

    fn evidence_if_complete(&self, seen: &Observation<'_>) -> Option<Evidence> {
        let is_whole = |file: &&LooseFile| file.integrity == Integrity::Whole || !file.is_leading();
        // Several files of a first save show nothing of how many more will come.
        let is_weights = |file: &&LooseFile| names::is_weights(file.path().name());
        let is_expected = seen.previous.is_some() || seen.files.iter().any(is_weights);
        if is_expected && seen.files.iter().all(is_whole) {
            return Some(Evidence::WholeFiles);
        }
        let (own, before) = (seen.summary.bytes, seen.previous.map(|it| it.bytes));
        match seen.trainer {
            TrainerState::Running if self.idle(seen.now) >= seen.settle => Some(Evidence::Quiet),
            TrainerState::Running => self.is_between_fast_saves(seen).then_some(Evidence::Quiet),
            TrainerState::Unwatched => Some(Evidence::Quiet),
            TrainerState::Terminated { is_clean: true } => before
                .is_none_or(|it| own >= it - it / 10)
                .then_some(Evidence::LastSave),
            TrainerState::Terminated { is_clean: false } => before
                .is_some_and(|it| own >= it)
                .then_some(Evidence::LastSave),
            TrainerState::Stopped | TrainerState::Succeeded => None,
        }
    }

    /// The trainer may have changed what it saves, which shows when it goes on to the next save.
    fn evidence_if_lacking(&self, seen: &Observation<'_>) -> Option<Evidence> {
        let patience = match seen.previous.is_some_and(|it| it.is_repeated) {
            true => PATIENCE,
            false => PATIENCE_AFTER_ONE_SAVE,
        };
        let idle = self.idle(seen.now);
        let has_gone_on = self.has_second_save && idle >= seen.settle;
        let is_over =
            idle >= seen.settle * patience || has_gone_on || self.is_between_fast_saves(seen);
        (seen.trainer == TrainerState::Running && is_over).then_some(Evidence::Quiet)
    }

    /// Whether the trainer saves more often than `--settle`, and is in one of its longer pauses.
    fn is_between_fast_saves(&self, seen: &Observation<'_>) -> bool {
        let is_rewritten = |it: &&LooseFile| it.is_leading() && !it.is_text && it.rewrites > 0;
        let is_cycling = self.has_rotated
            || seen.files.iter().any(is_rewritten)
            || seen.now - self.began >= seen.settle * LONGEST_GROUP;
        is_cycling
            && self.longest_pause < seen.settle
            && self.idle(seen.now) >= self.longest_pause / 2
    }
}
