//! On a node other than node 0: its part of each checkpoint, and which of those files the store has.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use ckptsync_core::{Key, Result};
use ckptsync_store::nodes::{CheckpointLabel, HeldFiles, Outcome, Ticket};
use ckptsync_store::{CheckpointId, Draft};
use ckptsync_tree::{Entry, EntryKind};
use ckptsync_watch::{Event, HeldCheckpoint, LocalCheckpoint, Serial, mask_numbers};

use super::holder::{Releasable, Settled};
use super::moment::Moment;
use crate::events;
use crate::restore::{self, StartState};

/// How many parts that the trainer has deleted are still held, in case node 0 asks for them.
const UNREQUESTED_KEPT: usize = 3;
/// How many commits and offers are remembered.
const REMEMBERED: usize = 64;

/// Numbers the watcher's events. An offer records the number, so that files which change after the
/// offer are still known to be unsent when it is committed.
pub(crate) type Change = u64;

/// This node's files of one checkpoint.
struct NodeFiles {
    serial: Serial,
    label: CheckpointLabel,
    /// All the files if `is_whole`. After a commit it may be only those that came later.
    held: Option<HeldCheckpoint>,
    is_whole: bool,
    is_in_dir: bool,
    /// The paths that the store lacks, and when each last changed.
    unsent: BTreeMap<Key, Change>,
    /// The stored checkpoint that these files belong to.
    commit: Option<CheckpointId>,
    /// The last change that node 0 has been told about.
    reported: Change,
    /// The moment of its last change, until that is committed.
    moment: Option<Arc<Moment>>,
}

/// Whether this node has a part in the checkpoints of a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Participation {
    Unknown,
    NoPart,
    HasPart,
    /// It had a part in an earlier attempt of the job, and the script may have changed since.
    HadPart,
}

pub(crate) struct HeldParts {
    holds: PathBuf,
    /// In the order in which they finished.
    list: Vec<NodeFiles>,
    change: Change,
    /// The checkpoints that node 0 may still ask for.
    waiting: Vec<CheckpointLabel>,
    offers: VecDeque<(Ticket, Vec<Serial>, Change)>,
    /// With the names of the parts that went into each.
    commits: VecDeque<(CheckpointId, CheckpointLabel, Vec<Key>)>,
    participation: HashMap<String, Participation>,
    /// The parts that were dropped before node 0 asked for them.
    released: VecDeque<CheckpointLabel>,
    /// A stored checkpoint whose late files were given up. Node 0 cannot know of that.
    lost_late_files: Option<Key>,
    /// The unfinished saves, as of the last poll.
    pub unfinished: Vec<LocalCheckpoint>,
    /// The checkpoint that node 0's newest names as its best.
    best: Option<Key>,
    /// These four wait for the next poll, because dealing with them may block.
    committed: Vec<Serial>,
    lost: Vec<Serial>,
    discarded: Vec<HeldCheckpoint>,
    stored: Vec<(Serial, HeldCheckpoint)>,
}

/// Each node may name its files after its rank, so the step is what they have in common.
pub(crate) fn belongs_to(label: &CheckpointLabel, name: &Key, step: Option<u64>) -> bool {
    step.is_some() && (step == label.step || *name == label.name)
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    list.truncate(REMEMBERED);
    list.push_front(item);
}

impl NodeFiles {
    fn belongs_to(&self, label: &CheckpointLabel) -> bool {
        belongs_to(label, &self.label.name, self.label.step)
    }

    fn is_late(&self) -> bool {
        self.commit.is_some() && !self.unsent.is_empty()
    }

    fn note_unsent(&mut self, held: &HeldCheckpoint, change: Change) {
        let entries = held.entries.iter().chain(&held.companions);
        let leaves = entries.filter(|entry| entry.kind != EntryKind::Folder);
        self.unsent
            .extend(leaves.map(|entry| (entry.path.clone(), change)));
    }
}

