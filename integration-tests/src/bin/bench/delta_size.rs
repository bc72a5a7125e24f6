//! The bytes that the second of two checkpoints adds, as a delta and in other ways.

use integration_tests::{Machine, Minio, Run};

use crate::medium::Medium;
use crate::report::{Report, Target};
use crate::series::{self, CheckpointSeries};
use crate::tool::{DELTA, PACKED, ToolConfig, empty_store, stored_bytes};
use crate::{Bench, zipnn};

const ZIPNN: &str = "ZipNN";
const ZIPNN_DELTA: &str = "ZipNN, delta";
const COLUMNS: [&str; 7] = [
    "Series",
    "Raw MB",
    DELTA,
    PACKED,
    "restic",
    ZIPNN,
    ZIPNN_DELTA,
];

pub fn measure(bench: &Bench, report: &mut Report) {
    let medium = bench.fastest_medium();
    let minio = medium.minio();
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    for (series, at_most) in CheckpointSeries::PAIRS.into_iter().zip([0.005, 0.25, 0.7]) {
        let mut added = Vec::new();
        let configs = vec![
            ToolConfig::delta(),
            ToolConfig::packed(),
            ToolConfig::restic(),
        ];
        for config in bench.chosen(configs) {
            added.push((
                config.name.clone(),
                added_by(&config, series, &minio, medium),
            ));
            report.commands(config.script_for(&[&series::name(1), &series::name(2)]));
        }
        let [first, second] = series.pair(medium);
        if bench.zipnn {
            for (name, base) in [(ZIPNN, None), (ZIPNN_DELTA, Some(&first))] {
                added.push((name.to_owned(), zipnn::round_trip(&second, base, 1).bytes));
            }
        }

        let (what, raw) = (series.description(), second.bytes as f64);
        let ratio = |tool: &str| {
            let (_, bytes) = added.iter().find(|(name, _)| name == tool)?;
            Some(*bytes as f64 / raw)
        };
        rows.push(std::array::from_fn(|column| match column {
            0 => what.to_owned(),
            1 => format!("{:.0}", raw / 1e6),
            _ => ratio(COLUMNS[column]).map_or_else(String::new, |ratio| format!("{ratio:.4}")),
        }));
        targets.extend(ratio(DELTA).map(|measured| Target {
            what: what.to_owned(),
            measured,
            at_most,
        }));
        let bars = added
            .into_iter()
            .map(|(name, bytes)| (name, 100.0 * bytes as f64 / raw));
        report.panel(&format!("Added, % of raw. {what}"), bars.collect());
    }
    report.text("The bytes that the second of two checkpoints adds, divided by its raw size.");
    report.table(COLUMNS, rows);
    report.targets(targets);
}

/// Saves both checkpoints from one machine, and restores the second on an empty one.
fn added_by(config: &ToolConfig, series: CheckpointSeries, minio: &Minio, medium: Medium) -> u64 {
    let endpoint = minio.endpoint();
    let run = |machine: &Machine, action: &str| {
        config.command(machine, &endpoint, action).succeeds();
    };
    let [saver, restorer] = [(); 2].map(|()| config.machine_on(medium, minio, &endpoint));
    config.init.iter().for_each(|init| run(&saver, init));
    let [(_, before), (second, after)] = [1, 2].map(|number| {
        let (checkpoint, name) = (series.checkpoint(number, medium), series::name(number));
        checkpoint.move_to(&saver, &name);
        run(&saver, &config.save_of(&name));
        (checkpoint, stored_bytes(minio))
    });
    run(&restorer, &config.restore);
    second.assert_restored(&restorer.path("out").join(series::name(2)), &config.name);
    empty_store(minio);
    eprintln!(
        "{}, {}: {before} bytes, then {after}",
        series.description(),
        config.name
    );
    after - before
}
