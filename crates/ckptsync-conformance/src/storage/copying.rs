//! Cases for copies on the server. A backend that answers "unsupported" passes them.

use ckptsync_core::{ErrorKind, Key, Result, UploadPart};

use super::harness::Harness;
use crate::case::{Case, at, cases, ensure, random_bytes};
use crate::names::REQUIRED_NAMES;

pub(super) const CASES: &[Case<Harness>] = cases![
    a_copy_replaces_its_target_and_outlasts_its_source,
    a_copy_of_a_missing_object_fails_and_writes_nothing,
    copied_parts_are_taken_from_their_offsets,
];

async fn a_copy_replaces_its_target_and_outlasts_its_source(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let key = at(&folder, "copy");
    for name in REQUIRED_NAMES {
        let source = at(&at(&folder, "sources"), name);
        harness.put(&source, name).await?;
        match harness.storage.copy(&key, &harness.locate(&source)?).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(()),
            copied => copied?,
        }
        harness.put(&source, "changed").await?;
        harness.expect_object(&key, name).await?;
    }
    Ok(())
}

async fn a_copy_of_a_missing_object_fails_and_writes_nothing(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let (key, source) = (
        at(&folder, "copy"),
        harness.locate(&at(&folder, "missing"))?,
    );
    let copied = harness.storage.copy(&key, &source).await;
    ensure!(copied.is_err(), "the copy of {source} succeeded");
    harness.expect_missing(&key).await
}

async fn copied_parts_are_taken_from_their_offsets(harness: &Harness, folder: Key) -> Result<()> {
    let storage = &harness.storage;
    let Some(limits) = storage
        .capabilities()
        .multipart
        .filter(|it| it.copies_parts)
    else {
        return Ok(());
    };
    let (key, source) = (at(&folder, "copy"), at(&folder, "x#1 100%"));
    let size = limits.min_part_size.max(1000).min(limits.max_part_size);
    let bytes = random_bytes(1, size as usize + 1);
    harness.put(&source, &bytes).await?;
    let from = harness.locate(&source)?;
    let upload = storage.start_multipart_copy(&key, &from).await?;
    let mut receipts = Vec::new();
    for (index, offset, length) in [(0, 0, size), (1, size, 1)] {
        let part = UploadPart::new(index, offset);
        receipts.push(
            storage
                .copy_part(&key, &upload, part, &from, length)
                .await?,
        );
    }
    storage.complete_multipart(&key, &upload, &receipts).await?;
    harness.expect_object(&key, bytes).await
}
