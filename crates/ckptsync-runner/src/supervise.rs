//! Runs the trainer beside the pipeline, and decides when and how fast everything stops.
//!
//! This is the only module that knows about signals.

mod embedded;
mod requests;
mod saver;
mod shutdown;
mod trainer;

pub(crate) use embedded::run_in_session;
pub(crate) use requests::Requests;
pub(crate) use saver::Saver;
pub(crate) use shutdown::{Awaited, Cause, Grace};
pub(crate) use trainer::Supervisor;
