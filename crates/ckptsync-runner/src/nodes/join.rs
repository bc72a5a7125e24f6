//! The nodes of a job meet through the store before any trainer starts.

use ckptsync_core::Result;
use ckptsync_process::host_name;
use ckptsync_store::nodes::Member;
use ckptsync_store::{Store, Writer};
use ckptsync_tree::WorkDir;
use parking_lot::Mutex;

use super::shared_dir::{Registration, SharedDirRegistry};
use crate::options::{Nodes, Options};

/// For node 0: returns once all other nodes have joined.
pub(crate) async fn wait_for_nodes(
    writer: &mut Writer,
    nodes: Nodes,
    work: &WorkDir,
) -> Result<SharedDirRegistry> {
    let registry = SharedDirRegistry::create(work)?;
    tracing::info!("waiting for the other nodes");
    writer
        .wait_for_nodes(nodes.config(), &this_process(), registry.token)
        .await?;
    if writer.nodes() == 1 {
        tracing::info!("all nodes share this folder, so node 0 alone restores and uploads");
    }
    Ok(registry)
}

/// For any other node: returns once node 0 has admitted it. There is a registration if this node
/// shares node 0's DIR.
pub(crate) async fn join(
    options: &Options,
    store: &Store,
) -> Result<(Member, Option<Registration>)> {
    let registration = Mutex::new(None);
    let shares_dir = |token| {
        let mut registration = registration.lock();
        // Node 0 may ask again with the same token, so the old registration must be dropped first.
        drop(registration.take());
        *registration = Registration::create(options, token);
        registration.is_some()
    };
    tracing::info!("waiting for node 0");
    let config = options.nodes.config();
    let member = store.join(config, &this_process(), shares_dir).await?;
    Ok((member, registration.lock().take()))
}

fn this_process() -> String {
    format!("{}, process {}", host_name(), std::process::id())
}
