//! Turns what the tracker finds into checkpoints to commit, and revisions of them.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::{Entry, EntryKind};

use crate::change::Change;
use crate::companions::{Carried, Companion, Companions};
use crate::hold::{Hold, Method, changed};
use crate::layout::{Unit, UnitId};
use crate::pointer::Pointer;
use crate::tracked::{Phase, Tracked};
use crate::tracker::Tracker;
use crate::{Evidence, Local, Obstacle, Rules, Scores, Snapshot, Stored, Trainer, Verdict};
use crate::{frameworks, metrics, names};

/// How many recent checkpoints are remembered, to revise one if a later one is lost.
const HEADS_KEPT: usize = 64;
/// An unfinished checkpoint that stays unchanged this long is worth a warning.
const STUCK_AFTER: Duration = Duration::from_secs(60);

/// Numbers the checkpoints of one [`Watcher`] in the order in which they finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(u64);

impl Serial {
    /// That of [`Stored::newest`].
    pub const STORED: Self = Self(0);
}

/// What has happened in DIR.
#[derive(Debug)]
pub enum Event {
    /// A checkpoint has finished.
    Finished(Serial, Snapshot),
    /// One has more files, or other companions. The snapshot holds only those.
    Revised(Serial, Snapshot),
    /// One is no longer in DIR, so its snapshot now takes room of its own.
    Gone(Serial),
}

/// A checkpoint that was reported, and what went with it.
struct Head {
    serial: Serial,
    unit: Unit,
    scores: Scores,
    carried: BTreeMap<Key, Carried>,
}

/// Reports each checkpoint in a folder once it is finished.
pub struct Watcher {
    tracker: Tracker,
    holds: PathBuf,
    companions: Companions,
    /// Companions that the store has, and that we have no copy of yet.
    unheld: Vec<UnitId>,
    heads: VecDeque<Head>,
    last_serial: u64,
    is_escort_outdated: bool,
    are_companions_orphaned: bool,
    has_guessed: bool,
    events: Vec<Event>,
}

impl Watcher {
    /// Looks at `dir` for the first time. Snapshots go into `holds`, on the same file system.
    pub fn new(dir: &Path, holds: &Path, rules: Rules, stored: &Stored, now: Instant) -> Self {
        let mut tracker = Tracker::new(dir.to_owned(), rules, stored, now);
        let mut units = tracker.units.values_mut();
        let newest = units.find(|tracked| Some(&tracked.unit.name) == stored.newest.as_ref());
        let head = newest.and_then(|tracked| {
            tracked.finished.as_mut()?.serial = Some(Serial::STORED);
            Some((tracked.unit.clone(), scores_of(&tracked.unit, dir)))
        });
        let companions = Companions::default();
        let head = head.map(|(unit, scores)| Head {
            serial: Serial::STORED,
            carried: companions.escort(&unit, &tracker).carried,
            unit,
            scores,
        });
        let unheld = tracker
            .units
            .iter()
            .filter(|(_, tracked)| tracked.unit.is_companion && tracked.phase() == Phase::Settled);
        Self {
            unheld: unheld.map(|(id, _)| id.clone()).collect(),
            tracker,
            holds: holds.to_owned(),
            companions,
            heads: head.into_iter().collect(),
            last_serial: 0,
            is_escort_outdated: false,
            are_companions_orphaned: false,
            has_guessed: false,
            events: Vec::new(),
        }
    }

    /// What has happened since the last call. This is cheap enough for ten calls a second, and
    /// finds a change to an old checkpoint late.
    pub fn poll(&mut self, trainer: Trainer, now: Instant) -> Vec<Event> {
        self.look(trainer, false, now)
    }

    /// [`Self::poll`], but looks at every file.
    pub fn poll_all(&mut self, trainer: Trainer, now: Instant) -> Vec<Event> {
        self.look(trainer, true, now)
    }