impl HeldParts {
    pub fn new(holds: PathBuf, start: &StartState) -> Self {
        let mut parts = Self {
            holds,
            list: Vec::new(),
            change: 0,
            waiting: Vec::new(),
            offers: VecDeque::new(),
            commits: VecDeque::new(),
            participation: HashMap::new(),
            released: VecDeque::new(),
            lost_late_files: None,
            unfinished: Vec::new(),
            best: None,
            committed: Vec::new(),
            lost: Vec::new(),
            discarded: Vec::new(),
            stored: Vec::new(),
        };
        for name in &start.withheld {
            parts
                .participation
                .insert(mask_numbers(name.as_str()), Participation::HadPart);
        }
        if let Some(newest) = restore::newest(&start.checkpoints) {
            let (name, step) = (newest.name.clone(), newest.step);
            let label = CheckpointLabel { name, step };
            if start.has_part {
                parts
                    .participation
                    .insert(mask_numbers(label.name.as_str()), Participation::HadPart);
            }
            parts.best.clone_from(&newest.best);
            parts.add(Serial::STORED, label).commit = Some(newest.id);
        }
        parts
    }

    fn add(&mut self, serial: Serial, label: CheckpointLabel) -> &mut NodeFiles {
        self.list.push_mut(NodeFiles {
            serial,
            label,
            held: None,
            is_whole: false,
            is_in_dir: true,
            unsent: BTreeMap::new(),
            commit: None,
            reported: 0,
            moment: None,
        })
    }

    /// Adds what the watcher has found. This blocks.
    pub fn apply(&mut self, events: Vec<Event>, unfinished: Vec<LocalCheckpoint>) {
        for event in events {
            self.change += 1;
            match event {
                Event::Finished(serial, held) => self.finish(serial, held),
                Event::Revised(serial, revision) => self.revise(serial, revision),
                Event::Gone(serial) => (self.list.iter_mut())
                    .filter(|part| part.serial == serial)
                    .for_each(|part| part.is_in_dir = false),
            }
        }
        self.unfinished = unfinished;
        self.drop_unneeded();
    }

    fn finish(&mut self, serial: Serial, held: HeldCheckpoint) {
        let (name, step, change) = (held.name.clone(), held.step, self.change);
        // Only the latest save under a name can be matched with node 0's.
        let is_outdated = |part: &mut NodeFiles| {
            part.label.name == name || (step.is_none() && part.label.step.is_none())
        };
        let outdated = self.list.extract_if(.., is_outdated);
        for part in outdated {
            match part.commit.is_some() && !part.is_late() {
                true => self
                    .stored
                    .extend(part.held.map(|held| (part.serial, held))),
                false => self.discarded.extend(part.held),
            }
        }
        let part = self.add(serial, CheckpointLabel { name, step });
        part.note_unsent(&held, change);
        (part.held, part.is_whole) = (Some(held), true);
    }

    fn revise(&mut self, serial: Serial, revision: HeldCheckpoint) {
        let Some(part) = self.list.iter_mut().find(|part| part.serial == serial) else {
            self.lost.push(serial);
            return self.discarded.push(revision);
        };
        part.note_unsent(&revision, self.change);
        let Some(held) = &mut part.held else {
            part.held = Some(revision);
            return;
        };
        if let Err(error) = held.apply_revision(&revision) {
            tracing::warn!(
                "cannot link or copy the files of {}: {error}",
                part.label.name
            );
            part.is_whole = false;
        }
        self.discarded.push(revision);
    }

    /// Records which checkpoints node 0 is `waiting` to commit, and the `outcomes` of earlier ones.
    pub fn update_progress(&mut self, waiting: &[CheckpointLabel], outcomes: &[Outcome]) {
        self.waiting = waiting.to_vec();
        for outcome in outcomes.iter().filter(|outcome| outcome.is_committed) {
            let Outcome {
                ticket,
                subject: label,
                ..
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
                part.moment.take_if(|_| part.unsent.is_empty());
                names.push(part.label.name.clone());
                self.committed.push(part.serial);
            }
            if !serials.is_empty() {
                self.participation
                    .insert(mask_numbers(label.name.as_str()), Participation::HasPart);
                tracing::info!("saved this node's part of {}", label.name);
            }
            if !ticket.is_revision() {
                if serials.is_empty() {
                    self.participation
                        .insert(mask_numbers(label.name.as_str()), Participation::NoPart);
                }
                self.best.clone_from(&outcome.best);
                remember(&mut self.commits, (ticket.id(), label.clone(), names));
            }
        }
    }

