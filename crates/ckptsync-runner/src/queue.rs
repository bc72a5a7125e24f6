//! The checkpoints in the store and those on their way there, in the order in which they finished.

use std::time::Duration;

use ckptsync_core::Key;
use ckptsync_store::nodes::CheckpointLabel;
use ckptsync_store::retention::{Candidate, Policy};
use ckptsync_store::{Checkpoint, CheckpointId, Slot, Writer};
use ckptsync_watch::{Event, HeldCheckpoint, Scores, Serial};
use tokio::time::Instant;

use crate::schedule::{self, Fate};
use crate::{Safe, events, startup};

/// No upload is put off for longer than this at a time.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// One commit or revision. Once it has been tried it never changes, since the try may have worked.
pub(crate) struct Upload {
    pub serial: Serial,
    pub target: Target,
    pub snapshot: HeldCheckpoint,
    pub failures: u32,
    pub not_before: Instant,
}

pub(crate) enum Target {
    New(Slot),
    Revision(CheckpointId),
}

struct Item {
    /// `None` for those from before the start, but for the newest.
    serial: Option<Serial>,
    name: Key,
    step: Option<u64>,
    scores: Scores,
    is_in_dir: bool,
    /// Until its first upload begins.
    slot: Option<Slot>,
    id: Option<CheckpointId>,
    is_uploading: bool,
    interrupted: Option<Upload>,
    untried: Option<HeldCheckpoint>,
    /// Its first upload waits until then for a revision that is on its way.
    held_until: Option<Instant>,
}

pub(crate) struct Queue {
    policy: Policy,
    items: Vec<Item>,
    /// The checkpoint that finished last, and whether any part of it was given up.
    last: Option<(Serial, bool)>,
    has_lost_pinned: bool,
    was_newest_sent_last: bool,
    /// Checkpoints that will never be stored, which the watcher has yet to be told.
    pub lost: Vec<Serial>,
    /// Deleting these takes time, so it is left to a thread that may block.
    pub discarded: Vec<HeldCheckpoint>,
}

impl Item {
    fn is_waiting(&self) -> bool {
        self.interrupted.is_some() || self.untried.is_some()
    }

    /// Whether it is listed in the store without files of its own that came late.
    fn is_listed_short(&self) -> bool {
        let interrupted = self.interrupted.as_ref().map(|upload| &upload.snapshot);
        let mut waiting = self.untried.iter().chain(interrupted);
        self.id.is_some() && waiting.any(|snapshot| !snapshot.entries.is_empty())
    }

    fn ready_at(&self, now: Instant) -> Option<Instant> {
        let retry = self.interrupted.as_ref().map(|upload| upload.not_before);
        self.is_waiting()
            .then(|| retry.or(self.held_until).unwrap_or(now))
    }
}

impl Queue {
    pub fn new(policy: Policy, stored: &[Checkpoint]) -> Self {
        let newest = startup::newest(stored).map(|newest| newest.id);
        let items = stored
            .iter()
            .filter(|it| !it.damaged)
            .map(|checkpoint| Item {
                serial: (Some(checkpoint.id) == newest).then_some(Serial::STORED),
                name: checkpoint.name.clone(),
                step: checkpoint.step,
                scores: Scores {
                    metrics: checkpoint.metrics.clone(),
                    best: checkpoint.best.clone(),
                },
                is_in_dir: true,
                slot: None,
                id: Some(checkpoint.id),
                is_uploading: false,
                interrupted: None,
                untried: None,
                held_until: None,
            });
        Self {
            policy,
            items: items.collect(),
            last: newest.map(|_| (Serial::STORED, false)),
            has_lost_pinned: false,
            was_newest_sent_last: false,
            lost: Vec::new(),
            discarded: Vec::new(),
        }
    }

    fn find(&mut self, serial: Serial) -> Option<&mut Item> {
        self.items
            .iter_mut()
            .rfind(|item| item.serial == Some(serial))
    }

    pub fn apply(&mut self, events: Vec<Event>, writer: &Writer, now: Instant) {
        for event in events {
            match event {
                Event::Finished(serial, snapshot) => {
                    self.last = Some((serial, false));
                    self.items.push(Item {
                        serial: Some(serial),
                        name: snapshot.name.clone(),
                        step: snapshot.step,
                        scores: snapshot.scores.clone(),
                        is_in_dir: true,
                        slot: Some(writer.reserve()),
                        id: None,
                        is_uploading: false,
                        interrupted: None,
                        held_until: snapshot
                            .revision_within
                            .map(|time| now + time.min(LONGEST_PAUSE)),
                        untried: Some(snapshot),
                    });
                }
                Event::Revised(serial, snapshot) => self.revise(serial, snapshot),
                Event::Gone(serial) => self
                    .find(serial)
                    .into_iter()
                    .for_each(|item| item.is_in_dir = false),
            }
        }
        self.skip_ahead();
    }

