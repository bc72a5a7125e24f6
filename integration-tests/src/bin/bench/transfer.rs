//! Saving and restoring one checkpoint, with each tool in turn.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use integration_tests::{Machine, Minio, digests};

use crate::contender::{CONTENDERS, Contender, Tool, empty_store};
use crate::measure::{MIB, Sample, Series, sample};
use crate::report::{Target, print_table, print_targets};

const MEMORY_TARGET_MIB: f64 = 200.0;

#[derive(Clone, Copy)]
struct RoundTrip {
    save: Sample,
    restore: Sample,
}

/// Picks one figure out of a round trip.
type Figure = fn(&RoundTrip) -> f64;

/// The figures that have a target, as a ratio to the best peer's.
const RATIO_TARGETS: [(&str, Figure, f64); 3] = [
    ("`save`, wall time", |trip| trip.save.wall_seconds, 0.8),
    ("`save`, client CPU", |trip| trip.save.cpu_seconds, 0.4),
    (
        "`restore`, wall time",
        |trip| trip.restore.wall_seconds,
        1.1,
    ),
];

struct Results {
    contender: &'static Contender,
    trips: Vec<RoundTrip>,
}

impl Results {
    fn series(&self, figure: impl Fn(&RoundTrip) -> f64) -> Series {
        self.trips.iter().map(figure).collect()
    }
}

pub fn compare_speed(minio: &Minio, tools: &[Tool], checkpoint: &Path, rounds: u32) {
    let source = Source::new(checkpoint);
    // The server's first transfer is its slowest, and should be nobody's.
    source.round_trip(minio, contenders(tools)[0]);
    let results = run_rounds(minio, tools, &source, rounds);

    println!(
        "\n## Save and restore\n\n{}; medians and ranges of {rounds} rounds.",
        source.describe()
    );
    print_results(&results);
    let mut targets = ratio_targets(&results);
    targets.extend(memory_target(&results));
    print_targets(&targets);
    print_commands(tools);
}

pub fn compare_memory(minio: &Minio, tools: &[Tool], checkpoint: &Path) {
    let source = Source::new(checkpoint);
    let results = run_rounds(minio, tools, &source, 1);

    println!("\n## One large file\n\n{}; one round.", source.describe());
    print_results(&results);
    print_targets(memory_target(&results).as_slice());
}

fn contenders(tools: &[Tool]) -> Vec<&'static Contender> {
    CONTENDERS
        .iter()
        .filter(|contender| tools.contains(&contender.tool))
        .collect()
}

fn run_rounds(minio: &Minio, tools: &[Tool], source: &Source, rounds: u32) -> Vec<Results> {
    let mut results: Vec<_> = contenders(tools)
        .into_iter()
        .map(|contender| Results {
            contender,
            trips: Vec::new(),
        })
        .collect();
    let count = results.len();
    for round in 0..rounds as usize {
        // Each round begins with another tool.
        for turn in 0..count {
            let Results { contender, trips } = &mut results[(round + turn) % count];
            let trip = source.round_trip(minio, contender);
            eprintln!(
                "round {}, {}: saved in {:.2} s, restored in {:.2} s",
                round + 1,
                contender.name,
                trip.save.wall_seconds,
                trip.restore.wall_seconds,
            );
            trips.push(trip);
        }
    }
    results
}

/// A copy of the checkpoint, on the disk where the server and the restores write.
struct Source {
    disk: Machine,
    digests: BTreeMap<String, String>,
    bytes: u64,
}

impl Source {
    fn new(checkpoint: &Path) -> Self {
        let (disk, digests) = (Machine::new(), digests(checkpoint));
        let mut bytes = 0;
        for name in digests.keys() {
            let (original, copy) = (checkpoint.join(name), disk.path(name));
            fs::create_dir_all(copy.parent().expect("a file in a folder")).expect("a new folder");
            fs::hard_link(&original, &copy)
                .or_else(|_| fs::copy(&original, &copy).map(drop))
                .expect("room for the checkpoint");
            bytes += fs::metadata(copy).expect("the new copy").len();
        }
        Self {
            disk,
            digests,
            bytes,
        }
    }

