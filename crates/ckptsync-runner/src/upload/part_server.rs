//! On a node other than node 0: answers when node 0 asks for this node's part of a checkpoint.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_store::nodes::{CheckpointLabel, HeldFiles, Member, OfferSource, Outcome, Ticket};
use ckptsync_store::{Draft, TreeUpload};
use ckptsync_sync::blocking;
use ckptsync_watch::{Event, HeldCheckpoint, LocalCheckpoint, Serial, Verdict, Watcher};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::detect::{Depth, Detector, IdleTimer};
use crate::hold::{
    Destination, HeldParts, Holder, Moment, Participation, Releasable, Settled, belongs_to,
};
use crate::options::POLL_INTERVAL;
use crate::record::{Patience, Recorder, Trees};
use crate::session::Session;

/// What a follower's tasks share.
pub(crate) struct FollowerState {
    pub session: Arc<Session<Member>>,
    pub parts: Mutex<HeldParts>,
    pub trees: Arc<Trees>,
    /// The trainer has ended, so no more parts will come.
    pub is_ending: AtomicBool,
}

impl Holder for FollowerState {
    fn before_poll(&self, watcher: &mut Watcher) {
        let mut parts = self.parts.lock();
        parts
            .take_lost()
            .into_iter()
            .for_each(|it| watcher.mark_not_stored(it));
        watcher.set_finished_on_node_0(parts.awaited_steps());
    }

    fn hold(&self, events: Vec<Event>, watcher: &Watcher, _: Instant) -> Settled {
        let mut parts = self.parts.lock();
        let moments = self.trees.moments.begin_for(&events, parts.last());
        parts.apply(events, watcher.unfinished());
        moments
            .into_iter()
            .for_each(|(serial, moment)| parts.set_moment(serial, moment));
        parts.take_settled()
    }

    fn least_valuable(&self) -> Option<Releasable> {
        self.parts.lock().least_valuable()
    }

    fn release(&self, serial: Serial) -> Vec<HeldCheckpoint> {
        self.parts.lock().release(serial)
    }
}

#[derive(Clone)]
pub(crate) struct PartServer {
    pub state: Arc<FollowerState>,
    pub detector: Detector,
    pub recorder: Recorder,
}

/// How long this node has waited for its part of a checkpoint.
#[derive(Clone, Copy)]
struct Waited {
    /// `--settle` has passed since node 0 asked.
    has_settled: bool,
    /// No save has changed for as long as node 0 waits for a silent node.
    is_stuck: bool,
}

#[async_trait]
impl OfferSource for PartServer {
    async fn offer(&self, ticket: Ticket, label: &CheckpointLabel) -> Result<Option<HeldFiles>> {
        let serials = match ticket.is_revision() {
            true => self.state.parts.lock().late(ticket.id()),
            false => self.until_decided(label).await?,
        };
        let (state, tree) = (self.state.clone(), self.tree_for(ticket, &serials));
        let mut held = blocking(move || state.parts.lock().offer(ticket, serials)).await?;
        if tree.is_some() {
            let nothing = || HeldFiles {
                draft: Draft::default(),
                is_rewritable: false,
                guard: Box::new(()),
            };
            held.get_or_insert_with(nothing).draft.tree = tree;
        }
        Ok(held)
    }

    fn update_progress(&self, waiting: &[CheckpointLabel], outcomes: &[Outcome]) {
        self.state.parts.lock().update_progress(waiting, outcomes);
    }

    async fn close(&self) -> Result<()> {
        // A trainer that outlives node 0's may never end, so this waits only while it is saving.
        let mut idle = IdleTimer::new();
        while !self.is_ending() && self.poll(&mut idle).await? <= self.detector.settle() * 2 {
            sleep(POLL_INTERVAL).await;
        }
        self.detector.poll(Depth::EveryFile).await?;
        self.report_late_files().await?;
        self.store_last_tree().await
    }
}

impl PartServer {
    /// Answers node 0 until its final message.
    pub async fn serve(self) -> Result<()> {
        let Session { access, work, .. } = &*self.state.session;
        access.serve(&self, &work.scratch()?).await;
        Ok(())
    }

    /// This is a task of its own, so that DIR is still polled while the store is down.
    pub async fn keep_reporting_late_files(self) -> Result<()> {
        loop {
            sleep(POLL_INTERVAL).await;
            if let Err(error) = self.report_late_files().await {
                tracing::warn!("cannot tell node 0 about late files: {error}");
                sleep(self.state.session.options.every).await;
            }
        }
    }

    /// Has node 0 revise its newest checkpoint whenever this node has a new tree for it.
    pub async fn keep_storing_trees(self) -> Result<()> {
        let trees = &self.state.trees;
        loop {
            sleep(POLL_INTERVAL).await;
            let is_free = !self.state.parts.lock().is_node_0_busy();
            if let Some((moment, destination)) = trees.moments.due().filter(|_| is_free)
                && let Err(error) = self
                    .store_tree(&moment, destination, Patience::for_revision_of(&moment))
                    .await
            {
                trees.postpone(&moment, &error);
            }
        }
    }

    /// Captures DIR a last time, and stores that tree or reports it to node 0.
    pub async fn store_last_tree(&self) -> Result<()> {
        self.recorder.capture_last().await?;
        let moment = self.state.trees.moments.current();
        if let Some(destination) = moment.destination().filter(|_| moment.has_unsent_tree())
            && let Err(error) = self
                .store_tree(&moment, destination, Patience::Unlimited)
                .await
        {
            self.state.trees.postpone(&moment, &error);
        }
        Ok(())
    }

