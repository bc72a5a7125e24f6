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
use crate::restore::{self, StartMode};
use crate::session::Session;
use crate::upload::{FollowerState, PartServer, outage};

type SharedMirror = Arc<tokio::sync::Mutex<Mirror<Member>>>;

pub(super) struct Follower {
    state: Arc<FollowerState>,
    detector: Detector,
    mirror: SharedMirror,
    serving: Task,
    mirroring: Task,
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
        let start = restore::prepare(session, mode).await?;
        let state = Arc::new(FollowerState {
            session: session.clone(),
            parts: HeldParts::new(session.work.scratch()?, &start).into(),
            is_ending: AtomicBool::new(false),
        });
        let mirror = Arc::new(
            Mirror::new(session, start.restored_files.clone())
                .await?
                .into(),
        );
        let detector = Detector::start(session, start, state.clone()).await?;
        let server = PartServer {
            state: state.clone(),
            detector: detector.clone(),
        };
        let mirroring = keep_mirroring(Arc::clone(&mirror), state.clone(), control.clone());
        let consequence = || "no checkpoint is committed without this node".to_owned();
        let member_failure = {
            let session = session.clone();
            async move { Err(session.access.task_failure().await) }
        };
        Ok(Self {
            serving: control.spawn("uploads this node's parts", server.clone().serve()),
            mirroring: control.spawn("mirrors logs", mirroring),
            other_tasks: vec![
                control.spawn("polls DIR", detector.clone().keep_polling()),
                control.spawn(
                    "reports late files",
                    server.clone().keep_reporting_late_files(),
                ),
                control.spawn("checks that node 0 saves", server.warn_if_never_asked()),
                control.spawn(
                    "reports outages",
                    outage::keep_reporting(session.transfers.clone(), consequence, || None),
                ),
                control.spawn("talks to node 0", member_failure),
            ],
            state,
            detector,
            mirror,
        })
    }

    /// Waits for node 0's final message, and sends the logs as soon as they cannot delay a checkpoint.
    async fn wait_and_mirror(&self) -> Option<bool> {
        let (state, session) = (&self.state, &self.state.session);
        let mut message = pin!(final_message(&session.access, &session.transfers));
        let all_sent = async {
            while state.parts.lock().unsent().is_some() {
                sleep(POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            () = all_sent => tokio::join!(message, mirror_once(&self.mirror, state)).0,
            message = &mut message => {
                if session.transfers.outage().is_none() {
                    mirror_once(&self.mirror, state).await;
                }
                message
            }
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
        self.mirroring.stop().await;
        self.detector.poll(Depth::EveryFile).await?;
        self.state.is_ending.store(true, Ordering::SeqCst);
        let is_stored_on_node_0 = self.wait_and_mirror().await;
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
        let is_stored = unsent.is_none() && is_stored_on_node_0 != Some(false);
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
    mirror: SharedMirror,
    state: Arc<FollowerState>,
    control: Control,
) -> Result<()> {
    let pass = || mirror_once(&mirror, &state);
    control
        .repeat_until_hurried(state.session.options.every, pass)
        .await
}

async fn mirror_once(mirror: &SharedMirror, state: &FollowerState) {
    let mut mirror = mirror.lock().await;
    if let Err(error) = mirror.pass().await {
        mirror.warn_once(format!("cannot mirror the other files: {error}"));
    }
    // A shard under a name that we do not know would be missing from every checkpoint.
    let warning = unrecognised::warning_for(mirror.sent());
    if let Some(warning) = warning.filter(|_| !state.parts.lock().has_had_a_part()) {
        mirror.warn_once(warning);
    }
}
