//! `ckptsync restore`

use std::path::PathBuf;
use std::time::Instant;

use ckptsync::{CheckpointId, Error, ErrorKind, Location, Result, Score, Selection};
use ckptsync_store::words;
use clap::Args;

use super::{EMPTY_STORE, SUCCESS};
use crate::backend_options::Backends;
use crate::packing_options::ThreadOptions;
use crate::{output, values};

#[derive(Debug, Args)]
pub(crate) struct Restore {
    /// The store
    #[arg(value_parser = values::Uri)]
    uri: Location,

    /// The local folder to restore into
    #[arg(value_parser = values::local_path)]
    dir: PathBuf,

    /// The newest checkpoint of this step
    #[arg(long, value_name = "N", group = "which")]
    step: Option<u64>,

    /// The best by this metric: `accuracy` (higher wins) or `min-eval_loss` (lower wins)
    #[arg(long, value_name = "SCORE", group = "which")]
    best: Option<Score>,

    /// The checkpoint with this id, as `ls` prints it
    #[arg(long, group = "which")]
    id: Option<CheckpointId>,

    /// Where to download before renaming into DIR [default: beside DIR]
    #[arg(long, value_name = "FOLDER")]
    work_dir: Option<PathBuf>,

    #[command(flatten)]
    threads: ThreadOptions,
}

impl Restore {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let started = Instant::now();
        let selection = (self.step.map(Selection::Step))
            .or(self.best.map(Selection::Best))
            .or(self.id.map(Selection::Id))
            .unwrap_or(Selection::Newest);
        let store = self.threads.apply(backends.store(&self.uri).await?)?;
        let restore = store.restore(self.dir).select(selection);
        let Some(restored) = self
            .work_dir
            .into_iter()
            .fold(restore, ckptsync::Restore::work_dir)
            .await?
        else {
            let message = format!("cannot restore from {}: it has no checkpoints", self.uri);
            output::report(&Error::new(ErrorKind::NotFound, message));
            return Ok(EMPTY_STORE);
        };
        let transfer = words::transfer(restored.fetched, started.elapsed());
        tracing::info!("restored {} ({transfer})", restored.checkpoint.name);
        output::print(restored.path.display())?;
        Ok(SUCCESS)
    }
}
