//! This node's parts of checkpoints, and which of their files the store has.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;

use ckptsync_core::{Key, Result};
use ckptsync_store::nodes::{CheckpointLabel, HeldFiles, Outcome, Ticket};
use ckptsync_store::{CheckpointId, Draft};
use ckptsync_tree::{Entry, EntryKind};
use ckptsync_watch::{Event, HeldCheckpoint, LocalCheckpoint, Serial};

use crate::startup::{self, Outset};

/// How many parts that the trainer has deleted are held on to before node 0 has asked for them.
const UNCLAIMED_KEPT: usize = 3;
/// How many commits and offers are remembered.
const REMEMBERED: usize = 64;

/// Counts the watcher's events, so that a commit is known to hold all up to one of them.
pub(super) type Change = u64;

struct Part {
    serial: Serial,
    subject: CheckpointLabel,
    /// All of it, or after a commit perhaps only what came since.
    snapshot: Option<HeldCheckpoint>,
    is_whole: bool,
    is_in_dir: bool,
    /// The paths that the store lacks, and when each last changed.
    unsent: BTreeMap<Key, Change>,
    /// The checkpoint that it is a part of.
    commit: Option<CheckpointId>,
    told: Change,
}

/// Whether this node has a part in the checkpoints of a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Habit {
    Unknown,
    Nothing,
    Part,
    /// It had one before this attempt, and the script may have changed since.
    PartBefore,
}

pub(super) struct Parts {
    holds: PathBuf,
    /// In the order in which they finished.
    list: Vec<Part>,
    change: Change,
    waiting: Vec<CheckpointLabel>,
    offers: VecDeque<(Ticket, Vec<Serial>, Change)>,
    /// With the names of the parts that went into each.
    commits: VecDeque<(CheckpointId, CheckpointLabel, Vec<Key>)>,
    habits: HashMap<String, Habit>,
    let_go: VecDeque<CheckpointLabel>,
    /// As of the last poll.
    pub unfinished: Vec<LocalCheckpoint>,
    /// The checkpoint that node 0's newest names as its best.
    pub best: Option<Key>,
    /// For the next poll to deal with, since that may block.
    committed: Vec<Serial>,
    pub lost: Vec<Serial>,
    pub discarded: Vec<HeldCheckpoint>,
}

/// Each node may name its files after its rank, so the step is what they have in common.
pub(super) fn is_of(subject: &CheckpointLabel, name: &Key, step: Option<u64>) -> bool {
    step.is_some() && (step == subject.step || *name == subject.name)
}

fn series(name: &Key) -> String {
    name.as_str().replace(char::is_numeric, "")
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    list.truncate(REMEMBERED);
    list.push_front(item);
}

impl Part {
    fn is_of(&self, subject: &CheckpointLabel) -> bool {
        is_of(subject, &self.subject.name, self.subject.step)
    }

    fn is_late(&self) -> bool {
        self.commit.is_some() && !self.unsent.is_empty()
    }

    fn note_unsent(&mut self, snapshot: &HeldCheckpoint, change: Change) {
        let entries = snapshot.entries.iter().chain(&snapshot.companions);
        let leaves = entries.filter(|entry| entry.kind != EntryKind::Folder);
        self.unsent
            .extend(leaves.map(|entry| (entry.path.clone(), change)));
    }
}

impl Parts {
    pub fn new(holds: PathBuf, outset: &Outset) -> Self {
        let mut parts = Self {
            holds,
            list: Vec::new(),
            change: 0,
            waiting: Vec::new(),
            offers: VecDeque::new(),
            commits: VecDeque::new(),
            habits: HashMap::new(),
            let_go: VecDeque::new(),
            unfinished: Vec::new(),
            best: None,
            committed: Vec::new(),
            lost: Vec::new(),
            discarded: Vec::new(),
        };
        for name in &outset.withheld {
            parts.habits.insert(series(name), Habit::PartBefore);
        }
        if let Some(newest) = startup::newest(&outset.checkpoints) {
            let (name, step) = (newest.name.clone(), newest.step);
            let subject = CheckpointLabel { name, step };
            if outset.has_part {
                parts
                    .habits
                    .insert(series(&subject.name), Habit::PartBefore);
            }
            parts.best.clone_from(&newest.best);
            parts.add(Serial::STORED, subject).commit = Some(newest.id);
        }
        parts
    }

    fn add(&mut self, serial: Serial, subject: CheckpointLabel) -> &mut Part {
        self.list.push_mut(Part {
            serial,
            subject,
            snapshot: None,
            is_whole: false,
            is_in_dir: true,
            unsent: BTreeMap::new(),
            commit: None,
            told: 0,
        })
    }

