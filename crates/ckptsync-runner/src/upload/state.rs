//! What node 0's tasks share: the queue, and the flags that steer the uploader.

use std::sync::{Arc, Once};
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind};
use ckptsync_store::Checkpoint;
use ckptsync_watch::{Event, HeldCheckpoint, Serial, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;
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
    hurry: CancellationToken,
    flags: Mutex<UploadFlags>,
    pattern_hint: Once,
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
