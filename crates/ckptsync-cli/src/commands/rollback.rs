//! `ckptsync rollback`

use std::time::Instant;

use anyhow::Result;
use ckptsync::Location;
use ckptsync_runner::events;
use clap::{ArgGroup, Args};

use crate::exit_status::SUCCESS;
use crate::options::backend::Backends;
use crate::options::selector::{Selector, WHICH};
use crate::{output, values};

const EXAMPLES: &str = "\
Examples:
  ckptsync rollback s3://bucket/run-7 --step 3000";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new(WHICH).required(true))]
pub(crate) struct Rollback {
    /// The checkpoint store: a URI or a path
    #[arg(value_parser = values::Uri)]
    uri: Location,

    #[command(flatten)]
    selector: Selector,
}

impl Rollback {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let (started, store) = (Instant::now(), backends.store(&self.uri).await?);
        let store = store.with_progress(output::progress_listener("copying"));
        let newest = store.rollback(&self.selector.find(&store).await?).await?;
        let message = format_args!(
            "rolled back to {}; the next run resumes from it",
            newest.name
        );
        events::commit(&self.uri, &newest, started.elapsed(), message);
        output::print(newest.id)?;
        Ok(SUCCESS)
    }
}
