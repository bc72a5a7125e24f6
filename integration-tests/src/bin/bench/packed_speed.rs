//! The CPU time of packing, unpacking and deltas, beside that of `cp` and of ZipNN.

use std::fs;
use std::process::Command;
use std::thread::available_parallelism;

use integration_tests::{Machine, Run, tools};

use crate::Bench;
use crate::measure::{Sample, Series, sample, warm_memory};
use crate::packed::RANDOM_BYTES;
use crate::report::{Report, Target};
use crate::series::{self, CheckpointSeries};
use crate::workload::{Checkpoint, Training};
use crate::zipnn::{self, Compressed};

/// Without the flags, `cp` may share blocks or skip zeros instead of copying them.
const COPY: &str = "cp --recursive --reflink=never --sparse=never checkpoint-1 copy";

const PACK_ON_ALL_CORES: &str = "ckptsync save checkpoint-1 all-threads --layout packed";
const PACK: &str = "ckptsync save checkpoint-1 store --layout packed --threads 1";
const VERIFY: &str = "ckptsync verify store --threads 1";
const UNPACK: &str = "ckptsync restore store out --threads 1";

const SAVE_BASE: &str = "ckptsync save checkpoint-1 store --layout delta";
const RESTORE_BASE: &str = "ckptsync restore store out";
const ENCODE: &str = "ckptsync save checkpoint-2 store --layout delta --threads 1";
const DECODE: &str = UNPACK;
const DECODE_WITHOUT_BASE: &str = "ckptsync restore store empty --threads 1";

pub fn measure(bench: &Bench, report: &mut Report) {
    let rounds = bench.rounds.unwrap_or(3);
    packed(bench, rounds, report);
    deltas(bench, rounds, report);
}

fn packed(bench: &Bench, rounds: u32, report: &mut Report) {
    let medium = bench.fastest_medium();
    let (mut rates, mut ratios, mut targets) = (Vec::new(), Vec::new(), Vec::new());
    for training in [Some(Training::Fp32), Some(Training::Bf16), None] {
        let what = training.map_or("Random bytes", Training::description);
        let checkpoint = match training {
            Some(training) => Checkpoint::copy_of(&training.folder(8), medium),
            None => Checkpoint::seeded(0, 1, RANDOM_BYTES, medium),
        };
        let [copy, all_cores, pack, verify, unpack] =
            Samples::of(rounds, || pack_and_unpack(&checkpoint));
        let peer = (bench.zipnn && training.is_some())
            .then(|| zipnn::round_trip(&checkpoint, None, rounds));

        let megabytes = checkpoint.bytes as f64 / 1e6;
        let rate = |samples: &Samples| {
            let own = samples.median(|sample| sample.user_seconds);
            format!("{:.0} ({:.0})", megabytes / samples.cpu(), megabytes / own)
        };
        let busy = all_cores.median(|sample| sample.cpu_seconds / sample.wall_seconds);
        rates.push([
            what.to_owned(),
            rate(&pack),
            rate(&verify),
            rate(&unpack),
            format!("{busy:.2}"),
        ]);

        let [pack, unpack] = [pack, unpack].map(|samples| samples.cpu() / copy.cpu());
        let [compress, decompress] = peer_cells(peer, &copy);
        ratios.push([
            what.to_owned(),
            format!("{:.3}", copy.cpu()),
            format!("{pack:.2}"),
            format!("{unpack:.2}"),
            compress,
            decompress,
        ]);
        targets
            .extend([("pack", pack), ("unpack", unpack)].map(|figure| target(what, figure, 3.0)));
    }

    let cores = available_parallelism().map_or(0, usize::from);
    report.text(format!(
        "MB for each CPU second of the whole process, with one thread and a local store on \
         {medium}. The figures in brackets leave out the kernel's share. The last column is for a \
         save on all {cores} cores."
    ));
    report.table(
        ["Checkpoint", "Save", "Verify", "Restore", "Cores kept busy"],
        rates,
    );
    report.text("The same CPU times, divided by that of `cp`.");
    report.table(
        [
            "Checkpoint",
            "`cp`, CPU s",
            "Pack",
            "Unpack",
            "ZipNN, compress",
            "ZipNN, decompress",
        ],
        ratios,
    );
    report.targets(targets);
    report.commands([COPY, PACK_ON_ALL_CORES, PACK, VERIFY, UNPACK].join("\n") + "\n");
}

