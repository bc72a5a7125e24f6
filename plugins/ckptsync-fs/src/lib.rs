//! The ckptsync backend for local and mounted paths. It knows nothing about checkpoints.
//!
//! An object is a plain file. It is written in the hidden folder `.ckptsync-partial`, synced to
//! disk and renamed into place, so neither a kill nor a power cut can leave half an object.
//!
//! This crate is internal. Its API may change in any release; use the `ckptsync` crate.

mod config;
mod failure;
mod folders;
mod list;
mod multipart;
mod publish;
mod reader;
mod staging;
mod storage;

pub use config::FsConfig;
pub use storage::FsStorage;

/// Serves plain paths and `file://`.
pub fn register(registry: &mut ckptsync_core::Registry) {
    registry.register("file", FsConfig::default());
}
