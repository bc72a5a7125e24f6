//! The ckptsync backends for `s3://` (feature `s3`), `gs://` (feature `gcs`) and `memory://`.
//!
//! object_store builds the requests, and this crate sends them. That lets it sign them with
//! credentials from wherever users keep them, report their progress to ckptsync, and say exactly
//! why one failed. It knows nothing about checkpoints, and leaves retries and time-outs to its
//! caller.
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
    // All registries share one config, so that a store keeps its objects when it is opened again.
    static MEMORY: LazyLock<MemoryConfig> = LazyLock::new(MemoryConfig::default);
    registry.register("memory", MEMORY.clone());
    #[cfg(feature = "s3")]
    registry.register("s3", S3Config::default());
    #[cfg(feature = "gcs")]
    registry.register("gs", GcsConfig::default());
}
