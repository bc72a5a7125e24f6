//! The ckptsync backends for `s3://` (feature `s3`), `gs://` (feature `gcs`) and `memory://`.
//!
//! object_store words the requests. This crate sends them, so that it can sign them with
//! credentials from wherever users keep them, show ckptsync their progress, and say exactly why one
//! failed. It knows nothing of checkpoints, and leaves retries and time-outs to its caller.
//!
//! This crate is internal. Its API may change in any release; use the `ckptsync` crate.

#[cfg(any(feature = "s3", feature = "gcs"))]
mod cloud;
#[cfg(feature = "gcs")]
mod gcs;
mod memory;
#[cfg(feature = "s3")]
mod s3;
mod storage;

use std::sync::LazyLock;

use ckptsync_core::Registry;

#[cfg(feature = "gcs")]
pub use gcs::GcsConfig;
pub use memory::MemoryConfig;
#[cfg(feature = "s3")]
pub use s3::{S3Checksum, S3Config};

/// Serves `memory://`, and `s3://` and `gs://` where they are compiled in.
pub fn register(registry: &mut Registry) {
    // A store that is opened again must not be a new, empty one.
    static MEMORY: LazyLock<MemoryConfig> = LazyLock::new(MemoryConfig::default);
    registry.register("memory", MEMORY.clone());
    #[cfg(feature = "s3")]
    registry.register("s3", S3Config::default());
    #[cfg(feature = "gcs")]
    registry.register("gs", GcsConfig::default());
}
