//! What the uploader does with the queue.

use std::collections::{HashMap, HashSet};

use ckptsync_core::Key;
use ckptsync_store::nodes::CheckpointLabel;
use ckptsync_store::{CheckpointId, retention};
use ckptsync_watch::Serial;
use tokio::time::Instant;

use super::Queue;
use crate::hold::behind::Behind;
use crate::hold::item::{Item, Upload};
use crate::hold::priority::{self, Priority};

impl Queue {
    /// Takes the next upload that is due at `now`. It must be handed back through
    /// [`Self::succeeded`], [`Self::put_back`], [`Self::failed`] or [`Self::vanished`].
    pub fn take_next(&mut self, is_hurried: bool, now: Instant) -> Option<Upload> {
        let out_of_turn = self.out_of_turn();
        let is_due = |(index, _): &(usize, Priority)| {
            let item = &self.items[*index];
            item.due_at(now).is_some_and(|at| at <= now)
                && !self.is_blocked(item)
                && !out_of_turn.contains(&item.serial)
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
        self.stored.push((upload.serial, upload.held));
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
        let out_of_turn = self.out_of_turn();
        let free = self.items.iter().filter(|it| {
            it.is_waiting() && !self.is_blocked(it) && !out_of_turn.contains(&it.serial)
        });
        free.filter_map(|item| item.due_at(now)).min()
    }

    /// The new checkpoints that must let others go first. A restore takes the files of every trial from
    /// the tree of the store's newest commit, so no trial may get a later checkpoint behind that one.
    fn out_of_turn(&self) -> HashSet<Serial> {
        let (mut last, mut last_stored) = (HashMap::new(), HashMap::new());
        for (index, item) in self.items.iter().enumerate() {
            last.insert(&item.lineage.trial, index);
            last_stored.extend(item.id.map(|_| (&item.lineage.trial, index)));
        }
        let newest_stored = last_stored.values().max();
        let needed: HashSet<&Serial> = self.items.iter().flat_map(|it| &it.needs).collect();
        let (mut waiting, mut first_trial) = (HashSet::new(), None);
        let items = self.items.iter().enumerate();
        for (index, item) in items.filter(|(_, it)| it.id.is_none() && it.is_waiting()) {
            let trial = &item.lineage.trial;
            let is_last = last[trial] == index;
            let awaits_its_successor = !is_last
                && !needed.contains(&item.serial)
                && last_stored.get(trial) < Some(&index)
                && newest_stored > Some(&index);
            if awaits_its_successor || first_trial.is_some_and(|it| it != trial) {
                waiting.insert(item.serial);
            } else if is_last && item.failures() == 0 && !self.is_blocked(item) {
                first_trial = Some(trial);
            }
        }
        waiting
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

    /// What has a latest save that is not stored yet, apart from the trial of `sending`.
    pub fn behind(&self, sending: Serial) -> Behind {
        let items = self.items.iter();
        let newest: HashMap<_, _> = items.map(|it| (it.lineage.trial.as_ref(), it)).collect();
        let own = self.items.iter().rfind(|it| it.serial == sending);
        // Its folder may have turned out to be a trial only after it was saved.
        let is_own = |trial: &Key| own.is_some_and(|it| it.name.strip_prefix(trial).is_some());
        let trials = |are_behind: bool| {
            let trials = newest
                .iter()
                .filter_map(|(trial, item)| Some(((*trial)?, item)));
            let chosen =
                trials.filter(|(trial, it)| (it.is_pending() && !is_own(trial)) == are_behind);
            chosen.map(|(trial, _)| trial.clone()).collect()
        };
        let is_in_a_trial = own.is_some_and(|it| it.lineage.trial.is_some());
        match is_in_a_trial && newest.get(&None).is_some_and(|it| it.is_pending()) {
            true => Behind::AllBut(trials(false)),
            false => Behind::Trials(trials(true)),
        }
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
