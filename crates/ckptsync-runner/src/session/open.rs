//! Takes the work folder and the store for this run.

use std::sync::Arc;

use ckptsync_core::Result;
use ckptsync_process::host_name;
use ckptsync_store::nodes::Member;
use ckptsync_store::{Copier, CopyScope, Heartbeat, Node, Store, Writer, display};
use ckptsync_sync::TransferContext;
use ckptsync_tree::WorkDir;

use super::access::StoreAccess;
use super::disk_state::DiskState;
use crate::nodes::{self, SharedDirRegistry};
use crate::options::Options;

const UPLOAD_JOURNAL: &str = "uploads";

/// One folder and one store, both of which this process may write to.
pub(crate) struct Session<A = Writer> {
    pub options: Options,
    pub access: A,
    /// The context that the store's uploads use.
    pub transfers: TransferContext,
    pub disk: DiskState,
    /// Only node 0 of several has one.
    pub registry: Option<SharedDirRegistry>,
    /// Only node 0 has one.
    pub heartbeat: Option<Arc<Heartbeat>>,
    pub work: WorkDir,
}

impl Session {
    /// For the only node, or node 0. It returns once all other nodes have joined.
    pub async fn for_leader(
        mut options: Options,
        store: &Store,
        transfers: &TransferContext,
    ) -> Result<Arc<Self>> {
        // The folder is locked first, so that a second ckptsync on it fails before it has taken
        // the store from the first.
        let work = WorkDir::open(&options.dir, options.work_dir.as_deref())?;
        if options.start.is_exclusive {
            store.refuse_to_take_over().await?;
        }
        if let Some(source) = &options.start.from {
            Box::pin(start_from(source, store)).await?;
        }
        let store = store
            .clone()
            .with_upload_journal(&work.path().join(UPLOAD_JOURNAL));
        let mut writer = store.claim(work.scratch()?).await?;
        if options.policy.keep.is_some() && !store.can_remove() {
            let location = store.location();
            tracing::warn!("--keep has no effect: the backend of {location} has no way to delete");
        }
        let registry = match options.nodes.count {
            1 => None,
            _ => Some(nodes::wait_for_nodes(&mut writer, options.nodes, &work).await?),
        };
        if writer.nodes() > 1 {
            options.rules = options.rules.among_nodes();
        }
        Ok(Arc::new(Self {
            disk: DiskState::open(&work)?,
            options,
            heartbeat: Some(Arc::new(writer.heartbeat(host_name()))),
            access: writer,
            transfers: transfers.clone(),
            registry,
            work,
        }))
    }
}

async fn start_from(source: &Store, store: &Store) -> Result<()> {
    let mut copier = Copier::new(source, store, CopyScope::Resume)?;
    let copied = copier.copy_unless_started().await?;
    if let Some(newest) = copied.checkpoints.last() {
        let (name, size) = (&newest.name, display::size(copied.bytes));
        tracing::info!("copied {name} from {} ({size})", source.location());
    }
    Ok(())
}

impl Session<Member> {
    /// For a node other than node 0 that has a DIR of its own. If this fails, it reports the error
    /// to node 0.
    pub async fn for_follower(
        mut options: Options,
        member: Member,
        transfers: &TransferContext,
    ) -> Result<Arc<Self>> {
        options.rules = options.rules.as_part();
        let opened = WorkDir::open(&options.dir, options.work_dir.as_deref())
            .and_then(|work| Ok((DiskState::open(&work)?, work)));
        if let Err(error) = &opened {
            member.leave(Some(error)).await;
        }
        let (disk, work) = opened?;
        Ok(Arc::new(Self {
            options,
            access: member,
            transfers: transfers.clone(),
            disk,
            registry: None,
            heartbeat: None,
            work,
        }))
    }
}

impl<A: StoreAccess> Session<A> {
    pub fn store(&self) -> &Store {
        self.access.store()
    }

    pub fn node(&self) -> Node {
        self.options.nodes.among(self.access.nodes())
    }
}
