//! Keeps training checkpoints safe off the machine, on any store.
//!
//! This is the crate to depend on. It re-exports the contract that backends implement, and is the
//! only one that names the built-in backends. Local paths and `memory://` always work; each of the
//! others is behind a cargo feature:
//!
//! | Feature | Schemes | Config types |
//! |---|---|---|
//! | `s3` (default) | `s3://` | `s3` |
//! | `gcs` | `gs://` | `gcs` |
//! | `opendal` | `sftp://`, `webdav://`, `webhdfs://`, `az://` and their variants | `opendal` |
//! | `rsync` | `user@host:dir`, `ssh://`, `rsync://` | `rsync` |
//! | `command` | | `command` |
//!
//! # Open a backend
//!
//! ```
//! use ckptsync::{Backend, Key, Location};
//!
//! # #[tokio::main]
//! # async fn main() -> ckptsync::Result<()> {
//! let location = Location::parse("memory://runs/7")?;
//! if let Backend::Storage(storage) = ckptsync::default_registry().open(&location).await? {
//!     let key = Key::new("notes.txt")?;
//!     storage.put(&key, "hello".into()).await?;
//!     assert_eq!(storage.stat(&key).await?.size, 5);
//! }
//! # Ok(())
//! # }
//! ```

mod registry;

#[cfg(feature = "command")]
pub use ckptsync_command::CommandConfig;
pub use ckptsync_core::{
    Backend, BackendConfig, ByteStream, Capabilities, Config, Error, ErrorKind, Key, Location,
    MultipartLimits, ObjectInfo, ObjectStream, Part, Payload, Registry, Result, Storage,
    SyncCapabilities, SyncClient, SyncOptions,
};
pub use registry::default_registry;
