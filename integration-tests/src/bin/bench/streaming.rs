//! `torch.save` and `torch.load` through the Python package, beside s3torchconnector and s3fs.

use integration_tests::{Machine, Run, tools};

use crate::Bench;
use crate::measure::{Series, warm_memory};
use crate::report::{Report, Target};
use crate::tool::{self, URI};
use crate::workload::Training;

const OURS: [&str; 2] = ["ckptsync", "ckptsync, packed"];
const PEERS: [&str; 2] = ["s3torchconnector", "s3fs"];
/// The default on a machine with up to 32 GiB.
const BUDGET_MIB: f64 = 128.0;

pub fn measure(bench: &Bench, report: &mut Report) {
    let libraries = [OURS, PEERS].concat();
    let mut rounds = vec![Vec::new(); libraries.len()];
    for _ in 0..bench.rounds.unwrap_or(3) {
        for (library, rounds) in libraries.iter().zip(&mut rounds) {
            tool::empty_store(&bench.minio);
            rounds.push(
                ["save", "load"]
                    .map(|action| run(bench, library, action, 1))
                    .concat(),
            );
        }
    }
    let series = |library: usize, column: usize| {
        Series::from_iter(rounds[library].iter().map(|it| it[column]))
    };
    let header = [
        "Library",
        "Save s",
        "Save CPU s",
        "Save, extra MiB",
        "Load s",
        "Load CPU s",
        "Load, extra MiB",
    ];
    let row = |(library, name): (usize, &&str)| {
        std::array::from_fn(|cell| match cell {
            0 => name.to_string(),
            3 | 6 => format!("{:.0}", series(library, cell - 1).median()),
            _ => series(library, cell - 1).summary(),
        })
    };
    report.table(header, libraries.iter().enumerate().map(row));
    let over_best = |(what, column)| {
        let peers = (OURS.len()..libraries.len()).map(|it| series(it, column).median());
        Target {
            what: format!("{what}, over the best peer's"),
            measured: series(0, column).median() / peers.fold(f64::MAX, f64::min),
            at_most: 1.0,
        }
    };
    report.targets([("Save time", 0), ("Save CPU", 1), ("Load time", 3)].map(over_best));

    report.figures(OURS.map(|library| {
        tool::empty_store(&bench.minio);
        Target {
            what: format!("Extra MiB to save ten times that state, {library}"),
            measured: run(bench, library, "save", 10)[2],
            at_most: BUDGET_MIB,
        }
    }));
}

/// The seconds, the CPU seconds and the extra MiB.
fn run(bench: &Bench, library: &str, action: &str, copies: u64) -> Vec<f64> {
    let machine = Machine::new()
        .connected_to(&bench.minio)
        .with_python_package();
    let mut python = machine.command(tools::cache().join("python-peers/bin/python"));
    python.arg(tools::in_checkout(
        "integration-tests/src/bin/bench/streaming.py",
    ));
    python
        .args([library, action, URI])
        .arg(Training::Fp32.folder(4))
        .arg(copies.to_string());
    rustix::fs::sync();
    warm_memory(2 << 30);
    let printed = python.succeeds().stdout;
    eprintln!("{library}, {action}: {}", printed.trim());
    let figures = printed.split_whitespace().map(str::parse);
    figures.collect::<Result<_, _>>().expect("three numbers")
}
