//! Cases which check that keys are stored unchanged.

use ckptsync_core::{ErrorKind, Key, Result};

use super::harness::Harness;
use crate::case::{Case, at, cases, check_independently};
use crate::names::{OPTIONAL_NAMES, REQUIRED_NAMES};

pub(super) const CASES: &[Case<Harness>] = cases![
    odd_names_are_stored_unchanged,
    awkward_names_are_stored_unchanged_or_refused,
];

async fn odd_names_are_stored_unchanged(harness: &Harness, folder: Key) -> Result<()> {
    let keys: Vec<Key> = REQUIRED_NAMES
        .iter()
        .map(|name| as_folder_and_object(&folder, name))
        .collect();
    for key in &keys {
        harness.put(key, key.name()).await?;
    }
    expect_exactly(harness, &folder, &keys).await
}

async fn awkward_names_are_stored_unchanged_or_refused(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let mut kept = Vec::new();
    for key in OPTIONAL_NAMES
        .iter()
        .map(|name| as_folder_and_object(&folder, name))
    {
        match harness.put(&key, key.name()).await {
            Ok(()) => kept.push(key),
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported) => {}
            Err(error) => return Err(error),
        }
    }
    expect_exactly(harness, &folder, &kept).await
}

/// Returns a key that uses `name` both for a folder and for the object in it.
fn as_folder_and_object(folder: &Key, name: &str) -> Key {
    at(&at(folder, name), name)
}

/// Checks that `folder` has exactly these objects, each containing its own name, and then deletes
/// them.
async fn expect_exactly(harness: &Harness, folder: &Key, keys: &[Key]) -> Result<()> {
    let all: Vec<&Key> = keys.iter().collect();
    harness.expect_listing(folder, &all).await?;
    for key in keys {
        harness.expect_object(key, key.name()).await?;
        let parent = key.parent().unwrap_or_default();
        harness.expect_listing(&parent, &[key]).await?;
        check_independently(harness.reader.as_deref(), key, key.name().as_bytes()).await?;
    }
    let (singly, together) = keys.split_at(keys.len() / 2);
    for key in singly {
        harness.storage.delete(key).await?;
    }
    harness.storage.delete_many(together).await?;
    harness.expect_listing(folder, &[]).await
}
