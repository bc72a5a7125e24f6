//! Saving and restoring one checkpoint, with each tool in turn.

use integration_tests::{Machine, Minio, Run, digests};

use crate::Bench;
use crate::contender::{Contender, Tool, empty_store, stored_bytes};
use crate::measure::{Sample, Series, sample, warm_memory};
use crate::namespace::Shaped;
use crate::report::{Report, Target};
use crate::workload::Checkpoint;

/// A peer that is this far behind the best after one round cannot be the best, and runs no more.
const OUT_OF_REACH: f64 = 1.4;

#[derive(Clone, Copy)]
pub struct RoundTrip {
    pub save: Sample,
    pub restore: Sample,
    /// What the save added to the store, if the race asks.
    pub stored_bytes: u64,
}

/// Picks one figure out of a round trip.
pub type Figure = fn(&RoundTrip) -> f64;

pub const SAVE_WALL: Figure = |trip| trip.save.wall_seconds;
pub const SAVE_CPU: Figure = |trip| trip.save.cpu_seconds;
pub const RESTORE_WALL: Figure = |trip| trip.restore.wall_seconds;
pub const RESTORE_CPU: Figure = |trip| trip.restore.cpu_seconds;
pub const PEAK: Figure = |trip| trip.save.peak_mib.max(trip.restore.peak_mib);

pub struct Race<'a> {
    pub minio: &'a Minio,
    pub endpoint: String,
    pub checkpoint: &'a Checkpoint,
    /// Is in the store already, for a tool that can make use of it.
    pub earlier: Option<&'a Checkpoint>,
    /// The measured commands run at 1 Gbit/s.
    pub shaped: bool,
    pub weighs_store: bool,
    /// The figures in which a peer must keep up, to run more than once.
    pub decided_by: &'a [Figure],
}

pub struct Entrant {
    pub contender: Contender,
    trips: Vec<RoundTrip>,
}

pub struct Results(pub Vec<Entrant>);

impl<'a> Race<'a> {
    pub fn new(minio: &'a Minio, checkpoint: &'a Checkpoint) -> Self {
        Self {
            minio,
            endpoint: minio.endpoint(),
            checkpoint,
            earlier: None,
            shaped: false,
            weighs_store: false,
            decided_by: &[SAVE_WALL, RESTORE_WALL],
        }
    }

    /// `rounds` holds unless the user has chosen another number.
    pub fn run(&self, bench: &Bench, contenders: Vec<Contender>, rounds: u32) -> Results {
        let chosen = bench.chosen(contenders).map(|contender| Entrant {
            contender,
            trips: Vec::new(),
        });
        let mut results = Results(chosen.collect());
        let mut running: Vec<usize> = (0..results.0.len()).collect();
        for round in 1..=bench.rounds.unwrap_or(rounds) {
            for &index in &running {
                let Entrant { contender, trips } = &mut results.0[index];
                let trip = self.round_trip(contender);
                let (name, save, restore) = (&contender.name, trip.save, trip.restore);
                eprintln!("round {round}, {name}: saved in {save}, restored in {restore}");
                trips.push(trip);
            }
            running.retain(|&index| self.keeps_up(&results.0[index], &results));
            // Each round begins with another tool.
            let first = running.len().min(1);
            running.rotate_left(first);
        }
        results
    }

    fn keeps_up(&self, entrant: &Entrant, results: &Results) -> bool {
        let is_close = |&figure: &Figure| {
            let best = results.best_peer(figure);
            best.is_some_and(|best| entrant.median(figure) < best.median(figure) * OUT_OF_REACH)
        };
        entrant.contender.tool == Tool::Ckptsync || self.decided_by.iter().any(is_close)
    }

