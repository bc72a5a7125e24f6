//! What node 0's tasks share: the queue, and the flags that steer the uploader.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime};

use ckptsync_core::{Error, ErrorKind, Key};
use ckptsync_store::Checkpoint;
use ckptsync_tree::nanos;
use ckptsync_watch::{Event, HeldCheckpoint, Lineage, LocalCheckpoint, Serial, Watcher};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::hold::{Holder, Queue, Releasable, Settled};
use crate::record::Trees;
use crate::session::Session;

pub(crate) struct UploadState {
    pub session: Arc<Session>,
    pub queue: Mutex<Queue>,
    pub trees: Arc<Trees>,
    /// How long the last new checkpoint took to store, unless `--bwlimit` slowed it down.
    pub upload_time: Mutex<Option<Duration>>,
    /// Tells the uploader that the queue or the flags have changed.
    pub(super) wake: Notify,
    pub(super) save_under_way: watch::Sender<Option<SaveUnderWay>>,
    /// The trainer has committed a checkpoint by itself, and the store has not been listed since.
    pub(super) has_own_commit: AtomicBool,
    /// When the last finished file was written, or else when this run began.
    finished_ns: Mutex<i64>,
    hurry: CancellationToken,
    flags: Mutex<UploadFlags>,
    pattern_hint: Once,
}

/// The one checkpoint that the trainer is writing.
#[derive(Clone, PartialEq)]
pub(super) struct SaveUnderWay {
    pub members: Vec<Key>,
    /// Its files were written after this.
    pub after_ns: i64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct UploadFlags {
    /// The trainer has ended, so no more checkpoints will come.
    pub is_ending: bool,
    /// Another writer has taken over the store.
    pub is_replaced: bool,
    /// The store has failed throughout the last retries.
    pub is_store_down: bool,
    /// Another node has not responded throughout the last retries.
    pub has_lost_a_node: bool,
    /// An upload has ended in this run, in whatever way.
    pub has_tried_upload: bool,
}

impl UploadState {
    /// `hurry` is cancelled when the machine is about to go away.
    pub fn new(
        session: Arc<Session>,
        stored: &[Checkpoint],
        trees: Arc<Trees>,
        hurry: CancellationToken,
    ) -> Self {
        Self {
            queue: Mutex::new(Queue::new(session.options.policy.clone(), stored)),
            session,
            trees,
            upload_time: Mutex::default(),
            wake: Notify::new(),
            save_under_way: watch::Sender::new(None),
            has_own_commit: AtomicBool::new(false),
            finished_ns: Mutex::new(nanos(SystemTime::now())),
            hurry,
            flags: Mutex::default(),
            pattern_hint: Once::new(),
        }
    }

    pub fn is_hurried(&self) -> bool {
        self.hurry.is_cancelled()
    }

    pub fn flags(&self) -> UploadFlags {
        *self.flags.lock()
    }

    pub fn update_flags(&self, update: impl FnOnce(&mut UploadFlags)) {
        update(&mut self.flags.lock());
        self.wake.notify_one();
    }

    pub fn can_write(&self) -> bool {
        let flags = self.flags();
        !flags.is_replaced && !flags.is_store_down
    }

    /// Returns whether `error` says that another writer has taken over. If so, all writing stops.
    pub fn stop_if_replaced(&self, error: &Error) -> bool {
        let is_replaced = error.kind() == ErrorKind::Replaced;
        if is_replaced && !std::mem::replace(&mut self.flags.lock().is_replaced, true) {
            tracing::error!(
                "{error}: this process will upload nothing more, but the trainer keeps running"
            );
            self.wake.notify_one();
        }
        is_replaced
    }

    /// Whether the first upload of this run may still reuse what a killed run has sent. That would be
    /// deleted by a collection.
    pub fn is_resuming_upload(&self) -> bool {
        !self.flags().has_tried_upload
            && self.session.store().has_interrupted_upload()
            && self.queue.lock().has_pending()
    }

