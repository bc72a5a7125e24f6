//! The command line and environment that the trainer is started with.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Backend, Error, ErrorKind, Location, Result};
use ckptsync_process::find_program;
use ckptsync_sync::TransferContext;
use tokio::process::Command;

use super::archive::Archive;
use super::cluster::Cluster;
use super::folder::JobFolder;
use crate::events;
use crate::preempt::SaveOptions;

const PYTHONPATH: &str = "PYTHONPATH";

/// The user's command, and how to treat it.
#[derive(Clone, Default)]
pub struct Job {
    /// The program, then its arguments.
    pub words: Vec<OsString>,
    /// Variables that it gets in addition to those of this process.
    pub env: BTreeMap<OsString, OsString>,
    /// If there is an archive, the command runs in a temporary folder that holds its files.
    pub archive: Option<Archive>,
    /// The cluster whose variables the command gets.
    pub cluster: Option<Cluster>,
    /// How often to start it again after a failure.
    pub restarts: u32,
    /// How long a shutdown may take.
    pub grace: Option<Duration>,
    /// When to ask it to save. Only [`run`](crate::run) does so.
    pub saving: SaveOptions,
    resume_words: Vec<String>,
}

/// A [`Job`] whose program exists. Its temporary folder is deleted when this is dropped.
#[derive(Debug)]
pub struct Prepared<'a> {
    job: &'a Job,
    program: OsString,
    folder: Option<Arc<JobFolder>>,
}

impl Job {
    /// A job with no archive, no cluster and no restarts.
    pub fn new(words: impl IntoIterator<Item = OsString>) -> Self {
        Self {
            words: words.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Adds arguments that the command gets only if there is a checkpoint. `text` is split into
    /// words as by a shell, and only then is each `{}` replaced by the checkpoint's path.
    pub fn with_resume_arg(mut self, text: &str) -> Result<Self> {
        let words = shlex::split(text).ok_or_else(|| {
            let message = format!("cannot use --resume-arg {text:?}: a quote is not closed");
            Error::new(ErrorKind::Invalid, message)
        })?;
        self.resume_words.extend(words);
        Ok(self)
    }

    /// Unpacks the archive, and checks that the program can be run. `open` opens the backend of an
    /// archive that is not local, which is fetched with `transfers`.
    pub async fn prepare<Opening: Future<Output = Result<Backend>>>(
        &self,
        open: impl FnOnce(Location) -> Opening,
        transfers: &TransferContext,
    ) -> Result<Prepared<'_>> {
        let mut program = (self.words.first().cloned())
            .ok_or_else(|| Error::new(ErrorKind::Invalid, "there is no command to run"))?;
        let folder = match &self.archive {
            Some(archive) => Some(archive.unpack(open, transfers).await?),
            None => None,
        };
        let is_path = program.as_bytes().contains(&b'/');
        if let Some(folder) = &folder {
            let unpacked = folder.path().join(&program);
            if is_path {
                program = unpacked.into();
            } else if unpacked.is_file() && find_program(&program).is_err() {
                let message = format!("cannot run {program:?}: it is not in PATH");
                let hint = format!("write ./{} for the one in the archive", program.display());
                return Err(Error::new(ErrorKind::Invalid, message).with_hint(hint));
            }
        }
        // A command with a PATH of its own is looked up only when it is started.
        if is_path || !self.env.contains_key(OsStr::new("PATH")) {
            find_program(&program)?;
        }
        Ok(Prepared {
            job: self,
            program,
            folder,
        })
    }
}

impl Prepared<'_> {
    pub(crate) fn command(&self) -> Command {
        let Job {
            words,
            env,
            cluster,
            ..
        } = self.job;
        let mut command = Command::new(&self.program);
        command.args(words.iter().skip(1)).envs(env);
        command.envs(cluster.iter().flat_map(Cluster::variables));
        if let Some(folder) = &self.folder {
            let given = env.get(OsStr::new(PYTHONPATH)).cloned();
            let given = given.or_else(|| std::env::var_os(PYTHONPATH));
            let mut paths = vec![folder.path().into_os_string()];
            paths.extend(given.filter(|paths| !paths.is_empty()));
            command.env(PYTHONPATH, paths.join(OsStr::new(":")));
            command.env("PWD", folder.path());
            folder.run_here(&mut command);
        }
        command
    }

    /// The command as the trainer of `dir`.
    pub(crate) fn trainer(&self, dir: &Path, checkpoint: Option<&Path>) -> Command {
        let mut command = self.command();
        command
            .env("CKPTSYNC_DIR", dir)
            .env_remove("CKPTSYNC_RESUME");
        if let Some(path) = checkpoint {
            let fill = |word: &String| {
                let parts: Vec<OsString> = word.split("{}").map(OsString::from).collect();
                parts.join(path.as_os_str())
            };
            command
                .env("CKPTSYNC_RESUME", path)
                .args(self.job.resume_words.iter().map(fill));
        }
        command
    }

    /// Links DIR into the temporary folder under the relative path that the user `typed`. Otherwise
    /// a trainer that is given `--output out` would save into a folder that we delete.
    pub(crate) fn link_dir(&self, typed: &Path, dir: &Path) {
        if let Some(folder) = &self.folder
            && typed.is_relative()
            && !folder.link(typed, dir)
        {
            tracing::warn!(
                "the command runs in a temporary folder, where {} is not {}: it must save into $CKPTSYNC_DIR",
                typed.display(),
                dir.display()
            );
        }
    }

    /// Whether to start the command again after it has ended with `status`. If so, this logs the
    /// failure and adds one to `restarts`.
    pub(crate) fn restarts_after(&self, status: u8, restarts: &mut u32) -> bool {
        let allowed = self.job.restarts;
        if status == 0 || *restarts == allowed {
            return false;
        }
        *restarts += 1;
        events::failure(format_args!(
            "the command failed with status {status}: restart {restarts} of {allowed}"
        ));
        true
    }

    pub(crate) fn grace(&self) -> Option<Duration> {
        self.job.grace
    }
}

/// Leaves out the arguments and the variables' values, since they may be secrets.
impl fmt::Debug for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Job")
            .field("program", &self.words.first())
            .field("env", &self.env.keys())
            .field("archive", &self.archive)
            .field("cluster", &self.cluster)
            .finish_non_exhaustive()
    }
}
