//! A follower whose DIR is node 0's too. Node 0 restores and uploads for it, so it only waits.

use std::sync::Arc;

use async_trait::async_trait;
use ckptsync_core::{Key, Result};
use ckptsync_store::nodes::Member;
use ckptsync_sync::TransferContext;
use parking_lot::Mutex;

use super::control::{Control, Task};
use super::follower::final_message;
use super::role::Role;
use crate::detect::Detector;
use crate::nodes::Registration;
use crate::options::Options;
use crate::outcome::Outcome;
use crate::restore::StartMode;

pub(super) struct SharedDirFollower {
    member: Arc<Member>,
    /// Node 0 waits for this node's trainer for as long as this exists.
    registration: Mutex<Option<Registration>>,
    transfers: TransferContext,
    _task: Task,
}

impl SharedDirFollower {
    pub async fn start(
        member: Member,
        mut registration: Option<Registration>,
        options: &Options,
        mode: StartMode,
        control: &Control,
    ) -> Result<Self> {
        tracing::info!("node 0 shares this folder, and restores and uploads for this node");
        if let Some(registration) = registration.take_if(|_| mode == StartMode::Sidecar) {
            registration.remove();
        }
        member
            .resume(None, &options.nodes.among(options.nodes.count))
            .await?;
        let member = Arc::new(member);
        Ok(Self {
            member: member.clone(),
            registration: Mutex::new(registration),
            transfers: control.transfers.clone(),
            _task: control.spawn("talks to node 0", async move {
                Err(member.task_failure().await)
            }),
        })
    }
}

#[async_trait]
impl Role for SharedDirFollower {
    fn detector(&self) -> Option<&Detector> {
        None
    }

    async fn resume_point(&self) -> Result<Option<Key>> {
        Ok(self.member.resumes_from())
    }

    fn trainer_ended(&self, is_orderly: bool) {
        if let Some(registration) = self.registration.lock().take().filter(|_| is_orderly) {
            registration.remove();
        }
    }

    async fn flush(&self) -> Result<Outcome> {
        let is_stored = final_message(&self.member, &self.transfers).await;
        Ok(Outcome::of(is_stored != Some(false), &[]))
    }
}
