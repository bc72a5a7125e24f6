//! `ckptsync verify`

use anyhow::{Result, ensure};
use ckptsync::{ErrorKind, Location};
use ckptsync_store::display;
use clap::Args;

use crate::exit_status::SUCCESS;
use crate::options::backend::Backends;
use crate::options::packing::ThreadOptions;
use crate::{output, values};

const EXAMPLES: &str = "\
Examples:
  ckptsync verify s3://bucket/run-7";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Verify {
    /// The checkpoint store: a URI or a path
    #[arg(value_parser = values::Uri)]
    uri: Location,

    #[command(flatten)]
    threads: ThreadOptions,
}

impl Verify {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let store = self.threads.apply(backends.store(&self.uri).await?)?;
        let store = store.with_progress(output::progress_listener("verifying"));
        let catalog = store.catalog().await?;
        let total = catalog.checkpoints.len() + catalog.unreadable.len();
        let mut bad = catalog.unreadable.len();
        catalog.unreadable.into_iter().for_each(output::report);
        for checkpoint in &catalog.checkpoints {
            let (id, name) = (checkpoint.id, &checkpoint.name);
            match store.verify(checkpoint).await {
                Ok(()) => output::print(format!(
                    "ok       {id}  {name}  {}",
                    display::size(checkpoint.bytes)
                ))?,
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    output::print(format!("pruned   {id}  {name}"))?
                }
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    bad += 1;
                    output::print(format!("damaged  {id}  {name}"))?;
                    output::report(error);
                }
                Err(error) => return Err(error.into()),
            }
        }
        ensure!(
            bad == 0,
            "{bad} of {total} checkpoints in {} cannot be restored whole",
            self.uri
        );
        if total == 0 {
            tracing::warn!("nothing is verified: {} has no checkpoints", self.uri);
        }
        Ok(SUCCESS)
    }
}
