use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_conformance::{Failure, StorageSuite};
use ckptsync_core::{
    ByteStream, Capabilities, Error, ErrorKind, Key, MultipartLimits, ObjectInfo, ObjectStream,
    Payload, Result, Storage, UploadPart,
};
use futures::stream::{self, StreamExt};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    WritesInPlace,
    EscapesNames,
    TrimsNames,
    IgnoresRangeEnd,
    MissingIsOther,
    ListsOnePage,
    ListsByTextPrefix,
    ListsByPattern,
    ListsInAnyCase,
    VersionIsSize,
    DeletesByTextPrefix,
    JoinsPartsByArrival,
    AbortDeletesTheObject,
}

#[derive(Debug, Default)]
struct Memory {
    bug: Option<Bug>,
    objects: Mutex<BTreeMap<String, Bytes>>,
    /// The parts of each upload, in the order in which they arrived. An upload that has ended is
    /// `None`.
    uploads: Mutex<Vec<Option<Vec<Bytes>>>>,
}

impl Memory {
    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn name(&self, key: &Key) -> String {
        match self.bug {
            Some(Bug::EscapesNames) => key.as_str().replace('%', "%25"),
            Some(Bug::TrimsNames) => key.as_str().trim().to_owned(),
            _ => key.to_string(),
        }
    }

    fn get(&self, key: &Key) -> Result<Bytes> {
        let kind = match self.has(Bug::MissingIsOther) {
            true => ErrorKind::Other,
            false => ErrorKind::NotFound,
        };
        let found = self.objects.lock().unwrap().get(&self.name(key)).cloned();
        found.ok_or_else(|| Error::new(kind, format!("no {key}")))
    }

    fn set(&self, key: &Key, bytes: impl Into<Bytes>) {
        let mut objects = self.objects.lock().unwrap();
        objects.insert(self.name(key), bytes.into());
    }

    fn describe(&self, key: Key, bytes: &[u8]) -> ObjectInfo {
        let version = self
            .has(Bug::VersionIsSize)
            .then(|| bytes.len().to_string());
        ObjectInfo::new(key, bytes.len() as u64, version)
    }

    fn end_upload(&self, id: &str) -> Option<Vec<Bytes>> {
        self.uploads.lock().unwrap()[id.parse::<usize>().unwrap()].take()
    }
}

#[async_trait]
impl Storage for Memory {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_multipart(MultipartLimits::default())
    }

    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        let (mut chunks, mut received) = (body.chunks(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            received.extend_from_slice(&chunk);
            if self.has(Bug::WritesInPlace) {
                self.set(key, received.clone());
            }
        }
        self.set(key, received);
        Ok(())
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        let bytes = self.get(key)?;
        let within = |position: u64| position.min(bytes.len() as u64) as usize;
        let end = match self.has(Bug::IgnoresRangeEnd) {
            true => bytes.len(),
            false => within(range.end),
        };
        Ok(stream::iter([Ok(bytes.slice(within(range.start)..end))]).boxed())
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        Ok(self.describe(key.clone(), &self.get(key)?))
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        let bare = folder.is_root() || self.has(Bug::ListsByTextPrefix);
        let prefix = self.name(folder) + if bare { "" } else { "/" };
        let objects = self.objects.lock().unwrap();
        let fits = |(found, wanted): (char, char)| {
            found == wanted
                || (self.has(Bug::ListsByPattern) && wanted == '_')
                || (self.has(Bug::ListsInAnyCase) && found.eq_ignore_ascii_case(&wanted))
        };
        let is_below =
            |name: &str| name.len() >= prefix.len() && name.chars().zip(prefix.chars()).all(fits);
        let below = objects.iter().filter(|(name, _)| is_below(name));
        let page = if self.has(Bug::ListsOnePage) {
            1000
        } else {
            usize::MAX
        };
        let describe = |(name, bytes): (&String, &Bytes)| {
            Ok(self.describe(Key::new(name.replace("%25", "%"))?, bytes))
        };
        stream::iter(below.take(page).map(describe).collect::<Vec<_>>()).boxed()
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        let mut objects = self.objects.lock().unwrap();
        objects.remove(&self.name(key));
        if self.has(Bug::DeletesByTextPrefix) {
            objects.retain(|name, _| !name.starts_with(key.as_str()));
        }
        Ok(())
    }

    async fn start_multipart(&self, _: &Key) -> Result<String> {
        let mut uploads = self.uploads.lock().unwrap();
        uploads.push(Some(Vec::new()));
        Ok((uploads.len() - 1).to_string())
    }

    async fn put_part(&self, _: &Key, id: &str, _: UploadPart, body: Payload) -> Result<String> {
        let mut uploads = self.uploads.lock().unwrap();
        let parts = uploads[id.parse::<usize>().unwrap()].as_mut().unwrap();
        parts.push(body.bytes().clone());
        Ok((parts.len() - 1).to_string())
    }

    async fn complete_multipart(&self, key: &Key, id: &str, receipts: &[String]) -> Result<()> {
        let unknown = || Error::new(ErrorKind::NotFound, "no such upload");
        let mut parts = self.end_upload(id).ok_or_else(unknown)?;
        if !self.has(Bug::JoinsPartsByArrival) {
            let part = |receipt: &String| parts[receipt.parse::<usize>().unwrap()].clone();
            parts = receipts.iter().map(part).collect();
        }
        self.set(key, parts.concat());
        Ok(())
    }

    async fn abort_multipart(&self, key: &Key, id: &str) -> Result<()> {
        self.end_upload(id);
        if self.has(Bug::AbortDeletesTheObject) {
            self.delete(key).await?;
        }
        Ok(())
    }
}

