//! Writes results to stdout.

use std::fmt;
use std::io::{self, Write};

use anyhow::{Context, Result};

use super::progress;
use super::text::printable;

/// Prints a result and a line break. A closed pipe, as after `| head`, is not an error.
pub(crate) fn print(text: impl fmt::Display) -> Result<()> {
    let text = printable(&text.to_string());
    match progress::above_bar(|| writeln!(io::stdout(), "{text}")) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}