    /// Tells that the checkpoint `serial` will not be stored, so that companions go with the one
    /// before it.
    pub fn disown(&mut self, serial: Serial) {
        let was_newest = self.heads.back().is_some_and(|head| head.serial == serial);
        self.heads.retain(|head| head.serial != serial);
        self.is_escort_outdated |= was_newest;
        self.are_companions_orphaned |= was_newest && self.heads.is_empty();
    }

    /// The name of the checkpoint that finished last.
    pub fn newest(&self) -> Option<&Key> {
        self.heads.back().map(|head| &head.unit.name)
    }

    /// Whether a trainer that starts now would find [`Self::newest`] and all that goes with it.
    pub fn can_resume(&self) -> bool {
        let is_whole = |id: &UnitId| {
            let tracked = self.tracker.units.get(id);
            tracked
                .is_some_and(|tracked| matches!(tracked.phase(), Phase::Settled | Phase::Growing))
        };
        self.heads.back().is_none_or(|head| {
            let is_in_place = |(path, carried): (&Key, &Carried)| match carried {
                Carried::Held(id, _) => is_whole(id),
                Carried::Pointer(text) => {
                    Pointer::read(&self.tracker.dir, path).is_some_and(|now| now.text == *text)
                }
            };
            let mut carried = head.carried.iter();
            is_whole(&head.unit.id) && carried.all(is_in_place)
        })
    }

    /// What is half written or half deleted, as of the last poll.
    pub fn partial(&self) -> Vec<Local> {
        self.describe(|tracked| matches!(tracked.phase(), Phase::Saving | Phase::Shrinking))
    }

    /// What was written after the last checkpoint, and has not finished as of the last poll.
    pub fn unfinished(&self) -> Vec<Local> {
        self.describe(|tracked| {
            matches!(tracked.phase(), Phase::Saving | Phase::Growing)
                && tracked.verdict != Verdict::Waiting(Obstacle::Empty)
                && !self.tracker.is_overtaken(tracked)
        })
    }

    fn describe(&self, is_wanted: impl Fn(&Tracked) -> bool) -> Vec<Local> {
        let units = self.tracker.units.values();
        units
            .filter(|tracked| is_wanted(tracked))
            .map(Tracked::describe)
            .collect()
    }

    /// Whether anything in DIR has ever looked like a checkpoint.
    pub fn has_recognised_any(&self) -> bool {
        self.last_serial > 0 || !self.tracker.units.is_empty()
    }

    /// The paths of the checkpoint `name`, if it is no companion and is exactly as it finished.
    pub fn unchanged_paths(&mut self, name: &Key, now: Instant) -> Option<Vec<Key>> {
        let mut units = self.tracker.units.values_mut();
        let tracked =
            units.find(|tracked| tracked.unit.name == *name && !tracked.unit.is_companion)?;
        tracked.look(&self.tracker.dir, now);
        (tracked.phase() == Phase::Settled).then(|| tracked.unit.members.clone())
    }

    fn look(&mut self, trainer: Trainer, thorough: bool, now: Instant) -> Vec<Event> {
        let refresh = self.tracker.refresh(now, thorough);
        self.is_escort_outdated |= refresh.have_pointers_moved;
        let gone = refresh.gone.iter().filter_map(Tracked::serial);
        self.events.extend(gone.map(Event::Gone));
        self.companions.forget_deleted(&self.tracker, now);

        // Links come before copies, which take time in which the trainer may delete.
        let is_companion = |id: &UnitId| self.tracker.units[id].unit.is_companion;
        let (companions, checkpoints): (Vec<_>, Vec<_>) =
            refresh.unsettled.into_iter().partition(is_companion);
        let mut finished = Vec::new();
        for id in checkpoints {
            if self.is_finished(&id, trainer, now) {
                let taken = self.take_checkpoint(&id);
                finished.extend(self.unless_failed(&id, taken).flatten());
            }
        }
        for id in std::mem::take(&mut self.unheld) {
            self.hold_stored_companion(&id);
        }
        let mut rewritten = Vec::new();
        for id in companions {
            if self.is_finished(&id, trainer, now) {
                let taken = self.take_companion(&id);
                rewritten.extend(self.unless_failed(&id, taken).map(|()| id));
            }
        }
        if std::mem::take(&mut self.are_companions_orphaned) {
            rewritten = self.companions.0.keys().cloned().collect();
        }
        if finished.is_empty() {
            finished.extend(self.promote(&rewritten));
        }
        for (serial, unit, snapshot) in finished {
            self.announce(serial, unit, snapshot);
        }
        if let Err(error) = self.revise_escort() {
            tracing::warn!("{error}");
        }
        std::mem::take(&mut self.events)
    }

