//! Runs a command from within another program.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Registry, Result};
use ckptsync_runner::{
    Archive, Checkpointing, Cluster, JobEnd, Line, Listener, Options, run_embedded,
};
use ckptsync_sync::TransferContext;

use crate::cancellation::Cancellation;
use crate::registry::default_registry;
use crate::retention::Retention;
use crate::store::Store;

const GRACE: Duration = Duration::from_secs(30);

/// A command to run, with its code from an [`Archive`] and its peers from a [`Cluster`].
///
/// It runs in a session of its own, without stdin, and this process's signals and orphans are left
/// alone. Its processes are killed and its temporary folder is deleted when it ends, when the
/// future is dropped, and when this process is killed. Only a process that calls `setsid`
/// outlives it.
///
/// ```
/// use ckptsync::{Archive, Cluster, Job};
///
/// # #[tokio::main]
/// # async fn main() -> ckptsync::Result<()> {
/// # let zip = [&b"PK\x05\x06"[..], &[0; 18]].concat();
/// let cluster: Cluster = r#"{"chief": ["h0:2222"], "worker": ["h1:2222"]}"#.parse()?;
/// let end = Job::new("sh")
///     .args(["-c", "echo $TF_CHIEF_SERVER"])
///     .archive(Archive::from_bytes(zip))
///     .cluster(cluster.with_task("worker", 0)?)
///     .restarts(2)
///     .on_line(|line| assert_eq!(line.text(), "grpc://h0:2222"))
///     .run()
///     .await?;
/// assert!(end.success());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "nothing is started until `run` is awaited"]
pub struct Job {
    inner: ckptsync_runner::Job,
    checkpoints: Option<(PathBuf, Store, Retention)>,
    listener: Option<Arc<Listener>>,
    registry: Option<Registry>,
    cancellation: Cancellation,
}

impl Job {
    /// A job that runs `program`. With an archive, a path such as `./train.sh` is one inside it.
    pub fn new(program: impl Into<OsString>) -> Self {
        let job = Self {
            inner: ckptsync_runner::Job::new([program.into()]),
            checkpoints: None,
            listener: None,
            registry: None,
            cancellation: Cancellation::new(),
        };
        job.grace(GRACE)
    }

    /// Appends an argument.
    pub fn arg(self, argument: impl Into<OsString>) -> Self {
        self.args([argument])
    }

    /// Appends arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.inner
            .words
            .extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets a variable, in addition to those of this process.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.inner.env.insert(name.into(), value.into());
        self
    }

    /// Runs it in a fresh temporary folder that holds `archive`, and puts that folder in front of
    /// `PYTHONPATH`. Whatever is to outlast the job must be written to an absolute path.
    pub fn archive(mut self, archive: Archive) -> Self {
        self.inner.archive = Some(archive);
        self
    }

    /// The backends to fetch the archive with, in place of [`default_registry`].
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = Some(registry);
        self
    }

    /// Gives it the variables of `cluster`.
    pub fn cluster(mut self, cluster: Cluster) -> Self {
        self.inner.cluster = Some(cluster);
        self
    }

    /// Does for this job what `ckptsync run` does. The newest checkpoint in `store` is restored
    /// into `dir` before the command starts, each one that the command finishes there is committed,
    /// and the store is pruned by `retention`. The command gets `CKPTSYNC_DIR`, and
    /// `CKPTSYNC_RESUME` if there is a checkpoint.
    ///
    /// The job takes over as the store's writer. It has a bandwidth limit of its own, the same as
    /// `store`'s, which is lifted when it is cancelled.
    ///
    /// ```no_run
    /// # async fn example() -> ckptsync::Result<()> {
    /// use ckptsync::{Job, Retention, Store};
    ///
    /// let store = Store::open("s3://bucket/run-7").await?;
    /// let job = Job::new("python").arg("train.py");
    /// let end = job.checkpoints("out", &store, Retention::keep(2)?).run().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn checkpoints(
        mut self,
        dir: impl Into<PathBuf>,
        store: &Store,
        retention: Retention,
    ) -> Self {
        self.checkpoints = Some((dir.into(), store.clone(), retention));
        self
    }

    /// Starts it again up to `count` times after a failure, in the same folder.
    pub fn restarts(mut self, count: u32) -> Self {
        self.inner.restarts = count;
        self
    }

    /// Hands each line of its output to `listener`, which should return quickly: the job waits for
    /// it. Without one, the job has this process's stdout and stderr.
    pub fn on_line(mut self, listener: impl Fn(&Line<'_>) + Send + Sync + 'static) -> Self {
        self.listener = Some(Arc::new(listener));
        self
    }

    /// Lets `cancellation` stop it. The command gets SIGTERM and its [grace](Self::grace), and
    /// [`Self::run`] then fails with [`Cancelled`](crate::ErrorKind::Cancelled).
    pub fn cancellation(mut self, cancellation: Cancellation) -> Self {
        self.cancellation = cancellation;
        self
    }

    /// How long a cancelled job has for a last save before it is killed; 30 s by default. The upload
    /// of its [checkpoints](Self::checkpoints) then has as long again.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.inner.grace = Some(grace);
        self
    }

    /// Runs it to its end. A status other than 0 is not an error, but it is one if the last of its
    /// [checkpoints](Self::checkpoints), or one that retention keeps for its score or step, is not stored.
    pub async fn run(self) -> Result<JobEnd> {
        let registry = self.registry.unwrap_or_else(default_registry);
        let open = |location| async move { registry.open(&location).await };
        let transfers = TransferContext::default();
        let job = self
            .cancellation
            .guard(self.inner.prepare(open, &transfers))
            .await?;
        let checkpointing = self.checkpoints.map(checkpointing);
        run_embedded(
            &job,
            checkpointing,
            self.listener.as_deref(),
            self.cancellation.token(),
        )
        .await
    }
}

fn checkpointing((dir, store, retention): (PathBuf, Store, Retention)) -> Checkpointing {
    // The job changes its context's retries and limit, which must not affect the caller's handle.
    let transfers = store.inner().context().for_other_backend();
    let store = store.inner().with_context(transfers.clone());
    Checkpointing {
        store: store.ranked_by(retention.0.best.clone()),
        options: Options::new(dir, retention.0),
        transfers,
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(formatter)
    }
}
