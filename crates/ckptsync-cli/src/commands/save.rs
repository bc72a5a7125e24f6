//! `ckptsync save`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use ckptsync::Location;
use ckptsync_runner::events;
use ckptsync_store::display;
use clap::Args;

use super::prune::report_removed;
use crate::error::explain;
use crate::exit_status::SUCCESS;
use crate::options::backend::Backends;
use crate::options::packing::PackingOptions;
use crate::options::retention::RetentionOptions;
use crate::{cache, output, values};

const EXAMPLES: &str = "\
Examples:
  ckptsync save out/checkpoint-500 s3://bucket/run-7
  ckptsync save model.pt s3://bucket/run-7 --step 500 --metric loss=1.84 --keep 2 --best min-loss";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Save {
    /// The checkpoint: a file or a folder
    #[arg(value_parser = values::local_path)]
    path: PathBuf,

    /// The checkpoint store: a URI or a path
    #[arg(value_parser = values::Uri)]
    uri: Location,

    /// The checkpoint's training step [default: read from its name]
    #[arg(long, value_name = "N")]
    step: Option<u64>,

    /// Record this metric, in addition to those read from the checkpoint's name and files; may be
    /// repeated
    #[arg(long = "metric", value_name = "NAME=VALUE", value_parser = values::metric)]
    metrics: Vec<(String, f64)>,

    #[command(flatten)]
    retention: RetentionOptions,

    #[command(flatten)]
    packing: PackingOptions,
}

impl Save {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let started = Instant::now();
        let mut store = self.packing.apply(backends.store(&self.uri).await?)?;
        if let Some(journal) = self.journal() {
            store = store.with_upload_journal(&journal);
        }
        let store = store
            .ranked_by(self.retention.best.clone())
            .with_progress(output::progress_listener("saving"));
        let save = self
            .step
            .into_iter()
            .fold(store.save(self.path), ckptsync::Save::step);
        let checkpoint = self
            .metrics
            .into_iter()
            .fold(save, |save, (name, value)| save.metric(name, value))
            .await?;
        let transfer = display::transfer(checkpoint.bytes, started.elapsed());
        let message = format_args!("saved {} ({transfer})", checkpoint.name);
        events::commit(&self.uri, &checkpoint, started.elapsed(), message);
        output::print(checkpoint.id)?;

        if self.retention.removes_any() {
            // The exit status says whether the checkpoint was stored, so a failed prune only warns.
            match store.prune(&self.retention.retention()).await {
                Ok(decisions) => report_removed(&self.uri, &decisions),
                Err(error) => events::failure(explain(error)),
            }
        }
        Ok(SUCCESS)
    }

    /// The file that lets the same command go on where it was killed.
    fn journal(&self) -> Option<PathBuf> {
        let both = format!("{} {}", self.path.canonicalize().ok()?.display(), self.uri);
        let name = blake3::hash(both.as_bytes()).to_hex();
        Some(cache::folder_for("save")?.join(&name[..32]))
    }
}
