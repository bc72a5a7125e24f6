//! Node 0's list of the checkpoints in the store and of those on their way there.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::Key;
use ckptsync_store::lineage::IdRange;
use ckptsync_store::nodes::CheckpointLabel;
use ckptsync_store::retention::{self, Candidate, Policy};
use ckptsync_store::{Checkpoint, CheckpointId, Writer};
use ckptsync_watch::{Event, HeldCheckpoint, Scores, Serial};
use tokio::time::Instant;

use super::holder::{Releasable, Settled};
use super::item::{Item, Upload};
use super::moment::Moment;
use super::priority::{self, Priority};
use crate::outcome::LastStored;
use crate::{events, restore};

/// No upload is put off for longer than this at a time.
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Queue {
    policy: Policy,
    /// In the order in which they finished.
    items: Vec<Item>,
    /// The checkpoint that finished last.
    last: Option<Serial>,
    /// Whether any file of that checkpoint was given up.
    is_last_incomplete: bool,
    has_lost_required: bool,
    was_newest_sent_last: bool,
    /// Checkpoints that will never be stored, of which the watcher has not been told yet.
    lost: Vec<Serial>,
    committed: Vec<Serial>,
    discarded: Vec<HeldCheckpoint>,
}

// What the detector does with the queue.
impl Queue {
    pub fn new(policy: Policy, stored: &[Checkpoint]) -> Self {
        let newest = restore::newest(stored).map(|newest| newest.id);
        Self {
            policy,
            items: restore::with_serials(stored)
                .map(|(serial, it)| Item::stored(it, serial))
                .collect(),
            last: newest.map(|_| Serial::STORED),
            is_last_incomplete: false,
            has_lost_required: false,
            was_newest_sent_last: false,
            lost: Vec::new(),
            committed: Vec::new(),
            discarded: Vec::new(),
        }
    }

    /// Adds what the watcher has found. `writer` gives each new checkpoint its place in the store's order.
    pub fn apply(&mut self, events: Vec<Event>, writer: &Writer, now: Instant) {
        for event in events {
            match event {
                Event::Finished(serial, held) => {
                    (self.last, self.is_last_incomplete) = (Some(serial), false);
                    let wait = held.revision_within.map(|time| time.min(LONGEST_PAUSE));
                    let not_before = wait.map(|time| now + time);
                    let item = Item::finished(serial, held, writer.reserve(), not_before);
                    self.items.push(item);
                }
                Event::Revised(serial, revision) => self.revise(serial, revision),
                Event::Gone(serial) => {
                    if let Some(item) = self.find(serial) {
                        item.is_in_dir = false;
                    }
                }
            }
        }
        self.drop_skipped();
    }

    /// Sets the moment whose tree goes with the waiting files of `serial`.
    pub fn set_moment(&mut self, serial: Serial, moment: Arc<Moment>) {
        if let Some(item) = self.find(serial).filter(|it| it.untried.is_some()) {
            item.moment = Some(moment);
        }
    }

    pub fn take_lost(&mut self) -> Vec<Serial> {
        std::mem::take(&mut self.lost)
    }

    pub fn take_settled(&mut self) -> Settled {
        let mut committed = std::mem::take(&mut self.committed);
        committed.retain(|serial| !self.find(*serial).is_some_and(|it| it.awaits_late_files()));
        let named_best = if committed.is_empty() {
            Vec::new()
        } else {
            self.named_by_newest()
        };
        Settled {
            discarded: self.take_discarded(),
            committed,
            named_best,
        }
    }

    pub fn take_discarded(&mut self) -> Vec<HeldCheckpoint> {
        std::mem::take(&mut self.discarded)
    }

    pub fn least_valuable(&self) -> Option<Releasable> {
        let takes_space = |item: &&Item| item.is_pending() && !item.is_in_dir;
        let count = self.items.iter().filter(takes_space).count();
        // An upload that is being stopped is about to free its space, which may be enough.
        if count == 0 || self.items.iter().any(Item::is_being_released) {
            return None;
        }
        let order = priority::release_order(&self.policy, &self.candidates());
        let item = order
            .into_iter()
            .map(|it| &self.items[it])
            .find(takes_space)?;
        Some(Releasable {
            serial: item.serial,
            is_only_one: count == 1,
        })
    }

