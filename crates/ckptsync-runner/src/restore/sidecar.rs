//! The start of `watch`, which changes nothing in DIR and only decides what not to upload.

use std::collections::HashSet;
use std::sync::Arc;

use ckptsync_core::Result;
use ckptsync_store::DiskAge;
use ckptsync_watch::{Evidence, TrainerState, Verdict};

use super::plan::{self, History};
use super::start_state::StartState;
use crate::session::{Session, StoreAccess};

pub(super) async fn inspect(session: &Arc<Session<impl StoreAccess>>) -> Result<StartState> {
    let mut state = StartState::of(session, session.store().catalog().await?.checkpoints).await?;
    state.trainer = TrainerState::Running;
    // The user has restored DIR, so it carries on from the store's newest whichever disk wrote that.
    let mut history = state
        .newest_position()
        .map_or(History::Empty, History::ThisDisk);
    let mut found = state.scan(session).await?.checkpoints;
    found.retain(|local| matches!(local.verdict, Verdict::Finished(_)));

    // The parts that the nodes have on their disks may come from different attempts of the job.
    if session.disk.multi_node_since_ns().is_some() {
        for local in found.iter().filter(|it| plan::is_ahead(it, &history)) {
            let name = &local.name;
            tracing::warn!("{name} is not uploaded: it was here before the nodes met");
            state.withheld.push(name.clone());
        }
        history = History::OtherDisk;
    }
    session.disk.set_multi_node(session.access.nodes() > 1)?;

    let behind = found.iter().rfind(|local| {
        local.verdict != Verdict::Finished(Evidence::Stored)
            && !plan::is_ahead(local, &state.history_of(local, &history))
    });
    if let (Some(local), History::ThisDisk(newest)) = (behind, &history) {
        tracing::warn!(
            "{} and earlier checkpoints are not uploaded: the store already has {}",
            local.name,
            newest.name
        );
    }
    state.skip_older(&session.disk.origin, &found, &history, &HashSet::new());
    state.restore_tree(session, &[], DiskAge::InUse).await?;
    Ok(state)
}
