//! Cases for listings, which ckptsync relies on to be complete and exact.

use ckptsync_core::{Key, Result};
use futures::future::try_join_all;

use super::harness::Harness;
use crate::case::{Case, at, cases, random_bytes, retrying, same_items};

/// The first two cases list the root, so they must run before anything else is written.
pub(super) const CASES: &[Case<Harness>] = cases![
    a_fresh_location_is_empty,
    a_listing_gives_full_keys_and_sizes_at_any_depth,
    a_listing_leaves_out_siblings_with_the_same_prefix,
    a_listing_takes_its_folder_literally,
    only_the_folders_directly_below_are_listed_as_folders,
    a_long_listing_is_complete_and_can_be_deleted,
];

async fn a_fresh_location_is_empty(harness: &Harness, folder: Key) -> Result<()> {
    harness.expect_listing(&Key::root(), &[]).await?;
    harness.expect_listing(&folder, &[]).await
}

async fn a_listing_gives_full_keys_and_sizes_at_any_depth(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let mut objects = vec![
        (at(&folder, "empty"), 0),
        (at(&folder, "a/one"), 1),
        (at(&folder, "a/b/c/d/deep"), 300),
        (at(&Key::root(), "top"), 2),
    ];
    for (key, size) in &objects {
        harness.put(key, random_bytes(1, *size)).await?;
    }
    for folder in [Key::root(), folder.clone(), at(&folder, "a/b")] {
        objects.retain(|(key, _)| key.strip_prefix(&folder).is_some());
        let listed = harness.list(&folder).await?.into_iter();
        let found = listed.map(|info| (info.key, info.size as usize)).collect();
        same_items(format!("the listing of {folder}/"), found, objects.clone())?;
    }
    Ok(())
}

async fn a_listing_leaves_out_siblings_with_the_same_prefix(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let keys = ["run-7/a", "run-70/a", "run-7.json"].map(|path| at(&folder, path));
    for key in &keys {
        harness.put(key, "1").await?;
    }
    let run = at(&folder, "run-7");
    harness.expect_listing(&run, &[&keys[0]]).await?;
    harness.expect_listing(&at(&folder, "run"), &[]).await?;
    // Listing an object as if it were a folder gives nothing.
    harness.expect_listing(&keys[2], &[]).await
}

/// A backend that lists with SQL's `LIKE`, a glob or a regular expression would match a sibling of
/// one of these names.
async fn a_listing_takes_its_folder_literally(harness: &Harness, folder: Key) -> Result<()> {
    let names = ["a-b", "a_b", "a%b", "a?b", "a*b", "a.b", "a[-]b"];
    let [folders, keys] =
        ["", "/1"].map(|end| names.map(|name| at(&folder, &format!("{name}{end}"))));
    for key in &keys {
        harness.put(key, "1").await?;
    }
    for (folder, key) in folders.iter().zip(&keys) {
        harness.expect_listing(folder, &[key]).await?;
    }
    // A store may ignore case, but then it must do so in `stat` as well as in listings.
    match harness.storage.stat(&at(&folder, "A-B/1")).await {
        Ok(_) => Ok(()),
        Err(_) => harness.expect_listing(&at(&folder, "A-B"), &[]).await,
    }
}

async fn only_the_folders_directly_below_are_listed_as_folders(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    for path in [
        "runs/a/1",
        "runs/a/b/2",
        "runs/c d%/e/3",
        "runs/object",
        "runs-2/f/4",
    ] {
        harness.put(&at(&folder, path), "1").await?;
    }
    let cases: [(&str, &[&str]); 3] = [
        ("runs", &["runs/a", "runs/c d%"]),
        ("runs/object", &[]),
        ("missing", &[]),
    ];
    for (path, expected) in cases {
        let found = harness.storage.list_folders(&at(&folder, path)).await?;
        let expected = expected.iter().map(|it| at(&folder, it)).collect();
        same_items(format!("the folders in {folder}/{path}"), found, expected)?;
    }
    Ok(())
}

async fn a_long_listing_is_complete_and_can_be_deleted(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let kept = at(&folder, "kept");
    harness.put(&kept, "1").await?;
    let numbered = |number: usize| at(&folder, &number.to_string());
    let mut keys: Vec<Key> = (0..harness.long_listing).map(numbered).collect();
    for batch in keys.chunks(16) {
        let put = |key| retrying(move || harness.put(key, "1"));
        try_join_all(batch.iter().map(put)).await?;
    }
    let all: Vec<&Key> = keys.iter().chain([&kept]).collect();
    harness.expect_listing(&folder, &all).await?;

    keys.push(at(&folder, "missing"));
    harness.storage.delete_many(&keys).await?;
    harness.storage.delete_many(&[]).await?;
    harness.expect_listing(&folder, &[&kept]).await
}
