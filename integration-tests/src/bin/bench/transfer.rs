//! The plain layout against its peers: nearby, far away, over TLS, and with small files.

use integration_tests::Minio;

use crate::Bench;
use crate::comparison::{
    Comparison, Figure, PEAK, RESTORE_CPU, RESTORE_WALL, Results, SAVE_CPU, SAVE_WALL,
};
use crate::distant_proxy::DistantProxy;
use crate::report::{Report, Target};
use crate::tool::{self, PLAIN, ToolConfig};
use crate::workload::Checkpoint;

const MEMORY_TARGET_MIB: f64 = 200.0;

pub fn nearby(bench: &Bench, report: &mut Report) {
    let checkpoint = bench.real_checkpoint();
    let comparison = Comparison {
        key_figures: &[SAVE_WALL, SAVE_CPU, RESTORE_WALL],
        ..Comparison::new(&bench.minio, &checkpoint)
    };
    // The server's first transfer is its slowest, so warm it up before any tool is measured.
    comparison.round_trip(&ToolConfig::plain());
    let results = comparison.run(bench, tool::for_large_files(), 3);

    report.text(format!("{checkpoint}, on loopback."));
    results.print(report);
    let goals = [
        ("Save time", SAVE_WALL, 0.8),
        ("Save CPU", SAVE_CPU, 0.4),
        ("Restore time", RESTORE_WALL, 1.1),
    ];
    let memory = results.named(PLAIN).map(|ours| Target {
        what: "Peak memory, MiB".to_owned(),
        measured: ours.series(PEAK).max(),
        at_most: MEMORY_TARGET_MIB,
    });
    report.targets(ratios(&results, &goals).chain(memory));
    chart(&results, report, "Loopback", &goals);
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
    let checkpoint = bench.real_checkpoint();
    let proxy = DistantProxy::start(bench.minio.port());
    let comparison = Comparison {
        endpoint: proxy.endpoint(),
        ..Comparison::new(&bench.minio, &checkpoint)
    };
    let results = comparison.run(bench, tool::for_a_distant_store(), 2);

    report.text(format!("{checkpoint}, with {proxy}."));
    results.print(report);
    let goals = [
        ("Save time", SAVE_WALL, 0.9),
        ("Restore time", RESTORE_WALL, 0.9),
    ];
    report.targets(ratios(&results, &goals));
    chart(&results, report, "Distant store", &goals);
}

pub fn over_tls(bench: &Bench, report: &mut Report) {
    let (checkpoint, minio) = (bench.real_checkpoint(), Minio::start_with_tls());
    let comparison = Comparison {
        key_figures: &[SAVE_CPU, RESTORE_CPU],
        ..Comparison::new(&minio, &checkpoint)
    };
    let results = comparison.run(bench, tool::one_of_each(), 2);

    report.text(format!("{checkpoint}, over TLS on loopback."));
    results.print(report);
    let goals = [
        ("Save CPU", SAVE_CPU, 0.6),
        ("Restore CPU", RESTORE_CPU, 0.6),
    ];
    report.targets(ratios(&results, &goals));
    chart(&results, report, "TLS", &goals);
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
