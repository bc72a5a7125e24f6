//! The task that captures trees: when a save has finished, a few times just after, and every `--every`.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ckptsync_core::{Key, Result};
use ckptsync_sync::blocking;
use ckptsync_tree::{LeftOut, Tree, nanos};
use ckptsync_watch::{Capturer, LocalCheckpoint, Occasion, TrainerState, Watcher};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::trees::Trees;
use crate::detect::{Depth, Detector};
use crate::hold::{Moment, fill_moments};

/// When DIR is looked at again after a save, in milliseconds. A script often writes a result or a
/// cursor just after its checkpoint, and cannot resume without it.
const FOLLOW_UPS: [u64; 8] = [250, 500, 1000, 1500, 2000, 3000, 4000, 5000];
/// A tree is stored only if no save begins within this time after its capture. It might otherwise
/// hold a file that was written just before the next checkpoint.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);
/// A save that has not changed for this long, or since before the last one finished, is abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);
/// The mirror waits no longer than this for the first tree, which an unfinished save can put off.
const FIRST_TREE_WITHIN: Duration = Duration::from_secs(10);
/// The pause after a capture that a timer started is at least this many times as long as the capture.
const PAUSE_FACTOR: u32 = 3;
const BEING_SAVED: &str = "it was being saved while DIR was read";

#[derive(Clone)]
pub(crate) struct Recorder {
    trees: Arc<Trees>,
    detector: Detector,
    capturer: Arc<Mutex<Capturer>>,
    /// Held from the start of a capture until its tree is in place, so that none replaces a later one.
    /// It has the last tree.
    turn: Arc<tokio::sync::Mutex<Arc<Tree>>>,
    every: Duration,
}

/// A tree that waits to be confirmed.
struct Candidate {
    moment: Arc<Moment>,
    tree: Arc<Tree>,
}

impl Recorder {
    pub fn new(trees: Arc<Trees>, detector: Detector, capturer: Capturer, every: Duration) -> Self {
        Self {
            turn: Arc::new(trees.stored().into()),
            trees,
            detector,
            capturer: Arc::new(Mutex::new(capturer)),
            every,
        }
    }

    /// Never returns.
    pub async fn run(self) -> Result<()> {
        let moments = &self.trees.moments;
        let (mut next_interval, mut not_before) = (Instant::now(), Instant::now());
        let (mut follow_up, mut periodic): (Option<Candidate>, Option<(Instant, Candidate)>) =
            (None, None);
        // The moment that the run begins in is no save, so it gets no follow-ups.
        let first = moments.current();
        loop {
            let moment = moments.current();
            let mut times = FOLLOW_UPS
                .iter()
                .map(|it| moment.began + Duration::from_millis(*it));
            let next_follow_up = times
                .find(|it| *it > Instant::now())
                .filter(|_| !Arc::ptr_eq(&moment, &first));
            let next_capture = next_follow_up
                .map_or(next_interval, |it| it.min(next_interval))
                .max(not_before);
            let confirm_at = periodic.as_ref().map(|(at, _)| *at);
            tokio::select! {
                biased;
                () = moments.begun.notified() => {
                    self.capture().await?;
                    continue;
                }
                () = sleep_until(confirm_at.unwrap_or(next_capture)), if confirm_at.is_some() => {
                    let _turn = self.turn.lock().await;
                    self.confirm(periodic.take().map(|(_, it)| it)).await?;
                    continue;
                }
                () = self.trees.wanted.notified(), if periodic.is_none() => {
                    next_interval = next_interval.min(Instant::now());
                    continue;
                }
                () = sleep_until(next_capture) => {}
            }
            let started = Instant::now();
            let captured = self.capture().await?;
            not_before = Instant::now() + started.elapsed() * PAUSE_FACTOR;
            if let Some((earlier, later)) = follow_up.take().zip(captured.as_ref())
                && has_lasting_change(&earlier, &later.tree)
            {
                let _turn = self.turn.lock().await;
                self.confirm(Some(earlier)).await?;
            }
            if started < next_interval {
                follow_up = captured;
                continue;
            }
            next_interval = started + self.every;
            if first.began.elapsed() >= FIRST_TREE_WITHIN {
                self.trees.release_mirror();
            }
            self.trees.request_mirror();
            let captured =
                captured.filter(|it| self.trees.revises_at_intervals || it.moment.tree().is_none());
            periodic = periodic
                .or(captured.map(|it| (Instant::now() + CONFIRM_AFTER.min(self.every), it)));
        }
    }

    /// Captures DIR as the trainer has left it.
    pub async fn capture_last(&self) -> Result<()> {
        let captured = self.capture().await?;
        let _turn = self.turn.lock().await;
        self.confirm(captured).await
    }

