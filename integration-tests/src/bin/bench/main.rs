//! The benchmark behind `scripts/bench`. `docs/benchmark.md` explains the method.
//!
//! Progress goes to standard error. The report goes to standard output, in Markdown.

mod bare_copy;
mod chart;
mod comparison;
mod costs;
mod counting_proxy;
mod delta_follow;
mod delta_keep;
mod delta_size;
mod distant_proxy;
mod index;
mod last_byte;
mod link;
mod machine_loss;
mod measure;
mod medium;
mod namespace;
mod nodes;
mod operating;
mod packed;
mod packed_speed;
mod page;
mod preemption;
mod pruning;
mod report;
mod scale;
mod series;
mod setup;
mod streaming;
mod sweep;
mod tool;
mod transfer;
mod trees;
mod workload;
mod zipnn;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use bytesize::ByteSize;
use clap::{Parser, ValueEnum, value_parser};
use integration_tests::Minio;

use medium::Medium;
use report::Report;
use tool::{Tool, ToolConfig, empty_store};
use workload::{Checkpoint, Training};

/// Measures ckptsync beside s5cmd, rclone, the AWS CLI and restic, against MinIO on loopback.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// What to measure [default: all]
    scenarios: Vec<Scenario>,
    /// Skip these scenarios
    #[arg(long, value_delimiter = ',', value_name = "SCENARIOS")]
    skip: Vec<Scenario>,
    /// Measure only these tools [default: all]
    #[arg(long, value_delimiter = ',')]
    tools: Vec<Tool>,
    /// Leave ZipNN out of "packed-speed" and "delta-size"
    #[arg(long)]
    no_zipnn: bool,
    /// Where the server's data and the clients' files are, in the scenarios that compare both
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    media: Vec<Medium>,
    /// How many rounds to measure [default: 1 to 7, depending on the scenario]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Also write the figures into docs/benchmark.md and its chart
    #[arg(long)]
    update_docs: bool,
    /// A folder for "transfer", "distant" and "tls" to transfer instead of the distilgpt2 checkpoint
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The size of the file in "link", and of the smaller one in "scale-size"
    #[arg(long, value_name = "SIZE", default_value = "400MiB")]
    file_size: ByteSize,
    /// The number of files in "small-files", and the smaller number in "scale-files"
    #[arg(long, default_value_t = 3000, value_parser = value_parser!(u64).range(1..))]
    files: u64,
    /// The number of saves in "delta-keep"
    #[arg(long, default_value_t = series::LONGEST, value_parser = value_parser!(u32).range(1..=i64::from(series::LONGEST)))]
    saves: u32,
    /// How often each tool loses its machine in "machine-loss"
    #[arg(long, default_value_t = 30)]
    losses: u32,
    /// How many tools run "machine-loss" at the same time, each with its own server
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    side_by_side: u8,
    /// Chooses when the machine is lost, and which blocks change in "pruning"
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many commits and old checkpoints (of 100 files) there are in "costs"
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    history: u64,
    #[command(flatten)]
    trees: trees::Options,
    /// Run one step of "packed-index", as its child process
    #[arg(long, hide = true)]
    index_step: Option<index::Step>,
    /// Run "nodes" with this many nodes, as its child process
    #[arg(long, hide = true)]
    nodes_step: Option<u32>,
    #[command(flatten)]
    bare_copy: bare_copy::ClientOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// Save and restore a real checkpoint
    Transfer,
    /// Save and restore many files of 16 KiB
    SmallFiles,
    /// The real checkpoint through a proxy that simulates a distant S3
    Distant,
    /// The real checkpoint over TLS
    Tls,
    /// One large file on a link of 1 Gbit/s
    Link,
    /// The second of two real checkpoints on a link of 1 Gbit/s
    PackedLink,
    /// The bytes that the second checkpoint adds to a packed store
    PackedSize,
    /// The CPU time of the packed and delta layouts, beside `cp` and ZipNN
    PackedSpeed,
    /// The memory for the chunks of a 100 GB checkpoint
    PackedIndex,
    /// The size of a packed store after 50 saves, of which two are kept
    Pruning,
    /// The bytes that the second checkpoint adds to a store of deltas
    DeltaSize,
    /// The bytes sent, stored and restored over 50 saves, of which two are kept
    DeltaKeep,
    /// From the start of a save until a follower has the weights, on a link of 1 Gbit/s
    DeltaFollow,
    /// How the costs grow when a file is ten times as large
    ScaleSize,
    /// How the costs grow with ten times as many files
    ScaleFiles,
    /// Lose the machine at random instants
    MachineLoss,
    /// From the last byte of a save of eight shards until it is safe, on a link of 1 Gbit/s
    LastByte,
    /// The steps that are lost to a notice with and without --save-on-preemption, and the hook's cost
    Preemption,
    /// `torch.save` and `torch.load` from Python, beside s3torchconnector and s3fs
    Streaming,
    /// ckptsync's reaction time, idle CPU and start-up
    Costs,
    /// What the files in DIR that are not checkpoints cost
    Trees,
    /// How requests and memory grow with the number of trials
    Sweep,
    /// `status` of 100 runs, and the delay of `follow`, through the distant proxy
    Operating,
    /// Requests and delays of 8, 64 and 512 simulated nodes
    Nodes,
}

