//! The ckptsync backend that runs shell command templates, for any store that has a command-line
//! tool. It knows nothing about checkpoints or about any particular tool.
//!
//! ```toml
//! [backends.vault]       # serves vault://some/path
//! type = "command"
//! root = "/mnt/vault"    # the remote side becomes /mnt/vault/some/path
//! up = "mkdir -p {target} && cp -a {source}/. {target}"
//! down = "cp -a {source}/. {target}"
//! delete = "rm -rf {target}"
//! ```
//!
//! This crate is internal. Its API may change in any release; use the `ckptsync` crate.

mod client;
mod config;
mod programs;
mod redact;
mod shell;
mod template;

pub use config::CommandConfig;

use ckptsync_core::Registry;

/// Makes `type = "command"` available to config files. The backend serves no scheme until a config
/// file gives it one.
pub fn register(_registry: &mut Registry) {
    // The linker drops a crate that nothing uses, and its config type with it.
    std::hint::black_box(&CommandConfig::new("", "") as &dyn ckptsync_core::BackendConfig);
}
