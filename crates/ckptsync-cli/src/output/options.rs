//! The flags that say how much to report, and in which format.

use std::sync::OnceLock;

use clap::{Args, ValueEnum};

static CHOSEN: OnceLock<OutputOptions> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, Args)]
#[command(next_help_heading = "Output options")]
pub(crate) struct OutputOptions {
    /// Report only warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub(super) quiet: bool,

    /// Also report retries and other details
    #[arg(short, long, global = true)]
    pub(super) verbose: bool,

    /// Also report each poll of DIR. Tests wait for those lines, and they are not a stable output.
    #[arg(long, global = true, hide = true)]
    pub(super) trace: bool,

    /// Write messages to stderr as text, or as one JSON object per line
    #[arg(
        long,
        global = true,
        value_enum,
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub(super) log_format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(super) enum Format {
    #[default]
    Text,
    Json,
}

pub(super) fn choose(options: OutputOptions) {
    let _ = CHOSEN.set(options);
}

pub(super) fn chosen() -> OutputOptions {
    CHOSEN.get().copied().unwrap_or_default()
}

pub(super) fn allows_bars() -> bool {
    !chosen().quiet && !is_json()
}

pub(crate) fn is_json() -> bool {
    chosen().log_format == Format::Json
}
