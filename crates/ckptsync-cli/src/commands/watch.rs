//! `ckptsync watch`

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::options::backend::Backends;
use crate::options::upload::UploadOptions;
use crate::settings::Settings;
use crate::values;

const EXAMPLES: &str = "\
Examples:
  ckptsync watch out s3://bucket/run-7 --keep 2 --linger 30s";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Watch {
    #[command(flatten)]
    upload: UploadOptions,

    /// Keep watching for this long after SIGTERM, to catch the trainer's last save
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = values::duration)]
    linger: Duration,
}

impl Watch {
    pub(super) async fn execute(self, backends: &Backends, settings: &Settings) -> Result<u8> {
        let options = self.upload.resolve(settings)?;
        let store = self.upload.store(backends).await?;
        let status =
            ckptsync_runner::watch(options, self.linger, store.inner(), &backends.transfers)
                .await?;
        Ok(status)
    }
}
