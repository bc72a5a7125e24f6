//! What this node answers when node 0 asks for its part of a checkpoint, and when.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::Result;
use ckptsync_store::nodes::{CheckpointLabel, HeldFiles, OfferSource, Outcome, Ticket};
use ckptsync_sync::blocking;
use ckptsync_watch::{LocalCheckpoint, Serial, Verdict};
use tokio::time::{Instant, sleep};

use super::parts::{Habit, Parts, is_of};
use super::{Shared, veto};
use crate::lookout::Stillness;
use crate::polling::{POLL_EVERY, Poller};

pub(super) struct Disk(pub Arc<Shared>);

/// How long things have been as they are.
#[derive(Clone, Copy)]
struct Waited {
    /// `--settle` has passed since node 0 asked.
    has_settled: bool,
    /// Nothing has moved for as long as a node may be silent.
    is_stuck: bool,
}

#[async_trait]
impl OfferSource for Disk {
    async fn offer(&self, ticket: Ticket, subject: &CheckpointLabel) -> Result<Option<HeldFiles>> {
        let serials = match ticket.is_revision() {
            true => self.0.parts.lock().late(ticket.id()),
            false => self.until_decided(subject).await?,
        };
        let shared = self.0.clone();
        blocking(move || shared.parts.lock().offer(ticket, serials)).await
    }

    fn update_progress(&self, waiting: &[CheckpointLabel], outcomes: &[Outcome]) {
        self.0.parts.lock().update_progress(waiting, outcomes);
    }

    async fn close(&self) -> Result<()> {
        // A trainer that outlives node 0's may never end, so wait only while it saves.
        let mut stillness = Stillness::new();
        while !self.has_ended() && self.look(&mut stillness).await? <= self.settle() * 2 {
            sleep(POLL_EVERY).await;
        }
        self.0.poll_off_thread(true).await?;
        self.0.report_late_files().await
    }
}

impl Disk {
    fn settle(&self) -> Duration {
        self.0.session.options.rules.settle()
    }

    fn has_ended(&self) -> bool {
        self.0.trainer.lock().1
    }

    async fn look(&self, stillness: &mut Stillness) -> Result<Duration> {
        self.0.poll_off_thread(self.has_ended()).await?;
        Ok(stillness.after(&self.0.parts.lock().unfinished))
    }

    async fn until_decided(&self, subject: &CheckpointLabel) -> Result<Vec<Serial>> {
        let (asked, mut stillness) = (Instant::now(), Stillness::new());
        let patience = self.0.session.role.config().silence_timeout + self.settle();
        loop {
            let (has_ended, has_settled) = (self.has_ended(), asked.elapsed() >= self.settle());
            let still = self.look(&mut stillness).await?;
            let waited = Waited {
                has_settled: has_ended || has_settled,
                is_stuck: has_ended || still >= patience,
            };
            if let Some(decided) = decide(&mut self.0.parts.lock(), subject, waited) {
                return decided;
            }
            sleep(POLL_EVERY).await;
        }
    }
}

/// The parts to offer, which may be none, or a veto. `None` means that it is too early to say.
fn decide(
    parts: &mut Parts,
    subject: &CheckpointLabel,
    waited: Waited,
) -> Option<Result<Vec<Serial>>> {
    let name = &subject.name;
    let Some(numbered) = parts.numbered(subject) else {
        return Some(Err(veto(name, "was deleted before it could be sent")));
    };
    let is_awaited = |local: &&LocalCheckpoint| {
        is_of(subject, &local.name, local.step) || (numbered.is_empty() && local.step.is_none())
    };
    if let Some(LocalCheckpoint {
        verdict: Verdict::Waiting(obstacle),
        ..
    }) = parts.unfinished.iter().find(is_awaited)
    {
        let fault = format!("is not finished: {obstacle}");
        return waited.is_stuck.then(|| Err(veto(name, fault)));
    }
    if !numbered.is_empty() {
        return Some(Ok(numbered));
    }
    // With no step to go by, only time shows that it is not of the save before.
    if let Some(rewritable) = parts.rewritable() {
        return waited.has_settled.then(|| Ok(vec![rewritable]));
    }
    match parts.habit(subject) {
        Habit::Nothing => Some(Ok(Vec::new())),
        Habit::Unknown => waited.has_settled.then(|| Ok(Vec::new())),
        habit => (waited.is_stuck || parts.has_passed(subject)).then(|| {
            if habit == Habit::PartBefore && !parts.has_passed(subject) {
                parts.forget_habit(subject);
            }
            Err(veto(name, "is missing, and it had one last time"))
        }),
    }
}