    /// Blocks.
    pub fn apply(&mut self, events: Vec<Event>, unfinished: Vec<LocalCheckpoint>) {
        for event in events {
            self.change += 1;
            match event {
                Event::Finished(serial, snapshot) => self.finish(serial, snapshot),
                Event::Revised(serial, revision) => self.revise(serial, revision),
                Event::Gone(serial) => (self.list.iter_mut())
                    .filter(|part| part.serial == serial)
                    .for_each(|part| part.is_in_dir = false),
            }
        }
        self.unfinished = unfinished;
        self.review();
    }

    fn finish(&mut self, serial: Serial, snapshot: HeldCheckpoint) {
        let (name, step, change) = (snapshot.name.clone(), snapshot.step, self.change);
        // Only the latest save under a name can be matched with node 0's.
        let is_outdated = |part: &mut Part| {
            part.subject.name == name || (step.is_none() && part.subject.step.is_none())
        };
        let outdated = self.list.extract_if(.., is_outdated);
        self.discarded
            .extend(outdated.filter_map(|part| part.snapshot));
        let part = self.add(serial, CheckpointLabel { name, step });
        part.note_unsent(&snapshot, change);
        (part.snapshot, part.is_whole) = (Some(snapshot), true);
    }

    fn revise(&mut self, serial: Serial, revision: HeldCheckpoint) {
        let Some(part) = self.list.iter_mut().find(|part| part.serial == serial) else {
            self.lost.push(serial);
            return self.discarded.push(revision);
        };
        part.note_unsent(&revision, self.change);
        let Some(snapshot) = &mut part.snapshot else {
            part.snapshot = Some(revision);
            return;
        };
        if let Err(error) = snapshot.apply_revision(&revision) {
            tracing::warn!("cannot hold on to {}: {error}", part.subject.name);
            part.is_whole = false;
        }
        self.discarded.push(revision);
    }

    pub fn update_progress(&mut self, waiting: &[CheckpointLabel], outcomes: &[Outcome]) {
        self.waiting = waiting.to_vec();
        for outcome in outcomes.iter().filter(|outcome| outcome.is_committed) {
            let Outcome {
                ticket, subject, ..
            } = outcome;
            let offer = self.offers.iter().find(|(offered, ..)| offered == ticket);
            let (serials, change) = offer.map_or((&[][..], 0), |(_, all, change)| (all, *change));
            let mut names = Vec::new();
            for part in self
                .list
                .iter_mut()
                .filter(|it| serials.contains(&it.serial))
            {
                part.unsent.retain(|_, changed| *changed > change);
                part.commit = Some(ticket.id());
                names.push(part.subject.name.clone());
                self.committed.push(part.serial);
            }
            if !serials.is_empty() {
                self.habits.insert(series(&subject.name), Habit::Part);
                tracing::info!("saved this node's part of {}", subject.name);
            }
            if !ticket.is_revision() {
                if serials.is_empty() {
                    self.habits.insert(series(&subject.name), Habit::Nothing);
                }
                self.best.clone_from(&outcome.best);
                remember(&mut self.commits, (ticket.id(), subject.clone(), names));
            }
        }
    }

    /// Finds the parts that came after their checkpoint's commit, and lets go of those that will
    /// never be asked for, so that disk use stays bounded.
    fn review(&mut self) {
        for part in self.list.iter_mut().filter(|part| part.commit.is_none()) {
            // A part that the commit has already is being saved again, and node 0 will ask again.
            let commit = self
                .commits
                .iter()
                .find(|(_, subject, _)| part.is_of(subject));
            let commit = commit.filter(|(.., names)| !names.contains(&part.subject.name));
            part.commit = commit.map(|(id, ..)| *id);
        }
        let newest_committed = self.list.iter().rposition(|part| part.commit.is_some());
        let (mut unclaimed, count) = (0, self.list.len());
        for index in (0..count).rev() {
            let (part, is_old) = (&mut self.list[index], Some(index) < newest_committed);
            let is_awaited = self.waiting.iter().any(|subject| part.is_of(subject));
            if part.commit.is_some() && !part.is_late() && (is_old || !part.is_in_dir) {
                self.discarded.extend(part.snapshot.take());
                part.is_whole = false;
            }
            let is_useless = !part.is_in_dir && !is_awaited;
            let is_unsent = part.commit.is_none() || part.is_late();
            unclaimed += usize::from(is_useless && is_unsent);
            let is_surplus = is_unsent && unclaimed > UNCLAIMED_KEPT;
            if is_useless && ((is_old && !part.is_late()) || is_surplus) {
                let part = self.list.remove(index);
                self.discarded.extend(part.snapshot);
                if part.commit.is_none() {
                    self.lost.push(part.serial);
                    remember(&mut self.let_go, part.subject);
                }
            }
        }
    }

    /// The parts that were committed since the last call, and have no late files to send.
    pub fn take_committed(&mut self) -> Vec<Serial> {
        let mut committed = std::mem::take(&mut self.committed);
        let late = || self.list.iter().filter(|part| part.is_late());
        committed.retain(|serial| late().all(|part| part.serial != *serial));
        committed
    }