    /// Gives up `serial` to free its disk space. An upload in flight is first stopped by the uploader.
    pub fn release(&mut self, serial: Serial) {
        let safe = self.what_is_safe();
        let Some(item) = self.find(serial) else {
            return;
        };
        if let Some(in_flight) = &mut item.in_flight {
            in_flight.is_released = true;
            return;
        }
        let (name, is_stored) = (&item.name, item.id.is_some());
        let what = if is_stored { "the late files of " } else { "" };
        events::failure(format_args!(
            "gave up {what}{name}, to leave the trainer room on the disk for its next save; {safe}"
        ));
        self.give_up(serial);
    }
}

// What the uploader does with the queue.
impl Queue {
    /// Takes the next upload that is due at `now`. It must be handed back through
    /// [`Self::succeeded`], [`Self::put_back`], [`Self::failed`] or [`Self::vanished`].
    pub fn take_next(&mut self, is_hurried: bool, now: Instant) -> Option<Upload> {
        let is_due = |(index, _): &(usize, Priority)| {
            let item = &self.items[*index];
            item.due_at(now).is_some_and(|at| at <= now) && !self.is_blocked(item)
        };
        let due = self.priorities().into_iter().enumerate().filter(is_due);
        // An older upload that keeps failing must not take every turn from the others.
        let (mut failing, healthy): (Vec<_>, Vec<_>) = due.partition(|(index, _)| {
            index + 1 < self.items.len() && self.items[*index].failures() > 0
        });
        let fewest = failing.iter().map(|it| self.items[it.0].failures()).min();
        failing.retain(|it| Some(self.items[it.0].failures()) == fewest);
        let required_first = self.was_newest_sent_last && !is_hurried;
        let (index, priority) =
            priority::next(&healthy, required_first).or_else(|| priority::next(&failing, true))?;
        self.was_newest_sent_last = priority == Priority::Newest;
        self.record_needs(index);
        self.items[index].begin_upload(now)
    }

    pub fn succeeded(&mut self, upload: Upload, id: CheckpointId) {
        if let Some(item) = self.find(upload.serial) {
            (item.in_flight, item.id, item.needs) = (None, Some(id), HashSet::new());
        }
        self.committed.push(upload.serial);
        self.discarded.push(upload.held);
        self.drop_skipped();
    }

    /// The upload is to be tried again.
    pub fn put_back(&mut self, upload: Upload) {
        let serial = upload.serial;
        let Some(item) = self.find(serial) else {
            return self.discarded.push(upload.held);
        };
        let is_released = item.is_being_released();
        (item.in_flight, item.interrupted) = (None, Some(upload));
        // This comes first, or a checkpoint with a successor would be reported as merely skipped.
        if is_released {
            self.release(serial);
        }
        self.drop_skipped();
    }

    /// The upload is not to be tried again.
    pub fn failed(&mut self, upload: Upload) {
        let serial = upload.serial;
        self.put_back(upload);
        self.give_up(serial);
    }

    /// The held files were overwritten, or the commit that a revision builds on is gone. That does
    /// not make the run fail, unless it was the last checkpoint.
    pub fn vanished(&mut self, upload: Upload) {
        let serial = upload.serial;
        if let Some(item) = self.find(serial) {
            item.id = None;
        }
        self.put_back(upload);
        self.is_last_incomplete |= self.is_last(serial);
        self.discard_waiting(serial);
    }

    pub fn give_up_all(&mut self) {
        let waiting = self.items.iter().filter(|item| item.is_waiting());
        let waiting: Vec<_> = waiting.map(|item| item.serial).collect();
        waiting.into_iter().for_each(|serial| self.give_up(serial));
    }

