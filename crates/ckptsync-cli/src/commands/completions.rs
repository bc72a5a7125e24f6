//! `ckptsync completions`

use ckptsync::Result;
use clap::{Args, CommandFactory};
use clap_complete::{Shell, generate};

use super::SUCCESS;
use crate::{Arguments, output};

const EXAMPLES: &str = "\
Examples:
  source <(ckptsync completions bash)
  ckptsync completions fish > ~/.config/fish/completions/ckptsync.fish";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub(super) fn execute(self) -> Result<u8> {
        // `generate` panics if it cannot write.
        let mut script = Vec::new();
        generate(
            self.shell,
            &mut Arguments::command(),
            "ckptsync",
            &mut script,
        );
        output::print(String::from_utf8_lossy(&script).trim_end())?;
        Ok(SUCCESS)
    }
}
