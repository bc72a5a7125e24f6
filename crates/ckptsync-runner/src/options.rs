//! What the user asks of a run: what to watch, what to keep, and which node this is.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::nodes::NodeConfig;
use ckptsync_store::retention::{Policy, Score};
use ckptsync_store::{Node, Store};
use ckptsync_watch::{Rules, is_shared_by_nodes};

/// How often DIR is polled, and how often a waiting task checks its condition.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The machines of one job may be minutes apart in pulling their image.
const JOIN_TIMEOUT: Duration = Duration::from_secs(600);
/// This one is shorter, because a job is not restarted while a node still waits for a dead one.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// What to watch, and what to keep.
#[derive(Clone, Debug)]
pub struct Options {
    /// The folder that the trainer writes to.
    pub dir: PathBuf,
    /// Where to put the work folder, if not beside `dir`.
    pub work_dir: Option<PathBuf>,
    /// What is a checkpoint, and when it is finished.
    pub rules: Rules,
    /// Which checkpoints the store keeps.
    pub policy: Policy,
    /// How often the other files are mirrored.
    pub every: Duration,
    /// How many committed checkpoints to leave in `dir`. Older ones are deleted.
    pub keep_local: Option<NonZeroUsize>,
    /// Which node this is.
    pub nodes: Nodes,
    /// How to take the store.
    pub start: StartOptions,
}

/// How a run takes its store.
#[derive(Clone, Debug, Default)]
pub struct StartOptions {
    /// Whether to refuse a store whose writer is alive, instead of taking over.
    pub is_exclusive: bool,
    /// How long to go on trying while the store is unavailable.
    pub wait_for_store: Duration,
    /// A store whose newest checkpoint is copied first, unless a run has used this one.
    pub from: Option<Store>,
}

/// This node's place in its job.
#[derive(Clone, Copy, Debug)]
pub struct Nodes {
    /// This node's number, from 0.
    pub rank: u32,
    /// How many nodes there are: 1 for a job on one machine.
    pub count: u32,
    /// Whether the user gave the count, and not a launcher.
    pub is_count_typed: bool,
    /// How long to wait for a node that does not respond, if not the default.
    pub wait: Option<Duration>,
    /// Whether to restore only what this node wrote, and node 0's small files.
    pub restores_own: bool,
}

impl Options {
    /// The options for one node, with the default rules.
    pub fn new(dir: PathBuf, policy: Policy) -> Self {
        Self {
            dir,
            work_dir: None,
            rules: Rules::default().with_metric(policy.best.as_ref().map(Score::metric)),
            policy,
            every: Duration::from_secs(60),
            keep_local: None,
            nodes: Nodes::default(),
            start: StartOptions::default(),
        }
    }

    /// Refuses options that cannot work, before the store is touched.
    pub(crate) fn check(&self, store: &Store) -> Result<()> {
        store.refuse_inside(&self.dir)?;
        if self.dir.exists() && !self.dir.is_dir() {
            let message = format!("cannot watch {}: it is not a folder", self.dir.display());
            return Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("name the folder that the trainer saves into"));
        }
        match self.nodes.count {
            1 => Ok(()),
            _ => store.check_supports_nodes(),
        }
    }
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
    /// This node, as one of the `count` that have a DIR of their own.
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
            join_timeout: self.wait.unwrap_or(JOIN_TIMEOUT),
            silence_timeout: self.wait.unwrap_or(SILENCE_TIMEOUT),
        }
    }
}
