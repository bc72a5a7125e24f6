//! Finds saves among the *loose* files: those that no name identifies as part of a checkpoint.
//!
//! The files that change together, other than logs, are one save. It is finished when none of them
//! is open or torn, it has what the save before had, and they have stopped changing.

mod files;
mod group;
mod numbers;
mod role;
mod summary;

pub(crate) use files::{LooseFile, LooseFiles};
pub(crate) use group::{ChangeGroup, Observation, PATIENCE};
pub(crate) use numbers::{masked, number_in, number_of};
pub(crate) use role::Role;
pub(crate) use summary::{SaveSummary, is_named_like_input};
