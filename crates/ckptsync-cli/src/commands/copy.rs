//! `ckptsync copy`

use std::time::{Duration, Instant};

use anyhow::Result;
use ckptsync::{Copied, Location};
use ckptsync_runner::events;
use ckptsync_store::display;
use clap::Args;

use crate::exit_status::SUCCESS;
use crate::options::backend::Backends;
use crate::options::selector::{Selector, WHICH, label};
use crate::{output, values};

const EXAMPLES: &str = "\
Examples:
  ckptsync copy s3://bucket/run-7 s3://archive/run-7
  ckptsync copy s3://bucket/run-7 s3://bucket/run-7-low-lr --step 3000
  ckptsync copy /scratch/run-7 s3://bucket/run-7 --follow";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct CopyStore {
    /// The store to copy from: a URI or a path
    #[arg(value_parser = values::Uri)]
    from: Location,

    /// The store to copy to. It must be empty, or hold only copies
    #[arg(value_parser = values::Uri)]
    to: Location,

    /// Go on until the run has finished, and remove from TO what FROM prunes
    #[arg(long, conflicts_with_all = [WHICH, "trial"])]
    follow: bool,

    /// Print what would be copied and removed now, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    selector: Selector,
}

impl CopyStore {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let (started, from) = (Instant::now(), backends.store(&self.from).await?);
        let to = backends.store(&self.to).await?;
        let mut copy = from.copy_to(&to.with_progress(output::progress_listener("copying")));
        if self.selector.is_given() {
            copy = copy.only(&self.selector.find(&from).await?);
        }
        if self.follow {
            let target = self.to.clone();
            copy = copy.follow(move |copied| report(&target, copied, Duration::ZERO));
        }
        if self.dry_run {
            let plan = copy.dry_run().await?;
            if plan.checkpoints.is_empty() && plan.removed.is_empty() {
                tracing::info!("there is no checkpoint to copy");
            }
            for (verb, checkpoints) in [("copy", plan.checkpoints), ("remove", plan.removed)] {
                for checkpoint in checkpoints {
                    output::print(format!("would {verb} {}", label(&checkpoint)))?;
                }
            }
            return Ok(SUCCESS);
        }
        let copied = copy.await?;
        report(&self.to, &copied, started.elapsed());
        let transfer = display::transfer(copied.bytes, started.elapsed());
        match copied.bytes {
            _ if self.follow => {
                tracing::info!("the run has finished, and {} is up to date", self.to)
            }
            0 => tracing::info!("{} is up to date", self.to),
            _ => tracing::info!("{} is up to date ({transfer})", self.to),
        }
        Ok(SUCCESS)
    }
}

fn report(target: &Location, copied: &Copied, elapsed: Duration) {
    for checkpoint in &copied.checkpoints {
        events::commit(
            target,
            checkpoint,
            elapsed,
            format!("copied {}", checkpoint.name),
        );
    }
    for checkpoint in &copied.removed {
        events::prune(target, checkpoint, format!("removed {}", checkpoint.name));
    }
}
