//! An example backend, which uses only the public API of ckptsync. `docs/guides/add-a-backend.md`
//! walks through it.
//!
//! It keeps every object as one file in a single folder, with the key as the file's name, much as
//! a key-value store would.

mod config;
mod storage;

pub use config::FlatConfig;

/// Registers the backend for `flat:///absolute/folder`. Calling this also keeps
/// `type = "example.flat"` in the binary, because the linker drops a crate that nothing refers to.
pub fn register(registry: &mut ckptsync::Registry) {
    registry.register("flat", FlatConfig::default());
}
