//! Works out, mostly from names, which paths make up a checkpoint, which framework wrote it, what
//! its step is and which series it belongs to. Nothing here knows whether a save has finished.
//!
//! What each framework writes is a table in [`frameworks`], and what the user adds is in [`Rules`].
//! [`layout`] applies both to a folder's listing and returns [`Unit`]s.

pub(crate) mod frameworks;
pub(crate) mod layout;
mod metrics;
#[cfg(test)]
mod mutation_tests;
pub(crate) mod names;
pub(crate) mod patterns;
mod pointer;
pub(crate) mod position;
mod rules;
mod series;
mod shared_files;
mod unit;

pub(crate) use metrics::scores_of;
pub use metrics::{Scores, describe};
pub(crate) use pointer::Pointer;
pub use rules::Rules;
pub use series::{folder_series, series};
pub use shared_files::is_shared_by_nodes;
pub(crate) use unit::{Unit, UnitId};