    /// When the first of the waiting uploads may be tried.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let free = self
            .items
            .iter()
            .filter(|it| it.is_waiting() && !self.is_blocked(it));
        free.filter_map(|item| item.due_at(now)).min()
    }

    /// Whether a checkpoint that finished after `serial` is waiting, and could be stored without it.
    pub fn has_newer_than(&self, serial: Serial) -> bool {
        let last = self.items.last();
        last.is_some_and(|it| it.serial > serial && it.is_waiting() && !self.is_blocked(it))
    }

    /// Whether such a checkpoint also takes the place of `serial`, and is not of another series.
    pub fn is_superseded(&self, serial: Serial) -> bool {
        let is_newest =
            |(item, it): (&Item, Priority)| item.serial == serial && it == Priority::Newest;
        self.has_newer_than(serial) && !self.items.iter().zip(self.priorities()).any(is_newest)
    }

    /// Whether a restore would need more than one series, once the waiting checkpoints are stored.
    pub fn has_several_series(&self) -> bool {
        let all = retention::series(&self.candidates());
        all.windows(2)
            .any(|pair| pair[0].members.last() != pair[1].members.last())
    }

    /// The trials whose latest save is not stored yet, apart from that of `sending`.
    pub fn trials_behind(&self, sending: Option<Serial>) -> Vec<Key> {
        let newest: HashMap<_, _> = self
            .items
            .iter()
            .map(|it| (&it.lineage.trial, it))
            .collect();
        let own = self.items.iter().rfind(|it| Some(it.serial) == sending);
        // Its folder may have turned out to be a trial only after it was saved.
        let is_own = |trial: &Key| own.is_some_and(|it| it.name.strip_prefix(trial).is_some());
        let behind = newest.into_values().filter(|it| it.is_pending());
        let behind = behind.filter_map(|it| it.lineage.trial.clone());
        behind.filter(|it| !is_own(it)).collect()
    }

    /// Whether a checkpoint other than `serial` could be uploaded at `now`.
    pub fn is_another_due(&self, serial: Serial, now: Instant) -> bool {
        let mut others = self.items.iter().filter(|it| it.serial != serial);
        others.any(|item| item.due_at(now).is_some_and(|at| at <= now) && !self.is_blocked(item))
    }

    /// The checkpoint in flight, if it has failed before and a later one has been stored. The fault
    /// is then more likely with its files than with the store.
    pub fn failing_alone(&self) -> Option<Key> {
        let is_retried = |item: &&Item| item.in_flight.as_ref().is_some_and(|it| it.has_failed);
        let item = self.items.iter().find(is_retried)?;
        (self.newest_stored()?.serial > item.serial).then(|| item.name.clone())
    }

    /// Whether any files are being uploaded or wait for that.
    pub fn has_pending(&self) -> bool {
        self.items.iter().rev().any(Item::is_pending)
    }

    /// Whether the upload in flight is to be stopped, to free its disk space.
    pub fn is_upload_released(&self) -> bool {
        self.items.iter().any(Item::is_being_released)
    }

    /// The checkpoint that finished last.
    pub fn last(&self) -> Option<Serial> {
        self.last
    }

    /// Whether no checkpoint has finished after `serial`.
    pub fn is_last(&self, serial: Serial) -> bool {
        self.last == Some(serial)
    }

    /// The checkpoints that are being uploaded or wait for that, oldest first.
    pub fn pending(&self) -> Vec<CheckpointLabel> {
        let label = |item: &Item| CheckpointLabel {
            name: item.name.clone(),
            step: item.step,
        };
        let pending = self.items.iter().filter(|it| it.is_pending());
        pending.map(label).collect()
    }
}

// What the pruner and the final report ask of the queue.
impl Queue {
    /// Whether the newest checkpoint in the store lacks files that came after its commit.
    pub fn newest_awaits_late_files(&self) -> bool {
        self.newest_stored().is_some_and(Item::awaits_late_files)
    }

