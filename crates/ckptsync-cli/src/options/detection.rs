//! The flags that say what counts as a checkpoint, and when one is finished.

use std::time::Duration;

use anyhow::Result;
use ckptsync_tree::Globs;
use ckptsync_watch::{Rules, Table};
use clap::Args;

use crate::values;

#[derive(Debug, Args)]
pub(crate) struct DetectionOptions {
    /// Also treat the files and folders that match as checkpoints; may be repeated
    #[arg(long = "pattern", value_name = "GLOB")]
    patterns: Vec<String>,

    /// Treat each folder that matches as a trial, which is kept and restored by itself; may be repeated
    #[arg(long, value_name = "GLOB")]
    trials: Vec<String>,

    /// Treat a checkpoint folder as finished only once it contains this file
    #[arg(long, value_name = "NAME")]
    marker: Option<String>,

    /// If nothing else shows that a checkpoint is finished, wait until it has not changed for this
    /// long
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = values::duration)]
    settle: Duration,

    /// Do not upload the files and folders that match, unless they are part of a checkpoint; may be
    /// repeated
    #[arg(long = "exclude", value_name = "GLOB")]
    excludes: Vec<String>,
}

impl DetectionOptions {
    pub(crate) fn rules(&self, layouts: Table) -> Result<Rules> {
        let rules = Rules::default()
            .with_table(layouts)
            .with_trials(&self.trials)?
            .with_settle(self.settle)
            .with_excludes(Globs::new("--exclude", &self.excludes)?)
            .with_patterns(&self.patterns)?;
        match &self.marker {
            Some(marker) => Ok(rules.with_marker(marker)?),
            None => Ok(rules),
        }
    }
}
