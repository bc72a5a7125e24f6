//! Brings DIR to where the trainer should resume from, and works out what in it is still to upload.

mod fetch;
mod multi_node;
mod other_files;
mod plan;
mod set_aside;
mod sidecar;
mod single_node;
mod start_state;

use std::sync::Arc;

use ckptsync_core::Result;

use crate::session::{Session, StoreAccess};
pub(crate) use set_aside::set_aside;
pub(crate) use start_state::{StartState, newest, with_serials};

/// What the pipeline does with DIR before it begins to watch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartMode {
    /// For `run`: restore, and set aside whatever the trainer should not resume from.
    Restore,
    /// For `watch`: the trainer is at work in DIR already, so nothing there is touched.
    Sidecar,
}

pub(crate) async fn prepare(
    session: &Arc<Session<impl StoreAccess>>,
    mode: StartMode,
) -> Result<StartState> {
    let holds_parts = session.access.nodes() > 1 || session.disk.multi_node_since_ns().is_some();
    match mode {
        StartMode::Sidecar => sidecar::inspect(session).await,
        StartMode::Restore if holds_parts => multi_node::restore(session).await,
        StartMode::Restore => single_node::restore(session).await,
    }
}
