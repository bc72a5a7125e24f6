//! The side of a node other than node 0: it polls the board, and answers what it is asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_tree::WorkDir;
use tokio::sync::watch;
use tokio::time::sleep;

use super::cleanup::{CleanupQueue, DeleteRecordsOnDrop};
use super::keys::{self, Attempt, Note};
use super::messages::{Answer, Board, Call, Heartbeat, LeaveNote, Phase, Question, Reply, Round};
use super::tasks::BackgroundTasks;
use super::{IDLE_POLL, NodeConfig, ONE_COMMAND};
use crate::catalog::Summary;
use crate::id::Version;
use crate::restore::Choice;
use crate::share::MultipartLog;
use crate::{Checkpoint, CheckpointId, Node, Restored, Store};

/// While a commit is under way the board is read more often, by all nodes together up to this many
/// times a second.
const BUSY_READS_A_SECOND: u32 = 2000;
const SHORTEST_POLL: Duration = Duration::from_millis(200);
/// With a shorter time-out, a delayed write of the board would look as if node 0 had died.
const SHORTEST_SILENCE: Duration = Duration::from_secs(5);

/// A node that node 0 has admitted to an attempt.
#[derive(Debug)]
pub struct Member {
    pub(super) store: Store,
    pub(super) config: NodeConfig,
    attempt: Attempt,
    shares_dir: bool,
    pub(super) status: watch::Receiver<BoardStatus>,
    is_working: Arc<AtomicBool>,
    pub(super) cleanup: CleanupQueue,
    tasks: BackgroundTasks,
    /// Keeps the channel open when the task that feeds it ends. Its readers would otherwise spin.
    _status_sender: watch::Sender<BoardStatus>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct BoardStatus {
    pub(super) board: Board,
    /// The message to report, if the board has not been updated for too long.
    silence: Option<String>,
}

impl Member {
    pub(super) fn new(
        store: &Store,
        config: NodeConfig,
        attempt: Attempt,
        shares_dir: bool,
        silence: Duration,
    ) -> Self {
        let config = NodeConfig {
            silence_timeout: silence,
            ..config
        };
        let (sender, status) = watch::channel(BoardStatus::default());
        let is_working = Arc::new(AtomicBool::new(false));
        let mut tasks = BackgroundTasks::default();
        let poll = poll_board(store.clone(), config, attempt, sender.clone());
        tasks.spawn("reads node 0's messages", poll);
        let heartbeats = send_heartbeats(store.clone(), config, attempt, is_working.clone());
        tasks.spawn("sends heartbeats to node 0", heartbeats);
        Self {
            store: store.clone(),
            config,
            attempt,
            shares_dir,
            status,
            is_working,
            cleanup: CleanupQueue::start(store, &mut tasks),
            tasks,
            _status_sender: sender,
        }
    }

    /// Returns only if one of the member's background tasks has panicked. It is cancel-safe.
    pub async fn task_failure(&self) -> Error {
        self.tasks.failure().await
    }

    pub(crate) fn delete_records_on_drop(&self, log: Arc<MultipartLog>) -> DeleteRecordsOnDrop<'_> {
        let queue = &self.cleanup;
        DeleteRecordsOnDrop { queue, log }
    }

    /// The store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// This node's configuration, with node 0's silence time-out.
    pub fn config(&self) -> NodeConfig {
        self.config
    }

    /// Whether node 0 uses the same DIR, in which case this node has nothing to store.
    pub fn shares_dir(&self) -> bool {
        self.shares_dir
    }

    /// The checkpoint that the trainers start from, once [`Self::resume`] has returned.
    pub fn resumes_from(&self) -> Option<Key> {
        self.status.borrow().board.resume.clone()
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.attempt.epoch
    }

