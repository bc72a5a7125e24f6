//! Finds saves among the *loose* files: those that no name identifies as part of a checkpoint.
//!
//! The files that change together, other than logs, are one save. It is finished when none of them
//! is open or torn, it has what the save before had, and they have stopped changing.

mod burst;
mod files;
mod numbers;
mod outline;
mod role;

pub(crate) use burst::{Burst, Observation, PATIENCE};
pub(crate) use files::{LooseFile, LooseFiles};
pub(crate) use numbers::{masked, number_in, number_of};
pub(crate) use outline::{Outline, is_named_like_input};
pub(crate) use role::Role;