    /// Gives the new tree to each moment that has none. It is returned unless a save is in progress.
    async fn capture(&self) -> Result<Option<Candidate>> {
        let mut previous = self.turn.lock().await;
        let (moment, unfilled) = (self.trees.moments.current(), self.trees.moments.unfilled());
        let occasion = match self.detector.trainer() {
            TrainerState::Stopped | TrainerState::Terminated { is_clean: false } => {
                Occasion::Failure
            }
            _ if unfilled.is_empty() => Occasion::Interval,
            _ => Occasion::Save,
        };
        let (capturer, saved) = (
            self.capturer.clone(),
            self.detector.ask(Watcher::saved_paths).await?,
        );
        let tree = blocking({
            let saved = saved.clone();
            move || {
                let mut capturer = capturer.lock();
                capturer.leave_out(saved);
                Ok(capturer.capture(occasion))
            }
        });
        let tree = tree.await?;
        self.detector.poll(Depth::Quick).await?;
        let (own, earlier) = (
            Vec::from_iter(unfilled.iter().filter_map(|it| it.name())),
            previous.clone(),
        );
        let steady =
            move |watcher: &Watcher| without_saves_under_way(tree, &earlier, watcher, &saved, &own);
        let (tree, is_root_saving) = self.detector.ask(steady).await?;
        *previous = tree.clone();
        self.trees.mirror.set_tree(tree.clone());
        if !unfilled.is_empty() {
            let with_rewritten = move |watcher: &Watcher| {
                let rewritten = |it: &Moment| watcher.rewritten_since_reported(it.name().as_ref());
                Vec::from_iter(unfilled.iter().map(|it| (it.clone(), rewritten(it))))
            };
            *previous = fill_moments(&self.detector.ask(with_rewritten).await?, &tree);
            self.trees.updated.notify_one();
        }
        let is_between_saves = !is_root_saving && self.is_between_saves(&moment).await?;
        Ok(is_between_saves.then_some(Candidate { moment, tree }))
    }

    /// Whether no save is in progress outside the trials. One that was abandoned, as by a trial that failed, does not count.
    async fn is_between_saves(&self, moment: &Moment) -> Result<bool> {
        let is_abandoned = |save: &LocalCheckpoint| {
            idle_time(save)
                >= moment
                    .began
                    .elapsed()
                    .min(ABANDONED_AFTER)
                    .max(self.detector.settle())
        };
        let unfinished = self.detector.unfinished().await?;
        Ok(self.detector.trainer() == TrainerState::Succeeded
            || unfinished
                .iter()
                .filter(|it| it.trial.is_root())
                .all(is_abandoned))
    }

    /// Makes the candidate its moment's tree, if no other save has begun since.
    async fn confirm(&self, candidate: Option<Candidate>) -> Result<()> {
        let is_news = |it: &Candidate| {
            it.moment
                .tree()
                .is_none_or(|old| old.id.number < it.tree.id.number && !old.is_same(&it.tree))
        };
        let Some(Candidate { moment, tree }) = candidate.filter(is_news) else {
            return Ok(());
        };
        self.detector.poll(Depth::Quick).await?;
        if self.is_between_saves(&moment).await?
            && Arc::ptr_eq(&moment, &self.trees.moments.current())
        {
            moment.update(tree);
            self.trees.updated.notify_one();
        }
        Ok(())
    }
}

/// Takes from `previous` what the capture of `tree` may have read in the middle of a save: the files of
/// inferred saves, and each trial that is saving. `saved` is what the capture has left out. The tree
/// is for the `own` saves, so `previous` is too old for their trials.
///
/// Also returns whether an inferred save is under way outside the trials.
fn without_saves_under_way(
    tree: Arc<Tree>,
    previous: &Tree,
    watcher: &Watcher,
    saved: &Arc<HashSet<Key>>,
    own: &[Key],
) -> (Arc<Tree>, bool) {
    let (mut in_progress, saved_now) =
        (watcher.in_progress(&tree, previous), watcher.saved_paths());
    let is_root_saving = in_progress.trials.contains(&Key::root());
    if !Arc::ptr_eq(saved, &saved_now) {
        in_progress
            .paths
            .extend(saved_now.difference(saved).cloned());
    }
    let is_active =
        |it: &LocalCheckpoint| idle_time(it) < ABANDONED_AFTER && !watcher.has_succeeded();
    in_progress.trials.extend(
        watcher
            .unfinished()
            .into_iter()
            .filter(is_active)
            .map(|it| it.trial),
    );
    let is_own = |trial: &Key| own.iter().any(|it| it.strip_prefix(trial).is_some());
    in_progress.trials.retain(|it| !it.is_root() && !is_own(it));
    let is_in_trial = |path: &Key| {
        in_progress
            .trials
            .iter()
            .any(|it| path.strip_prefix(it).is_some())
    };
    in_progress.paths.retain(|it| !is_in_trial(it));

    let reverted = [
        in_progress.paths.clone(),
        Vec::from_iter(in_progress.trials),
        watcher.indexes_in_progress(),
    ];
    let mut tree = tree.reverting(&reverted.concat(), previous);
    if !in_progress.paths.is_empty() {
        let (left_out, paths) = (&mut Arc::make_mut(&mut tree).left_out, &in_progress.paths);
        let listed: HashSet<&str> = paths.iter().map(Key::as_str).collect();
        left_out.retain(|it| !listed.contains(it.path.as_str()));
        left_out.extend(listed.iter().map(|it| LeftOut::new(it, BEING_SAVED)));
        left_out.sort_by(|a, b| a.path.cmp(&b.path));
    }
    (tree, is_root_saving)
}

fn idle_time(save: &LocalCheckpoint) -> Duration {
    let idle_ns = nanos(SystemTime::now()).saturating_sub(save.mtime_ns);
    Duration::from_nanos(idle_ns.max(0).unsigned_abs())
}

/// Whether the candidate has a change that was over by the `later` capture. A log that grows at every
/// step is not worth a revision after every save.
fn has_lasting_change(candidate: &Candidate, later: &Tree) -> bool {
    let still_changing: HashSet<_> = candidate.tree.changed_paths(later).collect();
    candidate.moment.tree().is_some_and(|old| {
        old.changed_paths(&candidate.tree)
            .any(|it| !still_changing.contains(it))
    })
}