    fn revise(&mut self, serial: Serial, revision: HeldCheckpoint) {
        let Some(item) = self.find(serial) else {
            if revision.has_weights() {
                tracing::warn!(
                    "weights were added to {}, which is no longer kept: they are not stored",
                    revision.name
                );
            }
            self.lost.push(serial);
            return self.discarded.push(revision);
        };
        item.held_until = revision.revision_within.and(item.held_until);
        item.scores.metrics.extend(revision.scores.metrics.clone());
        item.scores.best = revision.scores.best.clone().or(item.scores.best.take());
        let Some(untried) = &mut item.untried else {
            item.untried = Some(revision);
            return;
        };
        if let Err(error) = untried.apply_revision(&revision) {
            events::setback(format_args!("cannot save {}: {error}", item.name));
            self.give_up(serial);
        }
        self.discarded.push(revision);
    }

    fn fates(&self) -> Vec<Fate> {
        let candidates = self.items.iter().map(|item| Candidate {
            name: item.name.as_str(),
            step: item.step,
            metrics: &item.scores.metrics,
            best: item.scores.best.as_ref().map(Key::as_str),
            damaged: false,
        });
        let candidates: Vec<_> = candidates.collect();
        let is_at_hand = |item: &Item| item.is_in_dir || item.is_listed_short();
        let fates = schedule::fates(&self.policy, &candidates, |at| is_at_hand(&self.items[at]));
        let pin_if_short = |(fate, item): (Fate, &Item)| match fate {
            Fate::Follows if item.is_listed_short() => Fate::Pinned,
            fate => fate,
        };
        fates
            .into_iter()
            .zip(&self.items)
            .map(pin_if_short)
            .collect()
    }

    fn skip_ahead(&mut self) {
        let items = self.items.iter().zip(self.fates());
        let skipped = items.filter(|(item, fate)| {
            *fate == Fate::Skipped && item.is_waiting() && !item.is_uploading
        });
        let skipped: Vec<_> = skipped
            .map(|(item, _)| (item.serial, item.id.is_none().then(|| item.name.clone())))
            .collect();
        let names: Vec<_> = skipped
            .iter()
            .filter_map(|(_, name)| name.as_ref())
            .collect();
        match names[..] {
            [] => {}
            [name] => tracing::info!("skipped {name}: a later one finished before it was sent"),
            [first, .., last] => {
                let count = names.len();
                tracing::info!(
                    "skipped {count} checkpoints, {first} to {last}: there are later ones"
                );
            }
        }
        for serial in skipped.iter().filter_map(|(serial, _)| *serial) {
            self.forget_waiting(serial);
        }
    }

    fn forget_waiting(&mut self, serial: Serial) {
        let Some(item) = self.find(serial) else {
            return;
        };
        let interrupted = item.interrupted.take().map(|upload| upload.snapshot);
        let (untried, is_lost) = (item.untried.take(), item.id.is_none() && !item.is_uploading);
        self.discarded
            .extend(interrupted.into_iter().chain(untried));
        if is_lost {
            self.items.retain(|item| item.serial != Some(serial));
            self.lost.push(serial);
        }
    }

    fn give_up(&mut self, serial: Serial) {
        let mut items = self.items.iter().zip(self.fates());
        self.has_lost_pinned |=
            items.any(|(item, fate)| item.serial == Some(serial) && fate == Fate::Pinned);
        self.note_incomplete(serial);
        self.forget_waiting(serial);
    }

    fn note_incomplete(&mut self, serial: Serial) {
        if let Some((_, is_incomplete)) = self.last.as_mut().filter(|(last, _)| *last == serial) {
            *is_incomplete = true;
        }
    }

    /// Gives up all that waits.
    pub fn give_up_all(&mut self) {
        let waiting = self.items.iter().filter(|item| item.is_waiting());
        let waiting: Vec<_> = waiting.filter_map(|item| item.serial).collect();
        waiting.into_iter().for_each(|serial| self.give_up(serial));
    }

