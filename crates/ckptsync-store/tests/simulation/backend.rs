//! The simulated bucket as each kind of backend.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_core::{
    ByteStream, Capabilities, Error, ErrorKind, Key, MultipartLimits, ObjectInfo, ObjectStream,
    Payload, Result, Storage, SyncCapabilities, SyncClient, SyncOptions, UploadPart,
};
use ckptsync_tree::{create_parents, walk};
use futures::{StreamExt, TryStreamExt, stream};

use crate::bucket::Bucket;
use crate::world::{Process, Side};

/// Long enough that only the caller's time-out can end the request.
const FOR_EVER: Duration = Duration::from_hours(24 * 1000);
/// Pages are short, so that the store can change during a listing.
const PAGE: usize = 4;

#[derive(Debug)]
pub struct Simulated {
    pub process: Arc<Process>,
    pub side: Side,
}

fn missing() -> Error {
    Error::new(ErrorKind::NotFound, "no such object")
}

fn get(bucket: &Bucket, key: &Key) -> Result<Bytes> {
    bucket
        .objects
        .get(key.as_str())
        .cloned()
        .ok_or_else(missing)
}

fn below(bucket: &Bucket, folder: &Key) -> Vec<(Key, Bytes)> {
    let start = if folder.is_root() {
        String::new()
    } else {
        format!("{folder}/")
    };
    let inside = bucket
        .objects
        .range(start.clone()..)
        .take_while(|(key, _)| key.starts_with(&start));
    inside
        .map(|(key, bytes)| (Key::new(key).unwrap(), bytes.clone()))
        .collect()
}

impl Simulated {
    async fn request<T>(
        &self,
        what: String,
        hang: Duration,
        effect: impl FnOnce(&mut Bucket) -> Result<T>,
    ) -> Result<T> {
        self.process.request(self.side, what, hang, effect).await
    }

    async fn change(&self, key: &Key, bytes: Option<Bytes>, hang: Duration) -> Result<()> {
        let what = format!("{} {key}", if bytes.is_some() { "put" } else { "delete" });
        let effect = |bucket: &mut Bucket| {
            bucket.change(key.as_str(), bytes);
            Ok(())
        };
        self.request(what, hang, effect).await
    }
}

#[async_trait]
impl Storage for Simulated {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_multipart(MultipartLimits::default().with_part_size(1024, 1024))
    }

    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        self.change(key, Some(body.bytes().to_vec().into()), FOR_EVER)
            .await
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        let bytes = self
            .request(format!("read {key}"), FOR_EVER, |bucket| get(bucket, key))
            .await?;
        let clip = |offset: u64| bytes.len().min(offset as usize);
        Ok(stream::iter([Ok(bytes.slice(clip(range.start)..clip(range.end)))]).boxed())
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        let bytes = self
            .request(format!("stat {key}"), FOR_EVER, |bucket| get(bucket, key))
            .await?;
        Ok(ObjectInfo::new(key.clone(), bytes.len() as u64, None))
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        let pages = stream::try_unfold(
            (folder.clone(), Some(Key::root())),
            move |(folder, after)| async move {
                let Some(after) = after else {
                    return Ok(None);
                };
                let all = self
                    .request(format!("list {folder}"), FOR_EVER, |bucket| {
                        Ok(below(bucket, &folder))
                    })
                    .await?;
                let page: Vec<_> = all
                    .into_iter()
                    .filter(|(key, _)| *key > after)
                    .take(PAGE)
                    .collect();
                let next = page.get(PAGE - 1).map(|(key, _)| key.clone());
                let infos = page
                    .into_iter()
                    .map(|(key, bytes)| Ok(ObjectInfo::new(key, bytes.len() as u64, None)));
                Ok::<_, Error>(Some((stream::iter(infos), (folder, next))))
            },
        );
        pages.try_flatten().boxed()
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.change(key, None, FOR_EVER).await
    }

    async fn start_multipart(&self, key: &Key) -> Result<String> {
        let start = |bucket: &mut Bucket| {
            let upload = format!("{key} {:?}", self.process.world.start.elapsed());
            bucket.uploads.insert(upload.clone(), Default::default());
            Ok(upload)
        };
        self.request(format!("start {key}"), FOR_EVER, start).await
    }

    async fn put_part(
        &self,
        key: &Key,
        upload: &str,
        part: UploadPart,
        body: Payload,
    ) -> Result<String> {
        let add = |bucket: &mut Bucket| {
            let parts = bucket.uploads.get_mut(upload).ok_or_else(missing)?;
            parts.insert(part.index, body.bytes().to_vec().into());
            Ok(String::new())
        };
        self.request(format!("part {} {key}", part.index), FOR_EVER, add)
            .await
    }

    async fn complete_multipart(
        &self,
        key: &Key,
        upload: &str,
        _receipts: &[String],
    ) -> Result<()> {
        let join = |bucket: &mut Bucket| {
            let parts = bucket.uploads.remove(upload).ok_or_else(missing)?;
            bucket.change(key.as_str(), Some(parts.into_values().flatten().collect()));
            Ok(())
        };
        self.request(format!("complete {key}"), FOR_EVER, join)
            .await
    }

    async fn abort_multipart(&self, key: &Key, upload: &str) -> Result<()> {
        let abort = |bucket: &mut Bucket| {
            bucket.uploads.remove(upload);
            Ok(())
        };
        self.request(format!("abort {key}"), FOR_EVER, abort).await
    }
}

/// Like `cp -r` and `rm -r`: a new file shows half-written, and an absent folder is just an error.
#[async_trait]
impl SyncClient for Simulated {
    fn capabilities(&self) -> SyncCapabilities {
        SyncCapabilities::default().with_delete()
    }

    async fn sync_up(&self, local: &Path, remote: &Key, options: &SyncOptions) -> Result<()> {
        for file in walk(local, &Key::root(), |_| false)
            .complete()?
            .iter()
            .filter(|entry| entry.is_file())
        {
            let (key, bytes) = (
                remote.join(&file.path),
                Bytes::from(fs::read(local.join(&file.path)).unwrap()),
            );
            let tear = |bucket: &mut Bucket| {
                if !bucket.objects.contains_key(key.as_str()) {
                    bucket.change(key.as_str(), Some(bytes.slice(..bytes.len() / 2)));
                }
                Ok(())
            };
            self.request(format!("begin {key}"), options.timeout, tear)
                .await?;
            self.change(&key, Some(bytes), options.timeout).await?;
        }
        Ok(())
    }

    async fn sync_down(&self, remote: &Key, local: &Path, options: &SyncOptions) -> Result<()> {
        for (key, bytes) in self.existing(remote, options).await? {
            let path = key.strip_prefix(remote).unwrap();
            create_parents(local, &path)?;
            fs::write(local.join(path), bytes).unwrap();
        }
        Ok(())
    }

    async fn delete(&self, remote: &Key, options: &SyncOptions) -> Result<()> {
        for (key, _) in self.existing(remote, options).await? {
            self.change(&key, None, options.timeout).await?;
        }
        Ok(())
    }
}

impl Simulated {
    async fn existing(&self, folder: &Key, options: &SyncOptions) -> Result<Vec<(Key, Bytes)>> {
        let objects = self
            .request(format!("fetch {folder}"), options.timeout, |bucket| {
                Ok(below(bucket, folder))
            })
            .await?;
        if objects.is_empty() {
            Err(Error::new(ErrorKind::Unavailable, "exit status 1"))
        } else {
            Ok(objects)
        }
    }
}
