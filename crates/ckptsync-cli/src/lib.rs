//! The `ckptsync` command line. This crate only parses arguments and prints output; the backends
//! come from the [`Registry`] that [`main`] is given.
//!
//! To use a backend from another crate, build your own binary like this:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let registry = ckptsync::default_registry();
//!     // registry.register("mine", MyConfig::default());
//!     ckptsync_cli::main(registry)
//! }
//! ```

mod arguments;
mod cache;
mod commands;
mod error;
mod exit_status;
mod options;
mod output;
mod runtime;
mod settings;
mod usage_hints;
mod values;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use ckptsync::{Config, Registry};
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use arguments::Arguments;
use settings::{CommandLine, Settings};

/// Runs the command given in the process's arguments, with the backends of `registry`.
pub fn main(registry: Registry) -> ExitCode {
    let cli = Arguments::command();
    let matches = options::backend::hide_where_unused(cli.clone()).try_get_matches();
    let matches = matches.unwrap_or_else(|error| usage_hints::exit_with(error));
    let (command_line, mut settings) = (CommandLine::new(&matches), Settings::default());
    // An error here is reported later, because the settings decide the format to report it in.
    let config = read_settings(&mut settings, &cli, &matches);
    let with_settings = settings
        .as_defaults(cli.clone(), &command_line)
        .get_matches();
    let (command_line, arguments) = (CommandLine::new(&with_settings), parsed(&with_settings));
    output::install(arguments.output);
    usage_hints::warn_if_highest_loss_wins(command_line.text("best"));
    let status = config.and_then(|config| {
        settings.report_origins(&cli, &command_line)?;
        execute(arguments, &settings, config, registry)
    });
    output::end_progress();
    ExitCode::from(status.unwrap_or_else(|error| {
        let status = error::exit_status(&error);
        output::report(error);
        status
    }))
}

fn parsed(matches: &ArgMatches) -> Arguments {
    Arguments::from_arg_matches(matches).unwrap_or_else(|error| error.exit())
}

/// Reads the variables and the config file into `settings`, and returns the file if there is one.
fn read_settings(
    settings: &mut Settings,
    cli: &clap::Command,
    matches: &ArgMatches,
) -> Result<Option<Config>> {
    settings.read_variables(cli)?;
    let Some(file) = parsed(matches).backend.config_file() else {
        return Ok(None);
    };
    let config = Config::load(&file)?;
    settings.read_file(cli, &config, &file)?;
    Ok(Some(config))
}

fn execute(
    arguments: Arguments,
    settings: &Settings,
    config: Option<Config>,
    mut registry: Registry,
) -> Result<u8> {
    if let Some(config) = &config {
        registry.configure(config)?;
    }
    let runtime = runtime::build().context("cannot start the threads that ckptsync needs")?;
    let status = runtime.block_on(async {
        let backends = arguments.backend.resolve(registry)?;
        arguments
            .command
            .execute(Arguments::command(), &backends, settings)
            .await
    });
    // A read that hangs on a dead mount must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    status
}
