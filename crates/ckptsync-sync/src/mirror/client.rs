//! A `SyncClient` as the source of a mirror.
//!
//! A client cannot list files, and may leave one partly written. So it fetches into a scratch
//! folder, which is then mirrored to the target.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{ErrorKind, Key, Location, Result, SyncClient, SyncOptions};
use ckptsync_tree::{create_parents, walk};

use super::cache::Cache;
use super::local;
use super::options::Rules;
use super::pass::{apply_listing, no_files_at};
use super::report::Report;
use super::scratch::Scratch;
use super::side::Side;
use super::transfer::Transfer;
use crate::{TransferContext, blocking};

#[derive(Clone, Debug)]
pub(super) struct Client {
    pub(super) client: Arc<dyn SyncClient>,
    pub(super) location: Location,
    pub(super) context: TransferContext,
}

impl Client {
    /// Whether the client transfers only differences, and replaces each file atomically.
    pub(super) fn is_incremental(&self) -> bool {
        self.client.capabilities().incremental
    }

    /// Fetches everything into `view`.
    pub(super) async fn fetch(&self, view: &Path) -> Result<()> {
        let (root, delete_extra) = (&Key::root(), self.client.capabilities().delete_extra);
        let attempt = |options: SyncOptions| async move {
            self.client
                .sync_down(root, view, &options.with_delete_extra(delete_extra))
                .await
        };
        self.context.call_client(attempt).await
    }

    pub(super) async fn fetch_into(
        &self,
        target: &Path,
        rules: &Rules,
        cache: &Arc<Cache>,
    ) -> Result<Report> {
        let scratch = if rules.dry_run {
            Scratch::anywhere()
        } else {
            Scratch::for_target(target).await?
        };
        let view = scratch.new_folder()?;
        if self.is_incremental() && self.client.capabilities().delete_extra && !rules.dry_run {
            link_existing_files(&view.0, target).await?;
        }
        let failure = match self.fetch(&view.0).await {
            Ok(()) => None,
            // One unreadable file does not stop the others, and the files that did arrive are
            // complete.
            Err(error) if self.is_incremental() && error.kind() == ErrorKind::Denied => Some(error),
            Err(error) => return Err(error),
        };
        let mut listing = local::list(&view.0, &rules.filter, false).await?;
        let is_partial = failure.is_some();
        listing.failures.splice(..0, failure);
        if !is_partial && fs::read_dir(&view.0).is_ok_and(|mut names| names.next().is_none()) {
            return Err(no_files_at(&self.location));
        }
        let transfer = Arc::new(Transfer {
            source: Side::Local(view.0.clone()),
            source_is_scratch: true,
            target: Side::Local(target.to_owned()),
            rules: rules.clone(),
            cache: Arc::clone(cache),
            scratch,
        });
        let mut report = apply_listing(transfer, listing).await?;
        if is_partial && report.copied.is_empty() {
            return Err(report.failures.swap_remove(0));
        }
        Ok(report)
    }
}

/// Links the target's files into `view`, so that only what differs from them is fetched.
async fn link_existing_files(view: &Path, target: &Path) -> Result<()> {
    let (view, target) = (view.to_owned(), target.to_owned());
    blocking(move || {
        let entries = walk(&target, &Key::root(), |_| false).entries;
        for file in entries.iter().filter(|entry| entry.is_file()) {
            create_parents(&view, &file.path)?;
            // A file that cannot be linked is fetched.
            let _ = fs::hard_link(target.join(&file.path), view.join(&file.path));
        }
        Ok(())
    })
    .await
}