/// What the scenarios share.
struct Bench {
    minio: Minio,
    tools: Vec<Tool>,
    zipnn: bool,
    media: Vec<Medium>,
    rounds: Option<u32>,
    checkpoint: Option<PathBuf>,
    file_size: u64,
    files: u64,
    seed: u64,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(count) = options.nodes_step {
        nodes::step(count);
        return ExitCode::SUCCESS;
    }
    if let Some(step) = options.index_step {
        step.run().expect("a store in a folder");
        return ExitCode::SUCCESS;
    }
    if let Some(client) = options.bare_copy.client() {
        client.run().expect("a copy over loopback");
        return ExitCode::SUCCESS;
    }
    let mut scenarios = all_if_empty(&options.scenarios);
    scenarios.retain(|scenario| !options.skip.contains(scenario));
    if scenarios.iter().any(|scenario| scenario.limits_bandwidth()) {
        // Download the model first, because the new network namespace cannot reach the model hub.
        if scenarios.iter().any(|scenario| scenario.needs_the_model()) {
            workload::distilgpt2();
        }
        if scenarios.iter().any(|scenario| scenario.needs_the_series()) {
            series::cached();
        }
        namespace::enter();
    }
    let bench = Bench {
        minio: Minio::start_as_process(),
        tools: all_if_empty(&options.tools),
        zipnn: !options.no_zipnn,
        media: all_if_empty(&options.media),
        rounds: options.rounds,
        checkpoint: options.checkpoint.clone(),
        file_size: options.file_size.as_u64(),
        files: options.files,
        seed: options.seed,
    };

    section("set-up", &options, |report| {
        setup::describe(&bench.tools, report)
    });
    let mut status = ExitCode::SUCCESS;
    for scenario in scenarios {
        let name = scenario.to_possible_value().expect("no scenario is hidden");
        let measure = || {
            section(name.get_name(), &options, |report| {
                scenario.measure(&bench, &options, report)
            })
        };
        // A scenario that fails must not prevent the others from being measured.
        if catch_unwind(AssertUnwindSafe(measure)).is_err() {
            println!("\n**This scenario failed.**");
            status = ExitCode::FAILURE;
        }
        empty_store(&bench.minio);
    }
    status
}

fn section(name: &str, options: &Options, measure: impl FnOnce(&mut Report)) {
    let (mut report, start) = (Report::default(), Instant::now());
    println!("\n# {name}");
    measure(&mut report);
    report.print_commands();
    if options.update_docs && !report.markdown().is_empty() {
        page::update(name, &report);
    }
    eprintln!("{name} took {:.0?}", start.elapsed());
}

impl Scenario {
    fn limits_bandwidth(self) -> bool {
        matches!(
            self,
            Self::Link | Self::PackedLink | Self::DeltaFollow | Self::LastByte
        )
    }

    fn needs_the_model(self) -> bool {
        use Scenario::*;
        matches!(
            self,
            Transfer | Distant | Tls | PackedLink | PackedSize | PackedSpeed | Pruning | Streaming
        )
    }

    fn needs_the_series(self) -> bool {
        use Scenario::*;
        matches!(self, PackedSpeed | DeltaSize | DeltaKeep | DeltaFollow)
    }

    fn measure(self, bench: &Bench, options: &Options, report: &mut Report) {
        match self {
            Self::Transfer => transfer::nearby(bench, report),
            Self::SmallFiles => transfer::small_files(bench, report),
            Self::Distant => transfer::distant(bench, report),
            Self::Tls => transfer::over_tls(bench, report),
            Self::Link => link::one_large_file(bench, report),
            Self::PackedLink => link::second_checkpoint(bench, report),
            Self::PackedSize => packed::size(bench, report),
            Self::PackedSpeed => packed_speed::measure(bench, report),
            Self::PackedIndex => index::memory(report),
            Self::Pruning => pruning::keep_two(bench, report),
            Self::DeltaSize => delta_size::measure(bench, report),
            Self::DeltaKeep => delta_keep::measure(bench, options.saves, report),
            Self::DeltaFollow => delta_follow::measure(bench, report),
            Self::ScaleSize => scale::size(bench, report),
            Self::ScaleFiles => scale::files(bench, report),
            Self::MachineLoss => {
                machine_loss::compare(bench, options.losses, options.side_by_side.into(), report)
            }
            Self::LastByte => last_byte::measure(bench, report),
            Self::Preemption => preemption::measure(bench, report),
            Self::Streaming => streaming::measure(bench, report),
            Self::Costs => costs::measure(bench, options.history, report),
            Self::Trees => trees::measure(bench, &options.trees, report),
            Self::Sweep => sweep::measure(bench, report),
            Self::Operating => operating::measure(bench, report),
            Self::Nodes => nodes::scale(report),
        }
    }
}

impl Bench {
    fn chosen(&self, configs: Vec<ToolConfig>) -> impl Iterator<Item = ToolConfig> {
        let configs = configs.into_iter();
        configs.filter(|config| self.tools.contains(&config.tool))
    }

    /// The medium for the scenarios that use only one.
    fn fastest_medium(&self) -> Medium {
        match self.media.contains(&Medium::Tmpfs) {
            true => Medium::Tmpfs,
            false => Medium::Disk,
        }
    }

    fn real_checkpoint(&self, medium: Medium) -> Checkpoint {
        let folder = self.checkpoint.clone();
        Checkpoint::copy_of(&folder.unwrap_or_else(|| Training::Fp32.folder(4)), medium)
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
