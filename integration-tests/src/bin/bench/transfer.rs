//! The plain layout against its peers: nearby, far away, over TLS, and with small files.

use crate::Bench;
use crate::bare_copy::{self, Route};
use crate::comparison::{
    Comparison, Figure, PEAK, RESTORE_CPU, RESTORE_WALL, Results, RoundTrip, SAVE_CPU, SAVE_WALL,
    series, warm_up,
};
use crate::distant_proxy::DistantProxy;
use crate::medium::Medium;
use crate::report::{Report, Target};
use crate::tool::{self, PLAIN};
use crate::workload::Checkpoint;

const MEMORY_TARGET_MIB: f64 = 200.0;

pub fn nearby(bench: &Bench, report: &mut Report) {
    for &medium in &bench.media {
        let (checkpoint, minio) = (bench.real_checkpoint(medium), medium.minio());
        let comparison = Comparison {
            key_figures: &[SAVE_WALL, SAVE_CPU, RESTORE_WALL],
            ..Comparison::new(&minio, &checkpoint)
        };
        warm_up(&minio, medium);
        let results = comparison.run(bench, tool::for_large_files(), 3);
        let floor = bare_copy::rounds(&checkpoint, Route::Loopback, bench.rounds.unwrap_or(3));

        report.text(format!("{checkpoint}, on loopback and {medium}."));
        results.print_with_floor(report, &floor);
        let goals = [
            ("Save time", SAVE_WALL, 0.8),
            ("Save CPU", SAVE_CPU, 0.3),
            ("Restore time", RESTORE_WALL, 1.0),
        ];
        let memory = results.named(PLAIN).map(|ours| Target {
            what: "Peak memory, MiB".to_owned(),
            measured: ours.series(PEAK).max(),
            at_most: MEMORY_TARGET_MIB,
        });
        report.figures(ratios(&results, &goals).chain(memory));
        compare_with_floor(&results, &floor, report);
        chart(&results, report, &medium.title("Loopback"), &goals);
    }
}

pub fn small_files(bench: &Bench, report: &mut Report) {
    let checkpoint = Checkpoint::random(bench.files, 16 << 10);
    let comparison = Comparison::new(&bench.minio, &checkpoint);
    let results = comparison.run(bench, tool::for_small_files(), 3);

    report.text(format!("{checkpoint}, on loopback."));
    results.print(report);
    let goals = [
        ("Save time", SAVE_WALL, 0.8),
        ("Restore time", RESTORE_WALL, 0.8),
    ];
    report.targets(ratios(&results, &goals));
    chart(&results, report, "Small files", &goals);
}

pub fn distant(bench: &Bench, report: &mut Report) {
    for &medium in &bench.media {
        let (checkpoint, minio) = (bench.real_checkpoint(medium), medium.minio());
        let proxy = DistantProxy::start(minio.port());
        let comparison = Comparison {
            endpoint: proxy.endpoint(),
            ..Comparison::new(&minio, &checkpoint)
        };
        warm_up(&minio, medium);
        let results = comparison.run(bench, tool::for_a_distant_store(), rounds_on(medium));
        let floor = bare_copy::rounds(&checkpoint, Route::Distant, bench.rounds.unwrap_or(2));

        report.text(format!("{checkpoint}, on {medium}, with {proxy}."));
        results.print_with_floor(report, &floor);
        let goals = [
            ("Save time", SAVE_WALL, 0.9),
            ("Restore time", RESTORE_WALL, 0.9),
        ];
        report.figures(ratios(&results, &goals));
        compare_with_floor(&results, &floor, report);
        chart(&results, report, &medium.title("Distant store"), &goals);
    }
}

pub fn over_tls(bench: &Bench, report: &mut Report) {
    for &medium in &bench.media {
        let (checkpoint, minio) = (bench.real_checkpoint(medium), medium.minio_with_tls());
        let comparison = Comparison {
            key_figures: &[SAVE_CPU, RESTORE_CPU],
            ..Comparison::new(&minio, &checkpoint)
        };
        warm_up(&minio, medium);
        let results = comparison.run(bench, tool::one_of_each(), rounds_on(medium));
        let floor = bare_copy::rounds(&checkpoint, Route::Loopback, bench.rounds.unwrap_or(2));

        report.text(format!(
            "{checkpoint}, over TLS on loopback and {medium}. The bare copy is not encrypted."
        ));
        results.print_with_floor(report, &floor);
        let goals = [
            ("Save CPU", SAVE_CPU, 0.6),
            ("Restore CPU", RESTORE_CPU, 1.0),
        ];
        report.figures(ratios(&results, &goals));
        compare_with_floor(&results, &floor, report);
        chart(&results, report, &medium.title("TLS"), &goals);
    }
}

/// A round on tmpfs is quicker and says more about the client, so there are more of them.
fn rounds_on(medium: Medium) -> u32 {
    match medium {
        Medium::Disk => 2,
        Medium::Tmpfs => 3,
    }
}

fn compare_with_floor(results: &Results, floor: &[RoundTrip], report: &mut Report) {
    let Some(ours) = results.named(PLAIN) else {
        return;
    };
    let [save, save_cpu, restore, restore_cpu] = [SAVE_WALL, SAVE_CPU, RESTORE_WALL, RESTORE_CPU]
        .map(|figure| ours.median(figure) / series(floor, figure).median());
    report.text(format!(
        "ckptsync's save takes {save:.1} times the bare copy's time and {save_cpu:.1} times its \
         CPU. Its restore takes {restore:.1} and {restore_cpu:.1} times as much."
    ));
}

/// A figure's name, the figure, and our target for its ratio to the best peer's.
type Goal = (&'static str, Figure, f64);

fn ratios(results: &Results, goals: &[Goal]) -> impl Iterator<Item = Target> {
    let ratio = |&(what, figure, at_most)| results.over_best_peer(PLAIN, what, figure, at_most);
    goals.iter().filter_map(ratio)
}

fn chart(results: &Results, report: &mut Report, place: &str, goals: &[Goal]) {
    for &(what, figure, _) in goals {
        let title = format!("{place}. {what}, s");
        results.chart(report, &title, |measured| measured.median(figure));
    }
}
