//! Cases for sending and fetching folders.

use ckptsync_core::{Key, Result, SyncOptions};

use super::harness::Harness;
use super::tree::{Files, Tree};
use crate::case::{Case, at, cases, ensure, random_bytes};
use crate::names::REQUIRED_NAMES;

/// The first case uses the root, so it must run before anything else is written.
pub(super) const CASES: &[Case<Harness>] = cases![
    the_root_is_a_folder_like_any_other,
    a_tree_can_be_fetched_back_and_its_source_is_unchanged,
    a_change_is_transferred_whatever_the_size_and_mtime,
    files_that_the_source_lacks_stay,
    a_fetch_brings_only_its_own_folder,
    odd_names_are_stored_unchanged,
    sending_a_missing_folder_fails,
];

async fn the_root_is_a_folder_like_any_other(harness: &Harness, _: Key) -> Result<()> {
    let files: &Files = &[("top", b"1"), ("inner/file", b"2")];
    harness.send(&Key::root(), files).await?;
    harness.expect_remote(&Key::root(), files).await
}

async fn a_tree_can_be_fetched_back_and_its_source_is_unchanged(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let large = random_bytes(1, (3 << 20) + 1);
    let files: &Files = &[("empty", b""), (".metadata", b"1"), ("a/b/c/large", &large)];
    let (local, remote) = (Tree::new(files)?, at(&folder, "new/deep/folder"));
    // Tools like cp put a folder inside its target once the target exists.
    for _ in 0..2 {
        harness.up(&local, &remote).await?;
    }
    local.expect("the source", files)?;
    harness.expect_remote(&remote, files).await
}

async fn a_change_is_transferred_whatever_the_size_and_mtime(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let old: &Files = &[("same size", b"old"), ("shorter", b"the old text")];
    let new: &Files = &[("same size", b"new"), ("shorter", b"new")];
    harness.send(&folder, old).await?;
    harness.send(&folder, new).await?;
    harness.expect_remote(&folder, new).await?;

    let local = Tree::new(old)?;
    harness.down(&folder, &local).await?;
    local.expect("a fetch onto older files", new)
}

async fn files_that_the_source_lacks_stay(harness: &Harness, folder: Key) -> Result<()> {
    let files: &Files = &[("a/first", b"1"), ("a/second", b"2"), ("a/local", b"3")];
    harness.send(&folder, &files[..1]).await?;
    harness.send(&folder, &files[1..2]).await?;
    let local = Tree::new(&files[2..])?;
    harness.down(&folder, &local).await?;
    local.expect("a fetch after two sends", files)
}

async fn a_fetch_brings_only_its_own_folder(harness: &Harness, folder: Key) -> Result<()> {
    let files: &Files = &[("run-7/a", b"1"), ("run-70/b", b"2"), ("run-7.json", b"3")];
    harness.send(&folder, files).await?;
    let run = at(&folder, "run-7");
    harness.expect_remote(&run, &[("a", b"1")]).await?;
    harness.expect_missing(&at(&folder, "run")).await
}

async fn odd_names_are_stored_unchanged(harness: &Harness, folder: Key) -> Result<()> {
    let files: Vec<_> = REQUIRED_NAMES
        .iter()
        .map(|name| (*name, name.as_bytes()))
        .collect();
    let remote = at(&folder, &REQUIRED_NAMES.join("/"));
    harness.send(&remote, &files).await?;
    harness.expect_remote(&remote, &files).await
}

/// This is the only failure that the suite can cause in every backend. A backend that hides it is
/// likely to hide others.
async fn sending_a_missing_folder_fails(harness: &Harness, folder: Key) -> Result<()> {
    let (parent, options) = (Tree::new(&[])?, SyncOptions::default());
    let missing = parent.path().join("missing");
    let sent = harness.client.sync_up(&missing, &folder, &options).await;
    ensure!(sent.is_err(), "the call succeeded");
    Ok(())
}
