//! The top level of the command line.

use clap::Parser;

use crate::commands::Command;
use crate::options::backend::BackendOptions;
use crate::output::OutputOptions;

/// Copies a training job's checkpoints to a store, and restores them on any machine.
#[derive(Debug, Parser)]
#[command(name = "ckptsync", version, max_term_width = 100, after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,

    #[command(flatten)]
    pub(crate) backend: BackendOptions,

    #[command(flatten)]
    pub(crate) output: OutputOptions,
}

const EXAMPLES: &str = "\
Examples:
  ckptsync run out s3://bucket/run-7 --keep 2 --best min-eval_loss -- python train.py
  ckptsync ls s3://bucket/run-7
  ckptsync restore s3://bucket/run-7 out --best min-eval_loss --include '*.safetensors'

Most options can also be set by an environment variable, such as CKPTSYNC_BWLIMIT, or under
[options] in the config file. A flag overrides a variable, and a variable overrides the file.";
