//! Keys are stored as they are.

use ckptsync_core::{ErrorKind, Key, Result};

use super::StorageSuite;
use crate::case::{Case, at, cases, check_independently};
use crate::names::{AWKWARD, ODD};

pub(super) const CASES: &[Case<StorageSuite>] = cases![
    odd_names_are_stored_unchanged,
    awkward_names_are_stored_unchanged_or_refused,
];

async fn odd_names_are_stored_unchanged(suite: &StorageSuite, folder: Key) -> Result<()> {
    let keys: Vec<Key> = ODD.iter().map(|name| twice(&folder, name)).collect();
    for key in &keys {
        suite.put(key, key.name()).await?;
    }
    expect_exactly(suite, &folder, &keys).await
}

async fn awkward_names_are_stored_unchanged_or_refused(
    suite: &StorageSuite,
    folder: Key,
) -> Result<()> {
    let mut kept = Vec::new();
    for key in AWKWARD.iter().map(|name| twice(&folder, name)) {
        match suite.put(&key, key.name()).await {
            Ok(()) => kept.push(key),
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported) => {}
            Err(error) => return Err(error),
        }
    }
    expect_exactly(suite, &folder, &kept).await
}

/// Uses the name for a folder and for an object.
fn twice(folder: &Key, name: &str) -> Key {
    at(&at(folder, name), name)
}

/// Each object holds its own name. All are deleted on the way.
async fn expect_exactly(suite: &StorageSuite, folder: &Key, keys: &[Key]) -> Result<()> {
    let all: Vec<&Key> = keys.iter().collect();
    suite.expect_listing(folder, &all).await?;
    for key in keys {
        suite.expect_object(key, key.name()).await?;
        let parent = key.parent().unwrap_or_default();
        suite.expect_listing(&parent, &[key]).await?;
        check_independently(suite.reader.as_deref(), key, key.name().as_bytes()).await?;
    }
    let (singly, together) = keys.split_at(keys.len() / 2);
    for key in singly {
        suite.storage.delete(key).await?;
    }
    suite.storage.delete_many(together).await?;
    suite.expect_listing(folder, &[]).await
}