    /// With several saves under way, it is not known which will be committed next.
    fn note_save_under_way(&self, watcher: &Watcher, queue: &Queue) {
        let after_ns = *self.finished_ns.lock();
        // Late files and companions go into a revision, which cannot take over an early upload.
        let gets_a_commit = |it: &LocalCheckpoint| match it.is_companion {
            true => queue.last_stored().is_none() || queue.has_stored(&it.name),
            false => it.framework == Lineage::INFERRED || !queue.has_stored(&it.name),
        };
        let mut saves = watcher.unfinished();
        saves.retain(|it| it.mtime_ns > after_ns && gets_a_commit(it));
        let save = saves.pop().filter(|_| saves.is_empty());
        let save = save.map(|LocalCheckpoint { members, .. }| SaveUnderWay { members, after_ns });
        if *self.save_under_way.borrow() != save {
            self.save_under_way.send_replace(save);
        }
    }

    /// The clause that ends a warning about uploads.
    pub fn what_is_safe(&self) -> String {
        self.queue.lock().what_is_safe()
    }

    fn suggest_pattern(&self, held: &HeldCheckpoint) {
        let is_limited = self.session.options.policy.keep.is_some();
        if let Some(pattern) = held.missing_pattern.as_ref().filter(|_| is_limited) {
            self.pattern_hint.call_once(|| {
                tracing::warn!(
                    "--keep cannot remove the saves before {}, because they are still in DIR and may \
                     be parts of it; if each replaces the one before, add --pattern '{pattern}'",
                    held.name
                );
            });
        }
    }

    /// Tells the other nodes which checkpoints they must keep their parts of.
    pub(super) fn publish_pending(&self, queue: &Queue) {
        if let Some(coordinator) = self.session.access.coordinator() {
            coordinator.set_pending(queue.pending());
        }
    }
}

impl Holder for UploadState {
    fn before_poll(&self, watcher: &mut Watcher) {
        let lost = self.queue.lock().take_lost();
        lost.into_iter().for_each(|it| watcher.mark_not_stored(it));
        watcher.set_stored_tree(self.trees.stored());
        if watcher.take_wish_for_tree() {
            self.trees.wanted.notify_one();
        }
    }

    fn hold(&self, events: Vec<Event>, watcher: &Watcher, now: Instant) -> Settled {
        for event in &events {
            if let Event::Finished(_, held) | Event::Revised(_, held) = event
                && let Some(mtime_ns) = held.mtime_ns()
            {
                // Another trial may be in a save that has paused since before this one.
                let unfinished = watcher
                    .unfinished()
                    .into_iter()
                    .filter(|it| held.name.strip_prefix(&it.trial).is_none());
                let until_ns = unfinished
                    .map(|it| it.mtime_ns.saturating_sub(1))
                    .fold(mtime_ns, i64::min);
                self.session.disk.mark_finished_until(until_ns);
                let finished_ns = &mut *self.finished_ns.lock();
                *finished_ns = mtime_ns.max(*finished_ns);
                self.suggest_pattern(held);
            }
        }
        let mut queue = self.queue.lock();
        if !events.is_empty() {
            // A revision in another trial than the last has no tree of its own.
            let is_of_other_trial = |it: &Event| matches!(it, Event::Revised(serial, held) if !queue.is_last(*serial) && held.lineage.as_ref().is_some_and(|it| it.trial.is_some()));
            if events.iter().any(is_of_other_trial) {
                self.trees.wanted.notify_one();
            }
            let moments = self.trees.moments.begin_for(&events, queue.last());
            queue.apply(events, &self.session.access, now);
            moments
                .into_iter()
                .for_each(|(serial, moment)| queue.set_moment(serial, moment));
            self.publish_pending(&queue);
            self.wake.notify_one();
        }
        if self.session.access.can_send_early() {
            self.note_save_under_way(watcher, &queue);
        }
        queue.take_settled()
    }

    fn least_valuable(&self) -> Option<Releasable> {
        self.queue.lock().least_valuable()
    }

    fn release(&self, serial: Serial) -> Vec<HeldCheckpoint> {
        let mut queue = self.queue.lock();
        queue.release(serial);
        self.publish_pending(&queue);
        queue.take_discarded()
    }
}