    /// Whether `listed` is too recent for retention to rely on: it is the newest and lacks late
    /// files, or its manifest is written and the uploader has not yet reported the commit.
    pub fn is_unsettled(&self, listed: &Checkpoint) -> bool {
        let is_listed = |item: &Item| item.id == Some(listed.id);
        let is_alike = |it: &&Item| it.lineage.series.first() == listed.lineage.series.first();
        let newest = self
            .items
            .iter()
            .filter(is_alike)
            .rfind(|it| it.id.is_some());
        if let Some(newest) = newest.filter(|it| is_listed(it)) {
            return newest.awaits_late_files();
        }
        let may_be_its_upload =
            |item: &Item| item.id.is_none() && item.is_pending() && item.name == listed.name;
        let recent = || self.items.iter().rev();
        recent().any(may_be_its_upload) && !recent().any(is_listed)
    }

    /// Forgets the checkpoints that were pruned from the store.
    pub fn removed(&mut self, checkpoints: &[Checkpoint]) {
        let is_removed = |item: &mut Item| checkpoints.iter().any(|it| item.id == Some(it.id));
        for mut item in self.items.extract_if(.., is_removed) {
            self.discarded.extend(item.take_waiting());
        }
    }

    /// Whether the store holds a checkpoint called `name`.
    pub fn has_stored(&self, name: &Key) -> bool {
        let mut stored = self.items.iter().filter(|item| item.id.is_some());
        stored.any(|item| item.name == *name)
    }

    pub fn last_stored(&self) -> Option<LastStored> {
        let item = self.newest_stored()?;
        let is_same_save = |path: &&Key| {
            let mut numbers = path.name().split(|it: char| !it.is_ascii_digit());
            path.strip_prefix(&item.name).is_some()
                || numbers.any(|it| item.step.is_some() && it.parse().ok() == item.step)
        };
        let other = item.lineage.resume.as_ref().filter(|it| !is_same_save(it));
        Some(LastStored {
            name: other.unwrap_or(&item.name).clone(),
            step: item.step.filter(|_| other.is_none()),
        })
    }

    /// The clause that ends a warning about uploads.
    pub fn what_is_safe(&self) -> String {
        match self.last_stored() {
            Some(LastStored { name, .. }) => format!("the last safe checkpoint is {name}"),
            None => "no checkpoint is safe yet".to_owned(),
        }
    }

    /// Whether a checkpoint was given up since the last poll.
    pub fn has_lost(&self) -> bool {
        !self.lost.is_empty()
    }

    /// Remembers whether the queue from before a restart gave up a required checkpoint. The loss of
    /// its last checkpoint is forgotten, because the restarted trainer does that work again.
    pub fn inherit_losses(&mut self, earlier: &Self) {
        self.has_lost_required |= earlier.has_lost_required;
    }

    /// Whether the store has all of the last checkpoint, and of those kept for their score or step.
    pub fn is_all_stored(&self) -> bool {
        let is_missing = |(item, priority): (&Item, Priority)| {
            matches!(priority, Priority::Newest | Priority::Required) && item.is_pending()
        };
        !self.has_lost_required
            && !self.is_last_incomplete
            && !self.items.iter().zip(self.priorities()).any(is_missing)
    }
}

impl Queue {
    fn find(&mut self, serial: Serial) -> Option<&mut Item> {
        let mut items = self.items.iter_mut();
        items.rfind(|item| item.serial == serial)
    }

    fn newest_stored(&self) -> Option<&Item> {
        self.items.iter().rfind(|item| item.id.is_some())
    }

