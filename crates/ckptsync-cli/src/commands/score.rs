//! `ckptsync score`

use anyhow::Result;
use ckptsync::{Location, Metrics};
use ckptsync_store::display;
use clap::{ArgGroup, Args};

use crate::exit_status::SUCCESS;
use crate::options::backend::Backends;
use crate::options::selector::{Selector, WHICH, label};
use crate::values;

const EXAMPLES: &str = "\
Examples:
  ckptsync score s3://bucket/run-7 --step 5000 mmlu=0.61 gsm8k=0.42";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new(WHICH).required(true))]
pub(crate) struct AddScores {
    /// The checkpoint store: a URI or a path
    #[arg(value_parser = values::Uri)]
    uri: Location,

    /// The metrics to record. Each replaces any that the checkpoint has under that name
    #[arg(value_name = "NAME=VALUE", required = true, value_parser = values::metric)]
    metrics: Vec<(String, f64)>,

    #[command(flatten)]
    selector: Selector,
}

impl AddScores {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let store = backends.store(&self.uri).await?;
        let checkpoint = self.selector.find(&store).await?;
        let metrics = Metrics::from_iter(self.metrics);
        let shown = display::metrics(&metrics);
        store.add_scores(&checkpoint, metrics).await?;
        tracing::info!("scored {}: {shown}", label(&checkpoint));
        Ok(SUCCESS)
    }
}