    fn is_finished(&mut self, id: &UnitId, trainer: Trainer, now: Instant) -> bool {
        let verdict = self.tracker.judge(id, trainer, now);
        let settle = self.tracker.rules.settle;
        let Some(tracked) = self.tracker.units.get_mut(id) else {
            return false;
        };
        let name = &tracked.unit.name;
        match verdict {
            Some(Verdict::Finished(evidence)) => {
                let is_guess = evidence == Evidence::Quiet && tracked.phase() == Phase::Saving;
                if is_guess && !std::mem::replace(&mut self.has_guessed, true) {
                    tracing::warn!(
                        "taking {name} for finished because it has stopped changing; this is a guess, \
                         which --marker makes certain and --settle more patient"
                    );
                }
                true
            }
            Some(Verdict::Waiting(Obstacle::BeingDeleted | Obstacle::Empty)) | None => false,
            Some(Verdict::Waiting(obstacle)) => {
                let is_stuck = now - tracked.changed >= STUCK_AFTER.max(settle);
                if is_stuck && !std::mem::replace(&mut tracked.has_warned, true) {
                    tracing::warn!("still waiting for {name} to finish: {obstacle}");
                }
                false
            }
        }
    }

    /// A unit that could not be held stays unfinished, so the next poll tries again.
    fn unless_failed<T>(&mut self, id: &UnitId, result: Result<T>) -> Option<T> {
        let tracked = self.tracker.units.get_mut(id)?;
        let note = |error: Error| {
            if error.kind() != ErrorKind::SourceChanged
                && !std::mem::replace(&mut tracked.has_warned, true)
            {
                tracing::warn!("{error}");
            }
            tracked.verdict = Verdict::Waiting(Obstacle::Unreadable(error.to_string()));
        };
        result.map_err(note).ok()
    }

