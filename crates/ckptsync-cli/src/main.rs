//! The `ckptsync` binary, with the built-in backends.

use std::process::ExitCode;

fn main() -> ExitCode {
    ckptsync_cli::main(ckptsync::default_registry())
}
