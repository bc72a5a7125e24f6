//! The packed layout: how much it stores, and how quickly it packs.

use std::fs;
use std::thread::available_parallelism;

use integration_tests::{Machine, digests};

use crate::Bench;
use crate::comparison::{Comparison, ToolResults};
use crate::measure::{Sample, Series, sample, warm_memory};
use crate::report::{Report, Target};
use crate::tool::{PACKED, Tool, ToolConfig};
use crate::workload::{Checkpoint, Training};

const RANDOM_BYTES: u64 = 128 << 20;

pub fn size(bench: &Bench, report: &mut Report) {
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    let mut measure =
        |what: &str, earlier: Option<&Checkpoint>, checkpoint: &Checkpoint, at_most| {
            let comparison = Comparison {
                earlier,
                measures_store_size: true,
                ..Comparison::new(&bench.minio, checkpoint)
            };
            let results =
                comparison.run(bench, vec![ToolConfig::packed(), ToolConfig::restic()], 1);
            let ratio = |measured: &ToolResults| {
                measured.median(|trip| trip.stored_bytes as f64) / checkpoint.bytes as f64
            };
            let [ours, restic] = [PACKED, "restic"].map(|name| results.named(name).map(ratio));
            let show =
                |ratio: Option<f64>| ratio.map_or_else(String::new, |ratio| format!("{ratio:.4}"));
            let megabytes = format!("{:.0}", checkpoint.bytes as f64 / 1e6);
            rows.push([what.to_owned(), megabytes, show(ours), show(restic)]);
            targets.extend(ours.map(|measured| Target {
                what: what.to_owned(),
                measured,
                at_most,
            }));
            results.note_commands(report);
            if earlier.is_some() {
                results.chart(report, &format!("Stored over raw bytes. {what}"), ratio);
            }
        };
    for (training, at_most) in Training::ALL.into_iter().zip([0.85, 0.2, 0.7]) {
        let [earlier, checkpoint] = training.pair();
        measure(training.description(), Some(&earlier), &checkpoint, at_most);
    }
    measure(
        "Random bytes",
        None,
        &Checkpoint::random(1, RANDOM_BYTES),
        1.005,
    );

    report.text(
        "The bytes that the second of two checkpoints adds to the store, divided by its raw size. \
         s5cmd, rclone and aws store files as they are.",
    );
    report.table(["Checkpoint", "Raw MB", PACKED, "restic"], rows);
    report.targets(targets);
}

/// These run in order on one machine. The first has a store of its own, and the last two read the
/// store that the second writes.
const SPEED_COMMANDS: [&str; 4] = [
    "save checkpoint-1 all-threads --layout packed",
    "save checkpoint-1 store --layout packed --threads 1",
    "verify store --threads 1",
    "restore store out --threads 1",
];

pub fn speed(bench: &Bench, report: &mut Report) {
    let real = [Training::Fp32, Training::Bf16];
    let real = real.map(|training| {
        (
            training.description(),
            Checkpoint::copy_of(&training.folder(8)),
        )
    });
    let random = ("Random bytes", Checkpoint::random(1, RANDOM_BYTES));
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    for (what, checkpoint) in real.iter().chain([&random]) {
        let rounds = 0..bench.rounds.unwrap_or(1);
        let rounds: Vec<_> = rounds.map(|_| pack_and_unpack(checkpoint)).collect();
        let median = |figure: &dyn Fn(&[Sample; 4]) -> f64| {
            Series::from_iter(rounds.iter().map(figure)).median()
        };
        let megabytes = checkpoint.bytes as f64 / 1e6;
        let rate = |index: usize| median(&|samples| megabytes / samples[index].cpu_seconds);
        let cell = |index: usize| {
            let own = median(&|samples| megabytes / samples[index].user_seconds);
            format!("{:.0} ({own:.0})", rate(index))
        };
        let busy = median(&|[all, ..]| all.cpu_seconds / all.wall_seconds);
        rows.push([
            what.to_string(),
            cell(1),
            cell(2),
            cell(3),
            format!("{busy:.2}"),
        ]);
        targets.push((format!("{what}: save, MB/s"), rate(1), 400.0));
        targets.push((format!("{what}: restore, MB/s"), rate(3), 800.0));
    }

    let cores = available_parallelism().map_or(0, usize::from);
    report.text(format!(
        "MB for each CPU second of the whole process, with one thread and a local store. The \
         figures in brackets leave out the kernel's share. The last column is for a save on all \
         {cores} cores."
    ));
    report.table(
        ["Checkpoint", "Save", "Verify", "Restore", "Cores kept busy"],
        rows,
    );
    report.minimum_targets(targets);
    for line in SPEED_COMMANDS {
        report.commands(format!("{} {line}\n", Tool::Ckptsync.name()));
    }
}

fn pack_and_unpack(checkpoint: &Checkpoint) -> [Sample; 4] {
    let machine = Machine::new();
    let measure = |line: &str| {
        warm_memory(checkpoint.bytes);
        let sample = sample(machine.ckptsync(line.split(' ')));
        eprintln!("{line}: {sample}");
        let _ = fs::remove_dir_all(machine.path("all-threads"));
        sample
    };
    let samples = checkpoint.with_source_on(&machine, || SPEED_COMMANDS.map(measure));
    let restored = digests(&machine.path("out/checkpoint-1"));
    assert!(
        restored == checkpoint.digests,
        "the wrong bytes were restored"
    );
    samples
}
