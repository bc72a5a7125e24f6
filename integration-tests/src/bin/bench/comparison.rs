//! Saves and restores one checkpoint with each tool in turn, and compares the results.

use integration_tests::{Machine, Minio, Run};

use crate::Bench;
use crate::measure::{Sample, Series, sample, warm_memory};
use crate::medium::Medium;
use crate::namespace::BandwidthLimit;
use crate::report::{Report, Target};
use crate::tool::{Tool, ToolConfig, empty_store, stored_bytes};
use crate::workload::Checkpoint;

/// A peer that is this many times slower than the best peer cannot be the best, so it gets no more
/// rounds.
const MAX_SLOWDOWN: f64 = 1.4;

#[derive(Clone, Copy)]
pub struct RoundTrip {
    pub save: Sample,
    pub restore: Sample,
    /// The bytes that the save added to the store, or 0 without `measures_store_size`.
    pub stored_bytes: u64,
}

/// Picks one figure out of a round trip.
pub type Figure = fn(&RoundTrip) -> f64;

pub const SAVE_WALL: Figure = |trip| trip.save.wall_seconds;
pub const SAVE_CPU: Figure = |trip| trip.save.cpu_seconds;
pub const RESTORE_WALL: Figure = |trip| trip.restore.wall_seconds;
pub const RESTORE_CPU: Figure = |trip| trip.restore.cpu_seconds;
pub const PEAK: Figure = |trip| trip.save.peak_mib.max(trip.restore.peak_mib);

/// The server's data must be on the same medium as the checkpoint.
pub struct Comparison<'a> {
    pub minio: &'a Minio,
    pub endpoint: String,
    pub checkpoint: &'a Checkpoint,
    /// A checkpoint to store beforehand, for the tools that deduplicate.
    pub earlier: Option<&'a Checkpoint>,
    /// Whether the measured commands are limited to 1 Gbit/s.
    pub limits_bandwidth: bool,
    pub measures_store_size: bool,
    /// A peer gets another round only if it is close to the best peer in one of these figures.
    pub key_figures: &'a [Figure],
}

pub struct ToolResults {
    pub config: ToolConfig,
    round_trips: Vec<RoundTrip>,
}

pub struct Results(pub Vec<ToolResults>);

impl<'a> Comparison<'a> {
    pub fn new(minio: &'a Minio, checkpoint: &'a Checkpoint) -> Self {
        Self {
            minio,
            endpoint: minio.endpoint(),
            checkpoint,
            earlier: None,
            limits_bandwidth: false,
            measures_store_size: false,
            key_figures: &[SAVE_WALL, RESTORE_WALL],
        }
    }

    /// Runs `rounds` rounds, unless `--rounds` gives another number.
    pub fn run(&self, bench: &Bench, configs: Vec<ToolConfig>, rounds: u32) -> Results {
        let is_on_disk = self.checkpoint.medium == Medium::Disk;
        let chosen = bench
            .chosen(configs)
            .filter(|config| is_on_disk || !config.tool.is_slow());
        let chosen = chosen.map(|config| ToolResults {
            config,
            round_trips: Vec::new(),
        });
        let mut results = Results(chosen.collect());
        let mut running: Vec<usize> = (0..results.0.len()).collect();
        for round in 1..=bench.rounds.unwrap_or(rounds) {
            for &index in &running {
                let ToolResults {
                    config,
                    round_trips,
                } = &mut results.0[index];
                let trip = self.round_trip(config);
                let (name, save, restore) = (&config.name, trip.save, trip.restore);
                eprintln!("round {round}, {name}: saved in {save}, restored in {restore}");
                round_trips.push(trip);
            }
            running.retain(|&index| self.needs_more_rounds(&results.0[index], &results));
            // Rotate the order, so that no tool always runs first.
            let first = running.len().min(1);
            running.rotate_left(first);
        }
        results
    }

    fn needs_more_rounds(&self, measured: &ToolResults, results: &Results) -> bool {
        let is_close = |&figure: &Figure| {
            let best = results.best_peer(figure);
            best.is_some_and(|best| measured.median(figure) < best.median(figure) * MAX_SLOWDOWN)
        };
        let is_best = |&figure: &Figure| {
            let best = results.best_peer(figure);
            best.is_some_and(|best| best.config.name == measured.config.name)
        };
        match measured.config.tool {
            Tool::Ckptsync => true,
            peer if peer.is_slow() => self.key_figures.iter().any(is_best),
            _ => self.key_figures.iter().any(is_close),
        }
    }