    async fn store_tree(
        &self,
        moment: &Arc<Moment>,
        destination: Destination,
        patience: Patience,
    ) -> Result<()> {
        let member = &self.state.session.access;
        match destination {
            Destination::Record => {
                let upload = TreeUpload {
                    is_required: true,
                    ..self.upload_of(moment.clone(), patience)
                };
                member.send_early_tree(&upload).await
            }
            Destination::Revision(id) => {
                moment.postpone(self.silence_timeout());
                member.report_late_files(id).await
            }
        }
    }

    /// The tree that goes with this node's parts `serials` in the commit or revision `ticket`.
    fn tree_for(&self, ticket: Ticket, serials: &[Serial]) -> Option<TreeUpload> {
        let (moments, own) = (
            &self.state.trees.moments,
            self.state.parts.lock().moment_of(serials),
        );
        let (moment, patience) = match own {
            Some(moment) if ticket.is_revision() => (moment, Patience::Brief),
            Some(moment) => {
                moments.resume(&moment);
                (moment, Patience::Brief)
            }
            None if ticket.is_revision() => {
                let moment = Some(moments.current()).filter(|it| {
                    it.destination() == Some(Destination::Revision(ticket.id()))
                        && it.has_unsent_tree()
                })?;
                let patience = if self.is_ending() {
                    Patience::Unlimited
                } else {
                    Patience::for_revision_of(&moment)
                };
                (moment, patience)
            }
            None => (moments.begin(None), Patience::Brief),
        };
        Some(self.upload_of(moment, patience))
    }

    fn upload_of(&self, moment: Arc<Moment>, patience: Patience) -> TreeUpload {
        let state = self.state.clone();
        // During a commit node 0 is busy by definition, and the brief wait is short enough.
        let gives_way =
            move || !matches!(patience, Patience::Brief) && state.parts.lock().is_node_0_busy();
        self.state.trees.upload(moment, patience, gives_way)
    }

    /// Node 0 asks only for what has finished there, and a launcher may have put rank 0 elsewhere.
    pub async fn warn_if_never_asked(self) -> Result<()> {
        let never_asked_for = || self.state.parts.lock().never_asked_for();
        while never_asked_for().is_none() {
            sleep(Duration::from_secs(1)).await;
        }
        sleep(self.silence_timeout()).await;
        if let Some(name) = never_asked_for() {
            tracing::warn!(
                "{name} is not stored, because no checkpoint has finished on node 0; the trainer's \
                 rank 0 must run there, so give torchrun the same --node-rank and no c10d rendezvous"
            );
        }
        Ok(())
    }

    async fn report_late_files(&self) -> Result<()> {
        let unreported = self.state.parts.lock().unreported();
        for (id, change) in unreported {
            self.state.session.access.report_late_files(id).await?;
            self.state.parts.lock().mark_reported(id, change);
        }
        Ok(())
    }

    fn is_ending(&self) -> bool {
        self.state.is_ending.load(Ordering::SeqCst)
    }

    fn silence_timeout(&self) -> Duration {
        self.state.session.access.config().silence_timeout
    }

    /// Polls DIR, and returns for how long no unfinished save has changed.
    async fn poll(&self, idle: &mut IdleTimer) -> Result<Duration> {
        let depth = if self.is_ending() {
            Depth::EveryFile
        } else {
            Depth::Quick
        };
        self.detector.poll(depth).await?;
        Ok(idle.update(&self.state.parts.lock().unfinished))
    }

    async fn until_decided(&self, label: &CheckpointLabel) -> Result<Vec<Serial>> {
        let (asked, mut idle, settle) = (Instant::now(), IdleTimer::new(), self.detector.settle());
        loop {
            // These are read before the poll, so that the poll sees every file written by then.
            let (is_ending, has_settled) = (self.is_ending(), asked.elapsed() >= settle);
            let idle_for = self.poll(&mut idle).await?;
            let waited = Waited {
                has_settled: is_ending || has_settled,
                is_stuck: is_ending || idle_for >= self.silence_timeout() + settle,
            };
            if let Some(decided) = decide(&mut self.state.parts.lock(), label, waited) {
                return decided;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// Gives the parts to offer, which may be none, or an error that refuses the commit. `None` means
/// that it is too early to say.
fn decide(
    parts: &mut HeldParts,
    label: &CheckpointLabel,
    waited: Waited,
) -> Option<Result<Vec<Serial>>> {
    let name = &label.name;
    let Some(numbered) = parts.numbered(label) else {
        return Some(Err(refuse(name, "was deleted before it could be sent")));
    };
    let is_awaited = |local: &&LocalCheckpoint| {
        belongs_to(label, &local.name, local.step) || (numbered.is_empty() && local.step.is_none())
    };
    if let Some(local) = parts.unfinished.iter().find(is_awaited)
        && let Verdict::Waiting(reason) = &local.verdict
    {
        let fault = format!("is not finished: {reason}");
        return waited.is_stuck.then(|| Err(refuse(name, fault)));
    }
    if !numbered.is_empty() {
        return Some(Ok(numbered));
    }
    // A file without a step might still be from the previous save. Only waiting can rule that out.
    if let Some(rewritable) = parts.rewritable() {
        return waited.has_settled.then(|| Ok(vec![rewritable]));
    }
    match parts.participation(label) {
        Participation::NoPart => Some(Ok(Vec::new())),
        Participation::Unknown => waited.has_settled.then(|| Ok(Vec::new())),
        participation => (waited.is_stuck || parts.has_passed(label)).then(|| {
            if participation == Participation::HadPart && !parts.has_passed(label) {
                parts.forget_participation(label);
            }
            Err(refuse(name, "is missing, and it had one last time"))
        }),
    }
}

fn refuse(name: &Key, fault: impl Display) -> Error {
    Error::new(ErrorKind::Damaged, format!("its part of {name} {fault}"))
}
