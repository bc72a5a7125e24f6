//! The checkpoints that the benchmark transfers.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{Write, stderr};
use std::path::{Path, PathBuf};
use std::process::Command;

use integration_tests::{Machine, digests, random_bytes, tools};

use crate::measure::MIB;
use crate::medium::Medium;

/// The ways in which `checkpoints.py` fine-tunes distilgpt2.
#[derive(Clone, Copy)]
pub enum Training {
    Fp32,
    Frozen,
    Bf16,
}

impl Training {
    pub const ALL: [Self; 3] = [Self::Fp32, Self::Frozen, Self::Bf16];

    pub fn name(self) -> &'static str {
        match self {
            Self::Fp32 => "fp32",
            Self::Frozen => "frozen",
            Self::Bf16 => "bf16",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Fp32 => "fp32 model and optimizer",
            Self::Frozen => "All but the last block frozen",
            Self::Bf16 => "bf16 weights",
        }
    }

    /// The folder of the checkpoint after step 4 or 8.
    pub fn folder(self, step: u32) -> PathBuf {
        distilgpt2().join(format!("{}/checkpoint-{step}", self.name()))
    }

    pub fn pair(self) -> [Checkpoint; 2] {
        [4, 8].map(|step| Checkpoint::copy_of(&self.folder(step), Medium::Disk))
    }
}

/// The pairs of real checkpoints.
pub fn distilgpt2() -> PathBuf {
    trained("distilgpt2", "checkpoints.py")
}

/// The folder that `script` fills, which is trained on first use and then cached as `name`. The
/// folder gets that name only when it is complete.
pub fn trained(name: &str, script: &str) -> PathBuf {
    let cached = tools::cache().join(name);
    if !cached.exists() {
        eprintln!("fine-tuning distilgpt2, to make {}", cached.display());
        let out = tempfile::tempdir_in(tools::cache()).expect("a folder beside the tools");
        // Keep the caller's environment, which may say how to reach the model hub.
        let trained = Command::new(tools::framework_program("python"))
            .arg("-B")
            .arg(tools::in_checkout("integration-tests/src/bin/bench").join(script))
            .arg(out.path().join(name))
            .env("PYTHONPATH", tools::in_checkout("examples"))
            .env("HF_HUB_DISABLE_TELEMETRY", "1")
            .stdout(stderr())
            .status();
        assert!(
            trained.expect("python starts").success(),
            "cannot fine-tune distilgpt2"
        );
        fs::rename(out.path().join(name), &cached).expect("the new checkpoints");
    }
    cached
}

/// A checkpoint on the same medium that the server and the restores write to.
pub struct Checkpoint {
    disk: Machine,
    pub medium: Medium,
    pub digests: BTreeMap<String, String>,
    pub bytes: u64,
}

impl Checkpoint {
    pub fn copy_of(folder: &Path, medium: Medium) -> Self {
        let disk = medium.machine();
        let digests = digests(folder);
        for name in digests.keys() {
            let (original, copy) = (folder.join(name), disk.path(name));
            fs::create_dir_all(copy.parent().expect("a file in a folder")).expect("a new folder");
            fs::hard_link(&original, &copy)
                .or_else(|_| fs::copy(&original, &copy).map(drop))
                .expect("room for the checkpoint");
        }
        Self::on(disk, medium, digests)
    }

    /// `files` files of `size` random bytes each.
    pub fn random(files: u64, size: u64) -> Self {
        Self::seeded(0, files, size, Medium::Disk)
    }

    /// Like [`Self::random`], on any medium. Checkpoints with different seeds share no bytes.
    pub fn seeded(seed: u64, files: u64, size: u64, medium: Medium) -> Self {
        // Keep our own memory small, because a child's peak is never reported as less than ours.
        const BLOCK: u64 = 1 << 20;
        let disk = medium.machine();
        for number in 0..files {
            let mut file = File::create(disk.path(format!("{number}.bin"))).expect("a new file");
            for offset in (0..size).step_by(BLOCK as usize) {
                let block = random_bytes(
                    (seed * files + number) * size + offset,
                    BLOCK.min(size - offset) as usize,
                );
                file.write_all(&block).expect("room for the checkpoint");
            }
        }
        let digests = digests(&disk.path(""));
        Self::on(disk, medium, digests)
    }

    fn on(disk: Machine, medium: Medium, digests: BTreeMap<String, String>) -> Self {
        let size = |name| fs::metadata(disk.path(name)).expect("a file of ours").len();
        Self {
            bytes: digests.keys().map(size).sum(),
            digests,
            disk,
            medium,
        }
    }

    /// Where its files are, unless they have been moved to a machine.
    pub fn folder(&self) -> PathBuf {
        self.disk.path("")
    }

    /// Moves the checkpoint to `name` on `machine`, for good.
    pub fn move_to(&self, machine: &Machine, name: &str) {
        fs::rename(self.folder(), machine.path(name)).expect("two machines on one disk");
    }

    /// Panics unless `folder`, which `tool` restored, has the same files as this checkpoint.
    pub fn assert_restored(&self, folder: &Path, tool: &str) {
        assert!(
            digests(folder) == self.digests,
            "{tool} restored the wrong bytes"
        );
    }

    /// Moves the checkpoint to `checkpoint-1` on `machine` while `work` runs. Checking its hashes
    /// first brings it into the page cache, where a checkpoint that was just written would be.
    pub fn with_source_on<T>(&self, machine: &Machine, work: impl FnOnce() -> T) -> T {
        let source = machine.path("checkpoint-1");
        fs::rename(self.disk.path(""), &source).expect("two machines on one disk");
        assert!(
            digests(&source) == self.digests,
            "the checkpoint has changed"
        );
        let result = work();
        fs::rename(&source, self.disk.path("")).expect("two machines on one disk");
        result
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, files) = (self.bytes as f64 / MIB, self.digests.len());
        let noun = if files == 1 { "file" } else { "files" };
        write!(formatter, "{size:.0} MiB in {files} {noun}")
    }
}
