//! The test suite that every ckptsync backend passes. It checks the contract of the traits in
//! `ckptsync-core`, and knows nothing about any particular service.
//!
//! Open the backend at an empty location, and run the suite for its trait. Cases for optional
//! methods run if the backend declares them.
//!
//! ```
//! # async fn test(storage: std::sync::Arc<dyn ckptsync_core::Storage>) {
//! ckptsync_conformance::StorageSuite::new(storage).run().await;
//! # }
//! ```
//!
//! The suites need real time, not tokio's paused clock, and leave their files behind.

mod case;
mod names;
mod storage;
mod sync_client;

pub use case::Failure;
pub use storage::StorageSuite;
pub use sync_client::SyncClientSuite;
