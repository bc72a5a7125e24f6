//! What a long run sends, stores and restores with `--keep 2`, packed and as deltas.

use std::fs;

use integration_tests::Run;

use crate::Bench;
use crate::counting_proxy::CountingProxy;
use crate::medium::Medium;
use crate::report::{Report, Target};
use crate::series::{self, CheckpointSeries};
use crate::tool::{ToolConfig, stored_bytes};

/// A packed checkpoint has no chain that could grow, so a sample of its restores is enough.
const PACKED_RESTORE_EVERY: u32 = 10;

/// Bytes, divided by the raw size of one checkpoint.
#[derive(Default)]
struct Totals {
    sent: f64,
    read_by_saves: f64,
    stored_at_end: f64,
    most_stored: f64,
    most_restored: f64,
}

pub fn measure(bench: &Bench, saves: u32, report: &mut Report) {
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    for series in [CheckpointSeries::Sparse, CheckpointSeries::Dense] {
        let what = series.description();
        let layouts = [
            (ToolConfig::packed(), PACKED_RESTORE_EVERY),
            (ToolConfig::delta(), 1),
        ];
        let [packed, delta] = layouts.map(|(mut config, restore_every)| {
            config.save += " --keep 2";
            let totals = save_all(
                &config,
                series,
                saves,
                restore_every,
                bench.fastest_medium(),
            );
            report.commands(config.script_for(&["checkpoint-$N"]));
            rows.push([
                what.to_owned(),
                config.name,
                format!("{:.3}", totals.sent),
                format!("{:.3}", totals.read_by_saves),
                format!("{:.3}", totals.stored_at_end),
                format!("{:.3}", totals.most_stored),
                format!("{:.3}", totals.most_restored),
            ]);
            totals
        });
        targets.push(Target {
            what: format!("{what}: bytes sent, over the packed layout's"),
            measured: delta.sent / packed.sent,
            at_most: 1.0,
        });
        targets.push(Target {
            what: format!("{what}: the most that a restore reads, over the raw size"),
            measured: delta.most_restored,
            at_most: 2.0,
        });
    }
    report.text(format!(
        "{saves} saves with `--keep 2`. Every figure is in bytes, divided by the raw size of one \
         checkpoint, so the plain layout would send {saves}, store 2 and restore 1. Deltas are \
         restored after every save, and the packed layout after every {PACKED_RESTORE_EVERY}th and \
         the last."
    ));
    let header = [
        "Series",
        "Layout",
        "Sent in all",
        "Read by the saves",
        "Stored at the end",
        "Stored, at most",
        "Read by a restore, at most",
    ];
    report.table(header, rows);
    report.targets(targets);
}

fn save_all(
    config: &ToolConfig,
    series: CheckpointSeries,
    saves: u32,
    restore_every: u32,
    medium: Medium,
) -> Totals {
    let minio = medium.minio();
    let [saving, restoring] = [(); 2].map(|()| CountingProxy::start(minio.port()));
    // On disk, the checkpoints can be linked from the cache instead of copied.
    let saver = config.machine(&minio, &saving.endpoint());
    let mut totals = Totals::default();
    for number in 1..=saves {
        let (checkpoint, name) = (
            series.checkpoint(number, Medium::Disk),
            series::name(number),
        );
        let over_raw = |bytes: u64| bytes as f64 / checkpoint.bytes as f64;
        checkpoint.move_to(&saver, &name);
        config
            .command(&saver, &saving.endpoint(), &config.save_of(&name))
            .succeeds();
        if number > 1 {
            fs::remove_dir_all(saver.path(series::name(number - 1))).expect("a folder of ours");
        }
        totals.sent = over_raw(saving.uploaded());
        totals.read_by_saves = over_raw(saving.downloaded());
        totals.stored_at_end = over_raw(stored_bytes(&minio));
        totals.most_stored = totals.most_stored.max(totals.stored_at_end);
        let mut progress = format!(
            "{:.3} sent so far, {:.3} stored",
            totals.sent, totals.stored_at_end
        );

        if number % restore_every == 0 || number == saves {
            let (endpoint, before) = (restoring.endpoint(), restoring.downloaded());
            let restorer = config.machine_on(medium, &minio, &endpoint);
            config
                .command(&restorer, &endpoint, &config.restore)
                .succeeds();
            checkpoint.assert_restored(&restorer.path("out").join(&name), &config.name);
            let read = over_raw(restoring.downloaded() - before);
            totals.most_restored = totals.most_restored.max(read);
            progress += &format!(", {read:.3} read by a restore");
        }
        eprintln!("{}, {name}: {progress}", config.name);
    }
    totals
}