    /// Takes the next upload, which must come back through one of the methods below.
    pub fn take_next(&mut self, is_hurried: bool, now: Instant) -> Option<Upload> {
        let fates = self.fates().into_iter().enumerate();
        let ready: Vec<_> = fates
            .filter(|(index, _)| self.items[*index].ready_at(now).is_some_and(|at| at <= now))
            .collect();
        let (index, fate) = schedule::next(&ready, self.was_newest_sent_last && !is_hurried)?;
        self.was_newest_sent_last = fate == Fate::Newest;
        let item = &mut self.items[index];
        let upload = match item.interrupted.take() {
            Some(upload) => upload,
            None => Upload {
                serial: item.serial?,
                target: item
                    .slot
                    .take()
                    .map(Target::New)
                    .or(item.id.map(Target::Revision))?,
                snapshot: item.untried.take()?,
                failures: 0,
                not_before: now,
            },
        };
        item.is_uploading = true;
        Some(upload)
    }

    pub fn succeeded(&mut self, upload: Upload, id: CheckpointId) {
        if let Some(item) = self.find(upload.serial) {
            (item.is_uploading, item.id) = (false, Some(id));
        }
        self.discarded.push(upload.snapshot);
        self.skip_ahead();
    }

    pub fn put_back(&mut self, upload: Upload) {
        if let Some(item) = self.find(upload.serial) {
            (item.is_uploading, item.interrupted) = (false, Some(upload));
        }
        self.skip_ahead();
    }

    pub fn failed(&mut self, upload: Upload) {
        let serial = upload.serial;
        self.put_back(upload);
        self.give_up(serial);
    }

    /// Its bytes here, or its commit there, are gone. What went with it is still to be had.
    pub fn vanished(&mut self, upload: Upload) {
        let serial = upload.serial;
        if let Some(item) = self.find(serial) {
            item.id = None;
        }
        self.put_back(upload);
        self.note_incomplete(serial);
        self.forget_waiting(serial);
    }

    pub fn removed(&mut self, checkpoints: &[Checkpoint]) {
        let is_removed = |item: &mut Item| {
            checkpoints
                .iter()
                .any(|removed| item.id == Some(removed.id))
        };
        let removed = self.items.extract_if(.., is_removed);
        let waiting =
            removed.flat_map(|item| [item.untried, item.interrupted.map(|upload| upload.snapshot)]);
        self.discarded.extend(waiting.flatten());
    }

    /// When the first of the waiting uploads may be tried.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        self.items
            .iter()
            .filter_map(|item| item.ready_at(now))
            .min()
    }

    /// Whether a checkpoint that finished after `serial` is waiting.
    pub fn has_newer_than(&self, serial: Serial) -> bool {
        self.items
            .last()
            .is_some_and(|item| item.serial > Some(serial) && item.is_waiting())
    }

    /// Whether no checkpoint has finished after `serial`.
    pub fn is_last(&self, serial: Serial) -> bool {
        self.last.is_some_and(|(last, _)| last == serial)
    }

    /// What is being uploaded or waits for that, oldest first.
    pub fn waiting(&self) -> Vec<CheckpointLabel> {
        let waiting = self
            .items
            .iter()
            .filter(|it| it.is_waiting() || it.is_uploading);
        let subject = |item: &Item| CheckpointLabel {
            name: item.name.clone(),
            step: item.step,
        };
        waiting.map(subject).collect()
    }

    /// The newest checkpoint that is in the store.
    pub fn last_safe(&self) -> Option<Safe> {
        self.newest_stored().map(|item| Safe {
            name: item.name.clone(),
            step: item.step,
        })
    }

    fn newest_stored(&self) -> Option<&Item> {
        self.items.iter().rfind(|item| item.id.is_some())
    }

    /// Whether the newest checkpoint in the store waits for late files.
    pub fn is_newest_short(&self) -> bool {
        self.newest_stored().is_some_and(Item::is_listed_short)
    }

    /// Whether no file of the committed checkpoint `serial` waits.
    pub fn has_all_of(&self, serial: Serial) -> bool {
        let mut items = self.items.iter().filter(|item| item.serial == Some(serial));
        !items.any(Item::is_listed_short)
    }

    /// Whether the store holds a checkpoint called `name`.
    pub fn has_stored(&self, name: &Key) -> bool {
        self.items
            .iter()
            .any(|item| item.id.is_some() && item.name == *name)
    }

    /// The checkpoint that the newest names as its best.
    pub fn named_best(&self) -> Option<&Key> {
        self.items.last()?.scores.best.as_ref()
    }

    /// Whether the store has all of the last checkpoint, and those kept for their score or step.
    pub fn is_all_stored(&self) -> bool {
        let is_owed = |(item, fate): (&Item, Fate)| {
            matches!(fate, Fate::Newest | Fate::Pinned) && (item.is_waiting() || item.is_uploading)
        };
        !self.has_lost_pinned
            && !self.last.is_some_and(|(_, is_incomplete)| is_incomplete)
            && !self.items.iter().zip(self.fates()).any(is_owed)
    }
}
