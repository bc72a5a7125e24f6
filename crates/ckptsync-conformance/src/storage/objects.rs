//! Cases for writing, reading and deleting single objects.

use std::sync::atomic::{AtomicBool, Ordering};

use ckptsync_core::{ErrorKind, Key, Result};
use futures::future::{try_join, try_join_all};

use super::harness::{Harness, stalling_body};
use crate::case::{Case, at, cases, ensure, random_bytes, retrying, same_bytes};

pub(super) const CASES: &[Case<Harness>] = cases![
    objects_of_any_size_come_back,
    a_put_replaces_the_whole_object,
    an_unfinished_put_shows_nothing,
    a_reader_never_sees_part_of_a_new_object,
    a_read_gives_the_part_of_the_range_that_exists,
    a_missing_object_is_not_found,
    a_folder_is_not_an_object,
    a_delete_removes_one_object_and_may_be_repeated,
    the_version_changes_with_the_bytes,
    puts_and_deletes_in_one_folder_do_not_disturb_each_other,
];

async fn objects_of_any_size_come_back(harness: &Harness, folder: Key) -> Result<()> {
    for size in [0, 1, 4096, (3 << 20) + 1] {
        let (key, bytes) = (at(&folder, &format!("a/b/{size}")), random_bytes(1, size));
        harness.put(&key, &bytes).await?;
        harness.expect_object(&key, &bytes).await?;
    }
    Ok(())
}

async fn a_put_replaces_the_whole_object(harness: &Harness, folder: Key) -> Result<()> {
    let key = at(&folder, "object");
    for text in ["the first", "the longer second", "third", ""] {
        harness.put(&key, text).await?;
        harness.expect_object(&key, text).await?;
    }
    harness.expect_listing(&folder, &[&key]).await
}

async fn an_unfinished_put_shows_nothing(harness: &Harness, folder: Key) -> Result<()> {
    let (key, new) = (at(&folder, "object"), random_bytes(1, 1 << 20));
    harness.put(&key, "old").await?;
    let unchanged = async || {
        harness.expect_object(&key, "old").await?;
        harness.expect_listing(&folder, &[&key]).await
    };
    let (body, has_stalled) = stalling_body(new.clone());
    let meanwhile = async {
        has_stalled.await;
        unchanged().await
    };
    tokio::select! {
        outcome = harness.storage.put(&key, body) => {
            outcome?;
            return harness.expect_object(&key, new).await;
        }
        outcome = meanwhile => outcome.map_err(|error| error.context("during the put"))?,
    }
    let outcome = unchanged().await;
    outcome.map_err(|error| error.context("after the put was dropped"))
}

async fn a_reader_never_sees_part_of_a_new_object(harness: &Harness, folder: Key) -> Result<()> {
    let bytes = random_bytes(1, 2 << 20);
    for round in 0..3 {
        let (key, written) = (at(&folder, &round.to_string()), AtomicBool::new(false));
        let write = async {
            harness.put(&key, &bytes).await?;
            written.store(true, Ordering::Relaxed);
            Ok(())
        };
        let watch = async {
            while !written.load(Ordering::Relaxed) {
                match retrying(|| harness.read(&key, 0..u64::MAX)).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    found => same_bytes(format!("{key}, during its put,"), &found?, &bytes)?,
                }
                tokio::task::yield_now().await;
            }
            Result::<()>::Ok(())
        };
        try_join(write, watch).await?;
    }
    Ok(())
}

async fn a_read_gives_the_part_of_the_range_that_exists(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let ranges = [
        0..1,
        0..1000,
        1..999,
        999..1000,
        990..1010,
        500..u64::MAX,
        1000..1001,
        5000..6000,
    ];
    for size in [1000, 0] {
        let (key, bytes) = (at(&folder, &size.to_string()), random_bytes(1, size));
        harness.put(&key, &bytes).await?;
        for range in ranges.clone() {
            let within = |position: u64| position.min(size as u64) as usize;
            let expected = &bytes[within(range.start)..within(range.end)];
            let what = format!("the range {range:?} of {size} bytes");
            let found = harness.read(&key, range).await;
            let found = found.map_err(|error| error.context(&what))?;
            same_bytes(what, &found, expected)?;
        }
    }
    Ok(())
}

async fn a_missing_object_is_not_found(harness: &Harness, folder: Key) -> Result<()> {
    harness.put(&at(&folder, "object"), "1").await?;
    for path in ["missing", "obj", "missing/below", "object/below"] {
        harness.expect_missing(&at(&folder, path)).await?;
    }
    Ok(())
}

async fn a_folder_is_not_an_object(harness: &Harness, folder: Key) -> Result<()> {
    let (inner, key) = (at(&folder, "inner"), at(&folder, "inner/object"));
    harness.put(&key, "1").await?;
    harness.expect_missing(&inner).await?;
    harness.storage.delete(&inner).await?;
    harness.expect_object(&key, "1").await
}

async fn a_delete_removes_one_object_and_may_be_repeated(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let (key, sibling) = (at(&folder, "a/1"), at(&folder, "a/10"));
    harness.put(&key, "1").await?;
    harness.put(&sibling, "10").await?;
    for key in [&key, &key, &at(&folder, "never/there")] {
        harness.storage.delete(key).await?;
        harness.expect_missing(key).await?;
    }
    harness.expect_listing(&folder, &[&sibling]).await
}

async fn the_version_changes_with_the_bytes(harness: &Harness, folder: Key) -> Result<()> {
    let key = at(&folder, "object");
    let mut seen = Vec::new();
    for text in ["a", "b", "c", "d"] {
        harness.put(&key, text).await?;
        let (info, listed) = (
            harness.storage.stat(&key).await?,
            harness.list(&folder).await?,
        );
        ensure!(
            listed == [info.clone()],
            "stat gave {info:?}, and the listing {listed:?}"
        );
        if let Some(version) = info.version {
            ensure!(
                !seen.contains(&version),
                "different contents have the same version, {version:?}"
            );
            seen.push(version);
        }
    }
    Ok(())
}

/// A backend that removes empty folders can remove one that a put is about to use.
async fn puts_and_deletes_in_one_folder_do_not_disturb_each_other(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let put_and_delete = async |number: usize| {
        let key = at(&folder, &format!("a/b/{number}"));
        for _ in 0..5 {
            retrying(|| harness.put(&key, "1")).await?;
            harness.expect_object(&key, "1").await?;
            retrying(|| harness.storage.delete(&key)).await?;
        }
        Result::<()>::Ok(())
    };
    try_join_all((0..4).map(put_and_delete)).await?;
    harness.expect_listing(&folder, &[]).await
}
