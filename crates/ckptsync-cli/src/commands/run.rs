//! `ckptsync run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use ckptsync::{Archive, Cluster, Location, Result};
use ckptsync_runner::Job;
use clap::{Args, ValueEnum};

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

    /// On several nodes, whose files each of them restores
    #[arg(long, value_enum, value_name = "WHOSE", default_value = "all")]
    restore: Whose,

    /// The longest time from SIGTERM to exit [default: no limit]
    #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
    grace: Option<Duration>,

    /// Run COMMAND in a temporary folder that holds this zip's files: a path or a URI
    #[arg(long, value_name = "ZIP", value_parser = values::Uri)]
    archive: Option<Location>,

    /// Set TF_CLUSTER, TF_WORKERS and TF_CHIEF_SERVER from this JSON file of jobs and addresses
    #[arg(long, value_name = "FILE", value_parser = values::local_path)]
    cluster: Option<PathBuf>,

    /// Set TF_CONFIG for this task of the cluster, such as worker:1
    #[arg(long, value_name = "JOB:INDEX", value_parser = task, requires = "cluster")]
    task: Option<(String, usize)>,

    /// The trainer and its arguments. It gets CKPTSYNC_DIR, and CKPTSYNC_RESUME if there is a checkpoint
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Whose {
    /// Those of all nodes, so that the job can come back on another number of them
    All,
    /// Its own, and the small ones of node 0
    Own,
}

impl Run {
    pub(super) async fn execute(self, backends: &Backends) -> Result<u8> {
        let mut job = Job::new(self.command);
        for text in &self.resume_args {
            job = job.with_resume_arg(text)?;
        }
        (job.restarts, job.grace) = (self.restarts, self.grace);
        job.archive = self.archive.map(Archive::from_location);
        if let Some(file) = self.cluster {
            let cluster = Cluster::load(file)?;
            job.cluster = Some(match &self.task {
                Some((name, index)) => cluster.with_task(name, *index)?,
                None => cluster,
            });
        }
        let mut options = self.upload.resolve()?;
        options.nodes.restores_own = self.restore == Whose::Own;
        let store = backends.store(&self.upload.uri).await?;
        let store = self.upload.packing.apply(store)?;
        // --sync-template is for the store, and may not reach another kind of place.
        let store_scheme = self.upload.uri.scheme();
        let open = |folder: Location| async move {
            match folder.scheme() == store_scheme {
                true => backends.open(&folder).await,
                false => backends.registry.open(&folder).await,
            }
        };
        ckptsync_runner::run(&job, options, store.inner(), &backends.link, open).await
    }
}

fn task(text: &str) -> Result<(String, usize), String> {
    let (job, index) = text.split_once(':').unwrap_or_default();
    match index.parse() {
        Ok(index) => Ok((job.to_owned(), index)),
        Err(_) => Err("give a job and an index, such as worker:1".to_owned()),
    }
}
