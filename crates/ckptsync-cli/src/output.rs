//! What the user sees. Results go to stdout, and all else to stderr. A closed pipe is no failure.

use std::fmt::{self, Write as _};
use std::io::{self, Write};

use ckptsync::{Error, ErrorKind, Result};
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Prints the events of ckptsync's crates, one line each.
pub(crate) fn log_to_stderr(verbose: bool) {
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    // A program that embeds the command line may have set its own.
    let _ =
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Lines(level)));
}

struct Lines(Level);

impl<S: Subscriber> Layer<S> for Lines {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        // Dependencies log URLs and headers, which can hold secrets.
        *metadata.level() <= self.0 && metadata.target().starts_with("ckptsync")
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::from(match *event.metadata().level() {
            Level::ERROR => "ckptsync: error: ",
            Level::WARN => "ckptsync: warning: ",
            _ => "ckptsync: ",
        });
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                let _ = write!(line, "{value:?}");
            }
        });
        line.push('\n');
        to_stderr(&line);
    }
}

/// An error and its hint, each on a line.
pub(crate) fn explain(error: &Error) -> String {
    match error.hint() {
        Some(hint) => format!("{error}\nhint: {hint}\n"),
        None => format!("{error}\n"),
    }
}

pub(crate) fn report(error: &Error) {
    to_stderr(&format!("error: {}", explain(error)));
}

/// One write, so that the trainer's output cannot land inside the line.
fn to_stderr(text: &str) {
    let _ = io::stderr().write_all(printable(text).as_bytes());
}

/// Prints a result, and a line break.
pub(crate) fn print(text: impl fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", printable(&text.to_string())) {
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
            .map(|(cell, width)| format!("{cell}{}", padding(cell, width)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