    /// The steps that have finished on node 0, and are not committed yet.
    pub fn awaited_steps(&self) -> Vec<u64> {
        self.waiting.iter().filter_map(|it| it.step).collect()
    }

    /// The parts with the step of `subject`, or `None` if one is no longer whole here.
    pub fn numbered(&self, subject: &CheckpointLabel) -> Option<Vec<Serial>> {
        let parts: Vec<_> = self
            .list
            .iter()
            .filter(|part| part.is_of(subject))
            .collect();
        let was_let_go = |gone: &CheckpointLabel| is_of(subject, &gone.name, gone.step);
        let is_lost = match parts.is_empty() {
            true => self.let_go.iter().any(was_let_go),
            false => parts
                .iter()
                .any(|part| !part.is_whole && part.commit.is_none()),
        };
        let whole = parts.iter().filter(|part| part.is_whole);
        (!is_lost).then(|| whole.map(|part| part.serial).collect())
    }

    /// The latest save under names with no step, if no commit has it.
    pub fn rewritable(&self) -> Option<Serial> {
        let part = self.list.iter().rfind(|part| part.subject.step.is_none())?;
        (part.is_whole && part.commit.is_none()).then_some(part.serial)
    }

    /// Whether the trainer has gone past `subject` here.
    pub fn has_passed(&self, subject: &CheckpointLabel) -> bool {
        let is_later = |part: &Part| part.commit.is_none() && part.subject.step > subject.step;
        subject.step.is_some() && self.list.iter().any(is_later)
    }

    pub fn habit(&self, subject: &CheckpointLabel) -> Habit {
        self.habits
            .get(&series(&subject.name))
            .copied()
            .unwrap_or(Habit::Unknown)
    }

    pub fn forget_habit(&mut self, subject: &CheckpointLabel) {
        self.habits.remove(&series(&subject.name));
    }

    pub fn has_had_a_part(&self) -> bool {
        let mut habits = self.habits.values();
        habits.any(|habit| matches!(habit, Habit::Part | Habit::PartBefore))
    }

    /// The parts that have late files for the checkpoint `id`.
    pub fn late(&self, id: CheckpointId) -> Vec<Serial> {
        let late = self
            .list
            .iter()
            .filter(|part| part.is_late() && part.commit == Some(id));
        late.map(|part| part.serial).collect()
    }

    /// Gives the files of `serials` a hold of their own, for `ticket`. Blocks.
    pub fn offer(&mut self, ticket: Ticket, serials: Vec<Serial>) -> Result<Option<HeldFiles>> {
        let parts: Vec<_> = (self.list.iter())
            .filter(|part| serials.contains(&part.serial))
            .collect();
        let snapshots: Vec<_> = parts
            .iter()
            .filter_map(|part| part.snapshot.as_ref())
            .collect();
        if snapshots.is_empty() {
            return Ok(None);
        }
        let joined = HeldCheckpoint::join(&self.holds, &snapshots)?;
        let is_wanted = |entry: &&Entry| {
            !ticket.is_revision()
                || entry.kind == EntryKind::Folder
                || parts
                    .iter()
                    .any(|part| part.unsent.contains_key(&entry.path))
        };
        let held = HeldFiles {
            draft: Draft {
                root: joined.root().to_owned(),
                entries: joined.entries.iter().filter(is_wanted).cloned().collect(),
                companions: joined
                    .companions
                    .iter()
                    .filter(is_wanted)
                    .cloned()
                    .collect(),
                ..Draft::default()
            },
            is_rewritable: !ticket.is_revision() && joined.step.is_none(),
            guard: Box::new(joined),
        };
        remember(&mut self.offers, (ticket, serials, self.change));
        Ok(Some(held))
    }

    /// The checkpoints with late files that node 0 has not been told of.
    pub fn untold(&self) -> BTreeMap<CheckpointId, Change> {
        let is_untold = |part: &&Part| part.unsent.values().any(|changed| *changed > part.told);
        let untold = self.list.iter().filter(is_untold);
        untold
            .filter_map(|part| Some((part.commit?, self.change)))
            .collect()
    }

    pub fn told(&mut self, id: CheckpointId, change: Change) {
        let parts = self.list.iter_mut().filter(|part| part.commit == Some(id));
        parts.for_each(|part| part.told = change);
    }

    /// As [`Self::unsent`], if node 0 has asked for nothing in this attempt.
    pub fn never_asked_for(&self) -> Option<Key> {
        let was_asked = !self.waiting.is_empty() || !self.commits.is_empty();
        self.unsent()
            .filter(|_| !was_asked && self.offers.is_empty())
    }

    /// The name of the part that finished last, if the store lacks any of it.
    pub fn unsent(&self) -> Option<Key> {
        let last = self.list.last().filter(|part| !part.unsent.is_empty())?;
        Some(last.subject.name.clone())
    }
}