    /// Restores into `work` what node 0 names, and returns once every node may start its trainer.
    pub async fn resume(&self, work: Option<&WorkDir>, node: &Node) -> Result<Option<Restored>> {
        let (mut status, mut restored, mut answered) = (self.status.clone(), None, 0);
        loop {
            let now = status.borrow_and_update().clone();
            match now.board.phase {
                Phase::Starting => now.check_node_0()?,
                Phase::NotStarted(failure) => return Err(failure.into()),
                _ if work.is_some() && answered == 0 => {
                    let message = "node 0 has started without restoring a checkpoint";
                    return Err(Error::new(ErrorKind::Invalid, message).with_hint(ONE_COMMAND));
                }
                Phase::Running | Phase::Ended { .. } => return Ok(restored),
            }
            if let (Some(round), Some(work)) = (self.question(&now.board, answered), work)
                && let Question::Restore { version, best } = round.question
            {
                let restore = async {
                    restored = None;
                    if let Some(version) = version {
                        let choice = self.choice(version, best).await?;
                        restored = Some(self.store.restore_choice(choice, work, node).await?);
                    }
                    Ok(Answer::Nothing)
                };
                self.answer(round.number, restore).await?;
                answered = round.number;
            }
            let _ = status.changed().await;
        }
    }

    async fn choice(&self, version: Version, best: Option<Version>) -> Result<Choice> {
        let read = |version| async move {
            let summary = Summary::of(&self.store.read_manifest(version).await?);
            Result::<_>::Ok(Checkpoint::new(self.store.location(), &summary))
        };
        Ok(Choice {
            checkpoint: read(version).await?,
            is_newest: true,
            has_tree: true,
            others: Vec::new(),
            best: match best {
                Some(best) => Some(read(best).await.ok()),
                None => None,
            },
        })
    }

    /// The round on `board`, if it is for this node and later than `answered`.
    pub(super) fn question(&self, board: &Board, answered: u64) -> Option<Round> {
        let is_for_us = |round: &&Round| {
            let ranks = round.ranks.as_ref();
            round.number > answered && ranks.is_none_or(|ranks| ranks.contains(&self.config.rank))
        };
        let round = board.round.as_ref().filter(|_| !self.shares_dir);
        round.filter(is_for_us).cloned()
    }

    /// Sends heartbeats while it does `work`, and then writes the result for node 0.
    pub(super) async fn answer(
        &self,
        round: u64,
        work: impl Future<Output = Result<Answer>>,
    ) -> Result<()> {
        struct Working<'a>(&'a AtomicBool);
        impl Drop for Working<'_> {
            fn drop(&mut self) {
                self.0.store(false, Ordering::Relaxed);
            }
        }
        self.is_working.store(true, Ordering::Relaxed);
        let _working = Working(&self.is_working);
        let answer = work
            .await
            .unwrap_or_else(|error| Answer::Failed((&error).into()));
        let key = self.attempt.answer(round, self.config.rank);
        self.store.write_message(&key, &Reply { answer }).await
    }

    /// Tells node 0 that this node has more files for a checkpoint that is committed.
    pub async fn report_late_files(&self, id: CheckpointId) -> Result<()> {
        let key = self
            .attempt
            .note(self.config.rank, Note::Late(id, self.store.random()));
        self.store.write_message(&key, &Heartbeat { beat: 0 }).await
    }

    /// Waits for node 0's final message, and returns whether node 0 stored everything. It fails if
    /// node 0 stops responding, or has been idle for the silence time-out.
    pub async fn final_message(&self) -> Result<bool> {
        let mut idle = Duration::ZERO;
        while idle < self.config.silence_timeout {
            {
                let status = self.status.borrow();
                if let Phase::Ended { is_stored } = status.board.phase {
                    return Ok(is_stored);
                }
                status.check_node_0()?;
                idle = match status.board.round.is_some() || !status.board.waiting.is_empty() {
                    true => Duration::ZERO,
                    false => idle + SHORTEST_POLL,
                };
            }
            sleep(SHORTEST_POLL).await;
        }
        let seconds = self.config.silence_timeout.as_secs_f64();
        let message = format!("node 0 has neither ended nor saved anything for {seconds} s");
        Err(Error::new(ErrorKind::Cancelled, message))
    }

    /// Tells node 0 not to wait for this node. A `failure` means that later checkpoints cannot be
    /// complete without it.
    pub async fn leave(&self, failure: Option<&Error>) {
        if self.shares_dir || self.has_ended() {
            return;
        }
        let failure = failure.map(Into::into);
        let key = self.attempt.note(self.config.rank, Note::Left);
        if let Err(error) = self.store.write_message(&key, &LeaveNote { failure }).await {
            tracing::debug!("{error}");
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        let phase = &self.status.borrow().board.phase;
        matches!(phase, Phase::Ended { .. } | Phase::NotStarted(_))
    }

    /// Fails with [`ErrorKind::Replaced`] if a later attempt has begun.
    pub(crate) async fn check_attempt(&self, store: &Store) -> Result<()> {
        match store.read_if_there::<Call>(&keys::call()).await? {
            Some(call) if call.attempt.epoch > self.attempt.epoch => Err(self.store.replaced()),
            _ => Ok(()),
        }
    }
}

