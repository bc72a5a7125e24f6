//! Cases for multipart uploads.

use bytes::Bytes;
use ckptsync_core::{ErrorKind, Key, Payload, Result, UploadPart};
use futures::future::try_join_all;

use super::harness::{Harness, stalling_body};
use crate::case::{Case, at, cases, fails_with, random_bytes};
use crate::names::REQUIRED_NAMES;

pub(super) const CASES: &[Case<Harness>] = cases![
    parts_join_in_the_order_of_their_numbers,
    an_upload_shows_nothing_until_it_is_completed,
    a_part_may_be_sent_again,
    an_aborted_upload_leaves_the_old_object,
    a_completed_object_survives_an_abort_and_a_second_completion,
    two_uploads_of_one_key_stay_apart,
];

/// A part of this size has several chunks, so it can stall halfway.
const PREFERRED_PART_SIZE: u64 = 600_000;

struct Upload<'a> {
    harness: &'a Harness,
    key: &'a Key,
    id: String,
    parts: Vec<Bytes>,
    in_order: bool,
}

impl<'a> Upload<'a> {
    /// Starts an upload of `count` parts, of which the last is short.
    async fn start(harness: &'a Harness, key: &'a Key, seed: u64, count: u64) -> Result<Self> {
        let limits = harness.storage.capabilities().multipart.unwrap_or_default();
        let (min, max) = (limits.min_part_size, limits.max_part_size);
        let size = PREFERRED_PART_SIZE.max(min).min(max) as usize;
        let count = count.min(limits.max_parts) as usize;
        let bytes = random_bytes(seed, size * (count - 1) + size.min(17));
        Ok(Self {
            harness,
            key,
            id: harness.storage.start_multipart(key).await?,
            parts: bytes
                .chunks(size)
                .map(|part| bytes.slice_ref(part))
                .collect(),
            in_order: limits.in_order,
        })
    }

    async fn send_body(&self, index: usize, body: Payload) -> Result<String> {
        let part = UploadPart::new(index, (index * self.parts[0].len()) as u64);
        let storage = &self.harness.storage;
        storage.put_part(self.key, &self.id, part, body).await
    }

    async fn send(&self, index: usize) -> Result<String> {
        self.send_body(index, self.parts[index].clone().into())
            .await
    }

    /// Sends the last part first, and then the others at once, if the backend allows it.
    async fn send_all(&self) -> Result<Vec<String>> {
        let last = self.parts.len() - 1;
        if !self.in_order {
            let receipt = self.send(last).await?;
            let others = try_join_all((0..last).rev().map(|index| self.send(index))).await?;
            return Ok(others.into_iter().rev().chain([receipt]).collect());
        }
        let mut receipts = Vec::new();
        for index in 0..=last {
            receipts.push(self.send(index).await?);
        }
        Ok(receipts)
    }

    async fn complete(&self, receipts: &[String]) -> Result<()> {
        let storage = &self.harness.storage;
        storage
            .complete_multipart(self.key, &self.id, receipts)
            .await
    }

    async fn abort(&self) -> Result<()> {
        self.harness
            .storage
            .abort_multipart(self.key, &self.id)
            .await
    }

    async fn expect_stored(&self) -> Result<()> {
        self.harness
            .expect_object(self.key, self.parts.concat())
            .await
    }
}

async fn parts_join_in_the_order_of_their_numbers(harness: &Harness, folder: Key) -> Result<()> {
    let key = at(&at(&folder, REQUIRED_NAMES[0]), "x#1 100%");
    let upload = Upload::start(harness, &key, 1, 3).await?;
    upload.complete(&upload.send_all().await?).await?;
    upload.expect_stored().await?;
    harness.expect_listing(&folder, &[&key]).await
}

async fn an_upload_shows_nothing_until_it_is_completed(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let key = at(&folder, "object");
    let before = harness.list(&Key::root()).await?;
    let upload = Upload::start(harness, &key, 1, 2).await?;
    let receipts = upload.send_all().await?;
    harness.expect_missing(&key).await?;
    // A backend may keep its parts anywhere, so check the whole location.
    let keys: Vec<&Key> = before.iter().map(|info| &info.key).collect();
    harness.expect_listing(&Key::root(), &keys).await?;
    upload.complete(&receipts).await?;
    upload.expect_stored().await
}

/// ckptsync drops a part that stalls, and cannot know whether the backend had stored it.
async fn a_part_may_be_sent_again(harness: &Harness, folder: Key) -> Result<()> {
    let key = at(&folder, "object");
    let upload = Upload::start(harness, &key, 1, 3).await?;
    let mut receipts = Vec::new();
    for (index, part) in upload.parts.iter().enumerate() {
        let (body, has_stalled) = stalling_body(part.clone());
        tokio::select! {
            outcome = upload.send_body(index, body) => drop(outcome?),
            () = has_stalled => {}
        }
        upload.send(index).await?;
        receipts.push(upload.send(index).await?);
    }
    upload.complete(&receipts).await?;
    upload.expect_stored().await
}

async fn an_aborted_upload_leaves_the_old_object(harness: &Harness, folder: Key) -> Result<()> {
    let key = at(&folder, "object");
    harness.put(&key, "old").await?;
    let upload = Upload::start(harness, &key, 1, 2).await?;
    let receipts = upload.send_all().await?;
    harness.expect_object(&key, "old").await?;
    upload.abort().await?;
    upload.abort().await?;
    // This may fail with any error, as long as it does not create the object.
    let _ = upload.complete(&receipts).await;
    harness.expect_object(&key, "old").await?;
    harness.expect_listing(&folder, &[&key]).await
}

async fn a_completed_object_survives_an_abort_and_a_second_completion(
    harness: &Harness,
    folder: Key,
) -> Result<()> {
    let key = at(&folder, "object");
    harness.put(&key, "old").await?;
    let upload = Upload::start(harness, &key, 1, 1).await?;
    let receipts = upload.send_all().await?;
    upload.complete(&receipts).await?;
    if let again @ Err(_) = upload.complete(&receipts).await {
        fails_with(ErrorKind::NotFound, "a second completion", again)?;
    }
    upload.abort().await?;
    upload.expect_stored().await
}

async fn two_uploads_of_one_key_stay_apart(harness: &Harness, folder: Key) -> Result<()> {
    let key = at(&folder, "object");
    let first = Upload::start(harness, &key, 1, 2).await?;
    let second = Upload::start(harness, &key, 2, 2).await?;
    let receipts = first.send_all().await?;
    second.send_all().await?;
    second.abort().await?;
    first.complete(&receipts).await?;
    first.expect_stored().await
}
