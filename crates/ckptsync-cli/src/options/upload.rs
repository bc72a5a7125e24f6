//! The arguments that `run` and `watch` share.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use ckptsync::{Location, Score, Store};
use ckptsync_runner::{Nodes, Options, StartOptions, which_node};
use clap::Args;

use super::backend::Backends;
use super::detection::DetectionOptions;
use super::packing::PackingOptions;
use super::retention::RetentionOptions;
use crate::settings::Settings;
use crate::values::{self, KeepCount};

#[derive(Debug, Args)]
pub(crate) struct UploadOptions {
    /// The folder that the trainer saves into
    #[arg(value_parser = values::local_path)]
    pub(crate) dir: PathBuf,

    /// The checkpoint store: a URI or a path
    #[arg(value_parser = values::Uri)]
    pub(crate) uri: Location,

    #[command(flatten)]
    retention: RetentionOptions,

    #[command(flatten)]
    packing: PackingOptions,

    /// Keep the newest N checkpoints in DIR, and delete older ones once they are stored
    #[arg(long, value_name = "N", default_value = "all", value_parser = values::keep_count, allow_negative_numbers = true)]
    keep_local: KeepCount,

    #[command(flatten)]
    detection: DetectionOptions,

    /// How often to upload the files that are not checkpoints, such as logs
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = values::positive_duration)]
    every: Duration,

    /// Where to put ckptsync's work folder; must be on the same file system as DIR [default: next
    /// to DIR]
    #[arg(long, value_name = "FOLDER", value_parser = values::local_path)]
    work_dir: Option<PathBuf>,

    /// Refuse to start if another run is alive on the store, instead of taking over
    #[arg(long)]
    exclusive: bool,

    /// If the store is unavailable at the start, go on trying for this long
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    wait_for_store: Option<Duration>,

    /// The number of nodes in the job, each running its own ckptsync [default: from the launcher]
    #[arg(long, value_name = "N", value_parser = values::count::<NonZeroU32>, allow_negative_numbers = true)]
    nodes: Option<NonZeroU32>,

    /// This node's rank, counted from 0 [default: from the launcher]
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    node_rank: Option<u32>,

    /// How long to wait for a node that does not respond [default: 600 at startup, then 60]
    #[arg(long, value_name = "SECONDS", value_parser = values::positive_duration)]
    node_wait: Option<Duration>,
}

impl UploadOptions {
    pub(crate) async fn store(&self, backends: &Backends) -> Result<Store> {
        let store = self.packing.apply(backends.store(&self.uri).await?)?;
        Ok(store.ranked_by(self.retention.best.clone()))
    }

    pub(crate) fn resolve(&self, settings: &Settings) -> Result<Options> {
        let env = |name: &str| std::env::var(name).ok();
        let (rank, count) = which_node(self.node_rank, self.nodes.map(u32::from), &env)?;
        Ok(Options {
            dir: self.dir.clone(),
            work_dir: self.work_dir.clone(),
            rules: self
                .detection
                .rules(settings.layouts)?
                .with_metric(self.retention.best.as_ref().map(Score::metric)),
            policy: self.retention.retention().into(),
            every: self.every,
            keep_local: self.keep_local.0,
            nodes: Nodes {
                rank,
                count,
                is_count_typed: self.nodes.is_some(),
                wait: self.node_wait,
                restores_own: false,
            },
            start: StartOptions {
                is_exclusive: self.exclusive,
                wait_for_store: self.wait_for_store.unwrap_or_default(),
                from: None,
            },
        })
    }
}
