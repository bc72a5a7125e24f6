//! The three drivers of the pipeline. Each reads from top to bottom.

mod embedded;
mod run;
#[cfg(test)]
mod tests;
mod training;
mod watch;

pub use embedded::{Checkpointing, JobEnd, run_embedded};
pub use run::run;
pub use watch::watch;
