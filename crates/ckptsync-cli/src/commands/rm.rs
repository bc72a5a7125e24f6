//! `ckptsync rm`

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail};
use ckptsync::{Checkpoint, Location, Store};
use ckptsync_runner::events;
use ckptsync_store::display;
use clap::{ArgGroup, Args};

use crate::error::UsageError;
use crate::exit_status::SUCCESS;
use crate::options::backend::Backends;
use crate::options::selector::{Selector, WHICH, label};
use crate::{output, values};

const EXAMPLES: &str = "\
Examples:
  ckptsync rm s3://bucket/run-7 --step 6000
  ckptsync rm s3://bucket/run-7 --all --dry-run";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new(WHICH).required(true))]
pub(crate) struct Rm {
    /// The checkpoint store: a URI or a path
    #[arg(value_parser = values::Uri)]
    uri: Location,

    /// Delete the whole store: its checkpoints, its logs and its records
    #[arg(long, group = WHICH, conflicts_with = "trial")]
    all: bool,

    /// With --all, do not ask first
    #[arg(long, short)]
    yes: bool,

    /// Print what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    selector: Selector,
}

impl Rm {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let store = backends.store(&self.uri).await?;
        if self.all {
            return self.remove_all(&store).await;
        }
        let checkpoint = self.selector.find(&store).await?;
        if self.dry_run {
            store.plan_remove(&checkpoint).await?;
            output::print(format!("would remove {}", label(&checkpoint)))?;
        } else {
            store.remove(&checkpoint).await?;
            events::prune(
                &self.uri,
                &checkpoint,
                format!("removed {}", label(&checkpoint)),
            );
        }
        Ok(SUCCESS)
    }

    async fn remove_all(&self, store: &Store) -> Result<u8> {
        let checkpoints = store.plan_remove_all().await?;
        let what = format!("{}, with {}", self.uri, summary(&checkpoints));
        if self.dry_run {
            for checkpoint in &checkpoints {
                output::print(format!("would remove {}", label(checkpoint)))?;
            }
            output::print(format!("would remove {what}"))?;
            return Ok(SUCCESS);
        }
        if !self.yes {
            confirm(&what).await?;
        }
        store.remove_all().await?;
        tracing::info!("removed {what}");
        Ok(SUCCESS)
    }
}

fn summary(checkpoints: &[Checkpoint]) -> String {
    let size = display::size(checkpoints.iter().map(|it| it.bytes).sum());
    match checkpoints.len() {
        0 => "no checkpoints".to_owned(),
        1 => format!("1 checkpoint ({size})"),
        count => format!("{count} checkpoints ({size})"),
    }
}

async fn confirm(what: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        let message = format!("not removing {what}: there is no terminal to ask on");
        bail!(UsageError::new(message).with_hint("add --yes".to_owned()));
    }
    eprint!("Remove {what}? This cannot be undone. [y/N] ");
    let read = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose());
    let answer = read.await?.context("cannot read the answer")?;
    match answer.unwrap_or_default().trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => bail!("nothing was removed"),
    }
}
