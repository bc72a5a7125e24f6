//! A store in memory that answers after 30 ms, and records each request as S3 would count it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use ckptsync_core::{
    ByteStream, Error, ErrorKind, Key, ObjectInfo, ObjectStream, Payload, Result, Storage,
};
use futures::{StreamExt, TryStreamExt, stream};

const LATENCY: Duration = Duration::from_millis(30);
/// The most keys in one page of a listing, and in one bulk delete.
const PAGE: usize = 1000;

#[derive(Debug, Default)]
pub struct Bucket {
    objects: BTreeMap<String, Bytes>,
    pub requests: Vec<Request>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub time: Instant,
    pub rank: u32,
    pub verb: Verb,
    pub key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Read,
    Put,
    /// A bulk delete is recorded once for each key, because S3's rate limit counts it that way.
    Delete,
}

/// One node's connection to the bucket.
#[derive(Debug)]
pub struct Connection {
    pub bucket: Arc<Mutex<Bucket>>,
    pub rank: u32,
}

impl Connection {
    async fn request(&self, verb: Verb, keys: &[Key]) -> MutexGuard<'_, Bucket> {
        tokio::time::sleep(LATENCY).await;
        let mut bucket = self.bucket.lock().expect("no earlier panic");
        bucket.requests.extend(keys.iter().map(|key| Request {
            time: Instant::now(),
            rank: self.rank,
            verb,
            key: key.clone(),
        }));
        bucket
    }

    async fn get(&self, key: &Key) -> Result<Bytes> {
        let bucket = self.request(Verb::Read, std::slice::from_ref(key)).await;
        let bytes = bucket.objects.get(key.as_str()).cloned();
        bytes.ok_or_else(|| Error::new(ErrorKind::NotFound, "no such object"))
    }

    async fn page(&self, folder: &Key, after: &str) -> Result<Vec<ObjectInfo>> {
        let bucket = self.request(Verb::Read, std::slice::from_ref(folder)).await;
        let start = match folder.is_root() {
            true => String::new(),
            false => format!("{folder}/"),
        };
        let rest = bucket.objects.range(start.as_str().max(after).to_owned()..);
        rest.take_while(|(key, _)| key.starts_with(&start))
            .filter(|(key, _)| *key != after)
            .take(PAGE)
            .map(|(key, bytes)| Ok(ObjectInfo::new(Key::new(key)?, bytes.len() as u64, None)))
            .collect()
    }
}

#[async_trait]
impl Storage for Connection {
    async fn put(&self, key: &Key, body: Payload) -> Result<()> {
        let mut bucket = self.request(Verb::Put, std::slice::from_ref(key)).await;
        let bytes = Bytes::copy_from_slice(body.bytes());
        bucket.objects.insert(key.to_string(), bytes);
        Ok(())
    }

    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream> {
        let bytes = self.get(key).await?;
        let clip = |offset: u64| offset.min(bytes.len() as u64) as usize;
        Ok(stream::iter([Ok(bytes.slice(clip(range.start)..clip(range.end)))]).boxed())
    }

    async fn stat(&self, key: &Key) -> Result<ObjectInfo> {
        let size = self.get(key).await?.len() as u64;
        Ok(ObjectInfo::new(key.clone(), size, None))
    }

    fn list(&self, folder: &Key) -> ObjectStream<'_> {
        let start = (folder.clone(), Some(String::new()));
        let pages = stream::try_unfold(start, move |(folder, after)| async move {
            let Some(after) = after else {
                return Result::<_>::Ok(None);
            };
            let page = self.page(&folder, &after).await?;
            let next = page.get(PAGE - 1).map(|last| last.key.to_string());
            Ok(Some((stream::iter(page).map(Ok), (folder, next))))
        });
        pages.try_flatten().boxed()
    }

    async fn delete(&self, key: &Key) -> Result<()> {
        self.delete_many(std::slice::from_ref(key)).await
    }

    async fn delete_many(&self, keys: &[Key]) -> Result<()> {
        for keys in keys.chunks(PAGE) {
            let mut bucket = self.request(Verb::Delete, keys).await;
            for key in keys {
                bucket.objects.remove(key.as_str());
            }
        }
        Ok(())
    }
}