    fn candidates(&self) -> Vec<Candidate<'_>> {
        self.items.iter().map(Item::candidate).collect()
    }

    fn priorities(&self) -> Vec<Priority> {
        let is_in_dir = |index: usize| {
            let item = &self.items[index];
            item.is_in_dir || item.awaits_late_files()
        };
        let mut priorities = priority::priorities(&self.policy, &self.candidates(), is_in_dir);
        // A checkpoint that the store keeps must not stay listed without some of its files.
        for (priority, item) in priorities.iter_mut().zip(&self.items) {
            if *priority == Priority::Optional && item.awaits_late_files() {
                *priority = Priority::Required;
            }
        }
        let items = self.items.iter().zip(&priorities);
        let needing = items.filter(|(_, it)| matches!(it, Priority::Newest | Priority::Required));
        let needed: HashSet<Serial> = needing.flat_map(|(it, _)| &it.needs).copied().collect();
        for (priority, item) in priorities.iter_mut().zip(&self.items) {
            if needed.contains(&item.serial) {
                *priority = Priority::Newest;
            }
        }
        priorities
    }

    /// Whether a checkpoint that `item` needs is still to be stored.
    fn is_blocked(&self, item: &Item) -> bool {
        let is_needed = |it: &Item| it.id.is_none() && item.needs.contains(&it.serial);
        !item.needs.is_empty() && self.items.iter().any(is_needed)
    }

    /// Turns the serials that an item needs into ids, now that those are stored.
    fn record_needs(&mut self, index: usize) {
        let (earlier, item) = (&self.items[..index], &self.items[index]);
        if item.id.is_none() {
            let series = earlier
                .iter()
                .filter(|it| it.lineage.series.first() == item.lineage.series.first());
            let series = series.filter_map(|it| Some((it.id?, item.needs.contains(&it.serial))));
            self.items[index].lineage.needs = IdRange::covering(series);
        }
    }

    /// The checkpoints that the newest of each series names as its best, or needs.
    fn named_by_newest(&self) -> Vec<Key> {
        let all = retention::series(&self.candidates());
        let mut names = Vec::new();
        for newest in all
            .iter()
            .filter_map(|it| self.items.get(*it.members.last()?))
        {
            let is_needed = |it: &&Item| {
                newest.needs.contains(&it.serial)
                    || it
                        .id
                        .is_some_and(|id| newest.lineage.refers_to(id, &it.lineage))
            };
            names.extend(
                self.items
                    .iter()
                    .filter(is_needed)
                    .map(|it| it.name.clone()),
            );
            names.extend(newest.scores.best.clone());
        }
        names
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
        item.not_before = revision.revision_within.and(item.not_before);
        item.update_lineage(&revision);
        let Scores { metrics, best } = revision.scores.clone();
        item.scores.metrics.extend(metrics);
        item.scores.best = best.or(item.scores.best.take());
        let Some(untried) = &mut item.untried else {
            item.untried = Some(revision);
            return;
        };
        if let Err(error) = untried.apply_revision(&revision) {
            events::failure(format_args!("cannot save {}: {error}", item.name));
            self.give_up(serial);
        }
        self.discarded.push(revision);
    }

    /// Drops the waiting checkpoints that later ones have made unnecessary.
    fn drop_skipped(&mut self) {
        let items = self.items.iter().zip(self.priorities());
        let skipped: Vec<_> = items
            .filter(|(_, priority)| *priority == Priority::Skipped)
            .filter_map(|(item, _)| (item.is_waiting() && item.in_flight.is_none()).then_some(item))
            .collect();
        let new = skipped.iter().filter(|item| item.id.is_none());
        match new.map(|item| &item.name).collect::<Vec<_>>()[..] {
            [] => {}
            [name] => tracing::info!("skipped {name}: a later one finished before it was sent"),
            ref all @ [first, .., last] => {
                let count = all.len();
                tracing::info!(
                    "skipped {count} checkpoints, {first} to {last}: a later one finished before they were sent"
                );
            }
        }
        let skipped: Vec<_> = skipped.iter().map(|item| item.serial).collect();
        skipped.into_iter().for_each(|it| self.discard_waiting(it));
    }

    /// Drops what waits for `serial`, and remembers if the run must then end in failure.
    fn give_up(&mut self, serial: Serial) {
        if let Some(index) = self.items.iter().rposition(|it| it.serial == serial) {
            self.has_lost_required |= self.priorities()[index] == Priority::Required
                || priority::is_kept_long_term(&self.policy, &self.candidates(), index);
        }
        self.is_last_incomplete |= self.is_last(serial);
        self.discard_waiting(serial);
    }

    fn discard_waiting(&mut self, serial: Serial) {
        let Some(item) = self.find(serial) else {
            return;
        };
        let (waiting, is_lost) = (
            item.take_waiting(),
            item.id.is_none() && item.in_flight.is_none(),
        );
        self.discarded.extend(waiting);
        if is_lost {
            self.items.retain(|item| item.serial != serial);
            self.lost.push(serial);
        }
    }
}
