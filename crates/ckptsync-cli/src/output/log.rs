//! Turns the tracing events of ckptsync's crates into lines on stderr, as text or as JSON.

use std::{env, fmt, io};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use ckptsync_runner::events;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::options::{Format, OutputOptions, choose, chosen};
use super::text::printable;
use super::{progress, stderr};
use crate::error::{hint, message};

/// Starts to write log events to stderr, as `options` ask.
pub(crate) fn install(options: OutputOptions) {
    choose(options);
    // `run` sets this variable for its trainer. If we have it, a trainer started us, and is writing
    // to the same stderr.
    if env::var_os("CKPTSYNC_DIR").is_some_and(|dir| !dir.is_empty()) {
        stderr::share_with_trainer();
    }
    // This fails if a program that embeds the command line has set its own subscriber.
    let _ =
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(StderrLayer));
}

/// Reports an error that fails the command.
pub(crate) fn report(error: impl Into<anyhow::Error>) {
    let error = error.into();
    let line = Line {
        message: message(&error),
        hint: hint(&error),
        ..Line::default()
    };
    line.write("", Level::ERROR);
}

struct StderrLayer;

impl<S: Subscriber> Layer<S> for StderrLayer {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let max_level = if chosen().trace {
            Level::TRACE
        } else if chosen().verbose {
            Level::DEBUG
        } else {
            Level::INFO
        };
        // Dependencies log URLs and headers, which can hold secrets.
        *metadata.level() <= max_level && metadata.target().starts_with("ckptsync")
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut line, level) = (Line::default(), *event.metadata().level());
        event.record(&mut line);
        let starts_trainer = line.event.as_deref() == Some(events::START);
        if level <= Level::WARN || !chosen().quiet {
            line.write("ckptsync: ", level);
        }
        if starts_trainer {
            stderr::share_with_trainer();
            progress::end_progress();
        }
    }
}

#[derive(Default)]
struct Line<'a> {
    event: Option<String>,
    message: String,
    hint: Option<&'a str>,
    details: Map<String, Value>,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    time: String,
    level: &'a str,
    event: &'a str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<&'a str>,
    #[serde(flatten)]
    details: &'a Map<String, Value>,
}

impl Visit for Line<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        match field.name() {
            "message" => self.message = text,
            "event" => self.event = Some(text),
            "details" => self.details = serde_json::from_str(&text).unwrap_or_default(),
            _ => {}
        }
    }
}

impl Line<'_> {
    fn write(&self, prefix: &str, level: Level) {
        let text = match chosen().log_format {
            Format::Text => format!("{prefix}{}", self.as_text(level)),
            Format::Json => self.as_json(level),
        };
        progress::above_bar(|| stderr::write_line(&text));
    }

    fn as_text(&self, level: Level) -> String {
        let label = match level {
            Level::ERROR => label("error", AnsiColor::Red),
            Level::WARN => label("warning", AnsiColor::Yellow),
            _ => String::new(),
        };
        let hint = self.hint.map(|hint| format!("\nhint: {hint}"));
        let text = format!("{}{}", self.message, hint.unwrap_or_default());
        format!("{label}{}", printable(&text))
    }

    fn as_json(&self, level: Level) -> String {
        let (level, event) = match level {
            Level::ERROR => ("error", events::FAILURE),
            Level::WARN => ("warning", "message"),
            Level::INFO => ("info", "message"),
            _ => ("debug", "message"),
        };
        let line = JsonLine {
            time: format!("{:.3}", Timestamp::now()),
            level,
            event: self.event.as_deref().unwrap_or(event),
            message: &self.message,
            hint: self.hint,
            details: &self.details,
        };
        printable(&serde_json::to_string(&line).unwrap_or_default())
    }
}

/// A label such as `error:`. It is coloured by the same rules as `--help`, including `NO_COLOR`.
fn label(word: &str, colour: AnsiColor) -> String {
    let style = match AutoStream::choice(&io::stderr()) {
        ColorChoice::Never => Style::new(),
        _ => colour.on_default().bold(),
    };
    format!("{style}{word}:{style:#} ")
}
