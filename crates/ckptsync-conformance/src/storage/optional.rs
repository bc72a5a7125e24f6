//! Create-if-absent and copying.

use ckptsync_core::{ErrorKind, Key, Result};
use futures::future::join_all;

use super::StorageSuite;
use crate::case::{Case, at, cases, ensure, fails_with, noise, retrying};
use crate::names::ODD;

pub(super) const PUT_IF_ABSENT: &[Case<StorageSuite>] = cases![
    create_if_absent_never_replaces,
    of_racing_creates_exactly_one_succeeds,
];

pub(super) const COPY: &[Case<StorageSuite>] = cases![
    a_copy_replaces_its_target_and_outlives_its_source,
    a_copy_of_a_missing_object_fails,
    odd_names_can_be_copied,
];

async fn create_if_absent_never_replaces(suite: &StorageSuite, folder: Key) -> Result<()> {
    let key = at(&folder, "a/object");
    let create = |text: &'static str| suite.storage.put_if_absent(&key, text.into());
    create("first").await?;
    let again = create("second").await;
    fails_with(ErrorKind::AlreadyExists, "a second create", again)?;
    suite.expect_object(&key, "first").await?;
    suite.expect_listing(&folder, &[&key]).await?;

    suite.storage.delete(&key).await?;
    create("third").await?;
    suite.expect_object(&key, "third").await
}

async fn of_racing_creates_exactly_one_succeeds(suite: &StorageSuite, folder: Key) -> Result<()> {
    for round in 0..5 {
        let key = &at(&folder, &round.to_string());
        let create =
            |racer| retrying(move || suite.storage.put_if_absent(key, noise(racer, 99).into()));
        let mut winners = Vec::new();
        for (racer, outcome) in (0..).zip(join_all((0..8).map(create)).await) {
            match outcome {
                Ok(()) => winners.push(racer),
                lost => fails_with(ErrorKind::AlreadyExists, "a create that lost", lost)?,
            }
        }
        ensure!(winners.len() == 1, "{} of 8 succeeded", winners.len());
        suite.expect_object(key, noise(winners[0], 99)).await?;
    }
    Ok(())
}

async fn a_copy_replaces_its_target_and_outlives_its_source(
    suite: &StorageSuite,
    folder: Key,
) -> Result<()> {
    let (from, to) = (at(&folder, "from"), at(&folder, "new/folder/to"));
    for bytes in [noise(1, 300_000), noise(2, 10), noise(3, 0)] {
        suite.put(&from, &bytes).await?;
        suite.storage.copy(&from, &to).await?;
        suite.expect_object(&from, &bytes).await?;
        suite.put(&from, "changed").await?;
        suite.expect_object(&to, &bytes).await?;
    }
    suite.storage.delete(&from).await?;
    suite.expect_listing(&folder, &[&to]).await
}

async fn a_copy_of_a_missing_object_fails(suite: &StorageSuite, folder: Key) -> Result<()> {
    let to = at(&folder, "to");
    suite.put(&to, "old").await?;
    let copied = suite.storage.copy(&at(&folder, "missing"), &to).await;
    ensure!(copied.is_err(), "the copy succeeded");
    suite.expect_object(&to, "old").await
}

async fn odd_names_can_be_copied(suite: &StorageSuite, folder: Key) -> Result<()> {
    for name in ODD {
        let [from, to] = ["from", "to"].map(|side| at(&at(&folder, side), name));
        suite.put(&from, name).await?;
        suite.storage.copy(&from, &to).await?;
        suite.expect_object(&to, name).await?;
    }
    Ok(())
}
