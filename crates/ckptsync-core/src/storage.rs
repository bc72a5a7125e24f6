use std::fmt::Debug;
use std::ops::Range;
use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryFutureExt;
use futures::stream::BoxStream;

use crate::{Error, ErrorKind, Key, Payload, Result, batch};

/// The bytes of an object, in order.
pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// The objects below a folder, in any order.
pub type ObjectStream<'a> = BoxStream<'a, Result<ObjectInfo>>;

/// A backend that moves single objects.
///
/// Each method makes one attempt. ckptsync retries whatever fails with [`ErrorKind::Unavailable`],
/// and drops a call that makes no progress, so a backend needs neither retries nor time-outs.
/// A write that has returned must be durable, and visible to every later read and listing.
#[async_trait]
pub trait Storage: Debug + Send + Sync {
    /// Which optional methods work, and within what limits.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// The folder on this machine that holds the objects, if there is one. ckptsync refuses to copy
    /// a folder into itself.
    fn local_folder(&self) -> Option<&Path> {
        None
    }

    /// Writes an object or replaces it. Readers see the old object or the new one, never a part.
    async fn put(&self, key: &Key, body: Payload) -> Result<()>;

    /// Reads the part of `range` that the object has, which is nothing if the range starts at or
    /// past its end. The range is never empty, and may end at `u64::MAX`. A missing object is
    /// [`ErrorKind::NotFound`], from the call or as the stream's first item.
    async fn read(&self, key: &Key, range: Range<u64>) -> Result<ByteStream>;

    /// Describes an object, or fails with [`ErrorKind::NotFound`]. A folder is no object.
    async fn stat(&self, key: &Key) -> Result<ObjectInfo>;

    /// Lists the objects at any depth below `folder`, by their full keys. A folder that does not
    /// exist is empty. A listing that cannot be completed must yield an error: ckptsync believes
    /// one that ends without.
    fn list(&self, folder: &Key) -> ObjectStream<'_>;

    /// Deletes an object. A missing one is no error.
    async fn delete(&self, key: &Key) -> Result<()>;

    /// Deletes objects in any order. Override this if the service can delete many in one request.
    ///
    /// An object that cannot be deleted must not stop the deletion of the others, and the error
    /// must name it. If several fail, return a retryable error if there is one.
    async fn delete_many(&self, keys: &[Key]) -> Result<()> {
        let deletions = keys.iter().map(|key| {
            self.delete(key)
                .map_err(move |error| name_in_error(key, error))
        });
        batch::run_all(deletions.collect()).await
    }

    /// Begins an object that is sent in parts, and returns the upload's id. Nothing is visible at
    /// `key`, or in a listing, until the upload is completed.
    async fn start_multipart(&self, key: &Key) -> Result<String> {
        Err(no_multipart(key))
    }

    /// Sends one part and returns its receipt. Parts may be sent at once, in any order and more
    /// than once. All but the last have one size. [`ErrorKind::NotFound`] says that the upload is
    /// lost, and the file is then started again.
    async fn put_part(
        &self,
        key: &Key,
        _upload: &str,
        _part: UploadPart,
        _body: Payload,
    ) -> Result<String> {
        Err(no_multipart(key))
    }

    /// Makes the parts the object, as [`put`](Self::put) would. `receipts` are in part order. An
    /// upload that is unknown, or was completed before, may be [`ErrorKind::NotFound`].
    async fn complete_multipart(
        &self,
        key: &Key,
        _upload: &str,
        _receipts: &[String],
    ) -> Result<()> {
        Err(no_multipart(key))
    }

    /// Frees the parts of an upload, which another process may have started. An upload that is
    /// unknown or completed is no error, and a completed object stays.
    async fn abort_multipart(&self, key: &Key, _upload: &str) -> Result<()> {
        Err(no_multipart(key))
    }
}

/// Adds `key` to the error of a deletion, unless the message already has its path.
fn name_in_error(key: &Key, error: Error) -> Error {
    match error.to_string().contains(&format!("/{key}")) {
        true => error,
        false => error.context(format!("cannot delete {key}")),
    }
}

fn no_multipart(key: &Key) -> Error {
    let message = format!("cannot write {key}: this backend has no multipart upload");
    Error::new(ErrorKind::Unsupported, message)
}

/// What a listing or [`Storage::stat`] says of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// The full key.
    pub key: Key,
    /// The length in bytes.
    pub size: u64,
    /// Text, such as an ETag, that differs whenever the bytes do, and is the same in a listing as
    /// from `stat`. `None` where the backend has nothing that reliable.
    pub version: Option<String>,
}

impl ObjectInfo {
    /// Describes an object.
    pub fn new(key: Key, size: u64, version: Option<String>) -> Self {
        Self { key, size, version }
    }
}

/// Where a part belongs in its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UploadPart {
    /// The number of parts before it.
    pub index: usize,
    /// The number of bytes before it.
    pub offset: u64,
}

impl UploadPart {
    /// The part that follows `index` parts, which hold `offset` bytes in all.
    pub fn new(index: usize, offset: u64) -> Self {
        Self { index, offset }
    }
}

/// The optional abilities of a [`Storage`]. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The multipart methods work, within these limits. Without them, each file is held in memory
    /// whole while it is sent.
    pub multipart: Option<MultipartLimits>,
}

impl Capabilities {
    /// Declares the multipart methods.
    #[must_use]
    pub fn with_multipart(mut self, limits: MultipartLimits) -> Self {
        self.multipart = Some(limits);
        self
    }
}

/// The parts that a backend accepts. The default has no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MultipartLimits {
    /// The smallest part but the last, in bytes.
    pub min_part_size: u64,
    /// The largest part, in bytes. Parts have a power of two as their size, so one must fit.
    pub max_part_size: u64,
    /// The most parts in one object.
    pub max_parts: u64,
    /// Parts must be sent one after another, first to last. One that failed is sent again before
    /// the next.
    pub in_order: bool,
}

impl Default for MultipartLimits {
    fn default() -> Self {
        Self {
            min_part_size: 1,
            max_part_size: u64::MAX,
            max_parts: u64::MAX,
            in_order: false,
        }
    }
}

impl MultipartLimits {
    /// Sets the smallest and the largest part.
    #[must_use]
    pub fn with_part_size(mut self, min: u64, max: u64) -> Self {
        (self.min_part_size, self.max_part_size) = (min, max);
        self
    }

    /// Sets the most parts in one object.
    #[must_use]
    pub fn with_max_parts(mut self, max_parts: u64) -> Self {
        self.max_parts = max_parts;
        self
    }

    /// Asks for parts one after another, for a service that can only append.
    #[must_use]
    pub fn with_in_order(mut self) -> Self {
        self.in_order = true;
        self
    }
}

/// The former name of [`UploadPart`].
#[deprecated(note = "renamed to `UploadPart`")]
pub type Part = UploadPart;