fn deltas(bench: &Bench, rounds: u32, report: &mut Report) {
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    for series in CheckpointSeries::PAIRS {
        let what = series.description();
        let [first, second] = series.pair(bench.fastest_medium());
        let peer = bench
            .zipnn
            .then(|| zipnn::round_trip(&second, Some(&first), rounds));
        let machine = second.medium.machine();
        first.move_to(&machine, &series::name(1));
        second.move_to(&machine, &series::name(2));
        let [copy, ours @ ..] = Samples::of(rounds, || encode_and_decode(&machine, &second));

        let [encode, decode, without_base] = ours.map(|samples| samples.cpu() / copy.cpu());
        let [compress, decompress] = peer_cells(peer, &copy);
        rows.push([
            what.to_owned(),
            format!("{:.3}", copy.cpu()),
            format!("{encode:.2}"),
            format!("{decode:.2}"),
            format!("{without_base:.2}"),
            compress,
            decompress,
        ]);
        let figures = [
            ("encode", encode),
            ("decode", decode),
            ("decode into an empty DIR", without_base),
        ];
        targets.extend(figures.map(|figure| target(what, figure, 4.0)));
    }

    report.text(
        "The CPU time for the second of two checkpoints as a delta, divided by that of `cp`.",
    );
    let header = [
        "Series",
        "`cp`, CPU s",
        "Encode",
        "Decode",
        "Decode into an empty DIR",
        "ZipNN's delta, compress",
        "ZipNN's delta, decompress",
    ];
    report.table(header, rows);
    report.targets(targets);
    let lines = [
        SAVE_BASE,
        RESTORE_BASE,
        COPY,
        ENCODE,
        DECODE,
        DECODE_WITHOUT_BASE,
    ];
    report.commands(lines.join("\n") + "\n");
}

fn pack_and_unpack(checkpoint: &Checkpoint) -> [Sample; 5] {
    let machine = checkpoint.medium.machine();
    let lines = [COPY, PACK_ON_ALL_CORES, PACK, VERIFY, UNPACK];
    let samples = checkpoint.with_source_on(&machine, || {
        lines.map(|line| run(&machine, line, checkpoint))
    });
    for folder in ["copy", "out/checkpoint-1"] {
        checkpoint.assert_restored(&machine.path(folder), folder);
    }
    samples
}

/// `machine` has both checkpoints, and is left as it was.
fn encode_and_decode(machine: &Machine, second: &Checkpoint) -> [Sample; 4] {
    for line in [SAVE_BASE, RESTORE_BASE] {
        command(machine, line).succeeds();
    }
    let samples =
        [COPY, ENCODE, DECODE, DECODE_WITHOUT_BASE].map(|line| run(machine, line, second));
    for folder in ["out", "empty"] {
        second.assert_restored(&machine.path(folder).join(series::name(2)), "ckptsync");
    }
    for folder in ["copy", "store", "out", "empty"] {
        fs::remove_dir_all(machine.path(folder)).expect("a folder of ours");
    }
    samples
}

fn run(machine: &Machine, line: &str, checkpoint: &Checkpoint) -> Sample {
    warm_memory(checkpoint.bytes);
    let sample = sample(command(machine, line));
    eprintln!("{line}: {sample}");
    sample
}

fn command(machine: &Machine, line: &str) -> Command {
    let (program, arguments) = line.split_once(' ').expect("a program with arguments");
    let mut command = match program {
        "ckptsync" => machine.command(tools::ckptsync()),
        other => machine.command(other),
    };
    command.args(arguments.split(' '));
    command
}

fn peer_cells(peer: Option<Compressed>, copy: &Samples) -> [String; 2] {
    let Some(peer) = peer else {
        return Default::default();
    };
    [peer.compress_seconds, peer.decompress_seconds].map(|cpu| format!("{:.2}", cpu / copy.cpu()))
}

fn target(checkpoint: &str, (work, measured): (&str, f64), at_most: f64) -> Target {
    Target {
        what: format!("{checkpoint}: {work}, CPU over `cp`'s"),
        measured,
        at_most,
    }
}

/// The rounds of one command.
struct Samples(Vec<Sample>);

impl Samples {
    /// Repeats `round`, and gathers the samples of each of its commands.
    fn of<const N: usize>(rounds: u32, round: impl Fn() -> [Sample; N]) -> [Self; N] {
        let rounds: Vec<_> = (0..rounds).map(|_| round()).collect();
        std::array::from_fn(|index| Self(rounds.iter().map(|round| round[index]).collect()))
    }

    fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        Series::from_iter(self.0.iter().map(figure)).median()
    }

    fn cpu(&self) -> f64 {
        self.median(|sample| sample.cpu_seconds)
    }
}