    /// Every command runs on a fresh machine, so that no tool has a cache.
    pub fn round_trip(&self, contender: &Contender) -> RoundTrip {
        let direct = self.minio.endpoint();
        let prepare = |machine: &Machine, action: &str| {
            contender.command(machine, &direct, action).succeeds();
        };
        if let Some(init) = &contender.init {
            prepare(&contender.machine(self.minio, &direct), init);
        }
        if let Some(earlier) = self.earlier.filter(|_| contender.deduplicates) {
            let machine = contender.machine(self.minio, &direct);
            earlier.lend(&machine, || prepare(&machine, &contender.save));
        }
        let weigh = || match self.weighs_store {
            true => stored_bytes(self.minio),
            false => 0,
        };
        let measure = |machine: &Machine, action: &str| {
            let _link = self.shaped.then(Shaped::to_one_gigabit);
            sample(contender.command(machine, &self.endpoint, action))
        };

        let before = weigh();
        let saver = contender.machine(self.minio, &self.endpoint);
        let save = self
            .checkpoint
            .lend(&saver, || measure(&saver, &contender.save));
        let stored_bytes = weigh() - before;

        let restorer = contender.machine(self.minio, &self.endpoint);
        warm_memory(self.checkpoint.bytes);
        let restore = measure(&restorer, &contender.restore);
        let restored = digests(&restorer.path("out/checkpoint-1"));
        let name = &contender.name;
        assert!(
            restored == self.checkpoint.digests,
            "{name} restored other bytes"
        );
        drop(restorer);
        empty_store(self.minio);
        RoundTrip {
            save,
            restore,
            stored_bytes,
        }
    }
}

impl Entrant {
    pub fn series(&self, figure: Figure) -> Series {
        self.trips.iter().map(figure).collect()
    }

    pub fn median(&self, figure: Figure) -> f64 {
        self.series(figure).median()
    }
}

impl Results {
    pub fn named(&self, name: &str) -> Option<&Entrant> {
        self.0.iter().find(|entrant| entrant.contender.name == name)
    }

    fn best_peer(&self, figure: Figure) -> Option<&Entrant> {
        let peers = self
            .0
            .iter()
            .filter(|entrant| entrant.contender.tool != Tool::Ckptsync);
        peers.min_by(|a, b| a.median(figure).total_cmp(&b.median(figure)))
    }

    /// `None` unless both `ours` and a peer ran.
    pub fn over_best_peer(
        &self,
        ours: &str,
        what: &str,
        figure: Figure,
        at_most: f64,
    ) -> Option<Target> {
        let peer = self.best_peer(figure)?;
        Some(Target {
            what: format!("{what}, over the best peer's ({})", peer.contender.name),
            measured: self.named(ours)?.median(figure) / peer.median(figure),
            at_most,
        })
    }

    /// Prints the figures, and keeps the commands for the end of the section.
    pub fn print(&self, report: &mut Report) {
        let header = [
            "Tool",
            "Rounds",
            "Save s",
            "Save CPU s",
            "Restore s",
            "Restore CPU s",
            "Peak MiB",
        ];
        let rows = self.0.iter().map(|entrant| {
            [
                entrant.contender.name.clone(),
                entrant.trips.len().to_string(),
                entrant.series(SAVE_WALL).summary(),
                format!("{:.2}", entrant.median(SAVE_CPU)),
                entrant.series(RESTORE_WALL).summary(),
                format!("{:.2}", entrant.median(RESTORE_CPU)),
                format!("{:.0}", entrant.series(PEAK).max()),
            ]
        });
        report.table(header, rows);
        self.note_commands(report);
    }

    pub fn note_commands(&self, report: &mut Report) {
        for entrant in &self.0 {
            report.commands(entrant.contender.script());
        }
    }

    /// Adds a panel to the chart, with each tool's best setting and both of ckptsync's layouts.
    pub fn chart(&self, report: &mut Report, title: &str, figure: impl Fn(&Entrant) -> f64) {
        let mut bars: Vec<(String, f64)> = Vec::new();
        for entrant in &self.0 {
            let label = match entrant.contender.tool {
                Tool::Ckptsync => &entrant.contender.name,
                peer => peer.name(),
            };
            match bars.iter_mut().find(|(known, _)| known == label) {
                Some((_, best)) => *best = best.min(figure(entrant)),
                None => bars.push((label.to_owned(), figure(entrant))),
            }
        }
        report.panel(title, bars);
    }
}
