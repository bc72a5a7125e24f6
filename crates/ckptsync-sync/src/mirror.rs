//! Makes one folder hold the same files as another.
//!
//! Files are compared by hash. A hash is remembered with the stamp or version that the file had, so
//! an unchanged file is not read again.

mod adapter;
mod cache;
mod client;
mod endpoint;
mod listing;
mod local;
mod objects;
mod options;
mod pass;
mod plan;
mod progress;
mod repeat;
mod report;
mod route;
mod scratch;
mod sender;
mod side;
mod stage;
mod transfer;

pub use adapter::StorageSyncClient;
pub use endpoint::Endpoint;
pub use options::MirrorOptions;
pub use progress::PassProgress;
pub use repeat::{Schedule, is_empty_folder};
pub use report::Report;
pub use route::Mirror;
