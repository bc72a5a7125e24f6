//! `ckptsync prune`

use anyhow::Result;
use ckptsync::{Location, PruneDecision};
use ckptsync_runner::events;
use clap::Args;

use crate::exit_status::SUCCESS;
use crate::options::backend::Backends;
use crate::options::packing::ThreadOptions;
use crate::options::retention::RetentionOptions;
use crate::{output, values};

const EXAMPLES: &str = "\
Examples:
  ckptsync prune s3://bucket/run-7 --keep 3 --best min-eval_loss --dry-run
  ckptsync prune s3://bucket/run-7 --keep 1 --keep-every 10000";

#[derive(Debug, Args)]
#[command(mut_arg("keep", |keep| keep.required(true).help("Keep the newest N checkpoints; with --best, the best N and the newest")))]
#[command(after_help = EXAMPLES)]
pub(crate) struct Prune {
    /// The checkpoint store: a URI or a path
    #[arg(value_parser = values::Uri)]
    uri: Location,

    #[command(flatten)]
    retention: RetentionOptions,

    /// Print what would be kept and removed, and remove nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    threads: ThreadOptions,
}

impl Prune {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let store = self.threads.apply(backends.store(&self.uri).await?)?;
        let retention = self.retention.retention();
        let (decisions, [keep, remove]) = if self.dry_run {
            (
                store.plan_prune(&retention).await?,
                ["would keep", "would remove"],
            )
        } else {
            let decisions = store.prune(&retention).await?;
            // In text mode, the table below already shows what was removed.
            if output::is_json() {
                report_removed(&self.uri, &decisions);
            }
            (decisions, ["kept", "removed"])
        };
        let row = |PruneDecision {
                       checkpoint, kept, ..
                   }| {
            let (verb, reason) =
                kept.map_or((remove, String::new()), |reason| (keep, reason.to_string()));
            [
                verb.to_owned(),
                checkpoint.id.to_string(),
                checkpoint.name.to_string(),
                reason,
            ]
        };
        if decisions.is_empty() {
            tracing::info!("{} has no checkpoints", self.uri);
        } else {
            output::print(output::table(
                &decisions.into_iter().map(row).collect::<Vec<_>>(),
            ))?;
        }
        Ok(SUCCESS)
    }
}

pub(super) fn report_removed(store: &Location, decisions: &[PruneDecision]) {
    for PruneDecision { checkpoint, .. } in decisions.iter().filter(|it| it.kept.is_none()) {
        events::prune(
            store,
            checkpoint,
            format_args!("removed {}", checkpoint.name),
        );
    }
}
