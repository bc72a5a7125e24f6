//! The background work of a node other than node 0: it holds on to its part of each checkpoint,
//! and sends it when node 0 asks.

mod life;
mod offering;
mod parts;

use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};
use ckptsync_store::nodes::Member;
use ckptsync_sync::{TransferContext, blocking};
use ckptsync_watch::{LocalCheckpoint, TrainerState};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::keep_local;
use crate::logs::Logs;
use crate::lookout::Lookout;
use crate::outage;
use crate::polling::{LocalSide, POLL_EVERY, Poller, keep_polling};
use crate::session::Session;
use crate::startup::Outset;
use crate::tasks::spawn;
use crate::unrecognised;
pub(crate) use life::{run, watch};
use parts::Parts;

/// Serves node 0 until its last word, or until it is dropped.
pub(crate) struct Follower {
    shared: Arc<Shared>,
    logs: Arc<tokio::sync::Mutex<Logs>>,
    server: AbortOnDropHandle<()>,
    chores: Vec<AbortOnDropHandle<()>>,
}

/// `local` is locked before `parts`, and only on a thread that may block.
struct Shared {
    session: Arc<Session<Member>>,
    local: Mutex<LocalSide>,
    parts: Mutex<Parts>,
    /// With whether no more checkpoints will come.
    trainer: Mutex<(TrainerState, bool)>,
}

impl Follower {
    async fn start(session: &Arc<Session<Member>>, outset: Outset) -> Result<Self> {
        let (session, now) = (session.clone(), Instant::now().into_std());
        let holds = session.work.scratch()?;
        let scratch = holds.clone();
        let (shared, logs) = blocking(move || {
            let logs = Logs::new(&session.work, &outset.restored_files);
            let shared = Shared {
                parts: Mutex::new(Parts::new(holds, &outset)),
                local: Mutex::new(LocalSide::new(&session, &outset, now)?),
                trainer: Mutex::new((outset.trainer, false)),
                session,
            };
            shared.poll(true, now);
            shared.trainer.lock().0 = TrainerState::Running;
            Ok((Arc::new(shared), Arc::new(tokio::sync::Mutex::new(logs))))
        })
        .await?;
        let served = shared.clone();
        let serve = async move {
            let holdings = offering::Disk(served.clone());
            served.session.role.serve(&holdings, &scratch).await;
        };
        Ok(Self {
            server: spawn(serve),
            chores: vec![
                spawn(keep_polling(shared.clone())),
                spawn(keep_telling_of_late_files(shared.clone())),
                spawn(keep_mirroring(shared.clone(), logs.clone())),
                spawn(keep_reporting_outages(shared.clone())),
                spawn(warn_if_never_asked(shared.clone())),
            ],
            shared,
            logs,
        })
    }

    /// Stays for node 0's last word, and returns whether all that finished here is in the store.
    async fn flush(&mut self) -> Result<bool> {
        let (shared, member) = (&self.shared, &self.shared.session.role);
        self.poll().await?;
        shared.trainer.lock().1 = true;
        let (last_word, _) = tokio::join!(
            last_word(member, &shared.session.link),
            mirror(shared, &self.logs)
        );
        match &last_word {
            // It ends once it has heard what became of our parts.
            Ok(_) => drop((&mut self.server).await),
            Err(error) => tracing::warn!("leaving without node 0's last word: {error}"),
        }
        self.chores.clear();
        self.server.abort();
        self.poll().await?;
        let unsent = shared.parts.lock().unsent();
        match (&unsent, &last_word) {
            (Some(name), _) => tracing::error!("this node's part of {name} is not in the store"),
            (None, Ok(false)) => tracing::error!("node 0 could not store every checkpoint"),
            (None, _) => {}
        }
        if last_word.is_err() {
            let is_needed = unsent.is_some() || shared.parts.lock().has_had_a_part();
            let gone = Error::new(
                ErrorKind::Damaged,
                "it has ended, and has a part in each checkpoint",
            );
            member.leave(is_needed.then_some(&gone)).await;
        }
        Ok(unsent.is_none() && !matches!(last_word, Ok(false)))
    }
}

impl Lookout for Follower {
    fn settle(&self) -> Duration {
        self.shared.session.options.rules.settle()
    }

