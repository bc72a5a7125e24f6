//! The library's parts against real servers.

mod archive;
mod background_mirror;
mod node_syncer;
mod tuner;
