//! Follows the units in DIR over time. The [`Tracker`] notices which of them have changed, gathers
//! the facts about each, and asks [`crate::verdict`] whether it has finished.

mod foreign;
mod local_checkpoint;
mod open_files;
mod order;
mod serial;
mod series_history;
mod stored;
mod survey;
mod tracked;
mod tracker;
mod twins;

pub use local_checkpoint::LocalCheckpoint;
pub(crate) use order::sort_oldest_first;
pub use serial::Serial;
pub use stored::Stored;
pub(crate) use survey::{Survey, list};
pub(crate) use tracked::{Phase, Tracked};
pub(crate) use tracker::Tracker;
pub(crate) use twins::is_occasional;
