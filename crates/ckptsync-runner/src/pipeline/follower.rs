//! The role of a node other than node 0: it holds its part of each checkpoint, and sends that when
//! node 0 asks.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_store::nodes::Member;
use ckptsync_sync::TransferContext;
use tokio::time::sleep;

use super::control::{Control, Task};
use super::role::Role;
use crate::detect::{Depth, Detector, unrecognised};
use crate::hold::HeldParts;
use crate::mirror::Mirror;
use crate::options::POLL_INTERVAL;
use crate::outcome::Outcome;
use crate::record::{Recorder, Trees};
use crate::restore::{self, StartMode};
use crate::session::Session;
use crate::upload::{FollowerState, PartServer, outage};

pub(super) struct Follower {
    state: Arc<FollowerState>,
    detector: Detector,
    server: PartServer,
    control: Control,
    serving: Task,
    storing_trees: Task,
    other_tasks: Vec<Task>,
}

impl Follower {
    /// Prepares DIR and starts the tasks. If that fails, it reports the error to node 0.
    pub async fn start(
        session: &Arc<Session<Member>>,
        mode: StartMode,
        control: &Control,
    ) -> Result<Self> {
        let started = Self::start_tasks(session, mode, control).await;
        if let Err(error) = &started {
            session.access.leave(Some(error)).await;
        }
        started
    }

    async fn start_tasks(
        session: &Arc<Session<Member>>,
        mode: StartMode,
        control: &Control,
    ) -> Result<Self> {
        let mut start = restore::prepare(session, mode).await?;
        let mirror = Mirror::new(session, &start);
        let (trees, capturer) = Trees::start(session, &mut start, mirror.handle()).await?;
        let state = Arc::new(FollowerState {
            session: session.clone(),
            parts: HeldParts::new(session.work.scratch()?, &start).into(),
            trees: trees.clone(),
            is_ending: AtomicBool::new(false),
        });
        let detector = Detector::start(session, start, state.clone()).await?;
        let recorder = Recorder::new(trees, detector.clone(), capturer, session.options.every);
        let server = PartServer {
            recorder: recorder.clone(),
            state: state.clone(),
            detector: detector.clone(),
        };
        let mirroring = keep_mirroring(mirror, state.clone(), control.clone());
        let consequence = || "no checkpoint is committed without this node".to_owned();
        let member_failure = {
            let session = session.clone();
            async move { Err(session.access.task_failure().await) }
        };
        Ok(Self {
            serving: control.spawn("uploads this node's parts", server.clone().serve()),
            storing_trees: control.spawn(
                "stores this node's trees",
                server.clone().keep_storing_trees(),
            ),
            other_tasks: vec![
                control.spawn("records the other files", recorder.run()),
                control.spawn("mirrors logs", mirroring),
                control.spawn("polls DIR", detector.clone().keep_polling()),
                control.spawn(
                    "reports late files",
                    server.clone().keep_reporting_late_files(),
                ),
                control.spawn(
                    "checks that node 0 saves",
                    server.clone().warn_if_never_asked(),
                ),
                control.spawn(
                    "reports outages",
                    outage::keep_reporting(session.transfers.clone(), consequence, || None),
                ),
                control.spawn("talks to node 0", member_failure),
            ],
            state,
            detector,
            server,
            control: control.clone(),
        })
    }

    /// Waits for node 0's final message, and sends the logs as soon as they cannot delay a checkpoint.
    /// Returns that message, and whether the logs were sent.
    async fn wait_and_mirror(&self) -> (Option<bool>, bool) {
        let (state, session) = (&self.state, &self.state.session);
        let mut message = pin!(final_message(&session.access, &session.transfers));
        let all_sent = async {
            while state.parts.lock().unsent().is_some() {
                sleep(POLL_INTERVAL).await;
            }
        };
        let mirror = async {
            tokio::select! {
                biased;
                is_mirrored = state.trees.mirror.last_pass() => is_mirrored,
                () = self.control.task_failure() => false,
            }
        };
        tokio::select! {
            () = all_sent => tokio::join!(message, mirror),
            message = &mut message => (message, session.transfers.outage().is_none() && mirror.await),
        }
    }
}

