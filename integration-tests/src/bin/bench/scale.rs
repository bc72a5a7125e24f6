//! How the costs grow with ten times the size, and with ten times as many files.

use crate::Bench;
use crate::bare_copy::{self, Route};
use crate::comparison::{Comparison, Figure, PEAK, RESTORE_WALL, Results, SAVE_WALL, warm_up};
use crate::medium::Medium;
use crate::report::{Report, Target};
use crate::setup::available_memory;
use crate::tool::{PACKED, PLAIN, ToolConfig};
use crate::workload::Checkpoint;

const TIMES: [(&str, Figure, f64); 2] = [
    ("save time", SAVE_WALL, 11.0),
    ("restore time", RESTORE_WALL, 11.0),
];

pub fn size(bench: &Bench, report: &mut Report) {
    for &medium in &bench.media {
        // The source, the server's copy and the restored one exist at the same time.
        if medium == Medium::Tmpfs && available_memory() < 40 * bench.file_size {
            report.text("There is too little memory to measure this on tmpfs.");
            continue;
        }
        let minio = medium.minio();
        warm_up(&minio, medium);
        let results = [1, 10].map(|times| {
            let checkpoint = Checkpoint::seeded(0, 1, bench.file_size * times, medium);
            // The small file is quick to repeat, and its noise would decide the ratio.
            let rounds = if times == 1 { 3 } else { 1 };
            let results = Comparison::new(&minio, &checkpoint).run(bench, configs(), rounds);
            let floor =
                bare_copy::rounds(&checkpoint, Route::Loopback, bench.rounds.unwrap_or(rounds));
            report.text(format!(
                "{checkpoint} of random bytes, on loopback and {medium}."
            ));
            results.print_with_floor(report, &floor);
            results
        });
        // Memory should not grow, except that a longer transfer has time to raise its concurrency
        // once more.
        let goals = TIMES.into_iter().chain([("peak memory", PEAK, 1.25)]);
        report.figures(growth(&results, goals));
    }
}

pub fn files(bench: &Bench, report: &mut Report) {
    let results = [1, 10].map(|times| {
        let checkpoint = Checkpoint::random(bench.files * times, 16 << 10);
        let results = Comparison::new(&bench.minio, &checkpoint).run(bench, configs(), 1);
        report.text(format!("{checkpoint} of random bytes, on loopback."));
        results.print(report);
        results
    });
    report.targets(growth(&results, TIMES.into_iter()));
}

fn configs() -> Vec<ToolConfig> {
    vec![
        ToolConfig::plain(),
        ToolConfig::packed(),
        ToolConfig::s5cmd("s5cmd", "cp"),
    ]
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
