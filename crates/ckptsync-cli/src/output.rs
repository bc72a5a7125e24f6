//! What the user sees. Results go to stdout, and everything else goes to stderr.

mod log;
mod options;
mod progress;
mod stderr;
mod stdout;
mod text;

pub(crate) use log::{install, report};
pub(crate) use options::{OutputOptions, is_json};
pub(crate) use progress::{end_progress, progress_listener, show_progress};
pub(crate) use stdout::print;
pub(crate) use text::table;
