use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ckptsync_conformance::{Failure, SyncClientSuite};
use ckptsync_core::{Error, Key, Result, SyncCapabilities, SyncClient, SyncOptions};
use ckptsync_tree::Globs;
use walkdir::WalkDir;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    TrustsTheSize,
    SkipsHiddenFiles,
    AlwaysDeletesExtra,
    NeverDeletesExtra,
    EscapesFolderNames,
    HidesErrors,
    DeletesTheParent,
    IgnoresTheLimit,
    OutlivesItsCall,
    SparesNothing,
    WritesInPlace,
}

#[derive(Clone, Debug)]
struct Copier {
    bug: Option<Bug>,
    root: PathBuf,
}

impl Copier {
    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn path(&self, remote: &Key) -> PathBuf {
        match self.has(Bug::EscapesFolderNames) {
            true => self.root.join(remote.as_str().replace(' ', "%20")),
            false => self.root.join(remote),
        }
    }

    fn delete_extra(&self, from: &Path, to: &Path, options: &SyncOptions) -> io::Result<()> {
        let spared = match self.has(Bug::SparesNothing) {
            true => Globs::default(),
            false => Globs::new("--exclude", &options.spare).unwrap(),
        };
        for entry in WalkDir::new(to).min_depth(1) {
            let entry = entry?;
            let path = Key::new(entry.path().strip_prefix(to).unwrap().to_str().unwrap()).unwrap();
            if entry.file_type().is_file() && !from.join(&path).exists() && !spared.matches(&path) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    async fn copy(&self, from: &Path, to: &Path, options: &SyncOptions) -> io::Result<()> {
        let delete_extra = options.delete_extra || self.has(Bug::AlwaysDeletesExtra);
        if delete_extra && !self.has(Bug::NeverDeletesExtra) && to.exists() {
            self.delete_extra(from, to, options)?;
        }
        for entry in WalkDir::new(from) {
            let entry = entry?;
            let target = to.join(entry.path().strip_prefix(from).unwrap());
            if entry.file_type().is_dir() {
                fs::create_dir_all(target)?;
                continue;
            }
            let size = entry.metadata()?.len();
            let same_size = target.metadata().is_ok_and(|old| old.len() == size);
            let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            if same_size && self.has(Bug::TrustsTheSize)
                || hidden && self.has(Bug::SkipsHiddenFiles)
            {
                continue;
            }
            if let Some(rate) = options.bwlimit.filter(|_| !self.has(Bug::IgnoresTheLimit)) {
                tokio::time::sleep(Duration::from_secs(size / rate)).await;
            }
            let bytes = fs::read(entry.path())?;
            if fs::read(&target).is_ok_and(|old| old == bytes) {
                continue;
            }
            if !self.has(Bug::WritesInPlace) {
                let _ = fs::remove_file(&target);
            }
            fs::write(target, bytes)?;
        }
        Ok(())
    }

    async fn sync(&self, from: &Path, to: &Path, options: &SyncOptions) -> Result<()> {
        match self.copy(from, to, options).await {
            Err(cause) if !self.has(Bug::HidesErrors) => Err(Error::io("copy", from, cause)),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl SyncClient for Copier {
    fn capabilities(&self) -> SyncCapabilities {
        let deleting = SyncCapabilities::default().with_delete();
        deleting
            .with_delete_extra()
            .with_bwlimit()
            .with_incremental()
    }

    async fn sync_up(&self, local: &Path, remote: &Key, options: &SyncOptions) -> Result<()> {
        let (copier, options) = (self.clone(), options.clone());
        let (from, to) = (local.to_owned(), self.path(remote));
        let work = async move { copier.sync(&from, &to, &options).await };
        match self.has(Bug::OutlivesItsCall) {
            true => tokio::spawn(work).await.unwrap(),
            false => work.await,
        }
    }

    async fn sync_down(&self, remote: &Key, local: &Path, options: &SyncOptions) -> Result<()> {
        self.sync(&self.path(remote), local, options).await
    }

    async fn delete(&self, remote: &Key, _: &SyncOptions) -> Result<()> {
        let mut path = self.path(remote);
        if self.has(Bug::DeletesTheParent) {
            path.pop();
        }
        fs::remove_dir_all(&path).map_err(|cause| Error::io("delete", &path, cause))
    }
}

async fn check(bug: Option<Bug>) -> Vec<Failure> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_owned();
    let copier = Copier {
        bug,
        root: root.clone(),
    };
    let suite = SyncClientSuite::new(Arc::new(copier));
    let suite =
        suite.with_independent_reader(move |key| std::future::ready(fs::read(root.join(key))));
    suite.check().await
}

// The copier waits only on tokio's clock, so these tests can pause it.
#[tokio::test(start_paused = true)]
async fn a_correct_client_passes() {
    assert_eq!(check(None).await, []);
}

#[tokio::test(start_paused = true)]
async fn each_bug_in_a_client_is_caught() {
    use Bug::*;
    let bugs = [
        (
            TrustsTheSize,
            "a_change_is_transferred_whatever_the_size_and_mtime",
        ),
        (
            SkipsHiddenFiles,
            "a_tree_can_be_fetched_back_and_its_source_is_unchanged",
        ),
        (AlwaysDeletesExtra, "files_that_the_source_lacks_stay"),
        (
            NeverDeletesExtra,
            "delete_extra_makes_the_target_equal_to_the_source",
        ),
        (EscapesFolderNames, "odd_names_are_stored_unchanged"),
        (HidesErrors, "sending_a_missing_folder_fails"),
        (DeletesTheParent, "a_delete_removes_only_its_own_folder"),
        (IgnoresTheLimit, "a_limit_slows_the_transfer"),
        (
            SparesNothing,
            "delete_extra_keeps_files_that_match_the_spare_globs",
        ),
        (
            WritesInPlace,
            "only_changed_files_are_replaced_and_each_by_a_rename",
        ),
        (OutlivesItsCall, "a_dropped_call_stops_its_work"),
    ];
    for (bug, case) in bugs {
        crate::assert_caught(bug, case, &check(Some(bug)).await);
    }
}
