//! `ckptsync ls`

use ckptsync::{Error, ErrorKind, Location, Result};
use ckptsync_store::{Checkpoint, MetricsJson, words};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use super::{FAILURE, SUCCESS};
use crate::backend_options::Backends;
use crate::{output, values};

#[derive(Debug, Args)]
pub(crate) struct Ls {
    /// The store
    #[arg(value_parser = values::Uri)]
    uri: Location,

    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listed<'a> {
    id: String,
    name: &'a str,
    step: Option<u64>,
    metrics: MetricsJson,
    bytes: u64,
    created: Timestamp,
    layout: String,
    uri: String,
    damaged: bool,
}

impl Ls {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let catalog = backends.store(&self.uri).await?.catalog().await?;
        let complete = catalog.unreadable.is_empty();
        match catalog.checkpoints.as_slice() {
            // `[]` would say that the store is empty.
            [] if !complete => {}
            checkpoints if self.json => print_json(checkpoints)?,
            [] => tracing::info!("{} has no checkpoints", self.uri),
            checkpoints => print_table(checkpoints)?,
        }
        catalog.unreadable.iter().for_each(output::report);
        Ok(if complete { SUCCESS } else { FAILURE })
    }
}

/// It was a `Timestamp` in the manifest, so it is in range.
fn created(checkpoint: &Checkpoint) -> Timestamp {
    checkpoint.created.try_into().unwrap_or_default()
}

fn print_json(checkpoints: &[Checkpoint]) -> Result<()> {
    let listed = checkpoints.iter().map(|checkpoint| Listed {
        id: checkpoint.id.to_string(),
        name: checkpoint.name.as_str(),
        step: checkpoint.step,
        metrics: MetricsJson(checkpoint.metrics.clone()),
        bytes: checkpoint.bytes,
        created: created(checkpoint),
        layout: checkpoint.layout.to_string(),
        uri: checkpoint.uri.to_string(),
        damaged: checkpoint.damaged,
    });
    let json = serde_json::to_string_pretty(&listed.collect::<Vec<_>>());
    output::print(
        json.map_err(|cause| Error::new(ErrorKind::Other, "cannot write JSON").with_cause(cause))?,
    )
}

fn print_table(checkpoints: &[Checkpoint]) -> Result<()> {
    let row = |checkpoint: &Checkpoint| {
        [
            checkpoint.id.to_string(),
            format!(
                "{}{}",
                checkpoint.name,
                if checkpoint.damaged { " (damaged)" } else { "" }
            ),
            checkpoint
                .step
                .map_or_else(|| "-".to_owned(), |step| step.to_string()),
            words::size(checkpoint.bytes),
            created(checkpoint)
                .strftime("%Y-%m-%d %H:%M:%S")
                .to_string(),
            words::metrics(&checkpoint.metrics),
        ]
    };
    let header = ["ID", "NAME", "STEP", "SIZE", "CREATED (UTC)", "METRICS"].map(String::from);
    let rows: Vec<_> = [header]
        .into_iter()
        .chain(checkpoints.iter().map(row))
        .collect();
    output::print(output::table(&rows))
}
