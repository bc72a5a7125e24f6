//! A link of 1 Gbit/s: how full it gets, and how much sooner sending less is done.

use crate::Bench;
use crate::contender::{self, Contender, PACKED, PLAIN};
use crate::race::{RESTORE_WALL, Race, SAVE_WALL};
use crate::report::{Report, Target};
use crate::workload::{Checkpoint, Training};

const BYTES_PER_SECOND: f64 = 125e6;

pub fn one_large_file(bench: &Bench, report: &mut Report) {
    let checkpoint = Checkpoint::random(1, bench.file_size);
    let race = Race {
        shaped: true,
        ..Race::new(&bench.minio, &checkpoint)
    };
    let results = race.run(bench, contender::one_of_each(), 1);
    let percent_full = |seconds| 100.0 * checkpoint.bytes as f64 / BYTES_PER_SECOND / seconds;

    report.text(format!(
        "{checkpoint}. Packet headers leave 95.6% of the link for data."
    ));
    let rows = results.0.iter().map(|entrant| {
        let [up, down] = [SAVE_WALL, RESTORE_WALL].map(|figure| entrant.median(figure));
        [
            entrant.contender.name.clone(),
            format!("{up:.2}"),
            format!("{:.1}%", percent_full(up)),
            format!("{down:.2}"),
            format!("{:.1}%", percent_full(down)),
        ]
    });
    report.table(
        [
            "Tool",
            "Save s",
            "TransferContext full",
            "Restore s",
            "TransferContext full",
        ],
        rows,
    );
    results.note_commands(report);
    let floors = [("Save", SAVE_WALL), ("Restore", RESTORE_WALL)].map(|(what, figure)| {
        let ours = results.named(PLAIN)?.median(figure);
        Some((format!("{what}, % of the link"), percent_full(ours), 90.0))
    });
    report.floors(floors.into_iter().flatten());
    results.chart(report, "1 Gbit/s. One file: save time, s", |entrant| {
        entrant.median(SAVE_WALL)
    });
}

pub fn second_checkpoint(bench: &Bench, report: &mut Report) {
    for (training, at_most) in [(Training::Bf16, 0.8), (Training::Frozen, 0.4)] {
        let [earlier, checkpoint] = training.pair();
        let race = Race {
            earlier: Some(&earlier),
            shaped: true,
            decided_by: &[SAVE_WALL],
            ..Race::new(&bench.minio, &checkpoint)
        };
        let mut contenders = contender::one_of_each();
        contenders.insert(1, Contender::packed());
        let results = race.run(bench, contenders, 1);

        report.text(format!("{}: {checkpoint}.", training.description()));
        results.print(report);
        let both = results.named(PACKED).zip(results.named("s5cmd"));
        report.targets(both.map(|(ours, s5cmd)| Target {
            what: "Packed save time, over s5cmd's".to_owned(),
            measured: ours.median(SAVE_WALL) / s5cmd.median(SAVE_WALL),
            at_most,
        }));
        let title = format!("1 Gbit/s. Second {}: save time, s", training.name());
        results.chart(report, &title, |entrant| entrant.median(SAVE_WALL));
    }
}