async fn check(bug: Option<Bug>) -> Vec<Failure> {
    let memory = Arc::new(Memory {
        bug,
        ..Memory::default()
    });
    let suite = StorageSuite::new(memory.clone()).with_independent_reader(move |key| {
        let found = memory.objects.lock().unwrap().get(key.as_str()).cloned();
        async { found.map(Vec::from).ok_or(io::ErrorKind::NotFound.into()) }
    });
    suite.check().await
}

#[tokio::test]
async fn a_correct_storage_passes() {
    assert_eq!(check(None).await, []);
}

#[tokio::test]
async fn each_bug_in_a_storage_is_caught() {
    use Bug::*;
    let bugs = [
        (WritesInPlace, "an_unfinished_put_shows_nothing"),
        (EscapesNames, "odd_names_are_stored_unchanged"),
        (TrimsNames, "awkward_names_are_stored_unchanged_or_refused"),
        (
            IgnoresRangeEnd,
            "a_read_gives_the_part_of_the_range_that_exists",
        ),
        (MissingIsOther, "a_missing_object_is_not_found"),
        (
            ListsOnePage,
            "a_long_listing_is_complete_and_can_be_deleted",
        ),
        (
            ListsByTextPrefix,
            "a_listing_leaves_out_siblings_with_the_same_prefix",
        ),
        (ListsByPattern, "a_listing_takes_its_folder_literally"),
        (ListsInAnyCase, "a_listing_takes_its_folder_literally"),
        (VersionIsSize, "the_version_changes_with_the_bytes"),
        (DeletesByTextPrefix, "a_folder_is_not_an_object"),
        (
            JoinsPartsByArrival,
            "parts_join_in_the_order_of_their_numbers",
        ),
        (
            AbortDeletesTheObject,
            "an_aborted_upload_leaves_the_old_object",
        ),
    ];
    for (bug, case) in bugs {
        crate::assert_caught(bug, case, &check(Some(bug)).await);
    }
}

#[tokio::test]
#[should_panic(
    expected = "the_version_changes_with_the_bytes: different contents have the same version"
)]
async fn run_panics_with_the_case_and_the_reason() {
    let memory = Memory {
        bug: Some(Bug::VersionIsSize),
        ..Memory::default()
    };
    StorageSuite::new(Arc::new(memory)).run().await;
}
