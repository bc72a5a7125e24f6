//! Tests of the library that use only its public API.

mod archives;
mod background_failures;
mod background_mirror;
mod checkpoint_manager;
mod faulty_backend;
mod jobs;
mod log;
mod short_path;
mod state_store;
mod sync_config;
mod syncers;
mod threads;
mod zips;
