//! Writes results to stdout.

use std::fmt;
use std::io::{self, Write};

use ckptsync::{Error, ErrorKind, Result};

use super::progress;
use super::text::printable;

/// Prints a result, and a line break.
pub(crate) fn print(text: impl fmt::Display) -> Result<()> {
    let text = printable(&text.to_string());
    match progress::above_bar(|| writeln!(io::stdout(), "{text}")) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, "cannot write to stdout").with_cause(cause))
        }
        _ => Ok(()),
    }
}
