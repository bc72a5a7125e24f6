//! How much the packed layout stores.

use crate::Bench;
use crate::comparison::{Comparison, ToolResults};
use crate::report::{Report, Target};
use crate::tool::{PACKED, ToolConfig};
use crate::workload::{Checkpoint, Training};

pub const RANDOM_BYTES: u64 = 128 << 20;

pub fn size(bench: &Bench, report: &mut Report) {
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    let mut measure =
        |what: &str, earlier: Option<&Checkpoint>, checkpoint: &Checkpoint, at_most| {
            let comparison = Comparison {
                earlier,
                measures_store_size: true,
                ..Comparison::new(&bench.minio, checkpoint)
            };
            let results =
                comparison.run(bench, vec![ToolConfig::packed(), ToolConfig::restic()], 1);
            let ratio = |measured: &ToolResults| {
                measured.median(|trip| trip.stored_bytes as f64) / checkpoint.bytes as f64
            };
            let [ours, restic] = [PACKED, "restic"].map(|name| results.named(name).map(ratio));
            let show =
                |ratio: Option<f64>| ratio.map_or_else(String::new, |ratio| format!("{ratio:.4}"));
            let megabytes = format!("{:.0}", checkpoint.bytes as f64 / 1e6);
            rows.push([what.to_owned(), megabytes, show(ours), show(restic)]);
            targets.extend(ours.map(|measured| Target {
                what: what.to_owned(),
                measured,
                at_most,
            }));
            results.note_commands(report);
            if earlier.is_some() {
                results.chart(report, &format!("Stored over raw bytes. {what}"), ratio);
            }
        };
    for (training, at_most) in Training::ALL.into_iter().zip([0.85, 0.2, 0.7]) {
        let [earlier, checkpoint] = training.pair();
        measure(training.description(), Some(&earlier), &checkpoint, at_most);
    }
    measure(
        "Random bytes",
        None,
        &Checkpoint::random(1, RANDOM_BYTES),
        1.005,
    );

    report.text(
        "The bytes that the second of two checkpoints adds to the store, divided by its raw size. \
         s5cmd, rclone and aws store files as they are.",
    );
    report.table(["Checkpoint", "Raw MB", PACKED, "restic"], rows);
    report.targets(targets);
}
