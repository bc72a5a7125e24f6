//! Lets several nodes commit one checkpoint, although they share nothing but the store.
//!
//! Node 0 is the store's [`Writer`](crate::Writer), and has a [`Coordinator`]. It writes each
//! question to one object, the board, which every [`Member`] polls and answers.
//! `docs/nodes-protocol.md` describes the protocol.

mod admission;
mod cleanup;
mod commit_round;
mod coordinator;
mod joining;
mod keys;
mod member;
mod messages;
mod serving;
mod tasks;

use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};

use crate::Store;
pub(crate) use commit_round::CommitRound;
pub use coordinator::Coordinator;
pub(crate) use keys::is_message;
pub use member::Member;
pub use messages::{CheckpointLabel, Outcome, Ticket};
pub use serving::{HeldFiles, OfferSource};

/// The most nodes in one job. Each reads one object once a second.
pub const MAX_NODES: u32 = 5000;
/// How often a node with nothing to do makes a request.
const IDLE_POLL: Duration = Duration::from_secs(1);
const ONE_COMMAND: &str = "use `run` on all nodes, or `watch` on all";

/// This node's rank in a job, and how long it waits for the other nodes.
#[derive(Clone, Copy, Debug)]
pub struct NodeConfig {
    /// This node's rank, counted from 0.
    pub rank: u32,
    /// How many nodes the job has.
    pub count: u32,
    /// How long to wait for the other nodes to start.
    pub join_timeout: Duration,
    /// How long a node that owes an answer may go without a heartbeat. Node 0's value applies to
    /// all nodes.
    pub silence_timeout: Duration,
}

impl Store {
    /// Refuses a backend through which nodes cannot exchange messages.
    pub fn check_supports_nodes(&self) -> Result<()> {
        if self.moves_only_folders() {
            let message = format!(
                "cannot use {} for several nodes: its backend moves only folders",
                self.location()
            );
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint("use a bucket, or a path that all nodes have mounted"));
        }
        Ok(())
    }
}

/// `node 3`, or `nodes 1, 2 and 5`. A long list is shortened.
fn name_nodes(ranks: impl IntoIterator<Item = u32>) -> String {
    const MOST: usize = 8;
    let ranks: Vec<_> = ranks.into_iter().map(|rank| rank.to_string()).collect();
    match ranks.as_slice() {
        [] => "no node".to_owned(),
        [only] => format!("node {only}"),
        [first @ .., last] if first.len() < MOST => {
            format!("nodes {} and {last}", first.join(", "))
        }
        all => format!(
            "nodes {} and {} more",
            all[..MOST].join(", "),
            all.len() - MOST
        ),
    }
}
