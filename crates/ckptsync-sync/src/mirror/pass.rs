//! One pass between two folders whose files can be listed.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use ckptsync_core::{Error, ErrorKind, Key, Result};

use super::cache::Cache;
use super::listing::{Item, Items, Listing, ancestors};
use super::local;
use super::options::Rules;
use super::plan::plan;
use super::report::Report;
use super::scratch::Scratch;
use super::side::{Side, files_among};
use super::transfer::{Outcome, Transfer};
use crate::concurrency::run_file_jobs;
use crate::task::blocking;

/// Longer than a tick of the clock that Linux stamps files with.
const FINE_TICK: Duration = Duration::from_millis(20);

pub(super) async fn mirror(
    source: &Side,
    target: &Side,
    rules: &Rules,
    cache: &Arc<Cache>,
) -> Result<Report> {
    let listing = match source {
        Side::Local(root) => {
            local::list(root, &rules.filter, matches!(target, Side::Objects(_))).await?
        }
        Side::Objects(objects) => {
            let listing = objects.list(&rules.filter).await?;
            if listing.has_no_files()
                && objects
                    .engine
                    .list(&objects.folder, Some(1))
                    .await?
                    .is_empty()
            {
                return Err(no_files_at(objects.location()));
            }
            listing
        }
    };
    let scratch = match target {
        Side::Local(root) if !rules.dry_run => Scratch::for_target(root).await?,
        _ => Scratch::anywhere(),
    };
    let transfer = Transfer {
        source: source.clone(),
        source_is_scratch: false,
        target: target.clone(),
        rules: rules.clone(),
        cache: Arc::clone(cache),
        scratch,
    };
    apply_listing(Arc::new(transfer), listing).await
}

/// An empty source is an error, because an object store cannot tell an empty folder from a mistyped
/// path.
pub(super) fn no_files_at(source: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("cannot sync {source}: there are no files"),
    )
    .with_hint("check the path; nothing was copied or deleted")
}

/// Whether this pass may delete. It warns if deleting was asked for but the source is empty.
pub(super) fn may_delete(source: &Listing, rules: &Rules, cache: &Cache) -> bool {
    if rules.delete && source.has_no_files() {
        cache.warn_once("the source has no files, so nothing is deleted".to_owned());
    }
    rules.delete && !source.has_no_files() && source.failures.is_empty()
}

/// Lists the target, and makes it match the listing of the source.
pub(super) async fn apply_listing(transfer: Arc<Transfer>, source: Listing) -> Result<Report> {
    let Transfer {
        target: side,
        rules,
        cache,
        ..
    } = &*transfer;
    let target = side.list_as_target(&rules.filter).await?;
    let delete = may_delete(&source, rules, cache) && target.failures.is_empty();
    let failures = source.failures.into_iter().chain(target.failures).collect();
    let (source, target) = (source.items, target.items);
    cache.source.keep_only(&source);
    cache.target.keep_only(&target);
    for (path, _) in source.iter().filter(|(_, item)| **item == Item::Skipped) {
        cache.warn_once(format!(
            "skipped {}: it is a link that does not point to a file",
            transfer.source.name_of(path)
        ));
    }
    if let (Side::Objects(objects), false) = (side, rules.dry_run) {
        objects.abort_unfinished(cache).await;
    }

    let plan = plan(&source, &target, delete);
    let mut pass = Pass {
        transfer: &transfer,
        source,
        target,
        report: Report {
            failures,
            ..Report::default()
        },
    };
    for path in &plan.conflicts {
        let message = format!(
            "cannot write {}: it is a folder on one side and not on the other",
            side.name_of(path)
        );
        let conflict =
            Error::new(ErrorKind::Invalid, message).with_hint("move it away, or pass --delete");
        pass.report.failures.push(conflict);
    }
    pass.delete(&plan.obstructing).await?;
    pass.create_folders(&plan.folders).await?;
    pass.copy(&plan.files).await?;
    pass.make_durable().await?;
    // The file that failed may be the new name of one that now looks extra.
    if pass.report.failures.is_empty() {
        pass.delete(&plan.extra).await?;
    } else if rules.delete {
        tracing::warn!("some files failed, so extra files were not deleted");
    }
    pass.report.deleted.sort_unstable();
    Ok(pass.report)
}

