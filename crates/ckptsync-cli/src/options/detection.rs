//! The flags that say what counts as a checkpoint, and when one is finished.

use std::time::Duration;

use anyhow::Result;
use ckptsync_tree::Globs;
use ckptsync_watch::Rules;
use clap::Args;

use crate::values;

#[derive(Debug, Args)]
pub(crate) struct DetectionOptions {
    /// Files or folders that match are checkpoints too
    #[arg(long = "pattern", value_name = "GLOB")]
    patterns: Vec<String>,

    /// A checkpoint folder is finished once it holds this file, and not before
    #[arg(long, value_name = "NAME")]
    marker: Option<String>,

    /// Where nothing better shows that a checkpoint is finished, wait until it is quiet this long
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = values::duration)]
    settle: Duration,

    /// Leave out the files and folders that match, outside checkpoints
    #[arg(long = "exclude", value_name = "GLOB")]
    excludes: Vec<String>,
}

impl DetectionOptions {
    pub(crate) fn rules(&self) -> Result<Rules> {
        let rules = Rules::default()
            .with_settle(self.settle)
            .with_excludes(Globs::new("--exclude", &self.excludes)?)
            .with_patterns(&self.patterns)?;
        match &self.marker {
            Some(marker) => Ok(rules.with_marker(marker)?),
            None => Ok(rules),
        }
    }
}
