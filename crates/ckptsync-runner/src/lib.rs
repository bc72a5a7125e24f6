//! The supervised training job: joins the trainer's process, the watcher and the store.
//!
//! [`run`] is the wrapper's whole life, and [`watch`] its uploading half alone.
//! [`run_embedded`] runs the same [`Job`] inside another program, with no store. This crate does not
//! know what any framework writes, how a store is laid out, or what S3 is.
//!
//! This crate is internal. Its API may change in any release; use the `ckptsync` crate.

mod archive;
mod cluster;
mod embedded;
mod ending;
pub mod events;
mod follower;
mod job;
mod keep_local;
mod keeper;
mod late_parts;
mod launcher;
mod lines;
mod logs;
mod lookout;
mod nodes;
mod notes;
mod outage;
mod polling;
mod queue;
mod run;
mod schedule;
mod session;
mod shared_dir;
mod sidecar;
mod startup;
mod stop;
mod supervisor;
mod tasks;
mod unrecognised;
mod uploader;

pub use archive::Archive;
pub use cluster::Cluster;
pub use embedded::{JobEnd, run_embedded};
pub use job::{Job, Prepared};
pub use launcher::which_node;
pub use lines::{Line, Listener, StdStream};
pub use nodes::Nodes;
pub use run::{Ended, Safe, run};
pub use session::Options;
pub use sidecar::watch;

/// The exit status when all else went well, but the last checkpoint is not in the store.
/// It is `EX_IOERR` of `sysexits.h`.
pub const NOT_STORED: u8 = 74;
