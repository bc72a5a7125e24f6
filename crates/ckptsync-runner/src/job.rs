//! The user's command: its arguments and variables, the archive with its code, and its output.

mod archive;
mod cluster;
mod command;
mod folder;
mod lines;
mod unzip;

pub use archive::Archive;
pub use cluster::Cluster;
pub use command::{Job, Prepared};
pub(crate) use lines::Lines;
pub use lines::{Line, Listener, StdStream};
