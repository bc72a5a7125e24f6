//! Keeps finished checkpoints from the moment they are detected until they are stored or given up.
//!
//! The watcher links or copies a checkpoint's files into the work folder. This stage decides which of
//! those to keep: [`Queue`] on node 0, and [`HeldParts`] on the other nodes.

mod behind;
mod disk_budget;
mod holder;
mod item;
mod moment;
mod node_files;
mod priority;
mod queue;
#[cfg(test)]
mod tests;

pub(crate) use behind::Behind;
pub(crate) use disk_budget::DiskBudget;
pub(crate) use holder::{Holder, Releasable, Settled};
pub(crate) use item::to_store_lineage;
pub(crate) use item::{Target, Upload};
pub(crate) use moment::{Destination, Moment, Moments, TOO_LATE, fill_moments};
pub(crate) use node_files::{HeldParts, Participation, belongs_to};
pub(crate) use queue::{LONGEST_PAUSE, Queue};
