use std::path::PathBuf;

use ckptsync_core::Result;
use ckptsync_store::{Restored, Selection};
use ckptsync_sync::blocking;
use ckptsync_tree::WorkDir;

use super::{Pending, Store};

/// A [`Store::restore`] that begins when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is restored until this is awaited"]
pub struct Restore {
    store: Store,
    dir: PathBuf,
    selection: Selection,
    work_dir: Option<PathBuf>,
}

impl Restore {
    pub(super) fn new(store: Store, dir: PathBuf) -> Self {
        Self {
            store,
            dir,
            selection: Selection::Newest,
            work_dir: None,
        }
    }

    /// Chooses another checkpoint than the newest. If the store has checkpoints and none fits, the
    /// restore fails with [`NotFound`](crate::ErrorKind::NotFound).
    pub fn select(mut self, selection: Selection) -> Self {
        self.selection = selection;
        self
    }

    /// Downloads and sets aside in this folder, on the same file system, and not beside `dir`.
    pub fn work_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.work_dir = Some(folder.into());
        self
    }
}

impl IntoFuture for Restore {
    type Output = Result<Option<Restored>>;
    type IntoFuture = Pending<Option<Restored>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            store,
            dir,
            selection,
            work_dir,
        } = self;
        Box::pin(async move {
            let restore = async {
                let work = blocking(move || WorkDir::open(&dir, work_dir.as_deref())).await?;
                store.inner.restore(&selection, &work).await
            };
            store.cancellation.guard(restore).await
        })
    }
}