#[async_trait]
impl Role for Follower {
    fn detector(&self) -> Option<&Detector> {
        Some(&self.detector)
    }

    async fn resume_point(&self) -> Result<Option<Key>> {
        Ok(self.state.session.access.resumes_from())
    }

    async fn flush(&self) -> Result<Outcome> {
        self.storing_trees.stop().await;
        self.detector.poll(Depth::EveryFile).await?;
        self.state.is_ending.store(true, Ordering::SeqCst);
        self.server.store_last_tree().await?;
        let (is_stored_on_node_0, is_mirrored) = self.wait_and_mirror().await;
        if is_stored_on_node_0.is_some() {
            // It ends by itself, once it has learnt what became of this node's parts.
            self.serving.join().await;
        }
        for task in self.other_tasks.iter().chain([&self.serving]) {
            task.stop().await;
        }
        self.detector.poll(Depth::EveryFile).await?;

        let unsent = self.state.parts.lock().unsent();
        if let Some(name) = &unsent {
            tracing::error!("this node's part of {name} is not in the store");
        }
        if is_stored_on_node_0.is_none() {
            let is_needed = unsent.is_some() || self.state.parts.lock().has_had_a_part();
            let gone = Error::new(
                ErrorKind::Damaged,
                "it has ended, and has a part in each checkpoint",
            );
            self.state
                .session
                .access
                .leave(is_needed.then_some(&gone))
                .await;
        }
        // Only node 0 can revise a checkpoint, and it may have ended before this node's trainer did.
        if !self.state.trees.report_end() {
            tracing::warn!(
                "the last changes to this node's other files are only in the store's files/"
            );
        }
        let is_stored = unsent.is_none() && is_stored_on_node_0 != Some(false) && is_mirrored;
        Ok(Outcome::of(is_stored, &self.detector.unfinished().await?))
    }
}

/// Returns whether node 0 has stored every checkpoint, or `None` if it could not be heard.
pub(super) async fn final_message(member: &Member, transfers: &TransferContext) -> Option<bool> {
    tracing::info!("waiting for node 0 to finish");
    // If the store does not answer, each check on node 0 takes a whole time-out. So the wait also
    // ends when an upload's retries would.
    let limit = transfers.timeout().saturating_mul(2);
    let store_is_down = async {
        sleep(limit).await;
        loop {
            match transfers.outage().filter(|it| it.duration >= limit) {
                Some(outage) => return Error::new(ErrorKind::Unavailable, outage.cause),
                None => sleep(POLL_INTERVAL).await,
            }
        }
    };
    let message = tokio::select! {
        biased;
        message = member.final_message() => message,
        error = store_is_down => Err(error),
    };
    match &message {
        Ok(true) => {}
        Ok(false) => tracing::error!("node 0 could not store every checkpoint"),
        Err(error) => tracing::warn!("leaving without node 0's final message: {error}"),
    }
    message.ok()
}

async fn keep_mirroring(
    mirror: Mirror<Member>,
    state: Arc<FollowerState>,
    control: Control,
) -> Result<()> {
    // In a hurry, the network must be free for the last checkpoint.
    let must_wait = || {
        let parts = state.parts.lock();
        control.hurry.is_cancelled() && parts.is_node_0_busy() && parts.unsent().is_some()
    };
    let has_warned = AtomicBool::new(false);
    let after_pass = |has_sent: Result<bool>| {
        // A shard under a name that we do not know would be missing from every checkpoint.
        let tree = state.trees.mirror.tree();
        let unknown =
            unrecognised::warning_for(tree.files().map(|(path, content)| (path, content.size())));
        let unknown = unknown.filter(|_| !state.parts.lock().has_had_a_part());
        let warning = has_sent
            .err()
            .map(|error| format!("cannot mirror the other files: {error}"));
        if let Some(warning) = warning.or(unknown)
            && !has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!("{warning}");
        }
    };
    mirror.run(must_wait, after_pass).await
}
