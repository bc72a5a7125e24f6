//! Downloads an object into a local file.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ckptsync_core::{Key, Result};

use super::parts;
use super::receive::Extent;
use super::requests::{Engine, with_permit};
use super::sink::{BATCH, Sink, Target};
use crate::concurrency::run_jobs;
use crate::damage::damaged;
use crate::digest::Digest;
use crate::hash::{Hash, PartHash};
use crate::task::blocking;

/// A connection is idle for a round trip before each range, so a file that has enough bytes to keep
/// many connections busy is read in longer ranges.
const LONG_RANGE: u64 = 2 * parts::USUAL_SIZE;
/// The smallest such file.
const VERY_LARGE: u64 = 16 * LONG_RANGE;

impl Engine {
    /// Reads an object of `size` bytes into a new file at `target`, and returns its hash. Without a
    /// target it only hashes. An object of another size is `ErrorKind::Damaged`. After a failure
    /// the caller must delete the file.
    pub async fn download(&self, key: &Key, size: u64, target: Option<&Path>) -> Result<Hash> {
        let target = target.map(|path| Target::new(path.to_owned(), false));
        Ok(self
            .download_to(key, size, range_size(size), target)
            .await?
            .hash)
    }

    /// Reads an object of `size` bytes, only to hash it. Its blocks have the usual size of a part.
    pub async fn digest(&self, key: &Key, size: u64) -> Result<Digest> {
        self.download_to(key, size, parts::USUAL_SIZE, None).await
    }

    /// Like [`Self::download`], into the file that an interrupted download has left. What seems to
    /// have arrived is hashed instead of fetched, so the caller must check the result.
    pub(crate) async fn resume_download(&self, key: &Key, size: u64, path: &Path) -> Result<Hash> {
        let target = Target::new(path.to_owned(), true);
        Ok(self
            .download_to(key, size, range_size(size), Some(target))
            .await?
            .hash)
    }

    async fn download_to(
        &self,
        key: &Key,
        size: u64,
        range_size: u64,
        target: Option<Arc<Target>>,
    ) -> Result<Digest> {
        if let Some(target) = target.clone().filter(|_| size > BATCH)
            && let Err(error) = blocking(move || target.check_free_space(size)).await
        {
            // If `size` is wrong, the real problem is damage and not a full disk.
            if self.stat(key).await?.size != size {
                let fault = format!("does not have {size} bytes");
                return Err(damaged(&self.location, key, &fault));
            }
            return Err(error);
        }
        let fetch = |range| {
            self.clone()
                .download_range(key.clone(), range, size, target.clone())
        };
        if size <= parts::USUAL_SIZE {
            let hash = with_permit(&self.parts, size, fetch(0..size)).await?;
            return Ok(Digest::of(vec![hash], size));
        }
        let ranges = parts::ranges(size, range_size);
        let jobs = ranges.map(|range| (range.end - range.start, fetch(range)));
        // With a nearby server, more connections would only crowd the CPU's cache. Under a bandwidth
        // limit, each would wait longer for its turn.
        let wants_many = self.context.is_distant() && self.context.bwlimit().is_none();
        let limiter = match range_size == LONG_RANGE && wants_many {
            true => &self.long_ranges,
            false => &self.parts,
        };
        let hashes = run_jobs(limiter, jobs, usize::MAX).await?;
        Ok(Digest::of(hashes, range_size))
    }

    async fn download_range(
        self,
        key: Key,
        range: Range<u64>,
        size: u64,
        target: Option<Arc<Target>>,
    ) -> Result<PartHash> {
        // We hold one batch, and about as much again waits in the backend's own buffers.
        let held = (range.end - range.start).min(2 * BATCH);
        let _reservation = self.context.buffers().reserve(held as usize).await?;
        let mut sink = Sink::new(target, range.clone());
        self.meter.add_reused(sink.skip_written().await?);
        let extent = Extent::Exact {
            range: &range,
            size,
        };
        self.receive(&key, extent, &mut sink).await?;
        Ok(sink.hash(size))
    }
}

fn range_size(file_size: u64) -> u64 {
    match file_size {
        VERY_LARGE.. => LONG_RANGE,
        _ => parts::USUAL_SIZE,
    }
}
