//! The benchmark behind `scripts/bench`. `docs/benchmark.md` explains the method.
//!
//! Progress goes to standard error, and the report, in Markdown, to standard output.

mod contender;
mod costs;
mod machine_loss;
mod measure;
mod report;
mod transfer;
mod workload;

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Parser, ValueEnum, value_parser};
use integration_tests::{Machine, Minio};

use contender::Tool;

/// Measures ckptsync beside s5cmd, rclone and the AWS CLI, against one MinIO on loopback.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// What to measure [default: all]
    scenarios: Vec<Scenario>,
    /// Only these tools [default: all]
    #[arg(long, value_delimiter = ',')]
    tools: Vec<Tool>,
    /// Measured rounds of "transfer" and "costs"
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// A folder for "transfer" to move instead of the distilgpt2 checkpoint
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The size of the file in "large-file"
    #[arg(long, value_name = "SIZE", default_value = "6GiB")]
    file_size: ByteSize,
    /// How often each tool loses its machine in "machine-loss"
    #[arg(long, default_value_t = 30)]
    losses: u32,
    /// Picks the instants of the losses
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many commits and old checkpoints (of 100 files) there are in "costs"
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    history: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// Save and restore a real checkpoint
    Transfer,
    /// Save and restore one large file, for peak memory
    LargeFile,
    /// Lose the machine at random instants
    MachineLoss,
    /// ckptsync's reaction time, idle CPU and start-up
    Costs,
}

fn main() {
    let options = Options::parse();
    let tools = all_if_empty(&options.tools);
    let minio = Minio::start_as_process();
    report::print_setup(&tools);
    for scenario in all_if_empty(&options.scenarios) {
        match scenario {
            Scenario::Transfer => {
                let checkpoint = options
                    .checkpoint
                    .clone()
                    .unwrap_or_else(workload::distilgpt2);
                transfer::compare_speed(&minio, &tools, &checkpoint, options.rounds);
            }
            Scenario::LargeFile => {
                let disk = Machine::new();
                let checkpoint = workload::large_file(&disk, options.file_size.as_u64());
                transfer::compare_memory(&minio, &tools, &checkpoint);
            }
            Scenario::MachineLoss => {
                machine_loss::compare(&minio, &tools, options.losses, options.seed);
            }
            Scenario::Costs => costs::measure(&minio, options.history, options.rounds),
        }
    }
}

fn all_if_empty<T: ValueEnum>(chosen: &[T]) -> Vec<T> {
    if chosen.is_empty() {
        T::value_variants()
    } else {
        chosen
    }
    .to_vec()
}
