//! The checkpoints that are moved.

use std::fs::{self, File};
use std::io::{Write, stderr};
use std::path::PathBuf;
use std::process::Command;

use integration_tests::{Machine, random_bytes, tools};

/// An fp32 distilgpt2 checkpoint with AdamW's state, trained on first use and then cached.
pub fn distilgpt2() -> PathBuf {
    let cached = tools::cache().join("distilgpt2-checkpoint");
    if !cached.exists() {
        eprintln!(
            "fine-tuning distilgpt2 for four steps, to make {}",
            cached.display()
        );
        let out = tempfile::tempdir_in(tools::cache()).expect("a folder beside the tools");
        // With the caller's environment, which may say how to reach the model hub.
        let trained = Command::new(tools::framework_program("python"))
            .arg(tools::in_checkout("examples/finetune_gpt2.py"))
            .arg(out.path())
            .args(["--steps=4", "--save-every=4"])
            .env("HF_HUB_DISABLE_TELEMETRY", "1")
            .stdout(stderr())
            .status();
        assert!(
            trained.expect("python starts").success(),
            "cannot fine-tune distilgpt2"
        );
        fs::rename(out.path().join("checkpoint-4"), &cached).expect("the new checkpoint");
    }
    cached
}

/// A folder with one file of random bytes.
pub fn large_file(disk: &Machine, size: u64) -> PathBuf {
    // Small, because a child's peak memory is never reported as less than ours.
    const BLOCK: u64 = 1 << 20;
    let mut file = File::create(disk.path("weights")).expect("a new file");
    for offset in (0..size).step_by(BLOCK as usize) {
        let block = random_bytes(offset, BLOCK.min(size - offset) as usize);
        file.write_all(&block).expect("room for the large file");
    }
    disk.path("")
}
