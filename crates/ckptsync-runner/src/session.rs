use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::nodes::Member;
use ckptsync_store::retention::Policy;
use ckptsync_store::{Checkpoint, Node, Restored, Store, Writer};
use ckptsync_sync::TransferContext;
use ckptsync_tree::{Entry, WorkDir};
use ckptsync_watch::Rules;

use crate::nodes::{self, Nodes};
use crate::notes::Notes;
use crate::shared_dir::Register;

/// What to watch, and what to keep.
#[derive(Clone, Debug)]
pub struct Options {
    /// The folder that the trainer writes to.
    pub dir: PathBuf,
    /// Where to put the work folder, if not beside `dir`.
    pub work_dir: Option<PathBuf>,
    /// What is a checkpoint, and when it is finished.
    pub rules: Rules,
    /// Which checkpoints the store keeps.
    pub policy: Policy,
    /// How often the other files are mirrored.
    pub every: Duration,
    /// Delete committed local checkpoints beyond the newest this many.
    pub keep_local: Option<NonZeroUsize>,
    /// Which node this is.
    pub nodes: Nodes,
}

impl Options {
    /// Refuses what cannot work, before the store is touched.
    pub(crate) fn check(&self, store: &Store) -> Result<()> {
        store.refuse_inside(&self.dir)?;
        if self.dir.exists() && !self.dir.is_dir() {
            let message = format!("cannot watch {}: it is not a folder", self.dir.display());
            return Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("name the folder that the trainer saves into"));
        }
        match self.nodes.count {
            1 => Ok(()),
            _ => store.check_supports_nodes(),
        }
    }
}

/// One folder and one store, both ours to write to.
pub(crate) struct Session<R = Writer> {
    pub options: Options,
    pub role: R,
    pub link: TransferContext,
    pub notes: Notes,
    /// On node 0 of several.
    pub register: Option<Register>,
    pub work: WorkDir,
}

impl Session {
    /// For the only node, or node 0. The folder comes first: a second ckptsync on it must not
    /// replace the first as the writer.
    pub async fn open(
        mut options: Options,
        store: &Store,
        link: TransferContext,
    ) -> Result<Arc<Self>> {
        options.check(store)?;
        let work = WorkDir::open(&options.dir, options.work_dir.as_deref())?;
        let mut writer = store.claim(work.scratch()?).await?;
        if options.policy.keep.is_some() && !store.can_remove() {
            let location = store.location();
            tracing::warn!("--keep has no effect: the backend of {location} has no way to delete");
        }
        let register = match options.nodes.count {
            1 => None,
            _ => Some(nodes::wait_for_nodes(&mut writer, options.nodes, &work).await?),
        };
        if writer.nodes() > 1 {
            options.rules = options.rules.among_nodes();
        }
        let session = Self::new(options, writer, work, link)?;
        Ok(Arc::new(Self {
            register,
            ..session
        }))
    }

    /// Passes `started` on, after telling the other nodes if it is a failure.
    pub async fn unless_called_off<T>(&self, started: Result<T>) -> Result<T> {
        if let (Err(error), Some(crew)) = (&started, self.role.coordinator()) {
            crew.abort_start(error).await;
        }
        started
    }
}

impl<R: Role> Session<R> {
    pub fn new(options: Options, role: R, work: WorkDir, link: TransferContext) -> Result<Self> {
        Ok(Self {
            notes: Notes::open(&work)?,
            options,
            role,
            link,
            register: None,
            work,
        })
    }

    pub fn store(&self) -> &Store {
        self.role.store()
    }

    pub fn node(&self) -> Node {
        self.options.nodes.among(self.role.nodes())
    }
}

/// What node 0 and the other nodes both do with the store, each in its own way.
pub(crate) trait Role: Send + Sync + 'static {
    fn store(&self) -> &Store;

    /// How many nodes have a DIR of their own.
    fn nodes(&self) -> u32;

    /// Restores the checkpoint that all nodes resume from.
    async fn resume(&self, work: &WorkDir, node: &Node) -> Result<Option<Restored>>;

    /// The store's checkpoints, as far as this node needs to know them after `restored`.
    async fn checkpoints(&self, restored: &Restored) -> Result<Vec<Checkpoint>>;

    fn send_files(
        &self,
        dir: &Path,
        scratch: &Path,
        entries: &[Entry],
    ) -> impl Future<Output = Result<()>> + Send;
}

impl Role for Writer {
    fn store(&self) -> &Store {
        self.store()
    }

    fn nodes(&self) -> u32 {
        self.nodes()
    }

    async fn resume(&self, work: &WorkDir, node: &Node) -> Result<Option<Restored>> {
        self.resume(work, node).await
    }

    async fn checkpoints(&self, _: &Restored) -> Result<Vec<Checkpoint>> {
        Ok(self.store().catalog().await?.checkpoints)
    }

    async fn send_files(&self, dir: &Path, _: &Path, entries: &[Entry]) -> Result<()> {
        let failures = self.send_files(dir, entries).await?;
        let _ = self.collect().await;
        failures.into_iter().try_for_each(|(_, error)| Err(error))
    }
}

impl Role for Member {
    fn store(&self) -> &Store {
        self.store()
    }

    fn nodes(&self) -> u32 {
        self.config().count
    }

    async fn resume(&self, work: &WorkDir, node: &Node) -> Result<Option<Restored>> {
        self.resume(Some(work), node).await
    }

    /// Thousands of nodes must not each read every manifest.
    async fn checkpoints(&self, restored: &Restored) -> Result<Vec<Checkpoint>> {
        Ok(vec![restored.checkpoint.clone()])
    }

    async fn send_files(&self, dir: &Path, scratch: &Path, entries: &[Entry]) -> Result<()> {
        let failures = self.send_files(dir, entries, scratch).await?;
        failures.into_iter().try_for_each(|(_, error)| Err(error))
    }
}
