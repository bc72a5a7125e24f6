use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Result};
use ckptsync_store::retention::Policy;
use ckptsync_store::{Store, Writer};
use ckptsync_sync::Link;
use ckptsync_tree::WorkDir;
use ckptsync_watch::Rules;

use crate::notes::Notes;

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
}

/// One folder and one store, both ours to write to.
pub(crate) struct Session {
    pub options: Options,
    pub writer: Writer,
    pub link: Link,
    pub notes: Notes,
    pub work: WorkDir,
}

impl Session {
    /// The folder comes first: a second ckptsync on it must not replace the first as the writer.
    pub async fn open(options: Options, store: &Store, link: Link) -> Result<Arc<Self>> {
        store.refuse_inside(&options.dir)?;
        if options.dir.exists() && !options.dir.is_dir() {
            let message = format!("cannot watch {}: it is not a folder", options.dir.display());
            return Err(Error::new(ErrorKind::Invalid, message)
                .with_hint("name the folder that the trainer saves into"));
        }
        let work = WorkDir::open(&options.dir, options.work_dir.as_deref())?;
        let writer = store.claim(work.scratch()?).await?;
        if options.policy.keep.is_some() && !store.can_remove() {
            let location = store.location();
            tracing::warn!("--keep has no effect: the backend of {location} has no way to delete");
        }
        let notes = Notes::open(&work)?;
        Ok(Arc::new(Self {
            options,
            writer,
            link,
            notes,
            work,
        }))
    }

    pub fn store(&self) -> &Store {
        self.writer.store()
    }
}