    /// Finds the parts that came after their checkpoint's commit, and drops those that node 0 will
    /// never ask for, so that disk use stays bounded.
    fn drop_unneeded(&mut self) {
        for part in self.list.iter_mut().filter(|part| part.commit.is_none()) {
            // If the commit already has a part of this name, the trainer is saving it again. That is
            // not a late file: node 0 will ask for it as a new checkpoint.
            let commit = self
                .commits
                .iter()
                .find(|(_, label, _)| part.belongs_to(label));
            let commit = commit.filter(|(.., names)| !names.contains(&part.label.name));
            part.commit = commit.map(|(id, ..)| *id);
        }
        let newest_committed = self.list.iter().rposition(|part| part.commit.is_some());
        let (mut unrequested, count) = (0, self.list.len());
        for index in (0..count).rev() {
            let (part, is_old) = (&mut self.list[index], Some(index) < newest_committed);
            let is_awaited = self.waiting.iter().any(|label| part.belongs_to(label));
            if part.commit.is_some() && !part.is_late() && (is_old || !part.is_in_dir) {
                self.stored
                    .extend(part.held.take().map(|held| (part.serial, held)));
                part.is_whole = false;
            }
            let is_useless = !part.is_in_dir && !is_awaited;
            let is_unsent = part.commit.is_none() || part.is_late();
            unrequested += usize::from(is_useless && is_unsent);
            let is_surplus = is_unsent && unrequested > UNREQUESTED_KEPT;
            if is_useless && ((is_old && !part.is_late()) || is_surplus) {
                self.remove(index);
            }
        }
    }

    fn remove(&mut self, index: usize) {
        let part = self.list.remove(index);
        self.discarded.extend(part.held);
        if part.commit.is_none() {
            self.lost.push(part.serial);
            remember(&mut self.released, part.label);
        }
    }

    /// Only node 0 knows the scores, so the order here is: what it has not asked for, then the oldest.
    pub fn least_valuable(&self) -> Option<Releasable> {
        let takes_space = |part: &&NodeFiles| !part.is_in_dir && part.held.is_some();
        let is_awaited = |part: &&NodeFiles| {
            part.is_late() || self.waiting.iter().any(|label| part.belongs_to(label))
        };
        let parts = self.list.iter().filter(takes_space);
        Some(Releasable {
            serial: parts.clone().min_by_key(is_awaited)?.serial,
            is_only_one: parts.count() == 1,
        })
    }

    /// Drops a part to free its disk space. If node 0 asks for it later, this node refuses the commit.
    pub fn release(&mut self, serial: Serial) -> Vec<HeldCheckpoint> {
        if let Some(index) = self.list.iter().position(|part| part.serial == serial) {
            let part = &self.list[index];
            events::failure(format_args!(
                "gave up this node's part of {}, to leave the trainer room on the disk for its next save",
                part.label.name
            ));
            if part.is_late() {
                self.lost_late_files = Some(part.label.name.clone());
            }
            self.remove(index);
        }
        std::mem::take(&mut self.discarded)
    }

    /// The part that finished last.
    pub fn last(&self) -> Option<Serial> {
        self.list.last().map(|part| part.serial)
    }

    pub fn set_moment(&mut self, serial: Serial, moment: Arc<Moment>) {
        if let Some(part) = self.list.iter_mut().find(|part| part.serial == serial) {
            part.moment = Some(moment);
        }
    }

    /// The latest moment of any of these parts.
    pub fn moment_of(&self, serials: &[Serial]) -> Option<Arc<Moment>> {
        let parts = self
            .list
            .iter()
            .filter(|part| serials.contains(&part.serial));
        parts
            .filter_map(|part| part.moment.clone())
            .max_by_key(|it| it.began)
    }

