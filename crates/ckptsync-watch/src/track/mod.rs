//! Follows the units in DIR over time. The [`Tracker`] notices which of them have changed, gathers
//! the facts about each, and asks [`crate::verdict`] whether it has finished.

mod folder_index;
mod last_save;
mod lineage;
mod local_checkpoint;
mod order;
mod other_nodes;
mod serial;
mod series_history;
mod stored;
mod tracked;
mod tracker;
mod trials;

pub(crate) use folder_index::{FolderIndex, list};
pub use lineage::Lineage;
pub use local_checkpoint::LocalCheckpoint;
pub(crate) use order::sort_oldest_first;
pub use serial::Serial;
pub use stored::{Stored, StoredSave};
pub(crate) use tracked::{Phase, Tracked};
pub(crate) use tracker::Tracker;
pub(crate) use trials::sibling_folders;