    /// Holds the unit's `entries`, and makes sure that they are all of one save.
    fn take<'a>(
        &self,
        tracked: &Tracked,
        entries: impl Iterator<Item = &'a Entry>,
    ) -> Result<(Hold, Vec<Entry>)> {
        let dir = &self.tracker.dir;
        let was_rewritten = tracked.finished.is_some() && !tracked.change.rewritten.is_empty();
        let method = if tracked.is_rewritable() || was_rewritten {
            Method::Copy
        } else {
            Method::Link
        };
        let hold = Hold::new(&self.holds)?;
        let earlier = self.companions.0.get(&tracked.unit.id);
        let take = |entry: &Entry| {
            let unchanged =
                earlier.filter(|_| entry.is_file() && !tracked.change.is_written(&entry.path));
            let held = unchanged.and_then(|earlier| {
                Some((
                    earlier,
                    earlier
                        .entries
                        .iter()
                        .find(|held| held.path == entry.path)?,
                ))
            });
            match held {
                Some((earlier, held)) => hold.share(&earlier.hold, held),
                None => hold.take(dir, entry, method),
            }
        };
        let held = entries.map(take).collect::<Result<_>>()?;
        let since = Change::between(
            &tracked.entries,
            &tracked.list(dir)?,
            tracked.is_rewritable(),
        );
        match since.has_writes() {
            true => Err(changed(&tracked.unit.name)),
            false => Ok((hold, held)),
        }
    }

    /// Returns it if it is a new checkpoint, still without its companions.
    fn take_checkpoint(&mut self, id: &UnitId) -> Result<Option<(Serial, Unit, Snapshot)>> {
        let tracked = &self.tracker.units[id];
        let (unit, change, former) = (tracked.unit.clone(), &tracked.change, tracked.serial());
        let is_weights = |path: &Key| names::is_weights(path.name());
        let only_notes_changed = tracked.finished.is_some()
            && tracked.files().any(|file| is_weights(&file.path))
            && !change.rewritten.iter().chain(&change.added).any(is_weights);
        if tracked.phase() == Phase::Growing || only_notes_changed {
            if let Some(serial) = former {
                let is_new = |entry: &&Entry| {
                    entry.kind == EntryKind::Folder || change.is_written(&entry.path)
                };
                let (hold, entries) = self.take(tracked, tracked.entries.iter().filter(is_new))?;
                let mut scores = scores_of(&unit, &self.tracker.dir);
                if let Some(head) = self.heads.iter_mut().find(|head| head.serial == serial) {
                    scores.best = scores.best.or(head.scores.best.take());
                    head.scores.metrics.extend(scores.metrics);
                    head.scores.best = scores.best;
                    scores = head.scores.clone();
                }
                self.events.push(Event::Revised(
                    serial,
                    snapshot(&unit, scores, hold, entries),
                ));
            }
            self.tracker.accept(id, former);
            return Ok(None);
        }
        if self.tracker.is_overtaken(tracked) {
            tracing::warn!(
                "left out {}: it finished only after a later checkpoint",
                unit.name
            );
            self.tracker.accept(id, None);
            return Ok(None);
        }
        let (hold, entries) = self.take(tracked, tracked.entries.iter())?;
        let snapshot = snapshot(&unit, scores_of(&unit, hold.root()), hold, entries);
        let serial = self.next_serial();
        self.tracker.accept(id, Some(serial));
        self.events.extend(former.map(Event::Gone));
        Ok(Some((serial, unit, snapshot)))
    }

    fn take_companion(&mut self, id: &UnitId) -> Result<()> {
        let tracked = &self.tracker.units[id];
        let (hold, entries) = self.take(tracked, tracked.entries.iter())?;
        let unit = tracked.unit.clone();
        let scores = scores_of(&unit, hold.root());
        let serial = tracked.serial();
        self.companions.0.insert(
            id.clone(),
            Companion {
                unit,
                hold,
                entries,
                scores,
                gone_since: None,
            },
        );
        self.tracker.accept(id, serial);
        self.is_escort_outdated = true;
        Ok(())
    }

    fn hold_stored_companion(&mut self, id: &UnitId) {
        let is_settled = self
            .tracker
            .units
            .get(id)
            .is_some_and(|tracked| tracked.phase() == Phase::Settled);
        // If it is being rewritten already, its next version will do.
        if is_settled && self.take_companion(id).is_ok() {
            for head in self.heads.iter_mut().filter(|head| head.unit.id != *id) {
                let entries = self.companions.0[id].entries.iter();
                head.carried.extend(
                    entries.map(|entry| {
                        (entry.path.clone(), Carried::Held(id.clone(), entry.clone()))
                    }),
                );
            }
        }
    }

    /// Where there are only fixed names, a rewrite of the chief one is a new checkpoint.
    fn promote(&mut self, rewritten: &[UnitId]) -> Option<(Serial, Unit, Snapshot)> {
        let rank = |unit: &Unit| match names::fixed_word(unit.name.name()) {
            _ if !unit.is_companion => 0,
            Some("last" | "latest") => 1,
            Some("best") => 3,
            _ => 2,
        };
        let companions = rewritten.iter().rev().map(|id| &self.companions.0[id]);
        let chief = companions
            .filter(|companion| !is_pointer(&companion.unit))
            .min_by_key(|companion| rank(&companion.unit))?;
        if self
            .heads
            .back()
            .is_some_and(|head| rank(&head.unit) < rank(&chief.unit))
        {
            return None;
        }
        let shared = Hold::new(&self.holds).and_then(|hold| {
            let entries = chief
                .entries
                .iter()
                .map(|entry| hold.share(&chief.hold, entry));
            let entries = entries.collect::<Result<_>>()?;
            Ok(snapshot(&chief.unit, chief.scores.clone(), hold, entries))
        });
        let unit = chief.unit.clone();
        let Some(snapshot) = self.unless_failed(&unit.id, shared) else {
            self.tracker.units.get_mut(&unit.id)?.start_over();
            return None;
        };
        let serial = self.next_serial();
        let version = self.tracker.units.get_mut(&unit.id)?.finished.as_mut()?;
        self.events
            .extend(version.serial.replace(serial).map(Event::Gone));
        Some((serial, unit, snapshot))
    }

    fn announce(&mut self, serial: Serial, unit: Unit, mut snapshot: Snapshot) {
        let mut escort = self.companions.escort(&unit, &self.tracker);
        match self
            .companions
            .place(&escort, &BTreeMap::new(), &snapshot.hold)
        {
            Ok(companions) => snapshot.companions = companions,
            Err(error) => {
                tracing::warn!("{} goes without its companions for now: {error}", unit.name);
                escort.carried.clear();
                self.is_escort_outdated = true;
            }
        }
        snapshot.scores.best = snapshot.scores.best.take().or(escort.best);
        if self.heads.len() == HEADS_KEPT {
            self.heads.pop_front();
        }
        let (scores, carried) = (snapshot.scores.clone(), escort.carried);
        self.heads.push_back(Head {
            serial,
            unit,
            scores,
            carried,
        });
        self.events.push(Event::Finished(serial, snapshot));
    }

    /// Revises the newest checkpoint if its companions or pointers have changed.
    fn revise_escort(&mut self) -> Result<()> {
        let Some(head) = self
            .heads
            .back_mut()
            .filter(|_| std::mem::take(&mut self.is_escort_outdated))
        else {
            return Ok(());
        };
        let mut escort = self.companions.escort(&head.unit, &self.tracker);
        // A pointer that we cannot edit may be about the checkpoint that is being written.
        for companion in self
            .companions
            .0
            .values()
            .filter(|companion| is_pointer(&companion.unit))
        {
            let mut units = self.tracker.units.values();
            if units.any(|next| next.unit.step > head.unit.step && next.phase() == Phase::Saving) {
                let path = &companion.unit.name;
                escort.carried.remove(path);
                escort.carried.extend(
                    head.carried
                        .get(path)
                        .map(|old| (path.clone(), old.clone())),
                );
            }
        }
        if escort
            .carried
            .iter()
            .all(|(path, carried)| head.carried.get(path) == Some(carried))
        {
            return Ok(());
        }
        if escort.best.is_some() {
            head.scores.best.clone_from(&escort.best);
        }
        let mut revision = snapshot(
            &head.unit,
            head.scores.clone(),
            Hold::new(&self.holds)?,
            Vec::new(),
        );
        revision.companions = self
            .companions
            .place(&escort, &head.carried, &revision.hold)?;
        let dropped = head
            .carried
            .keys()
            .filter(|path| !escort.carried.contains_key(*path));
        revision.dropped = dropped.cloned().collect();
        head.carried = escort.carried;
        self.events.push(Event::Revised(head.serial, revision));
        Ok(())
    }

    fn next_serial(&mut self) -> Serial {
        self.last_serial += 1;
        Serial(self.last_serial)
    }
}

/// Whether these weights are in truth a framework's pointer, such as `latest_train_state.pt`.
fn is_pointer(unit: &Unit) -> bool {
    !unit.is_folder && frameworks::lists(|row| row.pointers, unit.name.name())
}

fn scores_of(unit: &Unit, root: &Path) -> Scores {
    let mut scores = metrics::read_scores(root, &unit.name, unit.step);
    let siblings = unit
        .members
        .iter()
        .filter(|path| !unit.is_companion && names::extension(path.name()) == "json");
    for path in siblings {
        metrics::add_sibling(&mut scores, &root.join(path), &unit.name, unit.step);
    }
    scores
}

fn snapshot(unit: &Unit, scores: Scores, hold: Hold, entries: Vec<Entry>) -> Snapshot {
    Snapshot {
        name: unit.name.clone(),
        step: unit.step,
        scores,
        entries,
        companions: Vec::new(),
        dropped: Vec::new(),
        hold,
    }
}
