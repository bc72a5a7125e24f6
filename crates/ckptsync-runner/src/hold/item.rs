//! One checkpoint in node 0's queue, and the state of its uploads.

use std::collections::HashSet;
use std::sync::Arc;

use ckptsync_core::Key;
use ckptsync_store::retention::Candidate;
use ckptsync_store::{Checkpoint, CheckpointId, Lineage, Slot};
use ckptsync_watch::{HeldCheckpoint, Scores, Serial};
use tokio::time::Instant;

use super::moment::Moment;

/// One commit or revision. Its files never change after the first attempt, because an attempt that
/// seemed to fail may have been committed.
pub(crate) struct Upload {
    pub serial: Serial,
    pub target: Target,
    pub held: HeldCheckpoint,
    pub lineage: Lineage,
    /// Late files of an older checkpoint have none, and leave its tree as it is.
    pub moment: Option<Arc<Moment>>,
    pub failures: u32,
    pub not_before: Instant,
}

pub(crate) enum Target {
    New(Slot),
    Revision(CheckpointId),
}

pub(super) struct Item {
    pub serial: Serial,
    pub name: Key,
    pub step: Option<u64>,
    pub scores: Scores,
    pub lineage: Lineage,
    /// The earlier checkpoints that must be stored before it. It is emptied once it is committed.
    pub needs: HashSet<Serial>,
    pub is_in_dir: bool,
    /// Its id in the store, once it is committed.
    pub id: Option<CheckpointId>,
    /// Its place in the store's order, until its first upload takes that over.
    slot: Option<Slot>,
    pub in_flight: Option<InFlight>,
    /// An upload that has failed or was stopped, and is to be tried again.
    pub interrupted: Option<Upload>,
    /// Files for which no upload has begun.
    pub untried: Option<HeldCheckpoint>,
    /// The moment of the `untried` files.
    pub moment: Option<Arc<Moment>>,
    /// Its first upload waits until then for a revision that the watcher expects.
    pub not_before: Option<Instant>,
}

/// What the queue remembers about an upload while the uploader has it.
pub(super) struct InFlight {
    /// Whether it has any of the checkpoint's own files, and not just companions.
    has_own_files: bool,
    /// Whether an earlier attempt has failed or stalled.
    pub has_failed: bool,
    pub is_released: bool,
}

impl Item {
    pub fn stored(checkpoint: &Checkpoint, serial: Serial) -> Self {
        let scores = Scores {
            metrics: checkpoint.metrics.clone(),
            best: checkpoint.best.clone(),
        };
        Self {
            id: Some(checkpoint.id),
            lineage: checkpoint.lineage.clone(),
            ..Self::new(serial, checkpoint.name.clone(), checkpoint.step, scores)
        }
    }

    pub fn finished(
        serial: Serial,
        held: HeldCheckpoint,
        slot: Slot,
        not_before: Option<Instant>,
    ) -> Self {
        let mut item = Self::new(serial, held.name.clone(), held.step, held.scores.clone());
        item.update_lineage(&held);
        Self {
            needs: held.needs.iter().copied().collect(),
            slot: Some(slot),
            untried: Some(held),
            not_before,
            ..item
        }
    }

    fn new(serial: Serial, name: Key, step: Option<u64>, scores: Scores) -> Self {
        Self {
            serial,
            name,
            step,
            scores,
            lineage: Lineage::default(),
            needs: HashSet::new(),
            is_in_dir: true,
            id: None,
            slot: None,
            in_flight: None,
            interrupted: None,
            untried: None,
            moment: None,
            not_before: None,
        }
    }

    pub fn update_lineage(&mut self, held: &HeldCheckpoint) {
        if let Some(new) = held.lineage.clone() {
            self.lineage = to_store_lineage(new, std::mem::take(&mut self.lineage));
        }
    }

    pub fn candidate(&self) -> Candidate<'_> {
        Candidate {
            id: self.id,
            lineage: &self.lineage,
            name: self.name.as_str(),
            step: self.step,
            metrics: &self.scores.metrics,
            best: self.scores.best.as_ref().map(Key::as_str),
            damaged: false,
        }
    }

    /// Whether it has files that wait for an upload to begin.
    pub fn is_waiting(&self) -> bool {
        self.interrupted.is_some() || self.untried.is_some()
    }

    /// Whether it has files that are waiting or being uploaded.
    pub fn is_pending(&self) -> bool {
        self.is_waiting() || self.in_flight.is_some()
    }

    pub fn is_being_released(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|it| it.is_released)
    }

    /// Whether it is listed in the store, and lacks files of its own that came after its commit.
    pub fn awaits_late_files(&self) -> bool {
        let interrupted = self.interrupted.as_ref().map(|upload| &upload.held);
        let mut waiting = self.untried.iter().chain(interrupted);
        let is_sending = self.in_flight.as_ref().is_some_and(|it| it.has_own_files);
        self.id.is_some() && (is_sending || waiting.any(|held| !held.entries.is_empty()))
    }

    pub fn failures(&self) -> u32 {
        self.interrupted.as_ref().map_or(0, |it| it.failures)
    }

    /// When its next upload may begin, if one is waiting.
    pub fn due_at(&self, now: Instant) -> Option<Instant> {
        let retry = self.interrupted.as_ref().map(|upload| upload.not_before);
        self.is_waiting()
            .then(|| retry.or(self.not_before).unwrap_or(now))
    }

    pub fn begin_upload(&mut self, now: Instant) -> Option<Upload> {
        let upload = match self.interrupted.take() {
            Some(upload) => upload,
            None => Upload {
                serial: self.serial,
                lineage: self.lineage.clone(),
                target: (self.slot.take().map(Target::New)).or(self.id.map(Target::Revision))?,
                held: self.untried.take()?,
                moment: self.moment.take(),
                failures: 0,
                not_before: now,
            },
        };
        self.in_flight = Some(InFlight {
            has_own_files: !upload.held.entries.is_empty(),
            has_failed: upload.failures > 0,
            is_released: false,
        });
        Some(upload)
    }

    pub fn take_waiting(&mut self) -> Vec<HeldCheckpoint> {
        self.moment = None;
        let interrupted = self.interrupted.take().map(|upload| upload.held);
        interrupted.into_iter().chain(self.untried.take()).collect()
    }
}

/// What the watcher has found, added to what only the store knows of a checkpoint.
pub(crate) fn to_store_lineage(found: ckptsync_watch::Lineage, stored: Lineage) -> Lineage {
    Lineage {
        series: found.series,
        trial: found.trial,
        resume: found.resume,
        evidence: found.evidence,
        ..stored
    }
}
