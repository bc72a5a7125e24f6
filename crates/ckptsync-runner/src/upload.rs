//! Sends held checkpoints to the store and commits them.
//!
//! Node 0 runs the [`Uploader`], which commits one checkpoint at a time. Every other node answers
//! node 0's requests for its part, through [`PartServer`].

pub(crate) mod early;
pub(crate) mod late_files;
pub(crate) mod outage;
pub(crate) mod own_commits;
mod part_server;
mod report;
mod state;
pub(crate) mod tree_revision;
mod uploader;

pub(crate) use part_server::{FollowerState, PartServer};
pub(crate) use state::UploadState;
pub(crate) use uploader::Uploader;