    fn set_trainer(&self, trainer: TrainerState) {
        self.shared.trainer.lock().0 = trainer;
    }

    async fn poll(&self) -> Result<()> {
        self.shared.poll_off_thread(true).await
    }

    async fn unfinished(&self) -> Result<Vec<LocalCheckpoint>> {
        let shared = self.shared.clone();
        blocking(move || Ok(shared.local.lock().watcher.unfinished())).await
    }
}

impl Poller for Shared {
    fn poll(&self, thorough: bool, now: std::time::Instant) {
        let (mut local, trainer) = (self.local.lock(), self.trainer.lock().0);
        let lost = std::mem::take(&mut self.parts.lock().lost);
        let steps = self.parts.lock().awaited_steps();
        local.watcher.set_finished_on_node_0(steps);
        let events = local.poll(lost, trainer, thorough, now);
        let mut parts = self.parts.lock();
        parts.apply(events, local.watcher.unfinished());
        let discarded = std::mem::take(&mut parts.discarded);
        let (committed, best) = (parts.take_committed(), parts.best.clone());
        drop(parts);
        for serial in committed {
            let (options, work) = (&self.session.options, &self.session.work);
            keep_local::trim(
                &mut local,
                serial,
                options.keep_local,
                best.as_ref(),
                work,
                now,
            );
        }
        drop(local);
        drop(discarded);
    }
}

impl Shared {
    async fn report_late_files(&self) -> Result<()> {
        let untold = self.parts.lock().untold();
        for (id, change) in untold {
            self.session.role.report_late_files(id).await?;
            self.parts.lock().told(id, change);
        }
        Ok(())
    }
}

/// A store that never answers makes each look at node 0 take a whole time-out, so the wait for its
/// word ends when retries do.
async fn last_word(member: &Member, link: &TransferContext) -> Result<bool> {
    let patience = link.timeout().saturating_mul(2);
    let store_is_down = async {
        sleep(patience).await;
        loop {
            match link.outage().filter(|it| it.duration >= patience) {
                Some(trouble) => return Error::new(ErrorKind::Unavailable, trouble.cause),
                None => sleep(POLL_EVERY).await,
            }
        }
    };
    tokio::select! {
        biased;
        word = member.final_message() => word,
        error = store_is_down => Err(error),
    }
}

/// Apart from the polling, so that a store that is down does not keep us from holding on to what finishes.
async fn keep_telling_of_late_files(shared: Arc<Shared>) {
    loop {
        sleep(POLL_EVERY).await;
        if let Err(error) = shared.report_late_files().await {
            tracing::warn!("cannot tell node 0 of late files: {error}");
            sleep(shared.session.options.every).await;
        }
    }
}

async fn keep_reporting_outages(shared: Arc<Shared>) {
    let no_commit = || "no checkpoint is committed without this node".to_owned();
    outage::keep_reporting(&shared.session.link, no_commit).await;
}

/// Node 0 asks only for what has finished there, and a launcher may have put rank 0 elsewhere.
async fn warn_if_never_asked(shared: Arc<Shared>) {
    let unasked = || shared.parts.lock().never_asked_for();
    while unasked().is_none() {
        sleep(Duration::from_secs(1)).await;
    }
    sleep(shared.session.role.config().silence_timeout).await;
    if let Some(name) = unasked() {
        tracing::warn!(
            "{name} is not stored, because no checkpoint has finished on node 0; the trainer's \
             rank 0 must run there, so give torchrun the same --node-rank and no c10d rendezvous"
        );
    }
}

async fn keep_mirroring(shared: Arc<Shared>, logs: Arc<tokio::sync::Mutex<Logs>>) {
    loop {
        sleep(shared.session.options.every).await;
        mirror(&shared, &logs).await;
    }
}

async fn mirror(shared: &Shared, logs: &tokio::sync::Mutex<Logs>) {
    let mut logs = logs.lock().await;
    if let Err(error) = logs.send_changed(&shared.session).await {
        logs.warn_of(&error);
    }
    let warning = unrecognised::warning_of(logs.sent());
    // A shard under a name that we do not know would be missing from every checkpoint.
    if !shared.parts.lock().has_had_a_part()
        && let Some(warning) = warning
    {
        logs.warn_once(warning);
    }
}

fn veto(name: &Key, fault: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Damaged, format!("its part of {name} {fault}"))
}
