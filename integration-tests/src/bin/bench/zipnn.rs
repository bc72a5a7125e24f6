//! ZipNN as a peer. It is a library for files, with no store, so `zipnn_peer.py` drives it.

use integration_tests::{Run, tools};
use serde::Deserialize;

use crate::measure::warm_memory;
use crate::workload::Checkpoint;

/// The compressed size, and the median CPU time of each direction.
#[derive(Deserialize)]
pub struct Compressed {
    pub bytes: u64,
    pub compress_seconds: f64,
    pub decompress_seconds: f64,
}

/// Compresses `checkpoint`, as its difference from `base` if there is one, and checks the result.
pub fn round_trip(checkpoint: &Checkpoint, base: Option<&Checkpoint>, rounds: u32) -> Compressed {
    let machine = checkpoint.medium.machine();
    let mut python = machine.command(tools::cache().join("python-peers/bin/python"));
    python
        .arg(tools::in_checkout(
            "integration-tests/src/bin/bench/zipnn_peer.py",
        ))
        .arg(rounds.to_string())
        .arg(checkpoint.folder())
        .args(base.map(Checkpoint::folder));
    warm_memory(3 * checkpoint.bytes);
    let printed = python.succeeds().stdout;
    eprintln!("ZipNN: {}", printed.trim());
    checkpoint.assert_restored(&machine.path("out"), "ZipNN");
    serde_json::from_str(&printed).expect("ZipNN's figures")
}