    /// Whether node 0 has a checkpoint that is not committed yet.
    pub fn is_node_0_busy(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn take_lost(&mut self) -> Vec<Serial> {
        std::mem::take(&mut self.lost)
    }

    pub fn take_settled(&mut self) -> Settled {
        let mut committed = std::mem::take(&mut self.committed);
        let late = || self.list.iter().filter(|part| part.is_late());
        committed.retain(|serial| late().all(|part| part.serial != *serial));
        Settled {
            discarded: std::mem::take(&mut self.discarded),
            stored: std::mem::take(&mut self.stored),
            committed,
            named_best: Vec::from_iter(self.best.clone()),
        }
    }

    /// The steps that have finished on node 0, and are not committed yet.
    pub fn awaited_steps(&self) -> Vec<u64> {
        self.waiting.iter().filter_map(|it| it.step).collect()
    }

    /// The parts with the step of `label`, or `None` if one is no longer whole here.
    pub fn numbered(&self, label: &CheckpointLabel) -> Option<Vec<Serial>> {
        let parts: Vec<_> = self
            .list
            .iter()
            .filter(|part| part.belongs_to(label))
            .collect();
        let was_released = |gone: &CheckpointLabel| belongs_to(label, &gone.name, gone.step);
        let is_lost = match parts.is_empty() {
            true => self.released.iter().any(was_released),
            false => parts
                .iter()
                .any(|part| !part.is_whole && part.commit.is_none()),
        };
        let whole = parts.iter().filter(|part| part.is_whole);
        (!is_lost).then(|| whole.map(|part| part.serial).collect())
    }

    /// The latest save under names with no step, if no commit has it.
    pub fn rewritable(&self) -> Option<Serial> {
        let part = self.list.iter().rfind(|part| part.label.step.is_none())?;
        (part.is_whole && part.commit.is_none()).then_some(part.serial)
    }

    /// Whether the trainer has gone past `label` here.
    pub fn has_passed(&self, label: &CheckpointLabel) -> bool {
        let is_later = |part: &NodeFiles| part.commit.is_none() && part.label.step > label.step;
        label.step.is_some() && self.list.iter().any(is_later)
    }

    pub fn participation(&self, label: &CheckpointLabel) -> Participation {
        self.participation
            .get(&mask_numbers(label.name.as_str()))
            .copied()
            .unwrap_or(Participation::Unknown)
    }

    pub fn forget_participation(&mut self, label: &CheckpointLabel) {
        self.participation
            .remove(&mask_numbers(label.name.as_str()));
    }

    pub fn has_had_a_part(&self) -> bool {
        let mut participation = self.participation.values();
        participation.any(|it| matches!(it, Participation::HasPart | Participation::HadPart))
    }

    /// The parts that have late files for the checkpoint `id`.
    pub fn late(&self, id: CheckpointId) -> Vec<Serial> {
        let late = self
            .list
            .iter()
            .filter(|part| part.is_late() && part.commit == Some(id));
        late.map(|part| part.serial).collect()
    }

    /// Links the files of `serials` into a folder of their own, which does not change while they are
    /// uploaded for `ticket`. This blocks.
    pub fn offer(&mut self, ticket: Ticket, serials: Vec<Serial>) -> Result<Option<HeldFiles>> {
        let parts: Vec<_> = (self.list.iter())
            .filter(|part| serials.contains(&part.serial))
            .collect();
        let all_held: Vec<_> = parts.iter().filter_map(|part| part.held.as_ref()).collect();
        if all_held.is_empty() {
            return Ok(None);
        }
        let joined = HeldCheckpoint::join(&self.holds, &all_held)?;
        let is_wanted = |entry: &&Entry| {
            !ticket.is_revision()
                || entry.kind == EntryKind::Folder
                || parts
                    .iter()
                    .any(|part| part.unsent.contains_key(&entry.path))
        };
        let files = HeldFiles {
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
        Ok(Some(files))
    }

    /// The checkpoints with late files that node 0 has not been told about.
    pub fn unreported(&self) -> BTreeMap<CheckpointId, Change> {
        let is_unreported =
            |part: &&NodeFiles| part.unsent.values().any(|changed| *changed > part.reported);
        let unreported = self.list.iter().filter(is_unreported);
        unreported
            .filter_map(|part| Some((part.commit?, self.change)))
            .collect()
    }

    pub fn mark_reported(&mut self, id: CheckpointId, change: Change) {
        let parts = self.list.iter_mut().filter(|part| part.commit == Some(id));
        parts.for_each(|part| part.reported = change);
    }

    /// [`Self::unsent`], but only if node 0 has not asked for anything in this attempt of the job.
    pub fn never_asked_for(&self) -> Option<Key> {
        let was_asked = !self.waiting.is_empty() || !self.commits.is_empty();
        self.unsent()
            .filter(|_| !was_asked && self.offers.is_empty())
    }

    /// The name of a part that the store should have and does not: the one that finished last, or
    /// one whose late files were given up.
    pub fn unsent(&self) -> Option<Key> {
        let last = self.list.last().filter(|part| !part.unsent.is_empty());
        last.map(|part| part.label.name.clone())
            .or_else(|| self.lost_late_files.clone())
    }
}
