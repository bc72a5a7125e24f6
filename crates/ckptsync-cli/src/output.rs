//! What the user sees. Results go to stdout, and all else to stderr. A closed pipe is no failure.

mod log;
mod progress;
mod stderr;

use std::fmt;
use std::io::{self, Write};

use ckptsync::{Error, ErrorKind, Result};

pub(crate) use log::{OutputOptions, is_json, report};
pub(crate) use progress::{end_progress, show_progress};

/// An error and its hint, each on a line.
pub(crate) fn explain(error: &Error) -> String {
    match error.hint() {
        Some(hint) => format!("{error}\nhint: {hint}\n"),
        None => format!("{error}\n"),
    }
}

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

/// Text from a store must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(
        |next: char| next.is_control() && next != '\n' && next != '\t',
        "\u{fffd}",
    )
}

/// Lines with their cells in aligned columns.
pub(crate) fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let padding = |cell: &String, width: usize| " ".repeat(width + 2 - cell.chars().count());
        let cells = row
            .iter()
            .zip(widths)
            .filter(|(_, width)| *width > 0)
            .map(|(cell, width)| format!("{cell}{}", padding(cell, width)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
