//! `ckptsync run`

use std::ffi::OsString;
use std::time::Duration;

use ckptsync::Result;
use ckptsync_runner::Job;
use clap::Args;

use super::watch::UploadOptions;
use crate::backend_options::Backends;
use crate::values;

#[derive(Debug, Args)]
pub(crate) struct Run {
    #[command(flatten)]
    upload: UploadOptions,

    /// Append this to COMMAND only if there is a checkpoint, with {} replaced by its path
    #[arg(long = "resume-arg", value_name = "TEXT", allow_hyphen_values = true)]
    resume_args: Vec<String>,

    /// Start a failed COMMAND again up to N times, from the last whole checkpoint
    #[arg(
        long,
        value_name = "N",
        default_value = "0",
        allow_negative_numbers = true
    )]
    restarts: u32,

    /// The longest time from SIGTERM to exit [default: no limit]
    #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
    grace: Option<Duration>,

    /// The trainer and its arguments. It gets CKPTSYNC_DIR, and CKPTSYNC_RESUME if there is a checkpoint
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Run {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let mut job = Job::new(self.command)?;
        for text in &self.resume_args {
            job = job.with_resume_arg(text)?;
        }
        (job.restarts, job.grace) = (self.restarts, self.grace);
        let options = self.upload.resolve()?;
        let store = backends.store(&self.upload.uri).await?;
        ckptsync_runner::run(&job, options, store.inner(), &backends.link).await
    }
}
