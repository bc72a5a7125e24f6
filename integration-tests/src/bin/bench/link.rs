//! A link of 1 Gbit/s: how well each tool fills it, and how much time the packed layout saves.

use crate::Bench;
use crate::comparison::{Comparison, RESTORE_WALL, SAVE_WALL};
use crate::report::{Report, Target};
use crate::tool::{self, PACKED, PLAIN, ToolConfig};
use crate::workload::{Checkpoint, Training};

const BYTES_PER_SECOND: f64 = 125e6;

pub fn one_large_file(bench: &Bench, report: &mut Report) {
    let checkpoint = Checkpoint::random(1, bench.file_size);
    let comparison = Comparison {
        limits_bandwidth: true,
        ..Comparison::new(&bench.minio, &checkpoint)
    };
    let results = comparison.run(bench, tool::one_of_each(), 1);
    let percent_full = |seconds| 100.0 * checkpoint.bytes as f64 / BYTES_PER_SECOND / seconds;

    report.text(format!(
        "{checkpoint}. Packet headers leave 95.6% of the link for data."
    ));
    let rows = results.0.iter().map(|measured| {
        let [up, down] = [SAVE_WALL, RESTORE_WALL].map(|figure| measured.median(figure));
        [
            measured.config.name.clone(),
            format!("{up:.2}"),
            format!("{:.1}%", percent_full(up)),
            format!("{down:.2}"),
            format!("{:.1}%", percent_full(down)),
        ]
    });
    report.table(
        ["Tool", "Save s", "Link full", "Restore s", "Link full"],
        rows,
    );
    results.note_commands(report);
    let targets = [("Save", SAVE_WALL), ("Restore", RESTORE_WALL)].map(|(what, figure)| {
        let ours = results.named(PLAIN)?.median(figure);
        Some((format!("{what}, % of the link"), percent_full(ours), 90.0))
    });
    report.minimum_targets(targets.into_iter().flatten());
    results.chart(report, "1 Gbit/s. One file: save time, s", |measured| {
        measured.median(SAVE_WALL)
    });
}

pub fn second_checkpoint(bench: &Bench, report: &mut Report) {
    for (training, at_most) in [(Training::Bf16, 0.8), (Training::Frozen, 0.4)] {
        let [earlier, checkpoint] = training.pair();
        let comparison = Comparison {
            earlier: Some(&earlier),
            limits_bandwidth: true,
            key_figures: &[SAVE_WALL],
            ..Comparison::new(&bench.minio, &checkpoint)
        };
        let mut configs = tool::one_of_each();
        configs.insert(1, ToolConfig::packed());
        let results = comparison.run(bench, configs, 1);

        report.text(format!("{}: {checkpoint}.", training.description()));
        results.print(report);
        let both = results.named(PACKED).zip(results.named("s5cmd"));
        report.targets(both.map(|(ours, s5cmd)| Target {
            what: "Packed save time, over s5cmd's".to_owned(),
            measured: ours.median(SAVE_WALL) / s5cmd.median(SAVE_WALL),
            at_most,
        }));
        let title = format!("1 Gbit/s. Second {}: save time, s", training.name());
        results.chart(report, &title, |measured| measured.median(SAVE_WALL));
    }
}
