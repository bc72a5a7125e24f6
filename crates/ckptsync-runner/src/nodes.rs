//! How the nodes of a job find one another, and whether they share DIR.

use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_store::nodes::{Member, NodeConfig};
use ckptsync_store::{Node, Store, Writer};
use ckptsync_tree::WorkDir;
use ckptsync_watch::is_shared_by_nodes;
use parking_lot::Mutex;

use crate::Options;
use crate::shared_dir::{Presence, Register};

/// Machines of one job may be minutes apart in pulling their image.
const ARRIVAL: Duration = Duration::from_secs(600);
/// A node that waits for a dead one keeps the job from being started again.
const SILENCE: Duration = Duration::from_secs(60);

/// This node's place in its job.
#[derive(Clone, Copy, Debug)]
pub struct Nodes {
    /// From 0.
    pub rank: u32,
    /// 1 for a job on one machine.
    pub count: u32,
    /// Whether the user gave the count.
    pub is_count_typed: bool,
    /// How long to wait for a node that gives no sign of life, if not the default.
    pub wait: Option<Duration>,
    /// Restore only what this node wrote, and node 0's small files.
    pub restores_own: bool,
}

impl Default for Nodes {
    fn default() -> Self {
        Self {
            rank: 0,
            count: 1,
            is_count_typed: false,
            wait: None,
            restores_own: false,
        }
    }
}

impl Nodes {
    /// This node among the `count` that have a DIR of their own.
    pub(crate) fn among(self, count: u32) -> Node {
        Node {
            rank: self.rank,
            count,
            only_own_and: self.restores_own.then_some(is_shared_by_nodes),
        }
    }

    pub(crate) fn config(self) -> NodeConfig {
        NodeConfig {
            rank: self.rank,
            count: self.count,
            join_timeout: self.wait.unwrap_or(ARRIVAL),
            silence_timeout: self.wait.unwrap_or(SILENCE),
        }
    }
}

/// On node 0: returns once all other nodes are there.
pub(crate) async fn wait_for_nodes(
    writer: &mut Writer,
    nodes: Nodes,
    work: &WorkDir,
) -> Result<Register> {
    let register = Register::open(work)?;
    tracing::info!("waiting for the other nodes");
    writer
        .wait_for_nodes(nodes.config(), &host(), register.token)
        .await?;
    if writer.nodes() == 1 {
        tracing::info!("all nodes share this folder, so node 0 alone restores and uploads");
    }
    Ok(register)
}

/// On any other: returns once node 0 has admitted it, with its presence in node 0's DIR if any.
pub(crate) async fn join(options: &Options, store: &Store) -> Result<(Member, Option<Presence>)> {
    let presence = Mutex::new(None);
    let sees = |token| {
        let mut presence = presence.lock();
        // Node 0 may call again with the same token, so the old one must go first.
        drop(presence.take());
        *presence = Presence::enter(options, token);
        presence.is_some()
    };
    tracing::info!("waiting for node 0");
    let member = store.join(options.nodes.config(), &host(), sees).await?;
    Ok((member, presence.lock().take()))
}

fn host() -> String {
    let system = rustix::system::uname();
    let name = system.nodename().to_string_lossy();
    format!("{name}, process {}", std::process::id())
}
