//! Cases that run only if the client declares the capability.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use ckptsync_core::{Error, Key, Result, SyncOptions};
use tokio::time::{Instant, sleep, timeout};

use super::harness::Harness;
use super::tree::{Files, Tree};
use crate::case::{Case, at, cases, ensure, random_bytes};
use crate::names::REQUIRED_NAMES;

pub(super) const DELETE: &[Case<Harness>] = cases![a_delete_removes_only_its_own_folder];

pub(super) const DELETE_EXTRA: &[Case<Harness>] = cases![
    delete_extra_makes_the_target_equal_to_the_source,
    delete_extra_keeps_files_that_match_the_spare_globs
];

pub(super) const INCREMENTAL: &[Case<Harness>] =
    cases![only_changed_files_are_replaced_and_each_by_a_rename];

pub(super) const BWLIMIT: &[Case<Harness>] =
    cases![a_limit_slows_the_transfer, a_dropped_call_stops_its_work];

const RATE: u64 = 1 << 20;
const SLOW_SECONDS: u64 = 2;

async fn a_delete_removes_only_its_own_folder(harness: &Harness, folder: Key) -> Result<()> {
    let odd = format!("{}/file", REQUIRED_NAMES[0]);
    let kept: &Files = &[("run-70/a", b"1"), ("run-7.json", b"2")];
    let deleted: &Files = &[("run-7/a/.b", b"3"), ("*/c", b"4"), (&odd, b"5")];
    harness.send(&folder, &[kept, deleted].concat()).await?;
    for name in ["run-7", "*", REQUIRED_NAMES[0]] {
        let remote = at(&folder, name);
        harness
            .client
            .delete(&remote, &SyncOptions::default())
            .await?;
    }
    harness.expect_remote(&folder, kept).await
}

async fn delete_extra_makes_the_target_equal_to_the_source(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let (client, options) = (
        &harness.client,
        SyncOptions::default().with_delete_extra(true),
    );
    let (remote, sibling) = (at(&folder, "run-7"), at(&folder, "run-70"));
    let all: &Files = &[("a/kept", b"1"), ("a/extra", b"2"), ("b/.extra", b"3")];
    harness.send(&remote, all).await?;
    harness.send(&sibling, all).await?;
    let source = Tree::new(&all[..1])?;
    client.sync_up(source.path(), &remote, &options).await?;
    harness.expect_remote(&remote, &all[..1]).await?;
    harness.expect_remote(&sibling, all).await?;

    let target = Tree::new(all)?;
    client.sync_down(&remote, target.path(), &options).await?;
    target.expect("a fetch that deletes", &all[..1])
}

async fn delete_extra_keeps_files_that_match_the_spare_globs(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let globs = ["*.log", "/top", "cache/"].map(String::from);
    let options = SyncOptions::default()
        .with_delete_extra(true)
        .with_spare(globs.into());
    let kept: &Files = &[
        ("a/sent", b"1"),
        ("a/x.log", b"2"),
        ("top", b"3"),
        ("a/cache/x", b"4"),
    ];
    harness
        .send(&folder, &[kept, &[("a/top", b"5")]].concat())
        .await?;
    let source = Tree::new(&kept[..1])?;
    harness
        .client
        .sync_up(source.path(), &folder, &options)
        .await?;
    harness.expect_remote(&folder, kept).await
}

/// This checks a download, because only the local side shows how a file arrived.
async fn only_changed_files_are_replaced_and_each_by_a_rename(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    harness
        .send(&folder, &[("equal", b"1"), ("differs", b"2")])
        .await?;
    let local = Tree::new(&[("equal", b"1"), ("differs", b"3")])?;
    let open = |name: &str| {
        let path = local.path().join(name);
        File::open(&path).map_err(|cause| Error::io("read", &path, cause))
    };
    let (equal, differs) = (open("equal")?, open("differs")?);
    harness.down(&folder, &local).await?;
    let inode = |file: File| file.metadata().map(|metadata| metadata.ino()).ok();
    ensure!(
        inode(open("equal")?) == inode(equal),
        "an unchanged file was transferred"
    );
    ensure!(
        inode(open("differs")?) != inode(differs),
        "a file was written in place, or not at all"
    );
    Ok(())
}

async fn send_slowly(harness: &Harness, local: &Tree, remote: &Key) -> Result<()> {
    let options = SyncOptions::default().with_bwlimit(Some(RATE));
    harness.client.sync_up(local.path(), remote, &options).await
}

/// Only a lower bound is checked, and a generous one, since limiters allow a burst.
async fn a_limit_slows_the_transfer(harness: &Harness, folder: Key) -> Result<()> {
    let bytes = random_bytes(1, (SLOW_SECONDS * RATE) as usize);
    let (local, start) = (Tree::new(&[("file", &bytes)])?, Instant::now());
    send_slowly(harness, &local, &folder).await?;
    let took = start.elapsed();
    ensure!(
        took >= Duration::from_secs(SLOW_SECONDS) / 4,
        "{SLOW_SECONDS} seconds' worth of bytes took {took:?}"
    );
    harness.expect_remote(&folder, &[("file", &bytes)]).await
}

/// This needs a bandwidth limit, which is the only way to keep a call running for a known time.
async fn a_dropped_call_stops_its_work(harness: &Harness, folder: Key) -> Result<()> {
    let bytes = random_bytes(1, (SLOW_SECONDS * RATE) as usize);
    let (local, start) = (Tree::new(&[("file", &bytes)])?, Instant::now());
    let sending = send_slowly(harness, &local, &folder);
    let ended = timeout(Duration::from_millis(200), sending).await;
    // On a busy machine the drop may come too late to prove anything.
    if ended.is_ok() || start.elapsed() > Duration::from_secs(SLOW_SECONDS) / 4 {
        return ended.unwrap_or(Ok(()));
    }
    sleep(Duration::from_secs(SLOW_SECONDS + 1)).await;
    let arrived = harness.expect_remote(&folder, &[("file", &bytes)]).await;
    ensure!(arrived.is_err(), "the file arrived after the drop");
    Ok(())
}
