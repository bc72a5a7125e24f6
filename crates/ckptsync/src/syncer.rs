//! Syncs folders in the background, whenever the caller asks.

mod config;
mod method;
mod node;
mod queue;
mod route;
mod set;
mod settings;
mod single;
mod status;
mod worker;

pub use config::SyncConfig;
pub use method::SyncMethod;
pub use node::NodeSyncer;
pub use set::Syncers;
pub use single::Syncer;
pub use status::SyncStatus;
