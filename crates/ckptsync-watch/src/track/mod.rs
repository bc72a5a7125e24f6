//! Follows the units in DIR over time. The [`Tracker`] notices which of them have changed, gathers
//! the facts about each, and asks [`crate::verdict`] whether it has finished.

mod folder_index;
mod local_checkpoint;
mod order;
mod other_nodes;
mod save_group;
mod serial;
mod series_history;
mod stored;
mod tracked;
mod tracker;

pub(crate) use folder_index::{FolderIndex, list};
pub use local_checkpoint::LocalCheckpoint;
pub(crate) use order::sort_oldest_first;
pub(crate) use save_group::is_occasional;
pub use serial::Serial;
pub use stored::Stored;
pub(crate) use tracked::{Phase, Tracked};
pub(crate) use tracker::Tracker;
