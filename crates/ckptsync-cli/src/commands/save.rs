//! `ckptsync save`

use std::path::PathBuf;
use std::time::Instant;

use ckptsync::{Location, Result};
use ckptsync_store::{Draft, words};
use ckptsync_sync::blocking;
use clap::Args;

use super::SUCCESS;
use crate::backend_options::Backends;
use crate::retention_options::RetentionOptions;
use crate::{output, values};

#[derive(Debug, Args)]
pub(crate) struct Save {
    /// The checkpoint: a file or a folder
    #[arg(value_parser = values::local_path)]
    path: PathBuf,

    /// The store
    #[arg(value_parser = values::Uri)]
    uri: Location,

    /// Its training step [default: from its name]
    #[arg(long, value_name = "N")]
    step: Option<u64>,

    /// One of its metrics, beside those that its name or its own files give
    #[arg(long = "metric", value_name = "NAME=VALUE", value_parser = values::metric)]
    metrics: Vec<(String, f64)>,

    #[command(flatten)]
    retention: RetentionOptions,
}

impl Save {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let started = Instant::now();
        let store = backends.store(&self.uri).await?;
        let mut draft = blocking(move || Draft::of_path(&self.path)).await?;
        draft.step = self.step;
        draft.metrics.extend(self.metrics);
        let checkpoint = store.save(&draft).await?;
        let transfer = words::transfer(checkpoint.bytes, started.elapsed());
        tracing::info!("saved {} ({transfer})", checkpoint.name);
        output::print(checkpoint.id)?;

        let policy = self.retention.policy();
        if policy.keep.is_some() {
            // The checkpoint is stored, which is what the exit status is about.
            match store.prune(&policy).await {
                Ok(decisions) => {
                    for decision in decisions.iter().filter(|decision| decision.kept.is_none()) {
                        tracing::info!("removed {}", decision.checkpoint.name);
                    }
                }
                Err(error) => tracing::warn!("{}", output::explain(&error).trim_end()),
            }
        }
        Ok(SUCCESS)
    }
}