struct Pass<'a> {
    transfer: &'a Arc<Transfer>,
    source: Items,
    target: Items,
    report: Report,
}

impl Pass<'_> {
    /// The target, if it is a local folder that is to be changed.
    fn local_target(&self) -> Option<std::path::PathBuf> {
        match &self.transfer.target {
            Side::Local(root) if !self.transfer.rules.dry_run => Some(root.clone()),
            _ => None,
        }
    }

    async fn delete(&mut self, paths: &[Key]) -> Result<()> {
        let (deleted, failures) = if self.transfer.rules.dry_run {
            (files_among(paths, &self.target), Vec::new())
        } else {
            self.transfer.target.delete(paths, &self.target).await?
        };
        self.report.deleted.extend(deleted);
        self.report.failures.extend(failures);
        Ok(())
    }

    async fn create_folders(&mut self, paths: &[Key]) -> Result<()> {
        let Some(root) = self.local_target() else {
            return Ok(());
        };
        let mode = |path: &Key| match self.source[path] {
            Item::Folder(mode) => mode,
            _ => None,
        };
        let folders: Vec<_> = paths
            .iter()
            .map(|path| (path.clone(), mode(path)))
            .collect();
        let create = move |(path, mode): (Key, _)| local::create_folder(&root, &path, mode).err();
        let failures: Vec<Error> =
            blocking(move || Ok(folders.into_iter().filter_map(create).collect())).await?;
        self.report.failures.extend(failures);
        Ok(())
    }

    async fn copy(&mut self, paths: &[Key]) -> Result<()> {
        let progress = &self.transfer.rules.progress;
        let size = |path: &Key| self.source[path].as_file().map_or(0, |file| file.size);
        progress.begin(paths.iter().map(size).fold(0, u64::saturating_add));
        let jobs = (0..paths.len()).map(|index| {
            let (transfer, path) = (Arc::clone(self.transfer), paths[index].clone());
            let (source, target) = (self.source[&path].clone(), self.target.get(&path).cloned());
            let file_progress = progress.for_file(size(&path));
            async move {
                let outcome = transfer
                    .sync_item(&path, source, target, &file_progress.meter())
                    .await;
                file_progress.end();
                Ok(outcome)
            }
        });
        let outcomes = run_file_jobs(jobs).await?;
        for (path, outcome) in paths.iter().zip(outcomes) {
            match outcome {
                Ok(Outcome::Unchanged) => self.report.unchanged += 1,
                Ok(Outcome::Vanished) => {}
                Ok(Outcome::Copied(bytes)) => {
                    self.report.copied.push(path.clone());
                    self.report.bytes += bytes;
                }
                Err(failure) => self.report.failures.push(failure),
            }
        }
        if let Side::Objects(objects) = &self.transfer.target {
            objects.engine.release_buffers();
        }
        Ok(())
    }

    /// Flushes the renames to disk, and waits one clock tick so that any later write gets a
    /// different stamp.
    async fn make_durable(&mut self) -> Result<()> {
        let Some(root) = self
            .local_target()
            .filter(|_| !self.report.copied.is_empty())
        else {
            return Ok(());
        };
        let above = self
            .report
            .copied
            .iter()
            .flat_map(|path| ancestors(path).skip(1));
        let folders: BTreeSet<Key> = above.chain([Key::root()]).collect();
        blocking(move || {
            for folder in folders {
                // Not every file system can flush a folder.
                let _ = File::open(root.join(folder)).and_then(|folder| folder.sync_all());
            }
            std::thread::sleep(FINE_TICK);
            Ok(())
        })
        .await
    }
}