impl BoardStatus {
    fn check_node_0(&self) -> Result<()> {
        match &self.silence {
            Some(silence) => Err(Error::new(ErrorKind::Unavailable, silence)),
            None => Ok(()),
        }
    }
}

async fn poll_board(
    store: Store,
    config: NodeConfig,
    attempt: Attempt,
    status: watch::Sender<BoardStatus>,
) {
    let busy_poll =
        (IDLE_POLL * config.count / BUSY_READS_A_SECOND).clamp(SHORTEST_POLL, IDLE_POLL);
    let (mut silent, mut unchanged) = (Duration::ZERO, Duration::ZERO);
    loop {
        let board = store.read_if_there::<Board>(&attempt.board()).await;
        let board = board.inspect_err(|error| tracing::debug!("{error}"));
        let read_fault = board.as_ref().err().map(Error::to_string);
        let (last, number) = (status.borrow().clone(), |board: &Board| {
            board.round.as_ref().map(|round| round.number)
        });
        match board.ok().flatten().filter(|it| it.beat > last.board.beat) {
            Some(board) => {
                silent = Duration::ZERO;
                if number(&board) != number(&last.board) {
                    unchanged = Duration::ZERO;
                }
                let is_last = matches!(board.phase, Phase::Ended { .. } | Phase::NotStarted(_));
                status.send_replace(BoardStatus {
                    board,
                    silence: None,
                });
                if is_last {
                    return;
                }
            }
            None if silent >= config.silence_timeout.max(SHORTEST_SILENCE)
                && last.silence.is_none() =>
            {
                let seconds = config.silence_timeout.as_secs_f64();
                let silence = match read_fault {
                    Some(fault) => {
                        format!("cannot read node 0's messages for {seconds} s: {fault}")
                    }
                    None => format!("no sign of life from node 0 for {seconds} s"),
                };
                if matches!(last.board.phase, Phase::Running) {
                    tracing::warn!("{silence}: no checkpoint can be stored without node 0");
                }
                status.send_modify(|status| status.silence = Some(silence));
            }
            None => {}
        }
        // The next question often follows at once, but a long upload need not be watched closely.
        let is_busy = status.borrow().board.round.is_some() && unchanged < IDLE_POLL * 3;
        let pause = if is_busy { busy_poll } else { IDLE_POLL };
        (silent, unchanged) = (silent + pause, unchanged + pause);
        sleep(pause).await;
    }
}

async fn send_heartbeats(
    store: Store,
    config: NodeConfig,
    attempt: Attempt,
    is_working: Arc<AtomicBool>,
) {
    for beat in 1.. {
        sleep((config.silence_timeout / 4).max(IDLE_POLL)).await;
        if is_working.load(Ordering::Relaxed)
            && let Err(error) = store
                .write_message(&attempt.heartbeat(config.rank), &Heartbeat { beat })
                .await
        {
            tracing::debug!("{error}");
        }
    }
}
