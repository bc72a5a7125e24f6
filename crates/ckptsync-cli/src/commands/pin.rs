//! `ckptsync pin` and `ckptsync unpin`

use anyhow::Result;
use ckptsync::Location;
use clap::{ArgGroup, Args};

use crate::exit_status::SUCCESS;
use crate::options::backend::Backends;
use crate::options::selector::{Selector, WHICH, label};
use crate::values;

pub(super) const PIN_EXAMPLES: &str = "\
Examples:
  ckptsync pin s3://bucket/run-7 --step 5000
  ckptsync pin s3://bucket/sweep --best accuracy --trial trial_3";

pub(super) const UNPIN_EXAMPLES: &str = "\
Examples:
  ckptsync unpin s3://bucket/run-7 --step 5000";

#[derive(Debug, Args)]
#[command(group = ArgGroup::new(WHICH).required(true))]
pub(crate) struct Pin {
    /// The checkpoint store: a URI or a path
    #[arg(value_parser = values::Uri)]
    uri: Location,

    #[command(flatten)]
    selector: Selector,
}

impl Pin {
    pub(super) async fn pin(self, backends: &Backends) -> Result<u8> {
        let store = backends.store(&self.uri).await?;
        let checkpoint = self.selector.find(&store).await?;
        store.pin(&checkpoint).await?;
        tracing::info!("pinned {}", label(&checkpoint));
        Ok(SUCCESS)
    }

    pub(super) async fn unpin(self, backends: &Backends) -> Result<u8> {
        let store = backends.store(&self.uri).await?;
        let checkpoint = self.selector.find(&store).await?;
        match store.unpin(&checkpoint).await? {
            true => tracing::info!("unpinned {}", label(&checkpoint)),
            false => tracing::info!("{} was not pinned", label(&checkpoint)),
        }
        Ok(SUCCESS)
    }
}
