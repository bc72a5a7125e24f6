//! The library, through its public API alone.

mod archives;
mod checkpoint_manager;
mod jobs;
mod short_path;
mod state_store;
mod zips;
