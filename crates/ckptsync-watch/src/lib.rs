//! Finds the finished checkpoints in a trainer's folder, and holds on to their bytes.
//!
//! A [`Watcher`] polls the folder and reports [`Event`]s. What each framework writes is one table,
//! in `frameworks.rs`; whether a checkpoint is finished is one pure function, in `verdict/facts.rs`.
//! Everything here blocks, and knows nothing of stores or of the trainer's process.
//!
//! This crate is internal. Its API may change in any release; use the `ckptsync` crate.

mod blind_spots;
mod companions;
mod foreign;
mod formats;
mod frameworks;
mod hold;
mod layout;
mod metrics;
mod names;
mod open_files;
mod pointer;
mod rules;
mod scan;
mod series;
mod survey;
mod tracked;
mod tracker;
mod verdict;
mod watcher;

pub use blind_spots::{MissedCheckpoint, UnwatchedPaths};
pub use foreign::is_shared_by_nodes;
pub use hold::HeldCheckpoint;
pub use metrics::{Scores, describe};
pub use rules::Rules;
pub use scan::{Scan, other_files, scan};
pub use series::{folder_series, series};
pub use tracked::LocalCheckpoint;
pub use tracker::Stored;
pub use verdict::{Evidence, TrainerState, Verdict, WaitReason};
pub use watcher::{Event, Serial, Watcher};
