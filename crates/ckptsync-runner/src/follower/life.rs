//! `run` and `watch` on a node other than node 0.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, Key, Result};
use ckptsync_store::Store;
use ckptsync_store::nodes::Member;
use ckptsync_sync::TransferContext;
use ckptsync_tree::WorkDir;

use super::Follower;
use crate::ending::{self, Outcome};
use crate::lookout::{Lookout, Nobody};
use crate::session::Session;
use crate::shared_dir::Presence;
use crate::sidecar::until_stopped;
use crate::stop::{Awaited, Stop};
use crate::supervisor::Supervisor;
use crate::{NOT_STORED, Options, nodes, startup};

/// This node, once node 0 has let it start.
enum Started {
    Apart(Follower),
    /// In node 0's DIR.
    Beside(Box<Member>, Option<Presence>),
}

/// Returns the exit status. An error means that the trainer was not started.
pub(crate) async fn run(
    mut supervisor: Supervisor<'_>,
    options: Options,
    store: &Store,
    link: &TransferContext,
) -> Result<u8> {
    let typed = options.dir.clone();
    let mut started = match supervisor
        .stop
        .unless_requested(start(options, true, store, link))
        .await
    {
        Ok(started) => started?,
        Err(signal) => return Ok(signal.exit_status()),
    };
    let dir = typed
        .canonicalize()
        .map_err(|cause| Error::io("find", &typed, cause))?;
    supervisor.job.lead_to(&typed, &dir);
    hurry_on_request(&mut supervisor.stop, link);
    let status = started.attend(&mut supervisor, &dir).await;
    Ok(started
        .finish(link, &mut supervisor.stop)
        .await
        .after(status))
}

/// Returns the exit status.
pub(crate) async fn watch(
    mut stop: Stop,
    options: Options,
    linger: Duration,
    store: &Store,
    link: &TransferContext,
) -> Result<u8> {
    let dir = options.dir.clone();
    let Some(started) = stop
        .within(Awaited::Uploads, start(options, false, store, link))
        .await
    else {
        return Ok(NOT_STORED);
    };
    let mut started = started?;
    tracing::info!("watching {}", dir.display());
    let hurry = || link.set_bwlimit(None);
    match &started {
        Started::Apart(follower) => until_stopped(follower, linger, &mut stop, hurry).await,
        Started::Beside(..) => until_stopped(&Nobody, linger, &mut stop, hurry).await,
    }
    Ok(started.finish(link, &mut stop).await.of_sidecar())
}

fn hurry_on_request(stop: &mut Stop, link: &TransferContext) {
    let link = link.clone();
    stop.on_request(move || link.set_bwlimit(None));
}

async fn start(
    mut options: Options,
    restores: bool,
    store: &Store,
    link: &TransferContext,
) -> Result<Started> {
    options.check(store)?;
    options.rules = options.rules.as_part();
    let (member, mut presence) = nodes::join(&options, store).await?;
    let node = options.nodes.among(options.nodes.count);
    if member.shares_dir() {
        tracing::info!("node 0 shares this folder, and restores and uploads for this node");
        if let Some(presence) = presence.take_if(|_| !restores) {
            presence.leave();
        }
        member.resume(None, &node).await?;
        link.retry_forever();
        return Ok(Started::Beside(Box::new(member), presence));
    }
    let work = match WorkDir::open(&options.dir, options.work_dir.as_deref()) {
        Ok(work) => work,
        Err(error) => {
            member.leave(Some(&error)).await;
            return Err(error);
        }
    };
    let session = Arc::new(Session::new(options, member, work, link.clone())?);
    let follower = follow(&session, restores).await;
    if let Err(error) = &follower {
        session.role.leave(Some(error)).await;
    }
    link.retry_forever();
    follower.map(Started::Apart)
}

async fn follow(session: &Arc<Session<Member>>, restores: bool) -> Result<Follower> {
    let outset = match restores {
        true => startup::together(session).await?,
        false => startup::join(session).await?,
    };
    Follower::start(session, outset).await
}

impl Started {
    fn member(&self) -> &Member {
        match self {
            Self::Apart(follower) => &follower.shared.session.role,
            Self::Beside(member, _) => member,
        }
    }

    async fn attend(&mut self, supervisor: &mut Supervisor<'_>, dir: &Path) -> u8 {
        let resume: Option<Key> = self.member().resumes_from();
        let (resume, store) = (resume.as_ref(), self.member().store().location());
        let status = match &*self {
            Self::Apart(follower) => supervisor.attend(follower, dir, resume, store).await,
            Self::Beside(..) => supervisor.attend(&Nobody, dir, resume, store).await,
        };
        let status = status.unwrap_or_else(|error| ending::failure(&error));
        if let Self::Beside(_, presence) = self
            && let Some(presence) = presence.take()
            && (status == 0 || supervisor.stop.request.is_some())
        {
            presence.leave();
        }
        status
    }

    async fn finish(&mut self, link: &TransferContext, stop: &mut Stop) -> Outcome {
        link.limit_retries();
        tracing::info!("waiting for node 0 to finish");
        let flush = async {
            match self {
                Self::Apart(follower) => {
                    let is_stored = follower.flush().await?;
                    Ok(Outcome::of(is_stored, &follower.unfinished().await?))
                }
                Self::Beside(member, _) => {
                    let last_word = super::last_word(member, link).await;
                    match &last_word {
                        Ok(true) => {}
                        Ok(false) => tracing::error!("node 0 could not store every checkpoint"),
                        Err(error) => tracing::warn!("leaving without node 0's last word: {error}"),
                    }
                    Result::<_>::Ok(Outcome::of(!matches!(last_word, Ok(false)), &[]))
                }
            }
        };
        ending::in_time(stop, flush).await.unwrap_or(Outcome::Lost)
    }
}
