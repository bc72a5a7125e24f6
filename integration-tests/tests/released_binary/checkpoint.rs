//! The files that the tests write in place of a trainer.

use std::os::unix::fs::symlink;

use integration_tests::{Machine, random_bytes};

/// The file that is written last.
pub const MARKER: &str = "DONE";

/// The checkpoint's folder, relative to the machine's working folder.
pub fn folder(step: u64) -> String {
    format!("out/checkpoint-{step}")
}

/// The loss is lowest at step 2, so the best checkpoint is neither the oldest nor the newest.
pub fn loss(step: u64) -> f64 {
    (step as f64 - 2.25).abs()
}

pub fn write(machine: &Machine, step: u64) {
    let path = |name| format!("{}/{name}", folder(step));
    // Every step has the same bytes here, so a packed checkpoint uses the packs of earlier ones.
    machine.write(path("frozen.raw"), random_bytes(0, 200_000));
    machine.write(path("weights.raw"), random_bytes(step, 300_000));
    machine.write(path("text/é it's a vocabulary"), "word ".repeat(1000));
    machine.write(path("text/empty"), "");
    symlink("../frozen.raw", machine.path(path("text/link"))).unwrap();
    let metrics = serde_json::json!({ "loss": loss(step) });
    machine.write(path("metrics.json"), metrics.to_string());
    machine.write(path(MARKER), "");
}

/// Adds a file to a checkpoint that is already committed, which makes ckptsync revise it.
pub fn write_late_file(machine: &Machine, step: u64) {
    let path = format!("{}/samples.txt", folder(step));
    machine.write(path, format!("samples of step {step}"));
}