    fn describe(&self) -> String {
        format!(
            "{:.0} MiB in {} file(s)",
            self.bytes as f64 / MIB,
            self.digests.len()
        )
    }

    /// Saves from one fresh machine and restores on another, so that no tool has a cache.
    fn round_trip(&self, minio: &Minio, contender: &Contender) -> RoundTrip {
        let (saver, restorer) = (contender.machine(minio), contender.machine(minio));
        let lent = saver.path("checkpoint-1");
        fs::rename(self.disk.path(""), &lent).expect("two machines on one disk");
        // Reading it also puts it in the page cache, as a checkpoint just written is.
        assert!(digests(&lent) == self.digests, "the checkpoint has changed");
        let save = sample(contender.command(&saver, minio, contender.save));
        fs::rename(&lent, self.disk.path("")).expect("two machines on one disk");

        let restore = sample(contender.command(&restorer, minio, contender.restore));
        let restored = digests(&restorer.path("out/checkpoint-1"));
        assert_eq!(
            restored, self.digests,
            "{} restored other bytes",
            contender.name
        );
        empty_store(minio);
        RoundTrip { save, restore }
    }
}

fn print_results(results: &[Results]) {
    let print = |action, pick: fn(&RoundTrip) -> Sample| {
        let rows = results.iter().map(|results| {
            [
                results.contender.name.to_owned(),
                results.series(|trip| pick(trip).wall_seconds).summary(),
                format!(
                    "{:.2}",
                    results.series(|trip| pick(trip).flushed_seconds).median()
                ),
                format!(
                    "{:.2}",
                    results.series(|trip| pick(trip).cpu_seconds).median()
                ),
                format!("{:.0}", results.series(|trip| pick(trip).peak_mib).median()),
            ]
        });
        print_table(
            [
                action,
                "Wall s",
                "Until on disk s",
                "Client CPU s",
                "Peak MiB",
            ],
            rows,
        );
    };
    print("Save", |trip| trip.save);
    print("Restore", |trip| trip.restore);
}

fn ours(results: &[Results]) -> Option<&Results> {
    results
        .iter()
        .find(|results| results.contender.tool == Tool::Ckptsync)
}

/// Empty unless both ckptsync and a peer ran.
fn ratio_targets(results: &[Results]) -> Vec<Target> {
    let against_best_peer = |(what, figure, at_most): (&str, Figure, f64)| {
        let (peer, best) = results
            .iter()
            .filter(|results| results.contender.tool != Tool::Ckptsync)
            .map(|peer| (peer.contender.name, peer.series(figure).median()))
            .min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Target {
            what: format!("{what}, over the best peer's ({peer})"),
            measured: ours(results)?.series(figure).median() / best,
            at_most,
        })
    };
    RATIO_TARGETS
        .into_iter()
        .filter_map(against_best_peer)
        .collect()
}

fn memory_target(results: &[Results]) -> Option<Target> {
    let peaks = ours(results)?.series(|trip| trip.save.peak_mib.max(trip.restore.peak_mib));
    Some(Target {
        what: "Highest peak memory, MiB".to_owned(),
        measured: peaks.max(),
        at_most: MEMORY_TARGET_MIB,
    })
}

fn print_commands(tools: &[Tool]) {
    println!("\n```sh");
    for contender in contenders(tools) {
        println!("# {}", contender.name);
        for setting in contender.aws_settings {
            println!("aws configure set s3.{}", setting.replace(" = ", " "));
        }
        for action in [contender.save, contender.restore] {
            let line = format!("{} {action} {}", contender.tool.name(), contender.flags);
            println!("{}", line.trim_end());
        }
    }
    println!("```");
}
