//! An object becomes a local file.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use blake3::Hasher;
use bytes::Bytes;
use ckptsync_core::{Error, ErrorKind, Key, Result};
use futures::TryStreamExt;
use tokio::time::sleep;

use super::{Engine, PARTS_AT_ONCE, parts};
use crate::hash::{self, Hash, PartHash};
use crate::link::{Attempts, Pulse};
use crate::task::{blocking, in_parallel};

/// Bytes gathered before a trip to a blocking thread. A range holds no more than this in memory.
const BATCH: u64 = 1 << 20;

impl Engine {
    /// Reads an object of `size` bytes into a new file at `target`, or only hashes it. One of
    /// another size is [`ErrorKind::Damaged`]. A failure leaves the file for the caller to delete.
    pub async fn download(&self, key: &Key, size: u64, target: Option<&Path>) -> Result<Hash> {
        let target = target.map(Path::to_owned);
        let target =
            match blocking(move || target.map(|path| Target::create(path, size)).transpose()).await
            {
                // The disk may be too small only for a size that is wrong.
                Err(_) if self.stat(key).await?.size != size => {
                    return Err(self.damaged(key, &format!("does not have {size} bytes")));
                }
                target => target?,
            };
        let jobs = parts::ranges(size, parts::USUAL_SIZE).map(|range| {
            self.clone()
                .download_range(key.clone(), range, size, target.clone())
        });
        Ok(hash::join(in_parallel(jobs, PARTS_AT_ONCE).await?))
    }

    /// Reads an object into memory. One of more than `limit` bytes is [`ErrorKind::Damaged`].
    pub async fn read(&self, key: &Key, limit: u64) -> Result<Bytes> {
        let attempt = |pulse: Pulse| async move {
            let mut chunks = self.storage.read(key, 0..limit + 1).await?;
            let mut bytes = Vec::new();
            while let Some(chunk) = chunks.try_next().await? {
                pulse.beat(chunk.len(), Duration::ZERO);
                bytes.extend_from_slice(&chunk);
                if bytes.len() as u64 > limit {
                    return Err(self.damaged(key, &format!("has more than {limit} bytes")));
                }
            }
            Ok(bytes.into())
        };
        self.link
            .slow_request(self.action("read", key), Duration::ZERO, attempt)
            .await
    }

    async fn download_range(
        self,
        key: Key,
        range: Range<u64>,
        size: u64,
        target: Option<Arc<Target>>,
    ) -> Result<PartHash> {
        let _turn = self.link.throttle().lane().await;
        let _lane = self.lane(range.end - range.start).await;
        let mut sink = Sink {
            target,
            hasher: hash::part_hasher(range.start),
            written_to: range.start,
            received_to: range.start,
            batch: Vec::new(),
        };
        let mut attempts = Attempts::new(&self.link, self.action("read", &key));
        loop {
            let (pulse, resumed_at) = (Pulse::new(Duration::ZERO), sink.received_to);
            let attempt = self.receive(&key, range.end, size, &mut sink, &pulse);
            let Err(error) = attempts.watch(&pulse, attempt).await else {
                return Ok(PartHash::of(&sink.hasher, size));
            };
            if sink.received_to > resumed_at {
                attempts.made_headway();
            }
            attempts.pause_after(error).await?;
        }
    }

    /// Reads on from where `sink` has got to, so a broken connection loses nothing.
    async fn receive(
        &self,
        key: &Key,
        end: u64,
        size: u64,
        sink: &mut Sink,
        pulse: &Pulse,
    ) -> Result<()> {
        let wrong_size = |found| self.damaged(key, &format!("has {found} bytes, not {size}"));
        // Asking for one byte past the end shows an object that is too long.
        let wanted = sink.received_to..end.saturating_add(u64::from(end == size));
        if !wanted.is_empty() {
            let mut chunks = self.storage.read(key, wanted).await?;
            while let Some(chunk) = chunks.try_next().await? {
                if chunk.len() as u64 > end - sink.received_to {
                    return Err(wrong_size(self.storage.stat(key).await?.size));
                }
                let delay = self.link.throttle().book(chunk.len());
                pulse.beat(chunk.len(), delay);
                self.meter.add(chunk.len() as u64);
                sink.received_to += chunk.len() as u64;
                sink.batch.push(chunk);
                if sink.received_to - sink.written_to >= BATCH {
                    sink.flush().await?;
                }
                if !delay.is_zero() {
                    sleep(delay).await;
                }
            }
        }
        if sink.received_to == end {
            return sink.flush().await;
        }
        let found = self.storage.stat(key).await?.size;
        if found != size {
            return Err(wrong_size(found));
        }
        let message = format!(
            "cannot {}: the answer was cut short",
            self.action("read", key)
        );
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

/// Where one range goes.
struct Sink {
    target: Option<Arc<Target>>,
    hasher: Hasher,
    written_to: u64,
    received_to: u64,
    batch: Vec<Bytes>,
}

impl Sink {
    /// Changes `self` only when it has succeeded, since a time-out may drop it at the await.
    async fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        let (target, batch) = (self.target.clone(), self.batch.clone());
        let (mut hasher, offset) = (self.hasher.clone(), self.written_to);
        self.hasher = blocking(move || {
            for chunk in &batch {
                hasher.update(chunk);
            }
            if let Some(target) = target {
                target.write(&batch, offset)?;
            }
            Ok(hasher)
        })
        .await?;
        self.written_to = self.received_to;
        self.batch.clear();
        Ok(())
    }
}

struct Target {
    path: PathBuf,
    /// The kernel lets one thread write to a file at a time, and has the others spin. Here they
    /// sleep, which leaves their cores to the hashing.
    file: Mutex<File>,
}

impl Target {
    fn create(path: PathBuf, size: u64) -> Result<Arc<Self>> {
        let file = File::create_new(&path).map_err(|cause| Error::io("create", &path, cause))?;
        if size > BATCH && lacks_room(&file, size) {
            return Err(Error::io("make room for", &path, rustix::io::Errno::NOSPC));
        }
        let file = Mutex::new(file);
        Ok(Arc::new(Self { path, file }))
    }

    fn write(&self, chunks: &[Bytes], mut offset: u64) -> Result<()> {
        let file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        for chunk in chunks {
            file.write_all_at(chunk, offset)
                .map_err(|cause| Error::io("write", &self.path, cause))?;
            offset += chunk.len() as u64;
        }
        Ok(())
    }
}

/// Finds a full disk before the download. FUSE often reports no blocks at all.
fn lacks_room(file: &File, size: u64) -> bool {
    let space = rustix::fs::fstatvfs(file);
    space.is_ok_and(|space| {
        space.f_blocks > 0 && size > space.f_bfree.saturating_mul(space.f_frsize)
    })
}
