//! The ckptsync backend for rsync: `user@host:dir` and `ssh://` over ssh, and `rsync://` to a
//! daemon. It runs the system's `rsync`, and knows nothing about checkpoints.
//!
//! This crate is internal. Its API may change in any release; use the `ckptsync` crate.

mod address;
mod client;
mod config;
mod failure;
mod filter;

pub use config::RsyncConfig;

use ckptsync_core::Registry;

/// Serves `user@host:dir`, `ssh://` and `rsync://`, and makes `type = "rsync"` available to config
/// files.
pub fn register(registry: &mut Registry) {
    registry.register("ssh", RsyncConfig::default());
    registry.register("rsync", RsyncConfig::default());
}
