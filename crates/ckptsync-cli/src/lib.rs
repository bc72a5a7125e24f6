//! The `ckptsync` command line, as a function of a [`Registry`]. It holds arguments and output only.
//!
//! A backend from another crate gets a binary of its own like this:
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     let registry = ckptsync::default_registry();
//!     // registry.register("mine", MyConfig::default());
//!     ckptsync_cli::main(registry)
//! }
//! ```

mod backend_options;
mod commands;
mod output;
mod packing_options;
mod retention_options;
mod values;

use std::process::ExitCode;
use std::time::Duration;

use ckptsync::{Error, ErrorKind, Registry, Result};
use clap::Parser;

use backend_options::BackendOptions;
use commands::Command;

/// Keeps a training job's checkpoints safe off the machine, and brings them back.
#[derive(Debug, Parser)]
#[command(
    name = "ckptsync",
    version,
    after_help = "Example:\n  ckptsync run out s3://bucket/run-7 --keep 2 --best min-eval_loss -- python train.py"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// Also report retries and other details
    #[arg(short, long, global = true)]
    verbose: bool,

    #[command(flatten)]
    backend: BackendOptions,
}

/// Runs the command that the process's arguments name, with the backends of `registry`.
pub fn main(registry: Registry) -> ExitCode {
    let arguments = Arguments::parse();
    output::log_to_stderr(arguments.verbose);
    ExitCode::from(execute(arguments, registry).unwrap_or_else(|error| {
        output::report(&error);
        commands::FAILURE
    }))
}

fn execute(arguments: Arguments, registry: Registry) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(worker_threads())
        .enable_all()
        .build()
        .map_err(|cause| Error::new(ErrorKind::Other, "cannot start").with_cause(cause))?;
    let status = runtime.block_on(async {
        let backends = arguments.backend.resolve(registry)?;
        arguments.command.execute(&backends).await
    });
    // A read that hangs on a dead mount must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    status
}

/// Enough to encrypt 100 Gbit/s, and no more: a training node may have hundreds of cores.
fn worker_threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(32))
}