    /// Every command runs on a fresh machine, so that no tool has a cache.
    pub fn round_trip(&self, config: &ToolConfig) -> RoundTrip {
        let (direct, medium) = (self.minio.endpoint(), self.checkpoint.medium);
        let machine = |endpoint: &str| config.machine_on(medium, self.minio, endpoint);
        let prepare = |machine: &Machine, action: &str| {
            config.command(machine, &direct, action).succeeds();
        };
        if let Some(init) = &config.init {
            prepare(&machine(&direct), init);
        }
        if let Some(earlier) = self.earlier.filter(|_| config.deduplicates) {
            let machine = machine(&direct);
            earlier.with_source_on(&machine, || prepare(&machine, &config.save));
        }
        let store_size = || match self.measures_store_size {
            true => stored_bytes(self.minio),
            false => 0,
        };
        let measure = |machine: &Machine, action: &str| {
            let _limit = self.limits_bandwidth.then(BandwidthLimit::to_one_gigabit);
            sample(config.command(machine, &self.endpoint, action))
        };

        let before = store_size();
        let saver = machine(&self.endpoint);
        let save = self.checkpoint.with_source_on(&saver, || {
            medium.prepare_to_store(self.checkpoint.bytes);
            measure(&saver, &config.save)
        });
        let stored_bytes = store_size() - before;

        let restorer = machine(&self.endpoint);
        warm_memory(self.checkpoint.bytes);
        let restore = measure(&restorer, &config.restore);
        self.checkpoint
            .assert_restored(&restorer.path("out/checkpoint-1"), &config.name);
        drop(restorer);
        empty_store(self.minio);
        RoundTrip {
            save,
            restore,
            stored_bytes,
        }
    }
}

/// A server's first transfer is its slowest, so this makes one before any tool is measured.
pub fn warm_up(minio: &Minio, medium: Medium) {
    let checkpoint = Checkpoint::seeded(0, 1, 256 << 20, medium);
    Comparison::new(minio, &checkpoint).round_trip(&ToolConfig::plain());
}

/// The values that `figure` has in `round_trips`.
pub fn series(round_trips: &[RoundTrip], figure: Figure) -> Series {
    round_trips.iter().map(figure).collect()
}

impl ToolResults {
    pub fn series(&self, figure: Figure) -> Series {
        series(&self.round_trips, figure)
    }

    pub fn median(&self, figure: Figure) -> f64 {
        self.series(figure).median()
    }
}

impl Results {
    pub fn named(&self, name: &str) -> Option<&ToolResults> {
        self.0.iter().find(|measured| measured.config.name == name)
    }

    fn best_peer(&self, figure: Figure) -> Option<&ToolResults> {
        let peers = self
            .0
            .iter()
            .filter(|measured| measured.config.tool != Tool::Ckptsync);
        peers.min_by(|a, b| a.median(figure).total_cmp(&b.median(figure)))
    }

    /// The ratio of our figure to the best peer's, or `None` unless both `ours` and a peer ran.
    pub fn over_best_peer(
        &self,
        ours: &str,
        what: &str,
        figure: Figure,
        at_most: f64,
    ) -> Option<Target> {
        let peer = self.best_peer(figure)?;
        Some(Target {
            what: format!("{what}, over the best peer's ({})", peer.config.name),
            measured: self.named(ours)?.median(figure) / peer.median(figure),
            at_most,
        })
    }

    /// Adds the figures and the commands to the report.
    pub fn print(&self, report: &mut Report) {
        self.print_with_floor(report, &[]);
    }

    /// Like [`Self::print`], with a last row for the rounds of the bare copy, if there are any.
    pub fn print_with_floor(&self, report: &mut Report, bare_copies: &[RoundTrip]) {
        let header = [
            "Tool",
            "Rounds",
            "Save s",
            "Save CPU s",
            "Restore s",
            "Restore CPU s",
            "Peak MiB",
        ];
        let row = |name: &str, trips: &[RoundTrip]| {
            [
                name.to_owned(),
                trips.len().to_string(),
                series(trips, SAVE_WALL).summary(),
                format!("{:.2}", series(trips, SAVE_CPU).median()),
                series(trips, RESTORE_WALL).summary(),
                format!("{:.2}", series(trips, RESTORE_CPU).median()),
                format!("{:.0}", series(trips, PEAK).max()),
            ]
        };
        let tools = self
            .0
            .iter()
            .map(|measured| row(&measured.config.name, &measured.round_trips));
        let floor = (!bare_copies.is_empty()).then(|| row("Bare copy over a socket", bare_copies));
        report.table(header, tools.chain(floor));
        self.note_commands(report);
    }

    pub fn note_commands(&self, report: &mut Report) {
        for measured in &self.0 {
            report.commands(measured.config.script());
        }
    }

    /// Adds a panel to the chart, with each tool's best setting and both of ckptsync's layouts.
    pub fn chart(&self, report: &mut Report, title: &str, figure: impl Fn(&ToolResults) -> f64) {
        let mut bars: Vec<(String, f64)> = Vec::new();
        for measured in &self.0 {
            let label = match measured.config.tool {
                Tool::Ckptsync => &measured.config.name,
                peer => peer.name(),
            };
            match bars.iter_mut().find(|(known, _)| known == label) {
                Some((_, best)) => *best = best.min(figure(measured)),
                None => bars.push((label.to_owned(), figure(measured))),
            }
        }
        report.panel(title, bars);
    }
}
