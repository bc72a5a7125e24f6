//! Records the rest of DIR as trees, and supplies them to commits and revisions.
//!
//! The `ckptsync-watch` crate captures a tree. This stage decides when, and whether that tree still
//! belongs to the last save.

mod recorder;
mod trees;

pub(crate) use recorder::Recorder;
pub(crate) use trees::{Patience, Trees};
