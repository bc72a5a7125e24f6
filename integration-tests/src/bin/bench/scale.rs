//! How the costs grow with ten times the size, and with ten times as many files.

use crate::Bench;
use crate::comparison::{Comparison, Figure, PEAK, RESTORE_WALL, Results, SAVE_WALL};
use crate::report::{Report, Target};
use crate::tool::{PACKED, PLAIN, ToolConfig};
use crate::workload::Checkpoint;

const TIMES: [(&str, Figure, f64); 2] = [
    ("save time", SAVE_WALL, 11.0),
    ("restore time", RESTORE_WALL, 11.0),
];

pub fn size(bench: &Bench, report: &mut Report) {
    let results = tenfold(bench, report, |times| {
        Checkpoint::random(1, bench.file_size * times)
    });
    // Memory should not grow, except that a longer transfer has time to raise its concurrency once
    // more.
    let goals = TIMES.into_iter().chain([("peak memory", PEAK, 1.25)]);
    report.targets(growth(&results, goals));
}

pub fn files(bench: &Bench, report: &mut Report) {
    let results = tenfold(bench, report, |times| {
        Checkpoint::random(bench.files * times, 16 << 10)
    });
    report.targets(growth(&results, TIMES.into_iter()));
}

fn tenfold(bench: &Bench, report: &mut Report, make: impl Fn(u64) -> Checkpoint) -> [Results; 2] {
    [1, 10].map(|times| {
        let checkpoint = make(times);
        let configs = vec![
            ToolConfig::plain(),
            ToolConfig::packed(),
            ToolConfig::s5cmd("s5cmd", "cp"),
        ];
        let results = Comparison::new(&bench.minio, &checkpoint).run(bench, configs, 1);
        report.text(format!("{checkpoint} of random bytes, on loopback."));
        results.print(report);
        results
    })
}

fn growth(
    [once, tenfold]: &[Results; 2],
    goals: impl Iterator<Item = (&'static str, Figure, f64)>,
) -> impl Iterator<Item = Target> {
    goals.flat_map(move |(what, figure, at_most)| {
        [(PLAIN, "Plain"), (PACKED, "Packed")]
            .into_iter()
            .filter_map(move |(name, layout)| {
                Some(Target {
                    what: format!("{layout}: growth of {what}"),
                    measured: tenfold.named(name)?.median(figure)
                        / once.named(name)?.median(figure),
                    at_most,
                })
            })
    })
}
