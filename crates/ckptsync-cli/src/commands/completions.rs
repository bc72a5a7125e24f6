//! `ckptsync completions`

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::{Shell, generate};

use crate::exit_status::SUCCESS;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  source <(ckptsync completions bash)
  ckptsync completions fish > ~/.config/fish/completions/ckptsync.fish";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Completions {
    /// The shell to print the script for
    shell: Shell,
}

impl Completions {
    pub(super) fn execute(self, mut cli: Command) -> Result<u8> {
        // `generate` panics if a write fails, as on a closed pipe, so it writes to a buffer.
        let mut script = Vec::new();
        generate(self.shell, &mut cli, "ckptsync", &mut script);
        output::print(String::from_utf8_lossy(&script).trim_end())?;
        Ok(SUCCESS)
    }
}
